"""Netlists beside ngspice, on one core.

python benchmarks/hardware_netlists.py [board] [chips] [vendors] [cmos] [xor] [generated] [constants]

ngspice's time is that of its analysis alone, at the fastest of its settings whose points are accurate enough.
Errors are against ngspice at tight tolerances. "generated" compiles 500 circuits, and takes over an hour;
--seeds FIRST END runs some of them.
"""

import argparse
import contextlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

import jax
import numpy as np
from _common import DATA, describe_machine, print_header, print_row, timed
from _netlists import BENCH_SECONDS, BENCHES, INVERTERS, RANDOM_SECONDS, bench, random_circuit

from jaxneuro import dynamics, hardware, io, memory
from jaxneuro.hardware._nodal import _gear

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("circuits/letter_memory", "examples")]

WITHIN, CHIPS, POINTS = 5e-3, 256, 201
VENDORS = {
    "LM741.MOD": "LM741/NS",
    "Lm358.mod": "LM358/NS",
    "OP275.sub": "OP275",
    "OPA197.sub": "OPA197",
    "OPA227.MOD": "OPA227",
    "Op07.mod": "OP07",
    "TS921.mod": "TS921",
    "tl072.mod": "TL072",
}


def model(file: str) -> str:
    return hardware.read_subcircuits(DATA / "spice" / file)


def with_options(text: str, options: str) -> str:
    return text.replace("\n.end\n", f"\n.options {options}\n.end\n")


def reference(
    netlist: hardware.Netlist, v0: Any, duration: float, points: int = 20_000
) -> hardware.Waveforms:
    """At the tightest tolerance that ngspice can meet. Its last point may be wrong, so it runs on."""
    for steps, tolerance, options in itertools.product(
        [points, 2000],
        [1e-6, 1e-5, 1e-4, 1e-3],
        ["method=trap", "method=gear", "abstol=1e-10", "method=gear abstol=1e-10"],
    ):
        text = hardware.to_spice(netlist, v0, 1.01 * duration, points=steps, tolerance=tolerance)
        try:
            return hardware.run_spice(
                with_options(text, options), seconds=2 + steps * netlist.layout.size / 1e6
            )
        except hardware.SpiceError as error:
            failure = error
    raise failure


def analysis_seconds(text: str, repeats: int = 5) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.cir").write_text(text)
        script = "source a.cir\nrun\nrusage all\n" * repeats + "quit\n"
        log = subprocess.run(
            ["ngspice", "-n", "-p"], input=script, cwd=folder, capture_output=True, text=True
        )
    return float(
        np.mean(sorted(map(float, re.findall(r"Total analysis time.*= *([\d.e-]+)", log.stdout)))[:3])
    )


def fastest_ngspice(netlist: hardware.Netlist, v0: Any, duration: float, nodes: list[str], true: Any) -> list:
    """Its seconds, its error and its settings."""
    found = []
    for tolerance, method, points in itertools.product(
        [1e-2, 1e-3, 1e-4, 1e-5], ["trap", "gear"], [10, 50, 200, 1000]
    ):
        text = hardware.to_spice(netlist, v0, duration, points=points, tolerance=tolerance)
        text = with_options(
            re.sub(r"\.print.*(\n\+.*)*", f".save {' '.join(nodes)}", text), f"method={method} abstol=1e-10"
        )
        try:
            run = hardware.run_spice(text, seconds=20)
        except hardware.SpiceError:
            continue
        if (error := np.abs(run.voltage(nodes) - true.at(run.times).voltage(nodes)).max()) <= WITHIN:
            found.append([analysis_seconds(text), error, f"{method}, reltol {tolerance:g}, {points} points"])
    return min(found)


def race(
    name: str, netlist: hardware.Netlist, v0: Any, duration: float, nodes: list[str], chips: int
) -> None:
    true, times = reference(netlist, v0, duration), np.linspace(0, duration, POINTS)
    seconds, error, settings = fastest_ngspice(netlist, v0, duration, nodes, true)
    print(
        f"\n{name}: {netlist.layout.size - 1:,} unknowns. "
        f"ngspice: {1e3 * seconds:.1f} ms, {1e3 * error:.2f} mV ({settings})"
    )
    print_header(["tolerance", "steps", "error, mV", "ms a run", "times as fast", "compiling, s"])
    many = hardware.sample(jax.random.key(0), netlist, lambda key, c: hardware.tolerance(key, c, 0.05), chips)
    for options in {}, {"tolerance": 1e-3}, {"tolerance": 3e-3}, {"tolerance": 1e-2}:

        def run(chip: hardware.Netlist, options: dict = options) -> hardware.Signals:
            return hardware.simulate(chip, v0, duration, save=times, nodes=nodes, **options)

        jax.clear_caches()
        batch = jax.jit(jax.vmap(run))
        timing = timed((lambda: run(netlist)) if chips == 1 else lambda batch=batch: batch(many), 7)
        assert timing.result.ok.all()
        error, each = (
            np.abs(run(netlist).voltage(nodes) - true.at(times).voltage(nodes)).max(),
            timing.seconds / chips,
        )
        print_row(
            [
                str(options.get("tolerance", "default")),
                int(timing.result.steps.max()),
                float(1e3 * error),
                1e3 * each,
                seconds / each,
                timing.compiling,
            ]
        )


def letter_board() -> tuple[hardware.Netlist, Any, float, list[str]]:
    import design

    board = design.board()
    netlist = hardware.to_netlist(board.circuit, op_amp=model("tl072.mod"))
    return netlist, board.v0, board.duration, [f"n{k}" for k in range(25)]


def board() -> None:
    import design

    netlist, v0, duration, nodes = letter_board()
    race("The letter memory on 50 TL072", netlist, v0, duration, nodes, 1)

    def score(netlist: hardware.Netlist, **options: float) -> jax.Array:
        run = hardware.simulate(netlist, v0, duration, save=POINTS, nodes=nodes, **options)
        return (run.voltage(nodes) ** 2).mean()

    once, both = jax.jit(score), jax.jit(jax.value_and_grad(score))
    run, gradient = timed(lambda: once(netlist), 7), timed(lambda: both(netlist), 7)
    slopes, values = np.asarray(gradient.result[1].values, float), np.asarray(netlist.values, float)
    weighty = np.flatnonzero(np.abs(slopes * values) > 1e-4 * np.abs(slopes * values).max())
    errors = []
    with jax.enable_x64():
        exact = hardware.to_netlist(design.board().circuit, op_amp=model("tl072.mod"))
        for k in np.random.default_rng(0).choice(weighty, 40, replace=False):
            ends = [exact.with_values({netlist.names[k]: values[k] * (1 + way * 1e-3)}) for way in (1, -1)]
            up, down = (score(end, tolerance=1e-8) for end in ends)
            errors.append(abs(slopes[k] * 2e-3 * values[k] / (up - down) - 1))
    print(
        f"\nWith its gradient by all {len(values):,} values: {1e3 * gradient.seconds:.1f} ms, "
        f"{gradient.seconds / run.seconds:.2f} times a run, after {gradient.compiling:.1f} s. "
        f"Of {len(weighty):,} that "
        f"matter, 40 are within {max(errors):.2%} of finite differences (median {np.median(errors):.3%})."
    )


def flip_flop() -> tuple[hardware.Netlist, Any, float, list[str]]:
    net = dynamics.Network([[0, -1], [-1, 0]], gain=3.0)
    circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e5), time_constant=1e-5)
    board = hardware.op_amp(circuit, 3e6, slew=13e6, headroom=1.5)
    return hardware.to_netlist(board, op_amp=model("tl072.mod")), [0.05, 0.0], 1e-4, ["n0", "n1"]


def chips() -> None:
    race(f"{CHIPS} flip-flops of 4 TL072, with 5% parts", *flip_flop(), CHIPS)


def apart(run: hardware.Signals, spice: hardware.Waveforms, nodes: list[str]) -> float:
    """The largest difference, over that node's swing, or 1% of its peak plus 1 mV if that is more."""
    true = spice.at(run.times).voltage(nodes)
    sizes = np.maximum(np.ptp(true, axis=0), 0.01 * np.abs(true).max(axis=0) + 1e-3)
    return float(np.max(np.abs(run.voltage(nodes) - true) / sizes))


def vendors() -> None:
    print_header(["% from ngspice (steps)", *BENCHES])
    for file, name in VENDORS.items():
        own: dict[str, Any] = {"pins": "n p out vp vn", "supply": 5.0} if name == "TS921" else {}
        cells = []
        for kind in BENCHES:
            netlist = hardware.parse_netlist(bench(kind, model(file), name, **own))
            run = hardware.simulate(netlist, None, BENCH_SECONDS, save=1000)
            try:
                cell = f"{100 * apart(run, reference(netlist, None, BENCH_SECONDS, 100_000), ['out']):.3f}"
            except hardware.SpiceError:
                cell = "ngspice fails"
            cells.append(
                f"{cell if run.ok else 'FAILS' if 'ngspice' not in cell else 'both fail'} ({run.steps:,})"
            )
        print_row([name, *cells])


def cmos() -> None:
    rng, nodes, duration = np.random.default_rng(0), [f"n{k}" for k in range(16)], 2e-5
    net = memory.to_network(memory.store(rng.choice([-1, 1], (3, 16))), gain=20.0)
    circuit = hardware.build(net, supply=2.5, resistance=(2e4, 1e6), time_constant=1e-6)
    netlist, starts = hardware.to_netlist(circuit, amplifier=INVERTERS), rng.uniform(-0.5, 0.5, (20, 16))
    runs = jax.vmap(lambda v0: hardware.simulate(netlist, v0, duration, save=POINTS).voltage(nodes))(starts)
    times = np.linspace(0, duration, POINTS)
    theirs = np.array([reference(netlist, v0, duration).at(times).voltage(nodes) for v0 in starts])
    same, states = np.abs(runs - theirs)[:, -1].max(axis=1) < 0.01, len(np.unique(theirs[:, -1] > 0, axis=0))
    print(
        f"\n16 CMOS neurons end within 10 mV of ngspice from {same.sum()} of 20 starts, "
        f"in {states} different states, "
        f"and are within {1e3 * np.abs(runs - theirs).max():.1f} mV on the way."
    )


def xor() -> None:
    import netlist_xor

    netlist = io.read_netlist(DATA / "spice" / "xor_network.cir")
    print_header(
        ["xor_network.cir, ten random starts", "ngspice confirms XOR", "seconds each", "compiling, s"]
    )
    for method in netlist_xor.METHODS:
        runs = [timed(lambda: netlist_xor.train(jax.random.key(k), netlist, method), 1) for k in range(10)]  # noqa: B023
        right = sum(netlist_xor.is_xor(netlist_xor.in_ngspice(run.result)) for run in runs)
        print_row([method, right, runs[-1].seconds, runs[0].compiling])


def verdict(seed: int) -> str:
    netlist = hardware.parse_netlist(random_circuit(seed))
    nodes = [node for node in netlist.nodes if re.fullmatch(r"a\d+|in", node)]
    run = hardware.simulate(netlist, None, RANDOM_SECONDS, save=211)
    try:
        spice = reference(netlist, None, RANDOM_SECONDS)
    except hardware.SpiceError:
        return "only ngspice fails" if run.ok else "both fail"
    if not run.ok:
        return "fails visibly, where ngspice converges"
    if apart(run, spice, nodes) <= 0.01:
        return "within 1%"
    # Either is right, if the circuit has several operating points. So ngspice is given ours as its guess.
    ours = {node: run.voltage(node)[0] for node in netlist.nodes if "#" not in node}
    guess = "".join(f"\n.nodeset v({node})={volts}" for node, volts in ours.items())
    guided = hardware.parse_netlist(random_circuit(seed).replace("\n.end\n", f"{guess}\n.end\n"))
    if apart(run, reference(guided, None, RANDOM_SECONDS), nodes) <= 0.01:
        return "within 1%, once ngspice is guided to the same operating point"
    damped = hardware.parse_netlist(with_options(random_circuit(seed), "method=gear"))
    with contextlib.suppress(hardware.SpiceError):
        text = hardware.to_spice(damped, None, 1.01 * RANDOM_SECONDS, points=20_000, tolerance=1e-4)
        if apart(run, hardware.run_spice(text, seconds=20), nodes) <= 0.01:
            return "within 1%, once ngspice takes Gear's steps, which do not ring"
    if apart(run, reference(guided, None, RANDOM_SECONDS, 400_000), nodes) <= 0.01:
        return "within 1%, once ngspice takes 20 times the steps"
    return "disagrees"


def generated(seeds: range = range(500)) -> None:
    jax.config.update("jax_disable_most_optimizations", True)  # each is run once
    counts: Counter[str] = Counter()
    for seed in seeds:
        counts[found := verdict(seed)] += 1
        print(seed, found, file=sys.stderr, flush=True)
        jax.clear_caches()
    print_header([f"{len(seeds)} generated circuits", "count"])
    for row in counts.most_common():
        print_row(row)


def constants(seeds: range = range(1000, 1004)) -> None:
    """Gear's constants beside their neighbours, on generated circuits, against runs 100 times as tight."""
    jax.config.update("jax_disable_most_optimizations", True)
    netlists = [hardware.parse_netlist(random_circuit(seed)) for seed in seeds]
    exact = [hardware.simulate(own, None, RANDOM_SECONDS, save=211, tolerance=1e-5) for own in netlists]
    source = {name: getattr(_gear, name) for name in ("_AIM", "_ACCURACY", "_OF_LEVEL")}
    print_header(["change", "failed", "steps", "median error, % of the largest voltage", "worst"])
    for change in [{}, *({name: value * k} for name, value in source.items() for k in (0.5, 2))]:
        jax.clear_caches()
        with mock.patch.multiple(_gear, **source | change):
            runs = [hardware.simulate(own, None, RANDOM_SECONDS, save=211) for own in netlists]
        volts = [
            [run.voltage(own.outer_nodes) for run in pair]
            for own, *pair in zip(netlists, runs, exact, strict=True)
        ]
        errors = [100 * float(abs(ours - best).max() / abs(best).max()) for ours, best in volts]
        failed, steps = sum(not run.ok for run in runs), sum(int(run.steps) for run in runs)
        print_row(
            [change or source, failed, steps, f"{np.nanmedian(errors):.3f}", f"{np.nanmax(errors):.3f}"]
        )


if __name__ == "__main__":
    parts: dict[str, Callable[..., None]] = {
        f.__name__: f for f in (board, chips, vendors, cmos, xor, generated, constants)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 500))
    args = parser.parse_args()
    describe_machine()
    for part in args.parts or parts:
        parts[part](*[range(*args.seeds)] * (part == "generated"))
