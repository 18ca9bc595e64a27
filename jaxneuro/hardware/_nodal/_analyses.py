"""A netlist's operating point, frequency response and transient."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
from jaxneuro.hardware._nodal._equations import Equations, Moment
from jaxneuro.hardware._nodal._gear import Gear, Steps, Transient
from jaxneuro.hardware._nodal._layout import Layout, differences, evaluated
from jaxneuro.hardware._nodal._netlist import Columns, Netlist, Signals, unknown_named, with_rounding
from jaxneuro.hardware._nodal._newton import Forced, Root, solve_dc
from jaxneuro.hardware._nodal._schematic import Product
from jaxneuro.hardware._nodal._sources import Sources, phasors

_TOLERANCE = 1e-4
_FEWEST_STEPS = 25
_INSTANT = 1e-12  # of the duration
_BLOCK = 2**22  # numbers, for the frequencies that are solved together

Volts = dict[int, Array]
"""By the node's number."""


def given_volts(netlist: Netlist, v: Any) -> Volts:
    """From None, a dictionary by node, or a list for the nodes n0, n1, ... of a built network."""
    unknowns = netlist.schematic.unknowns
    if v is not None and not isinstance(v, Mapping):
        v = as_float(v)
        if v.ndim != 1 or any((f"n{k}" in unknowns) != (k < len(v)) for k in range(len(v) + 1)):
            raise ValueError("a netlist's voltages are None, a dictionary by node, or a list for n0, n1, ...")
        v = {f"n{k}": volts for k, volts in enumerate(v if is_traced(v) else np.asarray(v))}
    volts = {unknown_named(name, unknowns): as_float(value) for name, value in (v or {}).items()}
    if any(value.ndim or not k or netlist.layout.is_current[k] for k, value in volts.items()):
        raise ValueError("give one voltage each, to nodes other than ground; use jax.vmap for a batch")
    require(volts, np.isfinite, "voltages must be finite")
    return volts


def _forced(layout: Layout, values: Array, cards: dict[int, Product], given: Volts) -> Forced:
    volts = jnp.zeros(layout.size).at[np.array([*cards], int)].set(evaluated(cards.values(), values))
    volts = volts.at[np.array([*given], int)].set(jnp.array([*given.values()], float))
    return Forced(np.isin(layout.nodes, [*cards, *given]), volts[layout.nodes])


def _dc(netlist: Netlist, guesses: Volts, time: Array | None) -> tuple[Equations, Moment, Root]:
    layout, (values, physical) = netlist.layout, netlist.exact()
    duration = layout.schematic.tran.stop or (1.0 if time is None else positive_or(time, 1))
    equations, moment = Equations.of(layout, values), Sources.of(layout, values, duration).steady(time)
    root = solve_dc(equations, moment, _forced(layout, values, layout.schematic.nodeset, guesses))
    return equations, moment, root._replace(ok=root.ok & physical)


def operating_point(netlist: Netlist, v: Any, time: Any) -> Signals:
    return _signals(_bias, netlist.checked(), given_volts(netlist, v), jax.tree.map(as_float, time))


def frequency_response(netlist: Netlist, v: Any, hertz: Array, into: Any, time: Any) -> Signals:
    node = None if into is None else unknown_named(into, netlist.schematic.unknowns)
    if node is None and not any(source.magnitude.scale for source in netlist.schematic.sources):
        raise ValueError("no source has an AC value: give one AC 1, or name a node for a test current, into=")
    guesses, time = given_volts(netlist.checked(), v), jax.tree.map(as_float, time)
    return _signals(_response, netlist, guesses, time, hertz, node)


@jit
def _signals(analysis: Any, netlist: Netlist, *args: Any) -> Signals:
    """`analysis` returns the unknowns, whether it succeeded, and a transient's steps and result."""
    x, ok, *ending = in_double(analysis, netlist, *args)
    return Signals(nan_unless(ok, x), Columns(netlist.cards), ok, None, *ending)


def _bias(netlist: Netlist, guesses: Volts, time: Array | None) -> tuple[Array, Array]:
    return _dc(netlist, guesses, time)[2][:2]


def _response(netlist: Netlist, guesses: Volts, time: Any, hertz: Array, into: int | None) -> tuple:
    equations, moment, root = _dc(netlist, guesses, time)
    layout, zeros = netlist.layout, jnp.zeros(netlist.layout.size, complex)
    drive = phasors(layout, netlist.exact()[0]) if into is None else zeros.at[into].set(-1)

    def partials_at(alpha: Array) -> Array:
        own = moment.stepping(alpha, differences(root.x, layout.states))
        return equations.partials(equations.companions(equations.controls(root.x), own), own)

    g, c = jax.jvp(partials_at, (0.0,), (1.0,))  # they are linear in alpha, which for a phasor is j ω

    def at(hertz: Array) -> tuple[Array, Array]:
        partials = g + 1j * math.tau * hertz * c
        residual = functools.partial(equations.small_signal, partials=partials, drive=drive)

        def refined(_: Any, last: tuple[Array, Array]) -> tuple[Array, Array]:
            step = equations.solve(partials, None, jax.lax.stop_gradient(residual(last[0])))
            return last[0] - step, step

        x, step = jax.lax.fori_loop(0, 3, refined, (zeros, zeros))
        return equations.implicit(residual, x, partials), jnp.abs(step).max() <= 1e-6 * jnp.abs(x).max()

    x, ok = in_blocks(jax.vmap(at), hertz, max(1, _BLOCK // layout.elimination.slots))
    return x, root.ok & ok.all()


class _Options(NamedTuple):
    """Those of `simulate`. Times come `with_rounding`, or one could slip onto an edge that begins there."""

    duration: tuple[Array, Array]
    save: tuple[Array, Array] | int | None
    kept: tuple[int, ...] | None
    tolerance: Array
    longest_step: Array | None
    adjoint: diffrax.AbstractAdjoint | None
    max_steps: int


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
    if duration is None and not (duration := schematic.tran.stop):
        raise ValueError("give a duration, since the netlist has no .tran card")
    times = saved_times(save, positive(duration, "duration"))
    require(tolerance, lambda share: (share > 0) & (share < 1), "tolerance must lie between 0 and 1")
    nodes = [nodes] if isinstance(nodes, str) else nodes
    if save is not None:
        save = int(save) if isinstance(save, int | np.integer) else with_rounding(save)
    options = _Options(
        duration=with_rounding(duration),
        save=save,
        kept=None if nodes is None else (0, *(unknown_named(node, schematic.unknowns) for node in nodes)),
        tolerance=as_float(tolerance),
        longest_step=positive(longest_step, "longest_step"),
        adjoint=adjoint,
        max_steps=whole(max_steps, "max_steps", 1),
    )
    run = _signals(_transient, netlist, given_volts(netlist, v0), options)
    return run._replace(columns=Columns(netlist.cards, options.kept), times=times)


def _initial(equations: Equations, sources: Sources, values: Array, v0: Volts) -> Root:
    """The operating point with `.ic` forced; or with `uic`, the instant after every charge has been set."""
    layout, schematic = equations.layout, equations.layout.schematic
    ic, moment = _forced(layout, values, schematic.ic, v0), sources.steady(jnp.zeros(()))
    if not schematic.tran.uic:
        return solve_dc(equations, moment, _forced(layout, values, schematic.nodeset, {}), ic)
    terms, own = np.array([*schematic.charged], int), evaluated(schematic.charged.values(), values)
    coils = layout.is_current[unknowns := layout.states[0, terms]]
    x = jnp.zeros(layout.size).at[layout.nodes].set(ic.volts).at[unknowns[coils]].set(own[coils])
    alpha = 1 / (_INSTANT * jax.lax.stop_gradient(sources.clock.duration))
    return solve_dc(equations, moment.stepping(alpha, differences(x, layout.states).at[terms].set(own)), ic)


def _transient(netlist: Netlist, v0: Volts, options: _Options) -> tuple:
    layout, (values, physical) = netlist.layout, netlist.exact()
    duration, save = jnp.add(*options.duration), options.save
    times = jnp.add(*save) if isinstance(save, tuple) else saved_times(save, duration)
    equations, sources = Equations.of(layout, values), Sources.of(layout, values, duration)
    start = _initial(equations, sources, values, v0)
    limits = [duration / _FEWEST_STEPS, *(wave.longest_step for wave in sources.waves)]
    if options.longest_step is not None:
        limits.append(options.longest_step)
    if layout.schematic.uses_time:  # nothing else tells how quickly a formula changes
        limits.append(layout.schematic.tran.longest or jnp.inf)
    longest, began = functools.reduce(jnp.minimum, limits), start.ok & physical
    run = Transient(equations, sources, start.x, options.tolerance, longest, options.kept)
    end = dynamics.integrate(
        _no_field,
        run.saved(start.x),
        jnp.where(began, duration, -1),
        run,
        solver=Gear(),
        controller=Steps(),
        time_unit=duration,
        times=times,
        probe=False,
        adjoint=options.adjoint,
        max_steps=options.max_steps,
    )
    result = diffrax.RESULTS.where(began, end.result, diffrax.RESULTS.nonlinear_divergence)
    return end.state if times is None else end.saved, end.ok, end.steps, result


def _no_field(t: Any, x: Array, run: Transient) -> Array:
    """`Gear` reads none."""
    return x
