"""What each rule holds, against theory: python benchmarks/memory_capacity.py [PART]..."""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from _common import cold_command, describe_machine, print_header, print_row
from scipy import stats
from sklearn.datasets import load_digits

from jaxneuro import io, memory

KEY = jax.random.key(0)


def spins(seed: int, count: int, neurons: int) -> np.ndarray:
    return np.random.default_rng([seed, count]).choice(np.int8([-1, 1]), (count, neurons))


def mean(values: object, digits: int = 3) -> str:
    """The mean of independent trials, and its standard error."""
    return f"{np.mean(values):.{digits}f} ± {stats.sem(values):.{digits}f}"


def bit_errors(neurons: int = 1000) -> None:
    print_header(["load", "bits wrong after one step", "theory", "exactly, for this size"])
    for load in 0.105, 0.138, 0.185, 0.37, 0.61:
        count = round(load * neurons)
        margins = [
            np.asarray(memory.margins(memory.store(spins(k, count, neurons), "hebb"))) for k in range(10)
        ]
        errors = [np.mean(m < 0) + np.mean(m == 0) / 2 for m in margins]
        crosstalk = stats.binom((neurons - 1) * (count - 1), 0.5)
        tie = (neurons - 1) * (count - 2) / 2
        exact = crosstalk.cdf(tie) - crosstalk.pmf(tie) / 2
        print_row([str(load), mean(errors, 5), f"{memory.hebb_bit_error(load):.5f}", f"{exact:.5f}"])


def hebb() -> None:
    print_header(["neurons", "load", "patterns retrieved (overlap above 0.9)", "their overlap", "theory"])
    for neurons in 1000, 4000:
        for load in 0.12, 0.1379, 0.15, 0.17:
            sets = (spins(k, round(load * neurons), neurons) for k in range(4))
            ends = np.array(
                [np.diagonal(memory.recall(memory.store(x, "hebb"), x[:24]).overlaps) for x in sets]
            )
            found, theory = ends > 0.9, memory.hebb_overlap(load)
            overlap = f"{ends[found].mean():.3f}" if found.any() else ""
            print_row([neurons, str(load), mean(found.mean(axis=1), 2), overlap, f"{theory:.3f}"])


def fixed_points() -> None:
    print_header(["rule", "neurons", "patterns", "theoretical capacity", "patterns that are stable"])
    for rule, neurons, count in [
        ("hebb", 200, 61),
        ("storkey", 200, 61),
        ("projection", 100, 95),
        ("projection", 100, 100),
        ("polynomial", 100, 360),
        ("exponential", 20, 1024),
    ]:
        margins = [memory.margins(memory.store(spins(k, count, neurons), rule)) for k in range(30)]
        strict = rule == "projection"  # whose weights vanish at full load, and so would keep any state
        kept = [np.mean(np.min(np.asarray(m), axis=1) >= strict * 1e-9) for m in margins]
        print_row([rule, neurons, count, round(memory.theoretical_capacity(rule, neurons)), mean(kept)])


def perceptron(neurons: int = 60) -> None:
    def taught(patterns: np.ndarray, epochs: int) -> float:
        mem = memory.store(patterns, "perceptron", symmetric=False, epochs=epochs)
        return np.mean(np.min(np.asarray(memory.margins(mem)), axis=0) > 0)

    print_header(["load", "neurons that learn every pattern", "with 10,000 epochs", "separable, by Cover"])
    for load in 1.5, 1.8, 2.0, 2.2:
        count = round(load * neurons)
        shares = (mean([taught(spins(k, count, neurons), n) for k in range(8)]) for n in (2000, 10_000))
        print_row([str(load), *shares, f"{stats.binom.cdf(neurons - 2, count - 1, 0.5):.3f}"])


def sequences(neurons: int = 3000) -> None:
    print_header(["load", "sequences, of 4, still running after 400 steps"])
    for load in 0.25, 0.26, 0.28, 0.29:
        sets = (spins(k, round(load * neurons), neurons) for k in range(4))
        ends = [memory.replay(memory.store_sequence(x, "hebb"), x[0], 400).overlap[-1] for x in sets]
        print_row([str(load), int(np.sum(np.array(ends) > 0.5))])


def digits(others: int = 20, probes: int = 100) -> None:
    """scikit-learn's first ten digits, and other sets of one of each, with 6 of 64 bits flipped."""
    data, random = load_digits(), np.random.default_rng(0)
    picks = [[random.choice(np.flatnonzero(data.target == k)) for k in range(10)] for _ in range(others)]
    sets = (data.images >= 8)[[list(range(10)), *picks]]
    print_header(["rule", "exact recall, first ten", f"mean of {others} other sets", "worst set"])
    for rule in "hebb", "storkey", "perceptron", "projection", "exponential":
        shares = [float(memory.basins(KEY, memory.store(x, rule), [6], trials=probes).mean()) for x in sets]
        print_row([rule, *(f"{x:.1%}" for x in (shares[0], np.mean(shares[1:]), min(shares)))])


def default_rule() -> None:
    """The memory that `jaxneuro store` makes of the first ten digits, and of the next two tens."""
    print_header(["digits", "rule chosen", "exact recall of 1,000 probes"])
    with tempfile.TemporaryDirectory() as scratch:
        files, saved = [Path(scratch, f"{k}.png") for k in range(10)], Path(scratch, "memory")
        for first in 0, 10, 20:
            for file, image in zip(files, load_digits().images[first : first + 10], strict=True):
                io.write_bitmap(file, image >= 8)
            rule = cold_command("store", *files, "--out", saved).output["rule"]
            share = float(memory.basins(KEY, io.load(saved), [6], trials=100).mean())
            print_row([f"{first} to {first + 9}", rule, f"{share:.1%}"])


PARTS = {
    part.__name__: part
    for part in (bit_errors, hebb, fixed_points, perceptron, sequences, digits, default_rule)
}

if __name__ == "__main__":
    describe_machine()
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
