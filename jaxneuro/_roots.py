"""Roots of a field: Newton's method, fixed-point iteration, and the implicit gradient that they all share.

States come in their own units, so each entry's error counts against that entry's size plus 1, never against
another's.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.sparse.linalg
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxneuro._arrays import matmul, positive_or, whole, without_gradient
from jaxneuro._devices import on_cpu

Map = Callable[[Array], Array]
Square = Float[Array, "size size"]
LinearSolver = Callable[[Callable[[PyTree], PyTree], PyTree], PyTree]
"""`solve(matrix, right)` gives the x for which matrix(x) = right, or NaN."""

DENSE = 512
"""The largest state whose Jacobian is formed."""

_SHIFT, _REFINEMENTS = 8.0, 4  # rounding errors taken off a Jacobian's diagonal, and the solves that undo it
_BASIS, _CYCLES = 40, 200  # vectors that GMRES keeps, and the most times that it restarts
_EXACT, _ROUGH = 1e-4, 1e-2  # residuals that are accepted from an iterative solve, and from a direct one

_NEWTON_STEPS, _MOST_STEPS = 30, 200
_DAMPINGS = tuple(0.5**k for k in range(12))
_FIRST_STEP, _GROWTH = 0.1, 1.05  # of the implicit Euler steps, in time constants
_ROUNDING = 30.0  # errors in the last place of the state, which leave an imbalance

_FORGOTTEN = 1e-3
_UNTESTED, _TESTED = 9, 3  # the steps of a fixed-point iteration for which an accelerator's host waits once


def default_tolerance(dtype: Any) -> float:
    """The tightest relative tolerance that the precision reliably meets."""
    return 1e-9 if dtype == jnp.float64 else 1e-6


def phase_rounds(rounds: Any, settle: Any = None, fewest_free: int = 1) -> tuple[int, int] | None:
    """The rounds of equilibrium propagation's free phase and of each nudged one, from a number or a pair."""
    if rounds is None:
        return None
    if settle is not None:
        raise ValueError("give rounds or settle, not both")
    free, nudged = rounds if isinstance(rounds, tuple | list) else (rounds, rounds)
    return whole(free, "rounds", fewest_free), whole(nudged, "rounds", 1)


def max_norm(tree: PyTree) -> Array:
    return functools.reduce(jnp.maximum, [jnp.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(tree)])


def blur(y: Array) -> Any:
    """The relative length of a step that may be rounding: a smooth energy's minimum hides a shorter one."""
    return 3 * jnp.finfo(y.dtype).eps ** 0.5


def relative_size(change: Array, y: Array) -> Array:
    """The largest entry of `change`, as a share of that entry of `y` plus 1."""
    return (jnp.abs(change) / (1 + jnp.abs(y))).max(initial=0)


def frozen(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """`function`, with no derivative by what it closes over, so that none enters a solver's loops."""
    return without_gradient(eqx.filter_closure_convert(function, *example))


def implicit_root(
    residual: Callable[[PyTree], PyTree],
    found: PyTree,
    solve: LinearSolver,
    transposed: LinearSolver | None = None,
) -> PyTree:
    """`found`, with the derivatives of a root of `residual`, by the implicit function theorem.

    A `solve` that knows its matrix already needs a `transposed` one too.
    """

    def either_way(jacobian: Any, right: PyTree) -> PyTree:
        return jax.lax.custom_linear_solve(jacobian, right, solve, transposed or solve)

    return jax.lax.custom_root(residual, found, lambda _, y: y, either_way)


def vector_solver(ok: Bool[Array, ""], solve: LinearSolver | None = None) -> LinearSolver:
    """For `implicit_root` of a vector; by default with `solve_linear`.

    Unless `ok`, the answer is NaN. A right side of zero always gives zero, so that a failure can be masked.
    """

    def guarded(matrix: Map, right: Array) -> Array:
        size = jnp.abs(right).max()
        answer = (solve or solve_linear)(matrix, right / positive_or(size, 1))  # past any absolute tolerance
        return jnp.where(size == 0, 0, jnp.where(ok, answer * size, jnp.nan))

    return guarded


def solve_linear(matrix: Map, right: Array) -> Array:
    """Densely if the vector is small, and otherwise by GMRES."""
    return (solve_dense if right.size <= DENSE else _gmres)(matrix, right)


def jacobian_of(linear: Map, like: Array) -> Square:
    return jax.vmap(linear, out_axes=1)(jnp.eye(len(like), dtype=like.dtype))


def _factored(matrix: Square) -> Map:
    """Solves with the matrix, whose rows are scaled alike and whose diagonal is lowered a little.

    The shift gives a bounded answer on a line of equilibria, where the Jacobian is singular.
    """
    rows = positive_or(jnp.abs(matrix).max(axis=1), 1)
    own = jnp.where(jnp.diag(matrix) == 0, jnp.finfo(matrix.dtype).eps * rows, jnp.abs(jnp.diag(matrix)))
    shifted = matrix - jnp.diag(_SHIFT * jnp.finfo(matrix.dtype).eps * own)
    factors = jax.scipy.linalg.lu_factor(shifted / rows[:, None])
    return lambda right: jax.scipy.linalg.lu_solve(factors, right / rows)


def solve_dense(linear: Map, right: Array) -> Array:
    matrix = jacobian_of(linear, right)
    inverse = _factored(matrix)
    x = jax.lax.fori_loop(
        0, _REFINEMENTS, lambda _, x: x + inverse(right - matmul(matrix, x)), jnp.zeros_like(right)
    )
    rows = positive_or(jnp.abs(matrix).max(axis=1), 1)
    sound = jnp.abs((right - matmul(matrix, x)) / rows).max() <= _ROUGH * jnp.abs(right / rows).max()
    return jnp.where(sound, x, jnp.nan)


def _gmres(matrix: Map, right: Array) -> Array:
    """Solve with products alone, for as long as the residual falls.

    lineax's GMRES asks every entry to meet its tolerance, which single precision seldom allows.
    """
    length = jnp.linalg.norm(right)
    goal = jnp.finfo(right.dtype).eps ** 0.8

    def cycle(carry: tuple) -> tuple:
        x, residual, _, count = carry
        with jax.default_matmul_precision("highest"):
            x, _ = jax.scipy.sparse.linalg.gmres(
                matrix, right, x, tol=goal, restart=_BASIS, maxiter=1, solve_method="incremental"
            )
        return x, jnp.linalg.norm(matrix(x) - right), residual, count + 1

    def unfinished(carry: tuple) -> Array:
        _, residual, before, count = carry
        return (residual > 2 * goal * length) & (residual < before) & (count < _CYCLES)

    x, residual, *_ = jax.lax.while_loop(unfinished, cycle, (jnp.zeros_like(right), length, 2 * length, 0))
    return jnp.where(residual <= _EXACT * length, x, jnp.nan)


def newton(rate: Map, start: Array, seconds: Any) -> tuple[Array, Bool[Array, ""]]:
    """A root, stable or not, and whether it is one: Newton's method, with Deuflhard's test for the damping.

    If that cycles between the pieces of a piecewise field, it goes on by ever longer implicit Euler steps,
    as a circuit itself would.
    `seconds` is a typical time constant.
    """
    eps = jnp.finfo(start.dtype).eps

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        y, _, count = carry
        value, linear = jax.linearize(rate, y)
        jacobian = jacobian_of(linear, y)
        balanced = (jnp.abs(value) <= _ROUNDING * eps * matmul(jnp.abs(jacobian), jnp.abs(y) + 1)).all()
        late = (count - _NEWTON_STEPS).astype(y.dtype)
        inertia = jnp.where(late < 0, 0, _GROWTH**-late / (_FIRST_STEP * seconds))
        inverse = _factored(jacobian - inertia * jnp.eye(len(y), dtype=y.dtype))
        step = jnp.nan_to_num(-inverse(value), posinf=0, neginf=0)
        trials = y[None] + jnp.asarray(_DAMPINGS, y.dtype)[:, None] * step[None]
        left = jnp.linalg.norm(jax.vmap(lambda trial: inverse(rate(trial)))(trials), axis=1)
        # If no damping helps, the field has a corner here, and the whole step takes it past.
        better = trials[jnp.argmax((left < jnp.linalg.norm(step)) | (late >= 0))]
        # On a line of equilibria a step from rounding errors may be long.
        return jnp.where(balanced & (relative_size(step, y) > _ROUGH), y, better), balanced, count + 1

    y, ok, _ = jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[2] < _MOST_STEPS), improve, (start, jnp.array(False), jnp.array(0))
    )
    return y, ok & jnp.isfinite(y).all()


class LinearFlow(NamedTuple):
    """What dx/dt = J x + b does in some time, by scaling and squaring.

    It holds exp(J t) − 1, which keeps the slow modes of a stiff system from being rounded away as they are in
    `expm`.
    """

    time: Float[Array, ""]
    change: Square
    """exp(J t) − 1."""
    response: Array
    """Where x goes from 0, for each column of b."""

    @classmethod
    def start(cls, jacobian: Square, b: Array, longest: Any = 1.0) -> "LinearFlow":
        """Over a time so short that a series is exact."""
        time = 1 / jnp.maximum(16 * jnp.abs(jacobian).sum(axis=1).max(), 1 / longest)
        small = time * jacobian
        series = jnp.eye(len(small), dtype=small.dtype) + small / 2 + matmul(small, small) / 6
        return cls(time, matmul(small, series), time * matmul(series, b))

    def doubled(self) -> "LinearFlow":
        change, response = (2 * x + matmul(self.change, x) for x in (self.change, self.response))
        return LinearFlow(2 * self.time, change, response)

    @property
    def propagator(self) -> Square:
        """exp(J t)."""
        return jnp.eye(len(self.change), dtype=self.change.dtype) + self.change

    @property
    def forgotten(self) -> Bool[Array, ""]:
        """Whether every disturbance has died."""
        return jnp.abs(self.propagator).sum(axis=1).max() <= _FORGOTTEN


def iterate(
    step: Callable[[PyTree], PyTree], start: PyTree, tolerance: Any, most: int, unit: float = 1.0
) -> tuple[PyTree, Bool[Array, " rows"], Int[Array, ""]]:
    """The fixed point of a contraction, whether each row has reached it, and the steps taken.

    The state is a pytree of matrices that share their first axis, and no row may depend on another. A step's
    change understates the error where the contraction is slow, so that is the sum of the geometric series
    still to come. It counts against each entry plus `unit`, or plus its row's largest if that is less.

    An accelerator takes its steps a dozen at a time, and so may pass `most`.
    """

    def moved(old: Array, new: Array) -> Array:
        change, size = jnp.abs(new - old), jnp.abs(new)
        largest = size.max(axis=1, keepdims=True) + jnp.finfo(new.dtype).tiny ** 0.5
        own = (change / (size + jnp.minimum(largest, unit))).max(axis=1)
        return jnp.stack([own, change.max(axis=1) / largest[:, 0]])

    def advance(carry: tuple) -> tuple:
        state, before, ok, count = carry
        after = step(state)
        own, coarse = functools.reduce(jnp.maximum, jax.tree.leaves(jax.tree.map(moved, state, after)))
        converged = (own <= tolerance) & (own * own <= tolerance * (before - own))
        stalled = (count > 0) & (own >= before) & (coarse <= jnp.minimum(tolerance, 100 * eps))  # by rounding
        return after, own.astype(before.dtype), ok | converged | stalled, count + 1

    def advance_a_block(carry: tuple) -> tuple:
        state, before, ok, count = carry
        state = jax.lax.fori_loop(0, _UNTESTED, lambda _, state: step(state), state)
        carry = state, jnp.full_like(before, jnp.nan), ok, count + _UNTESTED
        return jax.lax.fori_loop(0, _TESTED, lambda _, carry: advance(carry), carry)

    def unfinished(carry: tuple) -> Array:
        _, change, ok, count = carry
        return (~ok & ~jnp.isnan(change)).any() & (count < most)

    none = jnp.zeros_like(jax.tree.leaves(start)[-1][:, 0])
    eps = jnp.finfo(none.dtype).eps
    trip = advance if on_cpu() or most < _UNTESTED + _TESTED else advance_a_block
    state, _, ok, count = jax.lax.while_loop(unfinished, trip, (start, none, none > 0, jnp.int32(0)))
    return state, ok, count


def fixed_point(
    step: Callable[[PyTree], PyTree], start: PyTree, tolerance: Any, most: int
) -> tuple[PyTree, Bool[Array, " rows"], Int[Array, ""]]:
    """`iterate`, with the derivatives of the fixed point, which the same iteration finds."""

    def solve(change: Callable[[PyTree], PyTree], right: PyTree) -> PyTree:
        def improved(guess: PyTree) -> PyTree:
            return jax.tree.map(lambda x, moved, goal: x + moved - goal, guess, change(guess), right)

        answer, ok, _ = iterate(improved, jax.tree.map(jnp.negative, right), tolerance, most, jnp.inf)
        return jax.tree.map(lambda x: jnp.where(ok[:, None], x, jnp.nan), answer)

    start, tolerance = jax.lax.stop_gradient((start, tolerance))
    found, ok, count = iterate(frozen(step, start), start, tolerance, most)
    root = implicit_root(lambda state: jax.tree.map(jnp.subtract, step(state), state), found, solve)
    return root, ok, count
