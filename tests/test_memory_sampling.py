"""`memory.sample`, against every state's Boltzmann weight and every order of updates."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxneuro import memory

KEY = jax.random.key(0)
SIZE, CHAINS = 300, 40  # two tiles and a part of one
STARTS = np.random.default_rng(0).choice(np.int8([-1, 1]), (CHAINS, SIZE))
STATES = np.array(list(itertools.product([-1, 1], repeat=4)))


def run(weights, temperature=1.5, passes=15):
    mem = memory.from_weights(weights, STARTS[:1])
    return memory.sample(KEY, mem, STARTS, temperature=temperature, max_steps=passes)


traced = jax.jit(run, static_argnames="passes")


def assert_drawn_from(chances, states):
    counts, possible = np.bincount((states > 0) @ [8, 4, 2, 1], minlength=16), chances > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], len(states) * chances[possible]).pvalue > 0.001


def boltzmann(weights, temperature):
    return special.softmax(np.einsum("si,ij,sj->s", STATES, weights, STATES) / (2 * temperature))


def test_a_sparse_graph_is_sampled_exactly_whether_its_weights_are_traced_or_not():
    """Many scattered copies of a frustrated triangle with a tail, and with weights on the diagonal."""
    small = np.array([[2, 1, 0.7, 0], [1, -3, -0.8, 0], [0.7, -0.8, 0.5, 1.2], [0, 0, 1.2, 40]])
    places = np.random.default_rng(1).permutation(SIZE)
    weights = np.zeros((SIZE, SIZE), np.float32)
    weights[np.ix_(places, places)] = np.kron(np.eye(SIZE // 4), small)
    result = run(weights)
    assert_drawn_from(boltzmann(small, 1.5), np.asarray(result.state)[:, places].reshape(-1, 4))
    assert np.array_equal(traced(weights).state, result.state) and (np.asarray(result.steps) == 15).all()


def test_a_restricted_machine_takes_the_steps_of_block_gibbs():
    """Whole weights and an odd count of them leave no tie, so a trace of heat changes nothing."""
    couplings = np.random.default_rng(2).choice(np.float32([-1, 1]), (199, 101))
    weights = np.pad(couplings, ((0, 101), (199, 0)))
    weights, hidden = weights + weights.T, STARTS[:, 199:]
    for _ in range(15):
        visible = np.sign(hidden @ couplings.T)
        hidden = np.sign(visible @ couplings)
    for sampler in run, traced:
        result = sampler(weights, 1e-3)
        assert np.array_equal(result.state, np.hstack([visible, hidden]))
        np.testing.assert_allclose(result.energy, -np.sum(visible @ couplings * hidden, axis=1))
    assert np.array_equal(run(weights, 9.0).state, traced(weights, 9.0).state)


def test_new_weights_on_the_same_graph_are_the_ones_sampled():
    pairs = np.kron(np.eye(SIZE // 2), [[0, 1], [1, 0]]).astype(np.float32)
    for sign in 1, -1:
        states = np.asarray(run(sign * pairs, 1e-3).state)
        assert np.array_equal(states, np.repeat(STARTS[:, 1::2], 2, axis=1) * np.tile([sign, 1], SIZE // 2))


def test_weights_between_all_neurons_are_sampled_in_turn_and_a_traced_zero_is_cold():
    weights = np.random.default_rng(3).choice(np.float32([-1, 1]), (SIZE, SIZE))
    np.fill_diagonal(weights, 0)
    states = STARTS.astype(np.float32)
    for neuron in 15 * list(range(SIZE)):
        states[:, neuron] = np.sign(states @ weights[neuron])
    assert np.array_equal(traced(weights, 1e-3).state, states)
    cold = jax.device_get(traced(1 - np.eye(SIZE, dtype=np.float32), 0.0))
    assert cold.converged.all() and cold.steps.max() < 4 and (abs(cold.state.sum(axis=1)) == SIZE).all()


@pytest.mark.parametrize("whole_matrix", [False, True])
def test_clamped_neurons_give_the_conditional_distribution(whole_matrix):
    mem = memory.store([[1, 1, -1, 1], [1, -1, -1, 1], [-1, 1, 1, 1]], "hebb")
    weights = np.array(mem.weights, float)
    if whole_matrix:
        weights[0, 3] = weights[3, 0] = 0  # the first and the last neuron then share a colour
        mem = memory.from_weights(weights, mem.patterns)
    options = {"temperature": 1.5, "max_steps": 12, "known": [0, 0, 1, 0], "trajectory": True}
    result = jax.device_get(memory.sample(KEY, mem, np.ones((3000, 4), int), **options))
    chances = boltzmann(weights, 1.5) * (STATES[:, 2] > 0)
    assert_drawn_from(chances / chances.sum(), result.state)
    assert_drawn_from(chances / chances.sum(), result.trajectory[:, 8])


def test_a_polynomial_memory_is_sampled_by_its_boltzmann_weights():
    """One pattern in eight neurons, of which half are clamped to it, is few enough for leaps."""
    pattern = np.array([1, 1, -1, 1, 1, 1, 1, 1])
    energies = -8 / 3 * ((STATES @ pattern[:4] + 4) / 8) ** 3
    options = {"temperature": 1.5, "max_steps": 20, "known": np.arange(8) >= 4}
    result = memory.sample(KEY, memory.store([pattern], "polynomial"), np.ones((3000, 8), int), **options)
    assert_drawn_from(special.softmax(-energies / 1.5), np.asarray(result.state)[:, :4])


@pytest.mark.parametrize("rule", ["hebb", "storkey", "exponential"])
def test_each_probe_has_a_uniformly_random_order_of_its_own(rule):
    patterns = [[1, 1, 1, 1], [-1, -1, -1, -1], [1, 1, -1, 1]]
    mem, probe = memory.store(patterns[: 3 if rule == "exponential" else 1], rule), np.array([1, -1, 1, -1])
    fields, chances = np.asarray(memory.field(mem, STATES)), np.zeros(16)
    for order in itertools.permutations(range(4)):
        x = probe.copy()
        for i in order:
            x[i] = np.sign(fields[(x > 0) @ [8, 4, 2, 1], i]) or x[i]
        chances[(x > 0) @ [8, 4, 2, 1]] += 1 / 24
    assert chances.max() < 0.9
    assert_drawn_from(chances, memory.sample(KEY, mem, np.tile(probe, (3000, 1)), max_steps=1).state)


def test_retrieval_ends_at_temperature_1_and_mixtures_at_046():
    patterns = np.repeat(np.int8(list(itertools.product([-1, 1], repeat=3))).T, 1000, axis=1)
    mem, probes = memory.store(patterns, "hebb"), [patterns[0], np.sign(patterns.sum(axis=0))]
    overlaps = {
        t: np.asarray(memory.sample(KEY, mem, probes, temperature=t, synchronous=True).overlaps)
        for t in (0.4, 0.52, 0.8, 1.2)
    }
    assert overlaps[0.4][1].min() > 0.4 and overlaps[0.52][1].max() > 0.9
    assert abs(overlaps[0.8][0, 0] - 0.7104) < 0.04  # m = tanh(m / T)
    assert abs(overlaps[1.2]).max() < 0.1
