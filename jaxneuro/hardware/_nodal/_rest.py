"""A netlist's operating point, by the homotopies that SPICE falls back on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro.hardware._nodal._equations import Equations, Moment, Root
from jaxneuro.hardware._nodal._layout import HELD, differences

_GUESSED, _DIRECT, _GMIN, _SOURCES, _SETTLING, _FAILED = range(6)
"""The methods, in the order in which they are tried. Each raises its progress from 0 to 1, or begins at 1."""
_FIRST_STRIDE, _LEAST_STRIDE = 0.1, 1e-3
_ITERATIONS, _WARM_ITERATIONS, _ATTEMPTS = 100, 25, 600
_ACCURACY = 1e-10
_MOST_FLOATING = 1e3  # volts, beyond which a current is charging a piece with no path to ground


class Held(NamedTuple):
    """Voltages for some nodes."""

    which: Array
    volts: Array


class _Attempt(NamedTuple):
    method: Any
    done: Any
    """The progress at which `root` was found, or a negative number."""
    stride: Any
    root: Root
    count: Any


def rest(equations: Equations, moment: Moment, held: Held, guesses: Held) -> Root:
    """The root at a `moment`, with some nodes `held`.

    Newton's method is tried first, after a round with the `guesses` held too. Next a conductance from every
    node to ground falls to nothing; then the sources rise from nothing; and last the circuit settles by ever
    longer steps in time, with a capacitor on every node.
    """
    layout = equations.layout

    def holding(moment: Moment, siemens: Array, volts: Array) -> Moment:
        shunts = siemens if moment.shunts is None else moment.shunts + siemens
        return moment._replace(shunts=shunts, drive=moment.drive.at[layout.nodes].add(-siemens * volts))

    moment = holding(moment, HELD * held.which, held.volts)
    fixed, plain, guesses = jax.lax.stop_gradient((equations, moment, guesses))

    def eased(method: Array, progress: Array, x: Array) -> Moment:
        falling = jnp.where(progress < 1, 1e-12**progress, 0)
        settling = jnp.where(method == _SETTLING, falling, 0)
        siemens = HELD * guesses.which * (method == _GUESSED) + 1e-2 * falling * (method == _GMIN) + settling
        volts = jnp.where(method == _GUESSED, guesses.volts, (method == _SETTLING) * x[layout.nodes])
        moment = plain._replace(
            drive=plain.drive * jnp.where(method == _SOURCES, progress, 1),
            quickness=plain.quickness + 1e10 * settling,
            past=plain.past - 1e10 * settling * differences(x, layout.stored),
        )
        return holding(moment, siemens, volts)

    def attempt(last: _Attempt) -> _Attempt:
        afresh, settles = last.done < 0, last.method == _SETTLING
        progress = jnp.where(
            last.method <= _DIRECT, 1, jnp.where(afresh, 0, jnp.minimum(last.done + last.stride, 1))
        )
        x = jnp.where(afresh, 0, last.root.x)
        most = jnp.where(afresh | (last.method == _DIRECT), _ITERATIONS, _WARM_ITERATIONS)
        root = fixed.newton(
            eased(last.method, progress, x), x, x, most=most, accuracy=_ACCURACY, stride=1e-4, afresh=afresh
        )
        # A step in time that fails is tried shorter, even than the last that worked.
        shorter = jnp.where(settles, jnp.minimum(last.stride, 0) - _FIRST_STRIDE / 2, last.stride / 4)
        stride = jnp.where(root.ok, jnp.where(settles, _FIRST_STRIDE / 5, 1.5 * last.stride), shorter)
        stuck = ~root.ok & (afresh | (last.method == _DIRECT) | (~settles & (stride < _LEAST_STRIDE)))
        guessed = last.method == _GUESSED
        done = jnp.where(
            root.ok, jnp.where(guessed, 0, jnp.maximum(progress, 0)), jnp.where(stuck, -1, last.done)
        )
        root = jax.tree.map(lambda new, old: jnp.where(root.ok, new, old), root, last.root)
        return _Attempt(
            last.method + (stuck | guessed),
            done,
            jnp.where(stuck, _FIRST_STRIDE, stride),
            root,
            last.count + 1,
        )

    blank = Root(
        jnp.zeros(layout.size), False, jnp.zeros(jax.eval_shape(fixed.slopes, plain.drive, plain).shape)
    )
    first = _Attempt(jnp.where(guesses.which.any(), _GUESSED, _DIRECT), -1.0, _FIRST_STRIDE, blank, 0)
    last = jax.lax.while_loop(
        lambda a: (a.done < 1) & (a.method < _FAILED) & (a.count < _ATTEMPTS), attempt, first
    )
    ok = (last.done >= 1) & (jnp.abs(last.root.x[layout.anchored]) < _MOST_FLOATING).all()
    x = equations.differentiable(
        lambda x: equations.residual(x, moment), last.root.x, last.root.slopes, moment.shunts
    )
    return last.root._replace(x=x, ok=ok)
