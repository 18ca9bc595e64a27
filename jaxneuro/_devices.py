"""The devices and hosts that restarts run on, their memory, and moving arrays to them."""

import functools
import os
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

WHOLE, SPLIT = PartitionSpec(), PartitionSpec("chunks")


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
