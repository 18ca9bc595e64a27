"""Training a network on patterns: the losses, any optimiser, and the classical rules by name."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxneuro import activations, training
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro._fit_driver import DivergenceError, Loss
from jaxneuro._fitting import Batch, as_inputs
from jaxneuro.activations import Activation
from jaxneuro.feedforward._networks import Elman, Graph, Network

_HALVINGS = 20  # of the step, in one line search
_REGROWTH = 1e9  # so that every search starts from a whole step
_MOST_RISE = 0.01  # as a share of the loss
_AT_REST = optax.sgd(1.0, momentum=0.0).init


def _shaped_like(outputs: Array, targets: Any) -> Array:
    """The targets in the outputs' shape. Those of one output may leave out its axis; none is broadcast."""
    targets = as_float(targets)
    if outputs.shape not in (targets.shape, (*targets.shape, 1)):
        raise ValueError(f"the outputs have shape {outputs.shape}, but the targets {targets.shape}")
    return targets.reshape(outputs.shape)


def squared_error(params: Any, batch: Batch) -> Array:
    """E = ½ Σ (b − b̂)² over the patterns and outputs of `batch`, a pair (inputs, targets)."""
    outputs = params(batch[0])
    return optax.l2_loss(outputs, _shaped_like(outputs, batch[1])).sum()


def mean_squared_error(params: Any, batch: Batch) -> Array:
    """SSE / r for r patterns: the square of the RMSE."""
    outputs = params(batch[0])
    return optax.squared_error(outputs, _shaped_like(outputs, batch[1])).sum(axis=-1).mean()


def cross_entropy(params: Any, batch: Batch) -> Array:
    """The mean of −log p(class), where p is the softmax of the output layer's net input.

    Targets are class numbers from 0, or rows of probabilities. One output stands for class 1 of two.
    """
    logits, targets = params.net_input(batch[0]), as_float(batch[1])
    *patterns, classes = logits.shape
    if classes == 1:
        return optax.sigmoid_binary_cross_entropy(logits, _shaped_like(logits, targets)).mean()
    if targets.shape in ((*patterns,), (*patterns, 1)):
        numbers = targets.reshape(*patterns, 1)
        known = (numbers >= 0) & (numbers < classes) & (numbers == jnp.round(numbers))
        one_hot = jax.nn.one_hot(numbers[..., 0].astype(int), classes, dtype=logits.dtype)
        targets = jnp.where(known, one_hot, jnp.nan)
    return optax.softmax_cross_entropy(logits, _shaped_like(logits, targets)).mean()


def require_gradients(*activations: Activation) -> None:
    if "step" in activations or "sign" in activations:
        raise ValueError(
            "step and sign units have no gradient to descend; use perceptron_rule or logistic units"
        )


def _patterns(params: Any, loss: Loss, x: Any, y: Any) -> Batch:
    x, y = as_float(x), as_float(y)
    require(x, np.isfinite, "the inputs must be finite")
    require(y, np.isfinite, "the targets must be finite")
    if isinstance(params, Graph):
        require_gradients(*(unit.activation for unit in params.units))
    if isinstance(params, Network | Elman):
        x, outputs = as_inputs(x, params.sizes[0]), params.sizes[-1]
        layers = params.layers if isinstance(params, Elman) else params
        require_gradients(*[layers.activation] * (len(layers.weights) - 1))
        if loss in (squared_error, mean_squared_error):
            require_gradients(layers.output)
        if isinstance(params, Elman) and x.ndim == 2:  # batches are of whole sequences
            x, y = x[None], y[None]
        if loss is cross_entropy and outputs == 1:
            require(y, lambda p: (p >= 0) & (p <= 1), "the targets of one output must lie between 0 and 1")
        elif loss is cross_entropy and y.size == x.size // x.shape[-1]:
            require(y, lambda c: np.isin(c, range(outputs)), f"classes must be numbered 0 to {outputs - 1}")
    return x, y


def _score(loss: Loss, batch: Batch, params: Any) -> Array:
    return loss(params, batch)


def keyless(loss: Loss, _key: PRNGKeyArray, params: Any, batch: Batch) -> Array:
    return loss(params, batch)


def _with_data(params: Any, loss: Loss, x: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options with the checked patterns, and with a score in place of a pair of validation patterns."""
    network = params.params if isinstance(params, training.State) else params
    validation = options.get("validation")
    if validation is not None and not callable(validation):
        validation = eqx.Partial(_score, loss, _patterns(network, loss, *validation))
    return options | {"data": _patterns(network, loss, x, y), "validation": validation}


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
    return training.minimize(
        loss, params, optimizer, epochs=epochs, **_with_data(params, loss, x, y, options)
    )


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
    options = _with_data(params, loss, x, y, options) | {"epochs": epochs}
    return training.minimize_stochastic(key, eqx.Partial(keyless, loss), params, optimizer, **options)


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


@functools.cache
def lbfgs(memory: int = 30) -> optax.GradientTransformationExtraArgs:
    """`optax.lbfgs` on the weights as one vector, with a longer memory and a backtracking line search.

    Under `vmap` every run waits for the slowest line search, and optax's default one is slow in a run that
    has reached a minimum. This one compiles sooner too. Use it with full batches.
    """
    search = optax.scale_by_backtracking_linesearch(_HALVINGS, decrease_factor=0.5, increase_factor=_REGROWTH)
    inner = optax.lbfgs(memory_size=memory, linesearch=search)

    def update(grads: PyTree, state: Any, params: Any = None, **extra: Any) -> tuple[PyTree, optax.OptState]:
        (vector, unravel), grad = ravel_pytree(params), ravel_pytree(grads)[0]
        loss: Callable[[PyTree], Array] = extra["value_fn"]
        changes, state = inner.update(
            grad, state, vector, value=extra["value"], grad=grad, value_fn=lambda v: loss(unravel(v))
        )
        # A search that fails still offers its last step. A small rise teaches the curvature, and is kept.
        climbs = optax.tree.get(state, "decrease_error") > _MOST_RISE * jnp.abs(extra["value"])
        return unravel(jnp.where(climbs, 0, changes)), state

    return optax.GradientTransformationExtraArgs(lambda params: inner.init(ravel_pytree(params)[0]), update)


def hebb(x: Any, y: Any = None, rate: Any = 1.0) -> Float[Array, "outputs inputs"]:
    """Hebb's unsupervised rule: the weights w_ji = η Σ_p y_j x_i, where y is x itself unless given.

    Examples:
        >>> hebb([[1, -1], [1, -1]]).tolist()
        [[2.0, -2.0], [-2.0, 2.0]]
    """
    x = jnp.atleast_2d(as_float(x))
    y = x if y is None else as_float(y)
    y = y.reshape(len(x), -1) if y.ndim < 2 and len(x) in (1, y.size) else y
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y):
        raise ValueError(f"x and y must have a row for each pattern, got shapes {x.shape} and {y.shape}")
    return rate * matmul(y.T, x)


def _straight_through_error(params: Network, batch: Batch) -> Array:
    """E = ½ Σ (b − b̂)², differentiated as if the activation's derivative, gain included, were 1."""
    net = params.net_input(batch[0])
    frozen = jax.lax.stop_gradient(net)
    outputs = activations.get(params.output)(frozen) + (net - frozen) / params.gain
    return optax.l2_loss(outputs, _shaped_like(outputs, batch[1])).sum()


def _update(rate: Array, momentum: Array, *arguments: Any) -> tuple[Any, optax.OptState]:
    return optax.sgd(rate, momentum).update(*arguments)


def _rule(
    loss: Loss, params: Any, x: Any, y: Any, rate: Any, momentum: Any, options: dict
) -> training.Result:
    # The settings are leaves of this optimiser, where optax's own would hide them and compile again.
    descent = optax.GradientTransformation(_AT_REST, eqx.Partial(_update, *check_settings(rate, momentum)))
    return train(params, x, y, descent, **{"loss": loss, "batch_size": 1, **options})


def check_settings(rate: Any, momentum: Any) -> tuple[Array, Array]:
    rate, momentum = as_float(rate), as_float(momentum)
    require(rate, lambda rate: (rate > 0) & (rate < math.inf), "the learning rate must be positive")
    require(momentum, lambda alpha: (alpha >= 0) & (alpha < 1), "the momentum must be at least 0 and below 1")
    return rate, momentum


def _require_one_layer(params: Network) -> None:
    if not isinstance(params, Network) or len(params.weights) != 1:
        raise ValueError("this rule trains a perceptron of one layer; use backpropagation for other networks")


def supervised_hebb(
    params: Network, x: Any, y: Any, *, rate: Any = 0.1, epochs: int = 100, **options: Any
) -> training.Result:
    """Hebb's supervised rule for one layer with any activation: Δw_ji = η (b_j − b̂_j) a_i, per pattern."""
    _require_one_layer(params)
    if params.output in ("step", "sign"):  # their error is bounded, so a rise is no divergence
        options.setdefault("growth", math.inf)
    return _rule(_straight_through_error, params, x, y, rate, 0.0, {"epochs": epochs} | options)


def perceptron_rule(
    params: Network, x: Any, y: Any, *, rate: Any = 0.1, epochs: int = 100, **options: Any
) -> training.Result:
    """Rosenblatt's rule: `supervised_hebb`, ended by the first pass with no mistake.

    `stopped` in the result says whether there was such a pass, which needs linearly separable classes.

    Examples:
        >>> from jaxneuro.feedforward import init_perceptron
        >>> params, x = init_perceptron(jax.random.key(0), 2), [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> [bool(perceptron_rule(params, x, y).stopped) for y in ([0, 0, 0, 1], [0, 1, 1, 0])]  # AND, XOR
        [True, False]
    """
    _require_one_layer(params)
    if levels := {"step": (0, 1), "sign": (-1, 1)}.get(params.output):  # type: ignore[arg-type]
        message = f"the targets of {params.output} units must be {levels[0]} or {levels[1]}"
        require(as_float(y), lambda y: (y == levels[0]) | (y == levels[1]), message)
    return supervised_hebb(params, x, y, rate=rate, epochs=epochs, **{"target": 0.0} | options)


def delta_rule(
    params: Network, x: Any, y: Any, *, rate: Any = 0.1, epochs: int = 100, **options: Any
) -> training.Result:
    """Widrow and Hoff's rule, Δw_ji = η (b_j − b̂_j) f′(B_j) a_i: `backpropagation` for one layer."""
    _require_one_layer(params)
    return backpropagation(params, x, y, rate=rate, epochs=epochs, **options)


def backpropagation(
    params: Any, x: Any, y: Any, *, rate: Any = 0.1, momentum: Any = 0.0, epochs: int = 100, **options: Any
) -> training.Result:
    """Gradient descent on E = ½ Σ (b − b̂)² with momentum: Δw(t + 1) = −η ∂E/∂w + α Δw(t).

    It trains per pattern, in order. With `batch_size=None` it sums the changes over all the patterns.
    """
    return _rule(squared_error, params, x, y, rate, momentum, {"epochs": epochs} | options)


def sweep(
    key: PRNGKeyArray,
    init: Callable[[PRNGKeyArray], Any],
    x: Any,
    y: Any,
    *,
    rates: Any,
    momenta: Any = (0.0,),
    seeds: int = 1,
    epochs: int = 100,
    **options: Any,
) -> training.Result:
    """`backpropagation` for every seed, learning rate and momentum, as one `vmap`.

    Every array of the result starts with the axes (seeds, rates, momenta). Seed i starts from
    `init(fold_in(key, i))`. `best` picks a run.
    """
    rates, momenta = check_settings(rates, momenta)
    if seeds < 1 or not rates.size or not momenta.size:
        raise ValueError("a sweep needs at least one seed, one learning rate and one momentum")
    grid = jnp.meshgrid(jnp.arange(seeds), rates.ravel(), momenta.ravel(), indexing="ij")

    def run(seed: Array, rate: Array, momentum: Array) -> training.Result:
        params = init(jax.random.fold_in(key, seed))
        return backpropagation(params, x, y, rate=rate, momentum=momentum, epochs=epochs, **options)

    results = jax.vmap(run)(*(axis.ravel() for axis in grid))
    return _arranged(results, grid[0].shape)


@eqx.filter_jit
def _arranged(results: training.Result, shape: tuple[int, ...]) -> training.Result:
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)
