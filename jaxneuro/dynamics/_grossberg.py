"""The Cohen-Grossberg model, of which the RC equation is a special case."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import as_duration, as_float, as_pytree_callable, matmul, require, saved_times
from jaxneuro._masking import nan_unless
from jaxneuro._saveable import saveable
from jaxneuro.dynamics._amplifiers import Amplifier, Vector, integral_from_zero
from jaxneuro.dynamics._network import Network, check_constant, knee, time_constants
from jaxneuro.dynamics._weights import as_matrix

if TYPE_CHECKING:
    from jaxneuro.dynamics._simulate import Run

Function = Callable[[Vector], Vector]


@saveable("dynamics.CohenGrossberg")
class CohenGrossberg(eqx.Module):
    """dv_j/dt = a_j(v_j) (b_j(v_j) − Σ_i c_ji φ(v_i)).

    Args:
        coupling: the matrix c; positive entries inhibit.
        amplification: a, which must not be negative.
        drive: b.
        activation: φ, which must not decrease. All three functions take the vector of states, and act on
            each entry alone.
        time_unit: a typical time constant.
        state_unit: the size of state over which φ bends.

    Reference: Cohen and Grossberg, "Absolute stability of global pattern formation and parallel memory
    storage by competitive neural networks", 1983.
    """

    coupling: Float[Array, "neurons neurons"]
    amplification: Function
    drive: Function
    activation: Function
    time_unit: Array
    state_unit: Array

    def __init__(
        self,
        coupling: Any,
        amplification: Function,
        drive: Function,
        activation: Function = jnp.tanh,
        *,
        time_unit: Any = 1.0,
        state_unit: Any = 1.0,
    ) -> None:
        self.coupling = as_float(coupling)
        if self.coupling.ndim != 2 or self.coupling.shape[0] != self.coupling.shape[1]:
            raise ValueError(f"coupling must be a square matrix, got shape {self.coupling.shape}")
        require(self.coupling, np.isfinite, "coupling must be finite")
        functions = amplification, drive, activation
        if not all(map(callable, functions)):
            raise ValueError("amplification, drive and activation must be functions of the state")
        self.amplification, self.drive, self.activation = map(as_pytree_callable, functions)
        self.time_unit, self.state_unit = as_float(time_unit), as_float(state_unit)
        units = self.time_unit, self.state_unit
        require(
            units, lambda x: (x > 0) & (x < np.inf), "time_unit and state_unit must be positive and finite"
        )

    @classmethod
    def from_network(cls, net: Network) -> "CohenGrossberg":
        """Hopfield's case: a = 1/C, b = I − v/R and c = −W."""
        check_constant(net)
        return cls(
            -as_matrix(net.weights),
            Elastance(net.capacitance),
            Inflow(as_float(net.current), net.resistance),
            Amplified(net.amplifier, as_float(net.gain)),
            time_unit=time_constants(net, 0.0).min(),
            state_unit=knee(net).min(),
        )

    @property
    def size(self) -> int:
        """The number of neurons."""
        return self.coupling.shape[-1]

    def velocity(self, v: Any) -> Float[Array, "*batch neurons"]:
        """dv/dt. Leading axes of `v` are a batch."""
        return jnp.vectorize(lambda v: _field(0.0, v, self), signature="(n)->(n)")(self._states(v))

    def energy(self, v: Any) -> Float[Array, "*batch"]:
        """E = ½ φᵀcφ − Σ_j ∫₀^v_j b_j(s) φ′(s) ds, which never rises if c is symmetric."""

        def integrand(z: Vector) -> Vector:
            s = z * self.state_unit
            return self.drive(s) * jax.jvp(self.activation, (s,), (self.state_unit * jnp.ones_like(s),))[1]

        def one(v: Vector) -> Array:
            x = self.activation(v)
            work = integral_from_zero(integrand, v / self.state_unit)
            return jnp.sum(x * matmul(self.coupling, x) / 2 - work)

        return jnp.vectorize(one, signature="(n)->()")(self._states(v))

    def simulate(self, v0: Any, duration: Any, *, save: Any = None, **options: Any) -> "Run":
        """Run from `v0`, as `dynamics.simulate` runs a network. `options` go to `integrate`."""
        from jaxneuro.dynamics._integrate import integrate  # loading a saved model needs no solver
        from jaxneuro.dynamics._simulate import Run

        v0, duration = self._states(v0), as_duration(duration)
        if v0.ndim != 1:
            raise ValueError(f"expected {self.size} states, got shape {v0.shape}; use jax.vmap for a batch")
        require(v0, np.isfinite, "states must be finite")
        times = saved_times(save, duration)
        units: dict[str, Any] = {"time_unit": self.time_unit, "state_unit": self.state_unit}
        end = integrate(_field, v0, duration, self, times=times, **(units | options))
        states = jax.tree.map(lambda v: jnp.where(end.ok, v, 0), (end.state, end.saved))
        outputs = jax.tree.map(jnp.vectorize(self.activation, signature="(n)->(n)"), states)
        output, course = nan_unless(end.ok, outputs)
        return Run(end.state, output, end.time, end.ok, end.steps, end.result, times, end.saved, course)

    def _states(self, v: Any) -> Array:
        v = as_float(v)
        if v.shape[-1:] != (self.size,):
            raise ValueError(f"expected {self.size} states along the last axis, got shape {v.shape}")
        return v


def _field(t: Any, v: Vector, model: CohenGrossberg) -> Vector:
    return model.amplification(v) * (model.drive(v) - matmul(model.coupling, model.activation(v)))


@saveable("dynamics.Elastance")
class Elastance(eqx.Module):
    """Hopfield's amplification, a(v) = 1/C."""

    capacitance: Array

    def __call__(self, v: Vector) -> Vector:
        return jnp.ones_like(v) / self.capacitance


@saveable("dynamics.Inflow")
class Inflow(eqx.Module):
    """Hopfield's drive, b(v) = I − v/R."""

    current: Array
    resistance: Array

    def __call__(self, v: Vector) -> Vector:
        return self.current - v / self.resistance


@saveable("dynamics.Amplified")
class Amplified(eqx.Module):
    """Hopfield's activation: an amplifier at a fixed gain."""

    amplifier: Amplifier
    gain: Array

    def __call__(self, v: Vector) -> Vector:
        return self.amplifier(v, self.gain)
