"""Newton's method with SPICE's junction limiting, and the homotopies that find an operating point."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._xla import fold, in_lanes, total
from jaxneuro.hardware._nodal._equations import Companion, Equations, Moment
from jaxneuro.hardware._nodal._layout import FORCING, differences

_ABSTOL = 1e-13  # amperes by which a device's current may always miss its companion's

_NODESET, _DIRECT, _GMIN, _SOURCES, _PSEUDO_TRANSIENT, _FAILED = range(6)
"""The methods, in the order in which they are tried. Each raises its progress from 0 to 1, or begins at 1."""
_FIRST_STRIDE, _LEAST_STRIDE = 0.1, 1e-3
_ITERATIONS, _WARM_ITERATIONS, _ATTEMPTS = 100, 25, 600
_DC_RELTOL, _DC_STEP = 1e-10, 1e-4
_MOST_FLOATING = 1e3  # volts, beyond which a current is charging a piece with no path to ground


class Root(NamedTuple):
    x: Float[Array, " unknowns"]
    ok: Any
    partials: Float[Array, " partials"]


class Limits(NamedTuple):
    iterations: Any
    reltol: Any
    """Of the devices' controls."""
    step: Any
    """The longest that the last iteration may take, relative to each voltage plus 1."""
    cold: Any = None
    """Whether each device starts from its law's own guess."""


def newton(equations: Equations, moment: Moment, guess: Array, before: Array, limits: Limits) -> Root:
    """The root near `guess`, with no derivative.

    Each device is linearised a limited distance from where it last was, which at first is at `before`.
    """
    args = equations, moment, guess, before, jax.tree.map(jnp.asarray, limits)
    return in_lanes(_newton)(*jax.lax.stop_gradient(args))


def _newton(equations: Equations, moment: Moment, guess: Array, before: Array, limits: Limits) -> Root:
    layout = equations.layout

    def limited(k: int, u: Array, last: Companion, count: Array) -> Array:
        law, p = layout.groups[k].law, equations.parameters[k]
        near = jnp.stack(law.limited(u, last.u, p))
        if limits.cold is None:
            return near
        return jnp.where((limits.cold & (count == 0))[None, None], jnp.stack(law.first(near, p)), near)

    def iteration(carry: tuple) -> tuple:
        x, old, converged, ok, _, count = carry
        u = equations.controls(x)
        new = equations.companions([limited(k, u[k], old[k], count) for k in range(len(u))], moment)
        for devices in zip(old, new, u, strict=True):
            converged &= total(jnp.maximum(_excess(*devices, limits.reltol), 0), 0) == 0
        ok |= converged & (count <= limits.iterations)
        stops = ok | (count >= limits.iterations) | jnp.isnan(x[1])

        def stepped() -> tuple[Array, Array]:
            currents = equations.linear_currents(x, moment)
            currents += [group.at(own).reshape(-1, len(ok)) for group, own in zip(new, u, strict=True)]
            partials = equations.partials(new, moment)
            m = equations.system(partials, moment.shunts, equations.external(x, moment))
            step = layout.elimination.solve(layout.right_side(m, jnp.concatenate(currents)))
            longest = jnp.where(layout.is_current[:, None], 1e30, limits.step[None] * (1 + jnp.abs(x)))
            return jnp.where(stops[None], x, x - step), (jnp.abs(step) <= longest).all(axis=0)

        x, converged = jax.lax.cond(stops.all(), lambda: (x, converged), stepped)
        return x, new, converged, ok, ~stops.all(), count + 1

    blanks, no = [], jnp.zeros(guess.shape[1], bool)
    for group, u in zip(layout.groups, equations.controls(before), strict=True):
        shape = len(u), group.outputs.shape[1], *u.shape[1:]
        blanks.append(Companion(u, jnp.zeros(shape[1:]), jnp.zeros(shape)))
    x, last, _, ok, *_ = jax.lax.while_loop(lambda c: c[4], iteration, (guess, blanks, no, no, True, 0))
    return Root(x, ok, equations.partials(last, moment))


def _excess(old: Companion, new: Companion, u: Array, reltol: Array) -> Float[Array, "devices lanes"]:
    """Positive unless the new companion is at `u`, and the old one predicted its currents."""
    scale = sum(jnp.abs(partial * own[None]) for partial, own in zip(new.partials, new.u, strict=True))
    errors = jnp.abs(new.currents - old.at(new.u)) - reltol[None, None] * scale - _ABSTOL
    return fold(jnp.maximum, jnp.concatenate([errors, jnp.abs(u - new.u)]))


class Forced(NamedTuple):
    """Voltages for some of the nodes."""

    which: np.ndarray
    volts: Array


class _Attempt(NamedTuple):
    method: Any
    done: Any
    """The progress at which `root` was found, or a negative number."""
    stride: Any
    root: Root
    count: Any


def solve_dc(equations: Equations, moment: Moment, guesses: Forced, forced: Forced | None = None) -> Root:
    """The root at a `moment`, with some nodes `forced`, and its implicit derivatives.

    Newton's method is tried first, after a round with the `guesses` forced too. Next come gmin stepping,
    source stepping, and a pseudo-transient of ever longer steps with a capacitor on every node.
    """
    layout = equations.layout

    def forcing(moment: Moment, siemens: Any, volts: Array) -> Moment:
        shunts = jnp.asarray(siemens) if moment.shunts is None else moment.shunts + siemens
        return moment._replace(shunts=shunts, drive=moment.drive.at[layout.nodes].add(-siemens * volts))

    moment = moment if forced is None else forcing(moment, FORCING * forced.which, forced.volts)
    fixed, plain, guessed_volts = jax.lax.stop_gradient((equations, moment, guesses.volts))

    def homotopy(method: Array, progress: Array, x: Array) -> Moment:
        falling = jnp.where(progress < 1, 1e-12**progress, 0)
        damping = jnp.where(method == _PSEUDO_TRANSIENT, falling, 0)
        gmin = jnp.where(method == _GMIN, 1e-2 * falling, 0)
        siemens = FORCING * guesses.which * (method == _NODESET) + gmin + damping
        volts = jnp.where(method == _NODESET, guessed_volts, (method == _PSEUDO_TRANSIENT) * x[layout.nodes])
        eased = plain._replace(drive=plain.drive * jnp.where(method == _SOURCES, progress, 1))
        return forcing(eased.stepping(1e10 * damping, differences(x, layout.states)), siemens, volts)

    def attempt(last: _Attempt) -> _Attempt:
        cold, direct, in_time = last.done < 0, last.method == _DIRECT, last.method == _PSEUDO_TRANSIENT
        further = jnp.where(cold, 0, jnp.minimum(last.done + last.stride, 1))
        progress, x = jnp.where(last.method <= _DIRECT, 1, further), jnp.where(cold, 0, last.root.x)
        limits = Limits(jnp.where(cold | direct, _ITERATIONS, _WARM_ITERATIONS), _DC_RELTOL, _DC_STEP, cold)
        root = newton(fixed, homotopy(last.method, progress, x), x, x, limits)
        # A step in time that fails is tried shorter, even than the last that worked.
        shorter = jnp.where(in_time, jnp.minimum(last.stride, 0) - _FIRST_STRIDE / 2, last.stride / 4)
        stride = jnp.where(root.ok, jnp.where(in_time, _FIRST_STRIDE / 5, 1.5 * last.stride), shorter)
        stuck = ~root.ok & (cold | direct | (~in_time & (stride < _LEAST_STRIDE)))
        guessed = last.method == _NODESET
        reached = jnp.where(guessed, 0, jnp.maximum(progress, 0))
        done = jnp.where(root.ok, reached, jnp.where(stuck, -1, last.done))
        root = jax.tree.map(lambda new, old: jnp.where(root.ok, new, old), root, last.root)
        stride = jnp.where(stuck, _FIRST_STRIDE, stride)
        return _Attempt(last.method + (stuck | guessed), done, stride, root, last.count + 1)

    def unfinished(last: _Attempt) -> Array:
        return (last.done < 1) & (last.method < _FAILED) & (last.count < _ATTEMPTS)

    count = len(layout.capacitances) + sum(g.controls[0].size * g.outputs.shape[1] for g in layout.groups)
    blank = Root(jnp.zeros(layout.size), False, jnp.zeros(count))
    first = _Attempt(_NODESET if guesses.which.any() else _DIRECT, -1.0, _FIRST_STRIDE, blank, 0)
    last = jax.lax.while_loop(unfinished, attempt, first)
    x, _, partials = last.root
    ok = (last.done >= 1) & (jnp.abs(x[layout.floating]) < _MOST_FLOATING).all()
    x = equations.implicit(lambda x: equations.residual(x, moment), x, partials, moment.shunts)
    return Root(x, ok, partials)
