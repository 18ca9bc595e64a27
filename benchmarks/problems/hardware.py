"""Circuits for the hardware benchmarks: a dense network, a sparse one, and one of each imperfection."""

from collections.abc import Iterator

import jax
import numpy as np
import scipy.sparse

from jaxneuro import dynamics, hardware

DURATION = 1e-4
"""Ten of the nodes' time constants."""


def dense_circuit(neurons: int, seed: int = 0) -> tuple[hardware.Circuit, np.ndarray]:
    """A fully connected symmetric network with Gaussian weights on ±5 V, and its initial voltages."""
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.normal(size=(neurons, neurons)), 1) / neurons**0.5
    net = dynamics.Network(1e-4 * (weights + weights.T), 1e-5 * rng.normal(size=neurons), 1e4, 1e-9, gain=2.0)
    circuit = hardware.build(net, supply=5.0)
    return circuit, 0.3 * float(circuit.volt_scale) * rng.normal(size=neurons)


def sparse_circuit(neurons: int) -> tuple[hardware.Circuit, np.ndarray]:
    """The same with about ten synapses for each neuron."""
    rng = np.random.default_rng(0)
    half = scipy.sparse.coo_array(
        (rng.normal(size=5 * neurons), rng.integers(neurons, size=(2, 5 * neurons))), (neurons, neurons)
    )
    circuit = hardware.build(dynamics.Network(3e-5 * (half + half.T), 0, 1e4, 1e-9, gain=2.0), supply=5.0)
    return circuit, 0.1 * rng.normal(size=neurons)


def imperfect(c: hardware.Circuit) -> Iterator[hardware.Circuit]:
    """The circuit with each of twelve imperfections in turn."""
    key, volts = jax.random.key(0), np.linspace(-2, 2, 41)
    yield hardware.tolerance(key, c, 0.05)
    yield hardware.mismatch(key, c, 0.05)
    yield hardware.e_series(c, 12)
    yield hardware.memristors(c, 8, 50)
    yield hardware.faults(key, c, open=0.03, stuck=0.03)
    yield hardware.drift(c, 86400)
    yield hardware.random_offset(key, c, 0.02)
    yield hardware.bandwidth(c, 1e5)
    yield hardware.slew(c, 3e5)
    yield hardware.output_resistance(c, 1e3)
    yield hardware.transfer_curve(c, volts, 3.2 * np.arctan(c.gain[0] * volts) + 0.1 * volts**2)
    yield hardware.wire_resistance(c, 20.0)
