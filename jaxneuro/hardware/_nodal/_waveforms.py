"""The waveforms of independent sources, as SPICE defines them.

Each takes its numbers as rows, with a column for each source. A time that is zero or absent takes SPICE's
default: the `.tran` card's step, or the run's duration.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import positive_or

_STEPS_A_PERIOD = 8  # the fewest, so that no step passes over a whole wave


class Clock(NamedTuple):
    step: Array
    duration: Array


class Wave(NamedTuple):
    level: Callable[[Array], Array]
    corners: Callable[[Array], Array]
    """Some times at which the slope jumps, among them the first after this one."""
    longest_step: Any = jnp.inf


def _pulse(numbers: Array, clock: Clock) -> Wave:
    low, high, delay, rise, fall, width, period = numbers
    rise, fall = (positive_or(x, clock.step) for x in (rise, fall))
    width, period = (positive_or(x, clock.duration) for x in (width, period))

    def began(t: Array) -> Array:
        return delay + period * jnp.maximum(jnp.ceil((t - delay) / period - 1e-13) - 1, 0)

    def level(t: Array) -> Array:
        since = t - began(t)
        return low + (high - low) * (
            jnp.clip(since / rise, 0, 1) - jnp.clip((since - rise - width) / fall, 0, 1)
        )

    offsets = jnp.stack([0 * rise, rise, rise + width, rise + width + fall, period, period + rise])
    return Wave(level, lambda t: began(t)[None] + offsets)


def _sine(numbers: Array, clock: Clock) -> Wave:
    middle, amplitude, hertz, delay, damping, degrees = numbers
    hertz = jnp.where(hertz == 0, 1 / clock.duration, hertz)

    def level(t: Array) -> Array:
        since = jnp.maximum(t - delay, 0)
        return middle + amplitude * jnp.sin(math.tau * (hertz * since + degrees / 360)) * jnp.exp(
            -damping * since
        )

    return Wave(level, lambda _: delay, 1 / (_STEPS_A_PERIOD * jnp.abs(hertz).max()))


def _exponential(numbers: Array, clock: Clock) -> Wave:
    low, high, start, rise, end, fall = numbers
    start, rise, fall = (positive_or(x, clock.step) for x in (start, rise, fall))
    end = positive_or(end, start + clock.step)

    def level(t: Array) -> Array:
        return low + (high - low) * (
            jnp.exp(jnp.minimum(end - t, 0) / fall) - jnp.exp(jnp.minimum(start - t, 0) / rise)
        )

    return Wave(level, lambda _: jnp.stack([start, end]))


def _modulated(numbers: Array, clock: Clock) -> Wave:
    middle, amplitude, carrier, index, signal = numbers
    carrier, signal = (positive_or(x, 1 / clock.duration) for x in (carrier, signal))

    def level(t: Array) -> Array:
        return middle + amplitude * jnp.sin(math.tau * carrier * t + index * jnp.sin(math.tau * signal * t))

    return Wave(
        level, lambda _: 0 * middle, 1 / (_STEPS_A_PERIOD * (carrier + jnp.abs(index) * signal).max())
    )


def _polyline(numbers: Array, clock: Clock) -> Wave:
    """Its numbers are a delay, the time from which it repeats or −1, and then its points."""
    delay, again, times, levels = numbers[0], numbers[1], numbers[2::2], numbers[3::2]
    repeats = (again >= 0) & (again < times[-1])
    period = jnp.where(repeats, times[-1] - again, 1)

    def shift(t: Array) -> Array:
        return delay + jnp.where(
            repeats, period * jnp.maximum(jnp.ceil((t - delay - times[-1]) / period), 0), 0
        )

    def piece(t: Array, *tables: Array) -> list[Array]:
        """The tables' rows at both ends of the piece that holds `t`."""
        first = jnp.clip((times < (t - shift(t))[None]).sum(axis=0) - 1, 0, len(times) - 2)
        return [jnp.take_along_axis(table, jnp.stack([first, first + 1]), axis=0) for table in tables]

    def level(t: Array) -> Array:
        (start, end), (low, high) = piece(t, times, levels)
        return low + (high - low) * jnp.clip((t - shift(t) - start) / positive_or(end - start, 1e-100), 0, 1)

    return Wave(level, lambda t: shift(t)[None] + piece(t, times)[0])


WAVEFORMS: dict[str, tuple[Callable[[Array, Clock], Wave], list[str]]] = {
    "pulse": (_pulse, ["v1", "v2", "td", "tr", "tf", "pw", "per"]),
    "sin": (_sine, ["vo", "va", "freq", "td", "theta", "phase"]),
    "exp": (_exponential, ["v1", "v2", "td1", "tau1", "td2", "tau2"]),
    "sffm": (_modulated, ["vo", "va", "fc", "mdi", "fs"]),
    "pwl": (_polyline, []),
}
"""Each kind's function, and the names of its numbers."""
