from ._hardware import beside_spice, waveforms
from ._learning import decision_regions, fit, learning_curve, prototypes, u_matrix
from ._memory import capacity, filmstrip, hinton
from ._portrait import phase_portrait
from ._quadratic import cut, restart_values
from ._search import condensation, length_against_time, restart_lengths
from ._tsp import route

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
