"""A stable root of a field, without following the trajectory that leads to it.

Explicit steps y ← y + α f(y) come first. They have exactly the fixed points of dy/dt = f(y), and a mode that
grows under the flow grows under them too, so unlike Newton's method they are not drawn to saddles. Where
stiffness or light damping defeats them, exponential Euler steps take over, which form the Jacobian.

Either way a small rate proves nothing, since a slow mode has one far from its root. A state counts as the
root only if a perturbation of it dies out, and Newton's correction to every entry is small.

References: Barzilai and Borwein, "Two-point step size gradient methods", 1988; Hochbruck and Ostermann,
"Exponential integrators", 2010.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import matmul, positive_or
from jaxneuro._roots import DENSE, LinearFlow, Map, blur, jacobian_of, max_norm
from jaxneuro.dynamics._probe import direction

_FIRST = 0.5  # the first α, in units of the shortest time constant
_GROWTH = 3.0  # of α, from one step to the next
_LEAST_COSINE = 0.05  # keeps α from vanishing where the field turns sharply
_OVERSHOOT = 10.0  # a step that multiplies the field by more is taken back
_KICK = 1e-2  # how far a state is pushed off a saddle
_DECAYED, _EXPLODED = 1e-3, 1e8  # lengths of a perturbation that began with entries of about 1
_EXPLICIT_STEPS = 400, 2  # in all, and more for each entry: about the cost of a few exponential steps
_LOCAL_ERROR = 0.05  # of an exponential step
_DOUBLINGS = 100
_PAST, _FAR = 64.0, 10.0  # roundings in a step past a root, and such steps to another one
_KINK = 1 / 16  # a change in the Jacobian, over a small correction, that no smooth field makes
_NOISY, _CURVED = 64.0, 10.0  # margins on the condition number: times a rounding, and times a correction


class Search(NamedTuple):
    """Where the search stands."""

    y: Array
    correction: Array
    """Newton's last, as a share of its entry's scale; infinite unless the linearised field was stable."""
    steps: Array
    ok: Array


class Problem(NamedTuple):
    """The flow dy/dt = rates · field(y), in units in which an entry of 1 is not small."""

    field: Map
    rates: Any
    """From 0 to 1, for each entry. It changes no root, but may change which are stable."""
    least: Any
    """A state whose entries are all smaller than 1, down to this, is as accurate as a larger one."""
    tolerance: Any

    def scale(self, y: Array) -> Array:
        return jnp.abs(y) + jnp.clip(max_norm(y), self.least, 1)

    def corrected(self, search: Search, move: Array, stable: Array, condition: Array, steps: Array) -> Search:
        """After a `move`, which is Newton's correction if `stable`.

        That leaves an error of its square, or a thousandth of it. One that has stopped shrinking is rounding.
        But a move can change the Jacobian's slowest mode by its size times the `condition` number, as it does
        in a curved valley, and then proves nothing.
        """
        eps = jnp.finfo(move.dtype).eps
        size = jnp.where(stable, max_norm(move / self.scale(search.y)), jnp.inf)
        enough = jnp.minimum(100 * self.tolerance, jnp.sqrt(self.tolerance))
        stalled = (size > search.correction / 2) & (size <= blur(move)) & (_NOISY * eps * condition < 1)
        ok = stalled | ((size <= enough) & ((_CURVED * size * condition < 1) | (size < 8 * eps)))
        # At the foot of a wall, as on a stiff rectifier's knee, the Jacobian is the wall's, and predicts a
        # root that is not there. Just past it, the field goes on and hardly changes.
        rate, linear = jax.linearize(self.field, search.y)
        past = jnp.sign(rate) * self.scale(search.y) * _PAST * eps
        beyond, change = jax.jvp(self.field, (search.y + move + past,), (past,))
        predicted = linear(past)
        least = jnp.minimum(beyond * jnp.sign(rate), -predicted * jnp.sign(rate))
        sliding = ok & (least > _FAR * jnp.abs(change))
        # Other walls can hide that. But a correction that crosses a kink must be borne out from its far side.
        ok &= (max_norm(change - predicted) <= _KINK * max_norm(change)) | (search.correction <= enough)
        size = jnp.where(sliding.any(), jnp.inf, size)
        return Search(search.y + move + sliding * past, size, steps + 3, ok & ~sliding.any())


def stable_root(problem: Problem, y: Array, most: Any, *, implicit: bool = True) -> Search:
    """Search from `y` with at most so many evaluations; with no Jacobian, unless `implicit`."""

    def repeat(round_: Callable[[Problem, Search, Any], Search], search: Search, most: Any) -> Search:
        return jax.lax.while_loop(
            lambda s: ~s.ok & (s.steps < most) & jnp.isfinite(s.y).all(),
            lambda s: round_(problem, s, most),
            search,
        )

    start = Search(y, jnp.full((), jnp.inf, y.dtype), jnp.int32(0), jnp.array(False))
    if not implicit or len(y) > DENSE:
        return repeat(_explicit_round, start, most)
    explicit = jnp.minimum(most // 2, _EXPLICIT_STEPS[0] + _EXPLICIT_STEPS[1] * len(y))
    search = repeat(_explicit_round, start, explicit)
    resumed = jnp.where(jnp.isfinite(search.y).all(), search.y, y)
    return repeat(_exponential_step, search._replace(y=resumed), most)


class _Point(NamedTuple):
    y: Array
    rate: Array
    alpha: Array
    steps: Array
    time: Array
    """The sum of the α so far."""
    reach: Array
    """The largest α of late, which is near the time constant of the slowest mode that is left."""


def _iterate(field: Map, y: Array, alpha: Array, steps: Array, more: Callable[[_Point], Array]) -> _Point:
    """Take steps while `more`, each α from the last step's secant."""

    def step(point: _Point) -> _Point:
        y = point.y + point.alpha * point.rate
        rate, scale = field(y), max_norm(point.rate)
        before, change = point.rate / scale, (point.rate - rate) / scale  # their squares cannot overflow
        lengths = jnp.linalg.norm(before), jnp.linalg.norm(change)
        cosine = matmul(before, change) / (lengths[0] * lengths[1])
        # Where the field grows along the way, as it does off a saddle, half the ratio leaves at a safe speed.
        secant = lengths[0] / lengths[1] * jnp.where(cosine > 0, jnp.maximum(cosine, _LEAST_COSINE), 0.5)
        taken = max_norm(rate) <= _OVERSHOOT * scale
        alpha = point.alpha * jnp.where(taken, jnp.fmin(secant, _GROWTH), 1 / _GROWTH**2)
        y, rate = jnp.where(taken, y, point.y), jnp.where(taken, rate, point.rate)
        time = point.time + jnp.where(taken, point.alpha, 0)
        return _Point(y, rate, alpha, point.steps + 1, time, jnp.maximum(alpha, point.reach / 2))

    return jax.lax.while_loop(more, step, _Point(y, field(y), alpha, steps + 1, 0 * alpha, alpha))


def _explicit_round(problem: Problem, search: Search, most: Any) -> Search:
    """Go near a root. There let a perturbation die, and solve for Newton's correction by the same steps."""
    field, probe = problem.field, direction(search.y)

    def first_alpha(response: Array) -> Array:
        return _FIRST / positive_or(jnp.nan_to_num(max_norm(response), posinf=0), 1)

    def moving(point: _Point) -> Array:
        far = point.reach * max_norm(point.rate / problem.scale(point.y)) > 10 * problem.tolerance
        return far & (point.steps < most)

    alpha = first_alpha(jax.jvp(field, (search.y,), (probe,))[1])
    near = _iterate(field, search.y, alpha, search.steps + 1, moving)
    linear, scale = jax.linearize(field, near.y)[1], problem.scale(near.y)

    def undecided(point: _Point) -> Array:
        return (jnp.linalg.norm(point.y) > _DECAYED) & (max_norm(point.y) < _EXPLODED) & (point.steps < most)

    alpha = jnp.minimum(near.alpha, first_alpha(linear(probe)))
    left = _iterate(lambda x: problem.rates * linear(x), probe, alpha, near.steps, undecided)
    decayed, saddle = jnp.linalg.norm(left.y) <= _DECAYED, max_norm(left.y) >= _EXPLODED
    slowest = left.time / 7  # no time constant is longer than a seventh of the probe's life

    def inexact(point: _Point) -> Array:
        allowed = problem.tolerance + _DECAYED * max_norm(point.y / scale)
        return slowest * max_norm(point.rate / scale) > allowed

    def unsolved(point: _Point) -> Array:
        return decayed & inexact(point) & (point.steps < most)

    newton = _iterate(lambda x: near.rate + linear(x), jnp.zeros_like(probe), alpha, left.steps, unsolved)
    stable = decayed & ~inexact(newton) & jnp.isfinite(newton.rate).all()
    kick = jnp.where(saddle, _KICK * scale * left.y / max_norm(left.y), 0)  # the probe points the way down
    move = jnp.where(stable, newton.y, kick) + jnp.where(jnp.isfinite(near.rate), 0, jnp.nan)
    condition = slowest * _FIRST / alpha
    return problem.corrected(search._replace(y=near.y), move, stable, condition, newton.steps)


def _exponential_step(problem: Problem, search: Search, most: Any) -> Search:
    """Follow the linearised flow for as long as it holds. If that is for ever, the step is Newton's."""
    scale, one = problem.scale(search.y), jnp.eye(len(search.y), dtype=search.y.dtype)

    def field(x: Array) -> Array:
        return problem.rates * problem.field(search.y + scale * x) / scale

    rate, linear = jax.linearize(field, jnp.zeros_like(scale))
    jacobian = jacobian_of(linear, scale)
    push = jnp.sqrt(jnp.finfo(scale.dtype).eps) / 100 * direction(scale)  # leaves a saddle, and else dies

    def move(flow: LinearFlow) -> Array:
        return matmul(flow.response, rate) + matmul(flow.propagator, push)

    def double(carry: tuple) -> tuple:
        flow, _, count = carry
        longer = flow.doubled()
        x = move(longer)
        error = matmul(longer.response, field(x) - rate - matmul(jacobian, x))
        holds = (jnp.abs(error) <= _LOCAL_ERROR).all() & (max_norm(x) < _EXPLODED)
        return jax.tree.map(lambda new, old: jnp.where(holds, new, old), longer, flow), holds, count + 1

    flow, _, count = jax.lax.while_loop(
        lambda carry: carry[1] & ~carry[0].forgotten & (carry[2] < _DOUBLINGS),
        double,
        (LinearFlow.start(jacobian, one, _LOCAL_ERROR / positive_or(max_norm(rate), 1)), True, jnp.int32(0)),
    )
    # Where the Jacobian's rounding can undo it, by Skeel's condition number, its slowest modes are noise.
    condition = matmul(jnp.abs(flow.response), jnp.abs(jacobian).sum(axis=1)).max()
    stable = flow.forgotten & (condition * jnp.finfo(scale.dtype).eps < 1)
    return problem.corrected(search, scale * move(flow), stable, condition, search.steps + len(scale) + count)
