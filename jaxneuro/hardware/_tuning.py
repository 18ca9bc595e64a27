"""Gradients with respect to components: sensitivity, calibration, design for yield, and training a model."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxneuro import layered, training
from jaxneuro._arrays import as_float, as_rows, is_traced, jit, positive_or, require, whole
from jaxneuro._fitting import Batch, targets_for
from jaxneuro.hardware._analysis import operating_point
from jaxneuro.hardware._build import HEADROOM, LayerWeights, programmed, weights_in
from jaxneuro.hardware._circuit import (
    COMPONENTS,
    RESISTORS,
    Circuit,
    check,
    components,
    layout_of,
    positive,
    resistance_range,
)
from jaxneuro.hardware._crossbar import crossbar_of
from jaxneuro.hardware._failures import watched
from jaxneuro.hardware._infer import at_rest
from jaxneuro.hardware._layout import encoded
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._values import Design, check_design, values_of, with_values
from jaxneuro.hardware._yield import Process, sample

Changes = dict[str, Array]
Loss = Callable[[Design], Any]
Ranges = Mapping[str, tuple[Any, Any]]

TRIMMED = (*RESISTORS, "current", "input_gain")

_LEARNING_RATE, _BETA1, _BETA2 = 0.03, 0.8, 0.95
_AT_LIMIT = 1e-5

RATE = 0.02  # of the two trainers; tuning/hardware.py compares it with its neighbours
_NUDGE = 0.2  # of the outputs' rail
_BATCH, _UPDATES = 64, 3000


def sensitivity(result: Callable[[Design], Any], circuit: Design) -> Changes:
    """The change of `result(circuit)` for a relative change of each component, value · ∂result/∂value.

    A hundredth of it is the effect of 1%. Resistors count as conductances, so the sign for ohms is the
    opposite. Offsets, which are normally zero, are per volt. The result's axes come first. Where it is
    not finite, as after a simulation that failed, its sensitivities are NaN.

    A netlist's are by the name of each value, and its resistors count in ohms.
    """
    check_design(circuit)
    values = {"values": circuit.values} if isinstance(circuit, Netlist) else components(circuit, COMPONENTS)

    def evaluated(values: Changes) -> tuple[PyTree, PyTree]:
        return (result(dataclasses.replace(circuit, **values)),) * 2

    def by_name(value: Array, jacobian: Changes) -> Changes:
        relative = _relative(values, jacobian, value)
        if not isinstance(circuit, Netlist):
            return relative
        every: Any = relative["values"] if is_traced(relative["values"]) else np.asarray(relative["values"])
        return {name: every[..., k] for k, name in enumerate(circuit.names)}

    jacobian, value = jax.jacrev(evaluated, has_aux=True)(values)
    return jax.tree.map(by_name, value, jacobian)


@jax.jit
def _relative(values: Changes, jacobian: Changes, result: Array) -> Changes:
    """Each value times the derivative by it; NaN where the result is not finite."""
    leading, relative = tuple(range(result.ndim)), {}
    for name, x in jacobian.items():
        finite = jnp.expand_dims(jnp.isfinite(result), tuple(range(result.ndim, x.ndim)))
        unit = 1 if name == "offset" else jnp.expand_dims(values[name], leading)
        relative[name] = jnp.where(finite, unit * x, jnp.nan)
    return relative


class Trim(eqx.Module):
    """Turns unbounded changes into a circuit whose values have moved by no more than their room."""

    circuit: Design
    values: Changes
    down: Changes
    up: Changes

    @eqx.filter_jit
    def __call__(self, changes: Changes) -> Design:
        fields, knee = {}, _knee(self.circuit)
        for name, change in changes.items():
            down, up, value = self.down[name], self.up[name], self.values[name]
            room = jnp.where((change > 0) | ((change == 0) & (up >= down)), up, down)
            moved = room * jnp.tanh(change / jnp.maximum(room, _AT_LIMIT))
            fields[name] = value + moved * knee[name] if name in knee else value * jnp.exp(moved)
        return with_values(self.circuit, fields)


def _knee(circuit: Design) -> Changes:
    """The unit of each value that moves by adding."""
    return {} if isinstance(circuit, Netlist) else {"offset": 1 / positive_or(jnp.abs(circuit.gain), 1)}


def parametrize(
    circuit: Design, parts: Sequence[str] | None = None, *, factor: Any = 4.0, limits: Ranges | None = None
) -> tuple[Changes, Trim]:
    """Return `(params, build)`, where `build(params)` can be built whatever an optimiser does.

    The parameters start at zero and are relative changes; an offset's is in units of 1 / gain. Values keep
    their signs, and absent parts stay absent.

    Args:
        parts: a circuit's fields, by default its resistors, currents and input gains. Or a netlist's names
            and patterns, by default its resistors outside subcircuits.
        factor: the most by which a value may be multiplied or divided. An offset moves by ln(factor) / gain.
        limits: the (lowest, highest) size of a field's values. The name "resistance" limits every resistor,
            in ohms.
    """
    check_design(circuit)
    require(factor, lambda f: (f > 1) & np.isfinite(f), "factor must be finite and above 1")
    values = values_of(circuit, parts, TRIMMED, "r")
    given: dict[str, Any] = dict(limits or {})
    if not values:
        raise ValueError(f"the circuit has none of the parts {parts}")
    if isinstance(circuit, Netlist):
        given = _by_value(circuit, values, given)
    elif (ohms := resistance_range(given.pop("resistance", None))) is not None:
        given = dict.fromkeys(RESISTORS, 1 / ohms[::-1]) | given
    if given:
        values_of(circuit, list(given), (), "")  # which refuses an unknown name
    ranges = {
        name: as_float(given.get(name, (-np.inf if name == "offset" else 0, np.inf))) for name in values
    }
    zeros, down, up, inside = _rooms(values, ranges, _knee(circuit), as_float(factor))
    for name in values:
        if not is_traced(inside[name]) and not inside[name]:
            raise ValueError(f"some values of {name} start outside their limits")
    return zeros, Trim(circuit, values, down, up)


def _by_value(netlist: Netlist, values: Changes, limits: Ranges) -> dict[str, np.ndarray]:
    """The limits of each of the `values`, from limits by any name or pattern."""
    ranges = np.tile([[0], [np.inf]], len(netlist.names))
    for name, ends in limits.items():
        ranges[:, np.ravel(netlist.places("r*" if name == "resistance" else name))] = np.reshape(ends, (2, 1))
    for name, value in values.items():
        if not is_traced(value) and not np.any(value):
            raise ValueError(
                f"{name} is 0, and values move by factors: start it from a guess of its size and sign"
            )
    return {name: ranges[:, netlist.places(name)] for name in values}


@jax.jit
def _rooms(values: Changes, ranges: Changes, knee: Changes, factor: Array) -> tuple[Changes, ...]:
    """No change; how far each value may move down, and up; and whether each field starts in its range."""
    down, up, inside = {}, {}, {}
    for name, value in values.items():
        low, high = ranges[name]
        if name in knee:
            rooms = [(value - low) / knee[name], (high - value) / knee[name]]
        else:
            ratios = jnp.abs(value) / low, high / jnp.abs(value)
            rooms = [jnp.where(value == 0, 1, jnp.log(ratio)) for ratio in ratios]
        inside[name] = (jnp.minimum(*rooms) >= -_AT_LIMIT).all()
        down[name], up[name] = (jnp.clip(room, 0, jnp.log(factor)).astype(value.dtype) for room in rooms)
    return jax.tree.map(jnp.zeros_like, values), down, up, inside


class Tuned(NamedTuple):
    """The outcome of `design`, `calibrate`, `fit`, `train` or `train_in_place`."""

    circuit: Design
    """The new values; NaN unless `ok`."""
    loss: Float[Array, ""]
    """Theirs; from the two trainers, the mean over the last epoch."""
    losses: Float[Array, " epochs"]
    """The loss in each epoch, taken before its steps; NaN once the run has ended."""
    ok: Bool[Array, ""]
    """False if the loss or its gradient stopped being finite."""


@functools.cache  # the training loop compiles once for each optimiser object
def _adam(epochs: int) -> optax.GradientTransformation:
    """Adam, with the root of the second moment kept by `hypot`.

    A loss in SI units may have gradients whose squares underflow, and no one ε suits every part.
    """
    old, new = _BETA2**0.5, (1 - _BETA2) ** 0.5

    def update(gradient: PyTree, state: tuple, _: PyTree = None) -> tuple[PyTree, tuple]:
        count, mean = state[0] + 1, optax.tree.update_moment(gradient, state[1], _BETA1, 1)
        root = jax.tree.map(lambda r, g: jnp.hypot(old * r, new * g), state[2], gradient)
        unbiased = jnp.sqrt(1 - _BETA2**count) / (1 - _BETA1**count)
        steps = jax.tree.map(lambda m, r: (unbiased * m / positive_or(r, 1)).astype(m.dtype), mean, root)
        return steps, (count, mean, root)

    return optax.chain(
        optax.GradientTransformation(lambda x: (jnp.int32(0), *[optax.tree.zeros_like(x)] * 2), update),
        optax.scale_by_learning_rate(optax.cosine_decay_schedule(_LEARNING_RATE, max(epochs, 1))),
    )


def _chip_loss(changes: Changes, trim: Trim, loss: Loss) -> Array:
    return _checked_loss(loss, trim(changes))


def _checked_loss(loss: Loss, chip: Design) -> Array:
    """The loss; NaN if a simulation in it failed, unless the loss reads `ok` and so sees to that itself."""
    value, failed, heeded = watched(loss, chip)
    return value if heeded else jnp.where(failed, jnp.nan, value)


def calibrate(
    chip: Design,
    loss: Loss,
    *,
    parts: Sequence[str] | None = None,
    factor: Any = 4.0,
    limits: Ranges | None = None,
    epochs: int = 300,
    optimizer: optax.GradientTransformation | None = None,
) -> Tuned:
    """Trim one chip to the lowest `loss(chip)` found. `jax.vmap` calibrates many at once.

    `parts`, `factor` and `limits` are those of `parametrize`. The default optimiser is Adam, with steps that
    start at 3% and fall to nothing.
    """
    start, trim = parametrize(chip, parts, factor=factor, limits=limits)
    return _calibrated(start, trim, loss, optimizer or _adam(epochs), whole(epochs, "epochs", 1))


@jit
def _calibrated(start: Changes, trim: Trim, loss: Loss, optimizer: Any, epochs: int) -> Tuned:
    options: dict[str, Any] = {"epochs": epochs, "patience": epochs, "growth": np.inf}
    result = training.minimize(_chip_loss, start, optimizer, trim, loss, **options)
    return _tuned(result, trim, result.state.best, result.state.best_score)


def _tuned(result: training.Result, build: Callable[[Any], Circuit], params: Any, loss: Array) -> Tuned:
    """The outcome, for `params` whose `loss` the run has already measured.

    It leaves `result.loss` unread, so within `jit` the loss is not compiled a second time for that.
    """
    ok = ~result.state.diverged & jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(params))
    circuit = build(jax.tree.map(lambda values: jnp.where(ok, values, jnp.nan), params))
    return Tuned(circuit, jnp.where(ok, loss, jnp.inf), result.losses, ok)


def _mean_loss(
    key: PRNGKeyArray, changes: Changes, trim: Trim, process: Process, loss: Loss, chips: int
) -> Array:
    return jax.vmap(functools.partial(_checked_loss, loss))(sample(key, trim(changes), process, chips)).mean()


def _with_margin(loss: Loss | None, margin: Array, guesses: Array, chip: Design) -> Array:
    """A loss, plus the square of the stability margin's shortfall at each operating point."""
    margins = jax.vmap(lambda v: operating_point(chip, v).margin)(guesses)
    shortfall = (jax.nn.relu(margin - margins) ** 2).mean()
    return shortfall if loss is None else shortfall + loss(chip)


def design(
    key: PRNGKeyArray,
    circuit: Design,
    process: Process,
    loss: Loss | None = None,
    *,
    margin: Any = None,
    at: Any = None,
    chips: int = 32,
    parts: Sequence[str] | None = None,
    factor: Any = 4.0,
    limits: Ranges | None = None,
    epochs: int = 300,
    optimizer: optax.GradientTransformation | None = None,
) -> Tuned:
    """Design for yield: move the nominal values to lower the mean `loss(chip)` over fresh chips each step.

    `process(key, circuit)` makes a chip, as in `monte_carlo`, and `loss` is a smooth measure of how near it
    is to failing. The other options are those of `calibrate`.

    Args:
        margin: the stability margin to seek, as in `OperatingPoint`. The square of each chip's shortfall is
            added to the loss, so scale the loss to be about 0.01 where it matters as much as 0.1 of margin.
        at: the node voltages near which that operating point lies, or a row for each of several.
    """
    if (margin is None) != (at is None) or (loss is None and margin is None):
        raise ValueError("design needs a loss, or a margin and the voltages at= which it holds, or both")
    if margin is not None:
        check(circuit)
        require(margin, lambda ratio: (ratio > 0) & (ratio <= 1), "margin is a damping ratio, from 0 to 1")
        loss = eqx.Partial(_with_margin, loss, as_float(margin), jnp.atleast_2d(as_float(at)))
    start, trim = parametrize(circuit, parts, factor=factor, limits=limits)
    arguments = trim, process, loss, chips
    result = training.minimize_stochastic(
        key, _mean_loss, start, optimizer or _adam(epochs), *arguments, epochs=epochs, growth=np.inf
    )
    return Tuned(trim(result.params), result.loss, result.losses, ~result.diverged)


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
    if not layout_of(circuit)[0].feedback:
        raise ValueError("a nudge cannot reach back through a feedforward circuit: build a layered.fit model")
    return _trained(key, circuit, eqx.Partial(_measured_loss, chip), x, y, epochs, batch_size, rate)


def _trained(
    key: PRNGKeyArray, circuit: Circuit, loss: Any, x: Any, y: Any, epochs: Any, batch_size: int, rate: Any
) -> Tuned:
    tiles, converters = layout_of(circuit)
    check(circuit)
    model = converters.model
    x = as_rows(encoded(model, x), "the inputs")
    y = targets_for(model, tiles.sizes, x, y)
    data = (
        converters.scaled(x),
        as_float(y if model.output_scaling is None else model.output_scaling.apply(y)),
    )
    batch_size = min(whole(batch_size, "batch_size", 1), len(x))
    epochs = (
        math.ceil(_UPDATES / math.ceil(len(x) / batch_size)) if epochs is None else whole(epochs, "epochs", 1)
    )
    return _training(key, circuit, loss, data, positive(rate, "rate"), epochs, batch_size)


@jit
def _training(
    key: PRNGKeyArray, circuit: Circuit, loss: Any, data: Batch, rate: Array, epochs: int, rows: int
) -> Tuned:
    start, steps = weights_in(circuit), epochs * math.ceil(len(data[0]) / rows)
    sizes = tuple(jnp.sqrt(jnp.mean(w**2)) for w in start.weights)
    by_layer = optax.stateless(
        lambda updates, _: jax.tree.map(jnp.multiply, updates, LayerWeights(sizes, sizes))
    )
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
    return _tuned(result, functools.partial(programmed, circuit), result.state.params, result.losses[-1])


def _programmable(circuit: Circuit, net: LayerWeights) -> LayerWeights:
    """The nearest weights that the devices can hold, and that leave one resting state."""
    # A device at its limit loads its node less than was meant, which must not make the other weights grow.
    held = weights_in(programmed(circuit, net)).weights
    weights = jax.tree.map(lambda w, most: jnp.clip(w, -jnp.abs(most), jnp.abs(most)), net.weights, held)
    if feedback := layout_of(circuit)[0].feedback:
        weights = layered.stabilize(layered.Network(weights, net.biases, feedback)).weights
    return net._replace(weights=weights)


def _error(circuit: Circuit, y: Array, outputs: Array) -> Array:
    """The loss of a model's outputs, in the network's own units."""
    _, converters = layout_of(circuit)
    if converters.model.labels is None:
        return optax.squared_error(outputs, y).sum(axis=1).mean()
    # Nothing else stops a classifier's outputs from drifting into a rail, where no gradient brings them back.
    beyond = jax.nn.relu(jnp.abs(outputs) / converters.reach[-1] - 1 / HEADROOM)
    errors = optax.softmax_cross_entropy_with_integer_labels(outputs, y.astype(int))
    return (errors + jnp.sum(beyond**2, axis=1)).mean()


def _chip_error(chip: Circuit, batch: Batch) -> Array:
    _, converters = layout_of(chip)
    outputs, _ = at_rest(chip, crossbar_of(chip), converters.applied(batch[0]))
    return _error(chip, batch[1], converters.read(outputs[-1]))


def _spread_loss(
    process: Process, key: PRNGKeyArray, circuit: Circuit, net: LayerWeights, batch: Batch
) -> Array:
    return _chip_error(process(key, programmed(circuit, net)), batch)


def _measured_loss(chip: Any, _: PRNGKeyArray, circuit: Circuit, net: LayerWeights, batch: Batch) -> Array:
    return _measured_error(net, chip(programmed(circuit, jax.lax.stop_gradient(net))), batch)


@jax.custom_vjp
def _measured_error(net: LayerWeights, chip: Circuit, batch: Batch) -> Array:
    """The error of a chip that holds `net`. Its gradient is the one that equilibrium propagation measures."""
    return _chip_error(chip, batch)


def _propagate(net: LayerWeights, chip: Circuit, batch: Batch) -> tuple[Array, LayerWeights]:
    tiles, converters = layout_of(chip)
    volts, crossbars = converters.volts, crossbar_of(chip)

    @jax.jit  # traced once for the three phases
    def outputs(x: Array, current: Array) -> list[Array]:
        layers, _ = at_rest(chip, crossbars, x, current)
        return [layer / unit for layer, unit in zip(layers[1:], volts[1:], strict=True)]

    value, gradients = layered.equilibrium_propagation(
        layered.Network(*net, tiles.feedback),
        converters.applied(batch[0]),
        functools.partial(_error, chip, batch[1]),
        nudge=_NUDGE * converters.reach[-1] * tiles.feedback,
        settle=lambda x, current, _: outputs(x, current),
    )
    return value, LayerWeights(gradients.weights, gradients.biases)


_measured_error.defvjp(_propagate, lambda gradient, scale: (optax.tree.scale(scale, gradient), None, None))
