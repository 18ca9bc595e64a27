"""The one driver of batched restarts: keys, chunks, threads and the time budget."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

Note = TypeVar("Note")

AHEAD = 4
"""Chunks in flight. It is fixed, so that work which depends on earlier results is reproducible."""


class Progress(NamedTuple):
    """What a driver tells its `progress` callback."""

    stage: str
    done: float
    """The share of the stage that is finished, from 0 to 1."""
    best: float
    """The best cost so far; infinite before there is one."""


class Budget:
    """A limit on wall time, counted from now, and a way for the caller to stop sooner."""

    def __init__(self, seconds: float | None = None, stop: Callable[[], bool] | None = None) -> None:
        if seconds is not None and not 0 <= seconds < np.inf:
            raise ValueError(f"seconds must be finite and not negative, got {seconds}")
        self.seconds = seconds
        self._stop = stop
        self._start = time.monotonic()

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def spent(self) -> bool:
        out_of_time = self.seconds is not None and self.elapsed() >= self.seconds
        return out_of_time or (self._stop is not None and self._stop())


def device_name() -> str:
    """The kind of device that results come from; one seed gives one result on each kind."""
    return str(next(iter(jnp.zeros(()).devices())).device_kind)


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator for a driver's own bookkeeping, seeded by `key`."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def chunk_size(neurons: int, most: int) -> int:
    """Restarts to run together: a power of two, up to `most`, whose states stay in a core's cache."""
    return min(most, 1 << max(0, (2**16 // neurons).bit_length() - 1))


@eqx.filter_jit
def _run_chunk(
    kernel: Callable[..., PyTree], key: PRNGKeyArray, ids: np.ndarray, each: tuple, shared: tuple
) -> PyTree:
    return jax.vmap(lambda i, own: kernel(jax.random.fold_in(key, i), *own, *shared))(ids, each)


def _worker(
    key: PRNGKeyArray, kernel: Callable[..., PyTree], shared: tuple
) -> Callable[[np.ndarray, tuple], PyTree]:
    """A function that runs one chunk in any thread, under the calling thread's JAX settings."""
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def work(ids: np.ndarray, each: tuple) -> PyTree:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.device_get(_run_chunk(kernel, key, ids.astype(np.uint32), each, shared))

    return work


def warm_up(key: PRNGKeyArray, kernel: Callable[..., PyTree], each: tuple, *shared: Any) -> None:
    """Compile in the background the kernel that `stream` will need for chunks shaped like `each`."""
    threading.Thread(target=_worker(key, kernel, shared), args=(np.arange(len(each[0])), each)).start()


def stream(
    key: PRNGKeyArray,
    kernel: Callable[..., PyTree],
    chunks: Iterable[tuple[Note, np.ndarray, tuple]],
    *shared: Any,
) -> Iterator[tuple[Note, PyTree]]:
    """Run chunks of restarts side by side, and yield `(note, results)` for each in order, on the host.

    A chunk is `(note, ids, each)`; its restart j computes
    `kernel(fold_in(key, ids[j]), *(a[j] for a in each), *shared)`. Chunk c is drawn from `chunks` just
    after chunk c − AHEAD has been yielded, so a generator may build on results.

    XLA runs a loop of small operations on one core, so on a CPU each chunk gets a thread.
    """
    work = _worker(key, kernel, shared)
    pending: deque[tuple[Note, Future[PyTree]]] = deque()
    pool = ThreadPoolExecutor(min(AHEAD, os.cpu_count() or 1))
    try:
        for note, ids, each in chunks:
            pending.append((note, pool.submit(work, ids, each)))
            if len(pending) == AHEAD:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        for note, future in pending:
            yield note, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def run(
    key: PRNGKeyArray, kernel: Callable[..., PyTree], count: int, *shared: Any, chunk: int
) -> Iterator[PyTree]:
    """Yield `kernel(fold_in(key, i), *shared)` for i below `count`, stacked `chunk` restarts at a time.

    The last chunk is computed whole and then cut, because the shape of a batch changes its rounding.
    """
    if count < 1:
        raise ValueError(f"restarts must be at least 1, got {count}")
    chunks = ((count - first, np.arange(first, first + chunk), ()) for first in range(0, count, chunk))
    for wanted, results in stream(key, kernel, chunks, *shared):
        yield jax.tree.map(itemgetter(slice(wanted)), results)
