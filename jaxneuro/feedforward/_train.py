"""Losses, and training on patterns through the one loop."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import training
from jaxneuro._arrays import as_float, require
from jaxneuro._fitting import Batch, DivergenceError, Loss, as_inputs
from jaxneuro.activations import Activation
from jaxneuro.feedforward._graph import Graph
from jaxneuro.feedforward._layers import Network
from jaxneuro.feedforward._temporal import Elman


def shaped_like(outputs: Array, targets: Any) -> Array:
    """The targets in the outputs' shape. Those of one output may leave out its axis; none is broadcast."""
    targets = as_float(targets)
    if outputs.shape not in (targets.shape, (*targets.shape, 1)):
        raise ValueError(f"the outputs have shape {outputs.shape}, but the targets {targets.shape}")
    return targets.reshape(outputs.shape)


def squared_error(params: Any, batch: Batch) -> Array:
    """E = ½ Σ (b − b̂)² over the patterns and outputs of `batch`, a pair (inputs, targets)."""
    outputs = params(batch[0])
    return optax.l2_loss(outputs, shaped_like(outputs, batch[1])).sum()


def mean_squared_error(params: Any, batch: Batch) -> Array:
    """SSE / r for r patterns: the square of the RMSE."""
    outputs = params(batch[0])
    return optax.squared_error(outputs, shaped_like(outputs, batch[1])).sum(axis=-1).mean()


def cross_entropy(params: Any, batch: Batch) -> Array:
    """The mean of −log p(class), where p is the softmax of the output layer's net input.

    Targets are class numbers from 0, or rows of probabilities. One output stands for class 1 of two.
    """
    logits, targets = params.net_input(batch[0]), as_float(batch[1])
    *patterns, classes = logits.shape
    if classes == 1:
        return optax.sigmoid_binary_cross_entropy(logits, shaped_like(logits, targets)).mean()
    if targets.shape in ((*patterns,), (*patterns, 1)):
        numbers = targets.reshape(*patterns, 1)
        known = (numbers >= 0) & (numbers < classes) & (numbers == jnp.round(numbers))
        one_hot = jax.nn.one_hot(numbers[..., 0].astype(int), classes, dtype=logits.dtype)
        targets = jnp.where(known, one_hot, jnp.nan)
    return optax.softmax_cross_entropy(logits, shaped_like(logits, targets)).mean()


def require_slopes(*activations: Activation) -> None:
    if "step" in activations or "sign" in activations:
        raise ValueError(
            "step and sign units have no slope to descend; use perceptron_rule or logistic units"
        )


def _patterns(params: Any, loss: Loss, x: Any, y: Any) -> Batch:
    x, y = as_float(x), as_float(y)
    require(x, np.isfinite, "the inputs must be finite")
    require(y, np.isfinite, "the targets must be finite")
    if isinstance(params, Graph):
        require_slopes(*(unit.activation for unit in params.units))
    if isinstance(params, Network | Elman):
        x, outputs = as_inputs(x, params.sizes[0]), params.sizes[-1]
        layers = params.layers if isinstance(params, Elman) else params
        require_slopes(*[layers.activation] * (len(layers.weights) - 1))
        if loss in (squared_error, mean_squared_error):
            require_slopes(layers.output)
        if isinstance(params, Elman) and x.ndim == 2:  # batches are of whole sequences
            x, y = x[None], y[None]
        if loss is cross_entropy and outputs == 1:
            require(y, lambda p: (p >= 0) & (p <= 1), "the targets of one output must lie between 0 and 1")
        elif loss is cross_entropy and y.size == x.size // x.shape[-1]:
            require(y, lambda c: np.isin(c, range(outputs)), f"classes must be numbered 0 to {outputs - 1}")
    return x, y


def _score(loss: Loss, batch: Batch, params: Any) -> Array:
    return loss(params, batch)


def _keyless(loss: Loss, _key: PRNGKeyArray, params: Any, batch: Batch) -> Array:
    return loss(params, batch)


def _checked(params: Any, loss: Loss, x: Any, y: Any, options: dict[str, Any]) -> Batch:
    """The patterns as float arrays. A pair of validation patterns in `options` is replaced by its score."""
    network = params.params if isinstance(params, training.State) else params
    if options.get("validation") is not None and not callable(options["validation"]):
        options["validation"] = eqx.Partial(_score, loss, _patterns(network, loss, *options["validation"]))
    return _patterns(network, loss, x, y)


def _train(
    key: PRNGKeyArray | None,
    params: Any,
    x: Any,
    y: Any,
    optimizer: optax.GradientTransformation,
    loss: Loss,
    options: dict[str, Any],
) -> training.Result:
    options["data"] = _checked(params, loss, x, y, options)
    if key is None:
        return training.minimize(loss, params, optimizer, **options)
    return training.minimize_stochastic(key, eqx.Partial(_keyless, loss), params, optimizer, **options)


def train(
    params: Any,
    x: Any,
    y: Any,
    optimizer: optax.GradientTransformation,
    *,
    epochs: int,
    loss: Loss = mean_squared_error,
    **options: Any,
) -> training.Result:
    """Train any network of this package on inputs `x` and targets `y`, taking the patterns in order.

    The options are those of `training.Options`; `validation` may also be a pair (x, y). This is a kernel.

    Examples:
        >>> from jaxneuro.feedforward import init
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> result = train(init(jax.random.key(0), (2, 4, 1)), x, y, optax.adam(0.05), epochs=300)
        >>> (result.params(x)[:, 0] > 0.5).tolist()
        [False, True, True, False]
    """
    return _train(None, params, x, y, optimizer, loss, options | {"epochs": epochs})


def train_shuffled(
    key: PRNGKeyArray,
    params: Any,
    x: Any,
    y: Any,
    optimizer: optax.GradientTransformation,
    *,
    epochs: int,
    loss: Loss = mean_squared_error,
    **options: Any,
) -> training.Result:
    """As `train`, with the patterns in a new random order every epoch."""
    return _train(key, params, x, y, optimizer, loss, options | {"epochs": epochs})


def best(result: training.Result) -> training.Result:
    """The run with the lowest validation loss, or else the lowest loss, out of a batch from `vmap`.

    Raises `DivergenceError` if every run diverged.
    """
    diverged = np.asarray(result.diverged)
    if diverged.all():
        raise DivergenceError("training diverged in every run; lower the learning rate, or scale the data")
    scores = result.loss if result.validation_losses is None else result.state.best_score
    index = np.unravel_index(np.where(diverged, np.inf, scores).argmin(), diverged.shape)
    return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)[index]), result)
