"""Resting states without the course that leads to them, for a network, a field or an energy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int, PyTree

from jaxneuro._arrays import as_float, jit, require, whole, without_gradient
from jaxneuro._masking import nan_unless
from jaxneuro.dynamics._equation import NetworkEquation
from jaxneuro.dynamics._implicit import harmless, implicit_root
from jaxneuro.dynamics._network import Network, check, velocity
from jaxneuro.dynamics._secant import stable_root
from jaxneuro.dynamics._solve import default_tolerance

MAX_STEPS = 10_000


class Rest(NamedTuple):
    """What `relax`, `relax_field` and `relax_energy` return."""

    state: PyTree
    """At rest; a network's voltages. NaN unless `ok`."""
    ok: Bool[Array, ""]
    """Whether the state is at rest, and a perturbation of it dies out."""
    steps: Int[Array, ""]
    """Evaluations of the field or of its derivative."""


def relax(net: Network, v0: Any, *, tolerance: Any = None, max_steps: int = MAX_STEPS) -> Rest:
    """A stable resting state of a network, mostly far sooner than by `settle`, with the same gradient.

    It iterates v ← v + α R C dv/dt. That has the network's fixed points, and for symmetric weights or equal
    time constants its stable ones too. Of several, it may reach another than the circuit would from `v0`.

    Examples:
        >>> from jaxneuro import dynamics
        >>> net = dynamics.Network([[0.0]], current=2e-6, resistance=1e6, capacitance=1e-9)
        >>> print(f"{dynamics.relax(net, [0.0]).state[0]:.3f}")  # R I
        2.000
    """
    v0 = as_float(v0)
    check(net, v0)
    if net.schedules:
        raise ValueError("relax needs a constant gain and current: use dynamics.settle to follow a schedule")
    return _relax_network(net, v0, _checked(tolerance), whole(max_steps, "max_steps", 1))


def relax_field(
    field: Callable[[PyTree, Any], PyTree],
    state: PyTree,
    args: Any = None,
    *,
    state_unit: Any = 1.0,
    tolerance: Any = None,
    max_steps: int = MAX_STEPS,
) -> Rest:
    """A stable resting state of d(state)/dt = field(state, args), from any pytree `state`.

    Derivatives by `args`, and by whatever `field` closes over, are those of the resting state, by the
    implicit function theorem, in either mode. They are zero by `state`.

    Args:
        state_unit: the typical size of the state, as one number or a pytree prefix.
        tolerance: the error allowed in the fastest mode, relative to the state's size plus `state_unit`.
    """
    require(state_unit, lambda unit: unit > 0, "state_unit must be positive")
    state = jax.tree.map(as_float, state, is_leaf=_is_list_of_numbers)
    return _relax(
        field,
        state,
        args,
        jax.tree.map(as_float, state_unit),
        True,
        _checked(tolerance),
        whole(max_steps, "max_steps", 1),
    )


def relax_energy(
    energy: Callable[[PyTree, Any], Array],
    state: PyTree,
    args: Any = None,
    *,
    state_unit: Any = 1.0,
    tolerance: Any = None,
    max_steps: int = MAX_STEPS,
) -> Rest:
    """A strict local minimum of `energy(state, args)`: `relax_field` for the field −∂E/∂state.

    Examples:
        >>> from jaxneuro import dynamics
        >>> def lowest(tilt):
        ...     return dynamics.relax_energy(lambda x, tilt: x**4 / 4 - tilt * x, 1.0, tilt).state
        >>> print(f"{lowest(8.0):.3f} {jax.grad(lowest)(8.0):.4f}")  # the cube root, and its slope
        2.000 0.0833
    """
    field = eqx.Partial(_downhill, energy)
    return relax_field(field, state, args, state_unit=state_unit, tolerance=tolerance, max_steps=max_steps)


def _downhill(energy: Callable[[PyTree, Any], Array], state: PyTree, args: Any) -> PyTree:
    return jax.tree.map(jnp.negative, jax.grad(energy)(state, args))


def _is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(isinstance(x, int | float) or _is_list_of_numbers(x) for x in node)


def _checked(tolerance: Any) -> Array | None:
    require(tolerance, lambda tolerance: tolerance > 0, "tolerance must be positive")
    return jax.tree.map(as_float, tolerance)


@jit
def _relax_network(net: Network, v0: Array, tolerance: Array | None, max_steps: int) -> Rest:
    fixed = NetworkEquation(without_gradient(net))
    start, seconds = fixed.start(v0), fixed.time_constants()
    unit = fixed.scales(start, seconds.max())["state_unit"]
    sound = fixed.is_physical() & jnp.isfinite(velocity(fixed.net, start[0])).all()
    seconds, unit = (jnp.where(sound, x, 1) for x in (seconds, unit))
    return _relax(_drift, start[0], (harmless(net), seconds), unit, sound, tolerance, max_steps)


def _drift(v: Array, args: tuple[Network, Array]) -> Array:
    return velocity(args[0], v) * args[1]


@jit
def _relax(
    field: Any, state: PyTree, args: Any, unit: PyTree, sound: Any, tolerance: Array | None, max_steps: int
) -> Rest:
    state, unit, tolerance = jax.lax.stop_gradient((state, unit, tolerance))
    shapes = [jax.tree.map(jnp.shape, x) for x in (state, jax.eval_shape(lambda: field(state, args)))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the field must have the state's shapes, {shapes[0]}, got {shapes[1]}")
    start, unravel = ravel_pytree(state)
    units = ravel_pytree(jax.tree.map(jnp.full_like, state, jax.tree.broadcast(unit, state)))[0]

    def scaled_field(y: Array) -> Array:
        return (ravel_pytree(field(unravel(y * units), args))[0] / units).astype(y.dtype)

    # What the field closes over becomes an argument, so that no derivative enters the loops.
    fixed = without_gradient(eqx.filter_closure_convert(scaled_field, start))
    allowed = default_tolerance(start.dtype) if tolerance is None else tolerance
    found, ok, steps = stable_root(fixed, start / units, allowed, max_steps)
    ok &= sound
    found = jnp.where(ok, found, jnp.nan_to_num(start / units))
    root = implicit_root(scaled_field, found, ok, jnp.ones_like(start))
    return Rest(unravel(nan_unless(ok, root * units)), ok, steps)
