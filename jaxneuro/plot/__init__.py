"""Figures. Each function draws on `ax`, or on a new figure, and returns matplotlib's object."""

from jaxneuro.plot._hardware import beside_spice, waveforms
from jaxneuro.plot._learning import decision_regions, fit, learning_curve, prototypes, u_matrix
from jaxneuro.plot._memory import capacity, filmstrip, hinton
from jaxneuro.plot._portrait import phase_portrait
from jaxneuro.plot._quadratic import cut, restart_values
from jaxneuro.plot._search import condensation, length_against_time, restart_lengths
from jaxneuro.plot._tsp import route

__all__ = [
    "beside_spice",
    "capacity",
    "condensation",
    "cut",
    "decision_regions",
    "filmstrip",
    "fit",
    "hinton",
    "learning_curve",
    "length_against_time",
    "phase_portrait",
    "prototypes",
    "restart_lengths",
    "restart_values",
    "route",
    "u_matrix",
    "waveforms",
]
