"""Running data through a model's circuit: its state at rest, for many rows at once.

The nodes are solved a layer at a time, by Gauss-Seidel on Kirchhoff's current law. One sweep is exact unless
something leads back: feedback, shared wires, output resistance, or devices that are not linear.
"""

import dataclasses
import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, is_traced, jit
from jaxneuro._masking import nan_unless
from jaxneuro._roots import fixed_point
from jaxneuro._xla import in_any_run, in_blocks, total
from jaxneuro.hardware._circuit import (
    Circuit,
    check,
    held,
    is_physical,
    layout_of,
    noise_key,
    positive,
)
from jaxneuro.hardware._crossbar import (
    Admittance,
    LayerCrossbars,
    Ports,
    Sources,
    crossbar_of,
    pin_volts,
    states_at_once,
    wires_of,
)
from jaxneuro.hardware._curves import Staged
from jaxneuro.hardware._failures import noted
from jaxneuro.hardware._layout import Converters
from jaxneuro.hardware._stage import BOLTZMANN

_TOLERANCE, _MOST_SWEEPS = 1e-5, 1000
_EDGE = 0.01  # the share of a pattern's time in which the inputs change to it
_CLIPPED = (
    "the circuit clips {}, and so departs from its model: hardware.clipped says which. "
    "Build it with such rows among its examples="
)


def infer(circuit: Circuit, x: Any) -> Float[Array, "... outputs"]:
    """The outputs at rest of a model's circuit, for each row of `x`. A classifier's largest is its class.

    The rows are those that the model's `predict` takes. Inputs and outputs are in the data's units, and pass
    through the converters. Every imperfection that moves the resting state counts, and each row meets the
    next sample of any noise. A row that finds no rest is NaN, and one that is `clipped` gives a warning. It
    is a kernel, with gradients by `x` and by every component.

    Examples:
        >>> import jax
        >>> from jaxneuro import feedforward, hardware
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [False, True, True, False]
        >>> model = feedforward.fit(jax.random.key(0), x, y, hidden=(8,)).model
        >>> hardware.infer(hardware.build(model), x).argmax(axis=1).tolist()
        [0, 1, 1, 0]
    """
    tiles, converters = layout_of(circuit)
    if tiles.feedback and circuit.inductance is not None:
        raise ValueError("with inductors in its loops a chip may never rest: simulate it, with `present`")
    found = noted(_checked_inference(circuit, x))
    _warn_of(found.clips)
    return converters.unscaled(found.outputs)


def clipped(circuit: Circuit, x: Any) -> Bool[Array, "..."]:
    """For each row of `x`, whether an input converter or an amplifier meets a limit that the model lacks."""
    return _checked_inference(circuit, x).clips


class _Inference(NamedTuple):
    outputs: Array
    """In the network's units."""
    ok: Array
    """Whether every row came to rest."""
    clips: Array


def _checked_inference(circuit: Circuit, x: Any) -> _Inference:
    _, converters = layout_of(circuit)
    check(circuit)
    bare = dataclasses.replace(circuit, converters=converters.bare())
    return _inference(bare, wires_of(circuit), converters.scaled(x))


@jit
def _inference(circuit: Circuit, wires: list[Admittance], scaled: Array) -> _Inference:
    tiles, converters = layout_of(circuit)
    rows, batch = scaled.reshape(-1, tiles.sizes[0]), scaled.shape[:-1]
    volts, saturated = at_rest(circuit, crossbar_of(circuit, wires), converters.applied(rows))
    outputs = converters.read(volts[-1])
    ok = ~(jnp.isnan(outputs).any(axis=1) & jnp.isfinite(total(rows, 1))).any()
    clips = converters.beyond(rows).any(axis=1) | saturated
    return _Inference(outputs.reshape(*batch, tiles.sizes[-1]), ok, clips.reshape(batch))


def _warn_of(clips: Array) -> None:
    if is_traced(clips):
        _warn_when_run(clips)
    elif count := np.count_nonzero(clips):
        warnings.warn(_CLIPPED.format(f"{count:,} of {clips.size:,} rows"), RuntimeWarning, stacklevel=3)


@jax.jit
def _warn_when_run(clips: Array) -> None:
    """On a CPU only: a program for an accelerator that called the host could not be exported.

    JAX keeps no program with a callback in its cache on disk, so only a caller's own `jit` holds this one.
    """

    def warn() -> None:
        jax.debug.callback(lambda: warnings.warn(_CLIPPED.format("some rows"), RuntimeWarning, stacklevel=1))

    somewhere = in_any_run(clips.any())
    jax.lax.platform_dependent(cpu=lambda: jax.lax.cond(somewhere, warn, lambda: None), default=lambda: None)


def present(circuit: Circuit, x: Any, *, hold: Any = None) -> Circuit:
    """The circuit with the row `x` on its inputs, for `simulate`, `report` and `to_spice`.

    It warns of a row that is `clipped`.

    Args:
        hold: `x` has several rows, and each is held for so many seconds.
    """
    _, converters = layout_of(circuit)
    scaled = converters.scaled(x)
    if scaled.ndim != 1 + (hold is not None):
        raise ValueError(f"expected one row of inputs, or several with hold=, got shape {np.shape(x)}")
    _warn_of(clipped(circuit, x))
    return circuit.replace(input=_signal(converters.bare(), scaled, positive(hold, "hold"), circuit.size))


@jit
def _signal(
    converters: Converters, scaled: Array, hold: Array | None, size: int
) -> Array | dynamics.Schedule:
    volts = converters.applied(scaled) * converters.volts[0]
    volts = jnp.pad(volts, [(0, 0)] * (volts.ndim - 1) + [(0, size - volts.shape[-1])])
    if hold is None:
        return volts
    times = (np.arange(len(volts))[:, None] + np.array([[_EDGE, 1]])).ravel() * hold
    return dynamics.Piecewise(times, jnp.repeat(volts, 2, axis=0))


def read_out(circuit: Circuit, volts: Any) -> Float[Array, "... outputs"]:
    """What `infer` would return for these `volts` of all the normal outputs, as a run or ngspice has them."""
    tiles, converters = layout_of(circuit)
    if (volts := as_float(volts)).shape[-1:] != (circuit.size,):
        raise ValueError(f"expected {circuit.size} voltages along the last axis, got shape {volts.shape}")
    return converters.unscaled(_read(converters.bare(), volts, tiles.sizes[-1]))


@jit
def _read(converters: Converters, volts: Array, outputs: int) -> Array:
    return converters.read(volts[..., -outputs:])


def at_rest(
    circuit: Circuit, crossbars: Any, inputs: Array, nudges: Array | None = None
) -> tuple[list[Array], Array]:
    """The volts on each layer's normal outputs, NaN for a row that finds no rest, and which rows saturate.

    Args:
        crossbars: `crossbar_of(circuit)`.
        inputs: rows of the network's inputs, and `nudges` rows of what to add to its outputs' net input.
    """
    chip = _GaussSeidel(held(circuit), crossbars)

    def block(rows: tuple) -> tuple[list[Array], Array]:
        v, ok = chip.solve(_drives(circuit, *rows))
        outputs = jax.vmap(chip.outputs)(v)
        return jax.vmap(nan_unless)(ok & is_physical(circuit), outputs), ok & _saturated(circuit, v)

    return in_blocks(block, (jnp.arange(len(inputs)), inputs, nudges), states_at_once(circuit))


def _saturated(circuit: Circuit, v: list[Array]) -> Array:
    """For each row, whether an amplifier that stands for a straight line is driven beyond its rail."""
    (tiles, _), rails = layout_of(circuit), circuit.stage.rails
    curve = circuit.curve.hidden if isinstance(circuit.curve, Staged) else circuit.curve
    excesses = []
    for layer, volts in enumerate(v):
        gain, offset, rail = (x[None, tiles.neurons(layer)] for x in (circuit.gain, circuit.offset, rails))
        z = gain * (volts + offset)
        if layer in (0, len(v) - 1):
            excesses.append(jnp.abs(z) - rail)
        elif (
            isinstance(curve, dynamics.Linear) and not tiles.feedback
        ):  # a rectifier's floor is the model's own
            excesses.append(jnp.where(curve.low < 0, jnp.abs(z), z) - rail)
        elif isinstance(curve, dynamics.Linear):  # and so is a layered model's ceiling
            excesses.append(jnp.where(rail < 1, z - rail, 0))
    return jnp.stack([excess.max(axis=1) for excess in excesses]).max(axis=0) > 0


class _Drive(NamedTuple):
    """What reaches a layer's nodes from outside the network, for each row."""

    current: Array
    """Amperes into nodes at 0 V: the bias, the input pins and any noise."""
    read_noise: Array | None


def _drives(circuit: Any, rows: Array, inputs: Array, nudges: Array | None) -> list[_Drive]:
    """Those of each layer, for the `rows` of these numbers. Each row takes the next sample of any noise."""
    tiles, converters = layout_of(circuit)

    def sampled(noise: dynamics.Schedule) -> Array:
        times = noise.corners()[1:-1] if len(noise.corners()) > 2 else jnp.zeros(1)
        return jax.vmap(lambda t: jnp.broadcast_to(noise(t), (circuit.size,)))(times[rows % len(times)])

    amperes = jnp.broadcast_to(circuit.current, (len(rows), circuit.size))
    if circuit.noise_current is not None:
        amperes += sampled(circuit.noise_current)
    if circuit.temperature is not None:  # a node has the variance kT / C
        size = jnp.sqrt(BOLTZMANN * circuit.temperature / circuit.capacitance)
        size *= circuit.capacitance / circuit.time_constants
        keys = jax.vmap(jax.random.fold_in, (None, 0))(noise_key(circuit), rows)
        amperes += jax.vmap(lambda key: size * jax.random.normal(key, size.shape, size.dtype))(keys)
    currents, input_gains = tiles.layers(amperes), tiles.layers(circuit.input_gain)
    for layer, signal in (0, inputs), (-1, nudges):
        if signal is not None:
            currents[layer] += input_gains[layer][None] * (signal * converters.volts[layer])
    errors = (
        [None] * len(currents) if circuit.read_noise is None else tiles.layers(sampled(circuit.read_noise))
    )
    return list(map(_Drive, currents, errors))


class _GaussSeidel(NamedTuple):
    """Kirchhoff's law at rest, a layer at a time. `v` is always a list of each layer's node voltages."""

    circuit: Circuit
    crossbars: LayerCrossbars

    @property
    def _inputs_are_fixed(self) -> bool:
        """Whether the inputs' crossbar drives the same current into nodes at 0 V in every sweep."""
        return isinstance(self.crossbars.blocks[0], Ports) and not self.circuit.stage.feels_load

    def _pins(self, layer: int, sources: Sources, v: list[Array]) -> Array:
        ohms = self.circuit.output_resistance
        ohms = None if ohms is None else ohms[self.crossbars.tiles.neurons(layer)]
        return pin_volts(self.crossbars.blocks[layer], ohms, sources, self.crossbars.driven_by(layer, v))

    def _sources(self, layer: int, v: list[Array]) -> Sources:
        """The outputs of a layer's amplifiers, for one row."""
        stage = self.circuit.stage.of(self.crossbars.tiles.neurons(layer))
        return stage.resting(v[layer], lambda sources: self._pins(layer, sources, v))

    def _balanced(self, layer: int, v: list[Array], drive: _Drive) -> Array:
        """A layer's voltages after one Newton step, for one row, with the other layers held."""
        c, crossbars, own = self.circuit, self.crossbars, self.crossbars.tiles.neurons(layer)
        in_drive = layer == 1 and self._inputs_are_fixed  # `solve` has put the inputs' current there
        feeding = [k for k, target in crossbars.tiles.crossbars if target == layer and (k or not in_drive)]
        sources = {k: self._sources(k, v) for k in feeding}

        def inflow(volts: Array) -> Array:
            nodes = [*v[:layer], volts, *v[layer + 1 :]]
            current = (
                drive.current
                - c.stage.of(own).leak_current(volts)
                + crossbars.received_at(layer, sources, nodes)
            )
            if in_drive:
                current -= crossbars.blocks[0].drawn(volts)  # type: ignore[union-attr]
            if drive.read_noise is not None:
                current += drive.read_noise * crossbars.spread_at(layer, sources, nodes)
            return current

        if c.synapse_curve is None:
            return v[layer] + inflow(v[layer]) / (crossbars.seen_at(layer) + (c.leak + c.stage.feeds)[own])
        current, derivative = jax.jvp(inflow, (v[layer],), (jnp.ones_like(v[layer]),))
        return v[layer] - current / jax.lax.stop_gradient(derivative)

    def _swept(self, v: list[Array], drives: list[_Drive], layers: range) -> list[Array]:
        """Balance these layers in turn, for every row."""
        v = list(v)
        for layer in layers:
            balanced = jax.vmap(functools.partial(self._balanced, layer))(v, drives[layer])
            v[layer] = balanced.astype(v[layer].dtype)
        return v

    def outputs(self, v: list[Array]) -> list[Array]:
        """The volts on each layer's normal output pins, for one row."""
        return [self._pins(layer, self._sources(layer, v), v)[0] for layer in range(len(v))]

    def solve(self, drives: list[_Drive]) -> tuple[list[Array], Array]:
        """The voltages at rest for every row, and whether each has reached them."""
        c, tiles, first = self.circuit, self.crossbars.tiles, self.crossbars.blocks[0]
        dtype, above = jnp.result_type(drives[0].current, c.normal), range(1, len(drives))
        v = self._swept([jnp.zeros_like(drive.current, dtype) for drive in drives], drives, range(1))
        if self._inputs_are_fixed:  # their crossbar is most of the work, so it is done once
            driven = jax.vmap(lambda v: first.flows(self._sources(0, v), v[1]).received)(v)
            drives = [drives[0], drives[1]._replace(current=drives[1].current + driven), *drives[2:]]
        exact = isinstance(first, Ports) and c.wire_resistance is None and c.output_resistance is None
        if exact and (not tiles.feedback or len(v) == 2):
            return self._swept(v, drives, above), jnp.ones(len(v[0]), bool)

        # With exact steps, layer 1 follows from its neighbours alone, and need not be part of the state.
        lowest = 2 if exact else 1
        # The state holds each voltage over that at which its amplifier bends, so that errors count alike.
        knees = jax.lax.stop_gradient(1 / jnp.maximum(jnp.abs(c.gain), 1 / c.swing))
        units, ends = tiles.layers(knees[None])[lowest:], np.cumsum(tiles.sizes[lowest:-1], dtype=int)

        def in_volts(state: Array) -> list[Array]:
            return [*v[:lowest], *map(jnp.multiply, jnp.split(state, ends, axis=1), units)]

        def sweep(state: Array) -> Array:
            swept = self._swept(in_volts(state), drives, above)
            return jnp.hstack(list(map(jnp.divide, swept[lowest:], units)))

        state, ok, _ = fixed_point(sweep, jnp.hstack(v[lowest:]), _TOLERANCE, _MOST_SWEEPS)
        return self._swept(in_volts(state), drives, range(1, lowest)), ok
