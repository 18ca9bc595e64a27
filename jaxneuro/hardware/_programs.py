"""Networks with a neuron for each constraint: the linear programme, and its form over bits.

Reference: Tank and Hopfield, "Simple 'neural' optimization networks: an A/D converter, signal decision
circuit, and a linear programming circuit", 1986.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, positive_or, require
from jaxneuro.hardware._build import positive

_BIT_GAIN = (0.5, 4.0)  # from half of that at which a lone bit latches
_LAGS = (0.1, 1.0)  # of a constraint's quick neuron and its integrator
_MEMORY = 100.0  # the integrator's gain at rest
_STRONGEST = 10.0  # push of a constraint neuron, in costs of a typical bit


def _checked(costs: Any, matrix: Any, bounds: Any) -> tuple[Array, Array, Array]:
    costs, matrix, bounds = as_float(costs), as_float(matrix), as_float(bounds)
    if (
        costs.ndim != 1
        or bounds.ndim != 1
        or matrix.shape != (*bounds.shape, *costs.shape)
        or not matrix.size
    ):
        raise ValueError(
            "expected a cost for each column of the matrix and a bound for each row, "
            f"got shapes {costs.shape}, {matrix.shape} and {bounds.shape}"
        )
    require((costs, matrix, bounds), np.isfinite, "costs, matrix and bounds must be finite")
    require(jnp.abs(matrix).max(axis=1), np.bool_, "every row of the matrix needs a length above zero")
    return costs, matrix, bounds


def linear_program(
    costs: Any,
    matrix: Any,
    bounds: Any,
    *,
    penalty: Any = 100.0,
    resistance: Any = np.inf,
    limit: Any = np.inf,
) -> dynamics.Network:
    """The network that minimises costs · x subject to matrix x ≥ bounds; its first voltages are x.

    The variables have linear amplifiers and obey dx/dt = −costs − x/R − matrixᵀ f(matrix x − bounds), with
    f(z) = penalty · min(z, 0). Each constraint has a fast neuron, whose output is f. The costs and each
    constraint are first scaled to unit length, so x misses its vertex by about 1 / penalty.

    Args:
        resistance: the variables' R. With a finite one the circuit is passive, and x is drawn towards zero.
        limit: the rails of every amplifier.
    """
    costs, matrix, bounds = _checked(costs, matrix, bounds)
    require(limit, lambda rail: rail > 0, "limit must be positive")
    penalty, (m, n) = positive(penalty, "penalty"), matrix.shape
    lengths, length = jnp.linalg.norm(matrix, axis=1), jnp.linalg.norm(costs)
    matrix, bounds, costs = (
        matrix / lengths[:, None],
        bounds / lengths,
        costs / positive_or(length, 1),
    )

    def both(variables: Any, constraints: Any) -> Array:
        return jnp.append(jnp.full(n, as_float(variables)), jnp.full(m, as_float(constraints)))

    return dynamics.Network(
        jnp.block([[jnp.zeros((n, n)), -matrix.T], [matrix, jnp.zeros((m, m))]]),
        current=-jnp.append(costs, bounds),
        resistance=both(resistance, 1),
        capacitance=both(1, 1 / penalty),  # quick enough for the loop through a constraint not to ring
        gain=both(1, penalty),
        amplifier=dynamics.Linear(-as_float(limit), both(limit, 0)),
    )


def binary_program(costs: Any, matrix: Any, bounds: Any, *, duration: Any = 100.0) -> dynamics.Network:
    """The network that seeks the least costs · x over bits with matrix x ≥ bounds, with no slack bits.

    Bit i is 1 where voltage i is positive. Each bit feeds itself, and its gain rises for `duration`, so it
    ends as a latch. Each constraint has two rectifying neurons: a quick one that pushes back in proportion to
    the shortfall, and one whose capacitor integrates it, as a Lagrange multiplier. The bits wander among good
    states and may not rest, so watch the run and keep its best feasible state.
    """
    costs, matrix, bounds = _checked(costs, matrix, bounds)
    (m, n), sizes, typical = matrix.shape, jnp.abs(matrix).max(axis=1), jnp.abs(costs).mean()
    matrix, bounds, costs = (
        matrix / sizes[:, None],
        bounds / sizes,
        costs / positive_or(typical, 1),
    )

    def each(bits: Any, quick: Any, slow: Any) -> Array:
        return jnp.concatenate(
            [jnp.full(size, as_float(x)) for size, x in ((n, bits), (m, quick), (m, slow))]
        )

    # A bit's output s lies between −1 and 1, and x = (s + 1) / 2.
    rows, shortfall = jnp.tile(matrix, (2, 1)), jnp.tile(bounds - matrix.sum(axis=1) / 2, 2)
    first, last = (each(gain, 1 / _STRONGEST, 1 / _STRONGEST) for gain in _BIT_GAIN)
    return dynamics.Network(
        jnp.block([[jnp.eye(n), _STRONGEST * rows.T], [-rows / 2, jnp.zeros((2 * m, 2 * m))]]),
        current=jnp.append(-costs, shortfall),
        resistance=each(1, 1, _MEMORY),
        capacitance=each(1, *_LAGS),
        gain=dynamics.Geometric(first, last, positive(duration, "duration")),
        amplifier=dynamics.Linear(each(-1, 0, 0), 1.0),
    )
