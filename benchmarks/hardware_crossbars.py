"""Models on crossbars: the accuracy of imperfect chips on scikit-learn's digits, and the speed of `infer`.

python benchmarks/hardware_crossbars.py [accuracy] [speed]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from _common import describe_machine, print_header, print_row, timed
from sklearn.datasets import load_digits

from jaxneuro import feedforward, hardware, layered

SEEDS, CHIPS, TRAINING, SPICE_DIGITS, HOLD = range(3), 100, 1300, 50, 3e-6
SPREADS = {
    "4 levels, 10% mismatch": lambda key, c: hardware.mismatch(key, hardware.memristors(c, 4), 0.1),
    "the same, on/off ratio 10": lambda key, c: hardware.mismatch(key, hardware.memristors(c, 4, 10), 0.1),
    "2 levels, 20% mismatch": lambda key, c: hardware.mismatch(key, hardware.memristors(c, 2), 0.2),
}


def digits(seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows to train on, and the others."""
    x, y = load_digits(return_X_y=True)
    return [
        (x[rows], y[rows]) for rows in np.split(np.random.default_rng(seed).permutation(len(x)), [TRAINING])
    ]


def accuracy(chip: hardware.Circuit, x: Any, y: Any) -> jax.Array:
    return 100 * (hardware.infer(chip, x).argmax(axis=1) == y).mean()


def for_the_spread() -> None:
    print_header(["% right, on unseen chips", "software", "as built", "trained", "seconds"])
    models = [feedforward.fit(jax.random.key(seed), *digits(seed)[0]).model for seed in SEEDS]
    for name, process in SPREADS.items():
        rows = []
        for seed, model in zip(SEEDS, models, strict=True):
            (train, test), (own, unseen) = digits(seed), jax.random.split(jax.random.key(seed))
            design = hardware.build(model, bits=(5, 8), resistance=(1e5, 1e6) if "ratio" in name else None)
            began = time.perf_counter()
            tuned = jax.block_until_ready(hardware.train(own, design, process, *train))
            seconds = time.perf_counter() - began
            chips = [hardware.sample(unseen, each, process, CHIPS) for each in (design, tuned.circuit)]
            scores = [jax.vmap(accuracy, (0, None, None))(each, *test).mean() for each in chips]
            rows.append([100 * np.mean(model.predict(test[0]) == test[1]), *scores, seconds])
        print_row([name, *np.mean(rows, axis=0).tolist()])


def one_chip(key: jax.Array, sigma: float) -> Callable[[hardware.Circuit], hardware.Circuit]:
    return jax.tree_util.Partial(_mismatched, key, sigma)


def _mismatched(key: jax.Array, sigma: Any, design: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(key, design, sigma)


def in_place() -> None:
    print_header(["% right, on one layered chip", "software", "as built", "trained in place", "seconds"])
    models = [layered.fit(jax.random.key(seed), *digits(seed)[0]).model for seed in SEEDS]
    for sigma in 0.3, 0.1:
        rows = []
        for seed, model in zip(SEEDS, models, strict=True):
            (train, test), (own, its) = digits(seed), jax.random.split(jax.random.key(seed))
            design, chip, began = (
                hardware.build(model, bits=(5, 8)),
                one_chip(its, sigma),
                time.perf_counter(),
            )
            trained = chip(hardware.train_in_place(own, design, chip, *train).circuit)
            scores = [float(accuracy(each, *test)) for each in (chip(design), trained)]
            rows.append(
                [100 * np.mean(model.predict(test[0]) == test[1]), *scores, time.perf_counter() - began]
            )
        print_row([f"{sigma:.0%} mismatch", *np.mean(rows, axis=0).tolist()])
    beside_ngspice(trained, test[0][:SPICE_DIGITS])


def beside_ngspice(chip: hardware.Circuit, x: np.ndarray) -> None:
    shown, times = hardware.present(chip, x, hold=HOLD), HOLD * np.arange(1, len(x) + 1)
    netlist = hardware.to_spice(shown, np.zeros(chip.size), times[-1], tolerance=1e-3, points=100)
    began = time.perf_counter()
    theirs = hardware.read_out(chip, hardware.run_spice(netlist).at(times).outputs)
    seconds, ours = time.perf_counter() - began, timed(lambda: hardware.infer(chip, x))
    same = int((theirs.argmax(axis=1) == ours.result.argmax(axis=1)).sum())
    print(f"\nngspice gives the same class on {same} of {len(x)} digits, in {seconds:.1f} s.")
    print(f"infer takes {1e3 * ours.seconds:.2f} ms, and {ours.compiling:.2f} s to compile.")


def speed() -> None:
    """Beside the model's own `predict`, which knows nothing of parts."""
    print_header(["network", "rows", "parts", "infer, ms", "over predict", "compiling, s"])
    key, flaws = (
        jax.random.key(0),
        {"mismatch": lambda c: c, "and wires": lambda c: hardware.wire_resistance(c, 1.0)},
    )
    for sizes, rows in ((64, 128, 10), 500), ((784, 512, 10), 10_000):
        x = np.random.default_rng(0).normal(size=(rows, sizes[0])).astype(np.float32)
        for kind in feedforward, layered:
            model = kind.fit(key, x[:500], x[:500, :10].argmax(axis=1), hidden=sizes[1:2], epochs=5).model
            design = hardware.mismatch(key, hardware.build(model), 0.1)
            plain = timed(lambda: model.predict(x))  # noqa: B023
            for name, spoil in flaws.items():
                chip = spoil(design)
                ours = timed(lambda: hardware.infer(chip, x))  # noqa: B023
                label = f"{kind.__name__.partition('.')[2]} {':'.join(map(str, sizes))}"
                print_row(
                    [label, rows, name, 1e3 * ours.seconds, ours.seconds / plain.seconds, ours.compiling]
                )


if __name__ == "__main__":
    describe_machine()
    if "accuracy" in (sys.argv[1:] or ["accuracy"]):
        for_the_spread()
        in_place()
    if "speed" in (sys.argv[1:] or ["speed"]):
        speed()
