"""Compare the constants of `relax_energy` with their neighbours, on generated families of energies.

    python -m tuning.dynamics

A cell has the % of runs that end where the gradient flow does; the % that are `ok` elsewhere; and the
evaluations of the mean run and of the longest, for which a batch waits. The flow's end is known, or is
reached in very short steps.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import nnls

from benchmarks.harness import Table, show
from jaxneuro import dynamics
from jaxneuro.dynamics import _minimize

RUNS = 256


class Family(NamedTuple):
    name: str
    energy: Callable[[Array, Any], Array]
    starts: np.ndarray
    args: Any
    ends: Any = None
    """Of the gradient flow, if they are known. NaN if any end that is `ok` will do."""


def _valleys(x: Array, a: Any) -> Array:
    """Periodic wells, while the last variable has far to go."""
    return x[-1] ** 2 - a[0] @ jnp.cos(a[1] * x[:-1])


def families() -> Iterator[Family]:
    rng = np.random.default_rng(0)

    def wells(depth: float, waves: tuple[float, float], far: float) -> tuple[np.ndarray, tuple]:
        args = 10 ** rng.uniform(-depth, depth, (RUNS, 6)), 10 ** rng.uniform(*waves, (RUNS, 6))
        return np.c_[rng.uniform(-3.1, 3.1, (RUNS, 6)) / args[1], rng.uniform(-far, far, RUNS)], args

    yield Family("valleys", _valleys, *wells(2, (-1, 1), 300), 0.0)
    yield Family("narrow valleys", _valleys, *wells(3, (-1, 1.7), 300), 0.0)
    (starts, args), turns = wells(1, (-0.5, 1), 10), np.linalg.qr(rng.normal(size=(RUNS, 7, 7)))[0]
    starts = np.einsum("bij,bi->bj", turns, starts)
    yield Family("rotated valleys", lambda x, a: _valleys(a[2] @ x, a), starts, (*args, turns), 0.0)
    yield Family(
        "Gaussian wells",
        lambda x, a: 0.1 * x @ x - jnp.exp(-((x - a[0]) ** 2).sum(axis=1) / (2 * a[1] ** 2)) @ a[1],
        rng.uniform(-1, 1, (RUNS, 4)),
        (rng.uniform(-1, 1, (RUNS, 30, 4)), 10 ** rng.uniform(-0.8, -0.3, (RUNS, 30))),
    )
    yield Family(
        "soft spin glass",
        lambda x, couplings: ((x**2 - 1) ** 2).sum() / 4 + x @ couplings @ x / 2,
        rng.normal(0, 0.5, (RUNS, 30)),
        rng.normal(0, 30**-0.5, (RUNS, 30, 30)),
    )
    stiffness, centres = 10 ** rng.uniform(-5, 5, (RUNS, 20)), rng.normal(0, 10, (RUNS, 20))
    yield Family(
        "ten decades", lambda x, a: a[0] @ (x - a[1]) ** 2, 0 * centres, (stiffness, centres), centres
    )


def _hinges(x: Array, a: Any) -> Array:
    return a[1] * (jnp.maximum(1 - a[0] @ x, 0) ** 2).sum()


def penalties() -> Iterator[Family]:
    """With weights of 1e3 to 1e9, where single precision runs out."""
    rng = np.random.default_rng(1)
    weights, starts = 10 ** rng.uniform(3, 9, RUNS), rng.normal(size=(RUNS, 8))
    rows = rng.normal(size=(RUNS, 10, 8))
    rows[..., 0] = abs(rows[..., 0])  # so that some state meets every row
    duals = [
        nnls(np.r_[own.T, np.eye(10) / weight**0.5], np.r_[np.zeros(8), np.full(10, weight**0.5)])[0]
        for own, weight in zip(rows, weights, strict=True)
    ]
    ends = np.einsum("br,brn->bn", duals, rows)
    yield Family("squared hinges", lambda x, a: x @ x + _hinges(x, a), starts, (rows, weights), ends)
    yield Family("hinges alone, ending anywhere", _hinges, starts, (rows, weights), np.nan)
    normals = rows[:, 0]
    ends = normals / (np.vecdot(normals, normals) + 1 / weights)[:, None]
    yield Family("a plane", lambda x, a: x @ x + a[1] * (a[0] @ x - 1) ** 2, starts, (normals, weights), ends)
    pole = np.eye(8)[0]
    yield Family(
        "a sphere", lambda x, w: x**2 @ np.arange(8) + w * (x @ x - 1) ** 2, pole + starts / 5, weights, pole
    )


def flow(family: Family, x: Array, args: Any) -> Array:
    return jax.lax.fori_loop(0, 30_000, lambda _, x: x - 0.01 * jax.grad(family.energy)(x, args), x)


def relaxed(family: Family, constants: dict[str, Any], x: Array, args: Any) -> dynamics.Rest:
    """The energy is a new function each time, or JAX would reuse the program of other constants."""
    with mock.patch.multiple(_minimize, **constants):
        return dynamics.relax_energy(lambda x, args: family.energy(x, args), x, args)


def compared(kinds: Iterator[Family], names: tuple[str, ...], factors: tuple[float, float]) -> Table:
    own = {name: getattr(_minimize, name) for name in names}
    choices = {"as they are": own} | {
        f"{name} × {factor}": own | {name: factor * own[name]} for name in own for factor in factors
    }
    for family in kinds:
        cases = jax.tree.map(np.float32, (family.starts, family.args))
        ends = family.ends if family.ends is not None else jax.vmap(lambda *c, f=family: flow(f, *c))(*cases)
        row = {"family": family.name}
        for name, constants in choices.items():
            rest = jax.vmap(lambda *case, f=family, c=constants: relaxed(f, c, *case))(*cases)
            same = (np.isclose(rest.state, ends, rtol=5e-3, atol=5e-3) | np.isnan(ends)).all(axis=1)
            right, wrong = (100 * np.mean(rest.ok & which) for which in (same, ~same))
            row[name] = f"{right:.1f}, {wrong:.1f}, {rest.steps.mean():.0f}, {rest.steps.max()}"
        yield row


if __name__ == "__main__":
    show(compared(families(), ("_ALIKE", "_MEMORY", "_SHARED"), (0.5, 1.5)))
    show(compared(penalties(), ("_KINK", "_PROMISE", "_SOFT", "_EXACT"), (0.25, 4)))
