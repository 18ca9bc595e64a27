"""Independent sources, and their waveforms as SPICE defines them.

A waveform takes its numbers as rows, with a column for each source. A time that is zero or absent takes
SPICE's default: the `.tran` card's step, or the run's duration.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro._arrays import positive_or
from jaxneuro.hardware._nodal._equations import Moment
from jaxneuro.hardware._nodal._layout import Layout, evaluated
from jaxneuro.hardware._nodal._schematic import ZERO

_STEPS_A_PERIOD = 8  # the fewest, so that no step passes over a whole wave


class Clock(NamedTuple):
    step: Array
    duration: Array


class Wave(NamedTuple):
    level: Callable[[Array], Array]
    breakpoints: Callable[[Array], Array]
    """Some times at which the derivative jumps, among them the first after this one."""
    longest_step: Any = jnp.inf


def _pulse(numbers: Array, clock: Clock) -> Wave:
    low, high, delay, rise, fall, width, period = numbers
    rise, fall = (positive_or(x, clock.step) for x in (rise, fall))
    width, period = (positive_or(x, clock.duration) for x in (width, period))

    def began(t: Array) -> Array:
        return delay + period * jnp.maximum(jnp.ceil((t - delay) / period - 1e-13) - 1, 0)

    def level(t: Array) -> Array:
        since = t - began(t)
        risen, fallen = jnp.clip(since / rise, 0, 1), jnp.clip((since - rise - width) / fall, 0, 1)
        return low + (high - low) * (risen - fallen)

    offsets = jnp.stack([0 * rise, rise, rise + width, rise + width + fall, period, period + rise])
    return Wave(level, lambda t: began(t)[None] + offsets)


def _sine(numbers: Array, clock: Clock) -> Wave:
    middle, amplitude, hertz, delay, damping, degrees = numbers
    hertz = jnp.where(hertz == 0, 1 / clock.duration, hertz)

    def level(t: Array) -> Array:
        since = jnp.maximum(t - delay, 0)
        angle = math.tau * (hertz * since + degrees / 360)
        return middle + amplitude * jnp.sin(angle) * jnp.exp(-damping * since)

    return Wave(level, lambda _: delay, 1 / (_STEPS_A_PERIOD * jnp.abs(hertz).max()))


def _exponential(numbers: Array, clock: Clock) -> Wave:
    low, high, start, rise, end, fall = numbers
    start, rise, fall = (positive_or(x, clock.step) for x in (start, rise, fall))
    end = positive_or(end, start + clock.step)

    def level(t: Array) -> Array:
        falling, rising = jnp.exp(jnp.minimum(end - t, 0) / fall), jnp.exp(jnp.minimum(start - t, 0) / rise)
        return low + (high - low) * (falling - rising)

    return Wave(level, lambda _: jnp.stack([start, end]))


def _modulated(numbers: Array, clock: Clock) -> Wave:
    middle, amplitude, carrier, index, signal = numbers
    carrier, signal = (positive_or(x, 1 / clock.duration) for x in (carrier, signal))

    def level(t: Array) -> Array:
        return middle + amplitude * jnp.sin(math.tau * carrier * t + index * jnp.sin(math.tau * signal * t))

    highest = (carrier + jnp.abs(index) * signal).max()
    return Wave(level, lambda _: 0 * middle, 1 / (_STEPS_A_PERIOD * highest))


def _piecewise_linear(numbers: Array, clock: Clock) -> Wave:
    """Its numbers are a delay, the time from which it repeats or −1, and then its points."""
    delay, again, times, levels = numbers[0], numbers[1], numbers[2::2], numbers[3::2]
    repeats = (again >= 0) & (again < times[-1])
    period = jnp.where(repeats, times[-1] - again, 1)

    def shift(t: Array) -> Array:
        periods = jnp.maximum(jnp.ceil((t - delay - times[-1]) / period), 0)
        return delay + jnp.where(repeats, period * periods, 0)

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
    "pwl": (_piecewise_linear, []),
}
"""Each kind's function, and the names of its numbers."""


class Sources(eqx.Module):
    layout: Layout = eqx.field(static=True)
    multipliers: Array
    levels: Array
    numbers: list[Array]
    """For each kind of waveform."""
    clock: Clock

    @classmethod
    def of(cls, layout: Layout, values: Array, duration: Any) -> "Sources":
        sources, tran = layout.schematic.sources, layout.schematic.tran
        numbers = [
            evaluated((x for k in members for x in sources[k].numbers), values).reshape(len(members), -1).T
            for members in layout.waveforms.values()
        ]
        multipliers = evaluated((source.multiplier for source in sources), values)
        levels = evaluated((source.level or ZERO for source in sources), values)
        clock = Clock(jnp.asarray(tran.step_in(duration)), jnp.asarray(duration))
        return cls(layout, multipliers, levels, numbers, clock)

    @property
    def waves(self) -> list[Wave]:
        kinds = zip(self.layout.waveforms, self.numbers, strict=True)
        return [WAVEFORMS[kind][0](numbers, self.clock) for (kind, _), numbers in kinds]

    def drive(self, t: Array | None) -> Array:
        """Their part of the equations at time `t`, or at DC."""
        levels, sources = self.levels, self.layout.schematic.sources
        for wave, members in zip(self.waves, map(np.array, self.layout.waveforms.values()), strict=True):
            follows = np.array([t is not None or sources[k].level is None for k in members])
            now = wave.level(jnp.zeros(()) if t is None else t)
            levels = levels.at[members].set(jnp.where(follows, now, self.levels[members]))
        return self.layout.sources(jnp.zeros(self.layout.size), self.multipliers * levels)

    def steady(self, t: Array | None) -> Moment:
        """The moment at which they have those values, and nothing changes."""
        zero = jnp.zeros(())
        return Moment(zero if t is None else t, zero, jnp.zeros(self.layout.states.shape[1]), self.drive(t))

    def breakpoint_after(self, t: Array) -> Array:
        times = jnp.concatenate([jnp.full(1, jnp.inf), *(wave.breakpoints(t).ravel() for wave in self.waves)])
        return times[jnp.where(times > t, times, jnp.inf).argmin()]


def phasors(layout: Layout, values: Array) -> Array:
    """The sources' part of the small-signal equations."""
    sources = layout.schematic.sources
    sizes = evaluated((source.magnitude * source.multiplier for source in sources), values)
    angles = jnp.deg2rad(evaluated((source.degrees for source in sources), values))
    return layout.sources(jnp.zeros(layout.size, complex), sizes * jnp.exp(1j * angles))
