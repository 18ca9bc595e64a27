"""Synapses made of measured memory devices.

Each model gives a device's error as a function of its target, as a share of the largest conductance. That
is the largest synapse of its crossbar, so the errors keep their proportion whatever the resistances.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, positive_or, require
from jaxneuro.hardware._circuit import Circuit, check, not_negative

_PCM_ERROR, _PCM_LARGEST = np.array([-1.1731, 1.9650, 0.2635]), 25.0  # µS
_PCM_FIRST_READ, _PCM_PULSE = 20.0, 250e-9  # seconds

_RRAM_AGES = np.array([1.0, 86_400, 172_800])
_RRAM_ERRORS = np.array(
    [
        [-16.815, 45.393, -43.853, 16.030, 0.348],
        [-16.458, 47.095, -50.773, 22.086, 0.701],
        [-11.934, 37.062, -43.507, 20.274, 0.782],
    ]
)
_RRAM_LARGEST = 40.0  # µS


def phase_change(key: PRNGKeyArray, circuit: Circuit, age: Any = 0.0) -> Circuit:
    """Synapses of IBM's phase-change devices, `age` seconds after their first reading, 20 s from programming.

    Each has a programming error, its own exponent of drift, and the 1/f noise of one reading. Nothing makes
    up for the drift.

    References: Nandakumar and others, "Phase-change memory models for deep learning training and inference",
    2019; Joshi and others, "Accurate deep neural network inference using computational phase-change memory",
    2020. The coefficients are those that IBM's aihwkit documents.
    """
    check(circuit)
    return circuit.replace(**_phase_changed(key, circuit, not_negative(age, "age") + _PCM_FIRST_READ))


@jax.jit
def _phase_changed(key: PRNGKeyArray, circuit: Circuit, seconds: Array) -> dict[str, Array]:
    targets, largest = _targets(circuit)
    programming, drifting, reading = jax.random.normal(key, (3, *targets.shape), targets.dtype)
    logs = jnp.log(positive_or(targets, 1))
    exponents = jnp.clip(0.0244 - 0.0155 * logs, 0.049, 0.1) + drifting * jnp.clip(
        -0.0059 - 0.0125 * logs, 0.008, 0.045
    )
    noise = jnp.minimum(0.0088 * jnp.exp(-0.65 * logs), 0.2) * jnp.sqrt(
        jnp.log((seconds / _PCM_PULSE + 1) / 2)
    )
    programmed = jnp.maximum(
        targets + programming * jnp.polyval(as_float(_PCM_ERROR), targets) / _PCM_LARGEST, 0
    )
    return _synapses(
        targets, programmed * (seconds / _PCM_FIRST_READ) ** -exponents * (1 + noise * reading), largest
    )


def rram(key: PRNGKeyArray, circuit: Circuit, age: Any = 1.0) -> Circuit:
    """Synapses of the NeuRRAM chip's resistive devices, whose scatter grows as they relax.

    It was measured 1 s, a day and two days after programming. Between, it follows the log of `age`.

    Reference: Wan and others, "A compute-in-memory chip based on resistive random-access memory", 2022. The
    coefficients are aihwkit's fits to its figures.
    """
    check(circuit)
    require(
        age := as_float(age), lambda t: (t >= 1) & (t <= _RRAM_AGES[-1]), "age must be from 1 s to two days"
    )
    return circuit.replace(**_relaxed(key, circuit, age))


@jax.jit
def _relaxed(key: PRNGKeyArray, circuit: Circuit, age: Array) -> dict[str, Array]:
    targets, largest = _targets(circuit)
    errors = jnp.stack([jnp.interp(jnp.log(age), np.log(_RRAM_AGES), column) for column in _RRAM_ERRORS.T])
    deviations = jnp.polyval(errors.astype(targets.dtype), targets) / _RRAM_LARGEST
    return _synapses(
        targets, targets + deviations * jax.random.normal(key, targets.shape, targets.dtype), largest
    )


def _targets(circuit: Circuit) -> tuple[Array, Array]:
    largest = positive_or(circuit.wiring.largest(jnp.maximum(circuit.normal, circuit.inverted)), 1)[None]
    return jnp.stack([circuit.normal, circuit.inverted]) / largest, largest


def _synapses(targets: Array, shares: Array, largest: Array) -> dict[str, Array]:
    """An absent device stays absent."""
    normal, inverted = jnp.where(targets > 0, jnp.maximum(shares, 0), 0) * largest
    return {"normal": normal, "inverted": inverted}
