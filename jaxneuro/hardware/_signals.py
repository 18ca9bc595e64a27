"""The schedule and the transfer curves that circuits add to those of `dynamics`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import Parameter, as_float, is_traced, positive_or, require
from jaxneuro._saveable import saveable

_KNOWN_SLOPES = {dynamics.Tanh: 1.0, dynamics.Unipolar: 0.5, dynamics.Linear: 1.0}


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
    if type(curve) in _KNOWN_SLOPES:
        return np.full(size, _KNOWN_SLOPES[type(curve)], np.float32)
    if isinstance(curve, Measured):
        slopes = (np.diff(curve.outputs) / np.diff(curve.inputs))[:, None]
    else:
        slopes = np.asarray(_slopes(curve, as_float(np.sinh(np.linspace(-4, 4, 801))), size))
    steepest = np.take_along_axis(slopes, np.nanargmax(np.abs(slopes), axis=0)[None], axis=0)[0]
    return np.broadcast_to(steepest, size)


@eqx.filter_jit
def _slopes(curve: dynamics.Amplifier, looks: Array, size: int) -> Float[Array, "looks neurons"]:
    ones = jnp.ones(size)
    return jax.vmap(lambda z: jax.jvp(lambda v: curve(v, jnp.ones(())), (z * ones,), (ones,))[1])(looks)


def peak_value(signal: Array | dynamics.Schedule, span: Array) -> Array:
    """The largest size of a signal, or of each neuron's, judged at its corners and over `span` seconds."""
    if not isinstance(signal, dynamics.Schedule):
        return jnp.abs(signal)
    if isinstance(signal, dynamics.Sine):
        return jnp.abs(signal.offset) + jnp.abs(signal.amplitude)
    looks = jnp.append(span * jnp.linspace(0, 1, 17) ** 1.5, signal.corners())
    return jnp.abs(jax.vmap(signal)(looks)).max(axis=0)
