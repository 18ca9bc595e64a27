"""Networks for time series: delay lines and Elman's recurrent network."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import activations
from jaxneuro._arrays import as_float, matmul
from jaxneuro._saveable import saveable
from jaxneuro.activations import Activation
from jaxneuro.feedforward._layers import Network, as_inputs, init


def _span(shape: tuple[int, ...], lags: int, delay: int, after: int) -> int:
    """The length of series that one window covers."""
    if min(lags, delay) < 1:
        raise ValueError(f"lags and delay must be at least 1, got {lags} and {delay}")
    span = (lags - 1) * delay + 1
    if len(shape) not in (1, 2) or shape[0] < span + after:
        raise ValueError(
            f"expected a series (time,) or (time, channels) of ≥ {span + after} steps, got {shape}"
        )
    return span


def delay_embed(series: Any, lags: int, *, delay: int = 1, horizon: int = 1) -> tuple[Any, Any]:
    """Cut a series into patterns: `lags` values `delay` apart, oldest first, and the `horizon` that follow.

    The channels of a series (time, channels) lie side by side within each lag. NumPy input stays NumPy.

    Examples:
        >>> x, y = delay_embed([0, 1, 2, 3], 2)
        >>> x.tolist(), y.tolist()
        ([[0.0, 1.0], [1.0, 2.0]], [[2.0], [3.0]])
    """
    series = as_float(series) if isinstance(series, jax.Array) else np.asarray(series, float)
    if horizon < 1:
        raise ValueError(f"horizon must be at least 1, got {horizon}")
    span = _span(series.shape, lags, delay, horizon)
    starts = np.arange(len(series) - span - horizon + 1)[:, None]
    x, y = series[starts + delay * np.arange(lags)], series[starts + span + np.arange(horizon)]
    return x.reshape(len(starts), -1), y.reshape(len(starts), -1)


def forecast(params: Callable[[Array], Array], history: Any, steps: int, *, delay: int = 1) -> Array:
    """Continue `history` for `steps` more values, feeding the network its own predictions.

    `params` is a network or `Model` trained on `delay_embed` with this `delay`, or an `Elman` network trained
    to give the next value. With a longer horizon, the first value of each prediction is used.
    """
    return _forecast(params, as_float(history), steps, delay)


@eqx.filter_jit
def _forecast(params: Callable[[Array], Array], history: Array, steps: int, delay: int) -> Array:
    series = history.astype(jnp.result_type(history, *map(as_float, jax.tree.leaves(params))))
    series = series[:, None] if series.ndim == 1 else series
    channels, inputs = series.shape[-1] if series.ndim else 1, params.sizes[0]  # type: ignore[attr-defined]
    if inputs % channels:
        raise ValueError(f"a network of {inputs} inputs cannot read a series of {channels} channels")
    if isinstance(params, Elman):
        _span(history.shape, 1, delay, 0)
        state = jax.lax.scan(lambda h, x: params.step(h, x), params.rest(series), series[:-1])[0]
        start: Any = (state, series[-1])

        def advance(carry: Any, _: None) -> tuple[Any, Array]:
            state, value = params.step(*carry)
            return (state, value), value
    else:
        start = series[-_span(history.shape, inputs // channels, delay, 0) :]

        def advance(carry: Any, _: None) -> tuple[Any, Array]:
            value = params(carry[::delay].reshape(-1))[:channels]
            return jnp.concatenate([carry[1:], value[None]]), value

    return jax.lax.scan(advance, start, length=steps)[1].reshape(steps, *history.shape[1:])


@saveable("feedforward.Elman")
class Elman(eqx.Module):
    """h(t) = f(W x(t) + U h(t − 1) − θ) and y(t) = g(V h(t) − θ′), with h = 0 before the first input.

    `layers` holds W, V and the thresholds, and `recurrent` is U. Gradients run back through time.
    """

    layers: Network
    recurrent: Float[Array, "hidden hidden"] = eqx.field(converter=as_float)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.layers.sizes

    def rest(self, x: Array) -> Float[Array, " hidden"]:
        """The state before the first input, in the precision that the inputs `x` will give it."""
        return jnp.zeros(self.sizes[1], jnp.result_type(x, *jax.tree.leaves(self)))

    def _step(self, state: Array, x: Any) -> tuple[Array, Array]:
        (w, v), (hidden, out), gain = self.layers.weights, self.layers.thresholds, self.layers.gain
        net = matmul(w, as_inputs(x, self.sizes[0])) + matmul(self.recurrent, state) - hidden
        state = activations.get(self.layers.activation)(gain * net)
        return state, gain * (matmul(v, state) - out)

    def step(self, state: Float[Array, " hidden"], x: Any) -> tuple[Array, Float[Array, " outputs"]]:
        """The next state and the output, for one input."""
        state, net = self._step(state, x)
        return state, activations.get(self.layers.output)(net)

    def net_input(self, x: Any) -> Float[Array, "... time outputs"]:
        """The outputs before their activation."""
        x = as_inputs(x, self.sizes[0])
        if x.ndim < 2:
            raise ValueError(f"expected a sequence of shape (time, {self.sizes[0]}), got {x.shape}")
        return self._run(x)

    @eqx.filter_jit
    def _run(self, x: Array) -> Array:
        if x.ndim > 2:
            return jax.vmap(lambda sequence: self._run(sequence))(x)
        return jax.lax.scan(lambda state, row: self._step(state, row), self.rest(x), x)[1]

    def __call__(self, x: Any) -> Float[Array, "... time outputs"]:
        return activations.get(self.layers.output)(self.net_input(x))


def init_elman(
    key: PRNGKeyArray,
    sizes: Sequence[int],
    *,
    activation: Activation = "tanh",
    output: Activation = "linear",
    gain: float = 1.0,
) -> Elman:
    """An Elman network of `sizes` (inputs, hidden, outputs), for sequences of shape (..., time, inputs)."""
    if len(sizes) != 3:
        raise ValueError(f"sizes must be (inputs, hidden, outputs), got {tuple(sizes)}")
    first, second = jax.random.split(key)
    layers = init(first, sizes, activation=activation, output=output, gain=gain)
    return Elman(layers, 0.5 / math.sqrt(sizes[1]) * jax.random.normal(second, (sizes[1], sizes[1])))
