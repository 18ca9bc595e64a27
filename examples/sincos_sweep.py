"""Which learning rate η and momentum α teach a 2:6:1 network cos x from x and sin x? One vmap tries all."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import feedforward, io, plot

table = io.read_table(Path(__file__).with_name("sincos.dat")).numbers([0, 1, 2])
table = np.random.default_rng(0).permutation(table)  # the rule takes the patterns in order
x, y = table[:, :2] - [np.pi, 0], table[:, 2]
rates, momenta = [0.003, 0.01, 0.03, 0.1, 0.3, 1.0], [0.0, 0.5, 0.9]

runs = feedforward.sweep(
    jax.random.key(0),
    lambda key: feedforward.init(key, (2, 6, 1)),
    x,
    y,
    rates=rates,
    momenta=momenta,
    seeds=5,
    epochs=300,
)
errors = np.median(np.sqrt(2 * runs.loss), axis=0)  # the loss is the mean of ½ (b − b̂)²
print("median RMSE of 5 seeds\n      η" + "".join(f"{f'α = {alpha}':>10}" for alpha in momenta))
for rate, row in zip(rates, errors, strict=True):
    print(f"{rate:>7}" + "".join(f"{error:>10.4f}" if error < np.inf else "  diverged" for error in row))
i, j = np.unravel_index(errors.argmin(), errors.shape)
print(f"recommended: η = {rates[i]}, α = {momenta[j]}")

axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1]
for k, ax in enumerate(axes):
    plot.learning_curve(runs.losses[0, :, k], names=[f"η = {rate}" for rate in rates], ax=ax)
    ax.set_title(f"α = {momenta[k]}")
plt.savefig("sincos_sweep.png")
