import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import _random, memory, restarts

NEURONS = 71  # a block and a part of one; odd, so that Hebb's fields are often zero
SEEDS = st.integers(0, 2**32)


def spins(seed, *shape):
    return np.random.default_rng(seed).choice([-1, 1], shape)


def plain_loop(field, probe, order, zero="keep", free=None):
    """The states after each pass, by the definition."""
    states = [probe]
    while len(states) == 1 or (states[-1] != states[-2]).any():
        x = states[-1].copy()
        for i in order:
            if free is None or free[i]:
                x[i] = np.sign(field(x, i)) or (x[i] if zero == "keep" else 1)
        states.append(x)
    return states[:-1]


def hebb_sums(patterns):
    return patterns.T @ patterns - len(patterns) * np.eye(patterns.shape[1], dtype=int)


@pytest.mark.parametrize(("zero", "whole_matrix"), [("keep", False), ("plus", True)])
@given(SEEDS)
def test_recall_is_the_plain_loop(zero, whole_matrix, seed):
    patterns, probes = np.split(spins(seed, 16, NEURONS), [12])
    sums, order = hebb_sums(patterns), np.random.default_rng(seed).permutation(NEURONS)
    mem = memory.from_weights(sums / NEURONS, patterns) if whole_matrix else memory.store(patterns, "hebb")
    result = memory.recall(mem, probes, zero=zero, order=order if zero == "plus" else None, trajectory=True)
    result = jax.device_get(result)
    for k, probe in enumerate(probes):
        states = plain_loop(
            lambda x, i: sums[i] @ x, probe, order if zero == "plus" else range(NEURONS), zero
        )
        assert result.converged[k] and result.steps[k] == len(states) - 1
        assert np.array_equal(result.trajectory[k, : len(states)], states)
        assert (result.trajectory[k, len(states) :] == result.state[k]).all()
        energies = [-x @ sums @ x / (2 * NEURONS) for x in states]
        np.testing.assert_allclose(result.energies[k, : len(states)], energies, atol=1e-4)
        assert (np.diff(energies) <= 0).all()
        distances = (patterns != states[-1]).sum(axis=1)
        assert (result.nearest[k], result.distance[k]) == (distances.argmin(), distances.min())
        assert result.probe_distance[k] == (patterns[distances.argmin()] != probe).sum()


@pytest.mark.parametrize(
    ("rule", "options", "energy"),
    [
        ("polynomial", {"degree": 2}, lambda m: -np.sum(m**2) / (2 * 15)),
        ("polynomial", {"degree": 5}, lambda m: -np.sum(m**5) / (5 * 15**4)),
        ("exponential", {}, lambda m: -scipy.special.logsumexp(m)),
        ("exponential", {"sharp": True}, lambda m: -m.max()),
    ],
)
def test_dense_memories_descend_their_energies(rule, options, energy):
    patterns, probes = np.split(spins(1, 30, 15), [10])
    mem, turned = memory.store(patterns, rule, **options), np.eye(15, dtype=bool)

    def field(x, i):
        off, on = (energy(patterns @ np.where(turned[i], value, x)) for value in (-1, 1))
        return round((off - on) / 2, 12)

    expected = [[field(x, i) for i in range(15)] for x in probes]
    np.testing.assert_allclose(memory.field(mem, probes), expected, atol=1e-5)
    result = memory.recall(mem, probes)
    assert np.array_equal(result.state, [plain_loop(field, probe, range(15))[-1] for probe in probes])
    for probe in probes if rule == "exponential" else []:  # a lone probe's pass ends once a pattern has won
        assert np.array_equal(
            memory.recall(mem, [probe] * 20).state[0], plain_loop(field, probe, range(15))[-1]
        )
    np.testing.assert_allclose(result.energy, [energy(patterns @ x) for x in result.state], rtol=1e-5)


@pytest.mark.parametrize(("degree", "shuffled"), [(3, False), (12, False), (3, True)])
def test_a_polynomial_memory_of_few_patterns_leaps_as_the_plain_loop_steps(degree, shuffled):
    """From near a pattern a window's flips are taken together, and from noise nearly one by one."""
    patterns, key, rng = spins(9, 8, NEURONS), jax.random.key(0), np.random.default_rng(9)
    probes = patterns[np.arange(24) % 8] * np.where(
        rng.random((24, NEURONS)) < np.arange(24)[:, None] / 40, -1, 1
    )
    mem = memory.store(patterns, "polynomial", degree=degree)

    def field(x, i):
        others = (patterns @ x - patterns[:, i] * x[i]).tolist()
        return sum(
            bit * ((m + 1) ** degree - (m - 1) ** degree)
            for m, bit in zip(others, patterns[:, i].tolist(), strict=True)
        )

    def order(k):
        return _random.shuffled(jax.random.fold_in(key, k), 0, NEURONS, np.arange(NEURONS))

    orders = np.asarray(jax.jit(jax.vmap(order))(np.arange(24))) if shuffled else [range(NEURONS)] * 24
    result = (partial(memory.sample, key) if shuffled else memory.recall)(mem, probes, max_steps=1)
    for found, probe, own in zip(np.asarray(result.state), probes, orders, strict=True):
        assert np.array_equal(found, plain_loop(lambda x, i: float(field(x, i)), probe, own)[:2][-1])


def test_projection_ties_are_ties_in_double_precision_too(x64):
    patterns = np.array([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, -1]])
    probes = np.array(list(itertools.product([-1, 1], repeat=7)))
    sums = np.pad(1 - np.eye(6), (0, 1))
    result = memory.recall(memory.store(patterns, "projection"), probes)
    assert np.array_equal(
        result.state, [plain_loop(lambda x, i: sums[i] @ x, p, range(7))[-1] for p in probes]
    )


def test_the_result_tells_the_outcomes_apart():
    patterns = spins(2, 3, NEURONS)
    mem, mixture = memory.store(patterns, "hebb"), np.sign(patterns.sum(axis=0))
    result = memory.recall(mem, [patterns[1], -patterns[2], mixture, spins(3, NEURONS)], max_steps=0)
    result = jax.device_get(result)
    flags = [result.stored, result.inverse, result.spurious, result.out_of_steps]
    assert np.array_equal(flags, np.eye(4))
    np.testing.assert_allclose(memory.energy(mem, mixture), result.energy[2])
    swap = jax.device_get(memory.recall(memory.store([[1, 1]], "hebb"), [[1, -1], [1, 1]], synchronous=True))
    assert swap.cycled.tolist() == [True, False] and swap.converged.tolist() == [False, True]
    assert swap.steps.tolist() == [2, 0] and not swap.out_of_steps.any()


@pytest.mark.parametrize(
    ("dtype", "off"),
    [(bool, 0), ("uint8", 0), ("int64", 0), ("float16", -1), ("longdouble", -1)],
)
def test_patterns_come_back_as_given(dtype, off):
    patterns = np.maximum(spins(4, 2, 5, 6), off).astype(dtype)
    probes = patterns[None].copy()
    probes[..., 0, :2] = 1
    before, mem = probes.copy(), memory.store(patterns, "hebb")
    state = memory.recall(mem, probes, synchronous=True).state
    assert np.array_equal(state, patterns[None]) and state.dtype == mem.patterns.dtype == patterns.dtype
    assert np.array_equal(probes, before)
    assert set(np.unique(memory.recall(mem, np.ones_like(probes), synchronous=True).state)) == {off, 1}
    if dtype == "int64":  # the probe's coding counts, and not the memory's
        assert np.array_equal(memory.recall(mem, 2 * probes - 1, synchronous=True).state, 2 * state - 1)


def test_known_pixels_are_clamped_and_the_rest_ignored():
    patterns = spins(5, 3, NEURONS)
    known = np.arange(NEURONS) < 25
    probes = np.where(known, patterns, np.nan)
    probes[0, 0] *= -1
    result = jax.device_get(memory.recall(memory.store(patterns, "hebb"), probes, known=known))
    assert result.converged.all() and result.distance.tolist() == result.probe_distance.tolist() == [1, 0, 0]
    assert np.array_equal(result.state[:, known], probes[:, known])


def test_probes_that_queue_for_slots_end_as_they_do_alone_under_jit_and_vmap():
    patterns, probes = np.split(np.float32(spins(6, 304, NEURONS) > 0), [4])
    run = partial(memory.recall, memory.store(patterns, "projection"), max_steps=2, trajectory=True)
    queued = jax.device_get(run(probes))
    probes[0, 0] = np.nan
    alone = jax.device_get(jax.jit(jax.vmap(run))(probes))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[1:], b[1:], atol=1e-4), alone, queued)
    assert (
        queued.out_of_steps.any()
        and queued.converged.any()
        and not alone.converged[0]
        and alone.steps[0] == 0
    )


def test_an_accelerator_recalls_alike_and_takes_all_probes_at_once(monkeypatch):
    patterns, probes = np.split(spins(8, 420, 1100), [120])
    mem, key = memory.store(patterns, "hebb"), jax.random.key(0)

    def run(probes):
        return memory.recall(mem, probes, max_steps=3), memory.sample(key, mem, probes[:3], max_steps=2)

    expected = jax.device_get(run(probes))
    monkeypatch.setattr(restarts.Device, "present", lambda: restarts.Device("gpu", 8e10))
    with jax.default_device(jax.devices()[0]):  # which JAX traces anew for
        jax.tree.map(np.testing.assert_allclose, run(probes), expected)
        assert "f32[300,1024]" in str(jax.make_jaxpr(run)(probes))


def test_the_energy_of_a_result_has_the_hebbian_gradient():
    probes, weights = spins(7, 3, 5), np.random.default_rng(7).normal(size=(5, 5)).astype("f4")

    def total(weights):
        result = memory.recall(memory.from_weights(weights, probes), probes, synchronous=True, max_steps=2)
        return result.energy.sum(), result.state

    gradient, states = jax.device_get(jax.jit(jax.grad(total, has_aux=True))(weights))
    np.testing.assert_allclose(gradient, -states.T @ states / 2)


@pytest.mark.parametrize(
    ("probe", "options", "message"),
    [
        ([1, 1], {}, r"shape \(3,\)"),
        (1, {}, "shape"),
        ([1, 2, 1], {}, "got 2"),
        ([1, 0, -1], {}, "mixture"),
        ([1, 1, 1], {"zero": "minus"}, "zero must"),
        ([1, 1, 1], {"synchronous": "no"}, "True or False"),
        ([1, 1, 1], {"order": [0, 0, 1]}, "once"),
        ([1, 1, 1], {"known": [True]}, "known must"),
        ([1, 1, 1], {"max_steps": -1}, "max_steps"),
        ([1, 1, 1], {"max_steps": 10**9, "trajectory": True}, "past the limit"),
    ],
)
def test_bad_probes_are_refused(probe, options, message):
    with pytest.raises(ValueError, match=message):
        memory.recall(memory.store([[1, 1, -1]], "hebb"), probe, **options)


def test_traced_input_that_would_have_been_refused_gives_no_answer():
    good = np.float32([[1, 1, 1, -1, -1, -1], [1, -1, 1, -1, 1, -1]])
    bad = np.where(np.arange(6) == 2, 0.5, good)

    @jax.jit
    def answered(patterns, probes, order, temperature):
        memories = [memory.store(patterns, rule) for rule in memory.RULES if rule != "perceptron"]
        memories += [memory.add(memory.store(good, rule), patterns[0]) for rule in ("hebb", "storkey")]
        memories += [memory.store(patterns, "exponential", sharp=True)]
        memories += [memory.from_weights(jnp.where(patterns[0, 2] == 1, 0, jnp.nan) * np.eye(6), good)]
        measures = [measure(mem, probes) for mem in memories for measure in (memory.field, memory.energy)]
        measures += [memory.replay(memory.store_sequence(patterns), probes, 1).overlap]
        noisy = memory.corrupt(jax.random.key(0), probes, flips=0)
        return (
            jnp.stack([jnp.isfinite(values).all() for values in measures]),
            jnp.stack([memory.recall(mem, noisy, synchronous=True).converged for mem in memories]),
            memory.recall(memories[0], probes, order=order).converged,
            memory.sample(jax.random.key(0), memories[0], probes, temperature=temperature).converged,
        )

    order = np.arange(6)
    assert all(flags.all() for flags in answered(good, good, order, 0.0))
    for patterns, probes in (bad, good), (good, bad):
        assert not any(flags.any() for flags in answered(patterns, probes, order, 0.0))
    for wrong, temperature in (order // 2, -1.0), (order - 1, np.nan), (order + 1, np.inf):
        assert not np.any(answered(good, good, wrong, temperature)[2:])


def test_weights_of_any_size_recall_alike_in_turn_and_as_a_circuit():
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1, 1], (3, 40))
    weights, probes = (
        np.asarray(memory.store(patterns).weights),
        np.where(np.arange(40) < 4, -patterns, patterns),
    )
    for unit in 1e-12, 1e-4, 1e6:
        result = memory.recall_circuit(memory.from_weights(unit * weights, patterns), probes)
        assert result.converged.all() and np.array_equal(result.state, patterns)
    uneven = memory.from_weights(10.0 ** rng.uniform(-15, 15, (40, 1)) * weights, patterns)
    assert np.array_equal(memory.recall(uneven, probes).state, patterns)
