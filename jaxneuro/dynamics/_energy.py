"""An energy of the user's own: its local minima, and learning by equilibrium propagation.

References: Scellier and Bengio, "Equilibrium propagation", 2017; Laborieux and others, "Scaling equilibrium
propagation to deep ConvNets by drastically reducing its gradient estimator bias", 2021; Stern, Hexner, Rocks
and Liu, "Supervised learning in physical networks", 2021.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from jaxneuro._arrays import as_float, flag, float_as_array, is_traced, jit, matmul, require, without_gradient
from jaxneuro._roots import DENSE, frozen, phase_rounds, relative_size
from jaxneuro.dynamics._minimize import Box, minimize, solve_at
from jaxneuro.dynamics._state import (
    MAX_EVALUATIONS,
    Rest,
    Units,
    checked_limits,
    is_numbers,
    power_of_two,
    state_and_unit,
    tolerance_for,
)

Energy = Callable[[PyTree, Any], Array]
Settle = Callable[[Callable[[PyTree], Array], PyTree, tuple[PyTree, PyTree]], PyTree]
_Flat = Callable[[Array], Array]

_TRIALS = 6  # of a nudge, in search of one that moves the state as far as is wanted
_NEAR_ENOUGH, _MOST_CHANGE = 3.0, 1000.0  # factors: between that move and the wanted one, and between trials


def relax_energy(
    energy: Energy,
    state: PyTree,
    args: Any = None,
    *,
    bounds: tuple[PyTree, PyTree] | None = None,
    clamped: PyTree = False,
    keep_last: bool = False,
    state_unit: Any = 1.0,
    tolerance: Any = None,
    max_steps: int = MAX_EVALUATIONS,
) -> Rest:
    """The local minimum of `energy(state, args)` in whose basin the pytree `state` lies.

    No step raises the energy by more than its rounding. It leaves a saddle, and stops anywhere on a manifold
    of equal minima. The energy need not be smooth on the way, but must be at a minimum that is `ok`. The
    other options and the derivatives are those of `relax_field`. There are derivatives by the bounds too, and
    by the clamped entries of `state`.

    Args:
        bounds: the lowest and the highest state, each a pytree prefix whose leaves broadcast; None or ±∞
            where there is none. A start outside them is moved onto them.
        clamped: booleans, likewise: the entries that keep their values.
        keep_last: if it fails, return the last state in place of NaN. Its derivatives are still NaN.

    Examples:
        >>> from jaxneuro import dynamics
        >>> def lowest(tilt):
        ...     return dynamics.relax_energy(lambda x, tilt: x**4 / 4 - tilt * x, 1.0, tilt).state
        >>> print(f"{lowest(8.0):.3f} {jax.grad(lowest)(8.0):.4f}")  # the cube root, and its derivative
        2.000 0.0833
    """
    space, limits = _Space.of(state, state_unit, bounds, clamped), checked_limits(tolerance, max_steps)
    return _relax(energy, space, args, flag(keep_last, "keep_last"), *limits)


def _for_each_leaf(prefix: PyTree, state: PyTree, name: str, none: Any) -> PyTree:
    """An array for each leaf of the state, which broadcasts to it."""

    def spread(entry: Any, part: PyTree) -> PyTree:
        if isinstance(entry, list) and isinstance(part, list):  # a number for each of the state's arrays
            return [spread(*pair) for pair in zip(entry, part, strict=True)]
        entry = none if entry is None else entry
        entry = entry if isinstance(entry, jax.Array) else np.asarray(entry)
        if isinstance(none, bool) and entry.dtype != bool:
            raise ValueError(f"{name} must be booleans, got {entry.dtype}")
        for leaf in jax.tree.leaves(part):
            sides = zip(entry.shape[::-1], leaf.shape[::-1], strict=False)
            if entry.ndim > leaf.ndim or any(own not in (1, side) for own, side in sides):
                raise ValueError(f"{name} must fit the state's shape {leaf.shape}, got {entry.shape}")
        return jax.tree.map(lambda _: entry, part)

    return jax.tree.map(spread, prefix, state, is_leaf=lambda node: node is None or is_numbers(node))


class _Space(NamedTuple):
    """A start, and where the state may go. All have the state's structure."""

    start: PyTree
    unit: PyTree
    low: PyTree
    high: PyTree
    clamped: PyTree

    @classmethod
    def of(cls, state: PyTree, unit: Any, bounds: Any, clamped: PyTree) -> "_Space":
        state, unit = state_and_unit(state, unit)
        if bounds is not None and (not isinstance(bounds, tuple | list) or len(bounds) != 2):
            raise ValueError("bounds must be a pair: the lowest state and the highest")
        sides = zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
        low, high = (_for_each_leaf(side, state, "bounds", none) for side, none in sides)
        for a, b in zip(jax.tree.leaves(low), jax.tree.leaves(high), strict=True):
            if not (is_traced(a) or is_traced(b) or np.less_equal(np.asarray(a), np.asarray(b)).all()):
                raise ValueError("no lower bound may be above its upper bound, and neither may be NaN")
        return cls(state, unit, low, high, _for_each_leaf(clamped, state, "clamped", False))

    def entries(self, tree: PyTree) -> Array:
        """One vector, with a number for each of the state's."""
        spread = jax.tree.map(lambda x, y: jnp.broadcast_to(x, y.shape).astype(y.dtype), tree, self.start)
        return ravel_pytree(spread)[0]

    def reduced(self) -> tuple[Units, Array, Box]:
        """The start and the bounds as vectors, in units that are powers of two, so that bounds stay exact."""
        units = Units.of(self.start, self.unit)
        units = units._replace(units=power_of_two(units.units, units.units.dtype))
        start, clamped = units.reduce(self.start), self.entries(self.clamped) > 0
        low, high = (self.entries(side) / units.units for side in (self.low, self.high))
        return units, start, Box(jnp.where(clamped, start, low), jnp.where(clamped, start, high))


def _of_vectors(function: Callable[[PyTree], Array], units: Units, start: Array, name: str) -> _Flat:
    def flat(y: Array) -> Array:
        return jnp.asarray(function(units.restore(y)), y.dtype)

    if shape := jax.eval_shape(flat, start).shape:
        raise ValueError(f"the {name} must be one number, got shape {shape}; sum a batch, or use jax.vmap")
    return flat


@jit
def _relax(energy: Energy, space: _Space, args: Any, keep_last: bool, tolerance: Any, max_steps: int) -> Rest:
    units, start, box = space.reduced()
    flat = _of_vectors(lambda state: energy(state, args), units, start, "energy")
    start, fixed = jax.lax.stop_gradient((start, box))
    tolerance = tolerance_for(tolerance, start)
    end = minimize(frozen(flat, start), start, fixed, tolerance, max_steps)
    active = fixed.active(end.y, end.gradient)
    bound = jnp.where(active, jnp.where(end.gradient < 0, box.high, box.low), 0)

    def residual(y: Array) -> Array:
        """Its Jacobian is symmetric."""
        return jnp.where(active, y - bound, jax.grad(flat)(jnp.where(active, bound, y)))

    solve = partial(solve_at, end, active, tolerance, max_steps) if len(start) > DENSE else None
    return units.root(residual, end, fixed.clip(jnp.nan_to_num(start)), solve, keep_last)


def equilibrium_propagation(
    energy: Energy,
    cost: Callable[[PyTree], Array],
    state: PyTree,
    params: PyTree,
    *,
    nudge: Any = None,
    centred: bool = True,
    outputs: PyTree = None,
    bounds: tuple[PyTree, PyTree] | None = None,
    clamped: PyTree = False,
    rounds: int | tuple[int, int] | None = None,
    step: Any = 1.0,
    settle: Settle | None = None,
    state_unit: Any = 1.0,
    tolerance: Any = None,
    max_steps: int = MAX_EVALUATIONS,
) -> tuple[Float[Array, ""], PyTree]:
    """The `cost(state)` at a minimum of `energy(state, params)`, and its gradient by `params`.

    The free phase relaxes from `state`, and the nudged phases from there, under E ± β · cost. The gradient is
    the difference of ∂E/∂params between those two, over 2β. If a phase does not converge, it is NaN. The
    options that are not listed are those of `relax_energy`.

    Args:
        nudge: β. By default the cost is linearised at the free equilibrium, and β is chosen so that the
            state moves a little, whatever the units of the energy and the cost.
        centred: if false, contrast the one nudged state with the free one. The error is then of order β,
            and not β².
        outputs: booleans, as for `clamped`. These entries are not pushed, but clamped at −β times the cost's
            gradient from their free values, as in coupled learning. That rule gives no true gradient.
        rounds: settle by so many projected gradient steps of length `step`, with no convergence test. A
            pair gives those of the free phase, and of each nudged one.
        settle: your own minimiser, `settle(energy, state, (low, high))`, which returns a state. That energy
            takes a state alone, and a clamped entry has equal bounds. It need not be written in JAX.

    Examples:
        >>> from jaxneuro import dynamics
        >>> spring, cost = lambda x, k: k * x**2 / 2 - x, lambda x: x**2  # the minimum is at 1 / k
        >>> print(*(f"{x:.2f}" for x in dynamics.equilibrium_propagation(spring, cost, 0.0, 2.0)))
        0.25 -0.25
    """
    space = _Space.of(state, state_unit, bounds, clamped)
    require(nudge, lambda beta: (beta != 0) & np.isfinite(beta), "nudge must be finite and not 0")
    require(step, lambda step: (step > 0) & np.isfinite(step), "step must be positive and finite")
    rounds = phase_rounds(rounds, settle, fewest_free=0)
    rule = _Rule(
        None if nudge is None else as_float(nudge),
        flag(centred, "centred"),
        None if outputs is None else _for_each_leaf(outputs, space.start, "outputs", False),
    )
    settling = _Settling(settle, rounds, as_float(step), *checked_limits(tolerance, max_steps))
    params = jax.tree.map(float_as_array, params)
    return (_compiled if settle is None else _propagate)(energy, cost, space, params, rule, settling)


class _Rule(NamedTuple):
    nudge: Array | None
    centred: bool
    outputs: PyTree


class _Settling(NamedTuple):
    own: Settle | None
    rounds: tuple[int, int] | None
    step: Array
    tolerance: Any
    max_steps: int

    def minimum(self, energy: _Flat, y: Array, box: Box, units: Units, phase: int) -> Array:
        """NaN if there is none. The free phase is number 0."""
        if self.own is not None:
            bounds = units.restore(box.low), units.restore(box.high)
            found = self.own(lambda state: energy(units.reduce(state)), units.restore(box.clip(y)), bounds)
            if (shapes := jax.tree.map(jnp.shape, found)) != (wanted := jax.tree.map(jnp.shape, bounds[0])):
                raise ValueError(f"settle must return a state of the shapes {wanted}, got {shapes}")
            return units.reduce(found)
        if self.rounds is not None:
            rate = (self.step / units.units**2).astype(y.dtype)
            return jax.lax.fori_loop(
                0, self.rounds[phase], lambda _, y: box.clip(y - rate * jax.grad(energy)(y)), box.clip(y)
            )
        end = minimize(energy, y, box, tolerance_for(self.tolerance, y), self.max_steps)
        return jnp.where(end.ok, end.y, jnp.nan)


def _propagate(
    energy: Energy, cost: Any, space: _Space, params: PyTree, rule: _Rule, settling: _Settling
) -> tuple[Array, PyTree]:
    units, start, box = without_gradient(space).reduced()
    fixed = without_gradient(params)
    flat = _of_vectors(lambda state: energy(state, fixed), units, start, "energy")
    flat_cost = _of_vectors(cost, units, start, "cost")
    free = settling.minimum(flat, start, box, units, 0)
    value, force = jax.value_and_grad(flat_cost)(free)
    push = jnp.where(box.active(free, jax.grad(flat)(free)), 0, force)  # a bound takes up the remainder
    outputs = None if rule.outputs is None else space.entries(rule.outputs) > 0
    shift = None if outputs is None else jnp.where(outputs, force / units.units**2, 0)

    def nudged(beta: Array) -> Array:
        if outputs is not None and shift is not None:
            goal = box.clip(free - beta * shift)
            return settling.minimum(flat, free, Box(*(jnp.where(outputs, goal, x) for x in box)), units, 1)
        term = flat_cost if rule.nudge is not None else lambda y: matmul(push, y - free)
        return settling.minimum(lambda y: flat(y) + beta * term(y), free, box, units, 1)

    def phases(beta: Array) -> Array:
        """The two states to contrast. One loop takes both, so that the minimiser is compiled once."""
        if not rule.centred:
            return jnp.stack([nudged(beta), free])
        if settling.own is not None:
            return jnp.stack([nudged(beta), nudged(-beta)])
        return jax.lax.map(nudged, jnp.stack([beta, -beta]))

    # These displacements balance the error of the finite nudge against the state's rounding.
    wanted = float(jnp.finfo(free.dtype).eps) ** (1 / 3 if rule.centred else 0.45)
    beta = _first_nudge(wanted, flat, free, force, push, shift) if rule.nudge is None else rule.nudge
    if rule.nudge is None and settling.own is None and settling.rounds is None and outputs is None:
        beta, states = _moving_by(wanted, phases, free, beta, push.any())
    else:
        states = phases(beta := beta.astype(free.dtype))
    gradient = _contrast(lambda y, p: energy(units.restore(y), p), params, states, beta * (1 + rule.centred))
    return jnp.where(jnp.isfinite(free).all(), value, jnp.nan), gradient


_compiled = jit(_propagate)


def _contrast(energy: Energy, params: PyTree, states: Array, span: Array) -> PyTree:
    """The difference of ∂E/∂params between two states, over the `span` between their nudges."""
    difference = eqx.filter_grad(lambda params: energy(states[0], params) - energy(states[1], params))(params)
    scale = jnp.where(jnp.isfinite(states).all(), 1 / span, jnp.nan)
    return jax.tree.map(lambda leaf: (leaf * scale).astype(leaf.dtype), difference)


def _first_nudge(wanted: float, energy: _Flat, free: Array, force: Array, push: Array, shift: Any) -> Array:
    """An estimate of the nudge that moves the state by so much. `shift` is its move for a nudge of 1."""
    if shift is None:  # to the lowest point along the push
        way = push / jnp.abs(push).max()
        shift = push * matmul(way, way) / matmul(way, jax.jvp(jax.grad(energy), (free,), (way,))[1])
    beta = jnp.nan_to_num(wanted / relative_size(shift, free), nan=0, posinf=0)
    return jnp.where(beta > 0, beta, wanted / jnp.where(force.any(), relative_size(force, free), 1))


def _moving_by(
    wanted: float, phases: Callable[[Array], Array], free: Array, beta: Array, pushed: Array
) -> tuple[Array, Array]:
    """A nudge that moves the state by about so much, and its phases. `beta` may miss a soft mode.

    They are NaN if there is none, as where the least push tips the state into another basin.
    """

    def attempt(last: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        beta = last[0] * last[2]
        states = phases(beta)
        change = jnp.nan_to_num(wanted / relative_size(states - free[None], free[None]), nan=0)
        return beta, states, jnp.clip(change, 1 / _MOST_CHANGE, _MOST_CHANGE), last[3] + 1

    def far_off(change: Array) -> Array:
        return pushed & (jnp.abs(jnp.log(change)) > np.log(_NEAR_ENOUGH))

    def unsuited(last: tuple[Array, Array, Array, Array]) -> Array:
        return (last[3] == 0) | (far_off(last[2]) & jnp.isfinite(free).all() & (last[3] < _TRIALS))

    first = beta, jnp.stack([free, free]), jnp.ones_like(beta), jnp.int32(0)
    beta, states, change, _ = jax.lax.while_loop(unsuited, attempt, first)
    return beta, jnp.where(far_off(change), jnp.nan, states)
