"""Where the synapses lie: at every crosspoint, or on a list of links."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

MAX_SPARSE_NEURONS = 2**24  # single precision holds every number up to here


class Wiring(eqx.Module):
    """Moves values between the neurons and the synapses, which form a matrix unless there are `links`."""

    links: Float[Array, "2 links"] | None
    size: int = eqx.field(static=True)

    def at_nodes(self, values: Array) -> Array:
        """For each synapse, the value of the node that it feeds."""
        return values[:, None] if self.links is None else values[self.links[0].astype(int)]

    def at_amplifiers(self, values: Array) -> Array:
        """For each synapse, the value of the amplifier that drives it."""
        return values[None] if self.links is None else values[self.links[1].astype(int)]

    def node_sums(self, values: Array) -> Array:
        if self.links is None:
            return values.sum(-1)
        return jax.ops.segment_sum(values, self.links[0].astype(int), self.size)

    def amplifier_sums(self, values: Array) -> Array:
        if self.links is None:
            return values.sum(-2)
        return jax.ops.segment_sum(values, self.links[1].astype(int), self.size)

    def node_peaks(self, values: Array) -> Array:
        """The greatest value at each node; −∞ at one with no synapse."""
        if self.links is None:
            return values.max(-1)
        return jnp.full(self.size, -jnp.inf, values.dtype).at[self.links[0].astype(int)].max(values)

    def largest(self, values: Array) -> Array:
        """For each synapse, the greatest value in its crossbar."""
        return jnp.full_like(values, values.max(initial=0))

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The node and the amplifier of each synapse, on the host."""
        nodes, amplifiers = (
            np.indices((self.size,) * 2) if self.links is None else np.asarray(self.links, int)
        )
        return nodes.ravel(), amplifiers.ravel()

    def tiles(self) -> list[tuple[range, range]]:
        """The nodes and the amplifiers of each part of the crossbar that has wires of its own."""
        return [(range(self.size), range(self.size))]
