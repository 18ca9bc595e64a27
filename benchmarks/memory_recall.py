"""One-at-a-time recall of 256 probes from 100 patterns of 1,024 neurons, against peers."""

from collections.abc import Callable

import hopfieldkit
import hopfieldnetwork
import numpy as np
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import memory

PATTERNS, NEURONS, PROBES = 100, 1024, 256
Recaller = Callable[[np.ndarray], np.ndarray]


def plain_loop(sums: np.ndarray, probe: np.ndarray) -> np.ndarray:
    x, before = probe.astype(float), None
    while not np.array_equal(x, before):
        before = x.copy()
        for i, row in enumerate(sums):
            if (row @ x) * x[i] < 0:
                x[i] = -x[i]
    return x


def batched_numpy(sums: np.ndarray) -> Recaller:
    """All probes together, a neuron at a time, in float32; a probe is dropped once it has settled."""
    sums = sums.astype(np.float32)

    def recall(probes: np.ndarray) -> np.ndarray:
        states, active = probes.astype(np.float32), np.arange(len(probes))
        while len(active):
            x = states[active].T.copy()
            for i, row in enumerate(sums):
                fields = row @ x
                np.sign(fields, out=x[i], where=fields != 0)
            changed = (states[active] != x.T).any(axis=1)
            states[active], active = x.T, active[changed]
        return states

    return recall


def kit(patterns: np.ndarray) -> Recaller:
    net = hopfieldkit.HopfieldNetwork(NEURONS).fit(patterns)
    return lambda probes: np.array([net.recall(probe, order="sequential") for probe in probes])


def network(patterns: np.ndarray) -> Recaller:
    """This package updates in random order only."""
    net = hopfieldnetwork.HopfieldNetwork(NEURONS)
    net.train_pattern(patterns.T)

    def recall(probe: np.ndarray) -> np.ndarray:
        net.set_initial_neurons_state(probe.astype(float))
        net.update_neurons(0, "async", run_max=True)
        return net.S

    return lambda probes: np.array([recall(probe) for probe in probes])


def compare(noise: float) -> None:
    random = np.random.default_rng(0)
    patterns = random.choice([-1.0, 1.0], (PATTERNS, NEURONS))
    flips = np.where(random.random((PROBES, NEURONS)) < noise, -1, 1)
    probes = patterns[np.arange(PROBES) % PATTERNS] * flips
    sums = patterns.T @ patterns - PATTERNS * np.eye(NEURONS)
    exact = np.array([plain_loop(sums, probe) for probe in probes])
    mem = memory.store(patterns, "hebb")
    ours = timed(lambda: memory.recall(mem, probes).state, 10)
    peers = {
        "batched NumPy": batched_numpy(sums),
        "hopfieldkit": kit(patterns),
        "hopfieldnetwork": network(patterns),
    }
    timings = {"jaxneuro": ours} | {
        name: timed(lambda peer=peer: peer(probes), 5 if "NumPy" in name else 1)
        for name, peer in peers.items()
    }
    print_header([f"{noise:.0%} of bits flipped", "ms", "times jaxneuro's", "probes as the plain loop"])
    for name, timing in timings.items():
        same = (timing.result == exact).all(axis=1).sum()
        print_row([name, f"{1000 * timing.seconds:.1f}", f"{timing.seconds / ours.seconds:.1f}", same])
    print(f"\njaxneuro's first call took {ours.compiling:.2f} s longer")


if __name__ == "__main__":
    describe_machine()
    for share in 0.1, 0.25:
        compare(share)
