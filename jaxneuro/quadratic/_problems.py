"""Ising, QUBO, Max-Cut, integer and assignment problems, on the host in float64, with exact values."""

import abc
import dataclasses
import functools
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import scipy.sparse

from jaxneuro._arrays import as_float, is_traced
from jaxneuro._limits import check_facilities, check_variables
from jaxneuro.quadratic._matrices import (
    Matrix,
    dense,
    entries,
    is_symmetric,
    largest,
    off_diagonal,
    pairs,
    xp_of,
)

_Kind = TypeVar("_Kind", bound="Binary")


def real(values: Any, name: str) -> np.ndarray:
    """A float64 copy of finite, real numbers."""
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got {values.dtype}")
    values = values.astype(float)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {values[~np.isfinite(values)].flat[0]}")
    if largest(values) > 1e150:
        raise ValueError(f"{name} must stay below 1e150, or sums and products of them could overflow")
    return values


def _numbers(values: Any, name: str) -> Any:
    """`real`, unless they are being traced and so cannot be seen."""
    return as_float(values) if is_traced(values) else real(values, name)


def _square(matrix: Any, name: str) -> Matrix:
    """A float64 copy of a square matrix, which stays dense or sparse."""
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix, got shape {shape}")
    check_variables(shape[0])
    if not scipy.sparse.issparse(matrix):
        return _numbers(matrix, name)
    listed = scipy.sparse.coo_array(matrix)
    return scipy.sparse.csr_array((real(listed.data, name), listed.coords), shape=shape)


def _vector(values: Any, size: int, name: str) -> np.ndarray:
    values = _numbers(values, name)
    if values.shape not in ((), (size,)):
        raise ValueError(f"{name} must be one number or {size}, got shape {values.shape}")
    return xp_of(values).broadcast_to(values, (size,))


def _edge_matrix(edges: Any, weights: Any, size: int | None) -> Matrix:
    """The symmetric matrix of a list of pairs, in which repeated pairs add up and loops count twice."""
    edges = np.asarray(edges) if len(edges) else np.zeros((0, 2), int)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise ValueError(f"edges must be pairs of whole numbers, got shape {edges.shape} of {edges.dtype}")
    size = int(edges.max(initial=-1)) + 1 if size is None else size
    check_variables(size)
    if len(outside := edges[(edges < 0) | (edges >= size)]):
        raise ValueError(f"nodes are numbered from 0 to {size - 1}, got {outside[0]}")
    listed = (_vector(weights, len(edges), "weights"), edges.T.astype(np.int32))
    matrix = scipy.sparse.csr_array(listed, shape=(size, size))
    return matrix + matrix.T


def _attributes(records: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names under which a NetworkX graph's nodes or edges hold a number."""
    return sorted(
        {name for own in records for name, value in own.items() if isinstance(value, numbers.Real)}, key=repr
    )


def _graph_matrix(graph: Any, weight: str | None) -> Matrix:
    """Of each edge's `weight`, or 1. A name that finds no number is refused, not taken as 1."""
    place, listed = {node: k for k, node in enumerate(graph)}, list(graph.edges(data=True))
    records = [data for *_, data in listed]
    if weight is not None and records and not any(weight in own for own in records):
        others = ", ".join(map(repr, _attributes(records)))
        if others or weight != "weight":
            raise ValueError(
                f"no edge has a {weight!r}, and their numbers are {others or 'none'}: "
                "name one with weight=, or pass weight=None to count each edge as 1"
            )
    ends = [(place[a], place[b]) for a, b, _ in listed]
    return _edge_matrix(ends, [own.get(weight, 1) for own in records], len(graph))


def _node_values(graph: Any, name: str) -> list[Any]:
    """Each node's attribute `name`, or 0."""
    records = list(graph.nodes.values())
    expected = name not in ("weight", "field", "bias") or _vartype(graph)
    if expected and not any(name in own for own in records):
        others = ", ".join(map(repr, _attributes(records))) or "none"
        raise ValueError(f"no node has a {name!r}, and their numbers are {others}: name the linear terms")
    return [own.get(name, 0) for own in records]


def _vartype(graph: Any) -> str | None:
    """SPIN or BINARY, if `dimod.to_networkx_graph` wrote the graph; it marks every node."""
    _, mark = next(iter(graph.nodes(data="vartype")), (None, None))
    return getattr(mark, "name", None)


def _from_dimod(graph: Any, weight: str | None, linear: str) -> "Ising | QUBO":
    """The problem whose values are the energies of the model that dimod wrote as this graph.

    dimod calls both kinds of coefficient "bias", unless it was told other names.
    """
    if weight == "weight" and weight not in _attributes(data for *_, data in graph.edges(data=True)):
        weight = "bias"
    if linear == "field" and linear not in _attributes(graph.nodes.values()):
        linear = "bias"
    matrix, biases = _graph_matrix(graph, weight), _node_values(graph, linear)
    offset = getattr(graph, "offset", 0)
    if _vartype(graph) == "SPIN":
        return Ising(-matrix, -real(biases, "the biases"), offset, labels=list(graph))
    return QUBO(matrix / 2, biases, offset, labels=list(graph))


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Binary(abc.ABC):
    """A quadratic function of variables that take two values."""

    low: ClassVar[int] = 0
    """The lower of a variable's two values; the higher is 1."""
    maximize: ClassVar[bool] = False
    matrix: Matrix
    linear: np.ndarray
    constant: float
    labels: Sequence[Hashable] | None
    """The variables' names, if they have any."""

    def _hold(self, matrix: Matrix, linear: Any, constant: Any, labels: Sequence[Hashable] | None) -> None:
        size = matrix.shape[0]
        if labels is not None and len(labels) != size:
            raise ValueError(f"expected {size} labels, got {len(labels)}")
        linear, constant = _vector(linear, size, "the linear terms"), _vector(constant, 1, "the constant")[0]
        if is_traced(linear) or is_traced(constant):  # so that the matrix alone tells a traced problem
            matrix = as_float(dense(matrix)) + 0 * (linear[0] + constant)
        vars(self).update(
            matrix=matrix,
            linear=linear,
            constant=constant if is_traced(constant) else float(constant),
            labels=labels if isinstance(labels, range | None) else tuple(labels),
        )

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.matrix.shape[0]

    def rounding(self, state: np.ndarray) -> float:
        """How far rounding alone may move the value of this state."""
        sizes = np.abs(state, dtype=float)
        total = sizes @ (abs(self.matrix) @ sizes + np.abs(self.linear)) + abs(self.constant)
        return float(2 * np.finfo(float).eps * total)

    @functools.cached_property
    def _sums_in_any_order(self) -> bool:
        stored = entries(self.matrix)
        return np.abs(stored).sum() < 2**51 and np.array_equal(stored, np.rint(stored))

    def check_shape(self, states: Any) -> np.ndarray:
        states = np.asarray(states)
        if states.ndim not in (1, 2) or states.shape[-1] != self.size:
            raise ValueError(
                f"expected a state of {self.size} variables or a batch, got shape {states.shape}"
            )
        return states

    def check_states(self, states: Any) -> np.ndarray:
        """One state or a batch of them, as small integers."""
        states = self.check_shape(states)
        if len(wrong := states[(states != self.low) & (states != 1)]):
            raise ValueError(f"a state of {type(self).__name__} holds {self.low} and 1, got {wrong[0]}")
        return states.astype(np.int8)

    def value(self, states: Any) -> Any:
        """The value of a state, or of each in a batch, in float64. A batch changes no digit."""
        states = self.check_states(states)
        rows = np.atleast_2d(states)
        if scipy.sparse.issparse(self.matrix) or not self._sums_in_any_order:
            values = [self._value(row, self.matrix @ row) for row in (own.astype(float) for own in rows)]
        else:
            values = list(map(self._value, rows, rows @ self.matrix.T))
        return np.array(values) if states.ndim == 2 else float(values[0])

    def from_bits(self, bits: np.ndarray) -> np.ndarray:
        """The states that have 1 wherever `bits` is true."""
        return np.where(bits, np.int8(1), np.int8(self.low))

    @abc.abstractmethod
    def _value(self, state: np.ndarray, product: np.ndarray) -> float:
        """The value of a state, given `matrix @ state`."""

    @abc.abstractmethod
    def to_ising(self) -> "Ising":
        """The same problem in spins s = 2x − 1. Its energy is the value, or minus the cut."""

    def to_qubo(self) -> "QUBO":
        """The same problem in bits x = (s + 1) / 2. Its value is the energy, or minus the cut."""
        ising = self.to_ising()
        sums = ising.matrix.sum(axis=1)
        constant = ising.constant + ising.linear.sum() - sums.sum() / 2
        return _held(QUBO, -2 * ising.matrix, 2 * (sums - ising.linear), constant, self.labels)

    def to_maxcut(self) -> "MaxCut":
        """The graph whose cut, with its constant, is minus the value.

        Linear terms become edges to one more node, the last; a variable is 1 if it is on that node's side.
        """
        ising = self.to_ising()
        matrix, labels = ising.matrix, self.labels
        if ising.linear.any():
            column = scipy.sparse.csr_array(ising.linear[:, None])
            matrix = scipy.sparse.block_array([[scipy.sparse.csr_array(matrix), column], [column.T, None]])
            labels = labels and (*labels, None)
        return MaxCut(-2 * matrix, matrix.sum() / 2 - ising.constant, labels=labels)


def _held(kind: type[_Kind], matrix: Matrix, linear: Any, constant: Any, labels: Any) -> _Kind:
    """A problem whose matrix is already checked and in that kind's form, and so needs no copy."""
    problem = object.__new__(kind)
    problem._hold(matrix, linear, constant, labels)
    return problem


class Ising(Binary):
    """Minimise Hopfield's energy E = −½ sᵀJs − hᵀs + constant, over spins s of −1 and 1.

    A positive coupling draws two spins together, which is the opposite of dimod's sign. J may be dense or
    sparse, and need not be symmetric: `matrix` keeps its symmetric part, and its diagonal joins `constant`.

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.Ising([[0, 2], [2, 0]], fields=[1, 0]).value([1, 1])
        -3.0
    """

    low = -1

    def __init__(
        self,
        couplings: Any,
        fields: Any = 0.0,
        constant: Any = 0.0,
        *,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        matrix = _square(couplings, "the couplings")
        self._hold(pairs(matrix), fields, constant - matrix.diagonal().sum() / 2, labels)

    @classmethod
    def from_networkx(cls, graph: Any, *, weight: str | None = "weight", field: str = "field") -> "Ising":
        """Couplings from the edges' `weight` (by default 1), and fields from the nodes' `field` (0).

        A graph from `dimod.to_networkx_graph` keeps its model's energies.
        """
        if _vartype(graph):
            return _from_dimod(graph, weight, field).to_ising()
        return cls(_graph_matrix(graph, weight), _node_values(graph, field), labels=list(graph))

    def _value(self, state: np.ndarray, product: np.ndarray) -> float:
        return self.constant - np.sum(state * (product / 2 + self.linear))

    def to_ising(self) -> "Ising":
        return self


class QUBO(Binary):
    """Minimise xᵀQx + linearᵀx + constant, over bits x of 0 and 1.

    Q may be dense or sparse. Every entry counts once, so a pair's coefficient is Q[i, j] + Q[j, i].

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.QUBO([[-1, 3], [0, -1]]).value([[1, 0], [1, 1]])
        array([-1.,  1.])
    """

    def __init__(
        self, matrix: Any, linear: Any = 0.0, constant: Any = 0.0, *, labels: Sequence[Hashable] | None = None
    ) -> None:
        self._hold(_square(matrix, "Q"), linear, constant, labels)

    @classmethod
    def from_networkx(cls, graph: Any, *, weight: str | None = "weight", linear: str = "bias") -> "QUBO":
        """Each edge's `weight` (by default 1) multiplies x_i x_j once, and each node's `linear` (0) its x.

        A graph from `dimod.to_networkx_graph` keeps its model's energies.
        """
        if _vartype(graph):
            return _from_dimod(graph, weight, linear).to_qubo()
        return cls(_graph_matrix(graph, weight) / 2, _node_values(graph, linear), labels=list(graph))

    def _value(self, state: np.ndarray, product: np.ndarray) -> float:
        return self.constant + np.sum(state * (product + self.linear))

    def to_ising(self) -> Ising:
        couplings, linear = pairs(self.matrix), self.linear + self.matrix.diagonal()
        sums = couplings.sum(axis=1)
        constant = self.constant + linear.sum() / 2 + sums.sum() / 4
        couplings /= -2
        return _held(Ising, couplings, (linear + sums) / -2, constant, self.labels)

    def to_qubo(self) -> "QUBO":
        return self


class MaxCut(Binary):
    """Put each node on side 0 or 1, to maximise the weight of the edges between the sides, plus `constant`.

    `weights` is a symmetric matrix or one triangle of it, dense or sparse. A loop is never cut.

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.MaxCut.from_edges([(0, 1), (1, 2), (2, 0)]).value([0, 1, 1])
        2.0
    """

    maximize = True

    def __init__(
        self, weights: Any, constant: Any = 0.0, *, labels: Sequence[Hashable] | None = None
    ) -> None:
        matrix = off_diagonal(_square(weights, "the weights"))
        if is_traced(matrix):  # each pair is given in one triangle, or in both
            matrix = (matrix + matrix.T) / (1 + ((matrix != 0) & (matrix.T != 0)).any())
        elif is_symmetric(matrix):
            matrix = pairs(matrix)
        elif entries((matrix != 0) * (matrix.T != 0)).any():
            raise ValueError(
                "the weights must be symmetric or hold each edge once; to add both directions, pass W + W.T"
            )
        else:
            matrix = matrix + matrix.T
        self._hold(matrix, 0.0, constant, labels)

    @classmethod
    def from_edges(
        cls,
        edges: Any,
        weights: Any = 1.0,
        *,
        nodes: int | None = None,
        labels: Sequence[Hashable] | None = None,
    ) -> Self:
        """Pairs of nodes, numbered from 0. Repeated edges add up, in either direction."""
        size = len(labels) if nodes is None and labels is not None else nodes
        return cls(_edge_matrix(edges, weights, size), labels=labels)

    @classmethod
    def from_networkx(cls, graph: Any, *, weight: str | None = "weight") -> Self:
        """Any NetworkX graph, with its nodes as `labels`. Parallel and opposite edges add up."""
        return cls(_graph_matrix(graph, weight), labels=list(graph))

    def rounding(self, state: np.ndarray) -> float:
        cut = (1.0 - state) @ (abs(self.matrix) @ state)
        return float(2 * np.finfo(float).eps * (2 * cut + abs(self.constant)))

    def _value(self, state: np.ndarray, product: np.ndarray) -> float:
        return self.constant + np.sum(product[state == 0])

    def to_ising(self) -> Ising:
        return _held(Ising, self.matrix / -2, 0.0, -self.constant - self.matrix.sum() / 4, self.labels)

    def to_maxcut(self) -> "MaxCut":
        return self


def _bounds(values: Any, size: int) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf" or values.shape not in ((), (size,)) or np.isnan(values).any():
        raise ValueError(f"a bound must be one number or {size}, got {values.dtype} of shape {values.shape}")
    return np.broadcast_to(values.astype(float), (size,))


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class IQP:
    """An integer quadratic programme: minimise xᵀQx + linearᵀx + constant, over whole x from `low` to `high`.

    Q may be dense or sparse, or None for a linear objective. A bound may be infinite if the constraints of a
    `Constrained` problem imply a finite one.

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.IQP([[1, 0], [0, 2]], [-6, 0], low=-5, high=5).value([3, -1])
        -7.0
    """

    terms: QUBO
    """The polynomial's `matrix`, `linear` terms and `constant`."""
    low: np.ndarray
    high: np.ndarray
    maximize: bool

    def __init__(
        self,
        matrix: Any,
        linear: Any = 0.0,
        constant: Any = 0.0,
        *,
        low: Any = 0,
        high: Any = 1,
        maximize: bool = False,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        if matrix is None:
            check_variables(np.size(linear))
            matrix = scipy.sparse.csr_array((np.size(linear),) * 2)
        terms = QUBO(matrix, linear, constant, labels=labels)
        low, high = np.ceil(_bounds(low, terms.size)) + 0.0, np.floor(_bounds(high, terms.size))
        vars(self).update(terms=terms, low=low, high=high, maximize=bool(maximize))
        if len(empty := np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))):
            raise ValueError(f"no whole number lies within the bounds of variable {self.name(empty[0])}")

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.terms.size

    @property
    def labels(self) -> Sequence[Hashable] | None:
        return self.terms.labels

    def name(self, variable: int) -> str:
        return str(variable) if self.labels is None else repr(self.labels[variable])

    def within(self, low: np.ndarray, high: np.ndarray) -> "IQP":
        """The same objective with other bounds."""
        terms = self.terms.matrix, self.terms.linear, self.terms.constant
        return IQP(*terms, low=low, high=high, maximize=self.maximize, labels=self.labels)

    def rounding(self, state: np.ndarray) -> float:
        """How far rounding alone may move the value of this state."""
        return self.terms.rounding(state)

    def check_states(self, states: Any) -> np.ndarray:
        """One state or a batch of them, as integers."""
        states = self.terms.check_shape(states)
        wrong = np.argwhere(~np.isfinite(states) | (states != np.clip(np.rint(states), self.low, self.high)))
        if len(wrong):
            variable = wrong[0, -1]
            raise ValueError(
                f"variable {self.name(variable)} is a whole number from {self.low[variable]:g} to "
                f"{self.high[variable]:g}, got {states[tuple(wrong[0])]}"
            )
        return states.astype(np.int64)

    def value(self, states: Any) -> Any:
        """The value of a state, or of each in a batch, in float64."""
        states, terms = self.check_states(states), self.terms
        rows = np.atleast_2d(states).astype(float)
        values = [terms.constant + np.sum(row * (terms.matrix @ row + terms.linear)) for row in rows]
        return np.array(values) if states.ndim == 2 else float(values[0])

    def cost(self) -> QUBO:
        """The polynomial to minimise."""
        terms = self.terms
        return QUBO(-terms.matrix, -terms.linear, -terms.constant) if self.maximize else terms


def _dense(matrix: Any, name: str) -> np.ndarray:
    check_facilities(max(np.shape(matrix), default=1))
    return _square(dense(matrix), name)


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class QAP:
    """Put facility i at place p[i], to minimise Σ flows[i, j] · distances[p[i], p[j]] + Σ costs[i, p[i]].

    Neither matrix need be symmetric, and their diagonals count.

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.QAP([[0, 3], [0, 0]], [[0, 2], [5, 0]]).value([1, 0])
        15.0
    """

    flows: np.ndarray
    distances: np.ndarray
    costs: np.ndarray

    def __init__(self, flows: Any, distances: Any, costs: Any = None) -> None:
        flows, distances = _dense(flows, "the flows"), _dense(distances, "the distances")
        costs = np.zeros_like(flows) if costs is None else _dense(costs, "the costs")
        for name, matrix in ("distances", distances), ("costs", costs):
            if matrix.shape != flows.shape:
                raise ValueError(f"the flows have shape {flows.shape}, but the {name} {matrix.shape}")
        vars(self).update(flows=flows, distances=distances, costs=costs)

    @property
    def size(self) -> int:
        """The number of facilities, and of places."""
        return len(self.flows)

    def rounding(self, state: np.ndarray) -> float:
        """How far rounding alone may move the value of this permutation."""
        moving = self.flows * self.distances[state][:, state]
        total = np.abs(moving).sum() + np.abs(self.costs[np.arange(self.size), state]).sum()
        return float(2 * np.finfo(float).eps * total)

    def check_states(self, states: Any) -> np.ndarray:
        """One permutation or a batch of them, as integers."""
        states = np.asarray(states)
        if states.ndim not in (1, 2) or states.shape[-1] != self.size:
            raise ValueError(f"expected a permutation of {self.size} or a batch, got shape {states.shape}")
        if (np.sort(states) != np.arange(self.size)).any():
            raise ValueError(f"a permutation holds each place from 0 to {self.size - 1} once")
        return states.astype(int)

    def value(self, states: Any) -> Any:
        """The cost of a permutation, or of each in a batch, in float64."""
        states, rows = self.check_states(states), np.arange(self.size)
        values = [
            np.sum(self.flows * self.distances[p][:, p]) + np.sum(self.costs[rows, p])
            for p in np.atleast_2d(states)
        ]
        return np.array(values) if states.ndim == 2 else float(values[0])
