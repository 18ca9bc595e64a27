"""Quadratic problems on Hopfield networks and their kin: Ising, QUBO, Max-Cut, constraints and assignment.

The sampler for D-Wave's Ocean is in `jaxneuro.quadratic.ocean`, which needs the `dimod` extra.
"""

from jaxneuro.quadratic._constraints import (
    Clauses,
    Constrained,
    Constraint,
    at_least,
    at_most,
    equality,
    one_hot,
)
from jaxneuro.quadratic._neurons import Latched, satisfy
from jaxneuro.quadratic._problems import IQP, QAP, QUBO, Ising, MaxCut
from jaxneuro.quadratic._qap import Layout, assign, prepare_qap
from jaxneuro.quadratic._solve import Solution, solve
from jaxneuro.quadratic._spins import Couplings, anneal, annealed_network, bifurcate, prepare
from jaxneuro.quadratic._wiring import Wiring, prepare_constrained

__all__ = [
    "IQP",
    "QAP",
    "QUBO",
    "Clauses",
    "Constrained",
    "Constraint",
    "Couplings",
    "Ising",
    "Latched",
    "Layout",
    "MaxCut",
    "Solution",
    "Wiring",
    "anneal",
    "annealed_network",
    "assign",
    "at_least",
    "at_most",
    "bifurcate",
    "equality",
    "one_hot",
    "prepare",
    "prepare_constrained",
    "prepare_qap",
    "satisfy",
    "solve",
]
