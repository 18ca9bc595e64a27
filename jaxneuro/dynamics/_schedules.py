"""Gains and currents that vary in time."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import Parameter, as_float, as_pytree_callable, is_traced, require
from jaxneuro._saveable import saveable


class Schedule(eqx.Module):
    """A value, shared or one per neuron, as a function of the time in seconds."""

    @abc.abstractmethod
    def __call__(self, t: Float[Array, ""]) -> Array:
        """The value at time `t`."""

    def corners(self) -> Float[Array, " corners"]:
        """Times at which the derivative jumps, and which the solver must not step over."""
        return jnp.zeros(0)

    def end(self) -> Float[Array, ""] | None:
        """The time after which the value is constant, or None if there is none."""
        return None

    def longest_step(self, duration: Float[Array, ""]) -> Float[Array, ""]:
        """The longest solver step that cannot miss a feature between corners."""
        return duration


def _progress(t: Array, start: Any, stop: Any) -> Array:
    """The share of an interval that has passed. `jnp.clip` would halve the derivative at 1."""
    length = jnp.where(stop > start, stop - start, 1)  # a short edge may round to none
    return jnp.where(t >= stop, 1, jnp.where(t < start, 0, (t - start) / length))


class _Transition(Schedule):
    start: Parameter = eqx.field(converter=as_float)
    stop: Parameter = eqx.field(converter=as_float)
    duration: Parameter = eqx.field(converter=as_float)

    def corners(self) -> Float[Array, " corners"]:
        return self.duration[None]

    def end(self) -> Float[Array, ""]:
        return self.duration


@saveable("dynamics.Ramp")
class Ramp(_Transition):
    """A straight line from `start` to `stop` over `duration`, constant afterwards."""

    def __call__(self, t: Float[Array, ""]) -> Array:
        return self.start + (self.stop - self.start) * _progress(t, 0, self.duration)


@saveable("dynamics.Geometric")
class Geometric(_Transition):
    """start · (stop / start)^(s^curve) with s = t / duration, constant afterwards.

    A `curve` above 1 lingers near `start`.
    """

    curve: Parameter = eqx.field(converter=as_float, default=1.0)

    def __call__(self, t: Float[Array, ""]) -> Array:
        progress = jnp.maximum(_progress(t, 0, self.duration), 1e-12) ** self.curve  # keeps a derivative
        return self.start * jnp.exp(jnp.log(self.stop / self.start) * progress)


@saveable("dynamics.Piecewise")
class Piecewise(Schedule):
    """Straight lines through (times[k], values[k]), constant before the first and after the last.

    Times must rise strictly: write a step as a short edge, as in SPICE's PWL source.
    """

    times: Float[Array, " points"]
    values: Float[Array, " points *neurons"]

    def __init__(self, times: Any, values: Any) -> None:
        self.times, self.values = as_float(times), as_float(values)
        if self.times.ndim != 1 or len(self.times) < 2 or self.values.shape[:1] != self.times.shape:
            raise ValueError(
                "expected two or more times and one row of values for each, "
                f"got shapes {self.times.shape} and {self.values.shape}"
            )
        if not is_traced(self.times):  # an edge may be too short for the precision, or have been rounded away
            gaps, rounded = np.diff(np.asarray(times, float)), getattr(times, "dtype", None) == np.float32
            message = "each gap between times must be positive"
            require(gaps, lambda gap: (gap > 0) | (rounded & (gap == 0)), message)

    def __call__(self, t: Float[Array, ""]) -> Array:
        k = jnp.clip(jnp.searchsorted(self.times, t, side="right") - 1, 0, len(self.times) - 2)
        share = _progress(t, self.times[k], self.times[k + 1])
        return self.values[k] * (1 - share) + self.values[k + 1] * share

    def corners(self) -> Float[Array, " corners"]:
        return self.times

    def end(self) -> Float[Array, ""]:
        return self.times[-1]


@saveable("dynamics.Sine")
class Sine(Schedule):
    """offset + amplitude · sin(2π · frequency · t + phase), with the frequency in hertz."""

    amplitude: Parameter = eqx.field(converter=as_float)
    frequency: Parameter = eqx.field(converter=as_float)
    offset: Parameter = eqx.field(converter=as_float, default=0.0)
    phase: Parameter = eqx.field(converter=as_float, default=0.0)

    def __call__(self, t: Float[Array, ""]) -> Array:
        return self.offset + self.amplitude * jnp.sin(2 * math.pi * self.frequency * t + self.phase)

    def longest_step(self, duration: Float[Array, ""]) -> Float[Array, ""]:
        return jnp.minimum(duration, 0.25 / jnp.abs(self.frequency).max())


class CustomSchedule(Schedule):
    """Any function of time. The solver looks at it at least every hundredth of the run."""

    function: Callable[[Array], Any]

    def __call__(self, t: Float[Array, ""]) -> Array:
        return as_float(self.function(t))

    def longest_step(self, duration: Float[Array, ""]) -> Float[Array, ""]:
        return duration / 100


Signal = Array | Schedule


def as_signal(value: Any) -> Signal:
    if isinstance(value, Schedule):
        return value
    return CustomSchedule(as_pytree_callable(value)) if callable(value) else as_float(value)


def value_at(signal: Signal, t: Any) -> Array:
    """The value of a constant or a schedule at time `t`."""
    return signal(as_float(t)) if isinstance(signal, Schedule) else signal
