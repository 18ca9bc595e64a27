"""An algorithm, compiled for chunks of restarts and spread over cores, devices and hosts.

A *group* is one chunk for each device. Its arrays have a first axis of devices, and stay where they are.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxneuro import _devices
from jaxneuro._arrays import make_room
from jaxneuro._devices import SPLIT, WHOLE, place
from jaxneuro._stack import with_deep_stack
from jaxneuro.restarts._kernel import Algorithm, Kernel, Reading, Span, alike

_MEMORY_SHARE = 0.8


class Setting(NamedTuple):
    """What all chunks share."""

    algorithm: Kernel | Algorithm
    chunk: int
    key: PRNGKeyArray
    problem: PyTree
    initial: PyTree
    wanted: Any
    """Restarts from this number on only fill their chunk."""
    merged: int | None
    """The same number where it decides a shape."""

    def ids(self, first: Array) -> Array:
        return first + jnp.arange(self.chunk, dtype=first.dtype)

    def each(self, function: Callable[..., PyTree], *own: Any) -> PyTree:
        """Call a function of one restart for the whole chunk."""
        return function(*own) if self.algorithm.batched else jax.vmap(function)(*own)


class Group(NamedTuple):
    first: Any
    """The number of each chunk's first restart."""
    keys: PRNGKeyArray
    state: PyTree


class Summary(NamedTuple):
    """What a chunk has found, with a first axis of devices."""

    cost: Array
    """The best restart's, as a vector in its own dtype."""
    remainder: Array
    """Infinite if that restart is worthless."""
    number: Array
    answer: PyTree
    records: PyTree
    answers: PyTree
    """Every restart's, if the algorithm merges them."""


def _init(setting: Setting, first: Array) -> tuple[PRNGKeyArray, PyTree]:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(setting.key, setting.ids(first))
    starts = jax.tree.map(lambda rows: rows[setting.ids(first) % len(rows)], setting.initial)
    return keys, setting.each(
        lambda key, *start: setting.algorithm.init(key, setting.problem, *start),
        keys,
        *(() if starts is None else (starts,)),
    )


@dataclasses.dataclass(frozen=True)
class _Advance:
    """Takes a span's steps, or a fixed `count` of them. Also says whether the whole chunk has finished."""

    count: int | None = None

    def __call__(self, setting: Setting, span: Span, first: Array, keys: PRNGKeyArray, state: PyTree) -> Any:
        algorithm: Any = setting.algorithm
        advance = (
            algorithm.advance if self.count is None else functools.partial(algorithm.take, count=self.count)
        )
        after = setting.each(lambda key, state: advance(key, state, span, setting.problem), keys, state)
        state = alike(state, after, "advance")
        if algorithm.finished is None:
            return state, jnp.array(False)
        return state, jnp.all(setting.each(lambda state: algorithm.finished(state, setting.problem), state))


def _merge(
    setting: Setting, step: Array, answers: list[PyTree], first: Array, keys: PRNGKeyArray, state: PyTree
) -> PyTree:
    merge = setting.algorithm.merge
    assert merge is not None
    keys = jax.vmap(jax.random.fold_in, (0, None))(keys, ~step)

    def stacked(*groups: Array) -> Array:
        return jnp.concatenate([group.reshape(-1, *group.shape[2:]) for group in groups])[: setting.merged]

    everyone = jax.tree.map(stacked, *answers)
    after = setting.each(lambda key, state: merge(key, state, everyone, setting.problem), keys, state)
    return alike(state, after, "merge")


def _read(setting: Setting, first: Array, keys: PRNGKeyArray, state: PyTree) -> Summary:
    reading: Reading = setting.each(lambda state: setting.algorithm.read(state, setting.problem), state)
    columns = list(jnp.reshape(reading.cost, (setting.chunk, -1)).T)
    ids = setting.ids(first)
    worthless = functools.reduce(jnp.logical_or, map(jnp.isnan, columns), ids >= setting.wanted)
    remainder = jnp.zeros_like(columns[0]) if reading.remainder is None else jnp.nan_to_num(reading.remainder)
    ranks = (jnp.where(worthless, jnp.zeros_like(column), column) for column in (*columns, remainder))
    # One stable sort compiles far sooner than a minimum of each column in turn.
    ranked = jax.lax.sort((worthless, *ranks, ids), num_keys=len(columns) + 2)
    lost, *cost, remainder, number = (column[0] for column in ranked)
    answer = jax.tree.map(lambda answers: answers[number - first], reading.answer)
    answers = None if setting.algorithm.merge is None else reading.answer
    return Summary(
        jnp.stack(cost), jnp.where(lost, jnp.inf, remainder), number, answer, reading.record, answers
    )


def _as_row(x: Any) -> Array:
    x = jnp.asarray(x)
    return (x.astype(x.dtype) if x.weak_type else x)[None]  # a state's types must not change with a step


def _on_each_device(
    function: Callable[..., PyTree], mesh: Mesh | None, static: tuple, whole: tuple, split: tuple
) -> PyTree:
    """Each device sees the shapes that it would see alone, and so rounds alike.

    Every device gets the `whole` arguments, the first of which is the setting's arrays, and its own row of
    the `split` ones. `static` is the rest of the setting, flattened.
    """

    def one(whole: tuple, split: tuple) -> PyTree:
        setting = eqx.combine(whole[0], jax.tree.unflatten(*static))
        results = function(setting, *whole[1:], *jax.tree.map(lambda x: x[0], split))
        return jax.tree.map(_as_row, results)

    if mesh is not None:
        one = jax.shard_map(one, mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=SPLIT, check_vma=False)
    return one(whole, split)


@functools.cache
def _jitted(platform: str, one_thread: bool, optimised: bool) -> Any:
    options: dict[str, Any] = {}
    if platform == "cpu":
        options["xla_cpu_prefer_vector_width"] = 512  # the default leaves half of AVX-512 unused
        if not optimised:
            options["xla_backend_optimization_level"] = 0
        if one_thread:
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(_on_each_device, static_argnums=(0, 1, 2), compiler_options=options)


@jax.jit
def _row(tree: PyTree, row: Any) -> PyTree:
    return jax.tree.map(lambda x: x[row], tree)


class Programs:
    """Runs groups of chunks. Use it in a `with` block, which ends its threads.

    A lone CPU device gets a thread for each chunk that fits in its memory, because XLA runs a loop of small
    operations on one core. Several devices are called from one thread, so that all hosts meet their
    collectives in one order.

    An accelerator's host must wait on every trip of a loop whose count is data. So there a kernel's span is
    made of programs of a fixed count, which are queued without waiting.

    Raises:
        ValueError: if not even one chunk fits in a device's memory.
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        algorithm: Kernel | Algorithm,
        problem: PyTree,
        initial: PyTree,
        chunk: int,
        count: int,
    ) -> None:
        make_room()
        devices = _devices.devices()
        self.width, self.chunk, self.count = len(devices), chunk, count
        self._mesh = _devices.mesh() if self.width > 1 else None
        self._x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
        self._device = jax.config.jax_default_device  # type: ignore[attr-defined]
        self._jitted = functools.partial(_jitted, devices[0].platform, count > chunk)
        merged = None if algorithm.merge is None else count
        setting = place(Setting(algorithm, chunk, key, problem, initial, np.int32(count), merged))
        self._arrays, static = eqx.partition(setting, eqx.is_array)
        leaves, structure = jax.tree.flatten(static)
        self._static, self._algorithm = (structure, tuple(leaves)), algorithm
        self._counts: tuple[int | None, ...] = () if algorithm.advance is None else (None,)
        if isinstance(algorithm, Kernel) and not _devices.on_cpu():
            self._counts = tuple(sorted({algorithm.block, 1}, reverse=True))
        self._pool = ThreadPoolExecutor(max(_devices.cores(), 2))
        self._compiled: dict[Callable[..., PyTree], Future] = {}
        try:
            self.room = self._compile(algorithm)
            """How many chunks fit in a device's memory."""
        except BaseException:
            self._pool.shutdown(cancel_futures=True)
            raise
        self.threads = int(min(self.room, _devices.lanes())) if self.width == 1 else 1
        """How many groups run at once."""

    def __enter__(self) -> "Programs":
        return self

    def __exit__(self, *_: Any) -> None:
        self._pool.shutdown(cancel_futures=True)

    @with_deep_stack
    def _compile(self, algorithm: Kernel | Algorithm) -> float:
        """Compile each program while the next is traced, and return how many chunks fit in memory."""
        quick = isinstance(algorithm, Kernel) and algorithm.quick_start

        def lower(function: Callable[..., PyTree], whole: tuple, split: tuple) -> PyTree:
            jitted = self._jitted(not quick or function not in (_init, _read))
            lowered = jitted.lower(function, self._mesh, self._static, (self._arrays, *whole), split)
            self._compiled[function] = self._pool.submit(self._in_thread, lowered.compile)
            return lowered.out_info

        first = self._firsts(0)
        group = first, *_devices.placeholders(lower(_init, (), (first,)), SPLIT)
        for count in self._counts:
            lower(_Advance(count), (self._span(0, 0, 0, 0),), group)
        answers = _devices.placeholders(lower(_read, (), group).answers, WHOLE)
        if algorithm.merge is not None:
            groups = -(-self.count // (self.width * self.chunk))
            lower(_merge, (place(np.uint32(0)), [answers] * groups), group)
        sizes = [program.result().memory_analysis() for program in self._compiled.values()]
        need = max(
            (s.argument_size_in_bytes + s.output_size_in_bytes + s.temp_size_in_bytes for s in sizes if s),
            default=0,
        )
        if need > (memory := _MEMORY_SHARE * _devices.memory()):
            raise ValueError(
                f"a chunk of {self.chunk} restarts needs {need / 1e9:.3g} GB, "
                f"and the device can spare {memory / 1e9:.3g} GB"
            )
        return memory / max(need, 1)

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with jax.enable_x64(self._x64), jax.default_device(self._device):
            return function(*arguments)

    def _firsts(self, first: int) -> Any:
        firsts = np.int32(first) + self.chunk * np.arange(self.width, dtype=np.int32)
        return firsts if self._mesh is None else place(firsts, SPLIT)

    def _span(self, start: int, stop: int, end: int, rate: float) -> Span:
        span: Any = Span(*map(np.int32, (start, stop, end)), np.float32(rate))  # type: ignore[call-arg,arg-type]
        return span if self._mesh is None else place(span)

    def _run(self, function: Callable[..., PyTree], whole: tuple, split: tuple) -> PyTree:
        return self._compiled[function].result()((self._arrays, *whole), tuple(split))

    def _for_each(self, work: Callable[[Any], PyTree], groups: Sequence[Any]) -> list[PyTree]:
        """Share the groups among the threads, and wait for them all."""

        def share(groups: Sequence[Any]) -> list[PyTree]:
            return jax.block_until_ready([work(group) for group in groups])

        threads = min(self.threads, len(groups))
        others = [self._pool.submit(self._in_thread, share, groups[k::threads]) for k in range(1, threads)]
        results: list[PyTree] = [None] * len(groups)
        for k, done in enumerate([share(groups[::threads]), *(other.result() for other in others)]):
            results[k::threads] = done
        return results

    def start(self, first: int, restarts: int) -> list[Group]:
        """The groups that hold so many restarts, from number `first`."""
        firsts = [self._firsts(k) for k in range(first, first + restarts, self.width * self.chunk)]
        return self._for_each(lambda first: Group(first, *self._run(_init, (), (first,))), firsts)

    def advance(
        self, groups: list[Group], start: int, stop: int, end: int, rate: float
    ) -> tuple[list[Group], bool]:
        """The groups after the steps of a `Span`, and whether all their restarts have finished."""
        calls = []
        for count in self._counts:
            while stop - start >= (length := count or max(stop - start, 1)):
                calls.append((_Advance(count), self._span(start, start + length, end, rate)))
                start += length

        def work(group: Group) -> tuple[Group, Array]:
            for program, span in calls:
                state, flag = self._run(program, (span,), group)
                group = group._replace(state=state)
            return group, flag

        after, flags = zip(*self._for_each(work, groups), strict=True)
        return list(after), self._algorithm.finished is not None and bool(np.all(self.fetch(flags)))

    def read(self, groups: list[Group]) -> list[Summary]:
        return self._for_each(functools.partial(self._run, _read, ()), groups)

    def merge(self, groups: list[Group], summaries: list[Summary], step: int) -> list[Group]:
        answers = self._everywhere([summary.answers for summary in summaries])
        states = self._for_each(
            functools.partial(self._run, _merge, (place(np.uint32(step)), answers)), groups
        )
        return [group._replace(state=state) for group, state in zip(groups, states, strict=True)]

    def _everywhere(self, tree: PyTree) -> PyTree:
        return tree if self._mesh is None else _devices.gather(tree, self._mesh)

    def fetch(self, tree: PyTree, row: int | None = None) -> PyTree:
        """Bring arrays with a first axis of devices to every host: whole, or one device's `row`."""
        if row is not None and self._mesh is not None:
            return jax.device_get(self._everywhere(_row(tree, row)))
        tree = jax.device_get(self._everywhere(tree))
        return tree if row is None else jax.tree.map(lambda x: x[row], tree)
