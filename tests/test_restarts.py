import jax
import numpy as np

from jaxneuro import restarts


def draw(key, scale):
    return scale * jax.random.uniform(key)


def test_restart_i_uses_the_key_folded_with_i():
    key = jax.random.key(3)
    found = np.concatenate(list(restarts.run(key, draw, 21, 2.0, chunk=4)))
    np.testing.assert_array_equal(found, [draw(jax.random.fold_in(key, i), 2.0) for i in range(21)])


def test_worker_threads_keep_the_callers_precision(x64):
    assert next(restarts.run(jax.random.key(0), draw, 1, 1.0, chunk=1)).dtype == np.float64


def test_chunks_are_drawn_a_fixed_distance_ahead():
    yielded, seen = [], []

    def chunks():
        for c in range(8):
            seen.append(len(yielded))
            yield c, np.array([c]), ()

    for note, _ in restarts.stream(jax.random.key(0), draw, chunks(), 1.0):
        yielded.append(note)
    assert yielded == list(range(8)) and seen == [0, 0, 0, 0, 1, 2, 3, 4]
