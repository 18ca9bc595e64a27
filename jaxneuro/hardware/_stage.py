"""A circuit's amplifiers as one part: their state, its rates, what they load, and what they cost."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro.hardware._curves import Rails, Staged, peak_output, steepest_slope

BOLTZMANN = 1.380649e-23

_LINEAR_SHARE = 0.05  # of the swing: the error beyond which an amplifier with no stated bandwidth slews

Loaded = Callable[[Any], Array]
"""From the volts of the two outputs before any load, those that are left on the pins."""
Parts = dict[tuple[str, str], Any]
"""The values of each kind of part, by its name and unit."""


class InnerState(NamedTuple):
    """What a circuit holds beside its node voltages, in the order that signals take. None is absent."""

    coil: Any = None
    """The inductors' currents."""
    rails: Any = None
    normal: Any = None
    """The outputs behind any output resistance, if they lag."""
    inverted: Any = None


@dataclasses.dataclass(frozen=True)
class Stage:
    """The amplifiers of some `neurons`. This one is ideal: a curve, and an exact inverse."""

    circuit: Any
    neurons: slice = dataclasses.field(default_factory=lambda: slice(None))

    lags: ClassVar[int] = 0
    """How many of each amplifier's outputs are states."""
    own_resistors: ClassVar[tuple[str, ...]] = ()
    """The values that it sets with a resistor."""

    def of(self, neurons: slice) -> Self:
        return dataclasses.replace(self, neurons=neurons)

    def check(self) -> None:
        """Refuse fields of the circuit that describe another kind of amplifier."""

    def control(self, t: Any) -> Any:
        """The volts that multiply the gain."""
        return 1 if self.circuit.gain_control is None else dynamics.value_at(self.circuit.gain_control, t)

    def gain_at(self, t: Any) -> Array:
        return self.circuit.gain * self.control(t)

    def held(self, t: Any) -> dict[str, Any]:
        """The circuit's fields for a gain that stays as it is at `t`."""
        return {"gain": self.gain_at(t), "gain_control": None}

    @property
    def supply(self) -> Array:
        return (self.circuit.swing * peak_output(self.circuit.curve)).max()

    @property
    def reach(self) -> Array:
        """The highest output that its rails allow."""
        return self.supply

    def bias_load(self, amperes: Array) -> Array:
        """The siemens through which such a bias reaches its node. An ideal source has none."""
        return jnp.zeros_like(amperes)

    @property
    def feeds(self) -> Array:
        """Those of the bias and the input together."""
        return jnp.zeros_like(self.circuit.leak)

    @property
    def pole(self) -> Array | None:
        """In radians a second, if that is all its lag."""
        return None

    @property
    def slowest(self) -> Any:
        """Its longest time constant."""
        return 0.0

    @property
    def fastest(self) -> Any:
        """The highest rate, per second, at which its own state decays."""
        curve = self.circuit.curve
        return 2 / curve.lag if isinstance(curve, Rails) else 0.0

    @property
    def shunts(self) -> Array:
        """The siemens with which it loads its own two outputs."""
        return jnp.zeros((2, self.circuit.size), self.circuit.normal.dtype)

    @property
    def rails(self) -> Array:
        """The share of its swing that each output can reach."""
        return jnp.ones_like(self.circuit.swing)

    @property
    def feels_load(self) -> bool:
        """Whether its outputs depend on their load, even behind the output resistance."""
        return False

    def aim(self, t: Any, v: Array, rails: Any) -> tuple[Array, Any]:
        """The volts towards which each normal output moves, and the rails' rates of change."""
        c = self.circuit
        x, charging = c.curve.respond(v + c.offset, self.gain_at(t), rails)
        return c.swing * x, charging

    def resting(self, v: Array, loaded: Loaded) -> tuple[Array, Array | None]:
        """The two outputs at rest, once the gain has been held."""
        c, own = self.circuit, self.neurons
        curve = c.curve.of(own.start) if isinstance(c.curve, Staged) else c.curve
        return c.swing[own] * curve(v + c.offset[own], c.gain[own]), None

    def start(self, v: Array, loaded: Loaded) -> InnerState:
        c = self.circuit
        return InnerState(
            rails=c.curve.resting(v + c.offset, self.gain_at(0.0)) if isinstance(c.curve, Rails) else None
        )

    def rates(
        self, t: Any, v: Array, inner: InnerState, pins: Callable[[], Array], errors: Any, tick: Array
    ) -> InnerState:
        """No lag is shorter than `tick`, and `errors` are volts between any op-amps' inputs."""
        return InnerState(rails=self.aim(t, v, inner.rails)[1])

    def leak_current(self, v: Array) -> Array:
        """What the nodes lose beside their synapses."""
        return self.circuit.leak[self.neurons] * v

    def without_slew(self) -> Any:
        """A slewing amplifier has no derivative for Newton's method, and one at rest does not slew."""
        return self.circuit

    def noise(self, kelvin: Array) -> tuple[Array, Array]:
        """Over 4kT: the siemens of its noise at each node, and the ohms of that at each op-amp's inputs."""
        return jnp.zeros_like(self.circuit.leak), jnp.zeros(0, self.circuit.leak.dtype)

    def watts(self, amperes: Array, highest: Array) -> Array:
        """From the rails, while it delivers these amperes and its signals reach the `highest` volts."""
        return amperes * jnp.maximum(self.circuit.supply, highest)

    def conductances(self) -> dict[str, Array]:
        """The siemens of its `own_resistors`."""
        return {}

    def fields(self, values: dict[str, Array]) -> dict[str, Any]:
        """The circuit's fields for `values`, of which any among its `own_resistors` are conductances."""
        return values

    def resistors(self) -> list[Any]:
        """The conductances that it has beside the synapses and leaks."""
        return []

    def parts(self) -> Parts:
        c = jax.device_get(self.circuit)
        kinds = {
            ("current source", "A"): c.current[c.current != 0],
            ("input transconductor", "A/V"): [] if c.input_gain is None else c.input_gain[c.input_gain != 0],
        }
        if isinstance(c.curve, Rails):
            kinds["exponential amplifier", "/V"] = c.gain
            kinds["rail", "s"] = [c.curve.lag] * (2 * c.curve.size)
        else:
            kinds["amplifier", "V/V"] = c.gain * c.swing * steepest_slope(self.circuit.curve, c.size)
        return kinds | {("buffer", "V/V"): np.full((c.leak < 0).sum(), 2)}


class OnePole(Stage):
    """The normal output follows the curve with a lag, and perhaps a limit on its speed."""

    lags = 1

    @property
    def pole(self) -> Array:
        c = self.circuit
        return c.slew / (_LINEAR_SHARE * c.swing) if c.bandwidth is None else 2 * math.pi * c.bandwidth

    @property
    def slowest(self) -> Any:
        return 1 / self.pole

    @property
    def fastest(self) -> Any:
        return jnp.maximum(self.pole.max(), super().fastest)

    def start(self, v: Array, loaded: Loaded) -> InnerState:
        inner = super().start(v, loaded)
        return inner._replace(normal=self.aim(0.0, v, inner.rails)[0])

    def rates(
        self, t: Any, v: Array, inner: InnerState, pins: Callable[[], Array], errors: Any, tick: Array
    ) -> InnerState:
        c, (aim, charging) = self.circuit, self.aim(t, v, inner.rails)
        speed = (aim - inner.normal) / jnp.maximum(1 / self.pole, tick)
        return InnerState(
            rails=charging, normal=speed if c.slew is None else c.slew * jnp.tanh(speed / c.slew)
        )

    def without_slew(self) -> Any:
        return dataclasses.replace(self.circuit, slew=None, bandwidth=self.pole / (2 * math.pi))
