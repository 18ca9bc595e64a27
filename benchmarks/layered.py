"""Layered Hopfield networks: accuracy on Fashion-MNIST, their gradients, and their speed beside plain JAX."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from benchmarks.harness import Row, Table, selected, side_by_side
from benchmarks.peers import layered as peers
from benchmarks.problems.images import fashion_mnist
from jaxneuro import dynamics, hardware, layered

KEY = jax.random.key(0)
NETWORKS = "dense", "resistive", "convolutional"
ROWS = 12_800  # of the short runs


def _shaped(network: str, x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, 28, 28) if network == "convolutional" else x


def _worst_gradient(net: Any, x: np.ndarray, y: np.ndarray, **options: Any) -> float:
    """The % by which equilibrium propagation misses the implicit gradient, in the worst array."""

    def loss(outputs: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y.astype(int)).mean()

    found = layered.equilibrium_propagation(net, x, loss, **options)[1]
    parts = zip(*map(jax.tree.leaves, (found, jax.grad(lambda net: loss(net(x)))(net))), strict=True)
    return max(100 * float(jnp.linalg.norm(a - b) / jnp.linalg.norm(b)) for a, b in parts)


def _fitted(network: str, **options: Any) -> Row:
    (x, y), (test_x, test_y) = fashion_mnist(), fashion_mnist("t10k")
    began = time.perf_counter()
    model = layered.fit(KEY, _shaped(network, x), y, network=network, **options).model
    seconds, batch = time.perf_counter() - began, (model.input_scaling.apply(x[:256]), y[:256])
    as_in_fit = {"nudge": 0.05, "rounds": (2, 1) if network == "convolutional" else None}
    return {
        "test error, %": 100 * np.mean(model.predict(test_x) != test_y),
        "the whole fit, s": seconds,
        "rounds to converge": layered.settle(model.network, batch[0]).rounds,
        "gradient error, %": _worst_gradient(model.network, *batch),
        "with the nudge of `fit`, %": _worst_gradient(model.network, *batch, **as_in_fit),
    }


def fashion() -> Table:
    for network in selected(NETWORKS):
        yield {"network": network, **_fitted(network)}


def feedback() -> Table:
    for strength in selected(["0.002", "0.02", "0.1", "0.3", "1"]):
        row = {"feedback": strength, **_fitted("dense", feedback=float(strength), epochs=10)}
        del row["the whole fit, s"]  # the rounds give its cost on any machine
        yield row


def depth() -> Table:
    x, y = (column[:ROWS] for column in fashion_mnist())
    for count in selected("12345"):
        row: dict[str, object] = {"hidden layers of 128": count}
        for network, init in ("dense", layered.init), ("resistive", layered.init_resistive):
            model = layered.fit(KEY, x, y, network=network, hidden=(128,) * int(count), epochs=1).model
            nets = model.network, *(init(jax.random.key(seed), model.sizes) for seed in range(3))
            errors = [_worst_gradient(net, model.input_scaling.apply(x[:256]), y[:256]) for net in nets]
            row |= {f"{network}, random, %": np.max(errors[1:]), f"{network}, trained, %": errors[0]}
        yield row


def spice() -> Table:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    seen, unseen = np.split(np.random.default_rng(0).permutation(len(x)), [1300])
    model = layered.fit(KEY, x[seen], y[seen], network="resistive", hidden=(32,)).model
    for volts in selected(["0.1", "0.01"]):
        netlists = (hardware.to_spice(model, row, volts=float(volts)) for row in x[unseen[:50]])
        points = [hardware.run_spice(netlist).signals for netlist in netlists]
        classes = [np.argmax([point[f"v(o{k})"] - point[f"v(i{k})"] for k in range(10)]) for point in points]
        yield {
            "`volts`": volts,
            "accuracy with ideal diodes, %": 100 * np.mean(model.predict(x[unseen]) == y[unseen]),
            "largest source, V": max(abs(point[f"v(p{k})"][0]) for point in points for k in range(64)),
            "of 50, the same class in ngspice": np.sum(classes == model.predict(x[unseen[:50]])),
        }


def _fit(x: np.ndarray, y: np.ndarray, epochs: int, **options: Any) -> Callable:
    return layered.fit(KEY, x, y, epochs=epochs, **options).model


def speed() -> Table:
    images, labels = fashion_mnist()
    scaled = jnp.asarray((images - images.mean(0)) / 80, float)
    for network in selected(NETWORKS):
        rows, epochs, batch = (ROWS // 2, 2, 128) if network == "convolutional" else (ROWS, 16, 256)
        fits = (
            partial(_fit, _shaped(network, images[:rows]), labels[:rows], network=network, batch_size=batch),
            partial(getattr(peers, network), KEY, scaled[:rows], jnp.asarray(labels[:rows])),
        )
        runs = side_by_side(*(partial(fit, count) for fit in fits for count in (1, 1 + epochs)))
        ours, hand = (1e6 * (runs[k + 1].seconds - runs[k].seconds) / (rows * epochs) for k in (0, 2))
        wrong = [
            100 * np.mean(run.result(x[-2000:]).argmax(axis=1) != labels[-2000:])
            for run, x in [(runs[1], images), (runs[3], scaled)]
        ]
        yield {
            "network": network,
            "`layered.fit`, µs an example": ours,
            "by hand, µs": hand,
            "its time over ours": hand / ours,
            "our compiling, s": runs[0].compiling,
            "by hand, s": runs[2].compiling,
            "our error, %": wrong[0],
            "by hand, %": wrong[1],
        }


def _block(weights: tuple, shape: tuple[int, ...]) -> layered.Hierarchy:
    memory = layered.Coupling(0, lambda w, g: -(jax.nn.relu(g @ w.T) ** 2).sum() / 2, weights[2])
    layer = layered.Layer(shape, dynamics.LayerNorm(), leak=0)
    return layered.Hierarchy([layer], [layered.Attention(0, *weights[:2]), memory])


def _by_euler(weights: tuple, tokens: Array, steps: int, step: float) -> Array:
    net = _block(weights, tokens.shape)
    return net.outputs(dynamics.euler(lambda _, v: net.velocity(v), tokens.ravel(), steps, step=step))[0]


def _by_simulate(weights: tuple, tokens: Array, steps: int, step: float) -> Array:
    fixed = {"step": step, "solver": diffrax.Euler(), "watch": False, "max_steps": steps}
    run = dynamics.simulate(_block(weights, tokens.shape), tokens.ravel(), steps * step, **fixed)
    return run.output.reshape(tokens.shape)


def transformer() -> Table:
    ways = {"by hand": peers.transformer, "`dynamics.euler`": _by_euler, "`dynamics.simulate`": _by_simulate}
    for size in selected(["16 × 32", "64 × 128"]):
        rng, (tokens, width) = np.random.default_rng(0), map(int, size.split("×"))
        shapes = (4, width // 4, width), (4, width // 4, width), (4 * width, width)
        weights = [jnp.asarray(0.02 * rng.normal(size=shape), float) for shape in shapes]
        x = jnp.asarray(rng.normal(size=(16, tokens, width)), float)
        runs = [jax.vmap(partial(way, steps=12, step=0.1), (None, 0)) for way in ways.values()]
        gradients = [jax.grad(lambda weights, x, run=run: (run(weights, x) * x).sum()) for run in runs]
        times = side_by_side(*(partial(jax.jit(f), weights, x) for f in gradients + runs), repeats=5)
        for name, gradient, run in zip(ways, times[:3], times[3:], strict=True):
            np.testing.assert_allclose(run.result, times[3].result, atol=1e-3)
            yield {
                "tokens × width": size,
                "loop": name,
                "ms": 1e3 * run.seconds,
                "its gradient, ms": 1e3 * gradient.seconds,
                "over by hand": gradient.seconds / times[0].seconds,
                "compiling that, s": gradient.compiling,
            }


def _convolutional_energy(state: tuple, args: tuple) -> Array:
    (first, second, out), (weights, image) = state, args
    sums = (first * peers.convolve(image[None], weights[0], 2)).sum() + second.ravel() @ weights[2].T @ out
    sums += (second * peers.convolve(first[None], weights[1], 2)).sum()
    return sum((x**2 / 2 + x**4 / 4).sum() for x in state) - sums


def convolution() -> Table:
    rng = np.random.default_rng(0)
    images = jnp.asarray(rng.normal(size=(16, 16, 16, 1)), float)
    shapes = (4, 4, 1, 8), (4, 4, 8, 16), (10, 256)
    weights = tuple(jnp.asarray(0.03 * rng.normal(size=shape), float) for shape in shapes)
    start = jnp.zeros((8, 8, 8)), jnp.zeros((4, 4, 16)), jnp.zeros(10)

    def unrolled(weights: tuple) -> Array:
        return jax.vmap(lambda x: peers.unrolled(_convolutional_energy, start, (weights, x), 30, 0.9))(images)

    def relaxed(weights: tuple) -> Array:
        return jax.vmap(lambda x: dynamics.relax_energy(_convolutional_energy, start, (weights, x)).state)(
            images
        )

    ways = {"30 gradient steps in a scan": unrolled, "`relax_energy`": relaxed}
    gradients = (jax.jit(jax.grad(lambda w, way=way: (way(w)[-1] ** 2).sum())) for way in ways.values())
    times = side_by_side(*(partial(gradient, weights) for gradient in gradients))
    for name, own in zip(ways, times, strict=True):
        gap = optax.tree.sub(own.result, times[0].result)
        yield {
            "through": name,
            "the gradient, ms": 1e3 * own.seconds,
            "compiling, s": own.compiling,
            "over the scan's": own.compiling / times[0].compiling,
            "difference from the scan's gradient": optax.tree.norm(gap) / optax.tree.norm(own.result),
        }
