"""The constants of the networks for constrained problems, and how restarts vary them.

A *recipe* is a value for each constant. None has a unit, and rates are for one step.
"""

import json
import math
from importlib import resources
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import as_float
from jaxneuro.quadratic._annealing import draws

CENTRES = 12
"""A network holds so many recipes, some of them alike, and each restart draws one."""
_SCATTER = 1.0  # notable changes: the most by which a restart's constants differ from its recipe's

FITTED: dict[str, dict[str, list[float]]] = json.loads(
    resources.files(__package__).joinpath("recipes.json").read_text("utf-8")
)
"""What `python -m tuning.quadratic --fit` writes, by network and by the kind of problem."""


class Constant(NamedTuple):
    neutral: float | tuple[float, float]
    """Where its fit starts. A pair is the values at the start and at the end of cooling."""
    notable: float
    """A change that makes a difference."""
    log: bool = True
    """Whether those are natural logarithms."""
    low: float = -math.inf
    high: float = math.inf


class Drawn(NamedTuple):
    """The constants of each restart, and the centre that they were scattered from."""

    constants: Float[Array, "constants restarts"]
    centre: Int[Array, " restarts"]


class Recipes:
    """One network's constants by name, held as a flat vector."""

    def __init__(self, network: str, **constants: Constant) -> None:
        self.network, self.constants = network, constants
        counts = np.array([np.size(own.neutral) for own in constants.values()])
        self.neutral = np.hstack([own.neutral for own in constants.values()])
        self.notable = np.repeat([own.notable for own in constants.values()], counts)
        self._counts = counts

    def centres(self, has_objective: bool) -> Float[Array, "constants centres"]:
        """The recipe for puzzles, or all the others."""
        fitted = FITTED[self.network]
        chosen = [own for kind, own in fitted.items() if (kind != "puzzle") == has_objective]
        return as_float(np.resize(chosen or [*fitted.values()], (CENTRES, len(self.neutral))).T)

    def drawn(self, keys: Array, centres: Float[Array, "constants centres"]) -> Drawn:
        luck, scatter = draws(keys, len(centres) + 1, centres.dtype), _SCATTER * self.notable[:, None]
        centre = ((luck[-1] + 1) * (CENTRES / 2)).astype(jnp.int32).clip(0, CENTRES - 1)
        return Drawn(centres[:, centre] + scatter.astype(centres.dtype) * luck[:-1], centre)

    def at(self, constants: Float[Array, "constants restarts"], cooled: Any) -> Any:
        """The values in use once the share `cooled` of the cooling is over: a row for each name, and no logs.

        They are computed as one array, since XLA compiles every small operation apart.
        """
        _, _, logs, *limits = zip(*self.constants.values(), strict=True)
        ends = self._counts.cumsum()
        first, last = constants[np.stack([ends - self._counts, ends - 1])]
        low, high = np.array(limits, constants.dtype)[..., None]
        values = first + (last - first) * cooled
        values = jnp.where(np.array(logs)[:, None], jnp.exp(values), values).clip(low, high)
        return SimpleNamespace(**dict(zip(self.constants, values[:, None], strict=True)))


ROWS = {
    # The penalty parameter ρ of the augmented Lagrangian, and the powers of a row's sizes that divide it.
    "penalty": Constant(-1, 0.7),
    "norm_exponent": Constant(0.4, 0.15, log=False),
    "capacity_exponent": Constant(0.4, 0.15, log=False),
    "degree_exponent": Constant(0.2, 0.2, log=False),
    "dual_step": Constant(-2, 0.7, high=1),  # η, of the Lagrange multipliers
    # The weight w on a row's miss, an exact penalty: before it has adapted; what it gains while the row is
    # broken; the share of its gains that it gains again then; and the share that it always loses.
    "base_weight": Constant((-2, 0), 1.0),
    "weight_increment": Constant((-5, -2), 1.0),
    "weight_scaling": Constant(-7, 1.0),
    "weight_decay": Constant(-7, 1.0, high=1),
    "weight_capacity_exponent": Constant(0.3, 0.2, log=False),
    "weight_degree_exponent": Constant(-0.2, 0.2, log=False),
}

BITS = Recipes(
    "constraints",
    # The weight g of the objective, and the rates at which log g rises while the bits are feasible, or falls.
    objective_weight=Constant((-1, 0), 0.7),
    objective_increase=Constant(-6, 1.0),
    objective_decrease=Constant(-7, 1.0),
    noise=Constant((-2, -2), 0.5),
    # 0 for the linear amplifiers of ballistic bifurcation, and 1 for discrete ones.
    binarization=Constant((0, 1), 0.4, log=False, low=0, high=1),
    pump=Constant((0, 0), 0.1, log=False),  # the gain from a neuron's voltage to itself
    self_coupling=Constant(-0.1, 0.06, log=False),  # from its bit to itself
    force_limit=Constant(-1, 0.5),
    momentum=Constant(0.5, 0.2, log=False, low=0, high=0.95),
    # The power of the objective's highest eigenvalue that divides the bits' step size.
    curvature_exponent=Constant(0.3, 0.15, log=False),
    **ROWS,
)

POTTS = Recipes(
    "potts",
    leak=Constant(-1.3, 0.5, high=1),  # a step over the time constant
    noise=Constant((-1.2, -2.3), 0.7),
    # From each output to its own neuron, times a power of the spread of its inputs.
    inhibition=Constant((0.8, 0.3), 0.5, log=False),
    inhibition_exponent=Constant(1, 0.4, log=False),
    load_exponent=Constant(0.8, 0.3, log=False),  # the power of a group's typical input that divides them
    # A slower inhibition, by the share of the time that an output has lately been on.
    adaptation=Constant(-1.5, 1.2),
    adaptation_rate=Constant(-4, 0.8, high=1),
    # The weight of a bit's conflicts, what it gains while the bit is in one, and the share that it loses.
    conflict_weight=Constant((0, 0), 0.3),
    conflict_increment=Constant(-5, 1.2),
    conflict_decay=Constant(-5, 1.2, high=1),
    **ROWS,
)

ORDERS = Recipes(
    "orders",
    leak=Constant(-1.3, 0.6, high=1),
    noise=Constant((-1.5, -4.5), 0.8),
    width=Constant((-2, -3.3), 0.6),  # the share of an order within which items feel one another
    step_size=Constant((-2, -3), 0.7),
    load_exponent=Constant(0.7, 0.4, log=False),
    momentum=Constant(0.3, 0.3, log=False, low=0, high=0.9),
)
