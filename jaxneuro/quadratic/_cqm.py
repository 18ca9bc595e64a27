"""dimod's `ConstrainedQuadraticModel` as a `Constrained` problem."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._constraints import Constrained, Constraint, at_least, at_most
from jaxneuro.quadratic._integers import IQP

_RELATIVE, _ABSOLUTE = 1e-6, 1e-8  # dimod's `rtol` and `atol`


def _tolerance(coefficients: np.ndarray, bound: float, right_side: float) -> float:
    """dimod's, but never so wide that a row of whole numbers may miss, or that one of tiny ones is lost."""
    if not (coefficients % 1).any() and bound % 1 == 0:
        return 0.0
    smallest = np.abs(coefficients[coefficients != 0]).min(initial=1)
    return _RELATIVE * abs(right_side) + min(_ABSOLUTE, _RELATIVE * smallest)


def constrained_of(cqm: Any) -> Constrained:
    """The model's variables come first, with a spin as the bit (s + 1) / 2.

    Each product of two bits that a constraint holds becomes one more bit, tied to them by two rows.
    """
    if reals := [variable for variable in cqm.variables if cqm.vartype(variable).name == "REAL"]:
        raise ValueError(
            f"variable {reals[0]!r} is real, and the network takes only bits, spins and integers"
        )
    if any(cqm.vartype(variable).name == "SPIN" for variable in cqm.variables):
        cqm = cqm.spin_to_binary()
    places = {variable: place for place, variable in enumerate(cqm.variables)}
    low, high = ([bound(variable) for variable in places] for bound in (cqm.lower_bound, cqm.upper_bound))
    products: dict[frozenset[int], int] = {}
    rows: list[Constraint] = []

    def product(u: Hashable, v: Hashable, name: Hashable) -> int:
        pair = frozenset({places[u], places[v]})
        if any(low[own] < 0 or high[own] > 1 for own in pair):
            raise ValueError(f"constraint {name!r} multiplies {u!r} by {v!r}: only bits and spins may be")
        if pair not in products:
            products[pair] = len(places) + len(products)
            tied = [places[u], places[v], products[pair]]
            rows.extend([at_most(tied, 1, [1, 1, -1], name=name), at_least(tied, 0, [1, 1, -2], name=name)])
        return products[pair]

    for name, comparison in cqm.constraints.items():
        side, sense = comparison.lhs, comparison.sense.value
        terms = [(places[variable], bias) for variable, bias in side.iter_linear()]
        terms += [(product(u, v, name), bias) for u, v, bias in side.iter_quadratic()]
        variables, coefficients = np.reshape(terms, (-1, 2)).T
        bound = comparison.rhs - side.offset
        bounds = -math.inf if sense == "<=" else bound, math.inf if sense == ">=" else bound
        options: dict[str, Any] = {"tolerance": _tolerance(coefficients, bound, comparison.rhs)}
        if side.is_soft():
            options = {"weight": side.weight(), "squared": side.penalty() == "quadratic"}
        rows.append(Constraint(variables, coefficients, *bounds, name=name, **options))

    size, objective = len(places) + len(products), cqm.objective
    linear = np.zeros(size)
    for variable, bias in objective.iter_linear():
        linear[places[variable]] = bias
    entries = np.reshape([(places[u], places[v], bias) for u, v, bias in objective.iter_quadratic()], (-1, 3))
    matrix = scipy.sparse.coo_array((entries[:, 2], entries[:, :2].T.astype(int)), shape=(size, size))
    low, high, labels = low + [0] * len(products), high + [1] * len(products), [*places, *products]
    return Constrained(IQP(matrix, linear, objective.offset, low=low, high=high, labels=labels), rows)
