"""Epochs: the order of their rows, and loops that can pause at any step and skip runs that have ended."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from jaxneuro._xla import in_any_run as in_any_run

_SWAPS = 20  # rounds of a shuffle; two rows move as one through all of them once in 2²⁰ times


def _mixed(bits: Array) -> Array:
    """MurmurHash3's finaliser: every bit of the result depends on every bit of `bits`."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _words(key: PRNGKeyArray, stream: Any, count: int) -> UInt32[Array, " count"]:
    """Random bits by hashing. Each draw or split of `jax.random` takes a tenth of a second to compile."""
    own = jax.random.key_data(key)
    seed = _mixed(own[0] ^ _mixed(own[-1] + jnp.asarray(stream).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)))
    return _mixed(_mixed(seed + jnp.arange(1, count + 1, dtype=jnp.uint32)) ^ own[-1])


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Float[Array, "..."]:
    """Numbers from 0 up to 1, which are independent of the same key's shuffles."""
    return ((_words(key, -1, math.prod(shape)) >> 8).astype(dtype) / 2**24).reshape(shape)


def shuffled(key: PRNGKeyArray, epoch: Any, rows: int, count: int | None = None) -> Int[Array, " count"]:
    """The order in which an epoch presents the rows, cut or repeated to a length of `count`.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). Each round pairs the rows off round a
    random pivot, and tosses a coin for each pair. Unlike `jax.random.permutation`, it needs no sort.
    """

    def swap_or_not(row: Array, words: Array) -> tuple[Array, None]:
        pivot, coins = words[0] % jnp.uint32(rows), words[1]
        partner = jnp.where(row > pivot, pivot + rows, pivot) - row
        heads = _mixed(jnp.maximum(row, partner) ^ coins) >> 31
        return jnp.where(heads == 1, partner, row), None

    places = jnp.arange(count or rows, dtype=jnp.uint32) % rows
    return jax.lax.scan(swap_or_not, places, _words(key, epoch, 2 * _SWAPS).reshape(-1, 2))[0].astype(int)


def through_epochs(
    first: Array,
    last: Array,
    steps: int,
    state: PyTree,
    begin: Callable[[Array, PyTree], PyTree],
    step: Callable[[Array, Array, PyTree], PyTree],
    end: Callable[[Array, Array, PyTree], PyTree] | None = None,
    *,
    final: Any = False,
    ended: Callable[[PyTree], Array] | None = None,
) -> PyTree:
    """Take the steps from `first` up to `last` of a run whose epochs have `steps` each.

    A driver's span can start and stop within an epoch. `begin(epoch, state)` comes before an epoch's first
    `step(epoch, index, state)`, and `end(epoch, steps taken, state)` after its last, or in a `final` span
    after the last there is. No more epochs begin once every run has `ended(state)`.
    """

    def unfinished(carry: tuple[Array, PyTree]) -> Array:
        more = (carry[0] * steps < last) & (first < last)
        return more if ended is None else more & in_any_run(~ended(carry[1]))

    def when(flag: Array, action: Callable[..., PyTree], *arguments: Any) -> PyTree:
        return (
            action(*arguments) if steps == 1 else jax.lax.cond(flag, action, lambda *all: all[-1], *arguments)
        )

    def one(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        epoch, state = carry
        start, stop = (jnp.clip(bound - epoch * steps, 0, steps) for bound in (first, last))
        state = when(start == 0, begin, epoch, state)
        if steps == 1:
            state = step(epoch, start, state)
        else:
            state = jax.lax.fori_loop(start, stop, functools.partial(step, epoch), state)
        return epoch + 1, state if end is None else when((stop == steps) | final, end, epoch, stop, state)

    return jax.lax.while_loop(unfinished, one, (first // steps, state))[1]
