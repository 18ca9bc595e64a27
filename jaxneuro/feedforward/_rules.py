"""The classical learning rules by name, and sweeps of their settings."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import activations, training
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro.feedforward._layers import Network
from jaxneuro.feedforward._train import Batch, Loss, shaped_like, squared_error, train

_AT_REST = optax.sgd(1.0, momentum=0.0).init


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


def _error_without_slope(params: Network, batch: Batch) -> Array:
    """E = ½ Σ (b − b̂)², differentiated as if the activation's slope, gain included, were 1."""
    net = params.net_input(batch[0])
    frozen = jax.lax.stop_gradient(net)
    outputs = activations.get(params.output)(frozen) + (net - frozen) / params.gain
    return optax.l2_loss(outputs, shaped_like(outputs, batch[1])).sum()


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
    return _rule(_error_without_slope, params, x, y, rate, 0.0, {"epochs": epochs} | options)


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
