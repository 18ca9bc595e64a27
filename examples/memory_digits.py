"""Lippmann's experiment: eight patterns on 120 neurons, and a 3 with a quarter of its bits flipped.

The bitmaps are model-made, after his. Writes noisy_three.png.
"""

from pathlib import Path

import jax
import numpy as np

from jaxneuro import io, memory, plot

files = sorted((Path(__file__).parent / "digits").glob("*.txt"))
digits = np.stack([io.read_bitmap(file).ink for file in files])
probes = memory.corrupt(jax.random.key(0), np.tile(digits[3], (200, 1, 1)), probability=0.25)
results = memory.recall(memory.store(digits, "hebb"), probes, synchronous=True, trajectory=True)

right = np.asarray(results.stored & (results.nearest == 3))
steps = np.asarray(results.steps)
print(f"{right.mean():.0%} return to the 3, in {steps[right].min()} to {steps[right].max()} steps")
slowest = np.argmax(steps * right)
plot.filmstrip(jax.tree.map(lambda x: x[slowest], results)).figure.savefig("noisy_three.png", dpi=90)
