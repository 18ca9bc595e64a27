"""A memory as an RC network."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import as_float, jit, positive_or, require
from jaxneuro.memory._measure import margins
from jaxneuro.memory._models import Factored, Memory, require_pairwise
from jaxneuro.memory._patterns import States, in_batches, read_states, unless_spoilt
from jaxneuro.memory._recall import Chain, Recall, describe, widened
from jaxneuro.memory._rules import RULES

if TYPE_CHECKING:  # its solvers take a second to import, and only circuits need them
    from jaxneuro import dynamics

_LARGEST_MATRIX = 1024
_DRIVE = 4.0  # gain × voltage at the weakest stored bit; tanh(4) = 0.9993
_GAINS = (4.0, 100.0)


@jax.jit
def _saturating_gain(memory: Memory) -> Array:
    fields = margins(memory)  # those of a rule are near 1
    unit = 1.0 if memory.rule in RULES else positive_or(jnp.abs(fields).mean(), 1)
    return jnp.clip(_DRIVE * unit / jnp.where(fields > 0, fields, jnp.inf).min(), *_GAINS) / unit


def to_network(
    memory: Memory, *, gain: Any = None, resistance: Any = 1.0, capacitance: Any = 1.0
) -> "dynamics.Network":
    """The circuit R C dv/dt = W tanh(gain · v) − v of a memory with pairwise weights W.

    A neuron is on when its voltage is positive, and rests near its field, about ±1 V. Neurons are the
    flattened pixels. The default `gain`, between 4 and 100, saturates the weakest stable bit of the stored
    patterns; for weights of your own, those bounds are divided by the mean size of the patterns' fields.
    Above 1,024 neurons, Hebb's and the projection rule's weights stay a `dynamics.LowRank`.
    """
    from jaxneuro import dynamics

    memory, resistance = require_pairwise(memory, "a circuit"), as_float(resistance)
    if resistance.ndim:
        raise ValueError(f"resistance must be one number, got shape {resistance.shape}")
    if gain is None:
        gain = _saturating_gain(memory)
    elif not callable(gain):
        require(as_float(gain), lambda gain: gain > 0, "gain must be positive")
    weights: Any
    if isinstance(memory, Factored) and memory.size > _LARGEST_MATRIX:
        rows, strength = memory._wiring().rows, unless_spoilt(memory.stored.spins, memory._unit) / resistance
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
    states = read_states(memory.stored, probes, "probes")
    return widened(_settle(memory, net, states), states)


@jit
def _settle(memory: Memory, net: "dynamics.Network", states: States) -> Recall:
    from jaxneuro import dynamics

    wiring = memory._wiring()

    def settle(probe: Array) -> Chain:
        run = dynamics.settle(net, probe / dynamics.value_at(net.gain, 0.0))
        spins = jnp.where(run.v > 0, 1, -1).astype(jnp.int8)
        return Chain(spins, memory._state(wiring, spins).summary, run.steps, run.ok, jnp.bool_(False))

    return describe(memory, states, in_batches(settle, 16 * memory.size, states.spins))
