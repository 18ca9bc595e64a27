"""A fitted model: a network in layers, with the scaling and the labels that lead to it from a user's rows.

`weights[l][j, i]` carries input i of layer l into its neuron j.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows
from jaxneuro._saveable import saveable

Batch = tuple[Array, Array]
"""Inputs, and their targets or class numbers."""

_MAX_CLASSES = 1000
_FEW_CLASSES = 20  # distinct integers that may be taken for classes
_TRUTH = {"0": "false", "no": "false", "1": "true", "yes": "true"}
_SPAN = 6  # a column's range is at most this many of its scaled units, so that rare values stay moderate
_CACHED, _FEWEST_ROWS = 2**17, 64  # numbers in a block of rows on the host, so that it stays in the cache
BLOCK = 2**22  # the most numbers in the widest layer, for one block of rows
_LONG, _SHORT = 8192, 256  # rows in a block. With only two lengths, a new number of rows compiles nothing


def as_inputs(x: Any, width: int) -> Array:
    return with_width(as_float(x), width)


def with_width(x: Any, width: int, shape: tuple[int, ...] = ()) -> Any:
    """An array with a last axis of `width`. For a width of 1, a vector is one value a pattern.

    A pattern may also have the `shape` of an image, with or without the axis of a single channel.
    """
    for own in shape, shape[: -1 if shape[-1:] == (1,) else None]:
        if len(own) > 1 and x.shape[-len(own) :] == own:
            return x.reshape(*x.shape[: -len(own)], width)
    if width == 1 and x.ndim <= 1 and x.shape != (1,):
        x = x[..., None]
    if x.shape[-1:] != (width,):
        images = f" or patterns of the shape {shape}," * (len(shape) > 1)
        raise ValueError(f"expected {width} inputs along the last axis,{images} got shape {x.shape}")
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


def looks_like_labels(y: Any) -> bool:
    """Whether `y` holds text, booleans, or up to 20 distinct integers that come twice each on average."""
    y = np.asarray(y)
    if y.dtype.kind in "iu" and y.ndim and y.size == len(y):
        return 2 <= len(np.unique(y)) <= min(_FEW_CLASSES, len(y) / 2)
    return y.dtype.kind in "USb" or (y.dtype.kind == "O" and any(isinstance(label, str) for label in y.flat))


def as_labels(y: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The distinct labels in order, and each row's position among them."""
    y = np.asarray(y)
    if not y.ndim or y.size != len(y):
        raise ValueError(f"a classifier needs one label for each row, got shape {y.shape}")
    missing = np.flatnonzero((y != y) | (np.equal(y, np.array(None)) if y.dtype == object else False))
    if len(missing):
        raise ValueError(f"label {missing[0]}, counted from 0, is missing")
    labels, classes = np.unique(y.astype(str) if y.dtype.kind == "S" else y.ravel(), return_inverse=True)
    if not 2 <= len(labels) <= _MAX_CLASSES:
        raise ValueError(f"a classifier needs 2 to {_MAX_CLASSES:,} different labels, got {len(labels):,}")
    return tuple(labels.tolist()), classes.ravel()


def indicators(cells: Iterable[Any], categories: Sequence[str]) -> np.ndarray:
    """A row for each cell, with 1 in the column of its category and 0 in the others; NaN if it has none.

    Letter case does not matter. Two categories need only the second's column, and "false" and "true" may
    also be spelt 0 and 1, or no and yes.

    Examples:
        >>> indicators(["Red", "blue"], ["blue", "green", "red"]).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    places = {category.casefold(): k for k, category in enumerate(categories)}
    if list(places) == ["false", "true"]:
        places |= {word: places[truth] for word, truth in _TRUTH.items()}
    one_hot = np.eye(len(categories))[:, int(len(categories) == 2) :]
    rows = np.vstack([one_hot, np.full(one_hot.shape[1], np.nan)])
    return rows[[places.get(str(cell).casefold(), -1) for cell in cells]]


@saveable("feedforward.Scaling")
class Scaling(eqx.Module):
    """(x − offset) / scale, column by column. The numbers are Python floats, so they stay in float64.

    A constant column has a scale of 0 and maps to 0, since a network can learn nothing about it.
    """

    offset: tuple[float, ...] = eqx.field(static=True)
    scale: tuple[float, ...] = eqx.field(static=True)

    def apply(self, x: Any) -> Any:
        centred = x - np.array(self.offset, ndmin=np.ndim(x))
        centred /= np.array([scale or np.inf for scale in self.scale], ndmin=np.ndim(x))
        return centred

    def invert(self, x: Any) -> Any:
        return x * np.array(self.scale, ndmin=np.ndim(x)) + np.array(self.offset, ndmin=np.ndim(x))


def row_blocks(rows: int, columns: int) -> list[slice]:
    size = max(_CACHED // columns, _FEWEST_ROWS)
    return [slice(first, first + size) for first in range(0, rows, size)]


def scaling_of(x: np.ndarray, *, exact: bool = False) -> Scaling:
    """Centre each column, and divide it by its deviation; unless `exact`, by no less than range / 6."""
    low, high, blocks = x.min(axis=0), x.max(axis=0), row_blocks(*x.shape)
    constant = low == high
    size = np.maximum(-low, high)  # the sums are in this unit, since squares of the original could overflow
    size[size == 0] = 1
    mean = sum((x[block] / size).sum(axis=0) for block in blocks) / len(x)
    variance = sum(((x[block] / size - mean) ** 2).sum(axis=0) for block in blocks) / len(x)
    scale = np.maximum(np.sqrt(variance) * size, 0 if exact else high / _SPAN - low / _SPAN)
    offset = np.where(constant, low, mean * size)
    return Scaling(tuple(offset.tolist()), tuple(np.where(constant, 0.0, scale).tolist()))


@saveable("feedforward.Model")
class Model(eqx.Module):
    """What `fit` learns: a network in the data's own units. A classifier has `labels`."""

    network: Any
    """A `feedforward.Network`, a `layered.Network` or a `layered.Hierarchy`, which works in scaled units."""
    input_scaling: Scaling
    output_scaling: Scaling | None
    labels: tuple[Any, ...] | None = eqx.field(static=True, default=None)
    inputs: tuple[str, ...] | None = eqx.field(static=True, default=None)
    """The names of the input columns, for a model fitted to a table."""
    targets: tuple[str, ...] | None = eqx.field(static=True, default=None)
    columns: tuple[str, ...] | None = eqx.field(static=True, default=None)
    """All the columns of that table, in its order."""
    headed: bool = eqx.field(static=True, default=False)
    """Whether those names came from a header; if not, they are positions counted from 1."""
    categories: tuple[tuple[str, ...] | None, ...] | None = eqx.field(static=True, default=None)
    """For each input column, its categories, or None if it holds numbers. See `encode`."""
    extents: Array | None = None
    """The lowest and the highest value that training rows gave each input and each neuron, in scaled units.
    `hardware.build` fits its rails and its converters to them."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.network.sizes

    @property
    def input_shape(self) -> tuple[int, ...]:
        """That of a pattern. An image may come flattened too."""
        return getattr(self.network, "input_shape", self.sizes[:1])

    def rows(self, x: Any) -> np.ndarray:
        """The patterns as a matrix. Images of another shape are refused, even if they have as many pixels."""
        if np.ndim(x) > 2 and len(self.input_shape) > 1:
            x = with_width(np.asarray(x), self.sizes[0], self.input_shape)
        return as_rows(x, "the inputs")

    def __call__(self, x: Any) -> Array:
        """The outputs, or a classifier's probabilities, as a kernel in JAX's precision.

        Inputs that are not JAX's are scaled first, in float64, so that a large offset does no harm.
        """
        on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x))
        x = with_width(as_float(x) if on_device else np.asarray(x), self.sizes[0], self.input_shape)
        outputs = self.network(self.input_scaling.apply(x))
        return jax.nn.softmax(outputs) if self.output_scaling is None else self.output_scaling.invert(outputs)

    def encode(self, rows: Any) -> np.ndarray:
        """The network's inputs for rows of numbers and categories; a category becomes `indicators`."""
        rows = np.array(rows, object, ndmin=2)
        categories = self.categories or (None,) * len(self.input_scaling.scale)
        if rows.shape[1:] != (len(categories),):
            raise ValueError(
                f"expected a row of {len(categories)} values for each pattern, got shape {rows.shape}"
            )
        blocks = []
        for cells, known in zip(rows.T, categories, strict=True):
            blocks.append(cells[:, None].astype(float) if known is None else indicators(cells, known))
            if known is not None and np.isnan(blocks[-1]).any():
                unknown = cells[np.isnan(blocks[-1][:, 0])][0]
                raise ValueError(f"{unknown!r} is none of the categories {', '.join(known)[:200]}")
        return np.hstack(blocks)

    def _outputs(self, x: Any) -> np.ndarray:
        if self.categories is not None and np.asarray(x).dtype.kind in "OU":
            x = self.encode(x)
        shape, x = np.shape(x), self.rows(x)
        if x.shape[1] != self.sizes[0]:
            raise ValueError(f"expected a row of {self.sizes[0]} inputs for each pattern, got shape {shape}")
        with np.errstate(over="ignore"):
            blocks = _layers_by_block(self.network, x, self.input_scaling.apply)
            outputs = np.concatenate([layers[-1] for layers in blocks], dtype=float)
        if not (finite := np.isfinite(outputs).all(axis=1)).all():
            raise ValueError(
                f"pattern {finite.argmin()}, counted from 0, overflows: it is far from the training data"
            )
        return outputs

    def predict(self, x: Any) -> np.ndarray:
        """A label or a float64 value for each row of `x`; a row of values if there are several targets.

        Rows that hold categories are encoded first.
        """
        outputs = self._outputs(x)
        if self.output_scaling is None:
            return np.array(self.labels)[outputs.argmax(axis=1)]
        outputs = self.output_scaling.invert(outputs)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def probabilities(self, x: Any) -> np.ndarray:
        """A classifier's probability of each of its `labels`, for each row of `x`."""
        from scipy.special import softmax

        if self.labels is None:
            raise ValueError("a regression model has no probabilities")
        return softmax(self._outputs(x), axis=1)


@jax.jit
def _layers(network: Any, x: Array) -> tuple[Array, ...]:
    return network.layers(x)


def _layers_by_block(
    network: Any, x: np.ndarray, scale: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Iterator[list[np.ndarray]]:
    """Every layer's outputs, on the host, for one block of rows after another."""
    long = max(1, min(_LONG, BLOCK // max(network.sizes)))
    while len(x):
        length = long if len(x) >= long else min(_SHORT, long)
        block, x = scale(x[:length]), x[length:]
        padded = np.pad(block, ((0, length - len(block)), (0, 0)), mode="edge")
        yield [np.asarray(layer)[: len(block)] for layer in _layers(network, as_float(padded))]


def _sample(network: Any, x: Any) -> Any:
    return x[:: math.ceil(len(x) * max(network.sizes) / BLOCK)]


def _extents(layers: Iterable[Any], xp: Any) -> Any:
    return xp.hstack([xp.stack([xp.nanmin(layer, axis=0), xp.nanmax(layer, axis=0)]) for layer in layers])


@jax.jit
def extents_of(network: Any, x: Array) -> Array:
    """`Model.extents` for rows of scaled inputs. The neurons' are judged on an even sample of them."""
    return _extents([x, *network.layers(_sample(network, x))], jnp)


def extents_on_host(network: Any, x: np.ndarray) -> Array:
    """`extents_of`, with no program to compile but the one that `predict` needs too."""
    blocks = _layers_by_block(network, _sample(network, x))
    return as_float(_extents([x, *map(np.concatenate, zip(*blocks, strict=True))], np))


def targets_for(model: Model, sizes: Sequence[int], x: np.ndarray, y: Any) -> np.ndarray:
    """The targets as the values or class numbers of a model, whose inputs `x` must fit."""
    inputs, *_, outputs = sizes
    if x.shape[1] != inputs:
        raise ValueError(f"the trained model has {inputs} inputs, but the rows have {x.shape[1]}")
    if model.labels is None:
        if (y := as_rows(y, "the targets")).shape[1] != outputs:
            raise ValueError(f"the trained model has {outputs} outputs, but the targets have {y.shape[1]}")
        return paired(x, y)
    numbers = {label: number for number, label in enumerate(model.labels)}
    try:
        return paired(x, np.array([numbers[label] for label in np.ravel(y).tolist()]))
    except KeyError as error:
        raise ValueError(f"the trained model has no class {error}") from None


def paired(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if len(x) != len(y):
        raise ValueError(f"there are {len(x)} rows of inputs but {len(y)} of targets")
    return y
