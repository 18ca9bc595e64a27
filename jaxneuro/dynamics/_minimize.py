"""A local minimum of an energy, by Newton's method in a trust region, with products of the Hessian alone.

The line searches of optimistix and optax leap into other valleys, and their stopping rules take a saddle or a
slow variable for the minimum. Here the region starts small and grows only while the quadratic model foretells
the gradient, so no step clears a barrier. Each variable is judged against its own curvature.

A variable that its gradient presses on a bound, or would carry there, is left out of Newton's step, and every
step is projected into the bounds.

References: Steihaug, "The conjugate gradient method and trust regions in large scale optimization", 1983;
Bradley and Murray, "Matrix-free approximate equilibration", 2011; Bertsekas, "Projected Newton methods for
optimization problems with simple constraints", 1982.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import matmul, positive_or
from jaxneuro._roots import Map, relative_size
from jaxneuro.dynamics._probe import direction

_FIRST_RADIUS = 2.0**-7
_STRIDE = 2.0**-3  # the longest step in a variable whose gradient the model does not foretell
_ALIKE = 30.0  # variables whose curvatures are within this factor of the greatest are not preconditioned
_FORCING = 0.1  # the share of the gradient that conjugate gradients leave, far from the minimum
_FAINT = 1e-3  # of a rounding error: the perturbation that finds a way down from a saddle


class Box(NamedTuple):
    """Bounds, which may be infinite. A variable whose two are equal is clamped."""

    low: Array
    high: Array

    def clip(self, x: Array) -> Array:
        return jnp.clip(x, self.low, self.high)

    def holds(self, x: Array, gradient: Array) -> Array:
        """Which variables are active: on a bound that keeps them from going downhill."""
        pressed = ((x <= self.low) & (gradient > 0)) | ((x >= self.high) & (gradient < 0))
        return pressed | (self.low == self.high)


class Descent(NamedTuple):
    """Where the descent stands. The unit of `x` is 1."""

    x: Array
    energy: Array
    gradient: Array
    curvature: Array
    """Scaled by its inverse root on both sides, each row of the Hessian has a length of about 1."""
    radius: Array
    """The longest step that each variable may take."""
    imbalance: Array
    """The gradient before the last step, over the curvature."""
    correction: Array
    """The size of the last step, if it was Newton's whole."""
    steps: Array
    ok: Array
    over: Array


def minimize(energy: Callable[[Array], Array], x: Array, box: Box, tolerance: Any, most: int) -> Descent:
    """Descend from `x`, with at most about so many evaluations of the gradient or its derivative."""
    x = box.clip(x)
    value, gradient = jax.value_and_grad(energy)(x)
    far, radius, no = jnp.full((), jnp.inf, x.dtype), jnp.full_like(x, _FIRST_RADIUS), jnp.array(False)
    start = Descent(x, value, gradient, jnp.zeros_like(x), radius, far, far, jnp.int32(1), no, no)
    end = jax.lax.while_loop(
        lambda d: ~d.over & (d.steps < most), lambda d: _step(energy, box, d, tolerance, most), start
    )
    return end._replace(ok=end.ok & (box.low <= box.high).all())


def _size(x: Array) -> Array:
    return jnp.abs(x).max()


def _equilibrated(hessian: Map, curvature: Array, turn: Array) -> Array:
    """A better estimate of `Descent.curvature`, from two random products."""
    root = jnp.sqrt(positive_or(curvature, positive_or(curvature.max(), 1)))
    rows = (hessian(direction(root, 2 * turn + k) / root) * root for k in range(2))
    return jnp.maximum(jnp.hypot(*rows), curvature / 16)  # both products may miss a row by chance


def _conjugate_gradients(
    hessian: Map, gradient: Array, weights: Array, radius: Array, allowed: Array, most: Array
) -> tuple[Array, Array, Array]:
    """A step down the quadratic model, whether it is the model's minimum, and the products that it took.

    It ends at the region's edge if it gets there, or finds a direction in which the model curves down. Every
    concave mode then has moved downhill, so it has not crossed a ridge.
    """
    unit = positive_or(_size(gradient / weights), 1)  # so that no square underflows
    start, allowed, radius = gradient / unit, allowed / unit, radius / unit

    def advance(carry: tuple) -> tuple:
        step, residual, way, product, _, count = carry
        response = hessian(way)
        bend = matmul(way, response)
        to_edge = jnp.where(way == 0, jnp.inf, (radius - jnp.sign(way) * step) / jnp.abs(way)).min()
        inside = product < bend * to_edge
        length = jnp.where(inside, product / bend, to_edge)
        residual += length * response
        after = matmul(residual, residual / weights)
        return (
            step + length * way,
            residual,
            after / product * way - residual / weights,
            after,
            inside,
            count + 1,
        )

    def unfinished(carry: tuple) -> Array:
        return (jnp.abs(carry[1]) > allowed).any() & carry[4] & (carry[5] < most)

    first = jnp.zeros_like(start), start, -start / weights, matmul(start, start / weights), True, jnp.int32(0)
    step, residual, _, _, inside, count = jax.lax.while_loop(unfinished, advance, first)
    return step * unit, inside & (jnp.abs(residual) <= allowed).all(), count


class _Trial(NamedTuple):
    share: Array
    x: Array
    energy: Array
    gradient: Array
    missed: Array
    """By how much the model missed each entry of the new gradient, over the curvature."""
    taken: Array
    steps: Array


def _step(energy: Callable[[Array], Array], box: Box, here: Descent, tolerance: Any, most: int) -> Descent:
    x, eps, scale = here.x, jnp.finfo(here.x.dtype).eps, 1 + jnp.abs(here.x)
    linear = jax.linearize(jax.grad(energy), x)[1]

    held = box.holds(x, here.gradient)
    whole_gradient, here = here.gradient, here._replace(gradient=jnp.where(held, 0, here.gradient))

    def hessian(v: Array, without: Array = held) -> Array:
        # An energy may lack a curvature at a point.
        return jnp.where(without, 0, jnp.nan_to_num(linear(jnp.where(without, 0, v)), posinf=0, neginf=0))

    curvature = jnp.where(held, here.curvature, _equilibrated(hessian, here.curvature, here.steps))
    weights = jnp.where(held, 0, jnp.maximum(curvature, jnp.abs(here.gradient) / here.radius))
    weights = positive_or(weights, positive_or(weights.max(), 1))
    downhill = x - here.gradient / weights
    landing = held | (downhill < box.low) | (downhill > box.high)

    # Near rest the gradient may be rounding, or hide a slow variable or a saddle. So the model is solved to
    # the end, with a faint perturbation, and the descent is over when no step from it does any good.
    rounding, blurred = eps * weights * scale, 3 * eps**0.5
    imbalance = relative_size(jnp.where(here.gradient == 0, 0, here.gradient / curvature), x)
    stalled = (imbalance <= blurred) & (imbalance > here.imbalance / 2)
    near = stalled | (imbalance <= jnp.maximum(tolerance, 8 * eps))
    radius = jnp.where(near, jnp.maximum(here.radius, _FIRST_RADIUS), here.radius)
    rough = jnp.maximum(rounding, _FORCING * _size(here.gradient / weights) * weights)
    inwards = jnp.where(x <= box.low, -1, jnp.where(x >= box.high, 1, direction(x)))
    step, whole, products = _conjugate_gradients(
        lambda v: hessian(v, landing),
        jnp.where(landing, 0, here.gradient + jnp.where(near, _FAINT * rounding * inwards, 0)),
        jnp.where(_ALIKE * weights < weights.max(), weights, weights.max()),
        radius,
        jnp.where(near, _FAINT / 100 * rounding, rough),
        most - here.steps,
    )
    step = jnp.where(landing, downhill - x, step)
    size = relative_size(step, x)
    polishing = whole & (size <= blurred)
    jitter = near & polishing & (size >= here.correction)
    curved = jnp.abs(matmul(step, hessian(step))) > 30 * eps * matmul(step, weights * step)

    def attempt(last: _Trial) -> _Trial:
        share = last.share / 4
        new = box.clip(x + share * step)
        value, everywhere = jax.value_and_grad(energy)(new)
        moved, gradient = new - x, jnp.where(held, 0, everywhere)
        response = hessian(moved)
        fall, foretold = here.energy - value, -matmul(moved, here.gradient + response / 2)
        error = gradient - here.gradient - response
        missed = jnp.maximum(jnp.abs(error) - 4 * rounding, 0) / weights
        noise = eps * jnp.maximum(jnp.abs(here.energy), jnp.abs(value))
        fell = (fall > 4 * noise) & (fall > jnp.where(near, 0.5, 0.25) * foretold)
        fell &= fall < 2 * jnp.maximum(foretold, -matmul(moved, gradient))  # more would be another valley
        # Where rounding hides the fall in the energy, the gradient can still confirm the model.
        confirmed = (_size(missed) < _size(moved) / 4) & (fall >= -4 * (noise + (rounding * scale).max()))
        sloped = (share == 1) & (jnp.abs(matmul(moved, error)) < foretold / 8)
        taken = fell | (confirmed & (~near | curved | sloped) & ~jitter)
        # One variable may clear a barrier that the others' fall hides.
        taken &= ~((missed > jnp.abs(moved) / 2) & (jnp.abs(moved) > _STRIDE * jnp.sqrt(scale))).any()
        taken &= jnp.isfinite(value) & jnp.isfinite(gradient).all()
        return _Trial(share, new, value, everywhere, missed, taken, last.steps + 2)

    def untaken(last: _Trial) -> Array:
        shorter = (last.share * size > tolerance) & (size < jnp.inf) & ~jitter
        return ~last.taken & ((last.share > 1) | shorter)

    steps = here.steps + 4 + products
    trial = jax.lax.while_loop(
        untaken, attempt, _Trial(jnp.full_like(size, 4), *here[:3], x, jnp.array(False), steps)
    )
    finite = jnp.isfinite(here.energy) & jnp.isfinite(here.gradient).all() & jnp.isfinite(size)
    ok = near & finite & (~trial.taken | (whole & (size <= tolerance))) & (steps < most)
    lengths = trial.share * jnp.abs(step)
    growth = jnp.where(trial.missed <= lengths / 200, 4, jnp.where(trial.missed <= lengths / 12, 2, 1))
    strayed = (trial.missed > lengths / 2) & (lengths > jnp.maximum(radius / 2, _FIRST_RADIUS))
    radius = jnp.where(trial.share < 1, jnp.minimum(radius, 2 * lengths.max()), radius)
    x, value, gradient = (
        jnp.where(trial.taken, new, old)
        for new, old in zip(trial[1:4], (x, here.energy, whole_gradient), strict=True)
    )
    return Descent(
        x,
        value,
        gradient,
        curvature,
        radius=jnp.where(strayed, lengths / 2, jnp.maximum(growth * lengths, radius)),
        imbalance=imbalance,
        correction=jnp.where(near & polishing, size, jnp.inf),
        steps=trial.steps,
        ok=ok,
        over=ok | ~finite | (~trial.taken & ((imbalance > blurred) | near)),
    )
