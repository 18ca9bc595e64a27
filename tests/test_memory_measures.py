import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxneuro import memory

KEY = jax.random.key(0)


def spins(seed, *shape):
    return np.random.default_rng(seed).choice(np.int8([-1, 1]), shape)


def test_theory_gives_the_published_figures():
    errors = memory.hebb_bit_error([0.105, 0.138, 0.185, 0.37, 0.61])
    np.testing.assert_allclose(errors, [0.001, 0.0036, 0.01, 0.05, 0.1], rtol=0.02)
    np.testing.assert_allclose(memory.hebb_overlap([0.01, 0.1379, 0.1381]), [1, 0.967, 0], atol=0.002)
    assert round(memory.theoretical_capacity("storkey", 200)) == 61
    assert round(memory.theoretical_capacity("polynomial", 100)) == 362


def test_storkey_holds_61_patterns_of_200_where_hebb_holds_none():
    curve = memory.capacity(KEY, 200, [61], "storkey", probes=2)
    assert curve.stable.shape == (1, 8) and curve.stable.mean() == pytest.approx(0.97, abs=0.025)
    assert curve.overlap.mean() > 0.98 and 0 < curve.bit_error.mean() < 0.001
    assert not np.any(memory.stable(memory.store(spins(0, 61, 200), "hebb")))


def test_a_cubic_memory_holds_most_of_360_patterns_of_100():
    shares = [np.mean(memory.stable(memory.store(spins(seed, 360, 100), "polynomial"))) for seed in range(10)]
    assert np.mean(shares) == pytest.approx(0.84, abs=0.05)


def test_crosstalk_is_the_other_patterns_field():
    patterns = spins(0, 61, 200).astype(float)
    others = patterns[1:].T @ patterns[1:] - 60 * np.eye(200)
    crosstalk = np.asarray(memory.crosstalk(memory.store(patterns, "hebb")))
    np.testing.assert_allclose(crosstalk[0], others @ patterns[0] / 200, atol=1e-6)
    assert crosstalk.var() == pytest.approx(61 / 200, rel=0.1)


def test_sequences_fail_near_load_0269():
    for count, survives in [(345, True), (480, False)]:
        frames = spins(2, count, 1500)
        replay = jax.device_get(memory.replay(memory.store_sequence(frames, "hebb"), frames[0], 200))
        assert (replay.nearest[-1] == 200 and replay.overlap[-1] > 0.9) == survives


def test_fixed_points_and_basins_match_brute_force():
    patterns = spins(3, 3, 8).astype(int)
    sums, ends = patterns.T @ patterns - 3 * np.eye(8), []
    states = np.array(list(itertools.product([-1, 1], repeat=8)))
    for x in states.copy():
        for i in list(range(8)) * 10:
            x[i] = np.sign(sums[i] @ x) or x[i]
        ends.append(tuple(x))
    mem = memory.store(patterns, "hebb")
    found = jax.device_get(memory.attractors(mem))
    assert dict(zip(map(tuple, found.points.state), found.sizes, strict=True)) == {
        e: ends.count(e) for e in ends
    }
    assert found.unsettled == 0 and (np.diff(found.points.energy) >= 0).all()
    assert np.array_equal(memory.fixed_points(mem).state, found.points.state)
    exact = [
        [(np.array(ends)[(states != p).sum(axis=1) == flips] == p).all(axis=1).mean() for p in patterns]
        for flips in range(4)
    ]
    np.testing.assert_allclose(memory.basins(KEY, mem, range(4), trials=1000), exact, atol=0.05)
    with pytest.raises(ValueError, match="limit of 28"):
        memory.fixed_points(memory.store(np.ones((1, 29))))


def test_corrupt_flips_exactly_as_many_bits_as_asked():
    patterns = spins(5, 3, 8) > 0
    assert (memory.corrupt(KEY, patterns, flips=3) != patterns).sum(axis=1).tolist() == [3, 3, 3]
    assert (memory.corrupt(KEY, patterns[0], flips=3) != patterns[0]).sum() == 3
    for options in {"flips": [1, 2, 3]}, {"flips": 9}, {"probability": 1.5}, {}:
        with pytest.raises(ValueError, match=r"flips|probability"):
            memory.corrupt(KEY, patterns, **options)


def test_damage_degrades_recall_gradually():
    mem = memory.store(spins(4, 5, 200), "hebb")
    overlap, recalled = (
        np.mean(x, axis=1) for x in jax.device_get(memory.robustness(KEY, mem, [0, 0.5, 0.9, 1]))
    )
    assert recalled[0] == 1 and recalled[1] > 0.9 and recalled[3] == 0
    assert 0.5 < overlap[2] < overlap[1] and abs(overlap[3]) < 0.1
    left = np.asarray(jax.jit(memory.damage)(KEY, mem, synapses=0.25, neurons=0.5).weights)
    alive = left.any(axis=1)
    assert np.array_equal(left, left.T) and alive.mean() == pytest.approx(0.5, abs=0.1)
    assert np.mean(left[alive][:, alive] != 0) == pytest.approx(0.75, abs=0.03)


def test_a_traced_share_out_of_range_cannot_pass_for_an_answer():
    patterns = spins(6, 2, 16)
    mem = memory.store(patterns, "hebb")

    @jax.jit
    def answered(share):
        flips = (16 * share).astype(int)
        probes = [memory.corrupt(KEY, patterns.astype(dtype), probability=share) for dtype in ("f4", "i1")]
        probes += [memory.corrupt(KEY, np.uint8(patterns > 0), flips=16 * share)]
        values = [memory.energy(mem, probe) for probe in probes]
        values += [memory.damage(KEY, mem, **{part: share}).weights for part in ("synapses", "neurons")]
        values += memory.robustness(KEY, mem, share[None], trials=1)
        values += [memory.basins(KEY, mem, jnp.where(jnp.isnan(share), -1, flips), trials=1)]
        return jnp.stack([jnp.isfinite(value).any() for value in values])

    assert all(answered(share).all() for share in (0.0, 0.25, 1.0))
    assert not any(answered(share).any() for share in (-0.25, 1.25, np.nan))
    flip_booleans = jax.jit(lambda share: memory.corrupt(KEY, patterns > 0, probability=share))
    assert np.array_equal(flip_booleans(1.0), patterns < 0)
    with pytest.raises(Exception, match="between 0 and 1"):
        flip_booleans(1.25).block_until_ready()
    with pytest.raises(ValueError, match="between 0 and 1"):  # a constant is known, even under `jit`
        jax.jit(lambda key: memory.damage(key, mem, synapses=1.25))(KEY)
