"""Where a window's time goes, and how near its kernel comes to the machine's arithmetic limit."""

import jax
import numpy as np
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import restarts, tsp
from jaxneuro.tsp import _cuts, _windows
from jaxneuro.tsp._anneal import WINDOW_STEPS
from jaxneuro.tsp._roads import Roads
from jaxneuro.tsp._tours import Tours

CITIES, CUTS, CHUNK, CHUNKS = 5000, 12, 256, 32
KEY = jax.random.key(0)


def main() -> None:
    describe_machine()
    rng, count = np.random.default_rng(0), CHUNK * CHUNKS
    problem = tsp.Problem.from_points(rng.random((CITIES, 2)))
    roads, order = Roads(problem, np.arange(CITIES)), tsp.solve(KEY, problem, windows=6 * CITIES).tour
    tours = Tours(order[None], directed=False)

    def kernel() -> np.ndarray:
        chunks = ((None, np.arange(CHUNK), (part,)) for part in costs.result)
        return np.concatenate([answers for _, answers in restarts.stream(KEY, tsp.anneal_window, chunks, 2)])

    def splice() -> None:
        mates, change = _windows.reconnections(roads, ends, answers.result)
        Tours(order[None], directed=False).splice(0, ends[change <= 0], mates[change <= 0])

    cuts = timed(lambda: [_cuts.choose(rng, roads, tours, 2 * CHUNK, CUTS) for _ in range(CHUNKS // 2)])
    ends = np.concatenate(cuts.result)
    costs = timed(lambda: [_windows.costs(roads, part) for part in np.split(ends, CHUNKS)])
    answers = timed(kernel)
    print_header([f"a window among {CITIES:,} cities", "µs"])
    print_row(["choosing its cuts (host, one core)", 1e6 * cuts.seconds / count])
    print_row(["its distances (host, one core)", 1e6 * costs.seconds / count])
    print_row(["annealing it (device, all cores)", 1e6 * answers.seconds / count])
    print_row(["checking and splicing the answer (host, one core)", 1e6 * timed(splice).seconds / count])

    # A step multiplies positions × 3 sided stretches by 3 sided stretches × sided stretches.
    flops = WINDOW_STEPS * 2 * CUTS * 3 * (2 * CUTS) ** 2 * count / answers.seconds
    square = jax.random.normal(KEY, (2048, 2048))
    peak = 2 * len(square) ** 3 / timed(lambda: square @ square).seconds
    print_header(["GFLOP/s of the kernel's weight products", "of a 2,048² matrix product", "share %"])
    print_row([flops / 1e9, peak / 1e9, 100 * flops / peak])


if __name__ == "__main__":
    main()
