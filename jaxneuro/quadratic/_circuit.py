"""The form that every network of this package has, so that one kernel and one driver run them all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxneuro import dynamics
from jaxneuro._arrays import jit
from jaxneuro.quadratic._schedule import Schedule


class Circuit(NamedTuple):
    """Functions of a batch of restarts, and of a prepared problem, which they call `network`."""

    start: Callable[..., PyTree]
    """`start(network, restarts, answers=None)` gives a state: at rest, or on those answers."""
    advance: Callable[[PRNGKeyArray, PyTree, Schedule, Any], PyTree]
    """`advance(keys, state, schedule, network)` takes the steps of the schedule's span."""
    answers: Callable[[PyTree, Any], tuple[Array, Array | None]]
    """`answers(state, network)` gives the driver a row for each restart, and whether it had to be rounded."""
    result: Callable[[PyTree, Any], PyTree]
    """`result(state, network)` gives what the public kernel returns, with a first axis of restarts."""


def run(key: PRNGKeyArray, circuit: Circuit, network: PyTree, steps: int) -> PyTree:
    """The result of a whole run from rest, for one key or for each of an array."""
    return _run(key, circuit, network, Schedule.whole(steps))


@jit
def _run(key: PRNGKeyArray, circuit: Circuit, network: PyTree, schedule: Schedule) -> PyTree:
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):  # from `jax.random.PRNGKey`
        key = jax.random.wrap_key_data(key)
    state = circuit.advance(key.ravel(), circuit.start(network, key.size), schedule, network)
    return jax.tree.map(lambda x: x.reshape(key.shape + x.shape[1:]), circuit.result(state, network))


def expect(network: Any, kind: type, maker: str) -> None:
    """Refuse a problem that has not been prepared for this kernel."""
    if not isinstance(network, kind):
        raise ValueError(f"expected what quadratic.{maker} returns, got a {type(network).__name__}")


def noise(keys: Array, step: Any, neurons: int, dtype: Any) -> Float[Array, "neurons restarts"]:
    """A step's noise, of mean 0 and variance 1."""
    return jax.vmap(lambda key: dynamics.jitter(key, step, (neurons,), dtype), out_axes=1)(keys)


def draws(keys: Array, count: int, dtype: Any) -> Float[Array, "count restarts"]:
    """Numbers from −1 to 1 that a restart keeps for its whole run. `jax.random` is slow to compile."""
    return noise(keys, np.int32(-1), count, dtype) / 3**0.5
