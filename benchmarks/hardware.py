"""Models on crossbars, and built circuits beside ngspice and badcrossbar."""

import functools
import logging
import re
import resource
import runpy
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from sklearn.datasets import load_digits

from benchmarks.harness import CORES, ROOT, Table, on_one_core, selected, side_by_side, timed
from benchmarks.peers.netlists import Transient, fastest
from benchmarks.problems.hardware import DURATION, dense_circuit, imperfect, sparse_circuit
from jaxneuro import dynamics, feedforward, hardware, layered

_CIRCUITS = ROOT / "circuits"
_SPLITS, _TRAINING_ROWS, _CHIPS = range(3), 1300, 100
_QUICK: dict[str, Any] = {"points": 100, "tolerance": 1e-3}
_five_percent = Partial(hardware.mismatch, sigma=0.05)


def _design(name: str) -> dict[str, Any]:
    return runpy.run_path(str(_CIRCUITS / name / "design.py"))


def _final_voltages(netlists: Iterable[str]) -> np.ndarray:
    with ThreadPoolExecutor(CORES) as pool:
        return np.array([run.trajectory[-1] for run in pool.map(hardware.run_spice, netlists)])


@functools.cache
def _fitted_to_digits(package: Any, split: int) -> tuple[Any, tuple, tuple]:
    """A model, the rows on which it was trained, and the others."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(split).permutation(len(x))
    train, test = ((x[rows], y[rows]) for rows in np.split(order, [_TRAINING_ROWS]))
    return package.fit(jax.random.key(split), *train).model, train, test


def _percent_right(chip: hardware.Circuit, x: Any, y: Any) -> jax.Array:
    return 100 * (hardware.infer(chip, x).argmax(axis=1) == y).mean()


def _scores(model: Any, test: tuple, built: Any, trained: Any) -> list[Any]:
    return [100 * np.mean(model.predict(test[0]) == test[1]), built, trained]


def _means(scores: list) -> dict[str, float]:
    return dict(zip(("software", "as built", "trained"), np.mean(scores, axis=0), strict=True))


def _coarse(levels: int, on_off: float, sigma: float, key: jax.Array, design: hardware.Circuit) -> Any:
    return hardware.mismatch(key, hardware.memristors(design, levels, on_off), sigma)


def trained() -> Table:
    cases = {
        "4 levels, 10% mismatch": (4, np.inf, 0.1),
        "the same, with an on/off ratio of 10": (4, 10.0, 0.1),
        "2 levels, 20% mismatch": (2, np.inf, 0.2),
    }
    for name in selected(cases):
        process, on_off, scores = Partial(_coarse, *cases[name]), cases[name][1], []
        ohms = (1e5, 1e5 * on_off) if np.isfinite(on_off) else None
        for split in _SPLITS:
            model, train, test = _fitted_to_digits(feedforward, split)
            own, unseen = jax.random.split(jax.random.key(split))
            design = hardware.build(model, bits=(5, 8), resistance=ohms)
            designs = design, hardware.train(own, design, process, *train).circuit
            chips = [hardware.sample(unseen, each, process, _CHIPS) for each in designs]
            right = [jax.vmap(_percent_right, (0, None, None))(each, *test).mean() for each in chips]
            scores.append(_scores(model, test, *right))
        yield {"`train`, % right": name} | _means(scores)


def _same_class_in_ngspice(chip: hardware.Circuit, x: np.ndarray, hold: float = 3e-6) -> int:
    shown, times = hardware.present(chip, x, hold=hold), hold * np.arange(1, len(x) + 1)
    spice = hardware.run_spice(hardware.to_spice(shown, np.zeros(chip.size), times[-1], **_QUICK))
    theirs = hardware.read_out(chip, spice.at(times).outputs)
    return int((theirs.argmax(axis=1) == hardware.infer(chip, x).argmax(axis=1)).sum())


def in_place() -> Table:
    cases = {"10% mismatch": 0.1, "30% mismatch": 0.3}
    for name in selected(cases):
        scores = []
        for split in _SPLITS:
            model, train, test = _fitted_to_digits(layered, split)
            own, its = jax.random.split(jax.random.key(split))
            design = hardware.build(model, bits=(5, 8))
            chip = Partial(hardware.mismatch, its, sigma=cases[name])
            tuned = chip(hardware.train_in_place(own, design, chip, *train).circuit)
            scores.append(_scores(model, test, *(_percent_right(c, *test) for c in (chip(design), tuned))))
        same = _same_class_in_ngspice(tuned, test[0][:50])
        yield {"`train_in_place`, % right": name} | _means(scores) | {"same class in ngspice, of 50": same}


def inference() -> Table:
    key, cases = jax.random.key(0), {"64:128:10": 500, "784:512:10": 10_000}
    for name in selected(cases):
        inputs, hidden, _ = map(int, name.split(":"))
        x = np.random.default_rng(0).normal(size=(cases[name], inputs)).astype(np.float32)
        for package in feedforward, layered:
            model = package.fit(key, x[:500], x[:500, :10].argmax(axis=1), hidden=(hidden,), epochs=5).model
            chip = hardware.mismatch(key, hardware.build(model, examples=x), 0.1)
            software, ours, wired = side_by_side(
                functools.partial(model.predict, x),
                functools.partial(hardware.infer, chip, x),
                functools.partial(hardware.infer, hardware.wire_resistance(chip, 1.0), x),
                repeats=5,
            )
            yield {
                "model": f"{package.__name__.partition('.')[2]}, {name}",
                "rows": len(x),
                "`predict`, ms": 1e3 * software.seconds,
                "`infer`, ms": 1e3 * ours.seconds,
                "compiling, s": ours.compiling,
                "with wire resistance, ms": 1e3 * wired.seconds,
                "compiling and solving the wires, s": wired.compiling,
            }


def speed() -> Table:
    on_one_core()

    def stiff() -> tuple:
        circuit, v0 = dense_circuit(25)
        return hardware.bandwidth(circuit.replace(capacitance=100 * circuit.capacitance), 1e7), v0, 1e-2, 1

    cases = {
        "100 neurons, fully connected": lambda: (*dense_circuit(100), DURATION, 1),
        "stiff: 25 nodes of 1 ms, amplifiers of 10 MHz": stiff,
        "each of 1,000 letter memories, by `monte_carlo`": lambda: (
            *_design("letter_memory")["bench"]()[1:4],
            1000,
        ),
    }
    for name in selected(cases):
        circuit, v0, duration, chips = cases[name]()
        true = hardware.run_spice(hardware.to_spice(circuit, v0, 1.01 * duration, points=2000))
        seconds, error = fastest(Transient(circuit, v0, duration, [f"n{k}" for k in range(len(v0))]), true)
        call = run = functools.partial(hardware.simulate, circuit, v0, duration, save=200)
        if chips > 1:
            bench = circuit, _five_percent, _design("letter_memory")["recalls"]
            call = functools.partial(hardware.monte_carlo, jax.random.key(0), *bench, chips=chips)
        ours, waveforms = timed(call, 20), run()
        yield {
            "transient": name,
            "ms": 1e3 * ours.seconds / chips,
            "error, mV": 1e3 * np.abs(waveforms.trajectory - true.at(waveforms.times).trajectory).max(),
            "ngspice, ms": 1e3 * seconds,
            "its error, mV": 1e3 * error,
            "times as fast": seconds * chips / ours.seconds,
            "compiling, s": ours.compiling,
        }


def _difference(circuit: hardware.Circuit, v0: np.ndarray, spice: hardware.Waveforms) -> float:
    """The largest, in volts, at any of ngspice's own times."""
    times = np.pad(spice.times, (0, -len(spice.times) % 4096), "edge")  # one shape compiles once
    ours = hardware.simulate(circuit, v0, DURATION, save=times).trajectory[: len(spice.times)]
    return float(np.abs(ours - spice.trajectory).max())


def agreement() -> Table:
    cases = {"100 neurons, ideal": (100, False), "16 neurons, with each of twelve imperfections": (16, True)}
    for name in selected(cases):
        (ideal, v0), flawed = dense_circuit(cases[name][0]), cases[name][1]
        circuits = list(imperfect(ideal)) if flawed else [ideal]
        runs = [hardware.run_spice(hardware.to_spice(circuit, v0, DURATION)) for circuit in circuits]
        volts = np.array([_difference(c, v0, run) for c, run in zip(circuits, runs, strict=True)])
        yield {
            "transients": name,
            "largest difference, mV": 1e3 * volts.max(),
            "% of the peak": 100 * (volts / [np.abs(run.trajectory).max() for run in runs]).max(),
            "least effect of an imperfection, mV": (
                1e3 * min(_difference(ideal, v0, run) for run in runs) if flawed else None
            ),
        }


def analyses() -> Table:
    bench, (circuit, _), rest = runpy.run_path(str(_CIRCUITS / "_bench.py")), dense_circuit(16), np.zeros(16)
    circuit = circuit.replace(gain=circuit.gain / 6)  # so that no amplifier saturates
    board = functools.partial(hardware.op_amp, circuit, **bench["DATA_SHEET"])
    cases = {
        "one pole, wire resistance": (hardware.wire_resistance(hardware.bandwidth(circuit, 1e5), 20.0), None),
        "op-amps from a data sheet": (board(noise=18e-9), None),
        "op-amps, with `opamp.lib` in ngspice": (board(), bench["MODEL"].read_text("utf-8")),
    }
    for name in selected(cases):
        c, options = cases[name][0], {"hertz": (10, 1e6), "into": 0, "op_amp": cases[name][1]}
        op, ac, noise = (
            hardware.run_spice(hardware.analysis_to_spice(c, rest, kind, **options))
            for kind in ("op", "ac", "noise")
        )
        gains = np.abs(hardware.frequency_response(c, rest, ac.hertz, into=0).v / ac.v)
        densities = hardware.noise_spectrum(c, rest, noise.hertz).v[:, 0] / noise.v
        yield {
            "largest difference": name,
            "`.op`, µV": 1e6 * np.abs(hardware.operating_point(c, rest).v - op.v).max(),
            "`.ac`, dB": np.abs(20 * np.log10(gains)).max(),
            "`.noise`, %": 100 * np.abs(densities - 1).max(),
        }


def boards() -> Table:
    cases = {
        "flip-flop": "flip_flop",
        "letter memory": "letter_memory",
        "triangular converter": "converter",
        "linear programme": "linear_program",
        "salesman of five cities": "salesman",
    }
    for name in selected(cases):
        board = _design(cases[name])["board"]()
        found = board.compare(hardware.run_spice(board.netlist()))
        yield {
            "board": name,
            "largest difference at rest, % of the supply": 100 * found.at_rest,
            "settling time, ms": 1e3 * found.settling_times[0],
            "in ngspice": 1e3 * found.settling_times[1],
        }


def board_yield() -> Table:
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/tutorial-circuit.md").read_text("utf-8"))
    page: dict[str, Any] = {"print": lambda *_, **__: None}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        exec("\n".join(block for block in blocks if "run_spice" not in block), page)
    chips = jax.device_get(hardware.sample(jax.random.key(3), page["second"], page["assemble"], _CHIPS))
    ours = np.asarray(jax.jit(jax.vmap(page["margins"]))(chips)).min(axis=(1, 2))
    model = (_CIRCUITS / "opamp.lib").read_text("utf-8")
    options = {"op_amp": model, "pins": "in+,in-,v+,v-,out", "points": 30, "tolerance": 1e-3}

    def least_margin(k: int) -> float:
        chip = jax.tree.map(lambda x: x[k], chips)
        ends = _final_voltages(hardware.to_spice(chip, v0, 30e-6, **options) for v0 in page["starts"])
        return (ends * page["letters"]).min()

    tested = list(map(int, selected(map(str, range(_CHIPS)))))
    ours, theirs = ours[tested], np.array([least_margin(k) for k in tested])
    for name, volts in ("the tutorial's", 1.1), ("the median board's", np.median(ours)):
        yield {
            "margin to pass": name,
            "V": volts,
            "boards": len(tested),
            "pass here": (ours > volts).sum(),
            "in ngspice": (theirs > volts).sum(),
            "largest difference in a margin, mV": 1e3 * np.abs(ours - theirs).max(),
        }


def converters() -> Table:
    cases = {
        "symmetric, rising gain": ("symmetric", True),
        "triangular": ("triangular", True),
        "symmetric, fixed gain": ("symmetric", False),
    }
    for name in selected(cases):
        topology, rising = cases[name]
        adc = hardware.converter(4, topology, rising=rising)
        row = {"4-bit converter, % right": name, "ideal": f"{100 * adc.accuracy(adc.circuit, 1000):.1f}"}
        if rising:  # the other is wrong by design, which no trimming mends
            chips = [_five_percent(jax.random.fold_in(jax.random.key(0), k), adc.circuit) for k in range(20)]
            trimmed = [hardware.calibrate(chip, adc.loss).circuit for chip in chips]
            before, after = (np.array([adc.accuracy(c, 1000) for c in each]) for each in (chips, trimmed))
            worst, x = trimmed[after.argmin()], adc.ramp(200)
            ends = _final_voltages(
                hardware.to_spice(adc.driven(worst, one), np.zeros(4), adc.duration, tolerance=1e-4)
                for one in x
            )
            shares = {
                "20 chips": before.mean(),
                "calibrated": after.mean(),
                "the worst of them": after.min(),
                "that chip in ngspice": np.mean(adc.read(ends) == np.round(x)),
            }
            row |= {heading: f"{100 * share:.1f}" for heading, share in shares.items()}
        yield row


def _measured(chip: hardware.Circuit, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    netlists = (hardware.to_spice(chip, v0, times[-1], points=2000) for v0 in starts)
    return np.array([hardware.run_spice(netlist).at(times).trajectory for netlist in netlists])


def _millivolts_off(circuit: hardware.Circuit, starts: np.ndarray, true: np.ndarray) -> np.ndarray:
    runs = [hardware.simulate(circuit, v0, DURATION, save=true.shape[1]).trajectory for v0 in starts]
    return 1e3 * np.abs(np.array(runs) - true).max(axis=(1, 2))


def fitting() -> Table:
    times = np.linspace(0, DURATION / 5, 21)
    for seed in map(int, selected("012")):
        design, _ = dense_circuit(16, seed)
        chip = _five_percent(jax.random.fold_in(jax.random.key(0), seed), design)
        design = design.replace(capacitance=chip.capacitance)
        starts = 0.5 * float(design.volt_scale) * np.random.default_rng(seed).normal(size=(24, 16))
        seen, unseen = starts[:16], starts[16:]
        fit = timed(functools.partial(hardware.fit, design, times, _measured(chip, seen, times)), 1)
        true = _measured(chip, unseen, np.linspace(0, DURATION, 201))
        before, after = (_millivolts_off(c, unseen, true) for c in (design, fit.result.circuit))
        yield {
            "chip": seed,
            "the design's median error, mV": np.median(before),
            "the fit's": np.median(after),
            "its worst": after.max(),
            "s": fit.seconds,
        }


def _beside_badcrossbar(circuit: hardware.Circuit) -> dict[str, float]:
    """Each amplifier is held at half its swing. A leak of 1 mΩ grounds each row and senses its current."""
    import badcrossbar

    logging.disable(logging.INFO)
    n, siemens = circuit.size, 1e3
    volts = np.random.default_rng(0).uniform(0.1, 1, n)
    held = circuit.replace(curve=dynamics.Unipolar(), gain=0.0, swing=2 * volts, leak=siemens, current=0.0)
    ours = siemens * hardware.operating_point(held, np.zeros(n)).v
    devices = np.stack([circuit.normal, circuit.inverted], axis=-1).reshape(n, -1).astype(float)
    sources = np.stack([volts, -volts], axis=-1).reshape(-1, 1)
    with np.errstate(divide="ignore"):  # its bit lines end beside its last word line
        solved = badcrossbar.compute(sources[::-1], 1 / devices.T[::-1], float(circuit.wire_resistance))
    theirs = solved.currents.output[0]
    return {
        heading: 100 * np.abs(amperes - theirs).max() / np.abs(theirs).max()
        for heading, amperes in (("the wires' effect, %", devices @ sources[:, 0]), ("difference, %", ours))
    }


def _mean_square(circuit: hardware.Circuit, v0: np.ndarray) -> jax.Array:
    return (hardware.simulate(circuit, v0, DURATION).v ** 2).mean()


def scale() -> Table:
    # The sparse circuit comes first, since the peak memory is the process's.
    cases = {"20,000, with 200,000 sparse synapses": 20_000, "64, with wires": 64, "128, with wires": 128}
    for name in selected(cases):
        wired = "wires" in name
        circuit, v0 = (dense_circuit if wired else sparse_circuit)(cases[name])
        circuit = hardware.wire_resistance(circuit, 2.0) if wired else circuit
        run, gradient = side_by_side(
            *(functools.partial(jax.jit(f), circuit, v0) for f in (_mean_square, jax.grad(_mean_square)))
        )
        assert np.isfinite(run.result) and np.isfinite(gradient.result.normal).all()
        yield {
            "neurons": name,
            "transient, ms": 1e3 * run.seconds,
            "gradient, ms": 1e3 * gradient.seconds,
            "peak memory, MB": None if wired else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000,
            "the wires' effect, %": None,
            "difference, %": None,
        } | (_beside_badcrossbar(circuit) if wired else {})
