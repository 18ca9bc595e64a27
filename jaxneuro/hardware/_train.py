"""Training a model's circuit: for every chip of a process, or one chip in place.

benchmarks/tune_crossbars.py compares the default rate with its neighbours.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import layered, training
from jaxneuro._arrays import as_float, as_rows, jit, whole
from jaxneuro._fitting import Batch, targets_for
from jaxneuro.hardware._build import positive
from jaxneuro.hardware._circuit import Circuit, check
from jaxneuro.hardware._converters import encoded
from jaxneuro.hardware._crossbar import crossbar_of
from jaxneuro.hardware._infer import network_outputs
from jaxneuro.hardware._mapping import HEADROOM, Weights, parts_of, programmed, weights_in
from jaxneuro.hardware._sweeps import at_rest
from jaxneuro.hardware._tuning import Tuned, concluded
from jaxneuro.hardware._yield import Process

RATE = 0.02
_NUDGE = 0.2  # of the outputs' rail
_BATCH, _UPDATES = 64, 3000


def train(
    key: PRNGKeyArray,
    circuit: Circuit,
    process: Process,
    x: Any,
    y: Any,
    *,
    epochs: int | None = None,
    batch_size: int = _BATCH,
    rate: Any = RATE,
) -> Tuned:
    """Train a model's circuit for the spread of its chips, by gradient, on a fresh chip at each step.

    Only the devices and the bias currents change. Devices stay in their range, and a pair may change sign.

    Args:
        process: makes a chip from a key and the design, as in `monte_carlo`. Rounding passes gradients.
        x: rows of inputs, and `y` their labels or values, as the model's `fit` took them.
        epochs: by default, enough for 3,000 steps.
        rate: Adam's at the start, as a share of a layer's typical weight. It falls to zero.
    """
    return _trained(key, circuit, eqx.Partial(_spread_loss, process), x, y, epochs, batch_size, rate)


def train_in_place(
    key: PRNGKeyArray,
    circuit: Circuit,
    chip: Callable[[Circuit], Circuit],
    x: Any,
    y: Any,
    *,
    epochs: int | None = None,
    batch_size: int = _BATCH,
    rate: Any = RATE,
) -> Tuned:
    """Train one layered chip by equilibrium propagation, from the voltages at which it settles.

    Each step programs the chip, lets it settle freely and under two opposite nudges, and applies Hebb's rule
    to its outputs. None of its components is read, and no derivative passes through it. The result's
    `circuit` is what to program: `chip(result.circuit)` is the trained chip. The options are as in `train`.

    Args:
        chip: what this one chip becomes when it is programmed with a design, such as
            `lambda design: hardware.mismatch(its_key, design, 0.1)`.
    """
    if not parts_of(circuit)[0].feedback:
        raise ValueError("a nudge cannot reach back through a feedforward circuit: build a layered.fit model")
    return _trained(key, circuit, eqx.Partial(_measured_loss, chip), x, y, epochs, batch_size, rate)


def _trained(
    key: PRNGKeyArray, circuit: Circuit, loss: Any, x: Any, y: Any, epochs: Any, batch_size: int, rate: Any
) -> Tuned:
    tiles, converters = parts_of(circuit)
    check(circuit)
    model = converters.model
    x = as_rows(encoded(model, x), "the inputs")
    y = targets_for(model, tiles.sizes, x, y)
    data = (
        converters.scaled(x),
        as_float(y if model.output_scaling is None else model.output_scaling.apply(y)),
    )
    batch_size = min(whole(batch_size, "batch_size", 1), len(x))
    steps = math.ceil(len(x) / batch_size)
    epochs = math.ceil(_UPDATES / steps) if epochs is None else whole(epochs, "epochs", 1)
    return _run(key, circuit, loss, data, positive(rate, "rate"), epochs, batch_size, steps * epochs)


@jit
def _run(
    key: PRNGKeyArray,
    circuit: Circuit,
    loss: Any,
    data: Batch,
    rate: Array,
    epochs: int,
    rows: int,
    steps: int,
) -> Tuned:
    start = weights_in(circuit)
    sizes = tuple(jnp.sqrt(jnp.mean(w**2)) for w in start.weights)
    by_layer = optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, updates, Weights(sizes, sizes)))
    result = training.minimize_stochastic(
        key,
        lambda key, net, batch: loss(key, circuit, net, batch),
        start,
        optax.chain(optax.adam(optax.cosine_decay_schedule(rate, steps), b2=0.99), by_layer),
        epochs=epochs,
        data=data,
        batch_size=rows,
        project=functools.partial(_programmable, circuit),
        growth=np.inf,
    )
    return concluded(result, functools.partial(programmed, circuit), result.state.params, result.losses[-1])


def _programmable(circuit: Circuit, net: Weights) -> Weights:
    """The nearest weights that the devices can hold, and that leave one resting state."""
    # A device at its limit loads its node less than was meant, which must not make the other weights grow.
    held = weights_in(programmed(circuit, net)).weights
    weights = jax.tree.map(lambda w, most: jnp.clip(w, -jnp.abs(most), jnp.abs(most)), net.weights, held)
    if feedback := parts_of(circuit)[0].feedback:
        weights = layered.stabilize(layered.Network(weights, net.biases, feedback)).weights
    return net._replace(weights=weights)


def _error(circuit: Circuit, y: Array, outputs: Array) -> Array:
    _, converters = parts_of(circuit)
    if converters.model.labels is None:
        return optax.squared_error(outputs, y).sum(axis=1).mean()
    # Nothing else stops a classifier's outputs from drifting into a rail, where no slope brings them back.
    beyond = jax.nn.relu(jnp.abs(outputs) / converters.reach[-1] - 1 / HEADROOM)
    errors = optax.softmax_cross_entropy_with_integer_labels(outputs, y.astype(int))
    return (errors + jnp.sum(beyond**2, axis=1)).mean()


def _spread_loss(process: Process, key: PRNGKeyArray, circuit: Circuit, net: Weights, batch: Batch) -> Array:
    return _error(circuit, batch[1], network_outputs(process(key, programmed(circuit, net)), batch[0]))


def _measured_loss(chip: Any, _: PRNGKeyArray, circuit: Circuit, net: Weights, batch: Batch) -> Array:
    return _chip_error(net, chip(programmed(circuit, jax.lax.stop_gradient(net))), batch)


@jax.custom_vjp
def _chip_error(net: Weights, chip: Circuit, batch: Batch) -> Array:
    """The error of a chip that holds `net`. Its gradient is the one that equilibrium propagation measures."""
    return _error(chip, batch[1], network_outputs(chip, batch[0]))


def _propagate(net: Weights, chip: Circuit, batch: Batch) -> tuple[Array, Weights]:
    tiles, converters = parts_of(chip)
    volts, blocks = converters.volts, crossbar_of(chip)

    @jax.jit  # traced once for the three phases
    def outputs(x: Array, current: Array) -> list[Array]:
        layers = at_rest(chip, blocks, x * volts[0], current * volts[-1]).outputs
        return [layer / unit for layer, unit in zip(layers[1:], volts[1:], strict=True)]

    value, slopes = layered.equilibrium_propagation(
        layered.Network(*net, tiles.feedback),
        converters.applied(batch[0]),
        functools.partial(_error, chip, batch[1]),
        nudge=_NUDGE * converters.reach[-1] * tiles.feedback,
        settle=lambda x, current, _: outputs(x, current),
    )
    return value, Weights(slopes.weights, slopes.biases)


_chip_error.defvjp(_propagate, lambda slopes, cotangent: (optax.tree.scale(cotangent, slopes), None, None))
