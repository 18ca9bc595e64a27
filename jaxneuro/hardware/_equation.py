"""A circuit's differential equation, the method that suits it, and its transient."""

import dataclasses
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jaxneuro import dynamics
from jaxneuro._arrays import as_duration, is_traced, jit, positive_or, without_gradient
from jaxneuro._roots import default_tolerance, fixed_point
from jaxneuro.hardware._circuit import (
    Circuit,
    Vector,
    check,
    check_voltages,
    injected,
    is_physical,
    noise_key,
)
from jaxneuro.hardware._crossbar import (
    Admittance,
    Crossbar,
    Outputs,
    Ports,
    Sources,
    both,
    crossbar_of,
    pin_volts,
    wires_of,
)
from jaxneuro.hardware._curves import Rails, peak_value
from jaxneuro.hardware._failures import noted
from jaxneuro.hardware._nodal import _analyses as nodal
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._stage import BOLTZMANN, InnerState, Stage

_SHORTEST_LAG = 4.0  # rounding errors of the time
_FAINTEST = 1e-12  # of the largest signal
_NOISE_STEPS = 20  # in a time constant
_STIFF = 3e4  # of the shortest time constant in a run
_MOST_DENSE = 512  # neurons
_MOST_ROUNDS = 500  # of relaxation, for the volts across inductors


CircuitState = tuple[Vector, InnerState]


class SmallSignal(NamedTuple):
    """Where a test source or noise enters."""

    nodes: Any = 0.0
    """Amperes into each node."""
    outputs: Any = None
    """Volts in series with each output, behind its resistance."""
    op_amps: Any = (0.0, 0.0)
    """Volts between the inputs of each gain stage and each inverter."""


_QUIET = SmallSignal()


class Kirchhoff(dynamics.Equation):
    """Kirchhoff's current law at each node, and the laws of the amplifiers."""

    circuit: Circuit
    crossbar: Crossbar
    stiff_nodes: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, circuit: Circuit) -> "Kirchhoff":
        return cls(circuit, crossbar_of(circuit))

    @property
    def stage(self) -> Stage:
        return self.circuit.stage

    def check(self, v0: Array) -> None:
        """An equation is only made from a circuit that has been checked."""
        check_voltages(self.circuit, v0)

    def is_physical(self) -> Bool[Array, ""]:
        return is_physical(self.circuit)

    def start(self, v0: Vector) -> CircuitState:
        """The amplifiers are at rest, and no inductor carries current."""
        c = self.circuit
        v = v0.astype(jnp.result_type(v0, c.normal))
        coil = None if c.inductance is None else jnp.zeros_like(v)
        inner = self.stage.start(v, lambda sources: self._pins(0.0, sources, v, coil))
        return v, inner._replace(coil=coil)

    def sources(self, t: Any, state: CircuitState, small: SmallSignal = _QUIET) -> Sources:
        """The two outputs behind any output resistance."""
        v, inner = state
        normal = self.stage.aim(t, v, inner.rails)[0] if inner.normal is None else inner.normal
        if small.outputs is None:
            return normal, inner.inverted
        moved = both((normal, inner.inverted)) + small.outputs
        return moved[0], moved[1]

    def pins(self, t: Any, state: CircuitState, small: SmallSignal = _QUIET) -> Outputs:
        return self._pins(t, self.sources(t, state, small), state[0], state[1].coil, small)

    def _pins(self, t: Any, sources: Sources, v: Vector, coil: Any, small: SmallSignal = _QUIET) -> Outputs:
        ohms = self.circuit.output_resistance
        if ohms is not None and coil is not None:
            v += self._across_coils(t, sources, v, coil, small)
        return pin_volts(self.crossbar, ohms, sources, v)

    @property
    def conductance(self) -> Vector:
        """All that loads each node, less what a buffer cancels."""
        return self.crossbar.seen + self.circuit.leak + self.stage.feeds

    def _inflow(self, t: Any, sources: Sources, v: Vector, small: SmallSignal) -> Vector:
        """The current that the resistors and the sources would drive into nodes at these voltages."""
        c = self.circuit
        inflow = self.crossbar.flows(sources, v).received + injected(c, t) - self.stage.leak_current(v)
        if c.read_noise is not None and not isinstance(self.crossbar, Ports):
            inflow += dynamics.value_at(c.read_noise, t) * self.crossbar.spread(sources, v)
        return inflow + small.nodes

    def _across_coils(self, t: Any, sources: Sources, v: Vector, coil: Vector, small: SmallSignal) -> Vector:
        """The volts at which the resistors deliver the inductors' currents."""

        def improved(drop: Array) -> Array:
            def missing(drop: Array) -> Array:
                return self._inflow(t, sources, v + drop, small) - coil

            if self.circuit.synapse_curve is None:
                return drop + missing(drop) / self.conductance
            amperes, slope = jax.jvp(missing, (drop,), (jnp.ones_like(drop),))
            return drop + amperes / jnp.maximum(-jax.lax.stop_gradient(slope), self.conductance)

        first = improved(jnp.zeros_like(v))
        if isinstance(self.crossbar, Ports) and self.crossbar.rows.ndim == 1:  # linear, and each node alone
            return first
        # Rounding follows the outputs' volts, and not the drops, which vanish at rest: so count from there.
        base = 2 * jax.lax.stop_gradient(jnp.maximum(jnp.abs(sources[0]).max(), jnp.abs(v).max()))
        tolerance = default_tolerance(v.dtype)
        found, ok, _ = fixed_point(
            lambda u: (base + improved(u[0] - base))[None], (base + first)[None], tolerance, _MOST_ROUNDS
        )
        return improved(found[0] - base) * jnp.where(ok[0], 1, jnp.nan)

    def junctions(self, t: Any, state: CircuitState) -> Vector:
        """The volts where each neuron's resistors meet: its node's, unless an inductor lies between."""
        v, coil = state[0], state[1].coil
        return v if coil is None else v + self._across_coils(t, self.sources(t, state), v, coil, _QUIET)

    def field(self, t: Any, state: CircuitState, small: SmallSignal = _QUIET) -> CircuitState:
        c, (v, inner), sources = self.circuit, state, self.sources(t, state, small)
        # No step can resolve a lag below the last digits of the time, and one that clips would then chatter.
        tick = _SHORTEST_LAG * jnp.finfo(v.dtype).eps * jax.lax.stop_gradient(jnp.asarray(t, v.dtype))
        rates = self.stage.rates(t, v, inner, lambda: self.pins(t, state, small), small.op_amps, tick)
        if c.inductance is None:
            return self._inflow(t, sources, v, small) / c.capacitance, rates
        volts = self._across_coils(t, sources, v, inner.coil, small)
        return inner.coil / c.capacitance, rates._replace(coil=volts / c.inductance)

    def output(self, t: Any, state: CircuitState) -> Vector:
        return self.pins(t, state)[0]

    def gain(self, t: Any) -> Array:
        return self.stage.gain_at(t)

    def schedules(self) -> list[dynamics.Schedule]:
        return self.circuit.schedules

    def time_constants(self) -> Vector:
        return self.circuit.time_constants

    def fastest_leak(self) -> Float[Array, ""]:
        c, siemens = self.circuit, self.conductance
        nodes = siemens / c.capacitance if c.inductance is None else 1 / (siemens * c.inductance)
        return jnp.maximum(nodes.max(initial=0), jnp.asarray(self.stage.fastest))

    def shortest_time_constant(self) -> Float[Array, ""]:
        return jnp.minimum(self.circuit.time_constants.min(), 1 / jnp.asarray(self.stage.fastest))

    def state_unit(self, volts: Array, knee: Array) -> PyTree:
        c = self.circuit
        output = c.swing * jnp.where(jnp.isfinite(knee), volts / knee, 1)
        return volts, InnerState(
            coil=None if c.inductance is None else volts * jnp.sqrt(c.capacitance / c.inductance),
            rails=knee if isinstance(c.curve, Rails) else None,
            normal=output if self.stage.lags else None,
            inverted=output if self.stage.lags > 1 else None,
        )

    def scales(self, start: CircuitState, duration: Array) -> dict[str, Any]:
        """A node whose signals are smaller than the others' is held to its own size."""
        scales, c = super().scales(start, duration), without_gradient(self.circuit)
        if c.temperature is not None:  # then every step is short
            return scales
        fixed, start, span = without_gradient((self, start, positive_or(duration, 1)))
        gain, outputs = fixed.peak_gain(span), jnp.abs(fixed.sources(0.0, start)[0])
        amperes = jnp.abs(c.current)
        for signal, siemens in (c.input, c.input_gain), (c.noise_current, 1.0):
            amperes += 0 if signal is None else jnp.abs(siemens) * peak_value(signal, span)
        ohms, sizes = jnp.minimum(c.time_constants, span) / c.capacitance, jnp.abs(start[0])
        for _ in range(2):  # what the start and the sources give each node, and then what its neighbours do
            swings = jnp.maximum(outputs, c.swing * jnp.minimum(gain * sizes, 1))
            driven = c.wiring.node_sums((c.normal + c.inverted) * c.wiring.at_amplifiers(swings))
            sizes = jnp.maximum(sizes, ohms * (amperes + driven))
        volts = scales["state_unit"][0]
        volts = jnp.where(sizes > 0, jnp.clip(sizes, _FAINTEST * volts, volts), volts)
        return scales | {"state_unit": fixed.state_unit(volts, 1 / gain.max())}

    def _solver(self) -> diffrax.AbstractSolver:
        """Implicit in whatever may be stiff.

        Each amplifier's lag answers to its own node, so that costs little more than an explicit step.
        """
        c = self.circuit
        lags = self.stage.lags
        railed = isinstance(c.curve, Rails)
        if self.stiff_nodes and not lags and c.temperature is None:
            return dynamics.Rosenbrock()
        if not lags and not railed:
            return diffrax.Tsit5()  # with noise too, since Heun's error would be a thousand times the noise
        nodes = ["diagonal" if lags else "none"] + ["diagonal"] * (c.inductance is not None)
        return dynamics.Rosenbrock((*nodes, *["dense"] * railed, *["diagonal"] * lags))  # type: ignore[arg-type]

    def solve(self, v0: Vector, duration: Array, **options: Any) -> dynamics.Solution:
        if options.get("solver") is None:
            options["solver"] = self._solver() if options.get("step") is None else diffrax.Tsit5()
        if self.circuit.temperature is not None:
            options["noise"] = self._thermal_noise()
            if options.get("step") is None:
                fixed, span = without_gradient((self, duration))
                options["step"] = fixed._noisy_step(span, isinstance(options["solver"], dynamics.Rosenbrock))
        return super().solve(v0, duration, **options)

    def _noisy_step(self, duration: Array, adaptive: bool) -> Array:
        """How long the noise holds still. For a solver that cannot divide it, it must be a stable step."""
        c, span = self.circuit, positive_or(duration, 1)
        limits = [schedule.longest_step(span) for schedule in c.schedules]
        shortest = c.time_constants.min() if adaptive else self.shortest_time_constant()
        step = jnp.stack([span, shortest, *limits]).min() / _NOISE_STEPS
        if adaptive:
            return step
        voltage_gains = c.wiring.at_amplifiers(self.peak_gain(span) * c.swing)
        drive = c.wiring.node_sums(jnp.abs(c.normal - c.inverted) * voltage_gains)
        return jnp.minimum(step, 0.5 / (drive / c.capacitance).max())

    def _thermal_noise(self) -> dynamics.Noise:
        """Nyquist's theorem: a node's noise current follows from the conductance seen there."""
        c: Any = self.circuit
        seen = self.crossbar.seen + jnp.abs(c.leak) + self.stage.feeds
        inertia = c.capacitance if c.inductance is None else self.conductance * c.inductance
        rate = 2 * seen / inertia * (BOLTZMANN * c.temperature / inertia)
        amplitude = jnp.where(rate > 0, jnp.sqrt(positive_or(rate, 1)), 0)
        key = noise_key(c)
        if c.inductance is None:
            return dynamics.Noise(key, (amplitude, 0.0))
        quiet = jax.tree.map(lambda _: 0.0, self.state_unit(jnp.ones(()), jnp.ones(()))[1])
        return dynamics.Noise(key, (0.0, quiet._replace(coil=amplitude)))


def equation_for(circuit: Circuit, duration: Array) -> Kirchhoff:
    """The circuit's equation, marked as stiff if its values are known and some node is far too quick."""
    if circuit.converters is not None:  # each model has its own scaling, which would be compiled in
        circuit = dataclasses.replace(circuit, converters=None)
    crossbar, shortest = _eliminated(circuit, wires_of(circuit))
    known = not is_traced(shortest) and not is_traced(duration)
    stiff = known and circuit.size <= _MOST_DENSE and float(duration) > _STIFF * float(shortest)
    return Kirchhoff(circuit, crossbar, stiff_nodes=stiff)


@jit
def _eliminated(circuit: Circuit, wires: list[Admittance]) -> tuple[Crossbar, Array]:
    return crossbar_of(circuit, wires), circuit.time_constants.min()


def simulate(circuit: Circuit | Netlist, v0: Any = None, duration: Any = None, **options: Any) -> Any:
    """Run the circuit for `duration` seconds from the node voltages `v0`, with its amplifiers at rest there.

    The options are those of `dynamics.simulate`. Without a `step` or a `solver`, the method suits the
    circuit, however stiff. The result is a `Run`.

    A `Netlist` gives `Signals`. It starts from its operating point, with its `.ic` cards and any `v0` by node
    held, and by default runs for its `.tran` card's time. Its options are `save`, `adjoint` and `max_steps`;
    `nodes`, the only ones to keep, with any currents such as "i(V1)"; `tolerance`, the error allowed in a
    step as a share of each signal's swing; and `longest_step`.
    """
    if isinstance(circuit, Netlist):
        return noted(nodal.simulate(circuit, v0, duration, **options))
    check(circuit)
    if v0 is None or duration is None:
        raise ValueError("a circuit needs its starting voltages and a duration")
    duration = as_duration(duration)
    return noted(dynamics.simulate(equation_for(circuit, duration), v0, duration, **options))
