"""Steps of one length, and the signs that it was too long."""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from jaxneuro.dynamics._rosenbrock import Rosenbrock

_COARSEST = 0.4  # the longest sound step, as a share of a time constant: an error of 1% for Tsit5
_MEMORY = 4  # steps
_NEGLIGIBLE = 1e-3  # a state of fewer units than this may be rounding error alone


def is_watched(solver: Any) -> bool:
    """Whether the solver's fixed steps can be unstable, and it has an error estimate that would show it."""
    return isinstance(solver, diffrax.AbstractAdaptiveSolver) and not isinstance(
        solver, diffrax.AbstractImplicitSolver | Rosenbrock
    )


def _largest(tree: PyTree) -> Array:
    """The greatest size in each leaf."""
    return jnp.stack([jnp.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(tree)])


class _Record(NamedTuple):
    """What fixed steps have shown so far, for each leaf of the state."""

    size: Array
    error: Array
    """The solver's largest estimate."""
    lasting: Array
    """A running mean of the error beyond the noise, as a share of each entry plus the unit."""

    def after(self, y0: PyTree, y1: PyTree, error: PyTree, kicks: Array | None) -> "_Record":
        size = jnp.maximum(self.size, _largest(y1))
        floors = jnp.minimum(size + _NEGLIGIBLE, 1)
        shares = []
        for leaf, (e, a, b) in enumerate(zip(*map(jax.tree.leaves, (error, y0, y1)), strict=True)):
            excess = jnp.abs(e) if kicks is None else jnp.maximum(jnp.abs(e) - kicks[leaf], 0)
            shares.append(excess / (jnp.maximum(jnp.abs(a), jnp.abs(b)) + floors[leaf]))
        lasting = self.lasting + (_largest(shares) - self.lasting) / _MEMORY
        return _Record(size, jnp.maximum(self.error, _largest(error)), lasting)


class FixedSteps(diffrax.ConstantStepSize):
    """Equal steps. If `watched`, it keeps a record of the solver's error estimates.

    It supplies the first step itself. Given `dt0`, diffrax checks its sign with a host callback, and JAX
    keeps no program that has one in its compilation cache.
    """

    step: Array
    watched: bool = eqx.field(static=True)
    noise: PyTree
    """Its amplitude in the solver's units, for each leaf of the state; or None."""

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        first, count = super().init(terms, t0, t1, y0, self.step, *rest)
        if not self.watched:
            return first, (count, None)
        size = _largest(jax.lax.stop_gradient(y0))
        return first, (count, _Record(size, jnp.zeros_like(size), jnp.zeros_like(size)))

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Any
    ) -> Any:
        count, record = state
        *choice, count, result = super().adapt_step_size(t0, t1, y0, y1, args, error, order, count)
        if self.watched:
            kicks = None if self.noise is None else _largest(self.noise) * jnp.sqrt(self.step)
            record = record.after(*jax.lax.stop_gradient((y0, y1, error, kicks)))
        return *choice, (count, record), result


def were_too_long(state: Any, order: int, noisy: bool) -> Bool[Array, ""]:
    """Whether watched steps were unstable or far too coarse, judging by the controller's final `state`.

    The error of a sound step is a power of step / time constant. An unstable mode grows until the error is a
    share of the whole state, or until an amplifier saturates and leaves it chattering about the knee. Noise
    costs an order, and by right shakes an amplifier across its knee, so errors below its kicks do not count.
    """
    record, allowed = state[1], _COARSEST ** (order - noisy)
    coarse = (record.error > allowed * (record.size + _NEGLIGIBLE)).any()
    return coarse | (record.lasting > _COARSEST**order).any()


def amplifies(solver: Any, decay: Array) -> Bool[Array, ""]:
    """Whether one step of an explicit Runge-Kutta solver makes y grow, where dy/dt = −y · `decay` / step."""
    if isinstance(solver, diffrax.Euler):
        return decay > 2
    if not isinstance(solver, diffrax.AbstractERK):
        return jnp.array(False)
    tableau: Any = solver.tableau
    stages = [jnp.ones_like(decay)]
    for row in (*tableau.a_lower, tableau.b_sol):
        stages.append(1 - decay * sum(float(weight) * y for weight, y in zip(row, stages, strict=True)))
    return ~(jnp.abs(stages[-1]) <= 1)
