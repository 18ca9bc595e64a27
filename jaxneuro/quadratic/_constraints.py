"""Linear constraints on binary variables, and the penalties that stand for them."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._problems import QUBO, Binary, check_size, real

_MARGIN = 1.1


def _whole(values: Any, name: str) -> np.ndarray:
    values = real(values, name)
    if len(wrong := values[(values != np.rint(values)) | (np.abs(values) > 2**40)]):
        raise ValueError(f"{name} must be whole and at most 2^40, got {wrong[0]}; change the unit")
    return values.astype(np.int64)


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Constraint:
    """low ≤ Σ coefficients · x[variables] ≤ high, in whole numbers. A spin of −1 counts as 0.

    A bound may be infinite. The fields hold the same constraint in its lowest terms.
    """

    variables: np.ndarray
    coefficients: np.ndarray
    low: int
    high: int

    def __init__(self, variables: Any, coefficients: Any, low: Any, high: Any) -> None:
        if np.asarray(variables).dtype == bool:
            raise ValueError("variables must be positions, not a mask: pass np.flatnonzero(mask)")
        variables, coefficients = _whole(variables, "variables").ravel(), _whole(coefficients, "coefficients")
        if coefficients.ndim and coefficients.size != variables.size:
            raise ValueError(f"expected one coefficient or {variables.size}, got {coefficients.size}")
        variables, places = np.unique(variables, return_inverse=True)
        coefficients = np.bincount(places, np.broadcast_to(coefficients.ravel(), places.shape)).astype(int)
        unit = int(np.gcd.reduce(coefficients)) or 1
        least, most = int(coefficients.clip(max=0).sum()), int(coefficients.clip(min=0).sum())
        if low != -np.inf:
            least = max(least, int(_whole(low, "the bound")))
        if high != np.inf:
            most = min(most, int(_whole(high, "the bound")))
        least, most = -(-least // unit), most // unit
        if least > most:
            raise ValueError(f"no state has a sum from {low} to {high}")
        vars(self).update(variables=variables, coefficients=coefficients // unit, low=least, high=most)


def equality(variables: Any, total: Any, coefficients: Any = 1) -> Constraint:
    """Σ coefficients · x[variables] = total. Its penalty is the square of the difference."""
    return Constraint(variables, coefficients, total, total)


def one_hot(variables: Any) -> Constraint:
    """Exactly one of the variables is 1."""
    return equality(variables, 1)


def at_most(variables: Any, limit: Any = 1, coefficients: Any = 1) -> Constraint:
    """Σ coefficients · x[variables] ≤ limit.

    "At most one" costs a penalty for each pair that is on. A larger limit takes about log₂(limit) slack
    variables, which `solve` keeps out of its results.
    """
    return Constraint(variables, coefficients, -np.inf, limit)


def _slack(constraint: Constraint) -> list[int]:
    """Weights of bits whose sums, or one more, reach every gap between an allowed sum and `high`."""
    widest = constraint.high - constraint.low
    weights = [2**k for k in range(1, widest.bit_length())]
    if weights and constraint.low > constraint.coefficients.clip(max=0).sum():
        weights[-1] = widest - 1 - sum(weights[:-1])  # a wider gap would excuse a sum below `low`
    return weights


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Constrained:
    """An Ising, QUBO or Max-Cut objective under constraints, which `solve` turns into penalties.

    Args:
        objective: a problem, or the number of bits if any feasible state will do.
        constraints: from `one_hot`, `equality`, `at_most` and `Constraint`.
        strength: the least that a broken constraint costs. By default it is a tenth more than any one
            variable can change the objective.

    Examples:
        >>> from jaxneuro import quadratic
        >>> choice = quadratic.Constrained(3, [quadratic.one_hot([0, 1, 2])])
        >>> choice.violations([[0, 1, 0], [1, 1, 0]])
        array([0, 1])
    """

    objective: Binary
    constraints: tuple[Constraint, ...]
    strength: float

    def __init__(
        self, objective: Binary | int, constraints: Iterable[Constraint], *, strength: float | None = None
    ) -> None:
        if isinstance(objective, int | np.integer):
            check_size(int(objective))
            objective = QUBO(scipy.sparse.csr_array((objective, objective)))
        if not isinstance(objective, Binary):
            raise ValueError(f"expected an Ising, QUBO or MaxCut objective, got a {type(objective).__name__}")
        constraints = tuple(constraints)
        for constraint in constraints:
            if not isinstance(constraint, Constraint):
                raise ValueError("expected a list of one_hot(), equality(), at_most() or Constraint()")
            if len(wrong := constraint.variables[constraint.variables // objective.size != 0]):
                raise ValueError(f"variables are numbered from 0 to {objective.size - 1}, got {wrong[0]}")
        if strength is None:
            ising = objective.to_ising()
            strength = _MARGIN * 2 * (abs(ising.matrix).sum(axis=1) + abs(ising.linear)).max() or 1.0
        if not 0 < strength < np.inf:
            raise ValueError(f"strength must be positive and finite, got {strength}")
        vars(self).update(objective=objective, constraints=constraints, strength=float(strength))

    @property
    def size(self) -> int:
        """The number of variables, without slack."""
        return self.objective.size

    @functools.cached_property
    def system(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """The constraints' coefficients as rows of a matrix, and their two bounds."""
        none = np.zeros(0, np.int64)
        starts = np.cumsum([0, *(len(c.variables) for c in self.constraints)])
        columns = np.concatenate([none, *(c.variables for c in self.constraints)])
        values = np.concatenate([none, *(c.coefficients for c in self.constraints)])
        rows = scipy.sparse.csr_array((values, columns, starts), shape=(len(self.constraints), self.size))
        low, high = np.array([(c.low, c.high) for c in self.constraints], np.int64).reshape(-1, 2).T
        return rows, low, high

    def _sums(self, states: Any) -> np.ndarray:
        return (self.system[0] @ (self.objective.check_states(states) == 1).T).T

    def value(self, states: Any) -> Any:
        """The objective's value, without penalties."""
        return self.objective.value(states)

    def violations(self, states: Any) -> Any:
        """How many constraints a state breaks, or each state of a batch."""
        sums, (_, low, high) = self._sums(states), self.system
        return ((sums < low) | (sums > high)).sum(axis=-1)

    def with_slack(self, state: Any) -> np.ndarray:
        """The bits of `to_qubo` for one state, with the slack that makes its penalty least."""
        bits = list(self.objective.check_states(state) == 1)
        for constraint, total in zip(self.constraints, self._sums(state), strict=True):
            gap, chosen = constraint.high - total, []
            for weight in reversed(_slack(constraint)):
                chosen.append(gap >= weight)
                gap -= weight * chosen[-1]
            bits += reversed(chosen)
        return np.array(bits, np.int8)

    def to_qubo(self) -> QUBO:
        """The objective, as a cost, plus the penalties. Slack variables follow the others.

        With S a constraint's sum, its slack included, the penalty is strength · (S − high)² for an equality,
        and strength · (S − high)(S − high + 1) / 2 otherwise, which is zero at two values of S.
        """
        (rows, low, high), cost = self.system, self.objective.to_qubo()
        slack = [_slack(constraint) for constraint in self.constraints]
        weights = np.array([weight for own in slack for weight in own], float)
        starts = np.cumsum([0, *map(len, slack)])
        extra = scipy.sparse.csr_array((weights, np.arange(len(weights)), starts), (len(slack), len(weights)))
        rows = scipy.sparse.hstack([rows, extra], format="csr", dtype=float)
        below = high - 1.0 * (low < high)
        strengths = self.strength / (1 + (low < high))
        matrix = scipy.sparse.csr_array(cost.matrix, copy=True)
        matrix.resize(rows.shape[1], rows.shape[1])
        return QUBO(
            matrix + rows.T @ (rows * strengths[:, None]),
            np.pad(cost.linear, (0, len(weights))) - rows.T @ (strengths * (below + high)),
            cost.constant + np.sum(strengths * below * high),
        )
