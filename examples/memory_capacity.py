"""Hebb's capacity against theory: `python memory_capacity.py [NEURONS [LOAD...]]`. Writes capacity.png."""

import sys

import jax
import matplotlib.pyplot as plt

from jaxneuro import memory, plot

neurons = int(sys.argv[1]) if sys.argv[1:] else 1000
loads = [float(load) for load in sys.argv[2:]] or [0.05, 0.105, 0.138, 0.16, 0.185, 0.25, 0.37]
curve = memory.capacity(jax.random.key(0), neurons, [round(load * neurons) for load in loads])
for load, errors, overlaps in zip(curve.loads, curve.bit_error, curve.overlap, strict=True):
    theory = memory.hebb_bit_error(load)
    print(
        f"load {load:.3f}: bit error {errors.mean():.4f} (theory {theory:.4f}), overlap {overlaps.mean():.3f}"
    )

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
plot.capacity(curve, measure="bit_error", ax=left)
plot.capacity(curve, measure="overlap", ax=right)
figure.savefig("capacity.png", dpi=90)
