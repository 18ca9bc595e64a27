"""Parts that users add: their own synapses, noise that is meant, and inductors."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, require, whole
from jaxneuro.hardware._build import positive
from jaxneuro.hardware._circuit import Circuit, check
from jaxneuro.hardware._signals import Measured

_TABLE = 400  # points; an even count leaves zero inside a piece, so the slope there is plain
_CROWDING = 3.0  # towards 0 V
_PASSIVE = 1e-2  # of the largest current: a measurement's noise may have the wrong sign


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
        volts = circuit.supply * as_float(
            2 * np.sinh(np.linspace(-1, 1, _TABLE) * _CROWDING) / np.sinh(_CROWDING)
        )
        curve = volts, curve(volts)
    if len(curve) != 2:
        raise ValueError(f"a synapse's curve must be a function or (volts, amperes), got {len(curve)} items")
    volts, amperes = map(as_float, curve)
    if volts.ndim == 1 and volts.shape == amperes.shape:  # a sweep may run either way
        volts, amperes = jax.lax.sort((volts, amperes), num_keys=1)
    scaled, ends, shares, siemens = _per_siemens(Measured(volts, amperes), jax.tree.map(as_float, read))
    require(
        ends,
        lambda product: product < 0,
        "the curve needs both signs of voltage, so its ends' product must be negative",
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
    require(levels, lambda x: (x >= 0) & np.isfinite(x), f"{name} must be finite and not negative")
    return dynamics.Piecewise(
        times, _between_zeros(levels, jax.random.normal(key, (levels.size,), levels.dtype))
    )


@eqx.filter_jit
def _levels(level: Any, duration: Array, samples: int, size: int) -> tuple[Array, Array]:
    """The waveform's corners, and each node's deviation at all but the first and the last."""
    times = duration * jnp.linspace(0, 1, samples + 2)
    at = level if callable(level) else lambda _: level
    return times, jax.vmap(lambda t: jnp.broadcast_to(as_float(at(t)), (size,)))(times[1:-1])


@jax.jit
def _between_zeros(levels: Array, draws: Array) -> Array:
    return jnp.pad(levels * draws.reshape(levels.shape), ((1, 1), (0, 0)))


def inject_noise(
    key: PRNGKeyArray, circuit: Circuit, volts: Any, duration: Any, *, samples: int = 100
) -> Circuit:
    """Shake each node with a noise current of its own for `duration` seconds, as memristor annealers do.

    The current runs straight between `samples` independent normal values, and a netlist has the same ones.

    Args:
        volts: their deviation, as the voltage to which such a current would charge the node. One number, one
            for each neuron, or a schedule such as `dynamics.Ramp(0.5, 0, duration)`.
    """
    check(circuit)
    noise = _random_waveform(key, circuit.size, volts, duration, samples, "volts")
    return circuit.replace(noise_current=dynamics.Piecewise(noise.times, _amperes(circuit, noise.values)))


@eqx.filter_jit
def _amperes(circuit: Circuit, volts: Array) -> Array:
    """The currents that would charge the nodes to these rows of volts."""
    return volts * (circuit.capacitance / circuit.time_constants)[None]


def read_noise(
    key: PRNGKeyArray, circuit: Circuit, share: Any, duration: Any, *, samples: int = 100
) -> Circuit:
    """Let each synapse's current stray by a normal `share` of itself, `samples` times within `duration`.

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
    siemens = circuit.wiring.node_sums(circuit.normal + circuit.inverted) + circuit.leak + circuit.feeds
    require(
        circuit.leak,
        lambda g: g >= 0,
        "an inductor needs a node with no buffer, so leak must not be negative",
    )
    return circuit.replace(inductance=(positive(quality, "quality") / siemens) ** 2 * circuit.capacitance)
