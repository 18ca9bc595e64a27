"""Draw restarts a second against the size of a batch, on each kind of device that is present."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import quadratic, restarts, tsp


def jobs() -> dict[str, tuple[restarts.Kernel, Any]]:
    rng = np.random.default_rng(0)
    cities = tsp.Problem.from_points(rng.random((30, 2))).matrix()
    spins = quadratic.prepare(quadratic.Ising(rng.choice([-1.0, 1.0], (500, 500))))
    return {
        "30 cities": (tsp.anneal, cities),
        "500 dense spins": (restarts.Batched(quadratic.bifurcate), spins),
    }


def batch(kernel: restarts.Kernel, problem: Any, count: int, size: int) -> Callable[[], list]:
    return lambda: list(restarts.run(jax.random.key(0), kernel, count, problem, chunk=size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=256, help="an accelerator wants thousands")
    parser.add_argument("--plot", default="batch_size.png")
    args = parser.parse_args()
    sizes = [1 << power for power in range(args.largest.bit_length())]
    describe_machine()
    print_header(["device", "problem", "batch", "restarts a second", "compiling, s"])
    ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
    for platform in dict.fromkeys([jax.default_backend(), "cpu"]):
        with jax.default_device(platform):
            for name, (kernel, problem) in jobs().items():
                rates = []
                for size in sizes:
                    count = restarts.lanes() * max(size, 32)
                    run = timed(batch(kernel, problem, count, size), repeats=2)
                    rates.append(count / run.seconds)
                    print_row([restarts.device_name(), name, size, rates[-1], run.compiling])
                ax.plot(sizes, rates, marker="o", label=f"{name}, {restarts.device_name()}")
    ax.set_xscale("log", base=2)
    ax.set(yscale="log", xlabel="restarts in a batch", ylabel="restarts a second")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(frameon=False)
    ax.figure.savefig(args.plot)


if __name__ == "__main__":
    main()
