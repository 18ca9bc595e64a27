"""The constants of the constraint network.

The recipes were fitted by CMA-ES on generated problems, in searches that `benchmarks/tune_quadratic.py` does
not repeat: its `--fit` prints other digits. By default it shows each constant here beside its neighbours.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Ends = Any
"""A pair: the values at the start and at the end of cooling."""


class Recipe(NamedTuple):
    """No constant has a unit. Those marked "log" are natural logarithms, and rates are for one step."""

    objective_weight: Ends
    """Log: the weight g of the objective, before it has adapted."""
    objective_increase: Any
    """Log: the rate at which the logarithm of g rises while the bits are feasible."""
    objective_decrease: Any
    """Log: the rate at which it falls otherwise."""
    noise: Ends
    """Log."""
    binarization: Ends
    """Clipped to 0, for the linear amplifiers of ballistic bifurcation, and to 1, for discrete ones."""
    pump: Ends
    """The gain from a neuron's voltage to itself, which makes it bifurcate."""
    self_coupling: Any
    """From its bit to itself."""
    force_limit: Any
    """Log."""
    momentum: Any
    curvature_exponent: Any
    """The power of the objective's highest eigenvalue that divides the bits' step size."""

    penalty: Any
    """Log: the penalty parameter ρ of the augmented Lagrangian."""
    norm_exponent: Any
    """With the next two, the powers of a row's three `log_sizes` that divide its ρ."""
    capacity_exponent: Any
    degree_exponent: Any
    dual_step: Any
    """Log: the step size η of the Lagrange multipliers."""

    base_weight: Ends
    """Log: the weight w on a row's miss, an exact penalty, before it has adapted."""
    weight_increment: Ends
    """Log: what w gains while the row is broken."""
    weight_scaling: Any
    """Log: the share of its gains so far that it gains again then."""
    weight_decay: Any
    """Log: the share that it always loses."""
    weight_capacity_exponent: Any
    """With the next, the powers of two of a row's sizes that divide w."""
    weight_degree_exponent: Any


NOTABLE = Recipe(
    (0.7, 0.7), 1.0, 1.0, (0.5, 0.5), (0.3, 0.4), (0.1, 0.12), 0.06, 0.5, 0.2, 0.15,
    0.7, 0.15, 0.15, 0.2, 0.7, (1.0, 1.0), (1.0, 1.0), 1.0, 1.0, 0.2, 0.2,
)  # fmt: skip
"""A change in each constant that makes a difference."""
SCATTER = 0.7 * np.array(jax.tree.leaves(NOTABLE))
"""The most by which a restart's constants differ from its recipe's, so that some suit an unusual problem."""

_LOGARITHMS = (
    *("objective_weight", "objective_increase", "objective_decrease", "noise", "force_limit", "penalty"),
    *("dual_step", "base_weight", "weight_increment", "weight_scaling", "weight_decay"),
)
_RANGES = {"binarization": (0, 1), "momentum": (0, 0.95), "dual_step": (0, 1)}


def values_at(constants: Float[Array, "constants restarts"], cooled: Any) -> Recipe:
    """The values in use once the share `cooled` of the cooling is over: a row for each field, and no logs.

    They are computed as one array, since XLA compiles every small operation apart.
    """
    places = jax.tree.unflatten(jax.tree.structure(NOTABLE), range(len(constants)))
    first, last = constants[np.transpose([np.broadcast_to(own, 2) for own in places])]
    values = first + (last - first) * cooled
    values = jnp.where(np.isin(Recipe._fields, _LOGARITHMS)[:, None], jnp.exp(values), values)
    ranges = np.array([_RANGES.get(name, (-np.inf, np.inf)) for name in Recipe._fields], values.dtype)
    return Recipe(*values.clip(ranges[:, :1], ranges[:, 1:])[:, None])


# fmt: off
RECIPES = {
    "feasibility": (
        Recipe(
            (0.0, 0.0), -20.0, -20.0, (-3.07, -2.22), (-1.56, 1.35), (-0.12, 0.09),
            -0.09, -1.27, 0.21, 0.0, 1.85, 1.0, 0.53, 0.4, 0.46,
            (-1.44, -1.4), (-7.38, 1.05), -7.72, -9.19, -0.13, -0.32,
        ),
        Recipe(
            (0.0, 0.0), -20.0, -20.0, (-3.32, -3.06), (-1.84, 0.21), (-0.28, 0.01),
            -0.01, -1.34, 0.37, 0.0, 2.26, 0.91, 0.9, 0.19, 0.34,
            (-2.34, 0.66), (-10.66, 1.6), -7.58, -9.36, 0.02, -0.48,
        ),
    ),
    "soft": (
        Recipe(
            (-0.31, -0.36), -8.07, -4.66, (-1.8, -1.36), (2.22, 1.77), (0.17, -0.61),
            -0.1, 0.07, 0.65, 0.52, -1.87, 0.35, 0.1, -0.12, -0.07,
            (-2.02, -4.3), (-6.04, 0.25), -6.05, -7.76, 0.55, -0.54,
        ),
        Recipe(
            (-0.25, -0.41), -5.9, -7.11, (-1.12, -0.77), (1.43, 1.92), (0.22, -0.28),
            -0.21, -2.24, 0.8, -0.0, -3.47, 0.57, 0.08, -0.25, -0.86,
            (-0.77, -3.7), (-7.26, 0.71), -7.5, -5.19, 0.21, -0.36,
        ),
    ),
    "packing": (
        Recipe(
            (-0.16, -2.51), -3.44, -5.69, (-3.41, -2.08), (-1.55, 0.16), (-0.21, 0.1),
            -0.05, -1.9, 0.48, 0.3, 0.7, 0.79, 0.23, -0.08, -1.24,
            (-1.38, 0.18), (-8.72, 0.73), -8.33, -11.05, 0.54, 0.04,
        ),
        Recipe(
            (-0.37, -1.07), -7.95, -11.62, (-0.88, -2.77), (1.2, 1.9), (-0.36, -0.17),
            -0.18, -0.34, 0.93, -0.07, -6.02, -0.21, 0.28, 0.63, -1.17,
            (-1.2, -0.36), (-9.5, -6.62), -4.84, -7.35, -0.02, 0.14,
        ),
    ),
    "linear": (
        Recipe(
            (0.42, -1.35), -3.51, -6.89, (-2.81, -2.38), (-0.97, 0.28), (0.02, 0.24),
            0.01, -1.56, 0.22, 0.0, 0.99, 0.6, 0.38, -0.04, 0.06,
            (-2.88, 1.05), (-5.87, -0.4), -5.71, -10.41, 0.44, -0.43,
        ),
        Recipe(
            (-0.54, 1.36), -3.77, -5.12, (-1.81, -2.01), (1.77, 1.48), (0.17, -0.29),
            -0.05, -0.41, 0.6, 0.0, -2.06, 0.2, 0.12, 0.14, 0.4,
            (-1.21, -2.55), (-7.47, -0.88), -6.67, -6.75, 0.37, -0.55,
        ),
    ),
    "quadratic": (
        Recipe(
            (-1.44, 1.21), -8.39, -8.22, (-1.91, -2.02), (0.42, 1.6), (0.19, -0.01),
            -0.15, 0.56, 0.32, 0.41, -1.39, -0.11, 0.7, 0.51, -3.32,
            (-4.85, 3.09), (-6.86, -6.5), -5.44, -1.9, 1.35, -0.82,
        ),
        Recipe(
            (-0.85, 1.07), -8.49, -8.59, (-2.78, -1.5), (0.29, 1.96), (-0.09, -0.01),
            -0.08, 0.26, 0.49, 0.34, -0.71, -0.12, 0.9, 0.59, -1.9,
            (-6.71, 1.79), (-5.5, -8.95), -6.84, -6.89, 1.13, -0.71,
        ),
    ),
    "balanced": (
        Recipe(
            (-2.47, -0.5), -5.16, -8.28, (-3.81, -2.7), (-0.49, 1.02), (-0.25, -0.01),
            -0.17, -1.11, 0.59, 0.68, -0.39, 0.68, 0.37, -0.18, -2.42,
            (-4.35, -3.68), (-10.34, -3.82), -7.71, -12.81, 0.63, 0.48,
        ),
        Recipe(
            (-3.01, 2.05), -7.08, -8.15, (-1.83, -1.81), (0.3, 1.83), (-0.18, -0.31),
            -0.22, 0.34, 0.44, 0.91, -1.32, 0.21, 0.6, 0.27, -1.17,
            (-4.57, -0.12), (-7.59, -5.41), -7.88, -5.96, 0.96, -0.43,
        ),
    ),
}
"""For each kind of problem, two recipes that fail on different instances."""
# fmt: on
