"""What real parts do to a circuit. Each function returns a new circuit, and `jax.vmap` batches it."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, require, straight_through
from jaxneuro.hardware import _stages
from jaxneuro.hardware._build import positive
from jaxneuro.hardware._circuit import RESISTORS, SYNAPSES, Circuit, components
from jaxneuro.hardware._signals import Measured, Staged
from jaxneuro.hardware._tiles import Tiles
from jaxneuro.hardware._wires import check_wired
from jaxneuro.hardware._wiring import Wiring

Parts = dict[str, Array]

MISMATCHED = (*RESISTORS, "capacitance", "current", "input_gain", "gain")

_E24 = "10 11 12 13 15 16 18 20 22 24 27 30 33 36 39 43 47 51 56 62 68 75 82 91"
_SERIES = (3, 6, 12, 24, 48, 96, 192)


def _share(value: Any, name: str, below: float = np.inf) -> Array:
    value = as_float(value)
    limit = "finite" if below == np.inf else f"below {below:g} (write 5% as 0.05)"
    require(value, lambda x: (x >= 0) & (x < below), f"{name} must be at least 0 and {limit}")
    return value


def tolerance(
    key: PRNGKeyArray, circuit: Circuit, limit: Any, parts: Sequence[str] = (*RESISTORS, "capacitance")
) -> Circuit:
    """Bought parts: each value lies anywhere within ±`limit` of its marking, in ohms for a resistor.

    On a board of op-amps, the resistors that set each gain, bias and input go with the leaks.
    """
    limit = _share(limit, "tolerance", 1)
    values = _bought(circuit, parts)
    draws = _draws(jax.random.uniform, key, values, minval=-1, maxval=1)
    return _fitted(circuit, _within(values, limit, draws, _in_ohms(circuit)))


def _draws(sampler: Callable[..., Array], key: PRNGKeyArray, values: Any, **options: Any) -> Array:
    """A random number for each of the values. One flat draw compiles much sooner than one for each array."""
    arrays = jax.tree.leaves(values)
    return sampler(key, (sum(x.size for x in arrays),), jnp.result_type(*arrays or [float]), **options)


@eqx.filter_jit
def _within(values: Parts, limit: Array, draws: Array, in_ohms: tuple[str, ...]) -> Parts:
    factors = ravel_pytree(values)[1](1 + limit.astype(draws.dtype) * draws)
    return {name: x / factors[name] if name in in_ohms else x * factors[name] for name, x in values.items()}


def _in_ohms(circuit: Circuit) -> tuple[str, ...]:
    return RESISTORS if circuit.op_amp is None else (*RESISTORS, *_stages.BOARD_RESISTORS)


def _bought(circuit: Circuit, parts: Sequence[str]) -> Parts:
    """The named parts, with a board's own resistors as conductances."""
    values = components(circuit, parts)
    if circuit.op_amp is None:
        return values
    own = _stages.conductances(circuit)
    return values | {name: x for name, x in own.items() if name in values or "leak" in values}


def _fitted(circuit: Circuit, values: Parts) -> Circuit:
    """The circuit with new values for what `_bought` gave."""
    return circuit.replace(**(values if circuit.op_amp is None else _stages.fields(circuit, values)))


def mismatch(key: PRNGKeyArray, circuit: Circuit, sigma: Any, parts: Sequence[str] = MISMATCHED) -> Circuit:
    """Parts on a chip: each value is multiplied by its own exp(`sigma` · z), with z standard normal."""
    sigma = _share(sigma, "mismatch", 1)
    values = components(circuit, parts)
    return circuit.replace(**_mismatched(values, sigma, _draws(jax.random.normal, key, values)))


@jax.jit
def _mismatched(values: Parts, sigma: Array, draws: Array) -> Parts:
    exponents = ravel_pytree(values)[1](sigma.astype(draws.dtype) * draws)
    return {name: x * jnp.exp(exponents[name]) for name, x in values.items()}


def _nearest(x: Array, rising: Array) -> Array:
    return jnp.searchsorted((rising[1:] + rising[:-1]) / 2, x)


def _decade(series: int) -> np.ndarray:
    """The preferred numbers of IEC 60063 from 1 to 10."""
    if series <= 24:
        return np.append(np.array(_E24.split(), float)[:: 24 // series] / 10, 10)
    values = np.round(10 ** (np.arange(series + 1) / series), 2)
    return np.where(values == 9.19, 9.2, values)


def e_series(circuit: Circuit, series: int = 24, parts: Sequence[str] = RESISTORS) -> Circuit:
    """Round to the nearest preferred value, by ratio, of E3, E6, E12, E24, E48, E96 or E192.

    On a board of op-amps, the resistors that set each gain, bias and input go with the leaks.
    """
    if series not in _SERIES:
        raise ValueError(f"series must be one of {_SERIES}, got {series!r}")
    return _fitted(circuit, _preferred(_bought(circuit, parts), int(series), _in_ohms(circuit)))


@eqx.filter_jit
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
    levels = _share(levels, "levels")
    if levels.ndim != 1 or len(levels) < 2:
        raise ValueError(f"levels must be a count or a list of two or more, got {levels}")
    return circuit.replace(**_on_listed_levels(synapses, levels))


@jax.jit
def _on_even_levels(wiring: Wiring | Tiles, synapses: Parts, count: Array, on_off: Array) -> Parts:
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
    open, stuck = _share(open, "open"), _share(stuck, "stuck")
    require(open + stuck, lambda p: p <= 1, "the probabilities open and stuck must not add up to more than 1")
    level = None if stuck_at is None else _share(stuck_at, "stuck_at")
    pair = circuit.normal, circuit.inverted
    normal, inverted = _broken(
        circuit.wiring, pair, _draws(jax.random.uniform, key, pair), open, stuck, level
    )
    return circuit.replace(normal=normal, inverted=inverted)


@jax.jit
def _broken(
    wiring: Wiring | Tiles, pair: tuple[Array, Array], draws: Array, open: Array, stuck: Array, level: Any
) -> list[Array]:
    level = jnp.broadcast_to(wiring.largest(jnp.maximum(*pair)) if level is None else level, pair[0].shape)
    return [
        jnp.where((luck < open) | (g == 0), 0, jnp.where(luck < open + stuck, level, g))
        for g, luck in zip(pair, draws.reshape(2, *level.shape), strict=True)
    ]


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
    ageing = _share(age, "age"), positive(since, "since"), dict(zip(SYNAPSES, exponents, strict=True))
    return circuit.replace(**_aged(components(circuit, SYNAPSES), *ageing))


@jax.jit
def _aged(synapses: Parts, age: Array, since: Array, exponents: Parts) -> Parts:
    return jax.tree.map(lambda g, exponent: g * jnp.maximum(age / since, 1) ** -exponent, synapses, exponents)


def offset(circuit: Circuit, volts: Any) -> Circuit:
    """Add `volts`, one number or one for each amplifier, to the amplifiers' inputs."""
    return circuit.replace(offset=circuit.offset + circuit.replace(offset=volts).offset)


def random_offset(key: PRNGKeyArray, circuit: Circuit, sigma: Any) -> Circuit:
    """Add to each amplifier a normally distributed offset with a deviation of `sigma` volts."""
    return offset(circuit, _share(sigma, "offset") * jax.random.normal(key, circuit.offset.shape))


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


def wire_resistance(circuit: Circuit, ohms: Any) -> Circuit:
    """Lay the synapses out as a crossbar, with `ohms` of wire before each crosspoint of a row or column.

    Each tile of a model's circuit has wires of its own.
    """
    check_wired(circuit.size, tiled=circuit.tiles is not None)
    if circuit.links is not None:  # a crossbar has every crosspoint, used or not
        empty, places = jnp.zeros((circuit.size,) * 2, circuit.normal.dtype), tuple(circuit.links.astype(int))
        synapses = {name: empty.at[places].add(getattr(circuit, name)) for name in SYNAPSES}
        circuit = circuit.replace(links=None, **synapses)
    return circuit.replace(wire_resistance=ohms)


def thermal_noise(key: PRNGKeyArray, circuit: Circuit, kelvin: Any = 300.0) -> Circuit:
    """Give every resistor its Johnson noise, 4 k T G A²/Hz. The key fixes the noise of every later run."""
    return circuit.replace(temperature=kelvin, noise_seed=jax.random.randint(key, (2,), 0, 2**24))
