"""The RC equation C dv/dt = W φ(v) − v/R + I: networks, their energy and the one integrator."""

import importlib
from typing import TYPE_CHECKING

from jaxneuro.dynamics._amplifiers import Amplifier, Linear, Tanh, Unipolar
from jaxneuro.dynamics._assignment import Assignment
from jaxneuro.dynamics._eigenvalues import eigenvalues
from jaxneuro.dynamics._euler import euler
from jaxneuro.dynamics._grossberg import CohenGrossberg
from jaxneuro.dynamics._network import Network, energy, field, output, velocity
from jaxneuro.dynamics._noise import Noise, jitter
from jaxneuro.dynamics._parametrize import parametrize
from jaxneuro.dynamics._schedules import Geometric, Piecewise, Ramp, Schedule, Sine, value_at
from jaxneuro.dynamics._weights import LowRank, Operator, Sparse

# The solvers bring diffrax with them, so they are imported on first use. What can be saved is imported above.
_SOLVERS = {
    "_equation": ("Equation",),
    "_integrate": ("integrate",),
    "_relax": ("Rest", "relax", "relax_energy", "relax_field"),
    "_rosenbrock": ("Rosenbrock",),
    "_settle": ("settle",),
    "_simulate": ("Run", "simulate", "simulate_noisy"),
    "_solve": ("Solution",),
    "_stability": ("Descent", "Equilibrium", "Kind", "energy_descent", "equilibria", "equilibrium"),
}

if TYPE_CHECKING:
    from jaxneuro.dynamics._equation import Equation
    from jaxneuro.dynamics._integrate import integrate
    from jaxneuro.dynamics._relax import Rest, relax, relax_energy, relax_field
    from jaxneuro.dynamics._rosenbrock import Rosenbrock
    from jaxneuro.dynamics._settle import settle
    from jaxneuro.dynamics._simulate import Run, simulate, simulate_noisy
    from jaxneuro.dynamics._solve import Solution
    from jaxneuro.dynamics._stability import (
        Descent,
        Equilibrium,
        Kind,
        energy_descent,
        equilibria,
        equilibrium,
    )
else:

    def __getattr__(name: str) -> object:
        for module, names in _SOLVERS.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Amplifier",
    "Assignment",
    "CohenGrossberg",
    "Descent",
    "Equation",
    "Equilibrium",
    "Geometric",
    "Kind",
    "Linear",
    "LowRank",
    "Network",
    "Noise",
    "Operator",
    "Piecewise",
    "Ramp",
    "Rest",
    "Rosenbrock",
    "Run",
    "Schedule",
    "Sine",
    "Solution",
    "Sparse",
    "Tanh",
    "Unipolar",
    "eigenvalues",
    "energy",
    "energy_descent",
    "equilibria",
    "equilibrium",
    "euler",
    "field",
    "integrate",
    "jitter",
    "output",
    "parametrize",
    "relax",
    "relax_energy",
    "relax_field",
    "settle",
    "simulate",
    "simulate_noisy",
    "value_at",
    "velocity",
]
