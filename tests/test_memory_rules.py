import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import dynamics, io, memory

EXAMPLES = Path(__file__).parent.parent / "examples"


def spins(seed, *shape):
    return np.random.default_rng(seed).choice(np.int8([-1, 1]), shape)


def hollow(matrix):
    return matrix - np.diag(np.diag(matrix))


def vowels(letters):
    return np.stack([io.read_bitmap(EXAMPLES / "vowels" / f"{letter}.txt").ink for letter in letters])


def test_the_hand_worked_matrices():
    three = memory.store([[-1, -1, 1], [1, 1, 1]], "hebb")
    np.testing.assert_allclose(3 * three.weights, [[0, 2, 0], [2, 0, 0], [0, 0, 0]], rtol=1e-6)
    pattern = np.array([1, 1, 1, -1])
    four = memory.store([pattern, -pattern], "hebb")
    assert np.array_equal(4 * four.weights, 2 * hollow(np.outer(pattern, pattern)))
    assert (4 * memory.field(four, pattern)).tolist() == [6, 6, 6, -6]
    result = jax.device_get(
        memory.recall(four, [pattern, *(pattern * (1 - 2 * np.eye(4, dtype=int)))], max_steps=1)
    )
    assert (result.state == pattern).all() and result.converged.all()
    assert result.steps.tolist() == [0, 1, 1, 1, 1]


def test_small_integer_types_do_not_overflow():
    assert memory.store(np.ones((300, 2), np.int8), "hebb").weights[0, 1] == 150


@pytest.mark.parametrize(("count", "size"), [(19, 40), (203, 9)])
def test_storkey_follows_its_definition(count, size):
    patterns, w = spins(0, count, size).astype(float), np.zeros((size, size))
    others = np.einsum("ik,jk->ijk", 1 - np.eye(size), 1 - np.eye(size))
    for x in patterns:
        h = np.einsum("ijk,ik,k->ij", others, w, x)
        w = hollow(w + (np.outer(x, x) - x[:, None] * h.T - h * x[None]) / size)
    np.testing.assert_allclose(memory.store(patterns, "storkey").weights, w, atol=1e-5 * abs(w).max())


@pytest.mark.parametrize("count", [5, 30])
def test_projection_of_repeated_and_dependent_patterns(count):
    a, b, c = spins(1, 3, 25)
    b[:8] = a[:8]
    c[8:] = a[8:]
    patterns = np.tile([a, b, c, b + c - a, -a], (count // 5, 1))
    mem = memory.store(patterns > 0, "projection")
    np.testing.assert_allclose(mem.weights, hollow(np.linalg.pinv(patterns, rtol=1e-9) @ patterns), atol=1e-6)
    assert np.all(memory.stable(mem))


@pytest.mark.parametrize("count", [5, 24])
@given(st.integers(0, 2**32), st.sampled_from([0.02, 0.1, 0.5]))
def test_every_stored_pattern_is_a_fixed_point_by_default_and_by_projection(count, seed, unlike):
    patterns = np.random.default_rng(seed).random((count, 25)) < unlike  # with copies and near copies
    projected = memory.store(patterns, "projection")
    assert np.all(memory.stable(memory.store(patterns))) and np.all(memory.stable(projected))
    signs = 2.0 * patterns - 1
    np.testing.assert_allclose(projected.weights, hollow(np.linalg.pinv(signs, rtol=1e-9) @ signs), atol=1e-4)
    if count < 12:  # a synapse that is only rounding would need a resistor that cannot be built
        assert not np.asarray(projected.weights)[
            np.abs(np.linalg.pinv(signs, rtol=1e-9) @ signs) < 1e-12
        ].any()


@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.03, 0.04, 0.06, 0.2, 0.5]))
def test_projection_is_as_accurate_for_any_likeness_of_the_patterns(seed, unlike):
    """The Gram matrices' condition numbers lie on both sides of that which Cholesky's method can bear."""
    patterns = np.where(np.random.default_rng(seed).random((100, 200)) < unlike, -1.0, 1.0)
    mem, projector = memory.store(patterns, "projection"), np.linalg.pinv(patterns, rtol=1e-9) @ patterns
    rounding = 200 * np.finfo(np.float32).epsneg  # of a sum over the neurons, in any order
    np.testing.assert_allclose(memory.field(mem, patterns), patterns @ hollow(projector), atol=rounding)


@pytest.mark.parametrize("patterns", [vowels("AEIOU").reshape(5, 25), spins(0, 40, 25) > 0])
def test_the_default_mends_any_one_bit_of_few_patterns_or_of_many(patterns, tmp_path):
    io.save(tmp_path / "memory", memory.add(memory.store(patterns[:-1]), patterns[-1]))
    mem = io.load(tmp_path / "memory")
    assert jax.tree.structure(mem) == jax.tree.structure(memory.store(patterns))
    result = jax.device_get(memory.recall(mem, patterns[:, None] ^ np.eye(25, dtype=bool)))
    assert (result.state == patterns[:, None]).all() and (result.probe_distance == 1).all()


def test_the_projection_rule_and_its_gradient_export():
    def total(patterns):
        net = memory.to_network(memory.store(patterns, "projection"), resistance=patterns[0, 0] ** 2)
        return net.weights.sum() + memory.store_sequence(patterns, "projection").weights.sum()

    export = jax.export.export(jax.jit(jax.value_and_grad(total)), platforms=["cuda", "tpu"])
    assert "callback" not in export(np.ones((2, 4), "f")).mlir_module()


def test_large_images_that_differ_by_a_pixel_or_two_stay_apart():
    patterns = np.repeat(spins(2, 1, 300, 300), 3, axis=0)
    patterns[1, 0, 0] *= -1
    patterns[2, 5, :3] *= -1
    probes = patterns.copy()
    probes[:, 100:130] *= -1
    mem = jax.jit(memory.store)(patterns)
    assert np.array_equal(memory.recall(mem, probes).state, patterns)
    with pytest.raises(ValueError, match="90,000 neurons"):
        _ = mem.weights
    with pytest.raises(ValueError, match="projection rule does not"):
        memory.store(patterns, "storkey")


@pytest.mark.optimized
def test_frames_of_a_million_pixels_that_differ_by_a_few_stay_apart():
    frames = np.repeat(spins(2, 1, 1_000_003), 6, axis=0).astype(np.int8)
    for k in range(1, 6):
        frames[k:, 10 * k : 10 * k + k] *= -1
    frames[3:5, 500_000:600_000] *= -1
    basis = np.linalg.qr(frames.T * 1.0)[0]
    margins = np.asarray(memory.margins(memory.store(frames)))
    assert margins.min() >= 0 and np.abs(margins - (1 - (basis**2).sum(axis=1))).max() < 1e-3
    assert np.array_equal(memory.replay(memory.store_sequence(frames), frames[0], 5).states, frames)


def test_the_perceptron_is_symmetric_until_that_loses_patterns():
    light = jax.device_get(memory.store(spins(3, 19, 40), "perceptron"))
    assert np.array_equal(light.weights, light.weights.T) and not np.diag(light.weights).any()
    assert np.min(np.asarray(memory.margins(light))) >= 0.9

    heavy = jax.device_get(memory.store(spins(3, 66, 40), "perceptron"))
    assert np.all(memory.stable(heavy)) and not np.allclose(heavy.weights, heavy.weights.T)

    def separable(patterns, neuron):
        rows = np.delete(patterns, neuron, axis=1) * patterns[:, neuron, None]
        return scipy.optimize.linprog(np.zeros(39), -rows, -np.ones(len(rows)), bounds=(None, None)).success

    patterns = spins(4, 78, 40)  # at Gardner's limit, half of the neurons can be taught
    taught = (np.asarray(memory.margins(memory.store(patterns, "perceptron", symmetric=False))) > 0).all(
        axis=0
    )
    possible = np.array([separable(patterns, neuron) for neuron in range(40)])
    assert 10 < possible.sum() < 30 and (taught != possible).sum() <= 4


def test_the_perceptron_does_not_overshoot_its_margin():
    """The widest basins come from the smallest weights that keep every margin."""
    patterns = spins(3, 19, 40).astype(float)
    weights = np.asarray(memory.store(patterns, "perceptron", symmetric=False).weights)
    rows = patterns[:, 1:] * patterns[:, :1]
    constraint = scipy.optimize.LinearConstraint(rows, lb=1)
    least = scipy.optimize.minimize(lambda w: w @ w, np.zeros(39), constraints=constraint).fun
    assert weights[0] @ weights[0] == pytest.approx(least, rel=0.1)


def test_patterns_of_all_ones_take_their_coding_from_those_added():
    assert memory.add(memory.store([[1, 1]]), [1, 0]).patterns.tolist() == [[1, 1], [1, 0]]


def test_other_memories_are_refused_by_name():
    for other in memory.Modern([[1.0, 1.0]]), memory.store_sequence([[1, 1]]):
        for function in memory.add, memory.field, memory.energy, memory.recall, memory.recall_circuit:
            with pytest.raises(ValueError, match=type(other).__name__):
                function(other, [1, 1])


@pytest.mark.parametrize("rule", memory.RULES)
def test_adding_equals_storing_at_once_and_survives_saving(rule, tmp_path):
    patterns, names = spins(3, 19, 40) > 0, tuple(map(str, range(19)))
    options = {"degree": 4} if rule == "polynomial" else {}
    first = memory.store(patterns[:18], "hebb" if rule == "perceptron" else rule, names=names[:18], **options)
    whole = memory.store(patterns, rule, names=names, **options)
    if rule == "perceptron":  # training starts afresh, so the old weights need not be trained
        first = type(whole)(first.stored, first.weights, rule)
    io.save(tmp_path / "memory", memory.add(first, patterns[18], names=names[18:]))
    grown = io.load(tmp_path / "memory")
    assert jax.tree.structure(grown) == jax.tree.structure(whole) and grown.names == names
    assert np.array_equal(grown.patterns, patterns) and grown.patterns.dtype == bool
    for a, b in zip(jax.tree.leaves(grown), jax.tree.leaves(whole), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_xor_needs_degree_three():
    table = np.array([[a, b, -a * b] for a, b in itertools.product([-1, 1], repeat=2)])
    for degree, right in [(2, 2), (3, 4)]:
        mem = memory.store(table, "polynomial", degree=degree)
        result = memory.recall(mem, table * [1, 1, 0], known=[True, True, False], synchronous=True)
        assert (np.asarray(result.state) == table).all(axis=1).sum() == right


def test_a_memory_recalls_as_a_circuit():
    letters = vowels("AEIOU")
    mem, probes = memory.store(letters, "projection"), letters.copy()
    probes[:, 2, 2] ^= True
    probes[:, 0, 0] ^= True
    result = jax.device_get(memory.recall_circuit(mem, probes))
    assert np.array_equal(result.state, letters) and result.converged.all() and result.stored.all()
    net = memory.to_network(mem, gain=7.0, resistance=1e4, capacitance=1e-9)
    v = np.random.default_rng(0).normal(size=25) / 7
    np.testing.assert_allclose(dynamics.velocity(net, v) * 1e-5, mem.weights @ np.tanh(7 * v) - v, atol=1e-5)
    large = memory.store(spins(5, 3, 1100), "hebb")
    weights = memory.to_network(large, gain=4.0).weights
    assert isinstance(weights, dynamics.LowRank)
    np.testing.assert_allclose(weights.dense(), large.weights, atol=1e-8)
    with pytest.raises(ValueError, match="pairwise"):
        memory.to_network(memory.store(letters, "exponential"))


def test_a_modern_update_is_attention_and_has_gradients(x64):
    patterns, queries = np.random.default_rng(6).normal(size=(2, 5, 8))
    layer = memory.Modern(patterns[:3], similarity="dot").add(patterns[3:])
    shares = np.exp(queries @ patterns.T / np.sqrt(8))
    shares /= shares.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(layer.attention(queries), shares)
    np.testing.assert_allclose(layer(queries), shares @ patterns)
    descent = jax.jit(jax.vmap(jax.grad(lambda query: layer.energy(query))))(queries)
    np.testing.assert_allclose(queries - descent, shares @ patterns)
    assert jax.jit(lambda q: (layer.energy(layer(q, steps=3)) < layer.energy(layer(q))).all())(queries)
    total = jax.jit(jax.value_and_grad(lambda layer: layer(queries).sum()))
    low, high = (
        float(total(memory.Modern(patterns, 8**-0.5 + h, similarity="dot"))[0]) for h in (-1e-6, 1e-6)
    )
    np.testing.assert_allclose(total(layer)[1].beta, (high - low) / 2e-6, rtol=1e-6)


def test_a_sequence_of_similar_frames_replays(tmp_path):
    frames = vowels("AEIOU")
    io.save(tmp_path / "film", memory.store_sequence(frames, cyclic=False))
    film = io.load(tmp_path / "film")
    replay = memory.replay(film, frames[1], 5)
    assert replay.nearest.tolist() == [1, 2, 3, 4, 4, 4]
    assert np.array_equal(replay.states, frames[[1, 2, 3, 4, 4, 4]])
    flat = 2 * frames.reshape(5, -1) - 1
    np.testing.assert_allclose(film.weights @ flat[0], flat[1], atol=1e-5)
    np.testing.assert_allclose(
        memory.store_sequence(flat, "hebb").weights, np.roll(flat, -1, 0).T @ flat / 25, rtol=1e-6
    )
    with pytest.raises(ValueError, match="patterns 0 and 2 are the same"):
        memory.store_sequence(frames[[0, 1, 0]])


@pytest.mark.parametrize(
    ("patterns", "options", "message"),
    [
        ([[0, 255]], {}, r"got 255 at \[0, 1\]"),
        ([[1, np.nan]], {}, "got nan"),
        ([[1, 0.5]], {}, "got 0.5"),
        (np.int8([[1, -128]]), {}, "got -128"),
        ([[1, 0], [1, -1]], {}, "mixture"),
        ([["1", "0"]], {}, "type"),
        ([1, -1], {}, "axis 0"),
        (np.ones((0, 3)), {}, "one or more"),
        ([[1, 1], [1]], {}, "one shape"),
        ([[1, 1]], {"rule": "heb"}, "no rule 'heb'"),
        ([[1, 1]], {"degree": 3}, "polynomial"),
        ([[1, 1]], {"rule": "polynomial", "degree": 2.5}, "whole number"),
        ([[1, 1]], {"rule": "perceptron", "symmetric": "no"}, "True or False"),
        ([[1, 1]], {"names": ["a", "b"]}, "1 names"),
    ],
)
def test_bad_patterns_are_refused(patterns, options, message):
    with pytest.raises(ValueError, match=message):
        memory.store(patterns, **options)
