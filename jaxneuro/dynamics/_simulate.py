"""Running a network for a given time."""

from typing import Any, NamedTuple

import diffrax
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_duration, as_float, jit, require, saved_times, whole
from jaxneuro.dynamics._amplifiers import Vector
from jaxneuro.dynamics._equation import Equation, NetworkEquation
from jaxneuro.dynamics._network import Network, check
from jaxneuro.dynamics._noise import Noise
from jaxneuro.dynamics._solve import MAX_STEPS


class Run(NamedTuple):
    """The outcome of `simulate` or `settle`. Unless it is `ok`, all its voltages and outputs are NaN."""

    v: Vector
    """The final voltages."""
    output: Vector
    """The amplifiers' final outputs; a circuit's are the volts on its normal output pins."""
    time: Float[Array, ""]
    """The time at which the run stopped."""
    ok: Bool[Array, ""]
    """Whether the solver reached the end (`simulate`) or a stable equilibrium (`settle`)."""
    steps: Int[Array, ""]
    """Solver steps, rejected ones included."""
    result: diffrax.RESULTS
    """diffrax's reason for stopping; `dt_min_reached` if a fixed step was too long."""
    times: Float[Array, " times"] | None = None
    """The times of the saved trajectory."""
    trajectory: Float[Array, "times neurons"] | None = None
    """The voltages at `times`."""
    outputs: Float[Array, "times neurons"] | None = None
    """The outputs at `times`."""


def simulate(
    net: Network | Equation,
    v0: Any,
    duration: Any,
    *,
    save: Any = None,
    step: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    probe: bool = True,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Integrate C dv/dt = W φ(v) − v/R + I from the voltages `v0` for `duration` seconds.

    `save` asks for the trajectory: a number of evenly spaced times from 0 to `duration`, or the times
    themselves. The other options are those of `integrate`. Values that are being traced are not checked;
    a bad one gives `ok=False`. A run that is not `ok` has NaN voltages and outputs.

    Examples:
        >>> from jaxneuro import dynamics
        >>> net = dynamics.Network([[0.0]], current=2e-6, resistance=1e6, capacitance=1e-9)
        >>> print(f"{dynamics.simulate(net, [0.0], 1e-3).v[0]:.4f}")  # R I (1 − 1/e)
        1.2642
    """
    options = {"solver": solver, "adjoint": adjoint, "max_steps": max_steps, "throw": throw, "probe": probe}
    return _run(net, v0, duration, save, step, options | {"tolerance": jax.tree.map(as_float, tolerance)})


def simulate_noisy(
    key: PRNGKeyArray,
    net: Network,
    v0: Any,
    duration: Any,
    *,
    noise: Any,
    step: Any,
    save: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Statistical dynamics: C dv = (W φ(v) − v/R + I) dt + noise · dB, with B a Wiener process a neuron.

    `noise` is a white current, in amperes · √seconds: one number, or one per neuron. A lone neuron's
    voltage then has the stationary variance noise² R / 2C; a resistor's thermal noise is √(2 kT / R), for
    a variance of kT/C. `step` is fixed: a tenth of the shortest time constant leaves Heun's method within
    0.3% of that variance. Strong feedback shortens the time constants, and a step that it makes unstable
    fails. Times saved between steps are interpolated, and so a little too smooth. The other options are those
    of `simulate`. Gradients follow the path that `key` draws.
    """
    noise = as_float(noise)
    check(net)
    if noise.shape not in ((), (1,), (net.size,)):
        raise ValueError(f"noise must be one number or {net.size}, got shape {noise.shape}")
    require(noise, lambda size: (size >= 0) & np.isfinite(size), "noise must be finite and not negative")
    options = {"solver": solver, "adjoint": adjoint, "max_steps": max_steps, "throw": throw}
    kicks = Noise(key, (noise / net.capacitance, 0.0))
    return _run(net, v0, duration, save, step, options | {"noise": kicks})


def _run(net: Network | Equation, v0: Any, duration: Any, save: Any, step: Any, options: Any) -> Run:
    equation = net if isinstance(net, Equation) else NetworkEquation(net)
    v0 = as_float(v0)
    equation.check(v0)
    duration = as_duration(duration)
    require(step, lambda h: h > 0, "step must be positive")
    times, step = saved_times(save, duration), jax.tree.map(as_float, step)
    options |= {"step": step, "max_steps": whole(options["max_steps"], "max_steps", 1)}
    return _simulate(equation, v0, duration, times, options)._replace(times=times)


@jit
def _simulate(equation: Equation, v0: Vector, duration: Array, times: Any, options: Any) -> Run:
    solution = equation.solve(v0, duration, times=times, **options)
    (v, _), output = solution.state
    run = Run(v, output, solution.time, solution.ok, solution.steps, solution.result)
    if times is None:
        return run
    (trajectory, _), outputs = solution.saved
    return run._replace(trajectory=trajectory, outputs=outputs)
