"""`jaxneuro.tsp` beside LKH, with other kernels in the network's place, and the networks on their own."""

import csv
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import diffrax
import jax
import numpy as np

from benchmarks.harness import (
    CORES,
    DATA,
    ONLY,
    ROOT,
    Table,
    cold_command,
    on_one_core,
    processes,
    selected,
    side_by_side,
    timed,
)
from benchmarks.peers import lkh
from benchmarks.peers import tsp as peers
from benchmarks.peers.windows import CONTROLS
from benchmarks.problems import maps
from jaxneuro import io, plot, tsp
from jaxneuro.tsp import _search

SEED = 2027  # of generated maps; tuning uses seeds below it


class _Instance(NamedTuple):
    path: Path
    optimum: int


def _instances(least: int, most: int, suffix: str = ".tsp") -> dict[str, _Instance]:
    """All of TSPLIB's of so many cities, in order of size. The directed ones end in ".atsp"."""
    rows = csv.DictReader((DATA / "tsplib" / "optima.csv").read_text().splitlines())
    return {
        row["name"]: _Instance(path, int(row["optimum"]))
        for row in sorted(rows, key=lambda row: int(row["cities"]))
        if least <= int(row["cities"]) <= most and (path := DATA / "tsplib" / (row["name"] + suffix)).exists()
    }


def _generated(family: Any, cities: int, count: int) -> np.ndarray:
    rng = np.random.default_rng([SEED, cities])
    return np.array([family(rng, cities) for _ in range(count)], "f4")


def _over(lengths: Any, reference: Any) -> np.ndarray:
    return 100 * (np.asarray(lengths, float) / reference - 1)


def _by_lkh(matrices: np.ndarray, **options: object) -> np.ndarray:
    """The lengths, and the seconds."""
    return np.transpose([lkh.length(distances, **options) for distances in matrices])


def _on_each_core(problem: tsp.Problem, text: str, seed: int, **options: object) -> tuple[float, float]:
    """The best length of an LKH on each core, and the seconds of the slowest."""
    with processes() as pool:
        runs = list(pool.map(partial(lkh.solve, text, **options), range(seed * CORES, (seed + 1) * CORES)))
    return min(problem.length(run.tour) for run in runs), max(run.seconds for run in runs)


def _compiled(key: jax.Array, problem: Any, **options: Any) -> tsp.Solution:
    # A process that has compiled much forgets its programs, at the start of the next call.
    for _ in range(2):
        if tsp.solve(key, problem, **options, stop=lambda: True).compile_seconds < 0.5:
            break
    return tsp.solve(key, problem, **options)


def batches() -> Table:
    on_one_core()
    for cities in map(int, selected(["20", "50", "100", "200"])):
        matrices = _generated(maps.uniform, cities, count := min(256, 12_800 // cities))
        search = jax.jit(jax.vmap(tsp.search))
        ours = timed(partial(search, jax.random.split(jax.random.key(0), count), matrices), 2)
        reference, usual = _by_lkh(matrices)
        lengths, quick = _by_lkh(matrices, max_trials=1, initial_period=10)
        yield {
            "cities": cities,
            "maps": count,
            "maps a second": count / ours.seconds,
            "% over LKH's default": _over(ours.result.length, reference).mean(),
            "LKH's default, maps a second": 1 / usual.mean(),
            "ratio to it": usual.sum() / ours.seconds,
            "quick LKH, maps a second": 1 / quick.mean(),
            "its % over": _over(lengths, reference).mean(),
            "ratio to that": quick.sum() / ours.seconds,
            "compiling, s": ours.compiling,
        }


def _at_equal_time(instances: dict[str, _Instance], seconds: float, seeds: int) -> Table:
    runs, lkh_seconds = [], []
    for name in selected(instances):
        path, optimum = instances[name]
        problem, text = io.read_tsp(path), path.read_text()
        text = lkh.matrix_text(problem.matrix()) if "EXPLICIT" in text else text
        for seed in range(seeds):
            ours = _compiled(jax.random.key(seed), problem, seconds=seconds)
            theirs = _on_each_core(problem, text, seed, **lkh.in_seconds(seconds, problem.size, optimum))
            runs.append(_over([*(s.length for s in ours.stages[:2]), ours.length, theirs[0]], optimum))
            lkh_seconds.append(theirs[1])
            print(name, runs[-1].round(3), f"LKH in {theirs[1]:.1f} s", flush=True)
    rows = {"first tours": None, "after the network": None, "after crossover": seconds}
    rows["LKH"] = np.mean(lkh_seconds)
    for (name, took), over in zip(rows.items(), np.transpose(runs), strict=True):
        yield {
            f"best tour of {len(runs)} runs": name,
            "mean, % over": f"{over.mean():.3f}",
            "worst": f"{over.max():.3f}",
            "optimal runs": int((over == 0).sum()),
            "mean seconds": took,
        }


def medium() -> Table:
    return _at_equal_time(_instances(151, 1002), 3.0, 2)


def large() -> Table:
    return _at_equal_time(_instances(1003, 13_509), 20.0, 1)


def cold() -> Table:
    kinds = {"symmetric, up to 150 cities": _instances(1, 150), "directed": _instances(1, 500, ".atsp")}
    for kind, instances in kinds.items():
        rows = []
        for name in selected(instances):
            path, optimum = instances[name]
            problem, ours = io.read_tsp(path), cold_command("tsp", path)
            length, seconds = lkh.length(problem.matrix())
            lengths = ours.output["stages"][0]["length"], problem.length(ours.output["tour"]), length
            rows.append([*_over(lengths, optimum), ours.seconds, ours.megabytes, seconds])
        if rows:
            first, over, theirs, seconds, megabytes, lkh_seconds = np.transpose(rows)
            yield {
                "instances": f"all {len(rows)} {kind}",
                "first tour, % over": first.mean(),
                "result": f"{over.mean():.3f}",
                "worst": f"{over.max():.3f}",
                "seconds": seconds.mean(),
                "at most": seconds.max(),
                "MB": megabytes.max(),
                "LKH, % over": f"{theirs.mean():.3f}",
                "its worst": f"{theirs.max():.3f}",
                "its seconds": lkh_seconds.mean(),
            }


def _uniform_points(cities: int) -> tsp.Problem:
    points = np.random.default_rng([SEED, cities]).random((cities, 2))
    return tsp.Problem.from_points(np.rint(1e6 * points), "EUC_2D")


def race() -> Table:
    """Also draws the manual's picture of it."""
    from matplotlib.figure import Figure

    races = {"1000": (6.0, (1, 10, 100, 1000)), "10000": (20.0, (1, 10, 50))}  # seconds, and LKH's trials
    figure = Figure((9, 3.4), layout="constrained")
    for name, ax in zip(selected(races), figure.subplots(1, len(races)), strict=False):
        problem, (seconds, trials), marks = _uniform_points(int(name)), races[name], []

        def mark(state: Any, marks: list = marks) -> None:
            marks.append((time.perf_counter(), state.best))

        compiling = tsp.solve(jax.random.key(0), problem, seconds=seconds, stop=lambda: True).compile_seconds
        began = time.perf_counter()
        length = tsp.solve(jax.random.key(0), problem, seconds=seconds, progress=mark).length
        ours = np.transpose([*marks, (time.perf_counter(), length)]) - [[began], [0]]
        text = lkh.points_text(problem.points)
        lengths, took = np.transpose([_on_each_core(problem, text, 0, **lkh.in_trials(n)) for n in trials])
        best = min(length, lengths.min())
        plot.length_against_time({"jaxneuro, compiled": ours, "LKH": (took, lengths)}, best=best, ax=ax)
        ax.set_title(f"{problem.size:,} cities")
        yield {
            "cities": problem.size,
            "% over the best found": f"{_over(length, best):.3f} in {ours[0, -1]:.1f} s",
            "LKH, one trial": f"{_over(lengths[0], best):.3f} in {took[0]:.1f} s",
            "LKH's longest run": f"{_over(lengths[-1], best):.3f} in {took[-1]:.1f} s",
            "compiling, s": compiling,
        }
    if os.environ.get(ONLY, "*") == "*":
        figure.savefig(ROOT / "docs" / "race.png")


def scale() -> Table:
    for cities in map(int, selected(["100000", "200000"])):
        problem = _uniform_points(cities)
        text = lkh.points_text(problem.points)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "uniform.tsp")).write_text(text)
            ours = cold_command("tsp", path, "--seconds", 60)
        theirs = lkh.solve(text, **lkh.in_trials(1))
        first, network, *_ = (stage["length"] for stage in ours.output["stages"])
        over = _over([first, network, problem.length(ours.output["tour"])], problem.length(theirs.tour))
        yield {
            "cities": cities,
            "first tour, % over LKH": over[0],
            "after the network": over[1],
            "after crossover": over[2],
            "seconds": ours.seconds,
            "MB": ours.megabytes,
            "LKH's seconds": theirs.seconds,
        }


def awkward() -> Table:
    families = {family.__name__.replace("_", " "): family for family in maps.AWKWARD}
    for name in selected(families):
        matrices = _generated(families[name], 200, 3)
        runs = [tsp.solve(jax.random.key(0), distances) for distances in matrices]
        reference, seconds = _by_lkh(matrices)
        over = _over([run.length for run in runs], reference)
        yield {
            "maps": name,
            "mean, % over LKH": f"{over.mean():.3f}",
            "worst": f"{over.max():.3f}",
            "seconds": np.mean([run.stages[-1].seconds - run.compile_seconds for run in runs]),
            "LKH's": seconds.mean(),
        }


def bound() -> Table:
    for cities in map(int, selected(["100", "1000", "5000"])):
        rows = []
        for points in np.random.default_rng([SEED, cities]).integers(10**6, size=(3, cities, 2)):
            problem, began = tsp.Problem.from_points(points, "EUC_2D"), time.perf_counter()
            least, seconds = tsp.lower_bound(problem), time.perf_counter() - began
            tour = lkh.solve(lkh.points_text(points), **lkh.in_trials(20)).tour
            rows.append((-_over(least, problem.length(tour)), seconds))
        under, seconds = np.transpose(rows)
        yield {
            "cities": cities,
            "% under LKH's tour": under.mean(),
            "at most": under.max(),
            "s": seconds.min(),
        }


def controls() -> Table:
    instances = _instances(513, 1024)  # which share their compiled programs
    cases = [(io.read_tsp(instances[name].path), instances[name].optimum) for name in selected(instances)]
    optima, network = np.array([optimum for _, optimum in cases]), None
    for name, kernel in ({"the edge network": tsp.settle_roads} | CONTROLS).items():
        with mock.patch.object(_search, "SETTINGS", _search.SETTINGS._replace(children=0.0)):
            descents = [
                _compiled(jax.random.key(0), p, restarts=32, seconds=1.5, reconnect=kernel) for p, _ in cases
            ]
        whole = _over(
            [_compiled(jax.random.key(0), p, seconds=3.0, reconnect=kernel).length for p, _ in cases], optima
        )
        over = _over([run.stages[-1].mean for run in descents], optima)
        yield {
            "kernel": name,
            "descent alone: mean restart, % over": over.mean(),
            f"behind the network, of {len(cases)}": None if network is None else int((over > network).sum()),
            "windows a second": np.mean([run.windows / run.stages[-1].seconds for run in descents]),
            "with crossover: best tour, % over": f"{whole.mean():.3f}",
        }
        network = over if network is None else network


def annealed() -> Table:
    restarts = jax.jit(jax.vmap(tsp.anneal, (0, None)))
    counts = {"10": 1000, "30": 200, "50": 100, "100": 20}
    for name in selected(counts):
        matrices = _generated(maps.uniform, cities := int(name), counts[name])
        keys = jax.random.split(jax.random.key(0), (len(matrices), 16))
        lengths = np.array([restarts(*case).length for case in zip(keys, matrices, strict=True)])
        over = _over(lengths, _by_lkh(matrices)[0][:, None])
        yield {
            "cities": cities,
            "maps": len(matrices),
            "end on a tour, %": 100 * np.isfinite(over).mean(),
            "median restart, % over LKH": np.median(over),
            "best of 16, % over LKH": over.min(axis=1).mean(),
        }


def _anneal_speeds(cities: int, count: int) -> dict[str, Any]:
    distances, keys = _generated(maps.uniform, cities, 1)[0], jax.random.split(jax.random.key(0), count)
    net = tsp.annealed_network(keys[0], distances).network
    nets, v0 = jax.vmap(tsp.annealed_network, (0, None))(keys, distances)
    grids = [np.asarray(x).reshape(count, cities, cities) for x in (v0, nets.current)]
    few = [grid[: count // 8] for grid in grids]
    ours, scan, loop, *batched = side_by_side(
        partial(jax.jit(jax.vmap(tsp.anneal, (0, None))), keys, distances),
        partial(peers.scan_anneal(net), *grids),
        partial(peers.numpy_anneal, net, *few, 1),
        *(partial(peers.numpy_anneal, net, *grids, batch) for batch in (count // 4, count)),
        repeats=2,
    )
    return {
        "cities": cities,
        "restarts": count,
        "restarts a second": count / ours.seconds,
        "ratio to a NumPy loop": 8 * loop.seconds / ours.seconds,
        "to batched NumPy": min(run.seconds for run in batched) / ours.seconds,
        "to a plain `lax.scan`": scan.seconds / ours.seconds,
        "same tour as NumPy's, %": 100 * (batched[0].result == ours.result.tour).all(axis=1).mean(),
        "compiling, s": ours.compiling,
    }


def anneal_speed() -> Table:
    on_one_core()
    counts = {"10": 1024, "30": 256, "100": 16}
    for cities in selected(counts):
        yield _anneal_speeds(int(cities), counts[cities])


def _each_once(kernel: Any, matrices: np.ndarray, **options: Any) -> np.ndarray:
    keys = jax.random.split(jax.random.key(0), len(matrices))
    return np.asarray(jax.vmap(partial(kernel, **options))(keys, matrices).length)


def _longer(lengths: np.ndarray, others: np.ndarray) -> Any:
    """In percent, on the maps where both ended on a tour."""
    both = np.isfinite(lengths) & np.isfinite(others)
    return _over(lengths[both].mean(), others[both].mean()) if both.any() else None


def constants() -> Table:
    presets = {
        "`paper()`": {"constants": tsp.Constants.paper()},
        "`lecture(10)`": {"constants": tsp.Constants.lecture(10)},
        "`graded()`, where learning starts": {"constants": tsp.Constants.graded(), "steps": 2000},
        "`learnt()`": {"constants": tsp.Constants.learnt(), "steps": 2000},
        "`learnt()`, by adaptive steps": {"constants": tsp.Constants.learnt(), "solver": diffrax.Tsit5()},
    }
    matrices, ten = _generated(maps.uniform, 10, 500), np.tile(tsp.ten_cities().matrix(), (500, 1, 1))
    reference = _by_lkh(matrices)[0]
    for name in selected(presets):
        classic, lengths = (_each_once(tsp.hopfield_tank, x, **presets[name]) for x in (ten, matrices))
        yield {
            "`Constants`": name,
            "classic ten cities: end on a tour, %": 100 * np.isfinite(classic).mean(),
            "on the optimum, %": 100 * np.mean(classic < 2.6907),
            "unseen maps: end on a tour, %": 100 * np.isfinite(lengths).mean(),
            "those tours, % over LKH": _longer(lengths, reference),
        }


def recipe() -> Table:
    family = np.array([maps.uniform(np.random.default_rng(seed), 20) for seed in range(256)])
    learnt = tsp.learn(jax.random.key(0), family, tsp.Recipe()).constants
    cases = {
        "20 uniform": (maps.uniform, 20, 500),
        "50 uniform": (maps.uniform, 50, 100),
        "50 clustered": (maps.clustered, 50, 100),
        "50 with random directed distances": (maps.random_directed, 50, 100),
    }
    for name in selected(cases):
        matrices = _generated(*cases[name])
        usual, lengths = (_each_once(tsp.anneal, matrices, recipe=own) for own in (tsp.Recipe(), learnt))
        yield {
            "cities": name,
            "unseen maps": len(matrices),
            "end on a tour, %: defaults": 100 * np.isfinite(usual).mean(),
            "learnt": 100 * np.isfinite(lengths).mean(),
            "learnt tours, % longer": _longer(lengths, usual),
        }
