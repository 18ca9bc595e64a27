"""Constraints, hard and soft; the problems that have them; and their form as one QUBO."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import scipy.sparse

from jaxneuro._limits import check_variables
from jaxneuro.quadratic import _products
from jaxneuro.quadratic._matrices import Matrix, entries
from jaxneuro.quadratic._problems import IQP, QUBO, Binary, Ising, real
from jaxneuro.quadratic._products import Factors, Polynomial
from jaxneuro.quadratic._rows import Encoding, Rows, narrowed

_LARGEST = 2**30  # no variable may reach beyond this, to either side
_MARGIN = 1.1  # of the default strength, over the most that one bit can gain


def _positions(variables: Any) -> np.ndarray:
    variables = np.asarray(variables).ravel()
    if variables.dtype == bool:
        raise ValueError("variables must be positions, not a mask: pass np.flatnonzero(mask)")
    if variables.dtype.kind not in "iu" and len(wrong := variables[real(variables, "variables") % 1 != 0]):
        raise ValueError(f"variables must be whole numbers, got {wrong[0]}")
    return variables.astype(np.int64)


def _number(value: Any, name: str) -> float:
    if not isinstance(value, int | float) and (np.ndim(value) or np.asarray(value).dtype.kind not in "biuf"):
        raise ValueError(f"{name} must be one real number, got {value!r}")
    return float(value)


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Constraint:
    """low ≤ Σ coefficients · x[variables] + products ≤ high, in any unit. A spin of −1 counts as 0.

    Args:
        low: may be infinite, as may `high`.
        products: further terms, of bits or spins: {(i, j): c, (i, j, k): d} is c x_i x_j + d x_i x_j x_k.
        weight: makes the constraint soft. It may then be broken, at this cost for each unit by which the sum
            misses its bounds.
        squared: a soft constraint costs `weight` times the square of the miss.
        tolerance: by how much the sum of a hard constraint may miss its bounds, beyond rounding.
        name: what a result calls it if it is broken; by default, its position in the problem's list.
    """

    variables: np.ndarray
    coefficients: np.ndarray
    low: float
    high: float
    products: Mapping[Factors, float]
    weight: float | None
    squared: bool
    tolerance: float
    name: Hashable

    def __init__(
        self,
        variables: Any,
        coefficients: Any,
        low: Any,
        high: Any,
        *,
        products: Mapping[Any, float] | None = None,
        weight: float | None = None,
        squared: bool = False,
        tolerance: float = 0.0,
        name: Hashable = None,
    ) -> None:
        variables, low, high = _positions(variables), _number(low, "a bound"), _number(high, "a bound")
        if isinstance(coefficients, int):
            coefficients = np.full(len(variables), float(coefficients))
        elif not (coefficients := real(coefficients, "coefficients")).ndim:
            coefficients = np.full(len(variables), coefficients)
        if coefficients.size != variables.size:
            raise ValueError(f"expected one coefficient or {variables.size}, got {coefficients.size}")
        if not low <= high or low == math.inf or high == -math.inf:
            raise ValueError(f"no state has a sum from {low:g} to {high:g}")
        if weight is not None and not 0 < _number(weight, "weight") < math.inf:
            raise ValueError(
                f"weight must be positive and finite, or None for a hard constraint; got {weight}"
            )
        if squared and weight is None:
            raise ValueError("squared is for a soft constraint: give it a weight")
        if not 0 <= _number(tolerance, "tolerance") < math.inf or (tolerance and weight is not None):
            raise ValueError(f"tolerance is for a hard constraint, and finite from 0 up; got {tolerance}")
        vars(self).update(variables=variables, coefficients=coefficients.ravel(), low=low, high=high)
        vars(self).update(products=_products.checked(products))
        vars(self).update(weight=weight, squared=bool(squared), tolerance=float(tolerance), name=name)


class _Keywords(TypedDict, total=False):
    products: Mapping[Any, float] | None
    weight: float | None
    squared: bool
    tolerance: float
    name: Hashable


def equality(variables: Any, total: Any, coefficients: Any = 1, **options: Unpack[_Keywords]) -> Constraint:
    """Σ coefficients · x[variables] = total. The options are `Constraint`'s."""
    return Constraint(variables, coefficients, total, total, **options)


def one_hot(variables: Any, **options: Unpack[_Keywords]) -> Constraint:
    """Exactly one of the variables is 1. The options are `Constraint`'s."""
    return equality(variables, 1, **options)


def at_most(
    variables: Any, limit: Any = 1, coefficients: Any = 1, **options: Unpack[_Keywords]
) -> Constraint:
    """Σ coefficients · x[variables] ≤ limit. The options are `Constraint`'s."""
    return Constraint(variables, coefficients, -math.inf, limit, **options)


def at_least(
    variables: Any, bound: Any = 1, coefficients: Any = 1, **options: Unpack[_Keywords]
) -> Constraint:
    """Σ coefficients · x[variables] ≥ bound. The options are `Constraint`'s."""
    return Constraint(variables, coefficients, bound, math.inf, **options)


class Clauses(Sequence[Constraint]):
    """Clauses of logic, as a sequence of constraints that is quick to build by the million.

    Args:
        literals: a list for each clause, of which one must be true. As in DIMACS files they count from 1:
            k says that variable k − 1 is on, and −k that it is off.
        weights: what each clause costs if it is false. An infinite weight makes it hard.
        names: what a result calls each if it is broken; by default, its position.

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.Constrained(2, quadratic.Clauses([[1, -2], [2]], weights=[5, 3])).value([0, 1])
        5.0
    """

    def __init__(
        self, literals: Iterable[Any], weights: Any = math.inf, names: Sequence[Hashable] | None = None
    ) -> None:
        try:
            listed = list(literals)
            starts, flat = np.cumsum([0, *map(len, listed)]), list(itertools.chain.from_iterable(listed))
        except TypeError:
            raise ValueError("expected a list of literals for each clause, such as [[1, -2], [2]]") from None
        signed, count, weights = _positions(flat), len(listed), np.asarray(weights)
        if not signed.all():
            raise ValueError("literals count from 1, since 0 has no sign")
        check_variables(size := int(np.abs(signed).max(initial=1)))
        if weights.dtype.kind not in "iuf" or weights.shape not in ((), (count,)) or not (weights >= 0).all():
            raise ValueError(f"expected one weight or {count}, each from 0 to infinity")
        if names is not None and len(names) != count:
            raise ValueError(f"expected {count} names, got {len(names)}")
        on, off = (  # a literal that is repeated counts once
            scipy.sparse.csr_array((own * 1.0, np.abs(signed) - 1, starts), (count, size), copy=True) > 0
            for own in (signed > 0, signed < 0)
        )
        free = np.broadcast_to(weights == 0, count)  # to `Rows` that means hard, so these always hold instead
        weights = real(np.where(weights == math.inf, 0, weights), "weights") + free
        self._rows = _products.clause_rows(1.0 * off - 1.0 * on, off.sum(axis=1) - 1 + free, weights)
        self._names = names

    def __repr__(self) -> str:
        return f"Clauses(<{len(self):,}>)"

    def __len__(self) -> int:
        return len(self._rows.high)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(row := range(len(self))[index], range):
            return tuple(self[own] for own in row)
        rows, name = self._rows, None if self._names is None else self._names[row]
        own, weight = slice(*rows.matrix.indptr[row : row + 2]), float(rows.weights[row]) or None
        signs = rows.matrix.data[own]
        return at_most(rows.matrix.indices[own], rows.high[row], signs, weight=weight, name=name)


def _check_positions(columns: np.ndarray, size: int) -> None:
    if len(wrong := columns[columns // size != 0]):
        raise ValueError(f"variables are numbered from 0 to {size - 1}, got {wrong[0]}")


def _check_factors(products: Iterable[Factors], objective: Binary | IQP, owner: str) -> None:
    columns = np.array(list(itertools.chain.from_iterable(products)))
    _check_positions(columns, objective.size)
    if isinstance(objective, IQP) and len(columns):
        low, high = objective.low[columns], objective.high[columns]
        for own in np.flatnonzero((low < 0) | (high > 1))[:1]:
            raise ValueError(
                f"{owner} multiplies variable {objective.name(columns[own])}, which runs from {low[own]:g} "
                f"to {high[own]:g}: a product may hold only bits and spins"
            )


def _name(constraints: Sequence[Constraint], row: int) -> Hashable:
    name = constraints[row].name if row < len(constraints) else None
    return row if name is None else name


def _as_rows(constraints: Sequence[Constraint], objective: Binary | IQP) -> tuple[Rows, Matrix]:
    """A row for each constraint, on the variables and then the hidden bits; and those bits' factors."""
    size = objective.size
    if isinstance(constraints, Clauses):
        signs = constraints._rows.matrix
        if signs.shape[1] > size:
            raise ValueError(f"a literal is at most the number of variables, {size}; got {signs.shape[1]}")
        if not isinstance(objective, IQP):
            signs = scipy.sparse.csr_array((signs.data, signs.indices, signs.indptr), (signs.shape[0], size))
            return constraints._rows._replace(matrix=signs), _products.incidence((), size)
        constraints = tuple(constraints)
    if not all(isinstance(constraint, Constraint) for constraint in constraints):
        raise ValueError("expected a list of one_hot(), equality(), at_most(), at_least() or Constraint()")
    columns = np.concatenate([np.zeros(0, np.int64), *(own.variables for own in constraints)])
    _check_positions(columns, size)
    values = np.concatenate([np.zeros(0), *(own.coefficients for own in constraints)])
    starts = np.cumsum([0, *(len(own.variables) for own in constraints)])

    hidden: dict[Factors, int] = {}
    terms = []
    for row, own in enumerate(constraints):
        if own.products:
            _check_factors(own.products, objective, f"constraint {_name(constraints, row)!r}")
        for factors, coefficient in own.products.items():
            bits = _products.without_powers(factors)
            if coefficient:
                column = bits[0] if len(bits) == 1 else hidden.setdefault(bits, size + len(hidden))
                terms.append((row, column, coefficient))
    matrix = scipy.sparse.csr_array((values, columns, starts), shape=(len(constraints), size + len(hidden)))
    if terms:
        rows, places, coefficients = zip(*terms, strict=True)
        matrix = matrix + scipy.sparse.csr_array((coefficients, (rows, places)), matrix.shape)

    numbers = [(own.low, own.high, own.tolerance, own.weight or 0, own.squared) for own in constraints]
    low, high, tolerance, weights, squared = np.array(numbers, float).reshape(-1, 5).T
    reach = np.abs(_bounds(objective, len(hidden))).max(axis=0).clip(max=_LARGEST)
    stated = Rows.of(matrix, np.stack([low, high]), tolerance, weights, squared > 0, reach)
    return stated, _products.incidence(hidden, size)


def _bounds(objective: Binary | IQP, hidden: int) -> np.ndarray:
    """The lowest and the highest number of each variable, and then of each hidden bit."""
    bounds = np.repeat([[0.0], [1.0]], objective.size + hidden, axis=1)
    if isinstance(objective, IQP):
        bounds[:, : objective.size] = objective.low, objective.high
    return bounds


def _bounded(objective: IQP, problem: "Constrained") -> IQP:
    """The objective, with bounds that hold a best state wherever its own are too wide."""
    own = _bounds(objective, problem.hidden.shape[0])
    if not (beyond := np.abs(own) > _LARGEST).any():
        return objective
    bounds, cost = np.where(beyond, [[-np.inf], [np.inf]], own), problem.cost()
    for by_cost in False, True:  # first by the rows alone, which keeps every feasible state
        loose = by_cost & (np.abs(bounds).max(axis=0) > _LARGEST)
        bounds = np.where(beyond, narrowed(cost, problem.rows, bounds[0], bounds[1], loose), own)
    if len(wide := np.flatnonzero((np.abs(bounds) > _LARGEST).any(axis=0))):
        raise ValueError(
            f"variable {objective.name(wide[0])} needs bounds within ±{_LARGEST:,}, "
            "and neither the constraints nor the objective imply any"
        )
    return objective.within(*bounds[:, : objective.size])


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Constrained:
    """An Ising, QUBO, Max-Cut or IQP objective, perhaps with terms of higher order, under constraints.

    Args:
        objective: a problem, or the number of bits if only the constraints matter.
        constraints: from `one_hot`, `equality`, `at_most`, `at_least` and `Constraint`; or `Clauses`.
        products: further terms of the objective: {(i, j, k): c} is c x_i x_j x_k, or for an Ising objective
            c s_i s_j s_k.
        strength: the least that a broken constraint costs in `to_qubo`; constraint neurons need none.

    Examples:
        >>> from jaxneuro import quadratic
        >>> choice = quadratic.Constrained(3, [quadratic.one_hot([0, 1, 2], name="pick one")])
        >>> choice.violations([[0, 1, 0], [1, 1, 0]]), choice.broken([1, 1, 0])
        (array([0, 1]), ('pick one',))
    """

    objective: Binary | IQP
    constraints: Sequence[Constraint]
    products: Mapping[Factors, float]
    hidden: Matrix = dataclasses.field(repr=False)
    """The factors of each hidden bit, which stands for a product that constraints hold."""
    rows: Rows = dataclasses.field(repr=False)
    """On the `numbers`: the constraints, then hard clauses that tie the hidden bits, then the `products`."""
    _stated: Rows = dataclasses.field(repr=False)
    """The first of the `rows`, by which a state is judged."""
    _higher: Polynomial = dataclasses.field(repr=False)
    """The `products`, as a cost."""

    def __init__(
        self,
        objective: Binary | IQP | int,
        constraints: Iterable[Constraint] = (),
        products: Mapping[Any, float] | None = None,
        *,
        strength: float | None = None,
    ) -> None:
        if isinstance(objective, int | np.integer):
            check_variables(int(objective))
            objective = QUBO(scipy.sparse.csr_array((objective, objective)))
        if not isinstance(objective, Binary | IQP):
            raise ValueError(
                f"expected an Ising, QUBO, MaxCut or IQP objective, got a {type(objective).__name__}"
            )
        constraints = constraints if isinstance(constraints, Clauses) else tuple(constraints)
        (stated, hidden), products = _as_rows(constraints, objective), _products.checked(products)
        _check_factors(products, objective, "the objective")
        higher = Polynomial.of(products, objective.size, spins=isinstance(objective, Ising))
        higher = higher._replace(coefficients=-higher.coefficients) if objective.maximize else higher
        clauses = itertools.chain(_products.ties(hidden, stated), higher.clauses(stated.matrix.shape[1]))
        vars(self).update(objective=objective, constraints=constraints, products=products, hidden=hidden)
        vars(self).update(
            rows=functools.reduce(Rows.stacked, clauses, stated), _stated=stated, _higher=higher
        )
        if isinstance(objective, IQP):
            vars(self).update(objective=_bounded(objective, self))
        if strength is not None:
            if not 0 < strength < np.inf:
                raise ValueError(f"strength must be positive and finite, got {strength}")
            vars(self).update(strength=float(strength))

    def replaced(self, objective: IQP, rows: Rows) -> "Constrained":
        """The same constraints by name, after a change of the `numbers`, all of which become variables."""
        problem = Constrained(objective)
        vars(problem).update(constraints=self.constraints, rows=rows, _stated=rows)
        return problem

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.objective.size

    @property
    def labels(self) -> Sequence[Hashable] | None:
        return self.objective.labels

    @property
    def maximize(self) -> bool:
        return self.objective.maximize

    @property
    def is_puzzle(self) -> bool:
        """Whether all feasible states are equally good."""
        cost = self.cost()
        return bool(self.rows.hard.all()) and not (entries(cost.matrix).any() or cost.linear.any())

    def rounding(self, state: np.ndarray) -> float:
        """How far rounding alone may move the value of this state."""
        paid = abs(self.value(state) - self.objective.value(state))
        terms = np.abs(self._higher.terms(self.numbers(state)[: self.size])).sum()
        return self.objective.rounding(state) + 2 * np.finfo(float).eps * (paid + terms)

    def check_states(self, states: Any) -> np.ndarray:
        return self.objective.check_states(states)

    def numbers(self, states: Any) -> np.ndarray:
        """States as the constraints count them, followed by their hidden bits."""
        states = self.check_states(states)
        own = states if isinstance(self.objective, IQP) else states.clip(min=0)
        return np.concatenate([own, _products.factors_off(self.hidden, own) == 0], axis=-1)

    def states(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `numbers`."""
        own = np.asarray(numbers)[..., : self.size]
        return own if isinstance(self.objective, IQP) else self.objective.from_bits(own > 0)

    def cost(self) -> QUBO:
        """What to minimise beside the soft `rows`, as a quadratic polynomial in the `numbers`."""
        cost = self.objective.cost() if isinstance(self.objective, IQP) else self.objective.to_qubo()
        hidden, least, matrix = self.hidden.shape[0], self._higher.least(), cost.matrix
        if hidden:
            matrix = scipy.sparse.csr_array(matrix, copy=True)
            matrix.resize(self.size + hidden, self.size + hidden)
        return (
            QUBO(matrix, np.pad(cost.linear, (0, hidden)), cost.constant + least) if hidden or least else cost
        )

    def value(self, states: Any) -> Any:
        """The objective's value with its `products`, made worse by what the soft constraints cost."""
        soft, numbers = self._stated.only(~self._stated.hard), self.numbers(states)
        costs = soft.penalties(soft.misses(numbers)), self._higher.terms(numbers[..., : self.size])
        paid, higher = (np.ascontiguousarray(own).sum(axis=-1) for own in costs)
        value = self.objective.value(states) + (-1 if self.maximize else 1) * (paid + higher)
        return value if value.ndim else float(value)

    def violations(self, states: Any) -> Any:
        """How many hard constraints a state breaks, or each state of a batch."""
        return ((self._stated.misses(self.numbers(states)) > 0) & self._stated.hard).sum(axis=-1)

    def broken(self, state: Any, *, soft: bool = False) -> tuple[Hashable, ...]:
        """The names of the hard constraints that one state breaks, or of the `soft` ones."""
        (rows,) = np.nonzero((self._stated.misses(self.numbers(state)) > 0) & (self._stated.hard != soft))
        return tuple(_name(self.constraints, row) for row in rows.tolist())

    @functools.cached_property
    def encoding(self) -> Encoding:
        """The `numbers` in terms of the first bits of `to_qubo`; `encoding.decode` reads them back."""
        return Encoding.of(*_bounds(self.objective, self.hidden.shape[0]))

    @functools.cached_property
    def strength(self) -> float:
        """By default, a tenth more than any one bit can change the value."""
        ising, rows = self.encoding.substituted(self.cost()).to_ising(), self.rows.on_bits(self.encoding)
        change = 2 * (abs(ising.matrix).sum(axis=1) + abs(ising.linear))
        return _MARGIN * (change + _marginal_costs(rows) @ abs(rows.matrix)).max() or 1.0

    @functools.cached_property
    def _penalties(self) -> "_Penalties":
        rows = self.rows.on_bits(self.encoding)
        least, most = rows.reach()
        if len(real_rows := np.flatnonzero(rows.rounding)):
            raise ValueError(
                f"constraint {_name(self.constraints, int(real_rows[0]))!r} is whole in no unit, "
                "so no QUBO is exact: round its numbers"
            )
        if len(impossible := np.flatnonzero(rows.hard & (rows.low.clip(least) > rows.high.clip(max=most)))):
            raise ValueError(f"no state keeps constraint {_name(self.constraints, int(impossible[0]))!r}")
        return _Penalties.of(rows)

    def with_slack(self, state: Any) -> np.ndarray:
        """The bits of `to_qubo` for one state, with the slack that makes its penalty least."""
        return self._penalties.bits(self.encoding.encode(self.numbers(state)[None])[0])

    def to_qubo(self) -> QUBO:
        """The value, as a cost, plus penalties for the hard constraints. Slack bits follow the `numbers`'.

        With S a constraint's sum in its lowest terms, slack included, the penalty is strength · (S − high)²
        for an equality, and strength · (S − high)(S − high + 1) / 2 otherwise, which is zero at two values of
        S. So "at most one" takes no slack, and a larger limit about log₂(limit) bits.
        """
        return self._penalties.qubo(self.encoding.substituted(self.cost()), self.strength)


def _marginal_costs(rows: Rows) -> np.ndarray:
    """The most that one more unit of miss can add to each soft row's cost."""
    return rows.weights * np.where(rows.squared, 2 * rows.worst_misses(), 1)


def _slack(widest: int, two_sided: bool) -> list[int]:
    """Weights of bits whose sums, or one more, reach every gap between an allowed sum and the highest."""
    weights = [2**k for k in range(1, widest.bit_length())]
    if weights and two_sided:
        weights[-1] = widest - 1 - sum(weights[:-1])  # a wider gap would excuse a sum that is too low
    return weights


class _Penalties(NamedTuple):
    """Constraints as the penalties of one QUBO, for solvers that know no constraints.

    Its bits are those of the variables; then those of each soft row's excess and shortfall, which the cost
    pays for, so that the row can be held like a hard one; and then the slack.
    """

    rows: Rows
    """On the variables' bits, with bounds that they can reach."""
    misses: Encoding
    """Each row's excess, and then each row's shortfall."""
    slack: list[list[int]]

    @classmethod
    def of(cls, rows: Rows) -> "_Penalties":
        """For whole rows on bits, each of which, if hard, some sum within its reach satisfies."""
        least, most = rows.reach()
        spans = np.concatenate([most - rows.high, rows.low - least]).clip(min=0) * np.tile(~rows.hard, 2)
        low, high = (
            np.maximum(rows.low, least).clip(max=rows.high),
            np.minimum(rows.high, most).clip(rows.low),
        )
        slack = list(map(_slack, (high - low).astype(np.int64).tolist(), low > least))
        return cls(rows._replace(low=low, high=high), Encoding.of(np.zeros(len(spans)), spans), slack)

    def bits(self, own: np.ndarray) -> np.ndarray:
        """The variables' bits, followed by the others that make the penalty least."""
        rows = self.rows
        sums = rows.matrix @ own
        misses = self.misses.encode(np.concatenate([sums - rows.high, rows.low - sums])[None])[0]
        excess, shortfall = self.misses.decode(misses).reshape(2, -1)
        bits = [*own, *misses[: self.misses.matrix.nnz]]
        for gap, weights in zip(rows.high - sums + excess - shortfall, self.slack, strict=True):
            chosen = []
            for weight in reversed(weights):
                chosen.append(gap >= weight)
                gap -= weight * chosen[-1]
            bits += reversed(chosen)
        return np.array(bits, np.int8)

    def qubo(self, cost: QUBO, strength: float) -> QUBO:
        rows, count = self.rows, len(self.slack)
        misses = self.misses.matrix[:, : self.misses.matrix.nnz]
        excess, shortfall = misses[:count], misses[count:]
        weights = np.array([weight for own in self.slack for weight in own], float)
        starts = np.cumsum([0, *map(len, self.slack)])
        slack = scipy.sparse.csr_array((weights, np.arange(len(weights)), starts), (count, len(weights)))
        sums = scipy.sparse.hstack([rows.matrix, shortfall - excess, slack], format="csr")
        paid = scipy.sparse.hstack([0 * rows.matrix, shortfall + excess, 0 * slack], format="csr")
        below = rows.high - (rows.low < rows.high)
        strengths = np.where(rows.hard, strength, _marginal_costs(rows)) / (1 + (rows.low < rows.high))
        matrix = scipy.sparse.csr_array(cost.matrix, copy=True)
        matrix.resize(sums.shape[1], sums.shape[1])
        matrix += sums.T @ (sums * strengths[:, None]) + paid.T @ (
            paid * (rows.weights * rows.squared)[:, None]
        )
        linear = paid.T @ (rows.weights * ~rows.squared) - sums.T @ (strengths * (below + rows.high))
        linear[: cost.size] += cost.linear
        return QUBO(matrix, linear, cost.constant + np.sum(strengths * below * rows.high))
