"""Settling a layer at a time.

A layer's update puts its voltages where the currents into it balance its leak. If the synapses' energy is
linear in that layer, as with weights or resistors, this is its exact minimum given the others. If it is
concave, the energy still falls. So there is no step size.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import as_float, require, whole
from jaxneuro._fitting import with_width
from jaxneuro._masking import nan_unless
from jaxneuro._roots import fixed_point, iterate
from jaxneuro.layered._parts import Projection, Resistors, Synapse

Layers = tuple[Array, ...]
Net = Any
"""A `Hierarchy`, which a public function also takes as a `Network`."""
ByLayer = dict[int, Array]

MAX_ROUNDS = 1000


class Rest(NamedTuple):
    """What `settle` returns."""

    layers: Layers
    """The outputs of each layer that is not clamped, in order; NaN for a pattern that is not `ok`."""
    ok: Bool[Array, "..."]
    """Whether each pattern converged."""
    rounds: Int[Array, ""]
    """Updates of every layer, for the slowest pattern."""


class _State(NamedTuple):
    v: ByLayer
    x: ByLayer
    """The outputs. A layer that has not been updated yet is absent, and sends no current."""


class Descent(NamedTuple):
    """Block coordinate descent. Its arrays have a row for each pattern."""

    net: Net
    given: ByLayer
    """The outputs of layer 0: clamped, or at the start."""
    drives: ByLayer
    """The voltages that are the same in every round: from the clamped layer, and from outside."""
    origin: _State | None = None
    """If the state is a displacement, the state from which."""

    @classmethod
    def of(cls, net: Net, x: Array, current: Array | None = None) -> "Descent":
        given = jax.vmap(net.neurons[0])(x.reshape(len(x), *net.input_shape))
        drives = {} if current is None else {len(net.neurons) - 1: current}
        for synapse in net.synapses:
            if isinstance(synapse, Projection) and _is_source(net, synapse):
                k = synapse.layers[1]
                sums = jax.vmap(synapse.forward)(given).reshape(len(x), *net.neurons[k].shape)
                drives[k] = drives.get(k, 0) + over_leak(net, k, synapse.strength * sums)
        return cls(net, {0: given}, drives)

    def around(self, free: _State, current: Array) -> "Descent":
        """The descent of the displacements from `free` that ± `current` makes: the rows of +, then of −.

        Carried apart from the equilibrium, they keep all their digits however small they are.
        """
        twice = jax.tree.map(lambda x: jnp.concatenate([x, x]), free._replace(x=self.given | free.x))
        return Descent(self.net, {}, {len(self.net.neurons) - 1: jnp.concatenate([current, -current])}, twice)

    def _inflow(self, synapse: Synapse, k: int, x: ByLayer, zero: Array) -> Array | None:
        """The current from a synapse into layer k, if it has any yet."""

        def current(x: ByLayer) -> Array:
            return synapse.current(synapse.layers.index(k), [x[j] for j in synapse.layers])

        known = {j: x[j] for j in synapse.layers if j in x and not (j == k and synapse.is_linear(k))}
        if self.origin is None:
            return jax.vmap(current)({k: zero} | known) if {*known, k} == {*synapse.layers} else None
        if not known:
            return None
        # The midpoint rule is exact for weights and resistors, and of third order otherwise.
        fixed = {j: self.origin.x[j] for j in synapse.layers}
        middle = {j: fixed[j] + change / 2 for j, change in known.items()}
        return jax.jvp(lambda moved: jax.vmap(current)(fixed | moved), (middle,), (known,))[1]

    def sweep(self, x: ByLayer, order: Sequence[int] | None = None) -> _State:
        """Update each free layer in turn; by default upwards, from the one after the pattern's."""
        net, v, x = self.net, {}, self.given | x
        rows = len(jax.tree.leaves(self.drives or self.given)[0])
        dtype = jnp.result_type(*jax.tree.leaves(self))
        synapses = [synapse for synapse in net.synapses if not _is_source(net, synapse)]
        for k in order or _upwards(net):
            layer = net.neurons[k]
            zero = jnp.zeros((rows, *layer.shape), dtype)
            inflows = [self._inflow(synapse, k, x, zero) for synapse in synapses if k in synapse.layers]
            inflow = sum((current for current in inflows if current is not None), zero)
            v[k] = self.drives.get(k, 0) + over_leak(net, k, inflow)
            if self.origin is None:
                x[k] = jax.vmap(layer)(v[k])
            else:
                x[k] = jax.vmap(layer.displacement)(self.origin.v[k], v[k])
        return _State(v, {k: x[k] for k in net.free})

    def first(self) -> _State:
        """The first round. A nudge spreads downwards."""
        return self.sweep({}, None if self.origin is None else self.net.free[::-1])

    def carried(self, state: _State) -> ByLayer:
        """What the next round needs, as matrices. The first layer to move may follow from the others."""
        first, *others = _upwards(self.net)
        follows = others and all(s.is_linear(first) for s in self.net.synapses if first in s.layers)
        return {k: state.x[k].reshape(-1, self.net.neurons[k].size) for k in (others if follows else state.x)}

    def whole(self, carried: ByLayer) -> _State:
        """Every layer, after one more round."""
        return self.sweep({k: x.reshape(len(x), *self.net.neurons[k].shape) for k, x in carried.items()})

    def round(self, carried: ByLayer) -> ByLayer:
        return self.carried(self.whole(carried))

    def settled(self, limit: int | float) -> _State:
        """The state after a whole number of rounds, or within a tolerance; NaN for a pattern that is not."""
        if limit == 1:
            return self.first()
        carried = self.carried(self.first())
        if isinstance(limit, int):
            return self.whole(jax.lax.fori_loop(2, limit, lambda _, x: self.round(x), carried))
        carried, ok, _ = iterate(self.round, carried, limit, MAX_ROUNDS)
        return self.whole(jax.tree.map(lambda x: jnp.where(ok[:, None], x, jnp.nan), carried))


def _is_source(net: Net, synapse: Synapse) -> bool:
    """Whether its current never changes, since it comes from the clamped layer."""
    return isinstance(synapse, Projection) and net.neurons[synapse.layers[0]].clamped


def _upwards(net: Net) -> list[int]:
    return sorted(net.free, key=lambda k: k == 0)


def over_leak(net: Net, k: int, currents: Array) -> Array:
    return jax.vmap(lambda current: current * (1 / net.leak(k)))(currents)


def as_patterns(net: Net, x: Any) -> tuple[Float[Array, "rows inputs"], tuple[int, ...]]:
    """`x` as a matrix, and the batch axes that it had."""
    x = with_width(as_float(x), net.neurons[0].size, net.input_shape)
    return x.reshape(-1, x.shape[-1]), x.shape[:-1]


def leaky(net: Net) -> Net:
    """The network as a hierarchy, if each of its layers can settle."""
    net = net.hierarchy()
    loaded = {k for synapse in net.synapses if isinstance(synapse, Resistors) for k in synapse.layers}
    if floating := [k for k in net.free if not net.neurons[k].leak and k not in loaded]:
        raise ValueError(f"layer {floating[0]} has no leak, so it cannot settle alone: use dynamics.simulate")
    return net


def settle(
    net: Net, x: Any, current: Any = 0.0, *, tolerance: Any = 1e-5, max_rounds: int = MAX_ROUNDS
) -> Rest:
    """The layers of a `Network` or a `Hierarchy` at equilibrium, for `x`: one pattern, or any stack of them.

    Derivatives are those of the equilibrium, by the implicit function theorem, in either mode.

    Args:
        current: added to the net input of the last layer's neurons, in units of their leak.
        tolerance: the error allowed in each output, relative to its size plus 1.
    """
    require(tolerance, lambda tolerance: tolerance > 0, "tolerance must be positive")
    max_rounds = whole(max_rounds, "max_rounds", 1)
    return _settle(net, as_float(x), as_float(current), as_float(tolerance), max_rounds)


@functools.partial(jax.jit, static_argnames="max_rounds", inline=True)
def _settle(net: Net, x: Array, current: Array, tolerance: Array, max_rounds: int) -> Rest:
    x, batch = as_patterns(net := leaky(net), x)
    last = net.neurons[-1].shape
    descent = Descent.of(net, x, jnp.broadcast_to(current, (*batch, *last)).reshape(len(x), *last))
    carried, ok, rounds = fixed_point(descent.round, descent.carried(descent.first()), tolerance, max_rounds)
    layers = jax.vmap(nan_unless)(ok, descent.whole(carried).x).values()
    return Rest(tuple(x.reshape(*batch, *x.shape[1:]) for x in layers), ok.reshape(batch), rounds + 2)
