"""Equilibria and their kinds, and Lyapunov's test of a trajectory."""

import enum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from jaxneuro._arrays import as_float, jit, require, without_gradient
from jaxneuro._masking import nan_unless
from jaxneuro._roots import default_tolerance, implicit_root, newton, solve_dense, vector_solver
from jaxneuro._spectrum import eigenvalues as eigenvalues
from jaxneuro._spectrum import stiff_eigenvalues
from jaxneuro.dynamics._amplifiers import Vector
from jaxneuro.dynamics._grossberg import CohenGrossberg
from jaxneuro.dynamics._network import (
    Network,
    check_constant,
    energy,
    harmless,
    knee,
    time_constants,
    velocity,
)
from jaxneuro.dynamics._simulate import Run
from jaxneuro.dynamics._weights import as_matrix

Model = Network | CohenGrossberg

MAX_NEURONS = 4096
_GUESSES = 512
_SAME, _SAME_IF_FLAT = 1e-3, 0.05  # Newton's method stops far from a multiple root


class Kind(enum.IntEnum):
    """What the Jacobian's eigenvalues say of an equilibrium. A focus has complex ones, and spirals."""

    STABLE_NODE = 0
    STABLE_FOCUS = 1
    UNSTABLE_NODE = 2
    UNSTABLE_FOCUS = 3
    SADDLE = 4
    MARGINAL = 5
    """An eigenvalue lies on the imaginary axis and none to its right, so the linearisation cannot tell."""
    NOT_FOUND = 6


class Equilibrium(NamedTuple):
    """A state where dv/dt = 0."""

    v: Vector
    ok: Bool[Array, ""]
    """Whether one was found. If not, `v`, `jacobian` and `eigenvalues` are NaN."""
    jacobian: Float[Array, "neurons neurons"]
    """∂(dv_j/dt) / ∂v_i, per second."""
    eigenvalues: Complex[Array, " neurons"]
    """The Jacobian's, per second, by falling real part."""
    kind: Int[Array, ""]
    """A `Kind`."""

    @property
    def stable(self) -> Bool[Array, ""]:
        """Whether all nearby states approach it."""
        return self.kind <= Kind.STABLE_FOCUS


def _checked(model: Model) -> None:
    if isinstance(model, Network):
        check_constant(model)
    elif not isinstance(model, CohenGrossberg):
        raise ValueError(f"expected a Network or a CohenGrossberg, got a {type(model).__name__}")
    if model.size > MAX_NEURONS:
        raise ValueError(f"a Jacobian for {model.size:,} neurons is past the limit of {MAX_NEURONS:,}")


def _units(model: Model) -> tuple[Array, Array]:
    """The scales of state and of time."""
    if isinstance(model, Network):
        return jax.lax.stop_gradient((knee(model), time_constants(model, 0.0)))
    return jax.lax.stop_gradient((model.state_unit, model.time_unit))


def _velocity(model: Model, v: Vector) -> Vector:
    return velocity(model, v) if isinstance(model, Network) else model.velocity(v)


def _imbalance(z: Vector, model: Model) -> Vector:
    volts, seconds = _units(model)
    return (_velocity(model, z * volts) * (seconds / volts)).astype(z.dtype)


def equilibrium(model: Model, guess: Any) -> Equilibrium:
    """The equilibrium, stable or not, that Newton's method reaches from `guess`.

    Derivatives come from the implicit function theorem.

    Examples:
        >>> from jaxneuro import dynamics
        >>> point = dynamics.equilibrium(dynamics.Network([[0, 2], [2, 0]]), [0.1, 0.0])
        >>> dynamics.Kind(int(point.kind)).name, point.eigenvalues.real.round().tolist()
        ('SADDLE', [1.0, -3.0])
    """
    guess = as_float(guess)
    _checked(model)
    if guess.shape != (model.size,):
        raise ValueError(f"expected {model.size} voltages, got shape {guess.shape}; use jax.vmap for a batch")
    require(guess, np.isfinite, "the guess must be finite")
    return _equilibrium(model, guess)


@jit
def _equilibrium(model: Model, guess: Vector) -> Equilibrium:
    fixed, guess = without_gradient((model, guess))
    volts, seconds = _units(fixed)
    z, ok = newton(partial(_imbalance, model=fixed), guess / volts, 1)
    ok &= jnp.isfinite(_velocity(fixed, z * volts)).all()
    model = harmless(model)
    z = implicit_root(partial(_imbalance, model=model), jnp.where(ok, z, 0), vector_solver(ok, solve_dense))
    v = z * jnp.where(ok, volts, 1)
    jacobian = jax.jacfwd(partial(_velocity, model))(v)
    values = stiff_eigenvalues(jacobian)
    ok &= jnp.isfinite(values).all()
    v, jacobian = nan_unless(ok, (v, jacobian))

    eps, sizes = jnp.finfo(v.dtype).eps, jnp.abs(values)
    error = jnp.fmin(sizes.max(), sizes * (sizes / sizes.min()))  # the slow ones came from the inverse
    zero = jnp.sqrt(eps) / seconds.max() + 10 * eps * error
    grows, decays, spirals = values.real > zero, values.real < -zero, (jnp.abs(values.imag) > zero).any()
    kind = jnp.select(
        [~ok, decays.all(), grows.any() & decays.any(), grows.any()],
        [Kind.NOT_FOUND, Kind.STABLE_NODE + spirals, Kind.SADDLE, Kind.UNSTABLE_NODE + spirals],
        Kind.MARGINAL.value,
    )
    return Equilibrium(v, ok, jacobian, jnp.where(ok, values, jnp.nan), kind)


def equilibria(model: Model, guesses: Any = None) -> list[Equilibrium]:
    """The distinct equilibria reached from the rows of `guesses`, in the order of their voltages.

    The default guesses, 512 or for a large network fewer, cover the voltages that the synapses can reach.
    They find every equilibrium of a few neurons, but only a sample of the up to 3ᴺ of many.
    """
    _checked(model)
    guesses = _guesses(model) if guesses is None else as_float(guesses)
    if guesses.ndim != 2 or guesses.shape[1] != model.size:
        raise ValueError(f"expected guesses of shape (count, {model.size}), got {guesses.shape}")
    require(guesses, np.isfinite, "the guesses must be finite")
    found, (volts, seconds) = jax.device_get((_from_each(model, guesses), _units(model)))
    z = found.v / volts
    flat = np.abs(found.eigenvalues).min(axis=1) * seconds.max() < _SAME_IF_FLAT**2
    kept: list[int] = []
    for index in np.flatnonzero(found.ok).tolist():
        gaps = (np.abs(z[kept] - z[index]) / (1 + np.abs(z[index]))).max(axis=1)
        if (gaps > np.where(flat[kept] & flat[index], _SAME_IF_FLAT, _SAME)).all():
            kept.append(index)
    kept.sort(key=lambda index: z[index].round(3).tolist())
    points = [Equilibrium(*(part[index] for part in found)) for index in kept]
    return [point._replace(kind=Kind(point.kind)) for point in points]  # type: ignore[arg-type]


@jit
def _from_each(model: Model, guesses: Array) -> Equilibrium:
    batch = 1 << max(2**22 // model.size**2, 1).bit_length() - 1
    return jax.lax.map(lambda guess: _equilibrium(model, guess), guesses, batch_size=batch)


def _guesses(model: Model) -> Array:
    """Points that crowd round the amplifiers' knees, where Newton's method has the smallest basins."""
    volts, reach = _units(model)[0], 10.0
    if isinstance(model, Network):
        inflow = jnp.abs(as_matrix(model.weights)).sum(axis=1) + jnp.abs(as_float(model.current))
        swing = model.resistance * inflow / volts
        reach = jnp.where(jnp.isfinite(swing), swing + 1, reach)  # type: ignore[assignment]
    count = min(max(2**24 // model.size**2, 2), _GUESSES)
    spread = np.random.default_rng(0).uniform(-1, 1, (count, model.size))
    spread[0] = 0
    return jax.vmap(lambda row: volts * jnp.sinh(row * jnp.arcsinh(reach)))(as_float(spread))


class Descent(NamedTuple):
    """What `energy_descent` returns."""

    ok: Bool[Array, ""]
    """Whether the energy is finite and never rises by more than the solver's error."""
    rise: Float[Array, ""]
    """The most by which it climbs above an earlier value."""
    energies: Float[Array, " times"]


def energy_descent(model: Model, run: Run, *, tolerance: Any = None) -> Descent:
    """Check that the energy never rises along the saved trajectory of `run`.

    `tolerance` is the rise that is put down to numerical error, as a share of the energy's largest size:
    by default 100 times the solver's.
    """
    if run.trajectory is None:
        raise ValueError("the run has no trajectory: simulate it with save=")
    if isinstance(model, Network):
        energies = energy(model, run.trajectory, run.times)
    else:
        energies = model.energy(run.trajectory)
    rise = jnp.max(energies - jax.lax.cummin(energies, axis=energies.ndim - 1), axis=-1)
    tolerance = 100 * default_tolerance(energies.dtype) if tolerance is None else tolerance
    ok = jnp.isfinite(energies).all(axis=-1) & (rise <= tolerance * jnp.abs(energies).max(axis=-1))
    return Descent(ok, rise, energies)
