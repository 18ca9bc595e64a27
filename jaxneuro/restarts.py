"""The one driver of batched restarts: keys, chunks, devices, memory and the time budget."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray, PyTree

from jaxneuro import _devices
from jaxneuro._devices import SPLIT, WHOLE, place

Note = TypeVar("Note")
Chunk = tuple[Any, np.ndarray, tuple]

AHEAD = 4
"""Chunks in flight. It is fixed, so that work which depends on earlier results is reproducible."""

_MEMORY_SHARE = 0.8


class Batched(NamedTuple):
    """Marks a kernel that takes a whole chunk's keys and arguments, to lay the restarts out as it likes.

    On a CPU its loops stay on one thread, since other chunks fill the other cores.
    """

    kernel: Callable[..., PyTree]


Kernel = Callable[..., PyTree] | Batched


class Progress(NamedTuple):
    """What a driver tells its `progress` callback."""

    stage: str
    done: float
    """The share of the stage that is finished, from 0 to 1."""
    best: float
    """The best cost so far; infinite before there is one."""


class Budget:
    """A limit on wall time, counted from now, and a way for the caller to stop sooner.

    Under `jax.distributed` all hosts get the same answers, so all must ask the same questions.
    """

    def __init__(self, seconds: float | None = None, stop: Callable[[], bool] | None = None) -> None:
        if seconds is not None and not 0 <= seconds < np.inf:
            raise ValueError(f"seconds must be finite and not negative, got {seconds}")
        self.seconds = seconds
        self._stop = stop
        self._start = time.monotonic()

    def elapsed(self) -> float:
        return _devices.agreed(time.monotonic() - self._start)

    def spent(self) -> bool:
        out_of_time = self.seconds is not None and self.elapsed() >= self.seconds
        return out_of_time or bool(self._stop is not None and _devices.agreed(bool(self._stop())))


def device_name() -> str:
    """The kind of device that results come from; one seed gives one result on each kind."""
    return str(_devices.devices()[0].device_kind)


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator for a driver's own bookkeeping, seeded by `key`."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def chunk_size(neurons: int, most: int) -> int:
    """Restarts to run together: a power of two, up to `most`, whose states stay in a core's cache."""
    return min(most, 1 << max(0, (2**16 // neurons).bit_length() - 1))


def lanes() -> int:
    """How many chunks can run at once: one on each device, or on each core of a lone CPU device."""
    found = _devices.devices()
    return _devices.cores() if [d.platform for d in found] == ["cpu"] else len(found)


def _chunk(kernel: Kernel, key: PRNGKeyArray, shared: tuple, ids: Any, each: tuple) -> PyTree:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
    if isinstance(kernel, Batched):
        return kernel.kernel(keys, *each, *shared)
    return jax.vmap(lambda key, own: kernel(key, *own, *shared))(keys, each)


def _wave(mesh: Mesh | None, *arguments: Any) -> PyTree:
    """A chunk on each device. Each sees the shapes that it would see alone, and so rounds alike."""
    if mesh is None:
        return _chunk(*arguments)
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    results = jax.shard_map(
        lambda *arrays: _chunk(*eqx.combine(arrays, rest)),
        mesh=mesh,
        in_specs=(WHOLE, WHOLE, WHOLE, SPLIT, SPLIT),
        out_specs=SPLIT,
        check_vma=False,
    )(*arrays)
    return _devices.gather(results, mesh) if mesh.is_multi_process else results


_run_wave: Any = eqx.filter_jit(_wave)
_run_unsplit: Any = eqx.filter_jit(  # type: ignore[call-overload]
    _wave, compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
)


def _joined(*parts: Any) -> Any:
    return (jnp if _devices.is_key(parts[0]) else np).concatenate(parts)


class _Worker:
    """Runs one kernel from any thread, under the JAX settings of the thread that made it."""

    def __init__(self, key: PRNGKeyArray, kernel: Kernel, shared: tuple) -> None:
        self._x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
        self._device = jax.config.jax_default_device  # type: ignore[attr-defined]
        self.width = len(_devices.devices())
        self._function = _run_unsplit if isinstance(kernel, Batched) else _run_wave
        self._fixed = (_devices.mesh() if self.width > 1 else None, *place((kernel, key, shared)))

    def _arguments(self, chunks: Sequence[Chunk]) -> tuple:
        inputs = [(ids.astype(np.uint32), each) for _, ids, each in chunks]
        if self.width == 1:
            return *self._fixed, *inputs[0]
        inputs += inputs[-1:] * (self.width - len(inputs))
        return *self._fixed, *place(jax.tree.map(_joined, *inputs), SPLIT)

    def compile(self, chunk: Chunk) -> Any:
        with jax.enable_x64(self._x64), jax.default_device(self._device):
            return self._function.lower(*self._arguments([chunk])).compile().compiled

    def room(self, chunk: Chunk) -> float:
        """How many such chunks fit in a device's memory."""
        sizes, memory = self.compile(chunk).memory_analysis(), _MEMORY_SHARE * _devices.memory()
        if sizes is None:
            return np.inf
        need = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
        if need > memory:
            raise ValueError(
                f"a chunk of {len(chunk[1])} restarts needs {need / 1e9:.3g} GB, "
                f"and the device can spare {memory / 1e9:.3g} GB"
            )
        return memory / max(need, 1)

    def __call__(self, chunks: Sequence[Chunk]) -> list[tuple[Any, PyTree]]:
        with jax.enable_x64(self._x64), jax.default_device(self._device):
            results = jax.device_get(self._function(*self._arguments(chunks)))
        size = len(chunks[0][1])
        return [
            (note, jax.tree.map(itemgetter(slice(k * size, (k + 1) * size)), results))
            for k, (note, _, _) in enumerate(chunks)
        ]


def warm_up(key: PRNGKeyArray, kernel: Kernel, each: tuple, *shared: Any) -> None:
    """Compile in the background the kernel that `stream` will need for chunks shaped like `each`."""
    chunk = (None, np.arange(len(each[0])), each)
    threading.Thread(target=_Worker(key, kernel, shared).compile, args=(chunk,)).start()


def stream(
    key: PRNGKeyArray,
    kernel: Kernel,
    chunks: Iterable[tuple[Note, np.ndarray, tuple]],
    *shared: Any,
    ahead: int = AHEAD,
) -> Iterator[tuple[Note, PyTree]]:
    """Run chunks of restarts side by side, and yield `(note, results)` for each in order, on the host.

    A chunk is `(note, ids, each)`, and all have one shape; its restart j computes
    `kernel(fold_in(key, ids[j]), *(a[j] for a in each), *shared)`. Chunk c is drawn from `chunks` just
    after chunk c − `ahead` has been yielded, so a generator may build on results.

    Several devices take a chunk each. One device gets a thread for each chunk that fits in its memory,
    because XLA runs a loop of small operations on one core. Neither changes a result. Under
    `jax.distributed` every host makes the same call and gets every result.

    Raises:
        ValueError: if not even one chunk fits in a device's memory.
    """
    chunks = iter(chunks)
    if (first := next(chunks, None)) is None:
        return
    work = _Worker(key, kernel, shared)
    threads = int(min(work.room(first), ahead, _devices.cores()))
    chunks = itertools.chain([first], chunks)
    del first  # it may be large
    yield from _in_waves(work, chunks, ahead) if work.width > 1 else _in_threads(work, chunks, ahead, threads)


def _in_threads(work: _Worker, chunks: Iterator[Chunk], ahead: int, threads: int) -> Iterator[Any]:
    pending: deque[Future[list]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for chunk in chunks:
            pending.append(pool.submit(work, [chunk]))
            if len(pending) == ahead:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _in_waves(work: _Worker, chunks: Iterator[Chunk], ahead: int) -> Iterator[Any]:
    """Waves start from the calling thread, so that all hosts meet their collectives in one order."""
    waiting: list[Chunk] = []
    finished: deque[Any] = deque()
    while True:
        waiting += itertools.islice(chunks, ahead - len(waiting) - len(finished))
        if not finished:
            if not waiting:
                return
            finished.extend(work(waiting[: work.width]))
            del waiting[: work.width]
        yield finished.popleft()


def run(key: PRNGKeyArray, kernel: Kernel, count: int, *shared: Any, chunk: int) -> Iterator[PyTree]:
    """Yield `kernel(fold_in(key, i), *shared)` for i below `count`, stacked `chunk` restarts at a time.

    The last chunk is computed whole and then cut, because the shape of a batch changes its rounding.
    """
    if count < 1:
        raise ValueError(f"restarts must be at least 1, got {count}")
    chunks = ((count - first, np.arange(first, first + chunk), ()) for first in range(0, count, chunk))
    for wanted, results in stream(key, kernel, chunks, *shared, ahead=max(AHEAD, lanes())):
        yield jax.tree.map(itemgetter(slice(wanted)), results)
