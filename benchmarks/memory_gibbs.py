"""`memory.sample` beside samplers written for one graph: python benchmarks/memory_gibbs.py [CHAINS]...

Each cell is the milliseconds of 100 passes. "Traced" has the weights as an argument of a jitted function.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import memory

PASSES, VISIBLE, HIDDEN, SIDE = 100, 784, 256, 32
KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
COUPLINGS = RANDOM.normal(0, 0.05, (VISIBLE, HIDDEN)).astype(np.float32)
BOND = np.float32(0.3)
BLACK = np.indices((SIDE, SIDE)).sum(axis=0) % 2 == 0


def spins(xp: ModuleType, fields: Any, uniform: Any) -> Any:
    """+1 with probability (1 + tanh(field)) / 2, at a temperature of 1."""
    return xp.copysign(np.float32(1), xp.tanh(fields) + 1 - 2 * uniform)


def layers_pass(xp: ModuleType, uniform: Callable, x: tuple) -> tuple:
    visible = spins(xp, x[1] @ COUPLINGS.T, uniform(0, x[0].shape))
    return visible, spins(xp, visible @ COUPLINGS, uniform(1, x[1].shape))


def chessboard_pass(xp: ModuleType, uniform: Callable, x: tuple) -> tuple:
    grid, draws = x[0], uniform(0, x[0].shape)
    for colour in BLACK, ~BLACK:
        fields = BOND * sum(xp.roll(grid, shift, axis) for shift in (1, -1) for axis in (1, 2))
        grid = xp.where(colour, spins(xp, fields, draws), grid)
    return (grid,)


def in_numpy(one_pass: Callable, x: tuple) -> tuple:
    for _ in range(PASSES):
        x = one_pass(np, lambda _, shape: RANDOM.random(shape, np.float32), x)
    return x


@partial(jax.jit, static_argnums=0)
def in_jax(one_pass: Callable, x: tuple) -> tuple:
    def step(x: tuple, keys: jax.Array) -> tuple[tuple, None]:
        return one_pass(jnp, lambda part, shape: jax.random.uniform(keys[part], shape), x), None

    return jax.lax.scan(step, x, jax.random.split(KEY, (PASSES, 2)))[0]


def ours(mem: memory.Memory, probes: np.ndarray) -> jax.Array:
    return memory.sample(KEY, mem, probes, temperature=1.0, max_steps=PASSES).state


def compare(name: str, weights: np.ndarray, one_pass: Callable, shapes: list[tuple], chains: int) -> None:
    probes = np.ones((chains, len(weights)), np.float32)
    mem, start = memory.from_weights(weights, probes[:1]), tuple(np.ones((chains, *s), "f") for s in shapes)
    runs = [partial(f, mem, probes) for f in (ours, jax.jit(ours))]
    runs += [partial(f, one_pass, start) for f in (in_jax, in_numpy)]
    print_row([name, f"{chains:,}", *(f"{1000 * timed(run, 2).seconds:,.1f}" for run in runs)])


if __name__ == "__main__":
    describe_machine()
    layers = np.pad(COUPLINGS, ((0, HIDDEN), (VISIBLE, 0)))
    ring = np.roll(np.eye(SIDE), 1, 0)
    lattice = BOND * (np.kron(ring, np.eye(SIDE)) + np.kron(np.eye(SIDE), ring))
    print_header(["graph", "chains", "jaxneuro", "traced", "by hand in JAX", "by hand in NumPy"])
    for chains in list(map(int, sys.argv[1:])) or [1, 64, 1000]:
        compare(
            f"{VISIBLE} × {HIDDEN} machine", layers + layers.T, layers_pass, [(VISIBLE,), (HIDDEN,)], chains
        )
        compare(f"{SIDE} × {SIDE} lattice", lattice + lattice.T, chessboard_pass, [(SIDE, SIDE)], chains)
