"""The schedule and the amplifiers that circuits add to those of `dynamics`, and the measures of any."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import Parameter, as_float, is_traced, positive_or, require
from jaxneuro._saveable import saveable

RAIL_LAG = 0.003  # of the shortest R C; slow rails let a row hold two winners (tuning/hardware.py)
HIGHEST_EXPONENT = math.log(4.0)  # the element saturates well above a winner's output of 1

_RESTING_SWEEPS = 50


@saveable("hardware.Scaled")
class Scaled(dynamics.Schedule):
    """level · schedule(t / stretch): a network's schedule in a circuit's volts and seconds."""

    schedule: dynamics.Schedule
    level: Parameter = eqx.field(converter=as_float)
    stretch: Parameter = eqx.field(converter=as_float)

    def __call__(self, t: Float[Array, ""]) -> Array:
        return self.level * self.schedule(t / self.stretch)

    def corners(self) -> Float[Array, " corners"]:
        return self.schedule.corners() * self.stretch

    def end(self) -> Float[Array, ""] | None:
        end = self.schedule.end()
        return None if end is None else end * self.stretch

    def longest_step(self, duration: Float[Array, ""]) -> Float[Array, ""]:
        return self.schedule.longest_step(duration / self.stretch) * self.stretch


@saveable("hardware.Measured")
class Measured(dynamics.Amplifier):
    """Straight lines through the points (gain · v, output), level beyond the first and the last."""

    inputs: Float[Array, " points"] = eqx.field(converter=as_float)
    outputs: Float[Array, " points"] = eqx.field(converter=as_float)

    def __check_init__(self) -> None:
        if self.inputs.ndim != 1 or len(self.inputs) < 2 or self.outputs.shape != self.inputs.shape:
            raise ValueError(
                "a measured curve needs two or more inputs and one output for each, "
                f"got shapes {self.inputs.shape} and {self.outputs.shape}"
            )
        require((self.inputs, self.outputs), np.isfinite, "a measured curve must be finite")
        if not is_traced(self.inputs):
            require(np.diff(self.inputs), lambda gap: gap > 0, "each gap between inputs must be positive")

    def __call__(self, v: Array, gain: Array) -> Array:
        return jnp.interp(gain * v, self.inputs, self.outputs)

    def extended(self, z: Array) -> Array:
        """The curve at `z`, carried on in straight lines beyond its ends."""
        slopes = jnp.diff(self.outputs) / jnp.diff(self.inputs)
        piece = jnp.searchsorted(self.inputs[1:-1], z, method="scan_unrolled")
        return self.outputs[piece] + slopes[piece] * (z - self.inputs[piece])

    def integral(self, v: Array, gain: Array) -> Array:
        slopes = jnp.diff(self.outputs) / jnp.diff(self.inputs)

        def up_to(z: Array) -> Array:
            return jnp.sum(slopes * jnp.clip(z, self.inputs[:-1], self.inputs[1:]) ** 2) / 2

        return (jax.vmap(up_to)(gain * v) - up_to(jnp.zeros(()))) / gain


@saveable("hardware.Staged")
class Staged(dynamics.Amplifier):
    """A model's amplifiers: the hidden neurons have a curve, and the others are linear between ±1."""

    hidden: dynamics.Amplifier
    counts: tuple[int, int, int] = eqx.field(static=True)
    """Of the inputs' line drivers, the hidden neurons and the outputs."""

    @property
    def is_hidden(self) -> np.ndarray:
        return np.repeat([False, True, False], self.counts)

    def of(self, neuron: int) -> dynamics.Amplifier:
        """The curve of one neuron."""
        return self.hidden if self.is_hidden[neuron] else dynamics.Linear(-1, 1)

    def __call__(self, v: Array, gain: Array) -> Array:
        return jnp.where(self.is_hidden, self.hidden(v, gain), self.of(0)(v, gain))

    def integral(self, v: Array, gain: Array) -> Array:
        return jnp.where(self.is_hidden, self.hidden.integral(v, gain), self.of(0).integral(v, gain))


@saveable("hardware.Rails")
class Rails(dynamics.Amplifier):
    """Exponential elements, V = exp(gain · (v − row − column)), as transistors below threshold are.

    The neurons form the grid of `dynamics.Assignment`. Each row and each column shares a rail, which every
    element charges by its excess over an even share: `lag` · d(rail)/dt = Σ (V − share) / gain.
    """

    size: int = eqx.field(static=True)
    lag: Parameter = eqx.field(converter=as_float)
    sides: int = eqx.field(static=True, default=1)

    @property
    def neurons(self) -> int:
        return self.sides * self.size**2

    @property
    def share(self) -> float:
        """Each output, if all are equal."""
        return 1 / (self.sides * self.size)

    def _grid(self, values: Any) -> Float[Array, "rows sides columns"]:
        return jnp.broadcast_to(values, (self.neurons,)).reshape(self.size, self.sides, self.size)

    def _exponents(self, v: Array, gain: Array, rails: Array) -> Array:
        rows, columns = jnp.split(rails, 2)
        return self._grid(gain) * (self._grid(v) - rows[:, None, None] - columns[None, None])

    def init(self, v: Array) -> Float[Array, " rails"]:
        return jnp.zeros(2 * self.size, v.dtype)

    def respond(self, v: Array, gain: Array, state: Array) -> tuple[Array, Array]:
        x = jnp.exp(jnp.minimum(self._exponents(v, gain, state), HIGHEST_EXPONENT))
        excess = (x - self.share) / self._grid(gain)
        return x.ravel(), jnp.append(excess.sum((1, 2)), excess.sum((0, 1))) / self.lag

    def resting(self, v: Array, gain: Array) -> Float[Array, " rails"]:
        """The rails that hold still at these inputs, by Sinkhorn's scaling."""
        knees = 1 / self._grid(gain)

        def sweep(_: Any, rails: Array) -> Array:
            for first, axes in (0, (1, 2)), (self.size, (0, 1)):
                knee = knees.mean(axes)
                total = jax.nn.logsumexp(self._exponents(v, gain, rails), axes, b=knees)
                rails = rails.at[first : first + self.size].add(knee * (total - jnp.log(knee)))
            return rails

        return jax.lax.fori_loop(0, _RESTING_SWEEPS, sweep, self.init(v * knees.ravel()))

    def __call__(self, v: Array, gain: Array) -> Array:
        return self.respond(v, gain, self.resting(v, gain))[0]

    def integral(self, v: Array, gain: Array) -> Array:
        return dynamics.Assignment(self.size, self.lag, self.sides).integral(v, gain)


class CurveShape(NamedTuple):
    """The clipped line that stands for a curve on a board of op-amps."""

    low: Any
    high: Any
    middle: Any
    """The output for an input of zero, and `slope` is the slope there."""
    slope: Any


def shape_of(curve: Any) -> CurveShape:
    if type(curve) is Staged:
        shapes = zip(shape_of(curve.hidden), shape_of(curve.of(0)), strict=True)
        return CurveShape(*(jnp.where(curve.is_hidden, hidden, other) for hidden, other in shapes))
    if type(curve) is dynamics.Tanh:
        return CurveShape(-1.0, 1.0, 0.0, 1.0)
    if type(curve) is dynamics.Unipolar:
        return CurveShape(0.0, 1.0, 0.5, 0.5)
    if type(curve) is dynamics.Linear:
        return CurveShape(curve.low, curve.high, 0.0, 1.0)
    raise ValueError(
        f"op-amps cannot stand for a {type(curve).__name__} amplifier, only for Tanh, Unipolar and Linear"
    )


def peak_output(curve: dynamics.Amplifier) -> Array:
    """The largest output of a curve, taken as 1 where that is unbounded or unknown."""
    if isinstance(curve, Staged):
        return jnp.maximum(peak_output(curve.hidden), 1)
    if isinstance(curve, Measured):
        return jnp.abs(curve.outputs).max()
    if not isinstance(curve, dynamics.Linear):
        return jnp.ones(())
    rails = jnp.abs(jnp.append(curve.low, curve.high))
    peak = jnp.where(jnp.isfinite(rails), rails, 0).max()
    return positive_or(peak, 1)


def steepest_slope(curve: dynamics.Amplifier, size: int) -> np.ndarray:
    """Each neuron's slope, at a gain of 1, where its curve is steepest."""
    if isinstance(curve, Staged):
        return np.where(curve.is_hidden, steepest_slope(curve.hidden, size), 1)
    if type(curve) in (dynamics.Tanh, dynamics.Unipolar, dynamics.Linear):
        return np.full(size, shape_of(curve).slope, np.float32)
    if isinstance(curve, Measured):
        slopes = (np.diff(curve.outputs) / np.diff(curve.inputs))[:, None]
    else:
        slopes = np.asarray(_slopes(curve, as_float(np.sinh(np.linspace(-4, 4, 801))), size))
    steepest = np.take_along_axis(slopes, np.nanargmax(np.abs(slopes), axis=0)[None], axis=0)[0]
    return np.broadcast_to(steepest, size)


@eqx.filter_jit
def _slopes(curve: dynamics.Amplifier, samples: Array, size: int) -> Float[Array, "samples neurons"]:
    ones = jnp.ones(size)
    return jax.vmap(lambda z: jax.jvp(lambda v: curve(v, jnp.ones(())), (z * ones,), (ones,))[1])(samples)


def peak_value(signal: Array | dynamics.Schedule, span: Array) -> Array:
    """The largest size of a signal, or of each neuron's, judged at its corners and over `span` seconds."""
    if not isinstance(signal, dynamics.Schedule):
        return jnp.abs(signal)
    if isinstance(signal, dynamics.Sine):
        return jnp.abs(signal.offset) + jnp.abs(signal.amplitude)
    samples = jnp.append(span * jnp.linspace(0, 1, 17) ** 1.5, signal.corners())
    return jnp.abs(jax.vmap(signal)(samples)).max(axis=0)
