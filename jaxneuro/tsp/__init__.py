"""The travelling salesman on the RC circuit: a neuron for each road or each position, and a search."""

from jaxneuro.tsp._anneal import Recipe, anneal, anneal_frames, annealed_network
from jaxneuro.tsp._grid import Restart, read_tour
from jaxneuro.tsp._hopfield_tank import (
    Constants,
    hopfield_tank,
    hopfield_tank_energy,
    hopfield_tank_network,
    hopfield_tank_start,
)
from jaxneuro.tsp._learn import Learnt, learn, soft_loss
from jaxneuro.tsp._metrics import METRICS
from jaxneuro.tsp._problem import Problem, ten_cities
from jaxneuro.tsp._road_network import RoadRecipe, settle_roads
from jaxneuro.tsp._search import Tour, search
from jaxneuro.tsp._soft import road_network, soft_tour
from jaxneuro.tsp._solve import NoTourError, Solution, Stage, solve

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
    "read_tour",
    "road_network",
    "search",
    "settle_roads",
    "soft_loss",
    "soft_tour",
    "solve",
    "ten_cities",
]
