"""The devices and hosts that restarts run on, how much each takes at once, and moving arrays to them."""

import functools
import os
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

WHOLE, SPLIT = PartitionSpec(), PartitionSpec("chunks")

# For each platform: the numbers that a chunk's states should hold, and the most restarts in a chunk.
# A CPU core wants them in its cache. An accelerator wants enough to hide the cost of launching a kernel.
_CPU = (2**16, 256)
_ACCELERATOR = (2**26, 8192)
_BYTES_A_NUMBER = 256  # of memory: single precision, with room for a step's temporaries and a second chunk


def devices() -> list[Any]:
    """The devices that restarts run on: those of every host, unless `jax.default_device` names one."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.devices(chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def mesh() -> Mesh:
    return Mesh(np.array(devices()), ("chunks",))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> float:
    """The bytes that each device can hold. CPU devices share their host's memory."""
    local = [device for device in devices() if device.process_index == jax.process_index()]
    if limit := (local[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    if not hasattr(os, "sysconf"):
        return np.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / len(local)


class Device(NamedTuple):
    """What the choice of a chunk needs to know about a device."""

    platform: str
    """"cpu", "gpu" or "tpu"."""
    memory: float
    """In bytes."""

    @classmethod
    def present(cls) -> "Device":
        """The kind that restarts run on here."""
        return cls(devices()[0].platform, memory())


def chunk_size(numbers: int, most: int | None = None, *, least: int = 1, device: Device | None = None) -> int:
    """The restarts to run together, if the working state of each holds so many `numbers`.

    Args:
        most: a limit, such as the restarts that are wanted at all.
        least: the restarts that a kernel needs to fill a CPU's vectors. It yields to memory and to `most`.
        device: by default, the one that is present.

    Examples:
        >>> from jaxneuro import restarts
        >>> [restarts.chunk_size(2000, device=restarts.Device(kind, 16e9)) for kind in ("cpu", "gpu")]
        [32, 8192]
    """
    device = device or Device.present()
    wanted, limit = _CPU if device.platform == "cpu" else _ACCELERATOR
    numbers = max(numbers, 1)
    size = min(max(wanted // numbers, least), limit, device.memory / (_BYTES_A_NUMBER * numbers))
    power_of_two = 1 << max(0, int(size).bit_length() - 1)
    return power_of_two if most is None else max(1, min(power_of_two, most))


def lanes() -> int:
    """How many chunks can run at once: one on each device, or on each core of a lone CPU device."""
    found = devices()
    return cores() if len(found) == 1 and on_cpu() else len(found)


def device_name() -> str:
    """The kind of device that results come from; one seed gives one result on each kind."""
    return str(devices()[0].device_kind)


def on_cpu() -> bool:
    """Whether work runs on a CPU, where small batches stay in the cache and a loop's test costs nothing."""
    return Device.present().platform == "cpu"


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def place(tree: PyTree, spec: PartitionSpec = WHOLE) -> PyTree:
    """Copy arrays that every host holds to every device, or split their first axis between the devices.

    Python floats become arrays, so that a new one compiles nothing.
    """
    tree = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, tree)
    if len(devices()) == 1:
        return jax.tree.map(lambda leaf: jax.device_put(leaf) if eqx.is_array(leaf) else leaf, tree)
    sharding = NamedSharding(mesh(), spec)

    def put(leaf: Any) -> Any:
        if not eqx.is_array(leaf) or getattr(leaf, "sharding", None) == sharding:
            return leaf
        if is_key(leaf):
            return jax.random.wrap_key_data(put(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
        return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(put, tree)


def placeholders(tree: PyTree, spec: PartitionSpec) -> PyTree:
    """Stand-ins, for compiling, for arrays like these that `place` has placed."""
    sharding = NamedSharding(mesh(), spec) if len(devices()) > 1 else None
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


@functools.partial(jax.jit, static_argnums=1)
def gather(tree: PyTree, mesh: Mesh) -> PyTree:
    """Give every device, and so every host, the whole of each array."""
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, WHOLE))


def agreed(value: float) -> float:
    """The largest `value` among the hosts, which must all take the same turn after a look at the clock."""
    if jax.process_count() == 1 or len(devices()) == 1:
        return value
    return float(np.asarray(gather(place(np.full(len(devices()), value, "f4"), SPLIT), mesh())).max())
