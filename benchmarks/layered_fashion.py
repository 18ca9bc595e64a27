"""Layered Hopfield networks on Fashion-MNIST: accuracy, time for an example, and the gradient's direction.

python benchmarks/layered_fashion.py [accuracy] [speed]

The data is Debian's package dataset-fashion-mnist, or the same four files in the folder $FASHION_MNIST.
"""

import gzip
import os
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import describe_machine, print_header, print_row
from jax.flatten_util import ravel_pytree

from jaxneuro import dynamics, layered

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
KEY = jax.random.key(0)
ROWS, BATCH, FEEDBACK, PUSH = 12_800, 256, 0.02, 2.5


def fashion(part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels of "train" or "t10k"."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)

    return read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784), read(f"{part}-labels-idx1-ubyte.gz", 8)


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def cosines(net: layered.Network, x: np.ndarray, y: np.ndarray) -> str:
    """Between the two gradients: as a whole, and for the worst of the weight matrices and bias vectors."""

    def loss(outputs: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y.astype(int)).mean()

    found = layered.equilibrium_propagation(net, x, loss)[1]
    exact = jax.grad(lambda net: loss(net(x)))(net)
    parts = zip(jax.tree.leaves(found), jax.tree.leaves(exact), strict=True)
    worst = min(optax.cosine_similarity(a.ravel(), b.ravel()) for a, b in parts)
    return f"{optax.cosine_similarity(ravel_pytree(found)[0], ravel_pytree(exact)[0]):.4f} ({worst:.4f})"


def accuracy() -> None:
    (x, y), (test_x, test_y) = fashion("train"), fashion("t10k")
    began = clocks()
    model = layered.fit(KEY, x, y).model
    seconds, score = clocks() - began, np.mean(model.predict(test_x) == test_y)
    batch = model.input_scaling.apply(x[:BATCH]), y[:BATCH]
    directions = [cosines(net, *batch) for net in (layered.init(KEY, model.sizes), model.network)]
    print_header(["network", "test accuracy, %", "seconds", "CPU seconds", "cosine at first", "once trained"])
    print_row([":".join(map(str, model.sizes)), 100 * score, *seconds, *directions])


OPTIMIZER = optax.adamw(1e-3)


@jax.jit
def by_hand(key: jax.Array, carry: tuple, x: jax.Array, y: jax.Array) -> tuple:
    """An epoch of the same method in plain JAX, with a fixed few rounds, and no checks or limits."""

    def step(carry: tuple, rows: jax.Array) -> tuple[tuple, None]:
        (w, u, b, c), state = carry
        inputs = jnp.where(dynamics.jitter(key, rows[0], (BATCH, 784)) < -1.386, 0, x[rows] / 0.9)
        drive = inputs @ w.T + b

        def settle(out: jax.Array, current: jax.Array | float, rounds: int) -> tuple[jax.Array, jax.Array]:
            for _ in range(rounds):
                hidden = jnp.clip(drive + FEEDBACK * out @ u, 0, 1)
                out = hidden @ u.T + c + current
            return hidden, out

        _, free = settle(jnp.zeros((BATCH, 10)), 0.0, 5)
        push = PUSH * (jax.nn.softmax(free) - 0.9 * jax.nn.one_hot(y[rows], 10) - 0.01)
        (h1, y1), (h2, y2) = settle(free + push, push, 4), settle(free - push, -push, 4)
        change = (h1 - h2) / FEEDBACK
        grads = change.T @ inputs, y1.T @ h1 - y2.T @ h2, change.sum(0), (y1 - y2).sum(0)
        updates, state = OPTIMIZER.update(optax.tree.scale(0.5 / PUSH / BATCH, grads), state, carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, carry, jax.random.permutation(key, ROWS).reshape(-1, BATCH))[0]


def speed(epochs: int = 10) -> None:
    """Microseconds for an example, from the difference between a long run and one of two epochs."""
    x, y = (column[:ROWS] for column in fashion("train"))
    scaled, start = jnp.asarray((x - x.mean(0)) / 80, float), layered.init(KEY, (784, 512, 10))

    def hand(epochs: int) -> None:
        params = *start.weights, *start.biases
        carry = params, OPTIMIZER.init(params)
        for key in jax.random.split(KEY, epochs):
            carry = jax.block_until_ready(by_hand(key, carry, scaled, y))

    runs = {
        "by hand": hand,
        "layered.fit": lambda epochs: layered.fit(KEY, x, y, epochs=epochs, batch_size=BATCH),
    }
    print_header(["loop", "µs an example", "CPU µs", "with its set-up, µs", "CPU µs"])
    for name, run in runs.items():
        spent = []
        for count in (2, epochs + 2, 2, epochs + 2):  # the first two compile
            began = clocks()
            run(count)
            spent.append((clocks() - began) * 1e6 / ROWS)
        print_row([name, *(spent[3] - spent[2]) / epochs, *spent[3] / (epochs + 2)])


if __name__ == "__main__":
    describe_machine()
    for part in sys.argv[1:] or ["accuracy", "speed"]:
        {"accuracy": accuracy, "speed": speed}[part]()
