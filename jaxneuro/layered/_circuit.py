"""A layered network as the RC equation."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import matmul
from jaxneuro._saveable import saveable
from jaxneuro.layered._network import Network, as_patterns, input_drive


@saveable("layered.Synapses")
class Synapses(dynamics.Operator):
    """Symmetric weights that join only neighbouring layers: `blocks[l]` joins layer l with layer l + 1."""

    blocks: tuple[Array, ...]

    @property
    def size(self) -> int:
        return self.blocks[0].shape[-1] + sum(block.shape[-2] for block in self.blocks)

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        layers = jnp.split(x, list(itertools.accumulate(block.shape[1] for block in self.blocks)))
        upwards = [matmul(block, below) for block, below in zip(self.blocks, layers[:-1], strict=True)]
        downwards = [matmul(above, block) for block, above in zip(self.blocks, layers[1:], strict=True)]
        first, last = jnp.zeros_like(layers[0]), jnp.zeros_like(layers[-1])
        return jnp.concatenate([first, *upwards]) + jnp.concatenate([*downwards, last])

    def symmetrized(self) -> "Synapses":
        return self


def to_network(net: Network, x: Any) -> dynamics.Network:
    """The RC network whose resting outputs are those of `net` for one pattern `x`, hidden layers first.

    The pattern enters as current. Layer l has a leak and a capacitance of γ^l, so every time constant is 1,
    and the weights γ^l W_l are symmetric. Gradients pass through to `net` and `x`.
    """
    rows, batch = as_patterns(net, x)
    if batch:
        raise ValueError(f"expected one pattern, got a batch of shape {batch}; use jax.vmap")
    sizes, levels = net.sizes[1:], [net.feedback**k for k in range(len(net.weights))]
    blocks = tuple(level * w for level, w in zip(levels[1:], net.weights[1:], strict=True))
    drive = jnp.concatenate([input_drive(net, rows)[0], *net.biases[1:]])
    leak = jnp.asarray(np.repeat(levels, sizes), drive.dtype)
    hidden = jnp.arange(len(drive)) < sum(sizes[:-1])
    rails = (jnp.where(hidden, rail, none).astype(drive.dtype) for rail, none in [(0, -np.inf), (1, np.inf)])
    weights = Synapses(blocks) if blocks else jnp.zeros(2 * drive.shape, drive.dtype)
    return dynamics.Network(weights, leak * drive, 1 / leak, leak, amplifier=dynamics.Linear(*rails))
