"""The annealed salesman network's equations as a user would write them, in NumPy and in JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxneuro import dynamics


def _annealing(net: dynamics.Network, xp: Any) -> tuple[Callable[..., Any], np.ndarray]:
    """One Euler step of `tsp.anneal`'s equation for a batch of restarts, and the gain of each step."""
    size, lag, gain = net.amplifier.size, float(net.amplifier.lag), jax.tree.map(float, net.gain)
    onward, backward, within = np.split(np.asarray(net.weights.blocks), 3)
    feedback, shares = np.diag(within), np.linspace(0, 1, round(gain.duration / lag) + 1)
    after, before = np.roll(np.arange(size), -1), np.roll(np.arange(size), 1)

    def step(state: tuple, g: Any, current: Any) -> tuple[tuple, Any]:
        u, rows, columns = state
        raw, r = xp.exp(xp.clip(g * (u + rows + columns), -40, 40)), xp.ones_like(rows)
        for _ in range(net.amplifier.sweeps):
            c = 1 / (r.mT @ raw)
            r = 1 / (raw @ c.mT)
        x = raw * r * c
        u = u + lag * (x[..., after, :] @ onward + x[..., before, :] @ backward + feedback * x + current - u)
        return (u, rows + xp.log(r) / g, columns + xp.log(c) / g), x

    return step, (gain.start * (gain.stop / gain.start) ** shares**gain.curve).astype("f4")


def numpy_anneal(net: dynamics.Network, v0: np.ndarray, current: np.ndarray, batch: int) -> np.ndarray:
    """The tours of restarts with these grids of voltages and currents, so many at a time, in float32."""
    (step, gains), tours = _annealing(net, np), []
    for k in range(0, len(v0), batch):
        u, own = v0[k : k + batch], current[k : k + batch]
        state = u, 0 * u[..., :1], 0 * u[:, :1]
        for g in gains:
            state, x = step(state, g, own)
        tours.append(x.argmax(axis=-1))
    return np.concatenate(tours)


def scan_anneal(net: dynamics.Network) -> Callable[..., jax.Array]:
    """The same as one `lax.scan`, which takes all the restarts' voltages and currents."""
    step, gains = _annealing(net, jnp)

    def run(u: jax.Array, current: jax.Array) -> jax.Array:
        start = u, 0 * u[..., :1], 0 * u[:, :1]
        state, _ = jax.lax.scan(lambda state, g: (step(state, g, current)[0], None), start, gains[:-1])
        return step(state, gains[-1], current)[1].argmax(axis=-1)

    return jax.jit(run)
