"""An equation as the solver sees it: in units of its own time and size, with the probe beside its state."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxneuro._arrays import as_float
from jaxneuro.dynamics import _probe

Field = Callable[[Float[Array, ""], PyTree, Any], PyTree]
Carried = tuple[PyTree, PyTree]
"""The state in the solver's units, and the probe or None."""


class Scaled(eqx.Module):
    """The user's `args`, with the units in which the solver counts time and each leaf of the state."""

    args: Any
    time_unit: Array
    units: PyTree

    @classmethod
    def of(cls, state: PyTree, args: Any, time_unit: Any, state_unit: PyTree) -> "Scaled":
        dtype = jnp.result_type(*jax.tree.leaves(state))
        time_unit, state_unit = jax.tree.map(lambda unit: _power_of_two(unit, dtype), (time_unit, state_unit))
        return cls(args, time_unit, jax.tree.broadcast(state_unit, state))

    def time(self, seconds: Any) -> Any:
        """In the solver's unit. None stays None."""
        return None if seconds is None else as_float(seconds).astype(self.time_unit.dtype) / self.time_unit

    def reduce(self, state: PyTree) -> PyTree:
        return jax.tree.map(jnp.divide, state, self.units)

    def restore(self, state: PyTree) -> PyTree:
        return jax.tree.map(jnp.multiply, state, self.units)

    @eqx.filter_jit  # diffrax asks several times, and so the field is traced once
    def rate(self, field: Field, s: Any, state: PyTree) -> PyTree:
        rates = field(s * self.time_unit, self.restore(state), self.args)
        return jax.tree.map(
            lambda r, unit, y: (r * (self.time_unit / unit)).astype(y.dtype), rates, self.units, state
        )


def _power_of_two(unit: Any, dtype: np.dtype) -> Array:
    """The power of two at or below `unit`, by which scaling is exact; 1 if it is zero or not finite.

    A step that ends just before a corner then stays before it. And a state is the same whether or not XLA
    fuses its scaling into a sum, without which the gradient of a maximum can be 0 / 0.
    """
    unit, integer = jax.lax.stop_gradient(as_float(unit)).astype(dtype), np.dtype(f"i{dtype.itemsize}")
    exponent_bits = np.array(np.inf, dtype).view(integer)
    power = jax.lax.bitcast_convert_type(jax.lax.bitcast_convert_type(unit, integer) & exponent_bits, dtype)
    return jnp.where((power > 0) & (power < jnp.inf), power, 1)


class Rates(eqx.Module):
    """The field in the solver's units, and its linearisation acting on the probe."""

    field: Field
    way: _probe.Linearisation | None

    def __call__(self, s: Any, y: Carried, scaled: Scaled) -> Carried:
        if self.way is None:
            return scaled.rate(self.field, s, y[0]), jax.tree.map(jnp.zeros_like, y[1])
        return _probe.rates(self.way, lambda state: scaled.rate(self.field, s, state), *y)


class Until(eqx.Module):
    """Asks `test(t, state, args)` in the user's units."""

    test: Callable[..., Any]

    def __call__(self, s: Any, y: Carried, scaled: Scaled) -> Bool[Array, ""]:
        return jnp.asarray(self.test(s * scaled.time_unit, scaled.restore(y[0]), scaled.args))


class UntilProbed(eqx.Module):
    """Asks `test(t, state, probe, args)` in the user's units."""

    test: Callable[..., Any]

    def __call__(self, s: Any, y: Carried, scaled: Scaled) -> Bool[Array, ""]:
        return self.test(s * scaled.time_unit, scaled.restore(y[0]), y[1], scaled.args)
