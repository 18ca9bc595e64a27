"""Memory layers, against attention written out, `Modern` and the projection's closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from jaxneuro import memory

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
QUERIES, STORED = RNG.normal(size=(3, 4)).astype("f4"), RNG.normal(size=(2, 5, 4)).astype("f4")
MASK = np.array([[True, True, False, True, False], [False] * 5])
call = jax.jit(lambda layer, *args, **options: layer(*args, **options))


def test_sparsemax_is_the_projection_on_the_simplex():
    scores = RNG.normal(size=(200, 30)) * 10 ** RNG.uniform(-3, 1, (200, 1))
    scores[::2] = scores[::2].round(1)  # ties
    scores[::3, :7] = -np.inf
    threshold = ((np.cumsum(-np.sort(-scores), axis=1) - 1) / np.arange(1, 31)).max(axis=1, keepdims=True)
    np.testing.assert_allclose(memory.sparsemax(scores), np.maximum(scores - threshold, 0), atol=1e-5)
    scores[0, 9] = np.nan
    assert np.isnan(memory.sparsemax(scores)[0]).any()


def test_heads_masks_and_several_updates_follow_the_equations():
    layer = memory.Association(KEY, 4, values=2, outputs=5, heads=2, size=3, beta=[0.5, 2], steps=3)
    values, allowed = STORED[..., :2] ** 2, np.tri(3, 5, 1, dtype=bool)
    padded = [np.where(MASK[..., None], rows, np.nan) for rows in (STORED, values)]
    found = call(layer, QUERIES, *padded, mask=MASK, allowed=allowed)
    layer, answers = jax.device_get(layer), []
    for head, beta in [(slice(3), 0.5), (slice(3, 6), 2)]:
        state, keys = QUERIES @ layer.query[head].T, STORED[0] @ layer.key[head].T
        for _ in range(3):
            shares = scipy.special.softmax(
                np.where(allowed & MASK[0], beta * state @ keys.T, -np.inf), axis=1
            )
            state = shares @ keys
        answers.append(shares @ values[0] @ layer.value[head].T)
    np.testing.assert_allclose(found, [np.hstack(answers) @ layer.output.T, np.zeros((3, 5))], atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float32])
def test_sparse_retrieval_is_exact_in_the_inputs_type(dtype):
    patterns = RNG.normal(size=(20, 64)).astype(dtype)
    probes = (patterns + 0.5 * RNG.normal(size=patterns.shape)).astype(dtype)
    found = call(memory.Association(KEY, 64, sparse=True, project=False, steps=2), probes, patterns)
    assert found.dtype == dtype and (np.asarray(found) == patterns).all()
    for make in memory.Association, memory.Pooling, lambda *args: memory.Lookup(*args, 3):
        assert jax.eval_shape(lambda x, make=make: make(KEY, 64)(x), probes).dtype == dtype


@pytest.mark.parametrize("sparse", [False, True])
def test_padding_and_empty_sets_leave_the_gradient_alone(sparse):
    layer = memory.Pooling(KEY, 4, queries=2, sparse=sparse)
    gradient = jax.jit(jax.grad(lambda layer, bags, mask: layer(bags, mask=mask).sum()))
    padded = gradient(layer, np.where(MASK[..., None], STORED, np.nan), MASK)
    plain = gradient(layer, STORED[0][MASK[0]][::-1], None)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, equal_nan=False), padded, plain)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16])
def test_padded_queries_leave_the_gradient_alone(dtype):
    layer, real = memory.Association(KEY, 4, heads=2, steps=2), MASK[0]

    @jax.jit
    @jax.value_and_grad
    def total(layer, x):
        answers = (
            layer(x, x, mask=real),
            layer(x, x[real]),
            layer(x, x[real], allowed=np.outer(real, [True] * 3)),
        )
        masked = sum(jnp.where(real[:, None], answer, 0).sum(dtype=jnp.float32) for answer in answers[1:])
        return masked + (real[:, None] * answers[0]).sum(dtype=jnp.float32)

    plain = total(layer, STORED[0].astype(dtype))
    for padding in np.nan, np.inf, jnp.finfo(dtype).min:
        padded = total(layer, np.where(real[:, None], STORED[0], padding).astype(dtype))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, equal_nan=False), padded, plain)


def test_a_query_that_is_nan_and_no_padding_is_answered_by_nan():
    layer, queries = memory.Association(KEY, 4), np.where([[0], [1], [1], [0], [0]], np.nan, STORED[0])
    answers = call(layer, queries, STORED[0], mask=MASK[0])
    assert np.isnan(answers).all(axis=1).tolist() == [False, True, False, False, False]
    assert np.isnan(layer.attention(queries, STORED[0])).any(axis=(0, 2)).tolist() == [0, 1, 1, 0, 0]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_follows_single_with_several_heads_and_steps(dtype):
    layer, stored = memory.Association(KEY, 16, heads=2, steps=3), RNG.normal(size=(6, 16)).astype(dtype)
    total = jax.jit(jax.value_and_grad(lambda layer, x: jnp.square(layer(x[:3], x)).sum(dtype=jnp.float32)))
    for half, single in zip(
        *(jax.tree.leaves(total(layer, x)) for x in (stored, stored.astype("f4"))), strict=True
    ):
        np.testing.assert_allclose(half, single, atol=0.05 * np.abs(single).max())


def test_a_lookup_without_projections_is_the_modern_memory():
    layer = memory.Lookup(KEY, 4, 5, beta=2.0, project=False)
    shares = memory.Modern(layer.patterns, 2.0, similarity="dot").attention(QUERIES)
    np.testing.assert_allclose(call(layer, QUERIES), shares @ layer.values, atol=1e-5)


def test_wrong_arguments_are_named():
    for options, cause in [({"beta": 0}, "beta"), ({"heads": 3}, "heads"), ({"steps": 0}, "steps")]:
        with pytest.raises(ValueError, match=cause):
            memory.Association(KEY, 4, **options)
    layer = memory.Association(KEY, 4)
    with pytest.raises(ValueError, match="mask must be booleans"):
        layer(QUERIES, STORED, mask=MASK * 1.0)
    with pytest.raises(ValueError, match="rows of 4 features"):
        layer(QUERIES, STORED[..., :3])


KINDS = [
    {"similarity": similarity, "separation": separation}
    for similarity in ("l2", "l1", "dot")
    for separation in ("softmax", "sparsemax", "epanechnikov")
][:-1]


@pytest.mark.parametrize("kind", KINDS[:6], ids=str)
def test_by_default_clean_patterns_of_any_length_unit_and_offset_are_recalled(kind):
    rng = np.random.default_rng(1)
    for unit, offset in (1e-6, 0), (1, 300), (255, 0):
        patterns = rng.random((300, 4, 5)) * rng.uniform(0.1, 3, (300, 1, 1))
        patterns = np.float32(unit * (offset + patterns[np.r_[0, :299]]))  # the first is there twice
        recalled = memory.Modern(patterns, **kind)(patterns, steps=2)
        np.testing.assert_allclose(recalled, patterns, atol=2e-3 * unit)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_each_energy_has_its_formula_and_no_update_raises_it(kind):
    patterns, queries = np.random.default_rng(2).normal(size=(2, 40, 3)).astype("f4")
    layer, gaps = memory.Modern(patterns, 0.8, **kind), np.float64(queries[:, None] - patterns)
    scores = {"dot": queries @ patterns.T, "l2": -(gaps**2).sum(2) / 2, "l1": -abs(gaps).sum(2)}
    z = 0.8 * scores[kind["similarity"]]
    p = np.asarray(memory.sparsemax(z))
    potential = {
        "softmax": scipy.special.logsumexp(z, axis=1),
        "sparsemax": (p * z).sum(1) + (1 - (p**2).sum(1)) / 2,
        "epanechnikov": np.log(1e-9 + np.maximum(1 + z, 0).sum(1)),
    }[kind["separation"]]
    expected = (kind["similarity"] == "dot") * (queries**2).sum(1) / 2 - potential / 0.8
    path = jax.jit(lambda: jax.lax.scan(lambda q, _: (layer(q), layer.energy(q)), queries, length=6)[1])()
    np.testing.assert_allclose(path[0], expected, atol=2e-3)
    assert (np.diff(path, axis=0) < 1e-5).all() and (path[-1] < path[0] - 1e-3).mean() > 0.5


def test_the_l1_update_is_the_weighted_median_whether_or_not_one_pattern_dominates():
    rng = np.random.default_rng(3)
    patterns = rng.normal(size=(40, 11)).astype("f4")
    queries = np.r_[patterns, patterns, 0.3 * rng.normal(size=(70, 11)).astype("f4")]  # in three blocks
    expected = queries
    for _ in range(2):
        shares = scipy.special.softmax(-abs(expected[:, None] - patterns).sum(2), axis=1)
        expected = np.array([np.quantile(patterns, 0.5, 0, weights=w, method="inverted_cdf") for w in shares])
    assert shares[:80].max(axis=1).min() > 0.5 > shares.max(axis=1).min()
    np.testing.assert_array_equal(memory.Modern(patterns, 1.0, similarity="l1")(queries, 2), expected)


def test_medians_ignore_an_outlier_and_a_query_out_of_reach_stays():
    layer = memory.Modern([[0, 5.0], [1, 0], [9, 1]], 0.05, similarity="l1", separation="epanechnikov")
    np.testing.assert_array_equal(layer([[2.0, 2.0], [50.0, 0.0]]), [[1, 1], [50, 0]])
    for options in {"similarity": "cosine"}, {"similarity": "dot", "separation": "epanechnikov"}:
        with pytest.raises(ValueError, match="similarity"):
            memory.Modern(STORED, **options)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_layers_update_is_a_unit_step_down_its_energy(sparse):
    layer = memory.Association(KEY, 4, heads=2, beta=[0.5, 2], sparse=sparse, project=False)
    stored = np.where(MASK[..., None], STORED, np.nan)
    descent = jax.jit(jax.grad(lambda q: layer.energy(q, stored, mask=MASK).sum()))
    queries = np.stack([QUERIES, QUERIES])
    np.testing.assert_allclose(queries - descent(queries), call(layer, queries, stored, mask=MASK), atol=1e-5)
    options = {"beta": 2.0, "sparse": sparse, "project": False}
    lookup, pooling = memory.Lookup(KEY, 4, 5, **options), memory.Pooling(KEY, 4, queries=2, **options)
    kind = {"similarity": "dot", "separation": "sparsemax" if sparse else "softmax"}

    @jax.jit
    def energies():
        pairs = (lookup.patterns, QUERIES), (STORED[1], pooling.queries)
        expected = [memory.Modern(patterns, 2.0, **kind).energy(queries) for patterns, queries in pairs]
        return jnp.r_[lookup.energy(QUERIES), pooling.energy(STORED)[1]], jnp.concatenate(expected)

    np.testing.assert_allclose(*energies(), atol=1e-5)
