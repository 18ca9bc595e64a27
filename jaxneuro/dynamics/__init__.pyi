from ._amplifiers import Amplifier, Linear, Tanh, Unipolar
from ._assignment import Assignment
from ._eigenvalues import eigenvalues
from ._equation import Equation
from ._euler import euler
from ._grossberg import CohenGrossberg
from ._integrate import integrate
from ._network import Network, Setup, energy, field, output, velocity
from ._noise import Noise, jitter
from ._parametrize import parametrize
from ._relax import Rest, relax, relax_energy, relax_field
from ._rosenbrock import Rosenbrock
from ._schedules import Geometric, Piecewise, Ramp, Schedule, Sine, value_at
from ._settle import settle
from ._simulate import Run, simulate, simulate_noisy
from ._solve import Solution
from ._stability import Descent, Equilibrium, Kind, energy_descent, equilibria, equilibrium
from ._weights import LowRank, Operator, Sparse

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
    "Setup",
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
