import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from crossing import counting

from jaxneuro import restarts
from jaxneuro.restarts import Algorithm, Device, Reading
from jaxneuro.restarts._budget import Pace

KEY = jax.random.key(3)


def draw(key, scale):
    return scale * jax.random.uniform(key)


DRAWS = np.array([draw(jax.random.fold_in(KEY, i), 2.0) for i in range(21)])
GUESS = Algorithm(draw, None, lambda x, _: Reading(x, -x, x))


class Walk(NamedTuple):
    x: jax.Array
    steps: jax.Array
    progress: jax.Array
    ballast: jax.Array


def start(key, scale, x=0.0):
    return Walk(jnp.float32(x), jnp.int32(0), jnp.float32(0), jnp.zeros(1000) + draw(key, scale))


def walk(key, state, span, scale):
    def step(k, state):
        x = state.x + span.progress(k) * draw(jax.random.fold_in(key, k), scale)
        return Walk(x, state.steps + 1, span.progress(k), state.ballast)

    return jax.lax.fori_loop(span.start, span.stop, step, state)


WALK = Algorithm(start, walk, lambda s, _: Reading(s.x, s, (s.x, s.steps, s.progress)))


def walked(restart, steps):
    key = jax.random.fold_in(KEY, restart)
    draws = jax.vmap(lambda k: draw(jax.random.fold_in(key, k), 2.0))(jnp.arange(steps))
    return draws @ np.arange(1, steps + 1) / steps


def test_restart_i_uses_the_key_folded_with_i():
    np.testing.assert_array_equal(np.concatenate(list(restarts.run(KEY, draw, 21, 2.0, chunk=4))), DRAWS)
    found = restarts.search(KEY, GUESS, 2.0, restarts=21, chunk=4)
    np.testing.assert_array_equal(found.records, DRAWS)
    assert (found.index, found.answer, found.restarts) == (DRAWS.argmin(), -DRAWS.min(), 21)


def test_restarts_that_only_fill_a_chunk_never_win():
    for count in range(1, 9):
        assert restarts.search(KEY, GUESS, 2.0, restarts=count, chunk=4).index == DRAWS[:count].argmin()


def test_worker_threads_keep_the_callers_precision(x64):
    assert [chunk.dtype for chunk in restarts.run(KEY, draw, 2, 1.0, chunk=1)] == [np.float64] * 2


def test_costs_compare_in_order_and_nan_is_worst():
    costs = np.array([[np.nan, -9], [1, -5], [0, 3], [0, 2], [0, np.nan], [0, 2]])
    given = Algorithm(lambda key, _, cost: cost, None, lambda cost, _: Reading(cost))
    found = restarts.search(KEY, given, restarts=6, initial=costs, chunk=4)
    assert (found.index, found.cost.tolist()) == (3, [0, 2])
    assert restarts.search(KEY, given, restarts=6, initial=costs, chunk=1, target=3).restarts == 3


def test_spans_add_up_to_the_schedule():
    seen = []
    found = restarts.search(KEY, WALK, 2.0, steps=300, restarts=5, chunk=2, progress=seen.append)
    np.testing.assert_allclose(found.records[0], [walked(i, 300) for i in range(5)], rtol=1e-5)
    assert (found.records[1] == 300).all() and found.steps == 300 and not found.stopped
    shares = [report.done for report in seen]
    assert shares == sorted(shares) and seen[-1] == ("searching", 1, found.cost[0])


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_kernel_takes_the_same_steps_in_an_accelerators_fixed_counts(platform, monkeypatch):
    def step(key, state, k, span, scale):
        x = state.x + span.progress(k) * draw(jax.random.fold_in(key, k), scale)
        return Walk(x, state.steps + 1, span.progress(k), state.ballast)

    monkeypatch.setattr(Device, "present", lambda: Device(platform, 16e9))
    kernel = restarts.Kernel(start, step, WALK.read, lambda state, _: state.steps < 0)
    found = restarts.search(KEY, kernel, 2.0, steps=300, restarts=5, chunk=2)
    np.testing.assert_allclose(found.records[0], [walked(i, 300) for i in range(5)], rtol=1e-5)
    assert (found.records[1] == 300).all()


def test_a_stage_shares_its_searchs_clock_and_stop():
    seen, asked = [], []
    limits = restarts.Limits.of(seconds=100, target=-1.0, progress=seen.append, stop=lambda: bool(asked))
    stage = (
        limits.until(0)
        .in_costs(lambda value: -value / 10, lambda cost: -10 * cost)
        .by_default(restarts=7, chunk=4)
    )
    assert (
        stage.budget.spent() and not limits.budget.spent() and (stage.restarts, stage.target) == (None, 0.1)
    )
    found = stage.search(KEY, GUESS, 2.0)
    assert seen[-1].best == -10 * found.cost[0]
    asked.append(True)
    assert stage.budget.spent() and limits.budget.stopped


def test_a_deadline_shortens_the_schedule_but_reaches_its_end():
    restarts.search(KEY, WALK, 2.0, steps=1, restarts=5, chunk=2)
    found = restarts.search(KEY, WALK, 2.0, steps=10**9, restarts=5, chunk=2, seconds=0.3, settling=3)
    assert found.steps < 10**9 and (found.records[2] == 1).all()


def test_a_slow_first_span_does_not_end_the_schedule():
    clock = restarts.Budget(5)
    clock.elapsed = lambda: now
    now = 0.0
    for start, stop, end, _ in Pace(clock, settling=50, period=None).spans(10**9, deadline=5):  # noqa: B007
        now += 0.01 * (stop - start) + 0.5 * (start == 0)
    assert now == pytest.approx(5, abs=0.02) and end == pytest.approx(400, abs=2)


@pytest.mark.parametrize("by_signal", [False, True])
def test_a_stop_settles_the_restarts_under_way(by_signal):
    options = {"steps": 10**9, "restarts": 10**6, "chunk": 2, "settling": 7}
    if by_signal:
        with pytest.warns(RuntimeWarning, match="best so far"):
            found = restarts.search(KEY, WALK, 2.0, progress=once(signal.raise_signal), **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    else:
        found = restarts.search(KEY, WALK, 2.0, stop=lambda: True, **options)
    assert found.stopped and found.restarts < 10**6
    assert (found.records[1] == found.steps + 7).all() and (found.records[2] == 1).all()


def once(raise_signal):
    pending = [signal.SIGINT]
    return lambda _: pending and raise_signal(pending.pop())


def test_finished_restarts_end_their_round():
    lazy = WALK._replace(finished=lambda state, _: state.steps >= 1)
    assert restarts.search(KEY, lazy, 2.0, steps=10**9, restarts=2, chunk=2).steps == 1


def test_merging_sees_every_restart_and_no_filler():
    def merge(key, state, answers, _):
        return state._replace(x=answers.x.sum())

    options = {"steps": 25, "period": 10, "restarts": 3, "chunk": 2, "initial": np.array([1.0, 2, 4])}
    assert restarts.search(KEY, WALK._replace(merge=merge), 0.0, **options).records[0].tolist() == [21] * 3


def test_only_the_best_answer_leaves_the_device():
    with counting() as crossing:
        restarts.search(KEY, WALK, 2.0, steps=300, restarts=64, chunk=2, progress=lambda _: None)
    assert 4000 < crossing.bytes < 2 * 4000  # of 64 states of 4,000 bytes


def test_a_new_number_compiles_nothing(caplog):
    restarts.search(KEY, WALK, 2.0, steps=3, restarts=5, chunk=2)
    with jax.log_compiles():
        restarts.search(KEY, WALK, 2.5, steps=4, restarts=7, chunk=2, settling=1, target=-1.0)
    assert "Compiling" not in caplog.text


def test_a_step_that_changes_the_states_type_is_named():
    wrong = WALK._replace(advance=lambda key, state, span, _: state._replace(steps=state.x))
    with pytest.raises(ValueError, match="advance must keep the state's structure"):
        restarts.search(KEY, wrong, 2.0, steps=1)


@pytest.mark.parametrize("device", [Device("gpu", 80e9), Device("gpu", 8e9), Device("tpu", 16e9)])
def test_chunks_fill_an_accelerator_and_fit_its_memory(device):
    assert restarts.chunk_size(2000, device=device) >= 4096
    for numbers in 10 ** np.arange(9):
        size = restarts.chunk_size(int(numbers), least=16, device=device)
        assert size == 1 or 4 * numbers * size < device.memory / 32


def test_chunks_fit_a_cores_cache():
    cpu = Device("cpu", 16e9)
    assert all(4 * n * restarts.chunk_size(n, device=cpu) <= 2**18 for n in (10, 999, 60_000))
    assert restarts.chunk_size(10**5, least=16, device=cpu) == 16
    assert restarts.chunk_size(10, most=3, device=cpu) == 3


def test_whole_number_costs_are_ranked_exactly_and_a_numpy_problem_needs_no_chunk():
    pick = restarts.Algorithm(
        lambda key, table: table[jax.random.randint(key, (), 0, len(table))],
        None,
        lambda cost, _: restarts.Reading(cost, cost, cost),
    )
    found = restarts.search(jax.random.key(0), pick, 2**30 + np.arange(50, dtype="i4")[::-1], restarts=200)
    assert found.answer == found.cost[0] == found.records.min() < found.records.max()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux limits the mappings")
def test_compiled_programs_are_forgotten_before_the_mappings_run_out():
    program = """
import jax, numpy as np
from jaxneuro import _arrays, restarts
least = restarts.Algorithm(lambda key, x: x.min(), None, lambda x, _: restarts.Reading(x))
kernel = _arrays.jit(lambda x: jax.numpy.sort(x).cumsum())
for room, first in (10**6, 0), (50, 100):
    _arrays._ROOM, counts = room, []
    for size in range(first + 2, first + 22):
        x = np.zeros(size)
        restarts.search(jax.random.key(0), least, x, restarts=2) if size % 20 < 10 else kernel(x)
        counts.append(len(open("/proc/self/maps").readlines()))
    print(max(counts[4:]) - counts[3])
"""
    unbounded, bounded = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert bounded < 100 and unbounded > 200
