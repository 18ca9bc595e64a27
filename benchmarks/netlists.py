"""Netlists beside ngspice: speed, gradients, cold starts and agreement."""

import contextlib
import functools
import re
import runpy
import time
from collections import Counter
from typing import Any

import jax
import numpy as np

from benchmarks.harness import (
    DATA,
    ROOT,
    Table,
    apart,
    cold_command,
    on_one_core,
    processes,
    selected,
    side_by_side,
    timed,
)
from benchmarks.peers.netlists import Transient, fastest, reference, with_cards
from benchmarks.problems.netlists import (
    BENCH_SECONDS,
    BENCHES,
    INVERTERS,
    RANDOM_SECONDS,
    bench,
    random_circuit,
)
from jaxneuro import dynamics, hardware, io, memory

_AMPLIFIER = ROOT / "examples" / "amplifier.cir"
_POINTS, _CHECKED = 201, 20
_VENDORS = {
    "LM741/NS": "LM741.MOD",
    "LM358/NS": "Lm358.mod",
    "OP275": "OP275.sub",
    "OPA197": "OPA197.sub",
    "OPA227": "OPA227.MOD",
    "OP07": "Op07.mod",
    "TL072": "tl072.mod",
    "TS921": "TS921.mod",
}


def _model(name: str) -> str:
    return hardware.read_subcircuits(DATA / "spice" / _VENDORS[name])


def _letter_memory() -> Transient:
    board = runpy.run_path(str(ROOT / "circuits" / "letter_memory" / "design.py"))["board"]()
    netlist = hardware.to_netlist(board.circuit, op_amp=_model("TL072"))
    return Transient(netlist, board.v0, board.duration, [f"n{k}" for k in range(25)])


def _flip_flop() -> Transient:
    net = dynamics.Network([[0, -1], [-1, 0]], gain=3.0)
    circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e5), time_constant=1e-5)
    board = hardware.op_amp(circuit, 3e6, slew=13e6, headroom=1.5)
    return Transient(hardware.to_netlist(board, op_amp=_model("TL072")), [0.05, 0.0], 1e-4, ["n0", "n1"])


def _amplifier() -> Transient:
    return Transient(io.read_netlist(_AMPLIFIER), None, 5e-4, ["out"])


def _volts(case: Transient, netlist: hardware.Netlist, tolerance: Any = 1e-4) -> jax.Array:
    run = hardware.simulate(netlist, *case[1:3], save=_POINTS, nodes=case.nodes, tolerance=tolerance)
    return run.voltage(case.nodes)


def speed() -> Table:
    on_one_core()
    cases = {
        "a letter memory of 50 TL072": (_letter_memory, 1),
        "each of 256 flip-flops of 4 TL072": (_flip_flop, 256),
        "one transistor": (_amplifier, 1),
    }
    for name in selected(cases):
        case, chips = cases[name][0](), cases[name][1]
        true = reference(case)
        seconds, error = fastest(case, true)
        wanted = true.at(np.linspace(0, case.duration, _POINTS)).voltage(case.nodes)
        run = one = jax.jit(functools.partial(_volts, case))
        netlist = case.netlist
        if chips > 1:
            process = functools.partial(hardware.tolerance, limit=0.05)
            run, netlist = (
                jax.jit(jax.vmap(one, (0, None))),
                hardware.sample(jax.random.key(0), netlist, process, chips),
            )
        for tolerance in 1e-4, 1e-3, 1e-2:
            ours = timed(functools.partial(run, netlist, tolerance), 5)
            assert np.isfinite(ours.result).all()
            yield {
                "transient": name,
                "unknowns": case.netlist.layout.size - 1,
                "`tolerance`": f"{tolerance:g}",
                "ms": 1e3 * ours.seconds / chips,
                "error, mV": 1e3 * np.abs(one(case.netlist, tolerance) - wanted).max(),
                "ngspice, ms": 1e3 * seconds,
                "its error, mV": 1e3 * error,
                "times as fast": seconds * chips / ours.seconds,
                "compiling, s": ours.compiling if tolerance == 1e-4 else None,
            }


def gradient() -> Table:
    on_one_core()
    case = _letter_memory()
    netlist, (seconds, _) = case.netlist, fastest(case, reference(case))

    def loss(netlist: hardware.Netlist, tolerance: float = 1e-4) -> jax.Array:
        return (_volts(case, netlist, tolerance) ** 2).mean()

    once, both = jax.jit(loss), jax.jit(jax.value_and_grad(loss))
    run, ours = side_by_side(lambda: once(netlist), lambda: both(netlist), repeats=5)
    values = np.asarray(netlist.values, float)
    sensitivities = values * ours.result[1].values
    matter = np.flatnonzero(np.abs(sensitivities) > 1e-4 * np.abs(sensitivities).max())
    errors = []
    with jax.enable_x64():
        exact = _letter_memory().netlist
        for k in np.random.default_rng(0).choice(matter, _CHECKED, replace=False):
            up, down = (
                loss(exact.with_values({netlist.names[k]: values[k] * x}), 1e-8) for x in (1.001, 0.999)
            )
            errors.append(abs(float(sensitivities[k]) * 2e-3 / float(up - down) - 1))
    parts = netlist.matching("R*") + netlist.matching("C*")
    for name, count in (
        ("resistors and capacitors", len(parts)),
        ("all values, with the models'", len(values)),
    ):
        yield {
            "gradient by": name,
            "values": count,
            "ms": 1e3 * ours.seconds,
            "times one run": ours.seconds / run.seconds,
            "ngspice's differences, s": (count + 1) * seconds,
            "times as fast": (count + 1) * seconds / ours.seconds,
            "worst error, %": 100 * max(errors),
            "compiling, s": ours.compiling,
        }


def _first_call(analysis: str) -> tuple[float, float, float]:
    """The seconds to read the netlist, for the first analysis of it, and for a later one."""
    began = time.perf_counter()
    netlist, hertz = io.read_netlist(_AMPLIFIER), np.geomspace(1e2, 1e7, 51)
    reading = time.perf_counter() - began
    calls = {
        "op": lambda: hardware.operating_point(netlist),
        "ac": lambda: hardware.frequency_response(netlist, None, hertz),
        "tran": lambda: hardware.simulate(netlist, None, 5e-4, save=_POINTS),
    }
    timing = timed(lambda: calls[analysis]().voltage("out"), 20)
    return reading, timing.compiling + timing.seconds, timing.seconds


def cold() -> Table:
    netlist = io.read_netlist(_AMPLIFIER)
    texts = {
        "op": hardware.to_spice(netlist),
        "ac": hardware.analysis_to_spice(netlist, None, "ac", hertz=(1e2, 1e7)),
        "tran": hardware.to_spice(netlist, None, 5e-4, points=_POINTS),
    }
    flags = {"op": [], "tran": ["--duration", 5e-4]}
    for analysis in selected(texts):
        reading, first, later = apart(_first_call, analysis)
        spice = timed(functools.partial(hardware.run_spice, texts[analysis]), 10).seconds
        command = cold_command("spice", _AMPLIFIER, *flags[analysis]).seconds if analysis in flags else None
        yield {
            "analysis": f"`.{analysis}`",
            "reading, ms": 1e3 * reading,
            "first call, s": first,
            "later calls, ms": 1e3 * later,
            "`run_spice`, ms": 1e3 * spice,
            "later calls, times as fast": spice / later,
            "`jaxneuro spice`, cold, s": command,
        }


def _difference(run: hardware.Signals, spice: hardware.Waveforms, nodes: list[str]) -> float:
    """The largest, over that node's swing, or over 1% of its peak plus 1 mV if that is more."""
    true = spice.at(run.times).voltage(nodes)
    sizes = np.maximum(np.ptp(true, axis=0), 0.01 * np.abs(true).max(axis=0) + 1e-3)
    return float(np.max(np.abs(run.voltage(nodes) - true) / sizes))


def vendors() -> Table:
    def percent(kind: str, name: str) -> float | str:
        wiring: Any = {"pins": "n p out vp vn", "supply": 5.0} if name == "TS921" else {}
        netlist = hardware.parse_netlist(bench(kind, _model(name), name, **wiring))
        run = hardware.simulate(netlist, None, BENCH_SECONDS, save=1000)
        try:
            spice = reference(Transient(netlist, None, BENCH_SECONDS, ["out"]), 100_000)
        except hardware.SpiceError:
            return "only ngspice fails" if run.ok else "both fail"
        return 100 * _difference(run, spice, ["out"]) if run.ok else "fails, visibly"

    for name in selected(_VENDORS):
        yield {"% of the output's swing from ngspice": name} | {kind: percent(kind, name) for kind in BENCHES}


def cmos() -> Table:
    rng, nodes, duration = np.random.default_rng(0), [f"n{k}" for k in range(16)], 2e-5
    net = memory.to_network(memory.store(rng.choice([-1, 1], (3, 16))), gain=20.0)
    circuit = hardware.build(net, supply=2.5, resistance=(2e4, 1e6), time_constant=1e-6)
    netlist, starts = hardware.to_netlist(circuit, amplifier=INVERTERS), rng.uniform(-0.5, 0.5, (20, 16))
    ours = jax.vmap(lambda v0: _volts(Transient(netlist, v0, duration, nodes), netlist))(starts)
    times = np.linspace(0, duration, _POINTS)
    theirs = np.array(
        [reference(Transient(netlist, v0, duration, nodes)).at(times).voltage(nodes) for v0 in starts]
    )
    yield {
        "starts": len(starts),
        "end within 10 mV of ngspice": int((np.abs(ours - theirs)[:, -1].max(axis=1) < 0.01).sum()),
        "different final states": len(np.unique(theirs[:, -1] > 0, axis=0)),
        "largest difference on the way, mV": 1e3 * np.abs(ours - theirs).max(),
    }


def xor() -> Table:
    example = runpy.run_path(str(ROOT / "examples" / "netlist_xor.py"))
    netlist = io.read_netlist(DATA / "spice" / "xor_network.cir")
    for method in selected(example["METHODS"]):
        train = functools.partial(example["train"], netlist=netlist, method=method)
        runs = [timed(functools.partial(train, jax.random.key(seed)), 1) for seed in range(10)]
        yield {
            "trained by": method,
            "runs of 10 that ngspice confirms": sum(
                example["is_xor"](example["in_ngspice"](r.result)) for r in runs
            ),
            "s each": np.median([run.seconds for run in runs]),
            "compiling, s": runs[0].compiling,
        }


def _verdict(seed: int) -> str:
    def case(cards: str) -> Transient:
        netlist = hardware.parse_netlist(with_cards(random_circuit(seed), cards))
        nodes = [node for node in netlist.nodes if re.fullmatch(r"a\d+|in", node)]
        return Transient(netlist, None, RANDOM_SECONDS, nodes)

    def agrees(spice: hardware.Waveforms) -> bool:
        return _difference(run, spice, plain.nodes) <= 0.01

    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", True)  # each is run once
    plain = case("")
    run = hardware.simulate(*plain[:3], save=211)
    try:
        spice = reference(plain)
    except hardware.SpiceError:
        return "only ngspice fails" if run.ok else "both fail"
    if not run.ok:
        return "fails visibly, where ngspice converges"
    if agrees(spice):
        return "within 1% of each node's swing from ngspice"
    # Either is right, if the circuit has several operating points. So ngspice is given ours as its guess.
    nodes = [node for node in plain.netlist.nodes if "#" not in node]
    guided = case("\n".join(f".nodeset v({node})={run.voltage(node)[0]}" for node in nodes))
    if agrees(reference(guided)):
        return "the same, once ngspice is guided to our operating point"
    damped, finer = (
        case(".options method=gear").netlist,
        "the same, once ngspice takes Gear's steps or shorter ones",
    )
    with contextlib.suppress(hardware.SpiceError):
        text = hardware.to_spice(damped, None, 1.01 * RANDOM_SECONDS, points=20_000, tolerance=1e-4)
        if agrees(hardware.run_spice(text, seconds=20)):
            return finer
    return finer if agrees(reference(guided, 400_000)) else "disagrees"


def generated() -> Table:
    seeds, counts = selected(map(str, range(500))), Counter[str]()
    with processes() as pool:
        for seed, verdict in zip(seeds, pool.map(_verdict, map(int, seeds)), strict=True):
            counts[verdict] += 1
            print(seed, verdict, flush=True)
    for verdict, count in counts.most_common():
        yield {"generated circuits": verdict, "count": count}
