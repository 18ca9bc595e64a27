from ._anneal import Recipe, anneal, anneal_frames, annealed_network
from ._bound import lower_bound
from ._edge_network import RoadRecipe, settle_roads
from ._grid import Restart, read_tour
from ._hopfield_tank import (
    Constants,
    hopfield_tank,
    hopfield_tank_energy,
    hopfield_tank_network,
    hopfield_tank_start,
)
from ._learn import Learnt, learn, soft_loss
from ._problem import METRICS, Problem, ten_cities
from ._search import Tour, search
from ._soft import road_network, soft_tour
from ._solve import NoTourError, Solution, Stage, solve

__all__ = [
    "METRICS",
    "Constants",
    "Learnt",
    "NoTourError",
    "Problem",
    "Recipe",
    "Restart",
    "RoadRecipe",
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
    "lower_bound",
    "read_tour",
    "road_network",
    "search",
    "settle_roads",
    "soft_loss",
    "soft_tour",
    "solve",
    "ten_cities",
]
