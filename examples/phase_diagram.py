"""Hopfield's memory by load and temperature, beside replica theory (Amit, Gutfreund and Sompolinsky, 1985).

Each chain of Gibbs sampling starts on a stored pattern. Writes phase_diagram.png.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import memory

N, CHAINS = 1500, 5
loads, temperatures = np.linspace(0.01, 0.19, 7), np.linspace(0.1, 1.3, 7)


def replica_overlap(load: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    """The retrieval state of the replica-symmetric equations, or 0 where there is none."""
    z = np.linspace(-6, 6, 401)
    gaussian = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    m = r = np.ones(np.broadcast(load, temperature).shape)
    for _ in range(150):
        spins = np.tanh((m[..., None] + np.sqrt(load * r)[..., None] * z) / temperature[..., None])
        m, q = spins @ gaussian, spins**2 @ gaussian
        r = (r + q / np.maximum(1 - (1 - q) / temperature, 0.01) ** 2) / 2
    return m


def sampled_overlaps(key: jax.Array, load: float) -> list[float]:
    patterns = np.random.default_rng(0).choice([-1, 1], (round(load * N), N))
    stored, starts = memory.store(patterns, "hebb"), patterns[:CHAINS]
    runs = (memory.sample(key, stored, starts, temperature=t, max_steps=60) for t in temperatures)
    return [np.median(np.abs(np.mean(run.state * starts, axis=1))) for run in runs]


sampled = np.transpose([sampled_overlaps(jax.random.key(0), load) for load in loads])
theory = replica_overlap(loads, temperatures[:, None])
gap = np.median(np.abs(sampled - theory)[theory > 0.5])
print(f"where theory has a memory, the overlaps differ by a median of {gap:.3f}")

figure, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
figure.colorbar(ax.pcolormesh(loads, temperatures, sampled, vmin=0, vmax=1), label="sampled overlap")
fine, hot = np.linspace(0.001, 0.2, 40), np.linspace(0.02, 1, 25)
ax.contour(fine, hot, replica_overlap(fine, hot[:, None]), [0.3], colors="red")
ax.plot(fine, 1 + np.sqrt(fine), "w--")
for name, place in {"retrieval": (0.01, 0.1), "spin glass": (0.12, 0.9), "paramagnet": (0.0, 1.32)}.items():
    ax.annotate(name, place, bbox={"facecolor": "white"})
ax.set(xlabel="patterns per neuron", ylabel="temperature", ylim=(0, 1.4))
figure.savefig("phase_diagram.png", dpi=90)
