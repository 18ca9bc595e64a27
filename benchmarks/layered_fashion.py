"""Layered Hopfield networks on Fashion-MNIST: accuracy, time for an example, and the gradient's direction.

python benchmarks/layered_fashion.py [dense] [resistive] [convolutional]
    [feedback] [depth] [spice] [speed] [transformer]

The data is Debian's package dataset-fashion-mnist, or the same four files in the folder $FASHION_MNIST.
"""

import functools
import gzip
import inspect
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _by_hand
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import dynamics, hardware, layered

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
KEY = jax.random.key(0)
ROWS = 12_800
FITTED = "% wrong", "seconds", "rounds to rest", "worst gradient, % off", "with the nudge and rounds of fit"


def fashion(part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels of "train" or "t10k"."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)

    return read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784), read(f"{part}-labels-idx1-ubyte.gz", 8)


def rows_for(network: str, x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, 28, 28) if network == "convolutional" else x


def worst_gradient(
    net: layered.Network | layered.Hierarchy, x: np.ndarray, y: np.ndarray, **options: Any
) -> float:
    """The % by which equilibrium propagation misses the implicit gradient, in the worst array."""

    def loss(outputs: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y.astype(int)).mean()

    found = layered.equilibrium_propagation(net, x, loss, **options)[1]
    parts = zip(*map(jax.tree.leaves, (found, jax.grad(lambda net: loss(net(x)))(net))), strict=True)
    return max(100 * float(jnp.linalg.norm(a - b) / jnp.linalg.norm(b)) for a, b in parts)


def fitted(network: str, **options: Any) -> list[float]:
    """The cells under `FITTED`."""
    (x, y), (test_x, test_y) = fashion("train"), fashion("t10k")
    began = time.perf_counter()
    model = layered.fit(KEY, rows_for(network, x), y, network=network, **options).model
    seconds, batch = time.perf_counter() - began, model.input_scaling.apply(x[:256])
    steps = {"nudge": 0.05, "rounds": (2, 1) if network == "convolutional" else None}
    return [
        100 * np.mean(model.predict(test_x) != test_y),
        seconds,
        int(layered.settle(model.network, batch).rounds),
        *(worst_gradient(model.network, batch, y[:256], **own) for own in ({}, steps)),
    ]


def accuracy(network: str) -> None:
    print_header(["network", *FITTED])
    print_row([network, *fitted(network)])


def feedback() -> None:
    print_header(["feedback, dense, 10 epochs", *FITTED])
    for strength in 0.002, 0.02, 0.1, 0.3, 1.0:
        print_row([str(strength), *fitted("dense", feedback=strength, epochs=10)])


def depth() -> None:
    """The worst array's gradient, over three random networks and one that has trained for an epoch."""
    x, y = (column[:ROWS] for column in fashion("train"))
    print_header(["hidden layers of 128", "dense, %", "resistive, %"])
    for hidden in ((128,) * count for count in range(1, 6)):
        row = []
        for network, init in ("dense", layered.init), ("resistive", layered.init_resistive):
            model = layered.fit(KEY, x, y, network=network, hidden=hidden, epochs=1).model
            nets = model.network, *(init(jax.random.key(seed), model.sizes) for seed in range(3))
            row.append(
                np.max([worst_gradient(net, model.input_scaling.apply(x[:256]), y[:256]) for net in nets])
            )
        print_row([len(hidden), *row])


def spice() -> None:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    seen, unseen = np.split(np.random.default_rng(0).permutation(len(x)), [1300])
    model = layered.fit(KEY, x[seen], y[seen], network="resistive", hidden=(32,)).model
    right = 100 * np.mean(model.predict(x[unseen]) == y[unseen])
    print_header(
        ["64:32:10, % right", "volts", "of 50 digits, the same class in ngspice", "largest source, V"]
    )
    for volts in 0.1, 0.01:
        points = [
            hardware.run_spice(hardware.to_spice(model, row, volts=volts)).signals for row in x[unseen[:50]]
        ]
        classes = [np.argmax([point[f"v(o{k})"] - point[f"v(i{k})"] for k in range(10)]) for point in points]
        peak = max(abs(float(point[f"v(p{k})"][0])) for point in points for k in range(64))
        print_row([right, volts, int(np.sum(classes == model.predict(x[unseen[:50]]))), peak])


def lines(*functions: Callable) -> int:
    """Of code, as ruff formats it."""
    text = "".join(map(inspect.getsource, functions))
    return sum(bool(line.strip()) and not line.strip().startswith('"""') for line in text.splitlines())


def library(network: str, x: np.ndarray, y: np.ndarray, epochs: int, batch: int) -> Callable:
    return layered.fit(KEY, x, y, network=network, epochs=epochs, batch_size=batch).model


def speed() -> None:
    """The time of an example, from the least of three long runs and of three short ones, taken in turn."""
    images, labels = fashion("train")
    scaled = jnp.asarray((images - images.mean(0)) / 80, float)
    print_header(["network", "loop", "µs an example", "% wrong after the long run", "lines"])
    for network, parts in _by_hand.PARTS.items():
        rows, epochs, batch = (ROWS // 2, 2, 128) if network == "convolutional" else (ROWS, 16, 256)
        ours = functools.partial(
            library, network, rows_for(network, images[:rows]), labels[:rows], batch=batch
        )
        hand = functools.partial(parts[0], KEY, scaled[:rows], jnp.asarray(labels[:rows]))
        seconds, models = np.empty((4, 2, 2)), {}
        for repeat, loop, long in np.ndindex(seconds.shape):
            began = time.perf_counter()
            models[loop] = (ours, hand)[loop](1 + long * epochs)
            seconds[repeat, loop, long] = time.perf_counter() - began
        each = np.diff(seconds[1:].min(axis=0))[:, 0] * 1e6 / (rows * epochs)
        for loop, (name, x, code) in enumerate(
            [("layered.fit", images, [library]), ("by hand", scaled, parts)]
        ):
            wrong = 100 * float(np.mean(models[loop](x[-2000:]).argmax(axis=1) != labels[-2000:]))
            print_row([network, name, each[loop], wrong, lines(*code)])


def block(weights: tuple, tokens: jax.Array, steps: int, step: float) -> jax.Array:
    memory = layered.Coupling(0, lambda w, g: -(jax.nn.relu(g @ w.T) ** 2).sum() / 2, weights[2])
    layer = layered.Layer(tokens.shape, dynamics.LayerNorm(), leak=0)
    net = layered.Hierarchy([layer], [layered.Attention(0, *weights[:2]), memory])
    fixed = {"step": step, "solver": diffrax.Euler(), "probe": False, "watch": False, "max_steps": steps}
    return dynamics.simulate(net, tokens.ravel(), steps * step, **fixed).output.reshape(tokens.shape)


def transformer() -> None:
    """Twelve steps of an Energy Transformer on 16 sets of tokens, and their gradient by its weights."""
    print_header(["tokens × width", "loop", "ms", "compiling, s", "gradient, ms", "compiling, s", "lines"])
    for tokens, width in (16, 32), (64, 128):
        rng = np.random.default_rng(0)
        shapes = (4, width // 4, width), (4, width // 4, width), (4 * width, width), (16, tokens, width)
        *weights, x = (jnp.asarray(0.02 * rng.normal(size=shape), float) for shape in shapes)
        ends = []
        for name, one in ("jaxneuro", block), ("by hand", _by_hand.transformer):
            run = jax.jit(jax.vmap(functools.partial(one, steps=12, step=0.1), (None, 0)))
            gradient = jax.jit(jax.grad(lambda weights, x, run=run: (run(weights, x) * x).sum()))
            times = [timed(functools.partial(f, weights, 50 * x), 10) for f in (run, gradient)]
            ends.append(times[0].result)
            cells = (cell for own in times for cell in (1e3 * own.seconds, own.compiling))
            print_row([f"{tokens} × {width}", name, *cells, lines(one)])
        np.testing.assert_allclose(*ends, atol=1e-3)


if __name__ == "__main__":
    describe_machine()
    parts = {name: functools.partial(accuracy, name) for name in _by_hand.PARTS}
    parts |= {part.__name__: part for part in (feedback, depth, spice, speed, transformer)}
    for part in sys.argv[1:] or parts:
        parts[part]()
