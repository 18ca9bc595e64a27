"""What a user would write in plain JAX: the same methods in a fixed few rounds, with no checks or limits.

`dense`, `resistive` and `convolutional` train on scaled Fashion-MNIST, and return a function for the logits.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxneuro import dynamics

ADAM = optax.adamw(1e-3)
KERNEL = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
MUON = optax.contrib.muon(
    0.003, muon_weight_dimension_numbers=lambda p: jax.tree.map(lambda w: KERNEL if w.ndim == 4 else None, p)
)


def dropped(x: Array, key: Array, tick: Array) -> Array:
    return jnp.where(dynamics.jitter(key, tick, x.shape) < -1.386, 0, x / 0.9)


def error(logits: Array, y: Array) -> Array:
    return jax.nn.softmax(logits) - 0.9 * jax.nn.one_hot(y, 10) - 0.01


@jax.jit(static_argnums=0)
def epoch(gradient: Callable, key: Array, carry: tuple, x: Array, y: Array) -> tuple:
    def step(carry: tuple, rows: Array) -> tuple[tuple, None]:
        updates, state = ADAM.update(
            gradient(carry[0], dropped(x[rows], key, rows[0]), y[rows]), *carry[::-1]
        )
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, carry, jax.random.permutation(key, len(x)).reshape(-1, 256))[0]


def trained(gradient: Callable, key: Array, params: tuple, x: Array, y: Array, epochs: int) -> tuple:
    carry = params, ADAM.init(params)
    for own in jax.random.split(key, epochs):
        carry = epoch(gradient, own, carry, x, y)
    return jax.block_until_ready(carry[0])


def dense_rest(params: tuple, drive: Array, out: Array, current: Array | float, rounds: int) -> tuple:
    for _ in range(rounds):
        hidden = jnp.clip(drive + 0.02 * out @ params[1], 0, 1)
        out = hidden @ params[1].T + params[3] + current
    return hidden, out


def dense_gradient(params: tuple, x: Array, y: Array) -> tuple:
    drive = x @ params[0].T + params[2]
    free = dense_rest(params, drive, jnp.zeros((len(x), 10)), 0.0, 5)[1]
    push = 2.5 * error(free, y)
    (h1, y1), (h2, y2) = (dense_rest(params, drive, free + own, own, 4) for own in (push, -push))
    change = (h1 - h2) / 0.02
    return optax.tree.scale(
        0.2 / len(x), (change.T @ x, y1.T @ h1 - y2.T @ h2, change.sum(0), (y1 - y2).sum(0))
    )


def dense(key: Array, x: Array, y: Array, epochs: int) -> Callable:
    w, u = (0.02 * jax.random.normal(key, shape) for shape in [(512, 784), (10, 512)])
    p = trained(dense_gradient, key, (w, u, jnp.zeros(512), jnp.zeros(10)), x, y, epochs)
    return lambda x: dense_rest(p, x @ p[0].T + p[2], jnp.zeros((len(x), 10)), 0.0, 20)[1]


def resistive_parts(params: tuple, x: Array) -> tuple:
    w, b, g = params
    g = jnp.abs(g)
    return 560 * (x @ w.T + b), g, jnp.abs(w).sum(1) + jnp.abs(b) + g.sum(0), g.sum(1)


def resistive_rest(parts: tuple, out: Array, current: Array | float, rounds: int) -> tuple:
    drive, g, hidden_load, out_load = parts
    way = jnp.resize(jnp.array([1.0, -1.0]), 512)
    for _ in range(rounds):
        hidden = way * jax.nn.relu(way * (drive + out @ g) / hidden_load)
        out = (hidden @ g.T + current) / out_load
    return hidden, out


def resistive_gradient(params: tuple, x: Array, y: Array) -> tuple:
    parts = resistive_parts(params, x)
    free = resistive_rest(parts, jnp.zeros((len(x), 20)), 0.0, 3)[1]
    push = error(free[:, :10] - free[:, 10:], y)
    push = jnp.hstack([push, -push])
    (h1, y1), (h2, y2) = (resistive_rest(parts, free + own / parts[3], own, 2) for own in (push, -push))

    def contrast(params: tuple) -> Array:
        drive, g, hidden_load, out_load = resistive_parts(params, x)
        leaks = (h1**2 - h2**2).sum(0) @ hidden_load + (y1**2 - y2**2).sum(0) @ out_load
        return (((h1 - h2) * drive).sum() + ((y1.T @ h1 - y2.T @ h2) * g).sum() - leaks / 2) / (2 * len(x))

    return jax.grad(contrast)(params)


def resistive(key: Array, x: Array, y: Array, epochs: int) -> Callable:
    w, g = (jax.random.uniform(key, shape, minval=-1) / 28 for shape in [(512, 784), (20, 512)])
    p = trained(resistive_gradient, key, (w, jnp.zeros(512), g), x, y, epochs)
    sides = jnp.vstack([jnp.eye(10), -jnp.eye(10)])
    return lambda x: resistive_rest(resistive_parts(p, x), jnp.zeros((len(x), 20)), 0.0, 20)[1] @ sides


def convolve(x: Array, w: Array, stride: int) -> Array:
    return jax.lax.conv_general_dilated(
        x, w, 2 * [stride], "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def pooled(params: tuple, x: Array) -> Array:
    sums = convolve(x.reshape(-1, 28, 28, 1), params[0], 1)
    rows = jnp.maximum(sums[:, ::2], sums[:, 1::2])
    return jnp.maximum(rows[:, :, ::2], rows[:, :, 1::2]) + params[3]


def down(params: tuple, second: Array) -> Array:
    return jax.vjp(lambda x: convolve(x, params[1], 2), jnp.zeros((len(second), 14, 14, 32)))[1](second)[0]


def convolutional_free(params: tuple, x: Array, rounds: int) -> tuple:
    drive = v1 = pooled(params, x)
    back = 0.0
    for left in reversed(range(rounds)):
        below = convolve(v1.clip(0, 1), params[1], 2) + params[4]
        out = (below + back).clip(0, 1).reshape(len(x), -1) @ params[2] + params[5]
        if left:
            v1 = drive + 0.002 * down(params, (below + back).clip(0, 1))
            back = 0.002 * (out @ params[2].T).reshape(below.shape)
    return drive, below, out


@jax.jit  # a step at a time, since a CPU runs these gradients 40 times more slowly inside a scan
def convolutional_step(params: tuple, state: tuple, x: Array, y: Array) -> tuple:
    drive, below, free = convolutional_free(params, x, 2)
    push = 25 * error(free, y)
    outs = free + push, free - push
    seconds = [(below + 0.002 * (out @ params[2].T).reshape(below.shape)).clip(0, 1) for out in outs]
    firsts = [(drive + 0.002 * down(params, second)).clip(0, 1) for second in seconds]

    def contrast(p: tuple) -> Array:
        total = ((firsts[0] - firsts[1]) * pooled(p, x)).sum() / 0.002**2
        for sign, first, second, out in zip((1, -1), firsts, seconds, outs, strict=True):
            total += sign * (second * (convolve(first, p[1], 2) + p[4])).sum() / 0.002
            total += sign * (out * (second.reshape(len(x), -1) @ p[2] + p[5])).sum()
        return total / (50 * len(x))

    updates, state = MUON.update(jax.grad(contrast)(params), state, params)
    return optax.apply_updates(params, updates), state


def convolutional(key: Array, x: Array, y: Array, epochs: int) -> Callable:
    shapes = {(3, 3, 1, 32): 0.2, (4, 4, 32, 64): 0.05, (3136, 10): 0.01, (32,): 0, (64,): 0, (10,): 0}
    params = tuple(size * jax.random.normal(key, shape) for shape, size in shapes.items())
    state = MUON.init(params)
    for own in jax.random.split(key, epochs):
        for rows in jax.device_get(jax.random.permutation(own, len(x))).reshape(-1, 128):
            params, state = convolutional_step(params, state, x[rows], y[rows])
    jax.block_until_ready(params)
    return lambda x: convolutional_free(params, x, 4)[2]


def transformer(weights: tuple, tokens: Array, steps: int, step: float) -> Array:
    """The Energy Transformer's block, for one set of tokens."""
    query, key, patterns = weights

    def normalised(x: Array) -> Array:
        return (x - x.mean(axis=1, keepdims=True)) / jnp.sqrt(x.var(axis=1, keepdims=True) + 1e-5)

    def energy(g: Array) -> Array:
        beta = query.shape[1] ** -0.5
        queries, keys = jnp.einsum("tw,hdw->htd", g, query), jnp.einsum("tw,hdw->hdt", g, key)
        logits = jnp.where(jnp.eye(len(g), dtype=bool), -jnp.inf, beta * queries @ keys)
        return -jax.nn.logsumexp(logits, axis=2).sum() / beta - (jax.nn.relu(g @ patterns.T) ** 2).sum() / 2

    def descend(x: Array, _: None) -> tuple[Array, None]:
        return x - step * jax.grad(energy)(normalised(x)), None

    return normalised(jax.lax.scan(descend, tokens, length=steps)[0])


def unrolled(energy: Callable, state: tuple, args: tuple, steps: int, rate: float) -> tuple:
    """Gradient descent that `jax.grad` goes back through."""

    def descend(state: tuple, _: None) -> tuple[tuple, None]:
        return optax.tree.add_scale(state, -rate, jax.grad(energy)(state, args)), None

    return jax.lax.scan(descend, state, length=steps)[0]
