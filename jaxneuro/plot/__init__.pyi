from ._learning import decision_regions, fit, learning_curve, prototypes, u_matrix
from ._networks import beside_spice, capacity, filmstrip, hinton, phase_portrait, waveforms
from ._problems import condensation, cut, length_against_time, restart_lengths, restart_values, route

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
