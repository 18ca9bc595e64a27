"""Conversions and checks that kernels and drivers apply to their arguments."""

import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

Parameter = Any
"""A module's field that takes a number or any array, and holds it as a float array."""


def as_float(x: Any) -> Array:
    """Return `x` as an array of at least single precision, so that `jax.grad` accepts it."""
    if isinstance(x, jax.Array) and x.dtype in (jnp.float32, jnp.float64) and not x.weak_type:
        return x
    if not isinstance(x, jax.Array) and not any(map(is_traced, jax.tree.leaves(x))):
        x = np.asarray(x)
        x = x.astype(float) if x.dtype.kind in "biu" else x  # JAX would wrap large integers round
        if x.dtype in (np.float32, np.float64):  # jnp.asarray would compile a program for each new shape
            return jax.device_put(x.astype(jax.dtypes.canonicalize_dtype(x.dtype)))
    x = jnp.asarray(x)
    if jnp.iscomplexobj(x):
        raise ValueError("expected real numbers, got complex ones")
    return x.astype(x.dtype if x.dtype in (jnp.float32, jnp.float64) else float)


def is_traced(x: Any) -> bool:
    """Whether `x` stands for values that `jit`, `vmap` or `grad` will supply later."""
    return isinstance(x, jax.core.Tracer)


def require(x: Any, test: Callable[[np.ndarray], Any], message: str) -> None:
    """Raise `ValueError` unless `test` holds for every concrete value in the pytree `x`."""
    for leaf in jax.tree.leaves(x):
        if not is_traced(leaf):
            values = np.asarray(leaf)
            passed = np.asarray(test(values))
            if not passed.all():
                raise ValueError(f"{message}, got {values[~passed].flat[0]}")


def whole(value: Any, name: str, least: int, most: float = np.inf) -> int:
    """`value` as an int, if it is one within the bounds."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        bounds = f"of {least} or more" if most == np.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {bounds}, got {value!r}")
    return int(value)


def flag(value: Any, name: str) -> bool:
    """`value` as a bool, if it is one: a word such as "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_rows(x: Any, name: str) -> np.ndarray:
    """`x` on the host as a float64 matrix of finite numbers, with a row for each pattern."""
    x = np.asarray(x)
    if x.dtype.kind in "cmM" or not x.ndim or not x.size:
        raise ValueError(
            f"{name} must be real, with a row for each pattern; got {x.dtype} of shape {x.shape}"
        )
    x = x.astype(float, copy=False).reshape(len(x), -1)
    if not (finite := np.isfinite(x)).all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(f"{name} must be finite, got {x[row, column]} at [{row}, {column}]")
    return x


def as_duration(duration: Any) -> Array:
    """`duration` as an array, if it is one length of time."""
    duration = as_float(duration)
    if duration.ndim:
        raise ValueError(f"duration must be one number, got shape {duration.shape}")
    require(duration, lambda d: (d >= 0) & np.isfinite(d), "duration must be finite and not negative")
    return duration


def saved_times(save: Any, duration: Array) -> Array | None:
    """The times that a simulation's `save` asks for: a count of evenly spaced ones, or the times."""
    if save is None:
        return None
    if isinstance(save, int | np.integer):
        if save < 2:
            raise ValueError(f"save must be two or more points, or the times themselves, got {save}")
        return jnp.linspace(0, 1, int(save)) * duration
    times = as_float(save)
    if times.ndim != 1 or not len(times):
        raise ValueError(f"save must be a count or a list of times, got shape {times.shape}")
    if not is_traced(times) and not is_traced(duration):
        end = float(duration) * (1 + 1e-6)
        require(times, lambda t: (t >= 0) & (t <= end), "saved times must lie between 0 and the duration")
        require(np.diff(times), lambda gap: gap >= 0, "no gap between saved times may be negative")
    return times


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision, which accelerators otherwise trade for speed."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def without_gradient(tree: Any) -> Any:
    """`jax.lax.stop_gradient` for a pytree in which some leaves are no arrays."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


def positive_or(x: Any, otherwise: Any) -> Array:
    """`x` where it is positive, and elsewhere a value that is safe to divide by."""
    return jnp.where(x > 0, x, otherwise)


def straight_through(value: Array, rounded: Array) -> Array:
    """`rounded`, with the gradient of `value`: rounding has none of its own for a design to follow."""
    return jax.lax.stop_gradient(rounded.astype(value.dtype)) + (value - jax.lax.stop_gradient(value))


def as_pytree_callable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a plain function so that it is no leaf, which `jax.jit` and `jax.grad` would reject."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`equinox.filter_jit`, for which a Python float is data too, so that a new one compiles nothing.

    Whole numbers stay static, since they may be shapes: pass one that is a quantity through `as_float`.
    """

    @eqx.filter_jit
    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        _PROGRAMS.grew = True
        return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = jax.tree.map(float_as_array, (args, kwargs))
        if _PROGRAMS.grew and not any(map(is_traced, jax.tree.leaves((args, kwargs)))):
            make_room()
        return compiled(*args, **kwargs)

    return call


class _Programs:
    grew = False
    """Whether a kernel has been traced since the mappings were counted."""
    kept = 0
    """The mappings that outlived the last clearing."""


_PROGRAMS = _Programs()
_MAPPINGS, _ROOM = Path("/proc/self/maps"), 15_000


def make_room() -> None:
    """Have JAX forget its compiled programs, if they have taken a quarter of the process's memory mappings.

    JAX keeps thousands of programs, each with a hundred mappings or more. Linux allows 65,530, and past
    that XLA crashes.
    """
    _PROGRAMS.grew = False
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > _PROGRAMS.kept + _ROOM:
        jax.clear_caches()
        gc.collect()
        _PROGRAMS.kept = _MAPPINGS.read_bytes().count(b"\n")


def float_as_array(leaf: Any) -> Any:
    return jax.device_put(float(leaf)) if isinstance(leaf, float) else leaf
