"""Settling a layer at a time, and equilibrium propagation from the states at rest.

A layer's update puts its voltages where the currents into it balance its leak. If the synapses' energy is
linear in that layer, as with weights or resistors, this is its exact minimum given the others. If it is
concave, the energy still falls. So there is no step size.

Equilibrium propagation takes a gradient from two resting states. A current pushes the outputs along the
loss's gradient, and then against it. The gradient is the change in ∂E/∂weights between the two, up to the
square of the push: for a plain weight, the change in the product of its two neurons.

References: Scellier and Bengio, "Equilibrium propagation", 2017; for the two opposite nudges, Laborieux and
others, "Scaling equilibrium propagation to deep ConvNets by drastically reducing its gradient estimator
bias", 2021.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import as_float, require, whole
from jaxneuro._fitting import with_width
from jaxneuro._masking import nan_unless
from jaxneuro._roots import default_tolerance, fixed_point, iterate
from jaxneuro._xla import once
from jaxneuro.layered._parts import Projection, Resistors, Synapse

Layers = tuple[Array, ...]
Settle = Callable[[Array, Array, Layers | None], Sequence[Any]]
Net = Any
"""A `Hierarchy`, which a public function also takes as a `Network`."""
_ByLayer = dict[int, Array]

NUDGE = 0.05
"""One that a chip's noise does not hide."""
MAX_ROUNDS = 1000
_SLIGHT = 1e-6  # a nudge that takes next to no neuron past a rail


class Rest(NamedTuple):
    """What `settle` returns."""

    layers: Layers
    """The outputs of each layer that is not clamped, in order; NaN for a pattern that is not `ok`."""
    ok: Bool[Array, "..."]
    """Whether each pattern came to rest."""
    rounds: Int[Array, ""]
    """Updates of every layer, for the slowest pattern."""


class _State(NamedTuple):
    v: _ByLayer
    x: _ByLayer
    """The outputs. A layer that has not been updated yet is absent, and sends no current."""


class _Descent(NamedTuple):
    """Block coordinate descent. Its arrays have a row for each pattern."""

    net: Net
    given: _ByLayer
    """The outputs of layer 0: clamped, or at the start."""
    drives: _ByLayer
    """The voltages that are the same in every round: from the clamped layer, and from outside."""
    rest: _State | None = None
    """If the state is a displacement, the state from which."""

    @classmethod
    def of(cls, net: Net, x: Array, current: Array | None = None) -> "_Descent":
        given = jax.vmap(net.neurons[0])(x.reshape(len(x), *net.input_shape))
        drives = {} if current is None else {len(net.neurons) - 1: current}
        for synapse in net.synapses:
            if isinstance(synapse, Projection) and _is_source(net, synapse):
                k = synapse.layers[1]
                sums = jax.vmap(synapse.forward)(given).reshape(len(x), *net.neurons[k].shape)
                drives[k] = drives.get(k, 0) + _over_leak(net, k, synapse.strength * sums)
        return cls(net, {0: given}, drives)

    def around(self, rest: _State, current: Array) -> "_Descent":
        """The descent of the displacements from `rest` that ± `current` makes: the rows of +, then of −.

        Carried apart from the resting state, they keep all their digits however small they are.
        """
        twice = jax.tree.map(lambda x: jnp.concatenate([x, x]), rest._replace(x=self.given | rest.x))
        return _Descent(
            self.net, {}, {len(self.net.neurons) - 1: jnp.concatenate([current, -current])}, twice
        )

    def _inflow(self, synapse: Synapse, k: int, x: _ByLayer, zero: Array) -> Array | None:
        """The current from a synapse into layer k, if it has any yet."""

        def current(x: _ByLayer) -> Array:
            return synapse.current(synapse.layers.index(k), [x[j] for j in synapse.layers])

        known = {j: x[j] for j in synapse.layers if j in x and not (j == k and synapse.is_linear(k))}
        if self.rest is None:
            return jax.vmap(current)({k: zero} | known) if {*known, k} == {*synapse.layers} else None
        if not known:
            return None
        # The midpoint rule is exact for weights and resistors, and of third order otherwise.
        resting = {j: self.rest.x[j] for j in synapse.layers}
        middle = {j: resting[j] + change / 2 for j, change in known.items()}
        return jax.jvp(lambda moved: jax.vmap(current)(resting | moved), (middle,), (known,))[1]

    def sweep(self, x: _ByLayer, order: Sequence[int] | None = None) -> _State:
        """Update each free layer in turn; by default upwards, from the one after the pattern's."""
        net, v, x = self.net, {}, self.given | x
        rows, dtype = (
            len(jax.tree.leaves(self.drives or self.given)[0]),
            jnp.result_type(*jax.tree.leaves(self)),
        )
        synapses = [synapse for synapse in net.synapses if not _is_source(net, synapse)]
        for k in order or _upwards(net):
            layer = net.neurons[k]
            zero = jnp.zeros((rows, *layer.shape), dtype)
            inflows = [self._inflow(synapse, k, x, zero) for synapse in synapses if k in synapse.layers]
            inflow = sum((current for current in inflows if current is not None), zero)
            v[k] = self.drives.get(k, 0) + _over_leak(net, k, inflow)
            x[k] = (
                jax.vmap(layer)(v[k])
                if self.rest is None
                else jax.vmap(layer.displacement)(self.rest.v[k], v[k])
            )
        return _State(v, {k: x[k] for k in net.free})

    def first(self) -> _State:
        """The first round. A nudge spreads downwards."""
        return self.sweep({}, None if self.rest is None else self.net.free[::-1])

    def carried(self, state: _State) -> _ByLayer:
        """What the next round needs, as matrices. The first layer to move may follow from the others."""
        first, *others = _upwards(self.net)
        follows = others and all(s.is_linear(first) for s in self.net.synapses if first in s.layers)
        return {k: state.x[k].reshape(-1, self.net.neurons[k].size) for k in (others if follows else state.x)}

    def whole(self, carried: _ByLayer) -> _State:
        """Every layer, after one more round."""
        return self.sweep({k: x.reshape(len(x), *self.net.neurons[k].shape) for k, x in carried.items()})

    def round(self, carried: _ByLayer) -> _ByLayer:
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


def _over_leak(net: Net, k: int, currents: Array) -> Array:
    return jax.vmap(lambda current: current * (1 / net.leak(k)))(currents)


def as_patterns(net: Net, x: Any) -> tuple[Float[Array, "rows inputs"], tuple[int, ...]]:
    """`x` as a matrix, and the batch axes that it had."""
    x = with_width(as_float(x), net.neurons[0].size, net.input_shape)
    return x.reshape(-1, x.shape[-1]), x.shape[:-1]


def _leaky(net: Net) -> Net:
    net = net.hierarchy()
    loaded = {k for synapse in net.synapses if isinstance(synapse, Resistors) for k in synapse.layers}
    if floating := [k for k in net.free if not net.neurons[k].leak and k not in loaded]:
        raise ValueError(f"layer {floating[0]} has no leak, so it cannot settle alone: use dynamics.simulate")
    return net


def settle(
    net: Net, x: Any, current: Any = 0.0, *, tolerance: Any = 1e-5, max_rounds: int = MAX_ROUNDS
) -> Rest:
    """The layers of a `Network` or a `Hierarchy` at rest, for `x`: one pattern, or any stack of them.

    Derivatives are those of the resting state, by the implicit function theorem, in either mode.

    Args:
        current: added to the net input of the last layer's neurons, in units of their leak.
        tolerance: the error allowed in each output, relative to its size plus 1.
    """
    require(tolerance, lambda tolerance: tolerance > 0, "tolerance must be positive")
    return _settle(
        net, as_float(x), as_float(current), as_float(tolerance), whole(max_rounds, "max_rounds", 1)
    )


@functools.partial(jax.jit, static_argnames="max_rounds", inline=True)
def _settle(net: Net, x: Array, current: Array, tolerance: Array, max_rounds: int) -> Rest:
    x, batch = as_patterns(net := _leaky(net), x)
    last = net.neurons[-1].shape
    descent = _Descent.of(net, x, jnp.broadcast_to(current, (*batch, *last)).reshape(len(x), *last))
    carried, ok, rounds = fixed_point(descent.round, descent.carried(descent.first()), tolerance, max_rounds)
    layers = jax.vmap(nan_unless)(ok, descent.whole(carried).x).values()
    return Rest(tuple(x.reshape(*batch, *x.shape[1:]) for x in layers), ok.reshape(batch), rounds + 2)


def as_nudge(nudge: Any) -> Array:
    require(nudge, lambda size: (size > 0) & np.isfinite(size), "nudge must be positive and finite")
    return as_float(nudge)


def as_rounds(rounds: Any) -> tuple[int, int]:
    """Those of the free phase and of each nudged one, from a pair or from one number."""
    free, nudged = rounds if isinstance(rounds, tuple | list) else (rounds, rounds)
    return whole(free, "rounds", 1), whole(nudged, "rounds", 1)


def equilibrium_propagation(
    net: Net,
    x: Any,
    loss: Callable[[Array], Array],
    *,
    nudge: Any = None,
    rounds: int | tuple[int, int] | None = None,
    settle: Settle | None = None,
) -> tuple[Float[Array, ""], Net]:
    """The value of `loss(net(x))` for the patterns `x`, and its gradient, which any optax optimiser takes.

    Args:
        nudge: each pattern's largest output is pushed by a current of ± `nudge` / `net.feedback`. By default
            it is 10⁻⁶, or with `settle`, 0.05.
        rounds: update every layer so many times, with no test for rest. A pair gives the rounds of the free
            phase, and of each nudged one.
        settle: something to train in place of the network's own equation, such as a chip.
            `settle(x, current, start)` gets rows of inputs, rows of currents for the output neurons, and the
            layers of the free phase to start from, or None. It returns every free layer's outputs at rest. It
            need not be differentiable, or written in JAX.

    Examples:
        >>> from jaxneuro import layered
        >>> net, x = layered.init(jax.random.key(0), (2, 5, 1)), [[0.0, 1.0], [1.0, 1.0]]
        >>> value, gradient = layered.equilibrium_propagation(net, x, lambda y: jnp.sum((y - 1) ** 2))
        >>> gradient.weights[0].shape
        (5, 2)
    """
    if rounds is not None and settle is not None:
        raise ValueError("give rounds or settle, not both")
    parts, as_gradient = jax.vjp(_leaky, net)
    x, batch = as_patterns(parts, x)
    push = as_nudge((NUDGE if settle else _SLIGHT) if nudge is None else nudge) / net.feedback

    def loss_of(last: Array) -> Array:
        return loss(parts.read(last).reshape(*batch, *parts.output_shape))

    if settle is None:
        limits = 2 * (10 * default_tolerance(x.dtype),) if rounds is None else as_rounds(rounds)
        value, gradient = jax.value_and_grad(lambda net: loss_of(nudged_outputs(limits, net, x, push)))(parts)
    else:
        value, gradient = _measured(settle, loss_of, parts, x, push)
    return value, as_gradient(gradient)[0]


def _measured(
    settle: Settle, loss: Callable[[Array], Array], net: Net, x: Array, push: Array
) -> tuple[Array, Net]:
    expected = [(len(x), *net.neurons[k].shape) for k in net.free]

    def measure(current: Array, start: Layers | None) -> Layers:
        layers = tuple(map(as_float, settle(x, current, start)))
        if (shapes := [layer.shape for layer in layers]) != expected:
            raise ValueError(f"settle must return layers of shapes {expected}, got {shapes}")
        return layers

    free = measure(jnp.zeros(expected[-1], x.dtype), None)
    value, by_outputs = jax.value_and_grad(loss)(free[-1])
    current, weight = _currents(net, by_outputs, push)
    plus, minus = (jax.tree.map(jnp.subtract, measure(own, free), free) for own in (current, -current))
    rest, up, down = (dict(zip(net.free, own, strict=True)) for own in (free, plus, minus))
    return value, _contrast(net, x, rest, up, down, weight)[0]


def _currents(net: Net, by_outputs: Array, push: Array) -> tuple[Array, Array]:
    """The nudges, and what each pattern's contrast then counts for.

    Every pattern gets a push of one size, so that neither rounding nor a chip's noise hides a small gradient.
    """
    way, push = _over_leak(net, len(net.neurons) - 1, by_outputs), push.astype(by_outputs.dtype)
    size = jnp.abs(way).max(axis=range(1, way.ndim), keepdims=True)
    return way / jnp.where(size > 0, size, 1) * push, size.ravel() / (2 * push)


def _contrast(
    net: Net, x: Array, free: _ByLayer, plus: _ByLayer, minus: _ByLayer, weight: Array
) -> tuple[Net, Array]:
    """The gradients by the network and by `x`, from the displacements `plus` and `minus` from `free`.

    E(x⁻) − E(x⁺) is taken as the change in the outputs times the current midway, which does not cancel. For
    weights and resistors the two are equal.
    """
    # XLA would fuse these into their transposition, which doubles the time of a whole step.
    changes = {k: once(jax.vmap(jnp.multiply)(plus[k] - minus[k], weight)) for k in free}
    means = {k: free[k] + (plus[k] + minus[k]) / 2 for k in free}

    def work(net: Net, x: Array, means: _ByLayer, changes: _ByLayer) -> Array:
        given = {0: net.neurons[0](x.reshape(net.input_shape))}
        return jax.jvp(lambda moved: net.interaction(given | moved), (means,), (changes,))[1]

    def contrast(net: Net, x: Array) -> Array:
        # Each neuron's sum over the patterns comes first, since its leak is the same for all of them.
        leaks = (
            (net.leak(k) * (changes[k] * means[k]).sum(axis=0)).sum() / net.neurons[k].gain for k in free
        )
        return -jax.vmap(work, (None, 0, 0, 0))(net, x, means, changes).sum() - sum(leaks)

    return jax.grad(contrast, (0, 1))(net, x)


_Limits = tuple[int | float, int | float]
"""For the free phase and for the nudged ones: a number of rounds, or a tolerance."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def nudged_outputs(limits: _Limits, net: Net, x: Array, push: Array) -> Array:
    """The last layer's outputs for rows of inputs, whose gradient is found by equilibrium propagation."""
    return _free_phase(limits, net, x, push)[0]


@functools.partial(jax.jit, static_argnums=0)
def _free_phase(limits: _Limits, net: Net, x: Array, push: Array) -> tuple[Array, tuple]:
    descent = _Descent.of(net, x)
    free = descent.settled(limits[0])
    return free.x[net.free[-1]], (descent, x, push, free)


@functools.partial(jax.jit, static_argnums=0)
def _nudged_phases(limits: _Limits, kept: tuple, by_outputs: Array) -> tuple[Net, Array, None]:
    descent, x, push, free = kept
    current, weight = _currents(descent.net, by_outputs, push)
    both = descent.around(free, current).settled(limits[1]).x  # as one batch, they take the same rounds
    plus, minus = ({k: jnp.split(rows, 2)[half] for k, rows in both.items()} for half in (0, 1))
    return *_contrast(descent.net, x, free.x, plus, minus, weight), None


nudged_outputs.defvjp(_free_phase, _nudged_phases)
