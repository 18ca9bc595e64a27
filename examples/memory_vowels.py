"""Hebb's rule holds three vowels on 25 neurons, but not five. Writes vowels.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import io, memory, plot

vowels = np.stack([io.read_bitmap(Path(__file__).parent / "vowels" / f"{v}.txt").ink for v in "AEIOU"])
three, five = memory.store(vowels[:3], "hebb"), memory.store(vowels, "hebb")
damaged = vowels[:3].copy()
damaged[:, 1, 1:3] ^= True
recalled = memory.recall(three, damaged)
print("three vowels, recalled from damaged copies:", recalled.stored)

ends = memory.recall(five, vowels)
print("five vowels, stable:", memory.stable(five))
print("five vowels, ending on a spurious state:", ends.spurious)
print("five vowels, stable by the projection rule:", memory.stable(memory.store(vowels, "projection")))

figure, panels = plt.subplot_mosaic(
    "AB;AC", figsize=(8.5, 4.4), layout="constrained", gridspec_kw={"hspace": 0.1}
)
plot.hinton(three, ax=panels["A"])
plot.filmstrip([*damaged, *recalled.state], most=3, ax=panels["B"]).set_title("3 stored: probes over results")
plot.filmstrip([*vowels, *ends.state], most=5, ax=panels["C"]).set_title("5 stored: none stays as it is")
figure.savefig("vowels.png", dpi=90)
