"""Runs that fail or do not settle, and what is built on them."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware

KEY = jax.random.key(0)
V0 = np.array([0.1, 0.0])


def flip_flop(gain=3.0, time_constant=1e-5):
    net = dynamics.Network([[0, -1], [-1, 0]], gain=gain)
    return hardware.build(net, supply=5.0, resistance=(1e4, 1e7), time_constant=time_constant)


@pytest.mark.parametrize("gain", [1.05, 3.0, 1e4])
@pytest.mark.parametrize("start", [0.0, 0.1])
def test_a_flip_flop_balanced_between_its_states_has_not_settled(gain, start):
    report = hardware.report(flip_flop(gain), np.full(2, start))
    assert not report.settled and np.isnan([report.settling_time, report.energy]).all()


@pytest.mark.parametrize("duration", [0, 1e-12, 1e-9, 1e-7])
def test_a_run_too_short_to_move_has_not_settled(duration):
    for gain in 0.5, 3.0:
        report = hardware.report(flip_flop(gain), [1.0, -1.0], duration)
        assert report.ok and not report.settled and np.isnan(report.settling_time)


def test_a_run_that_starts_at_a_stable_state_settles_at_once():
    integrators = hardware.build(dynamics.Network(np.zeros((2, 2)), resistance=np.inf))
    held = hardware.report(flip_flop(), V0).v
    for circuit, v0 in (flip_flop(), held), (flip_flop(0.5), np.zeros(2)), (integrators, V0):
        report = hardware.report(circuit, v0, 1e-9)
        assert report.settled and report.settling_time == 0


@given(st.integers(0, 2**16), st.integers(-9, 0), st.floats(-0.5, 5))
def test_rest_at_the_origin_is_settled_where_numpys_eigenvalues_say(seed, seconds, speed):
    weights = 1.5 * np.random.default_rng(seed).normal(size=(2, 2))
    jacobian = np.block([[-np.eye(2), weights], [10**speed * np.eye(2), -(10**speed) * np.eye(2)]])
    growth = np.linalg.eigvals(jacobian).real.max()
    circuit = hardware.build(dynamics.Network(weights), supply=5.0, time_constant=10.0**seconds)
    circuit = hardware.bandwidth(circuit, 10 ** (speed - seconds) / (2 * np.pi))
    settled = hardware.report(circuit, np.zeros(2), 10.0 ** (seconds - 6)).settled
    assert settled == (growth < 0) or abs(growth) < 0.01
