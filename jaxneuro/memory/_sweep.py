"""The update rule, for a batch of probes that are rows of ±1 floats. A sweep is one pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxneuro._arrays import matmul
from jaxneuro.memory._models import Exponential, Matrix, Memory, Wiring, dot_rows
from jaxneuro.memory._patterns import unless_spoilt

Batch = Float[Array, "probes neurons"]


class State(NamedTuple):
    spins: Batch
    summary: Float[Array, "probes width"]


class Inputs(NamedTuple):
    """What decides a pass, besides the state."""

    free: Bool[Array, "probes neurons"] | None = None
    """Which neurons may change; all, if None."""
    noise: Batch | None = None
    """Added to the fields."""
    keep: bool = True
    """Whether a zero field keeps the state, and does not give +1."""
    keys: PRNGKeyArray | None = None
    """One for each probe, if it is to have an order of its own."""

    def within(self, part: Callable[[Array], Array]) -> "Inputs":
        """The inputs of the neurons that `part` picks from a batch."""
        free, noise = jax.tree.map(part, (self.free, self.noise))
        return self._replace(free=free, noise=noise)

    def only(self, free: Array) -> "Inputs":
        """These inputs, with all but the `free` neurons clamped too."""
        return self._replace(free=free if self.free is None else free & self.free)


Sweep = Callable[[State, Inputs], State]


def keeps_ties(zero: str) -> bool:
    if zero not in ("keep", "plus"):
        raise ValueError(f'zero must be "keep" or "plus", got {zero!r}')
    return zero == "keep"


def state_of(memory: Memory, wiring: Wiring, spins: Array) -> State:
    spins = spins.astype(wiring.rows.dtype)
    return State(spins, unless_spoilt(memory.stored.spins, memory._summary(wiring.rows, spins)))


def fields_of(memory: Memory, wiring: Wiring, state: State) -> tuple[Batch, Array]:
    """The fields and slack of the neurons so wired, whose spins the `state` holds."""
    fields, slack = jax.vmap(memory._fields, (0, None, 0))(state.summary, wiring, state.spins)
    return fields, slack[:, None] if slack.ndim == 1 else slack


def differ(a: Array, b: Array) -> Bool[Array, " probes"]:
    """Which rows differ. XLA takes a product sooner than `any`."""
    return matmul((a != b).astype(float), jnp.ones(a.shape[1])) > 0


def decide(fields: Array, slack: Any, spins: Array, inputs: Inputs) -> Array:
    """sgn(field), where a field within `slack` of zero is a tie."""
    fields = fields if inputs.noise is None else fields + inputs.noise
    tie = spins if inputs.keep else jnp.ones_like(spins)
    new = jnp.where(fields > slack, 1, jnp.where(fields < -slack, -1, tie))
    return new if inputs.free is None else jnp.where(inputs.free, new, spins)


def completed(memory: Memory, wiring: Wiring, clues: Array) -> Array:
    """Set the neurons that are 0 in the `clues` as the others alone would, or off if those are silent."""
    state, unknown = state_of(memory, wiring, clues), clues == 0
    fields, slack = fields_of(memory, wiring, state)
    return decide(fields, slack, jnp.where(unknown, -1, clues), Inputs(unknown))


def rewired(memory: Memory, wiring: Wiring, order: Array) -> Wiring:
    """The same network, with its neurons numbered in `order`."""
    wiring = jax.tree.map(lambda x: x[order], wiring)
    return wiring._replace(rows=wiring.rows[:, order]) if isinstance(memory, Matrix) else wiring


def is_fixed(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Bool[Array, " probes"]:
    return ~differ(together(memory, wiring, state, inputs), state.spins)


def together(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Update all neurons at once."""

    def by_fields() -> Batch:
        return decide(*fields_of(memory, wiring, state), state.spins, inputs)

    return unless_won(memory, wiring, state, inputs, by_fields)


def winners(wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Set each probe's free neurons to the pattern that it overlaps most."""
    leads = state.summary == state.summary.max(axis=1, keepdims=True)
    return decide(dot_rows(leads.astype(state.spins.dtype), wiring.rows), 0, state.spins, inputs)


def all_won(memory: Exponential, summary: Array) -> Bool[Array, ""]:
    return jax.vmap(memory._has_winner)(summary).all()


def unless_won(
    memory: Memory, wiring: Wiring, state: State, inputs: Inputs, update: Callable[[], Batch]
) -> Batch:
    """The spins that `update` gives, without calling it if an exponential memory's winners are plain."""
    if not isinstance(memory, Exponential) or inputs.noise is not None:
        return update()
    return _only_if(~all_won(memory, state.summary), update, winners(wiring, state, inputs))


def _only_if(needed: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`lax.cond`, which under `vmap` would copy the weights for each probe."""

    def once(_: tuple) -> tuple[Array, Any]:
        return jnp.bool_(False), compute()

    return jax.lax.while_loop(lambda pair: pair[0], once, (needed, otherwise))[1]
