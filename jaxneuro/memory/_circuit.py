"""A memory as an RC network."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, require
from jaxneuro.memory._models import Factored, Memory, require_quadratic
from jaxneuro.memory._patterns import in_batches
from jaxneuro.memory._recall import Recall, as_given, describe, field

_LARGEST_MATRIX = 1024
_DRIVE = 4.0  # gain × voltage at the weakest stored bit; tanh(4) = 0.9993
_GAINS = (4.0, 100.0)


def to_network(
    memory: Memory, *, gain: Any = None, resistance: Any = 1.0, capacitance: Any = 1.0
) -> dynamics.Network:
    """The circuit R C dv/dt = W tanh(gain · v) − v of a memory with pairwise weights W.

    A neuron is on when its voltage is positive, and rests near its field, about ±1 V. Neurons are the
    flattened pixels. The default `gain`, between 4 and 100, saturates the weakest stable bit of the stored
    patterns. Above 1,024 neurons, Hebb's and the projection rule's weights stay a `dynamics.LowRank`.
    """
    memory, resistance = require_quadratic(memory, "a circuit"), as_float(resistance)
    if resistance.ndim:
        raise ValueError(f"resistance must be one number, got shape {resistance.shape}")
    if gain is None:
        patterns = memory.stored.spins.reshape(-1, *memory.shape)
        margins = patterns * field(memory, patterns)
        gain = jnp.clip(_DRIVE / jnp.where(margins > 0, margins, jnp.inf).min(), *_GAINS)
    elif not callable(gain):
        require(as_float(gain), lambda gain: gain > 0, "gain must be positive")
    weights: Any
    if isinstance(memory, Factored) and memory.size > _LARGEST_MATRIX:
        rows, strength = memory._rows(), memory._unit / resistance
        weights = dynamics.LowRank(rows.T, strength, -strength * jnp.sum(rows**2, axis=1))
    else:
        weights = memory.weights / resistance
    net = dynamics.Network(weights, 0.0, resistance, capacitance, gain)
    net.check()
    return net


def recall_circuit(memory: Memory, probes: Any, *, gain: Any = None) -> Recall:
    """Recall by letting `to_network(memory)` settle from voltages of ±1 / gain, and reading their signs.

    `converged` says that the circuit rests at a stable equilibrium, and `steps` counts the solver's steps.
    """
    net = to_network(memory, gain=gain)
    binary, batch = memory.stored.states(probes, "probes")
    return as_given(_settle(memory, net, binary.spins, binary.valid), memory, binary, batch)


@eqx.filter_jit
def _settle(memory: Memory, net: dynamics.Network, probes: Array, valid: Array) -> Recall:
    rows = memory._rows()

    def one(probe: Array, valid: Array) -> Recall:
        run = dynamics.settle(net, probe / dynamics.value_at(net.gain, 0.0))
        spins = jnp.where(run.v > 0, 1, -1).astype(rows.dtype)
        return describe(
            memory,
            rows,
            probe,
            spins,
            memory._summary(rows, spins),
            run.ok & valid,
            jnp.bool_(False),
            run.steps,
        )

    return in_batches(one, (probes, valid), 16 * memory.size)
