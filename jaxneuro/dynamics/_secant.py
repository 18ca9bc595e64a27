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


def stable_root(field: _Field, y: Array, tolerance: Any, most: int) -> tuple[Array, Array, Array]:
    """Where the iteration ends, whether that is a stable root, and the steps taken. The unit of `y` is 1."""

    def attempt(carry: tuple) -> tuple:
        y, _, _, steps, tries = carry
        y, still, probe, steps = _descend(field, y, tolerance, steps, most)
        saddle = still & (_size(probe) >= _EXPLODED)  # the probe now points the way down
        y = jnp.where(saddle, y + _KICK * probe / _size(probe), y)
        return y, still & (jnp.linalg.norm(probe) <= _DECAYED), saddle, steps, tries + 1

    start = y, jnp.array(False), jnp.array(True), jnp.int32(0), 0
    y, ok, _, steps, _ = jax.lax.while_loop(lambda carry: carry[2] & (carry[4] < _TRIES), attempt, start)
    return y, ok, steps


def _descend(field: _Field, y: Array, tolerance: Any, steps: Array, most: int) -> tuple[Array, ...]:
    """Where the iteration ends, whether that is a root, what becomes of a perturbation, and the steps."""
    probe = direction(y)

    def speed_at(y: Array) -> Array:
        speed = _size(jax.jvp(field, (y,), (probe,))[1])
        return jnp.where((speed > 0) & jnp.isfinite(speed), speed, 1)

    def error(point: _Point, speed: Array) -> Array:
        return _size(point.rate) / (speed * (1 + _size(point.y)) * tolerance)

    def block(carry: tuple) -> tuple:
        old, speed, _ = carry
        new = _iterate(field, old, lambda p: error(p, speed) > 1, jnp.minimum(old.steps + _BLOCK, most))
        speed = speed_at(new.y)
        stalled = (error(old, speed) <= error(new, speed)) & (error(new, speed) <= _ROUNDING)
        return new._replace(steps=new.steps + 1), speed, (error(new, speed) <= 1) | stalled

    def unfinished(carry: tuple) -> Array:
        return ~carry[2] & (carry[0].steps < most) & jnp.isfinite(_size(carry[0].rate))

    speed = speed_at(y)
    start = _Point(y, field(y), _FIRST / speed, steps + 2)
    end, speed, still = jax.lax.while_loop(unfinished, block, (start, speed, jnp.array(False)))

    def undecided(point: _Point) -> Array:
        return still & (jnp.linalg.norm(point.y) > _DECAYED) & (_size(point.y) < _EXPLODED)

    linear = jax.linearize(field, end.y)[1]
    left = _iterate(linear, _Point(probe, linear(probe), _FIRST / speed, end.steps + 1), undecided, most)
    return end.y, still, left.y, left.steps
