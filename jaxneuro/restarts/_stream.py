"""Chunks that the host builds from earlier results, for the salesman's rewiring."""

import itertools
import threading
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


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator for a driver's own bookkeeping, seeded by `key`."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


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
