"""Continuous memories on Fashion-MNIST, and an energy of one's own beside plain gradient steps.

python benchmarks/energies.py [images] [epanechnikov]

The images come as for layered_fashion.py.
"""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from _common import describe_machine, print_header, print_row, timed
from layered_fashion import fashion

from jaxneuro import dynamics, memory


def images(stored: int = 1000, queries: int = 500) -> None:
    """An image is recalled if one update ends within a tenth of its distance from the nearest other."""
    patterns, rng = np.float32(fashion("train")[0][:stored]), np.random.default_rng(0)
    clean, squares = patterns[:queries], (np.float64(patterns) ** 2).sum(axis=1)
    gaps = np.partition(squares[:queries, None] + squares - 2 * np.float64(clean) @ patterns.T, 1)[:, 1]
    noisy = clean + np.float32(rng.normal(0, 64, clean.shape))
    blanked = np.where(rng.random(clean.shape) < 0.25, 0, clean)
    print_header([f"% of {stored:,} images", "clean", "noise of 64 levels", "a quarter blanked", "ms"])
    kinds = [*itertools.product(("l2", "l1"), ("softmax", "sparsemax", "epanechnikov")), ("dot", "softmax")]
    for similarity, separation in kinds:
        layer = memory.Modern(patterns, similarity=similarity, separation=separation)
        errors = (((layer(probes) - clean) ** 2).sum(axis=1) for probes in (clean, noisy, blanked))
        shares = (100 * float((error <= gaps / 100).mean()) for error in errors)
        print_row([f"{similarity}, {separation}", *shares, 1e3 * timed(lambda f=layer: f(clean), 1).seconds])


def epanechnikov(queries: int = 500) -> None:
    """Each query starts within reach of a pattern, and must end so. The plain steps are tuned for that."""
    print_header([f"{queries} queries", "way", "% at rest", "ms", "compiling, s"])
    for count, size in (20, 8), (200, 32):
        rng, reach = np.random.default_rng(size), 0.29 * size**0.5
        patterns, away = rng.random((count, size), "f4"), rng.normal(size=(queries, size))
        away *= 0.9 * reach / np.linalg.norm(away, axis=1, keepdims=True)
        starts = np.float32(patterns[np.arange(queries) % count] + away)
        layer = memory.Modern(patterns, 2 / reach**2, separation="epanechnikov")

        def resting(layer: memory.Modern, ends: jax.Array) -> float:
            known = jnp.nan_to_num(ends)
            still = jnp.abs(layer(known) - ends).max(axis=1) < 1e-4
            return 100 * float((still & layer.attention(known).any(axis=1)).mean())

        @jax.jit
        def plain(layer: memory.Modern, starts: jax.Array, step: float, steps: int) -> jax.Array:
            gradient = jax.grad(lambda x: layer.energy(x).sum())
            return jax.lax.fori_loop(0, steps, lambda _, x: x - step * gradient(x), starts)

        tries = itertools.product((10, 20, 40, 80, 160, 320), (0.05, 0.1, 0.2, 0.4, 0.8, 1.2))
        steps, step = max(tries, key=lambda both: resting(layer, plain(layer, starts, *both[::-1])))
        relax = jax.vmap(
            lambda layer, x: dynamics.relax_energy(lambda x, _: layer.energy(x), x).state, (None, 0)
        )
        ways = {
            f"{steps} gradient steps of {step}": lambda *both, how=(step, steps): plain(*both, *how),
            "relax_energy": jax.jit(relax),
            "20 updates of Modern": lambda layer, starts: layer(starts, 20),
        }
        for name, way in ways.items():
            run = timed(jax.tree_util.Partial(way, layer, starts), 5)
            row = resting(layer, run.result), 1e3 * run.seconds, run.compiling
            print_row([f"{count} patterns of {size}", name, *row])


if __name__ == "__main__":
    describe_machine()
    for part in sys.argv[1:] or ["images", "epanechnikov"]:
        {"images": images, "epanechnikov": epanechnikov}[part]()
