"""What real parts do to a circuit, and the parts that users add: their own synapses, noise and inductors.

Each function returns a new circuit, and `jax.vmap` batches it. It checks its arguments, and leaves any long
arithmetic to a compiled helper, since one program compiles sooner than its operations one by one.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, jit, require, straight_through, whole
from jaxneuro.hardware._board import OpAmp, check_buildable
from jaxneuro.hardware._circuit import (
    RESISTORS,
    SYNAPSES,
    Circuit,
    check,
    components,
    longest_time_constant,
    not_negative,
    one_number,
    positive,
)
from jaxneuro.hardware._crossbar import Pair
from jaxneuro.hardware._curves import Measured, Scaled, Staged, peak_value, shape_of
from jaxneuro.hardware._layout import Dense, Layout
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._values import Design, values_of, with_values

Parts = dict[str, Array]

MISMATCHED = (*RESISTORS, "capacitance", "current", "input_gain", "gain")

_NO_LEAK = 1e-5  # of the feeds' conductance; what is left below this is rounding
_E24 = "10 11 12 13 15 16 18 20 22 24 27 30 33 36 39 43 47 51 56 62 68 75 82 91"
_SERIES = (3, 6, 12, 24, 48, 96, 192)

_TABLE = 400  # points of a synapse's curve; an even count leaves 0 V inside a piece, with one slope
_CROWDING = 3.0  # towards 0 V
_PASSIVE = 1e-2  # of the largest current: a measurement's noise may have the wrong sign


def _share(value: Any, name: str) -> Array:
    value = as_float(value)
    require(value, lambda x: (x >= 0) & (x < 1), f"{name} must be at least 0 and below 1 (write 5% as 0.05)")
    return value


def tolerance(key: PRNGKeyArray, circuit: Design, limit: Any, parts: Sequence[str] | None = None) -> Design:
    """Bought parts: each value lies anywhere within ±`limit` of its marking, in ohms for a resistor.

    The `parts` are by default the resistors and capacitors, and a netlist's inductors, outside its
    subcircuits. On a board of op-amps, the resistors that set each gain, bias and input go with the leaks.
    """
    limit = _share(limit, "tolerance")
    return _with_bought(
        circuit,
        _within(key, _bought(circuit, parts, (*RESISTORS, "capacitance"), "rcl"), limit, _in_ohms(circuit)),
    )


@jit
def _within(key: PRNGKeyArray, values: Parts, limit: Array, in_ohms: tuple[str, ...]) -> Parts:
    flat, unravel = ravel_pytree(values)  # one flat draw compiles much sooner than one for each array
    factors = unravel(1 + limit.astype(flat.dtype) * jax.random.uniform(key, flat.shape, flat.dtype, -1, 1))
    return {name: x / factors[name] if name in in_ohms else x * factors[name] for name, x in values.items()}


def _in_ohms(circuit: Design) -> tuple[str, ...]:
    """The conductances, which are bought by their ohms."""
    return () if isinstance(circuit, Netlist) else (*RESISTORS, *circuit.stage.own_resistors)


def _bought(circuit: Design, parts: Sequence[str] | None, usual: Sequence[str], letters: str) -> Parts:
    """The named parts, with a board's own resistors as conductances."""
    values = values_of(circuit, parts, usual, letters)
    own = {} if isinstance(circuit, Netlist) else circuit.stage.conductances()
    return values | {name: x for name, x in own.items() if name in values or "leak" in values}


def _with_bought(circuit: Design, values: Parts) -> Design:
    """The circuit with new values for what `_bought` gave."""
    return with_values(circuit, values if isinstance(circuit, Netlist) else circuit.stage.fields(values))


def mismatch(key: PRNGKeyArray, circuit: Design, sigma: Any, parts: Sequence[str] | None = None) -> Design:
    """Parts on a chip: each value is multiplied by its own exp(`sigma` · z), with z standard normal.

    The `parts` are by default a circuit's resistors, capacitors, currents and gains, or as in `tolerance`.
    """
    values = values_of(circuit, parts, MISMATCHED, "rcl")
    return with_values(circuit, _mismatched(key, values, _share(sigma, "mismatch")))


@jax.jit
def _mismatched(key: PRNGKeyArray, values: Parts, sigma: Array) -> Parts:
    flat, unravel = ravel_pytree(values)
    exponents = unravel(sigma.astype(flat.dtype) * jax.random.normal(key, flat.shape, flat.dtype))
    return {name: x * jnp.exp(exponents[name]) for name, x in values.items()}


def _nearest(x: Array, rising: Array) -> Array:
    return jnp.searchsorted((rising[1:] + rising[:-1]) / 2, x)


def _decade(series: int) -> np.ndarray:
    """The preferred numbers of IEC 60063 from 1 to 10."""
    if series <= 24:
        return np.append(np.array(_E24.split(), float)[:: 24 // series] / 10, 10)
    values = np.round(10 ** (np.arange(series + 1) / series), 2)
    return np.where(values == 9.19, 9.2, values)


def e_series(circuit: Design, series: int = 24, parts: Sequence[str] | None = None) -> Design:
    """Round to the nearest preferred value, by ratio, of E3, E6, E12, E24, E48, E96 or E192.

    The `parts` are by default the resistors.
    On a board of op-amps, the resistors that set each gain, bias and input go with the leaks.
    """
    if series not in _SERIES:
        raise ValueError(f"series must be one of {_SERIES}, got {series!r}")
    return _with_bought(
        circuit, _preferred(_bought(circuit, parts, RESISTORS, "r"), int(series), _in_ohms(circuit))
    )


@jit
def _preferred(values: Parts, series: int, in_ohms: tuple[str, ...]) -> Parts:
    marked = np.outer(10.0 ** np.arange(-24, 24), _decade(series)[:-1]).ravel()
    fields = {}
    for name, value in values.items():
        table = 1 / marked[::-1] if name in in_ohms else marked
        index = _nearest(jnp.log(jax.lax.stop_gradient(jnp.abs(value))), as_float(np.log(table)))
        fields[name] = straight_through(value, jnp.sign(value) * as_float(table)[index])
    return fields


def memristors(circuit: Circuit, levels: Any, on_off: Any = np.inf) -> Circuit:
    """Put a few-level device at every crosspoint, set to the level nearest its conductance.

    `levels` lists the conductances in siemens, or counts even steps from the largest synapse down to
    1 / `on_off` of it, in each crossbar. Unless the lowest is zero, unused crosspoints conduct too.
    """
    synapses = components(circuit, SYNAPSES)
    if isinstance(levels, int | np.integer) and levels >= 2:
        require(on_off := as_float(on_off), lambda ratio: ratio > 1, "on_off must be above 1")
        return circuit.replace(**_on_even_levels(circuit.wiring, synapses, as_float(levels), on_off))
    levels = not_negative(levels, "levels")
    if levels.ndim != 1 or len(levels) < 2:
        raise ValueError(f"levels must be a count or a list of two or more, got {levels}")
    return circuit.replace(**_on_listed_levels(synapses, levels))


@jax.jit
def _on_even_levels(wiring: Layout, synapses: Parts, count: Array, on_off: Array) -> Parts:
    top = wiring.largest(jnp.maximum(*synapses.values()))
    low = top / on_off
    step = jnp.where(top > 0, top - low, 1) / (count - 1)
    return jax.tree.map(
        lambda g: straight_through(g, low + step * jnp.round(jnp.maximum(g - low, 0) / step)), synapses
    )


@jax.jit
def _on_listed_levels(synapses: Parts, levels: Array) -> Parts:
    levels = jnp.sort(levels)
    return jax.tree.map(lambda g: straight_through(g, levels[_nearest(g, levels)]), synapses)


def faults(
    key: PRNGKeyArray, circuit: Circuit, *, open: Any = 0.0, stuck: Any = 0.0, stuck_at: Any = None
) -> Circuit:
    """Break each synapse with probability `open`, or fix it at `stuck_at` siemens with probability `stuck`.

    `stuck_at` is by default the largest synapse of the crossbar. An absent part cannot fail.
    """
    open, stuck = not_negative(open, "open"), not_negative(stuck, "stuck")
    require(open + stuck, lambda p: p <= 1, "the probabilities open and stuck must not add up to more than 1")
    level = None if stuck_at is None else not_negative(stuck_at, "stuck_at")
    normal, inverted = _broken(key, circuit.wiring, (circuit.normal, circuit.inverted), open, stuck, level)
    return circuit.replace(normal=normal, inverted=inverted)


@jax.jit
def _broken(key: PRNGKeyArray, wiring: Layout, pair: Pair, open: Array, stuck: Array, level: Any) -> Pair:
    level = wiring.largest(jnp.maximum(*pair)) if level is None else jnp.broadcast_to(level, pair[0].shape)
    siemens = jnp.stack(pair)
    draws = jax.random.uniform(key, siemens.shape, siemens.dtype)
    changed = jnp.where(
        (draws < open) | (siemens == 0), 0, jnp.where(draws < open + stuck, level[None], siemens)
    )
    return changed[0], changed[1]


def drift(circuit: Circuit, age: Any, exponent: Any = 0.05, since: Any = 1.0) -> Circuit:
    """Synapses `age` seconds after programming: G · (age / since)^(−exponent), unchanged before `since`.

    `exponent` is one number, or one for each device: a pair, for `circuit.normal` and `circuit.inverted`, or
    an array of shape `(2, *circuit.normal.shape)`. Where no crosspoint has two devices, one for each
    crosspoint will do.
    """
    shape = circuit.normal.shape
    paired = isinstance(exponent, tuple) or as_float(exponent).ndim > len(shape)
    exponents = [as_float(x) for x in (exponent if paired else [exponent] * 2)]
    if len(exponents) != 2:
        raise ValueError(f"exponent must be one number, a pair, or of shape {(2, *shape)}")
    require(exponents, np.isfinite, "exponent must be finite")
    if not paired and exponents[0].size > 1:
        require(
            jnp.minimum(circuit.normal, circuit.inverted),
            lambda weaker: weaker == 0,
            f"the two devices of a differential pair drift apart, so give exponents of shape {(2, *shape)}. "
            "To share one, the weaker device must be absent",
        )
    ageing = not_negative(age, "age"), positive(since, "since"), dict(zip(SYNAPSES, exponents, strict=True))
    return circuit.replace(**_aged(components(circuit, SYNAPSES), *ageing))


@jax.jit
def _aged(synapses: Parts, age: Array, since: Array, exponents: Parts) -> Parts:
    return jax.tree.map(lambda g, exponent: g * jnp.maximum(age / since, 1) ** -exponent, synapses, exponents)


def offset(circuit: Circuit, volts: Any) -> Circuit:
    """Add `volts`, one number or one for each amplifier, to the amplifiers' inputs."""
    return circuit.replace(offset=circuit.offset + circuit.replace(offset=volts).offset)


def random_offset(key: PRNGKeyArray, circuit: Circuit, sigma: Any) -> Circuit:
    """Add to each amplifier a normally distributed offset with a deviation of `sigma` volts."""
    return offset(circuit, not_negative(sigma, "offset") * jax.random.normal(key, circuit.offset.shape))


def bandwidth(circuit: Circuit, hertz: Any) -> Circuit:
    """Give each amplifier one pole, at which its response has fallen by 3 dB."""
    return circuit.replace(bandwidth=hertz)


def slew(circuit: Circuit, volts_a_second: Any) -> Circuit:
    """Limit the outputs' speed: dx/dt = slew · tanh(2π · bandwidth · error / slew).

    An amplifier with no bandwidth slews once its error passes about 5% of its swing.
    """
    return circuit.replace(slew=volts_a_second)


def output_resistance(circuit: Circuit, ohms: Any) -> Circuit:
    """Put `ohms` in series with both outputs of each amplifier."""
    return circuit.replace(output_resistance=ohms)


def transfer_curve(circuit: Circuit, inputs: Any, outputs: Any) -> Circuit:
    """Use a measured curve: the volts out for rising volts in, with any gain control at 1 V.

    The curve is that of an amplifier of median gain and swing; the others keep their ratios to it.
    In a model's circuit it is for the hidden neurons alone.
    """
    given, staged = Measured(inputs, outputs), circuit.curve if isinstance(circuit.curve, Staged) else None
    neurons = np.arange(circuit.size) if staged is None else np.flatnonzero(staged.is_hidden)
    if not len(neurons):
        raise ValueError("a transfer curve is for a model's hidden neurons, and this one has none")
    curve = _in_own_units(given, circuit.gain, circuit.swing, neurons)
    return circuit.replace(curve=curve if staged is None else Staged(curve, staged.counts))


@jax.jit
def _in_own_units(volts: Measured, gain: Array, swing: Array, neurons: Any) -> Measured:
    return Measured(
        volts.inputs * jnp.median(jnp.abs(gain[neurons])), volts.outputs / jnp.median(swing[neurons])
    )


def op_amp(
    circuit: Circuit,
    gain_bandwidth: Any,
    *,
    open_loop_gain: Any = 2e5,
    slew: Any = None,
    headroom: Any = 0.0,
    offset: Any = 0.0,
    output_resistance: Any = None,
    noise: Any = 0.0,
    supply: Any = None,
    supply_current: Any = 0.0,
) -> Circuit:
    """Make the circuit a board of op-amps with these figures from a data sheet.

    Each amplifier becomes a non-inverting stage with the curve's slope, which clips, and an inverter. The
    bias and the input come through resistors, whose load comes out of the leak. A scheduled input is rescaled
    to reach the rails. A gain that varies needs an analog multiplier, which is taken as ideal.

    Args:
        gain_bandwidth: in hertz.
        open_loop_gain: in volts per volt.
        slew: in volts a second.
        headroom: the volts by which the output stops short of each rail.
        offset: volts at the input of every op-amp. `random_offset` scatters those of the gain stages.
        output_resistance: ohms, inside the loop.
        noise: white, at the input, in V/√Hz. `noise_spectrum` counts it.
        supply: the rails, ±. By default they lie `headroom` beyond the circuit's, so that the outputs
            stay as designed.
        supply_current: the amperes that one idle op-amp draws.

    Examples:
        >>> from jaxneuro import dynamics, hardware
        >>> net = dynamics.Network([[0, -1], [-1, 0]], gain=3.0)
        >>> circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e5), time_constant=1e-5)
        >>> board = hardware.op_amp(circuit, gain_bandwidth=3e6, slew=13e6, headroom=1.5)
        >>> print(*(part for part in hardware.parts(board) if part.kind == "op-amp"))
        4 × op-amp, 3 MHz
    """
    check(circuit)
    sizes = {"headroom": headroom, "noise": noise, "supply_current": supply_current}
    sizes = {name: not_negative(one_number(value, name), name) for name, value in sizes.items()}
    designed = circuit.stage.reach
    part = OpAmp(
        gain_bandwidth=positive(gain_bandwidth, "gain_bandwidth"),
        open_loop_gain=positive(open_loop_gain, "open_loop_gain"),
        slew=positive(slew, "slew"),
        offset=one_number(offset, "offset"),
        supply=designed + sizes["headroom"] if supply is None else positive(supply, "supply"),
        centre=shape_of(circuit.curve).middle * circuit.swing,
        **sizes,
    )
    require(part.offset, np.isfinite, "offset must be finite")
    require(part.open_loop_gain, lambda gain: gain > 200, "open_loop_gain is in V/V, not dB, and above 200")
    require(part.reach, lambda volts: volts > 0, "the supply less the headroom must be positive")
    board = circuit.replace(op_amp=part)
    if output_resistance is not None:
        board = board.replace(output_resistance=output_resistance)
    board = _with_feeds(circuit, board)
    check_buildable(board)
    return board


@jit
def _with_feeds(circuit: Circuit, board: Circuit) -> Circuit:
    """The board with a scheduled input that reaches its rails, and its feeds' load taken out of its leaks."""
    if isinstance(board.input, dynamics.Schedule) and board.input_gain is not None and board.tiles is None:
        peak = peak_value(board.input, 10 * longest_time_constant(circuit))
        level = board.supply / jnp.where(peak > 0, peak, board.supply)
        gain = jnp.where(peak > 0, board.input_gain / level, 0)
        board = board.replace(input=Scaled(board.input, level, 1.0), input_gain=gain)
    leak = circuit.leak + circuit.stage.feeds - board.stage.feeds
    return dataclasses.replace(board, leak=jnp.where(jnp.abs(leak) < _NO_LEAK * board.stage.feeds, 0, leak))


def wire_resistance(circuit: Circuit, ohms: Any) -> Circuit:
    """Lay the synapses out as a crossbar, with `ohms` of wire before each crosspoint of a row or column.

    Each tile of a model's circuit has wires of its own.
    """
    if circuit.links is not None:  # a crossbar has every crosspoint, used or not
        Dense(circuit.size).check_wired()
        empty, places = jnp.zeros((circuit.size,) * 2, circuit.normal.dtype), tuple(circuit.links.astype(int))
        synapses = {name: empty.at[places].add(getattr(circuit, name)) for name in SYNAPSES}
        circuit = circuit.replace(links=None, **synapses)
    return circuit.replace(wire_resistance=ohms)


def thermal_noise(key: PRNGKeyArray, circuit: Circuit, kelvin: Any = 300.0) -> Circuit:
    """Give every resistor its Johnson noise, 4 k T G A²/Hz. The key fixes the noise of every later run."""
    return circuit.replace(temperature=kelvin, noise_seed=jax.random.randint(key, (2,), 0, 2**24))


def synapse_curve(
    circuit: Circuit, curve: Callable[[Array], Any] | tuple[Any, Any], *, read: Any = None
) -> Circuit:
    """Make every synapse follow one current-voltage curve, scaled to that synapse's conductance.

    Args:
        curve: a table `(volts, amperes)`, or a function from volts to amperes, which is tabulated over twice
            the supply either way. The volts are the output's less the node's. Between the points the curve is
            straight, and beyond the ends it carries on straight.
        read: the volts at which a synapse's current is its conductance times its voltage. By default the
            conductance is the slope at 0 V.
    """
    check(circuit)
    if callable(curve):
        crowded = np.sinh(np.linspace(-1, 1, _TABLE) * _CROWDING) / np.sinh(_CROWDING)
        volts = circuit.supply * as_float(2 * crowded)
        curve = volts, curve(volts)
    if len(curve) != 2:
        raise ValueError(f"a synapse's curve must be a function or (volts, amperes), got {len(curve)} items")
    volts, amperes = map(as_float, curve)
    if volts.ndim == 1 and volts.shape == amperes.shape:  # a sweep may run either way
        volts, amperes = jax.lax.sort((volts, amperes), num_keys=1)
    scaled, ends, shares, siemens = _per_siemens(Measured(volts, amperes), jax.tree.map(as_float, read))
    require(
        ends, lambda x: x < 0, "the curve needs both signs of voltage, so its ends' product must be negative"
    )
    require(shares, lambda share: share > -_PASSIVE, "a synapse's current must have the sign of its voltage")
    require(siemens, lambda g: g > 0, "the curve must conduct at 0 V, or else at the volts given as read=")
    return circuit.replace(synapse_curve=scaled)


@jax.jit
def _per_siemens(table: Measured, read: Array | None) -> tuple[Measured, Array, Array, Array]:
    """The curve over its conductance; then its ends' product, its signed currents and that conductance."""
    volts, amperes = table.inputs, table.outputs
    if read is None:
        near = jnp.where(volts != 0, jnp.abs(volts), jnp.inf).min()
        siemens = (table.extended(near) - table.extended(-near)) / (2 * near)
    else:
        siemens = table.extended(read) / read
    shares = jnp.sign(volts) * amperes / jnp.abs(amperes).max()
    return Measured(volts, amperes / siemens), volts[0] * volts[-1], shares, siemens


def _random_waveform(
    key: PRNGKeyArray, size: int, level: Any, duration: Any, samples: int, name: str
) -> dynamics.Piecewise:
    """Straight lines through normal values of deviation `level`, with zero at time 0 and at `duration`."""
    level = level if callable(level) else as_float(level)
    times, levels = _levels(level, positive(duration, "duration"), whole(samples, "samples", 1), size)
    return dynamics.Piecewise(times, _between_zeros(key, not_negative(levels, name)))


@jit
def _levels(level: Any, duration: Array, samples: int, size: int) -> tuple[Array, Array]:
    """The waveform's corners, and each node's deviation at all but the first and the last."""
    times = duration * jnp.linspace(0, 1, samples + 2)
    at = level if callable(level) else lambda _: level
    return times, jax.vmap(lambda t: jnp.broadcast_to(as_float(at(t)), (size,)))(times[1:-1])


@jax.jit
def _between_zeros(key: PRNGKeyArray, levels: Array) -> Array:
    return jnp.pad(levels * jax.random.normal(key, levels.shape, levels.dtype), ((1, 1), (0, 0)))


def inject_noise(
    key: PRNGKeyArray, circuit: Circuit, volts: Any, duration: Any, *, samples: int = 100
) -> Circuit:
    """Drive each node with a noise current of its own for `duration` seconds, as memristor annealers do.

    The current runs straight between `samples` independent normal values, and a netlist has the same ones.

    Args:
        volts: their deviation, as the voltage to which such a current would charge the node. One number, one
            for each neuron, or a schedule such as `dynamics.Ramp(0.5, 0, duration)`.
    """
    check(circuit)
    noise = _random_waveform(key, circuit.size, volts, duration, samples, "volts")
    return circuit.replace(noise_current=dynamics.Piecewise(noise.times, _amperes(circuit, noise.values)))


@jit
def _amperes(circuit: Circuit, volts: Array) -> Array:
    """The currents that would charge the nodes to these rows of volts."""
    return volts * (circuit.capacitance / circuit.time_constants)[None]


def read_noise(
    key: PRNGKeyArray, circuit: Circuit, share: Any, duration: Any, *, samples: int = 100
) -> Circuit:
    """Give each synapse's current a normal error, of a `share` of itself, `samples` times in `duration`.

    The errors at a node add up to one normal error, so one waveform for each node stands for them all.
    """
    check(circuit)
    return circuit.replace(read_noise=_random_waveform(key, circuit.size, share, duration, samples, "share"))


def inductors(circuit: Circuit, quality: Any) -> Circuit:
    """Put an inductor between each neuron's resistors and its capacitor, for the circuit of bifurcation.

    A node then obeys L C v″ + R C v′ + v = R (W x + I), with L = (`quality` · R)² C. The equilibria stay the
    same, but the nodes swing through shallow ones. A lone node rings with a period of 2π · `quality` · R C.
    """
    check(circuit)
    require(
        circuit.leak, lambda g: g >= 0, "an inductor needs a node with no buffer: leak must not be negative"
    )
    siemens = circuit.load + circuit.leak
    return circuit.replace(inductance=(positive(quality, "quality") / siemens) ** 2 * circuit.capacitance)
