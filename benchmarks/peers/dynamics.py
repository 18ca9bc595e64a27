"""What a user would run in place of `dynamics`: diffrax, optimistix, SciPy, and plain loops."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.optimize
from jax import Array

Energy = Callable[[Array], Array]


def _field(t: Any, v: Array, net: Any) -> Array:
    return (net.weights @ jnp.tanh(net.gain * v) - v / net.resistance + net.current) / net.capacitance


def by_diffrax(net: Any, v0: Array, duration: Any, event: Any = None) -> Array:
    """With the solver, tolerance and norm of `simulate`. NaN if it fails, or if the `event` never occurs."""
    steps = diffrax.PIDController(1e-6, 1e-6, norm=optimistix.max_norm)
    run = diffrax.ODETerm(_field), diffrax.Tsit5(), 0.0, duration, None, v0, net
    end = diffrax.diffeqsolve(*run, stepsize_controller=steps, event=event, throw=False)  # noqa: TID251
    wanted = diffrax.RESULTS.successful if event is None else diffrax.RESULTS.event_occurred
    return jnp.where(end.result == wanted, end.ys[0], jnp.nan)


def by_steady_state_event(net: Any, v0: Array) -> Array:
    def still(t: Any, y: Array, args: Any, **_: Any) -> Array:
        return jnp.abs(_field(t, y, args) * args.capacitance).max() < 1e-4

    return by_diffrax(net, v0, 1000.0, diffrax.Event(still))


def by_scan(net: Any, v0: Array, duration: Any) -> Array:
    """100 steps of the classical Runge-Kutta method, with no error control."""
    h = duration / 100

    def step(v: Array, _: None) -> tuple[Array, None]:
        a = _field(0, v, net)
        b = _field(0, v + h / 2 * a, net)
        c = _field(0, v + h / 2 * b, net)
        return v + h / 6 * (a + 2 * b + 2 * c + _field(0, v + h * c, net)), None

    return jax.lax.scan(step, v0, length=100)[0]


@jax.jit(static_argnums=0)
def gradient_descent(energy: Energy, starts: Array, rate: float, steps: int) -> Array:
    gradient = jax.vmap(jax.grad(energy))
    return jax.lax.fori_loop(0, steps, lambda _, x: x - rate * gradient(x), starts)


@jax.jit(static_argnums=(0, 2))
def by_optimistix(energy: Energy, starts: Array, method: str) -> Array:
    solver = getattr(optimistix, method)(rtol=1e-6, atol=1e-6)
    options: dict[str, Any] = {"max_steps": 1000, "throw": False}
    return jax.vmap(lambda x: optimistix.minimise(lambda x, _: energy(x), solver, x, **options).value)(starts)


def by_scipy(value_and_gradient: Callable, starts: Array) -> np.ndarray:
    """L-BFGS-B on one start after another, in double precision, which its stopping rule assumes."""
    options = {"jac": True, "method": "L-BFGS-B", "tol": 1e-12}
    with jax.enable_x64():
        ends = [scipy.optimize.minimize(value_and_gradient, x, **options).x for x in np.float64(starts)]
    return np.array(ends)
