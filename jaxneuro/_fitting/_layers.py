"""The shapes and the random start of weights in layers. `weights[l][j, i]` carries input i into neuron j."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float


def as_inputs(x: Any, width: int) -> Array:
    return with_width(as_float(x), width)


def with_width(x: Any, width: int) -> Any:
    """An array with a last axis of `width`. For a width of 1, a vector is one value a pattern."""
    if width == 1 and x.ndim <= 1 and x.shape != (1,):
        x = x[..., None]
    if x.shape[-1:] != (width,):
        raise ValueError(f"expected {width} inputs along the last axis, got shape {x.shape}")
    return x


def as_floats(arrays: Sequence[Any]) -> tuple[Array, ...]:
    return tuple(map(as_float, arrays))


def check_sizes(sizes: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, sizes))
    if len(sizes) < 2 or min(sizes) < 1:
        raise ValueError(
            f"sizes must give the inputs, any hidden layers and the outputs, each ≥ 1, got {sizes}"
        )
    return sizes


def sizes_of(weights: Sequence[Array]) -> tuple[int, ...]:
    return (*(w.shape[-1] for w in weights), *(w.shape[-2] for w in weights[-1:]))


def check_layers(weights: Sequence[Array], offsets: Sequence[Array], name: str) -> None:
    shapes = [w.shape for w in weights], [t.shape for t in offsets]
    layers = list(itertools.pairwise(sizes_of(weights))) if all(w.ndim == 2 for w in weights) else []
    if not layers or shapes != ([(n, m) for m, n in layers], [(n,) for _, n in layers]):
        raise ValueError(
            f"each layer needs weights of shape (neurons, inputs) and {name} of shape (neurons,), "
            f"got {shapes[0]} and {shapes[1]}"
        )


@functools.partial(jax.jit, static_argnames="sizes")
def random_layers(key: PRNGKeyArray, sizes: tuple[int, ...], scale: Any) -> tuple[list[Array], list[Array]]:
    """Normal weights and offsets, of deviation `scale` / √(n + 1) in a layer of n inputs."""
    shapes = [(n, m + 1) for m, n in itertools.pairwise(sizes)]
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    draws = jnp.split(scale * jax.random.normal(key, (ends[-1],)), ends[:-1])
    layers = [draw.reshape(shape) / math.sqrt(shape[1]) for draw, shape in zip(draws, shapes, strict=True)]
    return [w[:, :-1] for w in layers], [w[:, -1] for w in layers]
