"""The travelling salesman on the RC circuit: Hopfield and Tank's network, the annealed one, and a driver."""

from jaxneuro.tsp._anneal import Recipe, anneal, anneal_frames, anneal_window, annealed_network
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
from jaxneuro.tsp._problem import MAX_CITIES, MAX_MATRIX_CITIES, Problem, check_size, ten_cities
from jaxneuro.tsp._solve import NoTourError, Solution, Stage, solve

__all__ = [
    "MAX_CITIES",
    "MAX_MATRIX_CITIES",
    "METRICS",
    "Constants",
    "Learnt",
    "NoTourError",
    "Problem",
    "Recipe",
    "Restart",
    "Solution",
    "Stage",
    "anneal",
    "anneal_frames",
    "anneal_window",
    "annealed_network",
    "check_size",
    "hopfield_tank",
    "hopfield_tank_energy",
    "hopfield_tank_network",
    "hopfield_tank_start",
    "learn",
    "read_tour",
    "soft_loss",
    "solve",
    "ten_cities",
]
