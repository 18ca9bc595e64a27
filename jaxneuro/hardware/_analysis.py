"""A circuit near one state: its operating point and poles, its frequency response and its noise."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Complex, Float

from jaxneuro._arrays import as_float, jit, matmul, positive_or, whole, without_gradient
from jaxneuro._masking import nan_unless
from jaxneuro._roots import frozen, implicit_root, newton, solve_dense, vector_solver
from jaxneuro._spectrum import eigenvalue_near, stiff_eigenvalues
from jaxneuro.hardware._circuit import (
    Circuit,
    Vector,
    check,
    check_jacobian,
    check_voltages,
    held,
    longest_time_constant,
    not_negative,
    positive,
)
from jaxneuro.hardware._crossbar import crossbar_of, for_each
from jaxneuro.hardware._curves import Rails
from jaxneuro.hardware._equation import Kirchhoff, SmallSignal
from jaxneuro.hardware._failures import noted
from jaxneuro.hardware._nodal import _analyses as nodal
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._stage import BOLTZMANN


class OperatingPoint(NamedTuple):
    """A state at which nothing moves. Unless one was found, every value is NaN."""

    v: Vector
    output: Vector
    poles: Complex[Array, " states"]
    """In radians a second, by falling real part: one for each capacitor, inductor and amplifier's lag."""
    stable: Bool[Array, ""]
    """Whether every small disturbance dies away."""
    margin: Float[Array, ""]
    """The least damping ratio, −Re p / |p|, of any pole: 1 with no ringing, and negative if unstable."""
    ok: Bool[Array, ""]


class Response(NamedTuple):
    """Phasors, in volts for a unit of the source. They are NaN unless an operating point was found."""

    v: Complex[Array, "frequencies neurons"]
    output: Complex[Array, "frequencies neurons"]
    ok: Bool[Array, ""]


class Spectrum(NamedTuple):
    """Noise densities in V/√Hz. They are NaN unless an operating point was found."""

    v: Float[Array, "frequencies neurons"]
    output: Float[Array, "frequencies neurons"]
    ok: Bool[Array, ""]


class _Equilibrium(NamedTuple):
    """An operating point, with the state as one vector y, in units that make its entries alike."""

    equation: Kirchhoff
    y: Array
    ok: Array
    rate: Callable[..., Array]
    """dy/dt, of y and any `SmallSignal`."""
    probes: Callable[..., Array]
    """The nodes' volts and the outputs', stacked, of the same."""


def _equilibrium(circuit: Circuit, guess: Vector, time: Array | None) -> _Equilibrium:
    equation = Kirchhoff.of(held(circuit, time).stage.without_slew())
    fixed, guess, seconds = without_gradient((equation, guess, longest_time_constant(circuit)))
    start, knee = fixed.start(guess), jnp.minimum(1 / jnp.abs(fixed.circuit.gain), fixed.circuit.supply)
    units = jax.tree.broadcast(fixed.state_unit(knee, knee), start)
    unit = ravel_pytree(jax.tree.map(lambda size, y: size * jnp.ones_like(y), units, start))[0]
    flat, unravel = ravel_pytree(start)

    def rate(y: Array, *small: SmallSignal) -> Array:
        return ravel_pytree(equation.field(0.0, unravel(y * unit), *small))[0] / unit

    def probes(y: Array, *small: SmallSignal) -> Array:
        state = unravel(y * unit)
        return jnp.stack([state[0], equation.pins(0.0, state, *small)[0]])

    found, ok = newton(frozen(rate, flat), flat / unit, seconds)
    ok &= equation.is_physical()
    y = implicit_root(rate, jnp.where(ok, found, 0), vector_solver(ok, solve_dense))
    return _Equilibrium(equation, y, ok, rate, probes)


def _checked(circuit: Circuit, v: Any, time: Any) -> tuple[Circuit, Vector, Array | None]:
    check(circuit)
    if v is None:
        raise ValueError("a circuit needs the node voltages from which to seek its operating point")
    check_voltages(circuit, v := as_float(v))
    check_jacobian(circuit)
    if isinstance(circuit.curve, Rails):
        raise ValueError("rails have no one operating point, since the rows' may rise as the columns' fall")
    return circuit, v, None if time is None else as_float(time)


def checked_hertz(hertz: Any) -> Array:
    hertz = jnp.atleast_1d(as_float(hertz))
    if hertz.ndim != 1 or not len(hertz):
        raise ValueError(f"hertz must be one frequency or a list of them, got shape {hertz.shape}")
    return not_negative(hertz, "hertz")


def operating_point(circuit: Circuit | Netlist, v: Any = None, *, time: Any = None) -> Any:
    """The state of rest, stable or not, that Newton's method reaches from the node voltages `v`.

    The input and the gain are held as at `time`; by default, as after their schedules have ended. Derivatives
    come from the implicit function theorem. The result is an `OperatingPoint`.

    A `Netlist` gives `Signals`. Its `v` is a guess for some nodes by name, as `.nodeset` is, and by default
    its sources have their DC values.

    Examples:
        >>> from jaxneuro import dynamics, hardware
        >>> circuit = hardware.build(dynamics.Network([[0, -2], [-2, 0]]))
        >>> point = hardware.operating_point(circuit, [0.0, 0.0])
        >>> bool(point.stable), point.poles.real.round().tolist()
        (False, [1.0, -3.0])
    """
    if isinstance(circuit, Netlist):
        return noted(nodal.operating_point(circuit, v, time))
    return noted(_operating_point(*_checked(circuit, v, time)))


@jit
def _operating_point(circuit: Circuit, guess: Vector, time: Array | None) -> OperatingPoint:
    rest = _equilibrium(circuit, guess, time)
    jacobian = jax.jacfwd(rest.rate)(rest.y)
    values = stiff_eigenvalues(jax.lax.stop_gradient(jacobian))
    ok = rest.ok & jnp.isfinite(values).all()
    values = jnp.where(ok, values, -1)
    poles = for_each(lambda value: eigenvalue_near(jacobian, value), values, jacobian.size)
    margin = _damping(eigenvalue_near(jacobian, values[_damping(values).argmin()]))
    still = 10 * jnp.finfo(jacobian.dtype).eps / longest_time_constant(circuit)
    (v, output), poles, margin = nan_unless(ok, (rest.probes(rest.y), poles, margin))
    return OperatingPoint(v, output, poles, ok & (values.real < -still).all(), margin, ok)


def _damping(poles: Array) -> Array:
    """The damping ratios; zero for a pole at the origin."""
    safe = jnp.where(poles == 0, 1j, poles)
    return -safe.real / jnp.abs(safe)


def _transfer(
    rest: _Equilibrium, source: Callable[[Array], SmallSignal], sources: int
) -> Callable[[Array], Array]:
    """The function from a frequency to the probes' phasors, 2 × neurons × sources."""
    quiet = jnp.zeros(sources, rest.y.dtype)
    a, b = jax.jacfwd(lambda y, u: rest.rate(y, source(u)), (0, 1))(rest.y, quiet)
    c, d = jax.jacfwd(lambda y, u: rest.probes(y, source(u)), (0, 1))(rest.y, quiet)

    def phasors(hertz: Array) -> Array:
        system = 2j * math.pi * hertz * jnp.eye(len(a), dtype=a.dtype) - a
        # The rows are scaled alike, since an amplifier's are far larger than a node's.
        sizes = positive_or(jax.lax.stop_gradient(jnp.abs(system).max(axis=1, keepdims=True)), 1)
        return matmul(c + 0j, jnp.linalg.solve(system / sizes, (b + 0j) / sizes)) + d

    return phasors


def source_current(circuit: Circuit, into: Any) -> Vector:
    """The amperes into each node for a unit of a frequency response's source."""
    if into is not None:
        return jnp.zeros_like(circuit.leak).at[whole(into, "into", 0, circuit.size - 1)].set(1)
    if circuit.input_gain is None:
        raise ValueError("the circuit has no input: name the node that a test current goes into=")
    return circuit.input_gain


def frequency_response(
    circuit: Circuit | Netlist, v: Any, hertz: Any, *, into: int | str | None = None, time: Any = None
) -> Any:
    """The small-signal response at the operating point near `v`, as SPICE's `.ac` gives it.

    The source is a volt on the circuit's input, or an ampere `into` one node. `time` is that of
    `operating_point`. The result is a `Response`. A `Netlist` is driven by its sources' AC values, and gives
    `Signals`.
    """
    if isinstance(circuit, Netlist):
        return noted(nodal.frequency_response(circuit, v, checked_hertz(hertz), into, time))
    return noted(_response(*_checked(circuit, v, time), checked_hertz(hertz), source_current(circuit, into)))


@jit
def _response(circuit: Circuit, guess: Vector, time: Array | None, hertz: Array, amperes: Vector) -> Response:
    rest = _equilibrium(circuit, guess, time)
    transfer = _transfer(rest, lambda u: SmallSignal(nodes=u[0] * amperes), 1)
    phasors = for_each(transfer, hertz, rest.y.size**2)
    v, output = nan_unless(rest.ok, (phasors[:, 0, :, 0], phasors[:, 1, :, 0]))
    return Response(v, output, rest.ok)


def noise_spectrum(circuit: Circuit, v: Any, hertz: Any, *, kelvin: Any = None, time: Any = None) -> Spectrum:
    """The noise of every resistor and op-amp, at the operating point near `v`, as SPICE's `.noise` gives it.

    `kelvin` is by default the circuit's temperature, or 300. `time` is that of `operating_point`.
    """
    return noted(
        _spectrum(*_checked(circuit, v, time), checked_hertz(hertz), noise_temperature(circuit, kelvin))
    )


def noise_temperature(circuit: Circuit, kelvin: Any) -> Array:
    usual = 300.0 if circuit.temperature is None else circuit.temperature
    return positive(usual if kelvin is None else kelvin, "kelvin")


def _passive_covariance(rest: _Equilibrium, grounded: Vector) -> Array:
    """Over 4kT, of the resistors' noise at the nodes, and at the two outputs if those have resistance.

    That of a passive network's port currents is its admittance matrix (Twiss's theorem).
    """
    c, n = rest.equation.circuit, rest.equation.circuit.size
    (v, output), bare = rest.probes(rest.y), crossbar_of(dataclasses.replace(c, output_resistance=None))

    def absorbed(ports: Array) -> Array:
        received, supplied = bare.flows((ports[n : 2 * n], ports[2 * n :]), ports[:n])
        return jnp.append(-received, supplied)

    # A current into an output's pin acts as a voltage behind the output's resistance.
    ohms = jnp.zeros(0, v.dtype) if c.output_resistance is None else jnp.tile(c.output_resistance, 2)
    scale = jnp.append(jnp.ones(n, v.dtype), ohms)
    admittance = jax.jacfwd(absorbed)(jnp.concatenate([v, output, -output]))[: len(scale), : len(scale)]
    return admittance * jnp.outer(scale, scale) + jnp.diag(jnp.append(grounded, ohms))


@jit
def _spectrum(circuit: Circuit, guess: Vector, time: Array | None, hertz: Array, kelvin: Array) -> Spectrum:
    rest, n = _equilibrium(circuit, guess, time), circuit.size
    buffers, op_amps = rest.equation.stage.noise(kelvin)
    passive = _passive_covariance(rest, jnp.abs(circuit.leak) + circuit.stage.feeds + buffers)
    covariance = jax.scipy.linalg.block_diag(passive, jnp.diag(op_amps))

    def source(u: Array) -> SmallSignal:
        nodes, outputs, inputs = jnp.split(u, [n, len(passive)])
        return SmallSignal(nodes, outputs.reshape(2, n) if len(outputs) else None, inputs.reshape(2, -1))

    transfer = _transfer(rest, source, len(covariance))

    def density(hertz: Array) -> Array:
        gains = transfer(hertz)
        ohms = sum((matmul(part, covariance) * part).sum(-1) for part in (gains.real, gains.imag))
        return jnp.where(ohms > 0, jnp.sqrt(positive_or(ohms, 1)), 0) * jnp.sqrt(4 * BOLTZMANN * kelvin)

    densities = for_each(density, hertz, max(covariance.size, rest.y.size**2))
    v, output = nan_unless(rest.ok, (densities[:, 0], densities[:, 1]))
    return Spectrum(v, output, rest.ok)
