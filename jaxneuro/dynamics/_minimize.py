"""A local minimum of an energy, by a trust-region Newton method that needs only Hessian-vector products.

The line searches of optimistix and optax jump into other basins, and their stopping rules take a saddle or a
slow variable for the minimum. Here the region starts small and grows only while the quadratic model predicts
the gradient, so that steps do not clear barriers. Each variable is judged against its own curvature.

A variable that its gradient presses on a bound, or would carry there, is left out of Newton's step, and every
step is projected into the bounds.

`tuning/dynamics.py` compares the constants that trade steps against right answers with their neighbours.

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
from jaxneuro._roots import Map, blur, max_norm, relative_size
from jaxneuro._xla import in_any_run
from jaxneuro.dynamics._probe import direction

_FIRST_RADIUS = 2.0**-7
_STRIDE = 2.0**-3  # the longest step in a variable whose gradient the model does not predict
_ALIKE = 30.0  # variables whose curvatures are within this factor of the greatest are not preconditioned
_MEMORY = 0.5  # the share of an estimate of curvature that outlasts a step
_SHARED = 2.0**-5  # the longest of another variable's steps that counts towards a variable's own radius
_FORCING = 0.1  # the share of the gradient that conjugate gradients leave, far from the minimum
_FAINT = 1e-3  # of a rounding error: the perturbation that finds a way down from a saddle
_EXACT = 1e-8  # of a rounding error: the gradient that the last solves leave
_SOFT = 30.0  # tolerances: a step this long from so near the minimum shows a soft direction
_KINK = 2.0**-6  # the share of a tiny step by which only a kink makes the model miss
_PROMISE = 2.0  # the factor by which a barred step's fall must exceed rounding's
_CHANCE = 256.0  # the factor by which random products may fall short of a curvature


class Box(NamedTuple):
    """Bounds, which may be infinite. A variable whose two are equal is clamped."""

    low: Array
    high: Array

    def clip(self, y: Array) -> Array:
        return jnp.clip(y, self.low, self.high)

    def active(self, y: Array, gradient: Array) -> Array:
        """Which variables are on a bound that keeps them from going downhill."""
        pressed = ((y <= self.low) & (gradient > 0)) | ((y >= self.high) & (gradient < 0))
        return pressed | (self.low == self.high)


class Descent(NamedTuple):
    """Where the descent stands. The unit of `y` is 1."""

    y: Array
    gradient: Array
    curvature: Array
    """Scaled by its inverse root on both sides, each row of the Hessian has a length of about 1."""
    radius: Array
    """The longest step that each variable may take."""
    imbalance: Array
    """The gradient before the last step, over the curvature; infinite if that step could show no stall."""
    correction: Array
    """The last step, if it was a full Newton step; otherwise zero."""
    soft: Array
    """Whether a gradient as small as its rounding has asked for a long step."""
    exact: Array
    """Whether the perturbed descent is over, and only its bias is left to remove."""
    released_at: Array
    """The energy at which the descent last took back a rest."""
    steps: Array
    ok: Array
    over: Array


def minimize(energy: Callable[[Array], Array], y: Array, box: Box, tolerance: Any, most: int) -> Descent:
    """Descend from `y`, with at most about so many evaluations of the gradient or its derivative."""
    far, zeros, no = jnp.full((), jnp.inf, y.dtype), jnp.zeros_like(y), jnp.array(False)
    start = Descent(
        y=box.clip(y),
        gradient=zeros,
        curvature=zeros,
        radius=jnp.full_like(y, _FIRST_RADIUS),
        imbalance=far,
        correction=zeros,
        soft=no,
        exact=no,
        released_at=far,
        steps=jnp.int32(1),
        ok=no,
        over=no,
    )
    end = jax.lax.while_loop(lambda d: ~d.over, lambda d: _step(energy, box, d, tolerance, most), start)
    return end._replace(ok=end.ok & (box.low <= box.high).all())


def _filled(curvature: Array) -> Array:
    """Safe to divide by: a variable that has none counts as the stiffest."""
    return positive_or(curvature, positive_or(curvature.max(), 1))


def _equilibrated(hessian: Map, curvature: Array, turn: Array) -> Array:
    """A better estimate of `Descent.curvature`, from two random products, which are quicker in turn.

    Both may miss a row by chance, so the old estimate counts too, unless it is far too high, as on leaving a
    wall. The gradient would then pass for rounding.
    """
    root = jnp.sqrt(_filled(curvature))
    products = jax.lax.map(lambda k: hessian(direction(root, 2 * turn + k) / root), jnp.arange(2))
    rows = jnp.hypot(*products) * root
    return jnp.maximum(rows, curvature * jnp.minimum(_MEMORY, (_CHANCE * rows / root**2) ** 2))


class _Krylov(NamedTuple):
    step: Array
    residual: Array
    search: Array
    """The next direction."""
    product: Array
    """Of the residual with its preconditioned self."""
    bend: Array
    """step · H step."""
    inside: Array
    steps: Array


def _conjugate_gradients(
    hessian: Map, gradient: Array, diagonal: Array, radius: Any, allowed: Array, most: Any
) -> tuple[Array, Array, Array, Array]:
    """A step down the quadratic model, whether it is the minimum, step · H step, and the products taken.

    It ends at the region's edge if it gets there, or finds a direction of negative curvature. Every concave
    mode then has moved downhill, so it has not crossed a ridge.
    """
    unit = positive_or(max_norm(gradient / diagonal), 1)  # so that no square underflows
    start, allowed, radius = gradient / unit, allowed / unit, radius / unit

    def advance(last: _Krylov) -> _Krylov:
        step, residual, search, product = last[:4]
        response = hessian(search)
        bend = matmul(search, response)
        to_edge = jnp.where(search == 0, jnp.inf, (radius - jnp.sign(search) * step) / jnp.abs(search)).min()
        inside = product < bend * to_edge
        length = jnp.where(inside, product / bend, to_edge)
        step, residual = step + length * search, residual + length * response
        after = matmul(residual, residual / diagonal)
        search = after / product * search - residual / diagonal
        return _Krylov(step, residual, search, after, last.bend + length**2 * bend, inside, last.steps + 1)

    def unfinished(last: _Krylov) -> Array:
        return (jnp.abs(last.residual) > allowed).any() & last.inside & (last.steps < most)

    product = matmul(start, start / diagonal)
    first = _Krylov(0 * start, start, -start / diagonal, product, 0 * unit, jnp.array(True), jnp.int32(0))
    end = jax.lax.while_loop(unfinished, advance, first)
    solved = end.inside & (jnp.abs(end.residual) <= allowed).all()
    return end.step * unit, solved, end.bend * unit * unit, end.steps


def _preconditioner(diagonal: Array, stiffness: Array) -> Array:
    """One number for all the stiff variables, so that they follow the gradient flow into its basin.

    The rest go over gradually to their own `diagonal`, since the estimates are noisy.
    """
    share = jnp.minimum(_ALIKE * stiffness / positive_or(stiffness.max(), 1), 1)
    return jnp.maximum(diagonal, share**2 * jnp.where(share == 1, diagonal, 0).max())


def solve_at(end: Descent, active: Array, tolerance: Array, most: int, hessian: Map, right: Array) -> Array:
    """Solve with the Hessian at a minimum, whose `active` rows and columns are the identity's; or NaN.

    It is positive semidefinite, so conjugate gradients do, and compile in a fraction of the time of GMRES.
    """
    curvature = _filled(end.curvature)
    diagonal = _preconditioner(curvature, curvature)
    inner, root = jnp.where(active, 0, right), jnp.sqrt(diagonal)
    allowed = jnp.maximum(10 * tolerance, 30 * jnp.finfo(right.dtype).eps) * max_norm(inner / root) * root
    answer, solved, *_ = _conjugate_gradients(hessian, -inner, diagonal, jnp.inf, allowed, most)
    return jnp.where(solved, jnp.where(active, right, answer), jnp.nan)


class _Model(NamedTuple):
    """The energy's quadratic model where the descent stands, in the variables that no bound holds."""

    value: Array
    whole: Array
    """The gradient, with the entries of the `active` variables."""
    active: Array
    gradient: Array
    hessian: Callable[..., Array]
    """Its product with a vector. A second argument marks the variables to leave out, in place of `active`."""
    curvature: Array
    diagonal: Array
    """The curvature, raised so that a gradient step stays within the radius."""
    rounding: Array
    """The change in the gradient that rounding `y` makes."""


def _model(energy: Callable[[Array], Array], box: Box, here: Descent) -> _Model:
    y = here.y
    whole, linear, value = jax.linearize(lambda y: jax.value_and_grad(energy)(y)[::-1], y, has_aux=True)
    active = box.active(y, whole)
    gradient = jnp.where(active, 0, whole)

    def hessian(v: Array, without: Array = active) -> Array:
        # An energy may lack a second derivative at a point.
        return jnp.where(without, 0, jnp.nan_to_num(linear(jnp.where(without, 0, v)), posinf=0, neginf=0))

    curvature = jnp.where(active, here.curvature, _equilibrated(hessian, here.curvature, here.steps))
    diagonal = _filled(jnp.where(active, 0, jnp.maximum(curvature, jnp.abs(gradient) / here.radius)))
    rounding = jnp.finfo(y.dtype).eps * diagonal * (1 + jnp.abs(y))
    return _Model(value, whole, active, gradient, hessian, curvature, diagonal, rounding)


class _Newton(NamedTuple):
    """A step down the model, and what it says of how near the minimum is."""

    step: Array
    size: Array
    radius: Array
    imbalance: Array
    balanced: Array
    """Whether that is within the tolerance."""
    near: Array
    """Whether it is so, or is small and has stopped shrinking."""
    exact: Array
    idle: Array
    """Whether this member of a batch is over, or waits for the others."""
    solved: Array
    polishing: Array
    """Whether the step is a full one so near the minimum that the next should be shorter."""
    last: Array
    """Whether it is a full one within the tolerance."""
    jitter: Array
    curved: Array
    """Whether the curvature along it is more than rounding."""
    promise: Array
    """The fall that its slope promises, over what rounding or the stiff variables could give."""
    steps: Array


def _newton(model: _Model, box: Box, here: Descent, tolerance: Any, most: int) -> _Newton:
    y, eps = here.y, jnp.finfo(here.y.dtype).eps
    gradient, diagonal, rounding = model.gradient, model.diagonal, model.rounding
    downhill = y - gradient / diagonal
    landing = model.active | (downhill < box.low) | (downhill > box.high)

    # Near the minimum the gradient may be rounding, or hide a slow variable or a saddle. So the model is
    # solved exactly, with a faint perturbation, and the descent is over when no step from it does any good.
    imbalance = relative_size(jnp.where(gradient == 0, 0, gradient / model.curvature), y)
    stalled = (imbalance <= blur(y)) & (imbalance > here.imbalance / 2)
    balanced = imbalance <= jnp.maximum(tolerance, 8 * eps)
    near = stalled | balanced
    # Along a soft direction that mixes stiff variables, as under a heavy penalty, even that perturbation
    # moves the minimum far. So if there is one, the descent then goes on without it.
    exact = near & here.exact
    # That solve is long, and a batch goes at its slowest member's speed, so members wait to do it together.
    idle = here.over | (near & in_any_run(~near & ~here.over))
    radius = jnp.maximum(here.radius, jnp.where(exact, _STRIDE, jnp.where(near, _FIRST_RADIUS, 0)))
    rough = jnp.maximum(rounding, _FORCING * max_norm(gradient / diagonal) * diagonal)
    inwards = jnp.where(y <= box.low, -1, jnp.where(y >= box.high, 1, direction(y)))
    # A soft variable with far to go must not set the pace, or the stiff ones would swing across their wells.
    stiffness = jnp.where(model.active, 0, jnp.where(here.radius > _STRIDE, model.curvature, diagonal))
    step, solved, bend, products = _conjugate_gradients(
        lambda v: model.hessian(v, landing),
        jnp.where(landing | idle, 0, gradient + jnp.where(near & ~exact, _FAINT * rounding * inwards, 0)),
        _preconditioner(diagonal, stiffness),
        radius,
        jnp.where(near, jnp.where(exact, _EXACT, _FAINT / 100) * rounding, rough),
        most - here.steps,
    )
    step = jnp.where(landing, downhill - y, step)
    size = relative_size(step, y)
    polishing = near & solved & (exact | (size <= blur(y)))
    # Steps that have stopped shrinking are rounding, unless they keep their direction, as in a curved valley.
    jitter = polishing & here.correction.any() & (size >= relative_size(here.correction, y))
    slack = jnp.abs(gradient) + 2 * rounding
    floor = eps * jnp.abs(model.value) + matmul(slack, slack / diagonal)
    return _Newton(
        step=step,
        size=size,
        radius=radius,
        imbalance=imbalance,
        balanced=balanced,
        near=near,
        exact=exact,
        idle=idle,
        solved=solved,
        polishing=polishing,
        last=near & solved & (size <= tolerance),
        jitter=jitter & (matmul(step, here.correction) <= 0),
        curved=jnp.abs(bend) > 30 * eps * matmul(step, diagonal * step),
        promise=-matmul(gradient, step) / (_PROMISE * floor),
        steps=here.steps + 3 + products,
    )


class _Trial(NamedTuple):
    share: Array
    """Of the step; above 1 for the trial that goes past the minimum."""
    y: Array
    gradient: Array
    missed: Array
    """By how much the model missed each entry of the new gradient, over the curvature."""
    taken: Array
    kinked: Array
    """Whether a step too short for any smooth change has been far from the model."""
    steps: Array


def _backtrack(
    energy: Callable[[Array], Array], box: Box, here: Descent, model: _Model, newton: _Newton, tolerance: Any
) -> _Trial:
    """Try ever smaller shares of Newton's step, until the energy or its gradient bears the model out."""
    y, eps, scale = here.y, jnp.finfo(here.y.dtype).eps, 1 + jnp.abs(here.y)
    value, gradient, rounding, size = model.value, model.gradient, model.rounding, newton.size
    # At the foot of a wall the curvature is the wall's, and predicts a minimum that is not there. So before
    # resting, a first trial goes well past it, and a variable that is still going downhill stays there.
    way = -jnp.sign(gradient)
    past = way * jnp.maximum(4 * jnp.abs(gradient) / _filled(model.curvature), 64 * eps * scale)
    trusted = ~newton.near | jnp.where(newton.exact, newton.solved, newton.curved)

    def attempt(last: _Trial) -> _Trial:
        share = last.share / 4
        goes_past = share > 1
        new = box.clip(y + jnp.where(goes_past, past, share * newton.step))
        new_value, everywhere = jax.value_and_grad(energy)(new)
        moved, new_gradient = new - y, jnp.where(model.active, 0, everywhere)
        response = model.hessian(moved)
        fall, predicted = value - new_value, -matmul(moved, gradient + response / 2)
        error = new_gradient - gradient - response
        missed = jnp.maximum(jnp.abs(error) - 4 * rounding, 0) / model.diagonal
        noise = eps * jnp.maximum(jnp.abs(value), jnp.abs(new_value))
        fell = (fall > 4 * noise) & (fall > jnp.where(newton.near, 0.5, 0.25) * predicted)
        fell &= fall < 2 * jnp.maximum(predicted, -matmul(moved, new_gradient))  # more would be another basin
        # Where rounding hides the fall in the energy, the gradient can still confirm the model.
        confirmed = max_norm(missed) < max_norm(moved) / 4
        confirmed &= fall >= -4 * (noise + (rounding * scale).max())
        sloped = (share == 1) & (jnp.abs(matmul(moved, error)) < predicted / 8)
        taken = fell | (confirmed & (trusted | sloped) & ~newton.jitter)
        # One variable may clear a barrier that the others' fall hides.
        taken &= ~((missed > jnp.abs(moved) / 2) & (jnp.abs(moved) > _STRIDE * jnp.sqrt(scale))).any()
        sliding = (new_gradient * way < 0) & (8 * jnp.abs(new_gradient) < response * way) & (missed > 0)
        taken = jnp.where(goes_past, sliding.any() & (value + 4 * noise < here.released_at), taken)
        taken &= jnp.isfinite(new_value) & jnp.isfinite(new_gradient).all()
        new = jnp.where(goes_past & ~sliding, y, new)
        tiny = ~goes_past & (share * size < blur(y) / 4) & (share * size > blur(y) / 64)
        kinked = last.kinked | (tiny & ~(max_norm(missed) < _KINK * max_norm(moved)))
        return _Trial(share, new, everywhere, missed, taken, kinked, last.steps + 2)

    def untaken(last: _Trial) -> Array:
        shorter = (last.share * size > tolerance) & (size < jnp.inf) & ~newton.jitter
        return ~last.taken & ((last.share > 1) | shorter) & ~newton.idle

    first, no = jnp.where(newton.exact | newton.last, 16, jnp.full_like(size, 4)), jnp.array(False)
    return jax.lax.while_loop(untaken, attempt, _Trial(first, y, gradient, y, no, no, newton.steps))


def _step(energy: Callable[[Array], Array], box: Box, here: Descent, tolerance: Any, most: int) -> Descent:
    """One of Newton's steps, and the verdict on whether the descent is over."""
    model = _model(energy, box, here)
    newton = _newton(model, box, here, tolerance, most)
    trial = _backtrack(energy, box, here, model, newton, tolerance)
    finite = jnp.isfinite(model.value) & jnp.isfinite(model.gradient).all() & jnp.isfinite(newton.size)
    # A long step along a curved valley, or off the foot of a wall, leaves an imbalance like that of a stall.
    # So an ordinary step follows, and the descent rests on a stall only if that has gained nothing.
    gained = model.value + 4 * jnp.finfo(here.y.dtype).eps * jnp.abs(model.value) < here.released_at
    doubtful = newton.exact & ~newton.last & ~newton.balanced & gained
    released = jnp.where(trial.taken, trial.share > 1, doubtful)
    rests = ~released & (newton.last | (newton.near & ~trial.taken))
    soft = here.soft | (newton.near & (newton.size > _SOFT * tolerance))
    # A kink may bar a step that promises far more than rounding or the stiff variables can. That is no rest.
    blocked = newton.exact & trial.kinked & ~trial.taken & ~released & (newton.promise > 1)
    ok = rests & (newton.exact | ~soft) & ~blocked & finite & (newton.steps < most)
    stuck = blocked | (~trial.taken & ~newton.near & (newton.imbalance > blur(here.y)))
    radius = _next_radius(newton.radius, trial, trial.share * jnp.abs(newton.step))
    after = Descent(
        y=jnp.where(trial.taken, trial.y, here.y),
        gradient=jnp.where(trial.taken, trial.gradient, model.whole),
        curvature=model.curvature,
        radius=jnp.where(released, newton.radius, radius),
        imbalance=jnp.where(released, jnp.inf, newton.imbalance),
        correction=jnp.where(newton.polishing & ~rests & ~released, newton.step, 0),
        soft=soft,
        exact=newton.exact | rests,
        released_at=jnp.where(released, model.value, here.released_at),
        steps=trial.steps,
        ok=ok,
        over=ok | ~finite | stuck | (trial.steps >= most),
    )
    return jax.tree.map(lambda old, new: jnp.where(newton.idle, old, new), here, after)


def _next_radius(radius: Array, trial: _Trial, lengths: Array) -> Array:
    """Each variable's grows where the model predicted its gradient, and shrinks where it was far off.

    One that hardly moved is judged by the others' step, or it would cut the next step short.
    """
    tried = jnp.maximum(lengths, jnp.minimum(lengths.max() / 2, _SHARED))
    growth = jnp.where(trial.missed <= tried / 200, 4, jnp.where(trial.missed <= tried / 12, 2, 1))
    strayed = (trial.missed > tried / 2) & (lengths > jnp.maximum(radius / 2, _FIRST_RADIUS))
    radius = jnp.where(trial.share < 1, jnp.minimum(radius, 2 * lengths.max()), radius)
    return jnp.where(strayed, lengths / 2, jnp.maximum(growth * tried, radius))
