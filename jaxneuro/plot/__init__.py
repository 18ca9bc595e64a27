"""Figures. Each function draws on `ax`, or on a new figure, and returns matplotlib's object."""

import importlib
from typing import TYPE_CHECKING

# A figure is imported when it is first used, since each brings its model package with it.
_MODULES = {
    "_hardware": ("beside_spice", "waveforms"),
    "_learning": ("decision_regions", "fit", "learning_curve", "prototypes", "u_matrix"),
    "_memory": ("capacity", "filmstrip", "hinton"),
    "_portrait": ("phase_portrait",),
    "_quadratic": ("cut", "restart_values"),
    "_search": ("condensation", "length_against_time", "restart_lengths"),
    "_tsp": ("route",),
}

if TYPE_CHECKING:
    from jaxneuro.plot._hardware import beside_spice, waveforms
    from jaxneuro.plot._learning import decision_regions, fit, learning_curve, prototypes, u_matrix
    from jaxneuro.plot._memory import capacity, filmstrip, hinton
    from jaxneuro.plot._portrait import phase_portrait
    from jaxneuro.plot._quadratic import cut, restart_values
    from jaxneuro.plot._search import condensation, length_against_time, restart_lengths
    from jaxneuro.plot._tsp import route
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
