"""The quick way to a stable root of a field.

The iteration y ← y + α f(y) has exactly the fixed points of dy/dt = f(y), for any α > 0. A mode that grows
under the flow grows under the iteration too, so unlike Newton's method it is not drawn to saddles. Each α is
from the last step's secant, after Barzilai and Borwein, "Two-point step size gradient methods", 1988.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import matmul
from jaxneuro.dynamics._probe import direction

_Field = Callable[[Array], Array]

_FIRST = 0.5  # the first α, in units of the shortest time constant
_GROWTH = 3.0  # of α, from one step to the next
_LEAST_COSINE = 0.05  # keeps α from vanishing where the field turns sharply
_OVERSHOOT = 10.0  # a step that multiplies the field by more is taken back
_BLOCK = 10  # steps between measurements of the shortest time constant
_ROUNDING = 100.0  # tolerances within which a field that has stopped falling counts as zero
_KICK, _TRIES = 1e-2, 10  # how far a state is pushed off a saddle, and how often
_DECAYED, _EXPLODED = 1e-2, 1e8  # lengths of a perturbation that began with entries of about 1


class _Point(NamedTuple):
    y: Array
    rate: Array
    alpha: Array
    steps: Array


def _size(x: Array) -> Array:
    return jnp.abs(x).max()


def _step(field: _Field, point: _Point) -> _Point:
    y = point.y + point.alpha * point.rate
    rate, scale = field(y), _size(point.rate)
    before, change = point.rate / scale, (point.rate - rate) / scale  # their squares cannot overflow
    lengths = jnp.linalg.norm(before), jnp.linalg.norm(change)
    cosine = matmul(before, change) / (lengths[0] * lengths[1])
    # Where the field grows along the way, as it does off a saddle, half the ratio leaves at a safe pace.
    secant = lengths[0] / lengths[1] * jnp.where(cosine > 0, jnp.maximum(cosine, _LEAST_COSINE), 0.5)
    taken = _size(rate) <= _OVERSHOOT * scale
    factor = jnp.where(taken, jnp.fmin(secant, _GROWTH), 1 / _GROWTH**2)
    y, rate = jnp.where(taken, y, point.y), jnp.where(taken, rate, point.rate)
    return _Point(y, rate, point.alpha * factor, point.steps + 1)


def _iterate(field: _Field, point: _Point, more: Callable[[_Point], Array], most: Any) -> _Point:
    return jax.lax.while_loop(lambda p: more(p) & (p.steps < most), lambda p: _step(field, p), point)


def _imbalance(point: _Point) -> Array:
    return _size(point.rate) / (1 + _size(point.y))


class _Search(NamedTuple):
    y: Array
    alpha: Array
    """0 where it is yet to be chosen."""
    earlier: Array
    """The imbalance a round ago."""
    steps: Array
    kicks: Array
    ok: Array
    over: Array


def stable_root(field: _Field, y: Array, tolerance: Any, most: int) -> tuple[Array, Array, Array]:
    """Where the iteration ends, whether that is a stable root, and the steps taken. The unit of `y` is 1."""
    alpha, earlier = jnp.zeros((), y.dtype), jnp.full((), jnp.inf, y.dtype)
    start = _Search(y, alpha, earlier, jnp.int32(0), jnp.int32(0), jnp.array(False), jnp.array(False))
    probe = direction(y)
    end = jax.lax.while_loop(lambda s: ~s.over, lambda s: _round(field, s, probe, tolerance, most), start)
    return end.y, end.ok, end.steps


def _round(field: _Field, search: _Search, probe: Array, tolerance: Any, most: int) -> _Search:
    """Measure the shortest time constant. Then take a block of steps, or at a root test its stability."""
    rate, linear = jax.linearize(field, search.y)
    response = linear(probe)
    speed = _size(response)
    speed = jnp.where((speed > 0) & jnp.isfinite(speed), speed, 1)
    here = _Point(search.y, rate, jnp.where(search.alpha > 0, search.alpha, _FIRST / speed), search.steps + 2)

    imbalance, allowed = _imbalance(here), speed * tolerance
    stalled = (search.earlier <= imbalance) & (imbalance <= _ROUNDING * allowed)
    still = (imbalance <= allowed) | stalled
    last = jnp.minimum(here.steps + _BLOCK, most)
    moved = _iterate(field, here, lambda p: ~still & (_imbalance(p) > allowed), last)

    def undecided(point: _Point) -> Array:
        return still & (jnp.linalg.norm(point.y) > _DECAYED) & (_size(point.y) < _EXPLODED)

    left = _iterate(linear, _Point(probe, response, _FIRST / speed, moved.steps), undecided, most)
    saddle = still & (_size(left.y) >= _EXPLODED)  # what is left of the probe points the way down
    kicks = search.kicks + saddle.astype(jnp.int32)
    return _Search(
        y=jnp.where(saddle, moved.y + _KICK * left.y / _size(left.y), moved.y),
        alpha=jnp.where(saddle, 0, moved.alpha),
        earlier=jnp.where(saddle, jnp.inf, imbalance),
        steps=left.steps,
        kicks=kicks,
        ok=still & (jnp.linalg.norm(left.y) <= _DECAYED),
        over=(still & ~saddle) | ~jnp.isfinite(imbalance) | (left.steps >= most) | (kicks >= _TRIES),
    )
