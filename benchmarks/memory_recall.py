"""`store` and `recall` beside the NumPy of memory_peers.py: python benchmarks/memory_recall.py --help

The patterns are random, a tenth as many as the neurons, and a probe is one with a tenth of its bits flipped.
Each cell has jaxneuro's milliseconds, called eagerly on NumPy arrays, and then NumPy's time over jaxneuro's.
"""

import argparse
from functools import lru_cache, partial

import jax
import memory_peers
import numpy as np
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import memory

MODES = ("index", "synchronous", "random")
RULES = ("hebb", "storkey", "projection", "perceptron", "polynomial", "exponential")
SIZES = ("64x1", "64x4096", "1024x1", "1024x2048", "8192x1", "8192x64")
LOAD = NOISE = 0.1


def problem(neurons: int, probes: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    patterns = random.choice(np.float32([-1, 1]), (round(LOAD * neurons), neurons))
    clean = patterns[np.arange(probes) % len(patterns)]
    return patterns, np.where(random.random(clean.shape) < NOISE, -clean, clean)


def cell(ours: float, peer: float) -> str:
    return f"{float(f'{1000 * ours:.3g}'):,g} ({peer / ours:.1f}×)"


def repeats(neurons: int, probes: int) -> int:
    return 1 if neurons > 2048 or neurons * probes > 2**20 else 3 if neurons * probes > 2**16 else 20


def compare_stores(rules: list[str], sizes: list[int]) -> None:
    print_header(["store", *(f"{neurons:,} neurons" for neurons in sizes)])
    for rule in rules:
        cells = []
        for neurons in sizes:
            patterns, count = problem(neurons, 1)[0], repeats(neurons, neurons // 10)
            ours, peer = (
                timed(partial(f, patterns, rule), count) for f in (memory.store, memory_peers.store)
            )
            cells.append(cell(ours.seconds, peer.seconds))
        print_row([rule, *cells])


@lru_cache(1)
def stored(rule: str, neurons: int) -> tuple[memory.Memory, memory_peers.Pairwise | memory_peers.Dense]:
    patterns = problem(neurons, 1)[0]
    mem = memory.store(patterns, rule)
    if rule in ("storkey", "perceptron"):
        return mem, memory_peers.Pairwise(np.asarray(mem.weights))
    return mem, memory_peers.store(patterns, rule)


def compare_recall(rule: str, mode: str, neurons: int, count: int) -> str:
    (mem, peer), probes = stored(rule, neurons), problem(neurons, count)[1]
    run = partial(memory.sample, jax.random.key(0)) if mode == "random" else memory.recall
    ours = timed(partial(run, mem, probes, synchronous=mode == "synchronous"), repeats(neurons, count))
    tries = [partial(memory_peers.settle, one_pass, probes) for one_pass in peer.passes(mode, count)]
    best = min((timed(each, repeats(neurons, count)) for each in tries), key=lambda timing: timing.seconds)
    differ = (best.result != np.asarray(ours.result.state)).any(axis=1).sum()
    return cell(ours.seconds, best.seconds) + (f", {differ} differ" if differ and mode != "random" else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["store", *MODES], help="store, or an order of updates")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES)
    parser.add_argument("--sizes", nargs="+", metavar="NEURONSxPROBES", default=SIZES)
    args = parser.parse_args()
    sizes = [tuple(map(int, size.split("x"))) for size in args.sizes]
    describe_machine()
    if "store" in args.parts:
        compare_stores(args.rules, sorted({neurons for neurons, _ in sizes}))
    if modes := [part for part in args.parts if part != "store"]:
        print_header(["rule", "order", *(f"{neurons:,} × {count:,}" for neurons, count in sizes)])
        for rule in args.rules:
            if rule == "perceptron" and "storkey" in args.rules:  # both recall from a whole matrix
                continue
            columns = [[compare_recall(rule, mode, *size) for mode in modes] for size in sizes]
            for mode, *cells in zip(modes, *columns, strict=True):
                print_row([rule, mode, *cells])
