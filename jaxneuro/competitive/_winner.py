"""What clusters and maps share: finding each row's winner, presenting the rows, and running restarts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro import _xla
from jaxneuro._arrays import as_float, as_rows, is_traced, matmul, require
from jaxneuro._devices import on_cpu
from jaxneuro._random import shuffled
from jaxneuro.restarts import Found, Kernel, Limits, Span, chunk_size

MAX_UNITS = 10_000
MAX_PRESENTED = 2**30
"""Epochs × rows, which a driver counts in 32 bits."""

_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**20, 2**28  # numbers held at once, for a block of rows
_HOST_BLOCK, _FEWEST_ROWS = 2**16, 128  # distances held at once in NumPy, so that they stay in the cache
_FEW_UNITS = 64  # that do not fill a CPU's vectors
_LONGEST_BLOCK = 5000  # rows that are presented singly in a step of a kernel, which a stop must wait for
_JUDGED = 2**25  # distances on which a restart is judged
_CENTRED = 1001  # rows, at most, whose median is taken


def _check_features(weights: Any, x: Any) -> None:
    if weights.ndim < 2 or x.shape[-1:] != weights.shape[-1:]:
        raise ValueError(f"weights {weights.shape} and patterns {x.shape} must share their last axis")


def matching(weights: Any, x: Any) -> tuple[Array, Array]:
    """Both as floats of one precision, checked to have the same features."""
    weights, x = as_float(weights), as_float(x)
    _check_features(weights, x)
    dtype = jnp.result_type(weights, x)
    return weights.astype(dtype), x.astype(dtype)


def on_host(weights: Any, x: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Both as checked matrices in float64, where a large offset does no harm; None if one is JAX's."""
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((weights, x))) or not np.size(x):
        return None
    weights, x = np.asarray(weights), np.asarray(x)
    _check_features(weights, x)
    weights, x = (rows.reshape(-1, x.shape[-1]) for rows in (weights, x))
    return as_rows(weights, "the weights"), as_rows(x, "the patterns")


def checked(value: Any, test: Callable[[Any], Any], message: str) -> Array:
    """`value` as floats, if it passes the `test`. A traced one that fails becomes NaN."""
    require(value, test, message)
    value = as_float(value)
    return jnp.where(test(value), value, jnp.nan) if is_traced(value) else value


def checked_rate(rate: Any) -> Array:
    return checked(rate, lambda rate: (rate > 0) & (rate <= 1), "the rate must be above 0 and at most 1")


def squared_distances(rows: Array, prototypes: Array) -> Float[Array, "rows units"]:
    """It pays to lay the units along a CPU's vectors, if they are many."""
    if len(prototypes) > max(_FEW_UNITS, rows.shape[1]):
        return jnp.sum((rows[:, :, None] - prototypes.T[None]) ** 2, axis=1)
    return jnp.sum((rows[:, None] - prototypes[None]) ** 2, axis=2)


def by_blocks(function: Callable[[Array], PyTree], rows: Array, numbers: int) -> PyTree:
    """A function that holds so many `numbers` for each row. Within the cache it is ten times as fast."""
    return _xla.in_blocks(function, rows, max(1, (_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK) // numbers))


def costs(prototypes: Array, rows: Array) -> Float[Array, " rows"]:
    """Each row's squared distance from the nearest unit."""
    return by_blocks(lambda rows: squared_distances(rows, prototypes).min(axis=1), rows, prototypes.size)


def winner(prototypes: Any, x: Any, by: str = "distance") -> Int[Array, "..."]:
    """The unit that wins each pattern: the nearest, or `by="output"` the largest w·x. Ties go to the first.

    With a JAX array among the arguments this is a kernel, which gives −1 where a value is not finite.
    Otherwise the nearest unit is found on the host, in float64.

    Examples:
        >>> prototypes = [[1, 0], [5, 0]]
        >>> int(winner(prototypes, [1, 0])), int(winner(prototypes, [1, 0], by="output"))
        (0, 1)
    """
    if by == "distance" and (rows := on_host(prototypes, x)):
        return jnp.asarray(nearest(*rows).winner.reshape(np.shape(x)[:-1]))
    prototypes, x = matching(prototypes, x)
    return jnp.where(
        jnp.isfinite(x).all(axis=-1) & jnp.isfinite(prototypes).all(), winning(prototypes, x, by), -1
    )


def winning(prototypes: Array, x: Array, by: str = "distance") -> Int[Array, "..."]:
    """`winner`, unchecked."""
    if by not in ("distance", "output"):
        raise ValueError(f"the winner is chosen by 'distance' or by 'output', got {by!r}")
    if x.ndim == 1:
        scores = matmul(prototypes, x) if by == "output" else -jnp.sum((prototypes - x[None]) ** 2, axis=1)
        return scores.argmax() if len(scores) <= _FEW_UNITS else _xla.argmax(scores)

    def of_block(rows: Array) -> Array:
        scores = _xla.dot_rows(rows, prototypes) if by == "output" else -squared_distances(rows, prototypes)
        return _xla.argmax(scores)

    return by_blocks(of_block, x.reshape(-1, x.shape[-1]), prototypes.size).reshape(x.shape[:-1])


def _host_blocks(rows: int, columns: int) -> list[slice]:
    """A temporary for all the rows at once would take longer to allocate than to fill."""
    size = max(_HOST_BLOCK // columns, _FEWEST_ROWS)
    return [slice(start, start + size) for start in range(0, rows, size)]


class Nearest(NamedTuple):
    """Each row's two nearest prototypes."""

    winner: np.ndarray
    runner_up: np.ndarray
    """The winner again, if there is no other."""
    lead: np.ndarray
    """By how much the winner is nearer, at least."""


def _two_lowest(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The columns of each row's two lowest entries, and their values. It spoils `squares`."""
    rows, first = np.arange(len(squares)), squares.argmin(axis=1)
    lowest = squares[rows, first]
    squares[rows, first] = np.inf
    second = squares.argmin(axis=1)
    return first, second, lowest, squares[rows, second]


def nearest(prototypes: np.ndarray, data: np.ndarray) -> Nearest:
    """A matrix product ranks the units; where its rounding could matter, the differences decide."""
    winner, runner_up, lead = np.empty(len(data), int), np.empty(len(data), int), np.empty(len(data))
    lengths, pull = np.sum(prototypes**2, axis=1), -2 * prototypes.T
    rounding = 4 * (data.shape[1] + 2) * np.finfo(float).eps
    for block in _host_blocks(len(data), len(prototypes)):
        rows, squares = data[block], data[block] @ pull
        squares += lengths
        first, second, near, far = _two_lowest(squares)
        own = np.einsum("ij,ij->i", rows, rows)
        error = rounding * (own + lengths.max())
        gap = np.sqrt(np.maximum(far + own - error, 0)) - np.sqrt(near + own + error)
        if (close := gap <= 0).any():
            from scipy.spatial.distance import cdist

            first[close], second[close], near, far = _two_lowest(cdist(rows[close], prototypes))
            gap[close] = far - near
        winner[block], runner_up[block], lead[block] = first, second, gap
    return Nearest(winner, runner_up, lead)


def squared_errors(prototypes: np.ndarray, data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's squared distance from its prototype."""
    errors = (prototypes.take(labels[block], axis=0) - data[block] for block in _host_blocks(*data.shape))
    return np.concatenate([np.einsum("ij,ij->i", error, error) for error in errors])


def sums(data: np.ndarray, labels: np.ndarray, units: int) -> np.ndarray:
    """For each unit, the sum of the rows that it wins."""
    features = data.shape[1]
    totals = np.zeros(units * features)
    for block in _host_blocks(*data.shape):
        np.add.at(totals, (labels[block, None] * features + np.arange(features)).ravel(), data[block].ravel())
    return totals.reshape(units, features)


def with_ones(rows: Array) -> Array:
    return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)


def tally(
    rows: Float[Array, "rows features"], winners: Int[Array, " rows"], units: int
) -> Float[Array, "units features+1"]:
    """The sum of the rows that each unit wins, and last their count. A winner out of range is none."""
    return _xla.group_sums(with_ones(rows), winners, units)


def even_sample(data: Array, units: int) -> Array:
    """All the rows, or as many as can be compared with the units in a moment."""
    return data[:: math.ceil(len(data) * units / _JUDGED)]


class Epoch(NamedTuple):
    """A pass over so many `rows` of the data, of which each step of a kernel takes a `block`."""

    data: Array
    rows: int
    block: int

    @classmethod
    def online(cls, data: Array, units: int, rows: int) -> "Epoch":
        """One that presents the rows singly."""
        return cls(data, rows, _xla.block_length(rows, units * (data.shape[-1] + 8), _LONGEST_BLOCK))

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.block)

    def repeat(self, key: PRNGKeyArray, kernel: Kernel, plan: PyTree, weights: Array, epochs: int) -> PyTree:
        """The state of a kernel after so many epochs from these weights, with no driver."""
        if epochs < 1 or self.data.ndim != 2:
            raise ValueError(
                f"expected at least one epoch over a matrix, got {epochs} over {self.data.shape}"
            )
        count = epochs * self.steps
        span = Span(jnp.int32(0), jnp.int32(count), jnp.int32(count), as_float(1 / count))
        return kernel.take(key, kernel.init(key, plan, weights), span, plan, count)

    def present(
        self, key: PRNGKeyArray, weights: Array, k: Array, span: Span, update: Callable[..., Array]
    ) -> Array:
        """Give the shuffled rows of step k singly to `update(weights, row, share of the run to come)`."""
        epoch, step = divmod(k, self.steps)
        places = step * self.block + jnp.arange(self.block)
        to_come = (span.end - epoch * self.steps - places * (self.steps / self.rows)) * span.rate

        def one(weights: Array, turn: tuple[Array, Array, Array]) -> tuple[Array, None]:
            row, to_come, wanted = turn
            after = update(weights, _xla.take(self.data, row), to_come)
            return jnp.where(wanted, after, weights) if self.rows % self.block else after, None

        turns = shuffled(key, epoch, len(self.data), places), jnp.maximum(to_come, 0), places < self.rows
        return jax.lax.scan(one, weights, turns)[0]


class Frame(NamedTuple):
    """A shift and a factor that bring data within ±1, so that float32 will do.

    The shift is to a median, so that a few remote rows do not cost the others their digits.
    """

    centre: np.ndarray
    size: float

    @classmethod
    def around(cls, data: np.ndarray, centred: bool = True) -> tuple["Frame", np.ndarray]:
        """The frame of the data, and the data within it."""
        sample = data[:: math.ceil(len(data) / _CENTRED)]
        centre = np.median(sample, axis=0) if centred else np.zeros(data.shape[1])
        inside = data - centre
        size = float(max(inside.max(), -inside.min())) or 1.0
        inside /= size
        return cls(centre, size), inside

    def outside(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points, float) * self.size + self.centre

    def starts(self, initial: Any, shape: tuple[int, ...]) -> Array | None:
        """One set of starting weights or a stack of them, as a stack within the frame."""
        if initial is None:
            return None
        if np.shape(initial)[-len(shape) :] != shape:
            raise ValueError(
                f"initial must have shape {shape}, or be a stack of such, got {np.shape(initial)}"
            )
        return as_float((as_rows(initial, "initial").reshape(-1, *shape) - self.centre) / self.size)


def best_restart(
    key: PRNGKeyArray,
    kernel: Kernel,
    plan: PyTree,
    limits: Limits,
    *,
    restarts: int,
    initial: Array | None,
    numbers: int,
    unit: float,
    **schedule: Any,
) -> Found:
    """Search with so many `restarts` by default, or with one for each of the `initial` weights.

    Each holds so many `numbers`, and a cost of 1 in the frame is `unit` to the caller.
    """
    count = limits.restarts or (restarts if initial is None else len(initial))
    chunk = chunk_size(numbers, count // 2 if on_cpu() else count)  # two cores share them
    limits = limits.by_default(restarts=count, chunk=chunk)
    limits = limits.in_costs(lambda value: value / unit, lambda cost: cost * unit)
    return limits.search(key, kernel, plan, initial=initial, **schedule)
