"""A ring attractor (Ben-Yishai, Bar-Or and Sompolinsky, 1995) holds an angle. Writes ring_attractor.png.

A faint cue grows into a bump, which stays where it is. Its half-width θ solves J₁ (θ − sin θ cos θ) = 2π.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

from jaxneuro import dynamics, layered

N, J0, J1 = 360, -4.0, 4.0
angles, cues = np.linspace(-np.pi, np.pi, N, endpoint=False), np.array([-2.0, 0.3, 1.0])


def recurrent(weights: jax.Array, rates: jax.Array) -> jax.Array:  # and a current of 1 into every neuron
    return -rates @ weights @ rates / 2 - rates.sum()


weights = (J0 + J1 * np.cos(angles[:, None] - angles)) / N
ring = layered.Hierarchy([layered.Layer(N, dynamics.Diode())], [layered.Coupling(0, recurrent, weights)])
bumps = jax.vmap(lambda cue: dynamics.simulate(ring, 0.01 * jnp.cos(angles - cue), 60.0).output)(cues)

held, widths = np.angle(bumps @ np.exp(1j * angles)), np.pi * np.mean(bumps > 0, axis=1)
width = scipy.optimize.brentq(lambda t: J1 * (t - np.sin(t) * np.cos(t)) - 2 * np.pi, 0, np.pi)
height = 1 / (-np.cos(width) - J0 * (np.sin(width) - width * np.cos(width)) / np.pi)
theory = height * np.maximum(np.cos(angles - cues[:, None]) - np.cos(width), 0)
print(f"the angles held are {held.round(3)}, with half-widths {widths.round(3)}; theory says {width:.3f}")

figure, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
ax.plot(angles, bumps.T, linewidth=3)
ax.legend(ax.plot(angles, theory.T, "k:")[:1], ["theory"])
ax.set(xlabel="preferred angle", ylabel="rate")
figure.savefig("ring_attractor.png", dpi=90)
