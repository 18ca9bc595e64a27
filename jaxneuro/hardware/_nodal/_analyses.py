"""A netlist's operating point, transient and frequency response."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, is_traced, jit, positive_or, require, saved_times, whole
from jaxneuro._double import in_double
from jaxneuro._masking import nan_unless
from jaxneuro._xla import in_blocks
from jaxneuro.hardware._circuit import positive
from jaxneuro.hardware._nodal._equations import Equations, Moment, Root, Sources
from jaxneuro.hardware._nodal._gear import Gear, Steps, Transient
from jaxneuro.hardware._nodal._layout import Layout, Products, differences
from jaxneuro.hardware._nodal._netlist import Columns, Netlist, Signals, unknown_named, with_rounding
from jaxneuro.hardware._nodal._rest import Held, rest
from jaxneuro.hardware._nodal._schematic import Product
from jaxneuro.hardware._nodal._waveforms import Clock

POINTS = 1000
"""The duration over SPICE's step, if no `.tran` card gives one."""

_TOLERANCE = 1e-4
_FEWEST_STEPS = 25
_INSTANT = 1e-12  # of the duration
_BLOCK = 2**22  # numbers, for the frequencies that are solved together

Volts = dict[int, Array]
"""By the node's number."""


def given_volts(netlist: Netlist, v: Any) -> Volts:
    """From None, a dictionary by node, or a list for the nodes n0, n1, ... of a built network."""
    if v is None:
        return {}
    unknowns = netlist.schematic.unknowns
    if not isinstance(v, Mapping):
        v = as_float(v)
        if v.ndim != 1 or any((f"n{k}" in unknowns) != (k < len(v)) for k in range(len(v) + 1)):
            raise ValueError(
                "a netlist's voltages are None, a dictionary by node, or one for each of n0, n1, ..."
            )
        v = {f"n{k}": volts for k, volts in enumerate(v if is_traced(v) else np.asarray(v))}
    volts = {unknown_named(name, unknowns): as_float(value) for name, value in v.items()}
    if any(value.ndim or not k or netlist.layout.is_current[k] for k, value in volts.items()):
        raise ValueError("give one voltage each, to nodes other than ground; use jax.vmap for a batch")
    require(volts, np.isfinite, "voltages must be finite")
    return volts


def _held(layout: Layout, values: Array, cards: dict[int, Product], given: Volts) -> Held:
    volts = jnp.zeros(layout.size).at[np.array([*cards], int)].set(Products([*cards.values()])(values))
    volts = volts.at[np.array([*given], int)].set(jnp.array([*given.values()], float))
    return Held(jnp.asarray(np.isin(layout.nodes, [*cards, *given])), volts[layout.nodes])


def _clock(layout: Layout, duration: Any) -> Clock:
    card = layout.schematic.transient
    duration = jnp.asarray(card.get("stop", 1.0) if duration is None else duration)
    return Clock(jnp.asarray(card.get("step", duration / POINTS)), duration)


def _at_rest(netlist: Netlist, guesses: Volts, time: Array | None) -> tuple[Equations, Moment, Root]:
    layout, (values, physical) = netlist.layout, netlist.exact()
    equations, zero = Equations.of(layout, values), jnp.zeros(())
    clock = _clock(layout, None if time is None or layout.schematic.transient else positive_or(time, 1))
    drive = Sources.of(layout, values, clock).drive(time)
    moment = Moment(zero if time is None else time, zero, jnp.zeros(layout.stored.shape[1]), drive)
    root = rest(
        equations,
        moment,
        _held(layout, values, {}, {}),
        _held(layout, values, layout.schematic.guesses, guesses),
    )
    return equations, moment, root._replace(ok=root.ok & physical)


def operating_point(netlist: Netlist, v: Any, time: Any) -> Signals:
    return _operating_point(netlist.checked(), given_volts(netlist, v), jax.tree.map(as_float, time))


@jit
def _operating_point(netlist: Netlist, guesses: Volts, time: Array | None) -> Signals:
    x, ok = in_double(lambda *args: _at_rest(*args)[2][:2], netlist, guesses, time)
    return Signals(nan_unless(ok, x), Columns(netlist.cards), ok)


def frequency_response(netlist: Netlist, v: Any, hertz: Array, into: Any, time: Any) -> Signals:
    node = None if into is None else unknown_named(into, netlist.schematic.unknowns)
    if node is None and not any(source.magnitude.scale for source in netlist.schematic.sources):
        raise ValueError(
            "no source has an AC value: give one AC 1, or name the node that a test current goes into="
        )
    return _response(netlist.checked(), given_volts(netlist, v), jax.tree.map(as_float, time), hertz, node)


@jit
def _response(
    netlist: Netlist, guesses: Volts, time: Array | None, hertz: Array, into: int | None
) -> Signals:
    x, ok = in_double(_phasors, netlist, guesses, time, hertz, into)
    return Signals(nan_unless(ok, x), Columns(netlist.cards), ok)


def _phasors(
    netlist: Netlist, guesses: Volts, time: Any, hertz: Array, into: int | None
) -> tuple[Array, Array]:
    (equations, moment, root), layout, values = (
        _at_rest(netlist, guesses, time),
        netlist.layout,
        netlist.exact()[0],
    )
    sources, drive = layout.schematic.sources, jnp.zeros(layout.size, complex)
    if into is None:
        sizes, degrees = (
            Products([s.magnitude * s.multiplier for s in sources]),
            Products([s.degrees for s in sources]),
        )
        drive = layout.sources(drive, sizes(values) * jnp.exp(1j * jnp.deg2rad(degrees(values))))
    else:
        drive = drive.at[into].set(-1)

    def quickened(quickness: Array) -> Moment:
        return moment._replace(quickness=quickness, past=-quickness * differences(root.x, layout.stored))

    # Both are linear in the quickness, for which a phasor has j ω.
    still, one = jnp.zeros(()), jnp.ones(())
    slopes = jax.jvp(lambda q: equations.slopes(root.x, quickened(q)), (still,), (one,))

    def product(x: Array) -> tuple[Array, Array]:
        return jax.jvp(
            lambda q: jax.jvp(lambda y: equations.residual(y, quickened(q)), (root.x,), (x,))[1],
            (still,),
            (one,),
        )

    def at(hertz: Array) -> tuple[Array, Array]:
        s = 1j * math.tau * hertz

        def residual(x: Array) -> Array:
            real, imaginary = (g + s * c for g, c in (product(x.real), product(x.imag)))
            return real + 1j * imaginary + drive

        def refined(_: Any, last: tuple[Array, Array]) -> tuple[Array, Array]:
            step = equations.solve(own, jax.lax.stop_gradient(residual(last[0])))
            return last[0] - step, step

        own = slopes[0] + s * slopes[1]
        x, step = jax.lax.fori_loop(0, 3, refined, (jnp.zeros(layout.size, complex),) * 2)
        return equations.differentiable(residual, x, own), jnp.abs(step).max() <= 1e-6 * jnp.abs(x).max()

    x, ok = in_blocks(jax.vmap(at), hertz, max(1, _BLOCK // layout.elimination.slots))
    return x, root.ok & ok.all()


def simulate(
    netlist: Netlist,
    v0: Any,
    duration: Any,
    *,
    save: Any = None,
    nodes: Sequence[str] | None = None,
    tolerance: Any = _TOLERANCE,
    longest_step: Any = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    max_steps: int = 100_000,
) -> Signals:
    schematic = netlist.checked().schematic
    if duration is None and not schematic.transient:
        raise ValueError("give a duration, since the netlist has no .tran card")
    duration = schematic.transient["stop"] if duration is None else duration
    times = saved_times(save, positive(duration, "duration"))
    require(tolerance, lambda share: (share > 0) & (share < 1), "tolerance must lie between 0 and 1")
    nodes = [nodes] if isinstance(nodes, str) else nodes
    columns = Columns(
        netlist.cards, None if nodes is None else (0, *(unknown_named(n, schematic.unknowns) for n in nodes))
    )
    settings = as_float(tolerance), positive(longest_step, "longest_step"), columns
    options = {"adjoint": adjoint, "max_steps": whole(max_steps, "max_steps", 1)}
    # In single precision a time could slip onto an edge that begins there.
    exact = (
        with_rounding(duration),
        None if save is None else int(save) if isinstance(save, int | np.integer) else with_rounding(save),
    )
    return _simulate(netlist, given_volts(netlist, v0), *exact, *settings, options)._replace(times=times)


@jit
def _simulate(netlist: Netlist, v0: Volts, duration: tuple, save: Any, *settings: Any) -> Signals:
    def whole_times(netlist: Netlist, v0: Volts, duration: tuple, save: Any, *settings: Any) -> tuple:
        end = jnp.add(*duration)
        times = jnp.add(*save) if isinstance(save, tuple) else saved_times(save, end)
        return _transient(netlist, v0, end, times, *settings)

    x, ok, steps, result = in_double(whole_times, netlist, v0, duration, save, *settings)
    return Signals(nan_unless(ok, x), settings[2], ok, None, steps, result)


def _start(equations: Equations, sources: Sources, values: Array, v0: Volts) -> Root:
    """The operating point with `.ic` held; or with `uic`, the instant after every charge has been set."""
    layout, schematic, zero = equations.layout, equations.layout.schematic, jnp.zeros(())
    held, guesses = _held(layout, values, schematic.initial, v0), _held(layout, values, schematic.guesses, {})
    moment = Moment(zero, zero, jnp.zeros(layout.stored.shape[1]), sources.drive(zero))
    if not schematic.transient.get("uic"):
        return rest(equations, moment, held, guesses)
    x, terms = jnp.zeros(layout.size).at[layout.nodes].set(held.volts), np.array([*schematic.charged], int)
    own, coils = Products([*schematic.charged.values()])(values), layout.is_current[layout.stored[0, terms]]
    stored = (
        differences(x.at[layout.stored[0, terms[coils]]].set(own[coils]), layout.stored).at[terms].set(own)
    )
    quickness = 1 / (_INSTANT * jax.lax.stop_gradient(sources.clock.duration))
    return rest(
        equations,
        moment._replace(quickness=quickness, past=-quickness * stored),
        _held(layout, values, {}, {}),
        held,
    )


def _transient(
    netlist: Netlist,
    v0: Volts,
    duration: Array,
    times: Any,
    tolerance: Array,
    longest: Any,
    columns: Columns,
    options: Any,
) -> tuple:
    layout, (values, physical) = netlist.layout, netlist.exact()
    equations, sources = Equations.of(layout, values), Sources.of(layout, values, _clock(layout, duration))
    start = _start(equations, sources, values, v0)
    # Nothing else tells how quickly a formula changes with time.
    timed = any("'time'" in repr(group.law) for group in layout.groups) and layout.schematic.transient.get(
        "longest"
    )
    limits = [duration / _FEWEST_STEPS, timed or jnp.inf, jnp.inf if longest is None else longest]
    longest = functools.reduce(jnp.minimum, limits + [wave.longest_step for wave in sources.waves])
    run = Transient(
        equations,
        sources,
        start.x,
        tolerance,
        longest,
        columns.kept,
    )
    began = start.ok & physical
    end = dynamics.integrate(
        _implicit,
        run.saved(start.x),
        jnp.where(began, duration, -1),
        run,
        solver=Gear(),
        controller=Steps(),
        time_unit=duration,
        times=times,
        probe=False,
        **options,
    )
    result = diffrax.RESULTS.where(began, end.result, diffrax.RESULTS.nonlinear_divergence)
    return end.state if times is None else end.saved, end.ok, end.steps, result


def _implicit(t: Any, x: Array, run: Transient) -> Array:
    """`Gear` reads no field."""
    return x
