"""A memory of coupled oscillators (Nishikawa, Lai and Hoppensteadt, 2004). Writes oscillators.png.

A bit is a phase of 0 or π. With Hebb's couplings alone, no stored pattern is stable. A second harmonic of
strength ε holds it, once 2ε exceeds the fastest growth rate of a disturbance.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import dynamics

N, rng = 100, np.random.default_rng(0)
patterns = rng.choice([-1.0, 1.0], (6, N))
couplings, pattern = patterns.T @ patterns / N, patterns[0]


def energy(phases: jax.Array, epsilon: jax.Array) -> jax.Array:
    gaps = phases[:, None] - phases[None]
    return -jnp.sum(couplings * jnp.cos(gaps) / 2 + epsilon / (4 * N) * jnp.cos(2 * gaps))


def overlap(phases: jax.Array, epsilon: jax.Array) -> jax.Array:
    rest = dynamics.relax_energy(energy, phases, epsilon, tolerance=1e-4)
    return jnp.abs(jnp.mean(pattern * jnp.exp(1j * rest.state)))


aligned = couplings * np.outer(pattern, pattern)
threshold = np.linalg.eigvalsh(aligned - np.diag(aligned.sum(axis=1))).max() / 2
epsilons, noisy = threshold * np.linspace(0.05, 1.95, 20), np.arccos(pattern) + 0.3 * rng.normal(size=N)
overlaps = jax.vmap(overlap, (None, 0))(noisy, epsilons)
print(f"recall is exact from ε = {epsilons[np.argmax(overlaps > 0.9999)]:.3f}; theory says {threshold:.3f}")

figure, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
ax.plot(epsilons, overlaps, "o-", label="at the minimum")
ax.axvline(threshold, color="grey", label="linear stability")
ax.set(xlabel="second harmonic ε", ylabel="overlap with the pattern")
ax.legend()
figure.savefig("oscillators.png", dpi=90)
