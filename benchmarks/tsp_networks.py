"""The salesman networks alone: their share of tours, and their speed against a NumPy loop."""

from functools import partial

import jax
import numpy as np
import tsp_peers
from _common import describe_machine, print_header, print_row, timed
from scipy.spatial.distance import cdist

from jaxneuro import dynamics, restarts, tsp

KEY = jax.random.key(0)


def random_cities(seed: int, count: int) -> np.ndarray:
    points = np.random.default_rng([count, seed]).random((count, 2))
    return cdist(points, points)


def run_many(kernel: object, count: int, distances: np.ndarray) -> tsp.Restart:
    chunks = restarts.run(KEY, kernel, count, distances, chunk=restarts.chunk_size(distances.size, most=16))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def numpy_anneal(net: dynamics.Network, v0: np.ndarray) -> np.ndarray:
    """The same equations, constants and steps as `tsp.anneal`, for one restart, in single precision."""
    size, lag, gain = net.amplifier.size, float(net.amplifier.lag), jax.tree.map(float, net.gain)
    onward, backward, within = np.split(np.asarray(net.weights.blocks), 3)
    feedback, current = np.diag(within), np.asarray(net.current).reshape(size, size)
    u, rows, columns = (
        np.array(v0).reshape(size, size),
        np.zeros(size, np.float32),
        np.zeros(size, np.float32),
    )
    after, before = np.roll(np.arange(size), -1), np.roll(np.arange(size), 1)
    steps = round(gain.duration / lag)
    for k in range(steps + 1):
        g = gain.start * (gain.stop / gain.start) ** (k / steps) ** gain.curve
        raw = np.exp(np.clip(g * (u + rows[:, None] + columns), -40, 40))
        r = np.ones(size, np.float32)
        for _ in range(net.amplifier.sweeps):
            c = 1 / (r @ raw)
            r = 1 / (raw @ c)
        output = raw * r[:, None] * c
        u += lag * (output[after] @ onward + output[before] @ backward + feedback * output + current - u)
        rows += np.log(r) / g
        columns += np.log(c) / g
    return output


def main() -> None:
    describe_machine()
    ten = tsp.ten_cities()
    optimal = sum(abs(tsp.solve(jax.random.key(seed), ten).length - 2.690671) < 1e-6 for seed in range(50))
    print(f"tsp.solve finds the ten-city optimum for {optimal} of 50 seeds.")

    print_header(["Hopfield and Tank's constants, 500 restarts", "valid %", "optimal %", "mean valid length"])
    for name, constants in ("paper", tsp.Constants.paper()), ("lecture", tsp.Constants.lecture(10)):
        runs = run_many(partial(tsp.hopfield_tank, constants=constants), 500, ten.matrix())
        mean = float(runs.length[runs.valid].mean()) if runs.valid.any() else ""
        print_row([name, 100 * runs.valid.mean(), 100 * np.mean(runs.length < 2.6907), mean])

    print_header(
        ["random cities, 20 maps × 16 restarts", "valid %", "median % over LKH", "best of 16 % over LKH"]
    )
    for count in 10, 30, 50, 100:
        rows = []
        for seed in range(20):
            distances = random_cities(seed, count)
            runs = run_many(tsp.anneal, 16, distances)
            reference = tsp.Problem.from_matrix(distances).length(tsp_peers.lkh(distances * 1e6, 0))
            rows.append(
                [runs.valid.mean(), *(np.array([np.median(runs.length), runs.length.min()]) / reference - 1)]
            )
        print_row([count, *(100 * np.mean(rows, axis=0))])

    distances = random_cities(0, 30)
    nets = [tsp.annealed_network(jax.random.fold_in(KEY, i), distances) for i in range(32)]
    loop = timed(lambda: [numpy_anneal(*net) for net in nets])
    batched = timed(lambda: run_many(tsp.anneal, 1024, distances))
    same = np.mean((np.argmax(loop.result, axis=2) == batched.result.tour[:32]).all(axis=1))
    ours, theirs = 1024 / batched.seconds, 32 / loop.seconds
    print_header(
        ["restarts a second, 30 cities", "jaxneuro", "NumPy loop", "ratio", "same tour %", "compiling s"]
    )
    jax.clear_caches()
    print_row(
        [
            "",
            ours,
            theirs,
            ours / theirs,
            100 * same,
            timed(lambda: run_many(tsp.anneal, 16, distances)).compiling,
        ]
    )


if __name__ == "__main__":
    main()
