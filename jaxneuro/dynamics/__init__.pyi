from ._amplifiers import (
    Amplifier,
    Assignment,
    Diode,
    Lagrangian,
    LayerNorm,
    Linear,
    Softmax,
    Sphere,
    Tanh,
    Unipolar,
)
from ._energy import equilibrium_propagation, relax_energy
from ._euler import euler, jitter
from ._grossberg import CohenGrossberg
from ._integrate import Noise, Solution, integrate
from ._network import Network, Setup, energy, field, output, parametrize, velocity
from ._rest import relax, relax_field, settle
from ._rosenbrock import Rosenbrock
from ._schedules import Geometric, Piecewise, Ramp, Schedule, Sine, value_at
from ._simulate import Equation, Run, simulate, simulate_noisy
from ._stability import Descent, Equilibrium, Kind, eigenvalues, energy_descent, equilibria, equilibrium
from ._state import Rest
from ._weights import LowRank, Operator, Sparse

__all__ = [
    "Amplifier",
    "Assignment",
    "CohenGrossberg",
    "Descent",
    "Diode",
    "Equation",
    "Equilibrium",
    "Geometric",
    "Kind",
    "Lagrangian",
    "LayerNorm",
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
    "Softmax",
    "Solution",
    "Sparse",
    "Sphere",
    "Tanh",
    "Unipolar",
    "eigenvalues",
    "energy",
    "energy_descent",
    "equilibria",
    "equilibrium",
    "equilibrium_propagation",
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
