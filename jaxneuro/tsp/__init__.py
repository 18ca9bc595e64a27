"""The travelling salesman on the RC circuit: a neuron for each road or each position, and a search."""

import importlib
from typing import TYPE_CHECKING

from jaxneuro.tsp._anneal import Recipe, anneal, anneal_frames, annealed_network
from jaxneuro.tsp._grid import Restart, Setup, read_tour
from jaxneuro.tsp._hopfield_tank import (
    Constants,
    hopfield_tank,
    hopfield_tank_energy,
    hopfield_tank_network,
    hopfield_tank_start,
)
from jaxneuro.tsp._metrics import METRICS
from jaxneuro.tsp._problem import Problem, ten_cities
from jaxneuro.tsp._road_network import RoadRecipe, settle_roads
from jaxneuro.tsp._search import Tour, search
from jaxneuro.tsp._soft import road_network, soft_tour
from jaxneuro.tsp._solve import NoTourError, Solution, Stage, solve

# Learning brings optax with it, so it is imported on first use.
if TYPE_CHECKING:
    from jaxneuro.tsp._learn import Learnt, learn, soft_loss
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(importlib.import_module(f"{__name__}._learn"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "METRICS",
    "Constants",
    "Learnt",
    "NoTourError",
    "Problem",
    "Recipe",
    "Restart",
    "RoadRecipe",
    "Setup",
    "Solution",
    "Stage",
    "Tour",
    "anneal",
    "anneal_frames",
    "annealed_network",
    "hopfield_tank",
    "hopfield_tank_energy",
    "hopfield_tank_network",
    "hopfield_tank_start",
    "learn",
    "read_tour",
    "road_network",
    "search",
    "settle_roads",
    "soft_loss",
    "soft_tour",
    "solve",
    "ten_cities",
]
