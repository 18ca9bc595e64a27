"""Whether a circuit would stay where a run left it.

A run alone cannot tell: one that is too short barely moves, and nor does one that is balanced between two
states.
"""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxneuro._arrays import matmul
from jaxneuro.hardware._circuit import Circuit, Vector
from jaxneuro.hardware._crossbar import states_at_once
from jaxneuro.hardware._equation import Kirchhoff, State
from jaxneuro.hardware._stages import closed_loop_gain

Square = Float[Array, "states states"]

_HORIZON = 1000.0  # of the longest time constant
_MOST_GROWTH = 10.0  # of a disturbance by then; one along a line of equilibria neither grows nor dies
_FORGOTTEN = 1e-3


def longest_time_constant(circuit: Circuit) -> Float[Array, ""]:
    """That of the slowest node or amplifier, or the network's unit of time if none has one."""
    constants = jnp.where(jnp.isfinite(circuit.time_constants), circuit.time_constants, 0)
    if circuit.inductance is not None:  # ringing dies away in 2 L / R
        constants = jnp.maximum(
            constants, 2 * circuit.inductance * circuit.capacitance / circuit.time_constants
        )
    if circuit.op_amp is not None:
        constants = jnp.maximum(constants, closed_loop_gain(circuit) / circuit.op_amp.unity)
    longest = (constants if circuit.pole is None else jnp.maximum(constants, 1 / circuit.pole)).max()
    return jnp.where(longest > 0, longest, circuit.time_scale)


def stays(equation: Kirchhoff, t: Array, state: State, volts: Vector) -> Bool[Array, ""]:
    """Whether, with the inputs as at `t`, no node would move beyond its `volts` and no disturbance grow."""
    equation, t, state = jax.lax.stop_gradient((equation, t, state))
    flat, unravel = ravel_pytree(state)

    def velocity(flat: Array) -> Array:
        return ravel_pytree(equation.field(t, unravel(flat)))[0]

    horizon, n = _HORIZON * longest_time_constant(equation.circuit), equation.circuit.size
    rate, linear = jax.linearize(velocity, flat)
    columns = jax.lax.map(
        linear, jnp.eye(len(flat), dtype=flat.dtype), batch_size=states_at_once(equation.circuit, len(flat))
    )
    growth, move = _linear_flow(horizon * columns.T, horizon * rate)
    # Only the diagonal is free of the nodes' units, and its sum is that of every mode's growth.
    return (jnp.abs(jnp.diag(growth)) < _MOST_GROWTH).all() & (jnp.abs(move[:n]) <= volts).all()


def _linear_flow(jacobian: Square, velocity: Array) -> tuple[Square, Array]:
    """exp(J), and where dx/dt = J x + `velocity` takes x from 0 in one unit of time, by scaling and squaring.

    It carries exp(J t) − 1, which keeps the slow nodes of a stiff circuit from being rounded away as they
    are in `expm`, and it stops once every disturbance has died or overflowed.
    """
    one = jnp.eye(len(velocity), dtype=velocity.dtype)
    first = 1 / jnp.maximum(16 * jnp.abs(jacobian).sum(axis=1).max(), 1)
    small = first * jacobian
    series = one + small / 2 + matmul(small, small) / 6

    def doubled(time: Array, change: Square, move: Array) -> tuple[Array, Square, Array]:
        return 2 * time, 2 * change + matmul(change, change), 2 * move + matmul(change, move)

    def unfinished(flow: tuple[Array, Square, Array]) -> Array:
        return (flow[0] > 0) & (flow[0] < 1) & (jnp.abs(one + flow[1]).max() > _FORGOTTEN)

    start = first, matmul(small, series), first * matmul(series, velocity)
    _, change, move = jax.lax.while_loop(unfinished, lambda flow: doubled(*flow), start)
    return one + change, move
