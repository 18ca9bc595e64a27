"""Compare the lag that `hardware.build` gives the salesman's rails with its neighbours, on generated maps.

A slower rail is easier to make, so the default should be within ten times of the first lag that
costs tours.
"""

import dataclasses

import jax
import numpy as np
from _common import print_header, print_row

from jaxneuro import hardware, tsp

CITIES, MAPS, FACTORS = 8, 12, (0.3, 1, 3, 10, 30, 100)


def tour_length(seed: int, factor: float) -> float:
    """On one chip with 5% mismatch; infinite if it ends on no tour."""
    points = np.random.default_rng(seed).random((CITIES, 2))
    distances = np.linalg.norm(points[:, None] - points[None], axis=-1)
    first, second = jax.random.split(jax.random.key(seed))
    net, v0 = tsp.annealed_network(first, distances)
    chip = hardware.mismatch(second, hardware.build(net), 0.05)
    chip = chip.replace(curve=dataclasses.replace(chip.curve, lag=factor * chip.curve.lag))
    run = hardware.simulate(chip, v0, net.gain.duration, probe=False)
    return float(tsp.read_tour((run.output / chip.swing).reshape(CITIES, CITIES), distances).length)


if __name__ == "__main__":
    lengths = np.array([[tour_length(seed, factor) for seed in range(MAPS)] for factor in FACTORS])
    print_header(["lag, over the default", f"tours, of {MAPS}", "as short as at any lag"])
    for factor, found in zip(FACTORS, lengths, strict=True):
        tours = np.isfinite(found)
        print_row([factor, tours.sum(), (tours & (found <= 1.0001 * lengths.min(axis=0))).sum()])
