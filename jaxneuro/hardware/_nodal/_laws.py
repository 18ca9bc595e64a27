"""The currents of semiconductors, as SPICE defines them.

A law gives some currents from some controlling voltages `u`, their rates of change and its parameters `p`. It
is written for an n-type part; a p-type one has its pins exchanged. A parameter that is absent from `p` has no
effect, and costs nothing.

References: Massobrio and Antognetti, "Semiconductor device modeling with SPICE", 1993; the ngspice manual.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Parameters = dict[str, Any]
Values = Any
"""A row for each control, or each current."""

_HIGHEST_EXPONENT = 200.0
_LEAST_SATURATION = 0.025  # volts, which keep Meyer's capacitances smooth at the threshold
_BREAKDOWN_ROUNDS = 4
_HUGE = 1e30


@dataclasses.dataclass(frozen=True)
class Law:
    neutral: ClassVar[dict[str, float]] = {}
    """Values that are as good as absent, so that devices of several models can share an array."""

    def stores(self, names: Sequence[str]) -> bool:
        """Whether the rates count, given the names of the parameters."""
        return False

    def prepared(self, p: Parameters) -> Parameters:
        """The parameters, with what follows from them."""
        return p

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        raise NotImplementedError

    def limited(self, u: Values, before: Values, p: Parameters) -> Values:
        """Where Newton's method should linearise next, in place of `u`."""
        return u

    def first(self, u: Values, p: Parameters) -> Values:
        """Where it should linearise first."""
        return u


def _junction(z: Array) -> Array:
    """exp(z) − 1, with SPICE's cubic in reverse."""
    reverse = -((3 / math.e / jnp.minimum(z, -3)) ** 3)
    return jnp.where(z < -3, reverse, jnp.exp(jnp.clip(z, -4, _HIGHEST_EXPONENT))) - 1


def _critical(saturation: Array, volts: Array) -> Array:
    """The voltage at which a junction's curve bends most."""
    return volts * jnp.log(volts / (2**0.5 * saturation))


def _limited_junction(v: Array, before: Array, volts: Array, critical: Array) -> Array:
    """SPICE's pnjlim: a junction rises only to where it carries the current of its linearisation."""
    low = jnp.maximum(before, 0)
    leaps = (v > critical) & (v > low + 2 * volts)
    return jnp.where(leaps, low + volts * jnp.log(1 + jnp.maximum(v - low, 0) / volts), v)


def _sqrt(x: Array) -> Array:
    return jnp.sqrt(jnp.maximum(x, 1e-30))


def _power(x: Array, exponent: Any) -> Array:
    return jnp.exp(exponent * jnp.log(x))


class Diode(Law):
    """From the voltage across it. `volts` is n kT/q, and `on` is 1 if it probably conducts."""

    neutral: ClassVar = {"isr": 0, "tt": 0, "ikf": _HUGE, "bv": _HUGE}
    neutral |= dict.fromkeys(["nr", "vj", "m", "ibv", "nbv", "vt"], 1)

    def stores(self, names: Sequence[str]) -> bool:
        return "tt" in names

    def prepared(self, p: Parameters) -> Parameters:
        p = p | {"critical": _critical(p["is"], p["volts"]), "steepness": 1 / p["volts"]}
        if "bv" not in p:
            return p
        knee = p["bv"]  # from which the current grows, to reach ibv at bv
        for _ in range(_BREAKDOWN_ROUNDS):
            knee = p["bv"] - p["nbv"] * jnp.log(jnp.maximum(p["ibv"] / p["is"] + 1 - knee / p["vt"], 1))
        return p | {"bv": jnp.where(p["ibv"] < p["is"] * p["bv"] / p["vt"], p["bv"], knee)}

    def _current(self, v: Array, p: Parameters) -> Array:
        current, forward = p["is"] * _junction(v * p["steepness"]), v >= -3 * p["volts"]
        if "isr" in p:
            generated = _power((1 - v / p["vj"]) ** 2 + 0.005, p["m"] / 2)
            recombined = jnp.exp(jnp.minimum(v / p["nr"], _HIGHEST_EXPONENT)) - 1
            current += jnp.where(forward, p["isr"] * recombined * generated, 0)
        if "ikf" in p:
            current /= 1 + _sqrt(current / p["ikf"])
        if "bv" in p:
            beyond = jnp.clip(-(v + p["bv"]) / p["nbv"], -1, _HIGHEST_EXPONENT)
            current = jnp.where((v < -p["bv"]) & ~forward, -p["is"] * jnp.exp(beyond), current)
        return current + p["gmin"] * v

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        if "tt" not in p:
            return [self._current(u[0], p)]
        current, rising = jax.jvp(lambda v: self._current(v, p), (u[0],), (rates[0],))
        return [current + p["tt"] * rising]

    def limited(self, u: Values, before: Values, p: Parameters) -> Values:
        v = _limited_junction(u[0], before[0], p["volts"], p["critical"])
        if "bv" not in p:
            return [v]
        beyond = -v - p["bv"]
        allowed = _limited_junction(beyond, -before[0] - p["bv"], p["nbv"], p["critical"])
        return [jnp.where(allowed < beyond, -allowed - p["bv"], v)]

    def first(self, u: Values, p: Parameters) -> Values:
        return [p["on"] * p["critical"]]


class Depletion(Law):
    """A junction's capacitance `c` / (1 − v / `vj`)^`m`, which goes on straight from `fc` · `vj`."""

    def stores(self, names: Sequence[str]) -> bool:
        return True

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        share = u[0] / p["vj"]
        bent = jnp.where(share < p["fc"], share, p["fc"])
        farads = p["c"] * _power(1 - bent, -p["m"]) * (1 + p["m"] * (share - bent) / (1 - p["fc"]))
        return [farads * rates[0]]


class Bipolar(Law):
    """Gummel and Poon's. From v_be and v_bc, the currents c → e, b → e and b → c.

    If the base resistance varies, the voltage across it is a third control, and its current a fourth.
    """

    neutral = dict.fromkeys(["vaf", "var", "ikf", "ikr", "vtf"], _HUGE) | {"nkf": 0.5, "itf": 1 / _HUGE**2}
    neutral |= dict.fromkeys(["ise", "isc", "tf", "xtf", "tr"], 0)

    def stores(self, names: Sequence[str]) -> bool:
        return "tf" in names or "tr" in names

    def prepared(self, p: Parameters) -> Parameters:
        return p | {"critical": _critical(p["is"], p["vt"])}

    def _inner(self, be: Array, bc: Array, p: Parameters) -> tuple[Array, Array, Any]:
        """The ideal junctions' currents, and the base's charge over that at zero bias."""
        forward, reverse = p["is"] * _junction(be / p["nf"]), p["is"] * _junction(bc / p["nr"])
        charge: Any = 1 / (1 - sum(v / p[name] for v, name in ((bc, "vaf"), (be, "var")) if name in p))
        if injected := [i / p[name] for i, name in ((forward, "ikf"), (reverse, "ikr")) if name in p]:
            high = jnp.maximum(1 + 4 * sum(injected), 1e-30)
            charge *= (1 + (_power(high, p["nkf"]) if "nkf" in p else jnp.sqrt(high))) / 2
        return forward, reverse, charge

    def _charges(self, be: Array, bc: Array, p: Parameters) -> tuple[Array, Array]:
        forward, reverse, charge = self._inner(be, bc, p)
        slower = p.get("xtf", jnp.zeros_like(be))
        if "vtf" in p:
            slower *= jnp.exp(jnp.minimum(bc / (1.44 * p["vtf"]), _HIGHEST_EXPONENT))
        if "itf" in p:
            slower *= (forward / (forward + p["itf"])) ** 2
        emitter = p.get("tf", 0) * forward * jnp.where(be > 0, (1 + slower) / charge, 1)
        return emitter, p.get("tr", 0) * reverse

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        be, bc = u[:2]
        forward, reverse, charge = self._inner(be, bc, p)
        emitter, collector = forward / p["bf"] + p["gmin"] * be, reverse / p["br"] + p["gmin"] * bc
        if "ise" in p:
            emitter += p["ise"] * _junction(be / p["ne"])
        if "isc" in p:
            collector += p["isc"] * _junction(bc / p["nc"])
        base = []
        if "rb" in p:
            share = 1 / charge
            if "irb" in p:
                crowding = jnp.maximum((emitter + collector) / p["irb"], 1e-9)
                z = (jnp.sqrt(1 + 14.59025 * crowding) - 1) / (2.4317 * jnp.sqrt(crowding))
                share = 3 * (jnp.tan(z) - z) / (z * jnp.tan(z) ** 2)
            base = [u[2] / (p["rbm"] + (p["rb"] - p["rbm"]) * share)]
        if rates:
            stored = jax.jvp(lambda be, bc: self._charges(be, bc, p), (be, bc), tuple(rates[:2]))[1]
            emitter, collector = emitter + stored[0], collector + stored[1]
        return [(forward - reverse) / charge, emitter, collector, *base]

    def limited(self, u: Values, before: Values, p: Parameters) -> Values:
        return [*(_limited_junction(u[k], before[k], p["vt"], p["critical"]) for k in (0, 1)), *u[2:]]

    def first(self, u: Values, p: Parameters) -> Values:
        return [p["on"] * p["critical"], 0 * u[1], *u[2:]]


class Channel(Law):
    """Shichman and Hodges's. From v_gs, v_ds and any v_bs, the current d → s.

    `dvto` is the threshold's shift with temperature. With an `oxide`, the currents of Meyer's capacitances
    follow: g → s, g → d and g → b.
    """

    neutral: ClassVar = {"gamma": 0, "ld": 0, "l": 1, "dvto": 0}

    def stores(self, names: Sequence[str]) -> bool:
        return "oxide" in names

    def prepared(self, p: Parameters) -> Parameters:
        length = p["l"] - 2 * p.get("ld", 0) if "l" in p else 1
        oxide = {"oxide": p["oxide"] * length} if "oxide" in p else {}
        return p | oxide | {"beta": p["beta"] / length}

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        forward = u[1] >= 0
        source, across = jnp.where(forward, 0, u[1]), jnp.where(forward, u[1], -u[1])
        drive = u[0] - source - p["vto"] - p.get("dvto", 0)
        if "gamma" in p:
            bulk, root = u[2] - source, jnp.sqrt(p["phi"])
            depth = jnp.where(bulk <= 0, _sqrt(p["phi"] - bulk), jnp.maximum(root - bulk / (2 * root), 0))
            drive -= p["gamma"] * (depth - root)
        pinched = jnp.where(drive > 0, jnp.where(across < drive, across, drive), 0)
        current = p["beta"] * (1 + p.get("lambda", 0) * across) * pinched * (drive - pinched / 2)
        current = jnp.where(forward, current, -current)
        if not rates:
            return [current]
        saturation = jnp.maximum(drive, _LEAST_SATURATION)
        left = jnp.maximum(saturation - across, 0)
        inverted = 2 / 3 * p["oxide"] * jnp.clip(1 + 2 * drive / p["phi"], 0, 1)
        near, far = (inverted * (1 - (x / (saturation + left)) ** 2) for x in (left, saturation))
        return [
            current,
            jnp.where(forward, near, far) * rates[0],
            jnp.where(forward, far, near) * (rates[0] - rates[1]),
            p["oxide"] * jnp.clip(-drive / p["phi"], 0, 1) * (rates[0] - rates[2]),
        ]

    def limited(self, u: Values, before: Values, p: Parameters) -> Values:
        def near(v: Array, old: Array, room: Array) -> Array:
            return jnp.clip(v, old - room, old + room)

        gate = near(u[0], before[0], 0.5 + jnp.abs(before[0] - p["vto"]))
        return [gate, near(u[1], before[1], 0.5 + 2 * jnp.abs(before[1])), *u[2:]]

    def first(self, u: Values, p: Parameters) -> Values:
        return [p["vto"] + 0.1, *(0 * v for v in u[1:])]


class Switch(Law):
    """PSpice's, from its control and the voltage across it. Its log resistance follows a cubic step."""

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        share = jnp.clip((u[0] - p["cntl_off"]) / (p["cntl_on"] - p["cntl_off"]), 0, 1)
        return [u[1] / p["r_off"] * _power(p["r_off"] / p["r_on"], share**2 * (3 - 2 * share))]

    def limited(self, u: Values, before: Values, p: Parameters) -> Values:
        """The control crosses its range in several steps."""
        low, high = jnp.minimum(p["cntl_on"], p["cntl_off"]), jnp.maximum(p["cntl_on"], p["cntl_off"])
        old, room = jnp.clip(before[0], low, high), (high - low) / 8
        lowest = jnp.where(old - low > room, old - room, -jnp.inf)
        highest = jnp.where(high - old > room, old + room, jnp.inf)
        return [jnp.clip(u[0], lowest, highest), u[1]]


class Table(Law):
    """A source's TABLE: level beyond its points x0, y0, ..., with each corner rounded by a parabola."""

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        count = sum(name[0] == "x" for name in p)
        x, y = (jnp.stack([p[f"{axis}{k}"] for k in range(count)]) for axis in "xy")
        gaps, flat = jnp.diff(x, axis=0), jnp.zeros_like(x[:1])
        bends = jnp.diff(jnp.concatenate([flat, jnp.diff(y, axis=0) / gaps, flat]), axis=0)
        gaps = jnp.concatenate([gaps[:1], gaps, gaps[-1:]])
        width, past = p["rounding"][None] * jnp.minimum(gaps[1:], gaps[:-1]), u[0][None] - x
        ramps = jnp.where(past < width, jnp.maximum(past + width, 0) ** 2 / (4 * width), past)
        return [y[0] + (bends * ramps).sum(axis=0)]
