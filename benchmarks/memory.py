"""Associative memories: speed beside NumPy, capacity beside theory, and continuous memories on real data."""

import itertools
import tempfile
import time
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import special, stats

from benchmarks.harness import Row, Table, Timing, cold_command, selected, timed
from benchmarks.peers import memory as peers
from benchmarks.problems import bags as instances
from benchmarks.problems.images import fashion_mnist
from jaxneuro import io, memory

KEY = jax.random.key(0)
LOAD = NOISE = 0.1
RECALLS = [
    *((neurons, probes, "index") for neurons, probes in ((64, 4096), (1024, 1), (1024, 2048), (8192, 64))),
    (1024, 2048, "synchronous"),
    (1024, 2048, "random"),
]
PUBLISHED_AREAS = {"tiger": 91.3, "elephant": 94.9, "fox": 64.1}  # Ramsauer and others, 2020


def _spins(seed: int, count: int, neurons: int) -> np.ndarray:
    return np.random.default_rng([seed, count]).choice(np.int8([-1, 1]), (count, neurons))


def _problem(neurons: int, probes: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    patterns = random.choice(np.float32([-1, 1]), (round(LOAD * neurons), neurons))
    clean = patterns[np.arange(probes) % len(patterns)]
    return patterns, np.where(random.random(clean.shape) < NOISE, -clean, clean)


def _beside(ours: Timing, peer: Timing) -> Row:
    times = {"ms": 1e3 * ours.seconds, "NumPy, ms": 1e3 * peer.seconds}
    return times | {"ratio": f"{peer.seconds / ours.seconds:.1f}", "compiling, s": f"{ours.compiling:.1f}"}


def _mean(values: Any, digits: int = 1) -> str:
    """The mean of independent trials in per cent, and its standard error."""
    return f"{100 * np.mean(values):.{digits}f} ± {100 * stats.sem(values):.{digits}f}"


@lru_cache(1)
def _stored(rule: str, neurons: int) -> tuple[memory.Memory, peers.Pairwise | peers.Dense]:
    patterns = _problem(neurons, 1)[0]
    mem = memory.store(patterns, rule)
    return mem, peers.Pairwise(np.asarray(mem.weights)) if rule == "storkey" else peers.store(patterns, rule)


def recall() -> Table:
    rules = [rule for rule in memory.RULES if rule != "perceptron"]  # it recalls as Storkey's does
    cases = {
        f"{rule} {n}x{count} {order}": (rule, n, count, order)
        for rule in rules
        for n, count, order in RECALLS
    }
    for rule, neurons, count, order in map(cases.get, selected(cases)):
        (mem, peer), probes = _stored(rule, neurons), _problem(neurons, count)[1]
        run = partial(memory.sample, KEY) if order == "random" else memory.recall
        repeats = 100 if count == 1 else 2 if order == "random" or neurons > 1024 else 5
        # Not side by side: the threads of NumPy's BLAS keep spinning after a call.
        ours = timed(partial(run, mem, probes, synchronous=order == "synchronous"), repeats)
        tries = [timed(partial(peers.settle, way, probes), repeats) for way in peer.passes(order, count)]
        best = min(tries, key=lambda timing: timing.seconds)
        if order != "random" and (differ := (best.result != np.asarray(ours.result.state)).any(axis=1).sum()):
            print(f"{differ} probes end elsewhere in NumPy")
        yield {"rule": rule, "neurons": neurons, "probes": count, "order": order, **_beside(ours, best)}


def store() -> Table:
    cases = [f"{rule} {n}" for rule in ("projection", "storkey", "perceptron") for n in (1024, 8192)]
    for rule, size in map(str.split, selected(cases)):
        patterns, repeats = _problem(int(size), 1)[0], 20 if size == "1024" else 1
        ours, peer = (timed(partial(way, patterns, rule), repeats) for way in (memory.store, peers.store))
        yield {"rule": rule, "neurons": int(size), **_beside(ours, peer)}


def sampling() -> Table:
    passes, side, bond = 100, 32, np.float32(0.3)
    couplings = np.random.default_rng(0).normal(0, 0.05, (784, 256)).astype(np.float32)
    ring, line = np.roll(np.eye(side), 1, 0), np.eye(side)
    machine, lattice = (
        np.pad(couplings, ((0, 256), (784, 0))),
        bond * (np.kron(ring, line) + np.kron(line, ring)),
    )
    graphs = {
        "784 × 256 Boltzmann machine": (machine, partial(peers.block_gibbs, couplings), [(784,), (256,)]),
        "32 × 32 lattice": (lattice, partial(peers.checkerboard, bond), [(side, side)]),
    }

    def ours(mem: memory.Memory, probes: np.ndarray) -> jax.Array:
        return memory.sample(KEY, mem, probes, temperature=1.0, max_steps=passes).state

    for name, chains in itertools.product(selected(graphs), (1, 128)):
        half, one_pass, shapes = graphs[name]
        probes, start = np.ones((chains, len(half)), "f"), tuple(np.ones((chains, *s), "f") for s in shapes)
        mem, repeats = memory.from_weights(half + half.T, probes[:1]), 20 if chains == 1 else 2
        eager, traced = (timed(partial(way, mem, probes), repeats) for way in (ours, jax.jit(ours)))
        in_jax, in_numpy = (
            timed(partial(way, one_pass, passes, start), repeats).seconds
            for way in (peers.chains_in_jax, peers.chains_in_numpy)
        )
        yield {
            "graph": name,
            "chains": chains,
            "ms": 1e3 * eager.seconds,
            "with traced weights": 1e3 * traced.seconds,
            "by hand in JAX": 1e3 * in_jax,
            "by hand in NumPy": 1e3 * in_numpy,
            "ratio": f"{min(in_jax, in_numpy) / eager.seconds:.1f}",
            "compiling, s": f"{eager.compiling:.1f}",
        }


def capacity() -> Table:
    def margins(rule: str, neurons: int, count: int, trials: int, **options: Any) -> np.ndarray:
        memories = (memory.store(_spins(k, count, neurons), rule, **options) for k in range(trials))
        return np.array([memory.margins(mem) for mem in memories])

    def row(rule: str, neurons: int, count: int, measure: str, found: str, theory: Any) -> Row:
        sizes = {"rule": rule, "neurons": neurons, "patterns": count}
        return sizes | {"measure": measure, "found, %": found, "theory": theory}

    for count in (105, 138, 185, 370, 610) * len(selected(["hebb"])):
        found = margins("hebb", 1000, count, 10)
        errors = np.mean((found < 0) + (found == 0) / 2, axis=(1, 2))
        theory = f"{100 * memory.hebb_bit_error(count / 1000):.3f}%"
        yield row("hebb", 1000, count, "bits wrong after one step", _mean(errors, 3), theory)
    sizes = {
        "storkey": (200, 61),
        "projection": (100, 95),
        "polynomial": (100, 360),
        "exponential": (20, 1024),
    }
    for rule in selected(sizes):
        stable = np.mean(margins(rule, *sizes[rule], 30).min(axis=2) >= 0, axis=1)
        theory = f"capacity {memory.theoretical_capacity(rule, sizes[rule][0]):,.0f}"
        yield row(rule, *sizes[rule], "patterns that are fixed points", _mean(stable), theory)
    for count in (108, 120) * len(selected(["perceptron"])):
        taught = np.mean(margins("perceptron", 60, count, 8, symmetric=False).min(axis=1) > 0, axis=1)
        separable = f"{stats.binom.cdf(58, count - 1, 0.5):.0%}, by Cover's count"
        yield row("perceptron", 60, count, "neurons that learn every pattern", _mean(taught), separable)
    for count in (750, 870) * len(selected(["sequence"])):
        sets = (_spins(k, count, 3000) for k in range(4))
        alive = [memory.replay(memory.store_sequence(x, "hebb"), x[0], 400).overlap[-1] > 0.5 for x in sets]
        yield row(
            "hebb, sequences", 3000, count, "still running after 400 steps", _mean(alive, 0), "capacity 807"
        )


def _stored_by_command(images: np.ndarray, folder: Path, *options: str) -> Any:
    files = [folder / f"{index}.png" for index in range(len(images))]
    for file, image in zip(files, images, strict=True):
        io.write_bitmap(file, image)
    return cold_command("store", *files, *options, "--out", folder / "memory")


def digits() -> Table:
    from sklearn.datasets import load_digits

    sets = (load_digits().images[:30] >= 8).reshape(3, 10, 8, 8)

    def stored(images: np.ndarray, rule: str) -> memory.Memory:
        if rule in memory.RULES:
            return memory.store(images, rule)
        with tempfile.TemporaryDirectory() as scratch:
            _stored_by_command(images, Path(scratch))
            return io.load(Path(scratch, "memory"))

    for rule in selected([*memory.RULES, "the choice of `jaxneuro store`"]):
        shares = (100 * memory.basins(KEY, stored(images, rule), [6], trials=100).mean() for images in sets)
        yield {"rule": rule, **{f"set {k}, %": share for k, share in enumerate(shares, 1)}}


def commands() -> Table:
    random = np.random.default_rng(0)
    blocks = (random.random((32, 32)) < 0.5) ^ (random.random((50, 32, 32)) < 0.1)
    images = blocks.repeat(16, axis=1).repeat(16, axis=2)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        io.write_bitmap(folder / "probe.png", images[7] ^ (random.random(images[7].shape) < 0.2))
        for rule in selected(["default", "exponential"]):
            stored = _stored_by_command(images, folder, *(() if rule == "default" else ("--rule", rule)))
            recalled = cold_command("recall", folder / "memory", folder / "probe.png")
            yield {
                "rule": stored.output["rule"] + ", by default" * (rule == "default"),
                "store, s": stored.seconds,
                "store, MB": stored.megabytes,
                "recall, s": recalled.seconds,
                "recall, MB": recalled.megabytes,
                "recalled": "yes" if recalled.output["match"] == "7.png" else "no",
            }


def continuous() -> Table:
    from scipy.spatial.distance import cdist

    patterns, random = np.float32(fashion_mnist()[0][:1000]), np.random.default_rng(0)
    clean, lengths = patterns[:500], np.vecdot(patterns, patterns)
    gaps = np.partition(cdist(clean, patterns, "sqeuclidean"), 1)[:, 1]
    queries = {
        "clean, %": clean,
        "noise of 64 levels, %": clean + np.float32(random.normal(0, 64, clean.shape)),
        "a quarter blanked, %": np.where(random.random(clean.shape) < 0.25, 0, clean),
    }

    def in_numpy(beta: np.float32, similarity: str) -> np.ndarray:
        if similarity == "l1":
            order = patterns.argsort(axis=0)
            shares = special.softmax(-beta * cdist(clean, patterns, "cityblock"), axis=1).astype("f")
            medians = [(own[order].cumsum(axis=0) < 0.5).sum(axis=0) for own in shares]
            return np.take_along_axis(np.sort(patterns, axis=0), np.array(medians), axis=0)
        scores = beta * (clean @ patterns.T - (similarity == "l2") * lengths / 2)
        shares = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -60))  # subnormals are slow
        return shares @ patterns / shares.sum(axis=1, keepdims=True)

    kinds = ["l2 softmax", "l2 sparsemax", "l2 epanechnikov", "l1 softmax", "l1 sparsemax", "dot softmax"]
    for similarity, separation in map(str.split, selected(kinds)):
        layer = memory.Modern(patterns, similarity=similarity, separation=separation)
        ours = timed(partial(layer, clean))
        errors = {name: np.sum((np.asarray(layer(x)) - clean) ** 2, axis=1) for name, x in queries.items()}
        row = {"similarity": similarity, "separation": separation}
        row |= {name: 100 * np.mean(error <= gaps / 100) for name, error in errors.items()}
        if separation == "softmax":
            yield row | _beside(ours, timed(partial(in_numpy, np.float32(layer.beta), similarity), 1))
        else:
            yield row | {"ms": 1e3 * ours.seconds, "compiling, s": f"{ours.compiling:.1f}"}


def bags() -> Table:
    def area(data: instances.Bags, control: bool) -> str:
        areas = [instances.cross_validated(data, seed, control) for seed in range(5)]
        return f"{np.mean(areas):.1f} ± {np.std(areas, ddof=1):.1f}"

    for name in selected(PUBLISHED_AREAS):
        data, began = instances.read(name), time.process_time()
        row = {
            "set": name.title(),
            "`Pooling`": area(data, False),
            "CPU seconds": time.process_time() - began,
        }
        yield row | {"a plain mean": area(data, True), "Ramsauer and others": PUBLISHED_AREAS[name]}
