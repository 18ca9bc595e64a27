"""Fifteen points in two classes, separated by one linear, logistic or step unit."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import feedforward, metrics, plot

x = [272, 506, 526, 932, 369, 524, 750, 5, 641, 827, 629, 818, 112, 351, 739]
y = [987, 371, 900, 968, 938, 196, 594, 972, 926, 617, 232, 295, 318, 813, 706]
points = np.c_[x, y] / 1000
classes = np.array([0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1])
linear, logistic, step = (
    feedforward.init_perceptron(jax.random.key(0), 2, activation=name)
    for name in ("linear", "logistic", "step")
)
runs = {
    "linear": feedforward.delta_rule(linear, points, classes, rate=0.2, epochs=25),
    "logistic": feedforward.delta_rule(logistic, points, classes, rate=2.0, epochs=200),
    "step": feedforward.perceptron_rule(step, points, classes, rate=0.2),
}
axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")[1]
for ax, (name, run) in zip(axes, runs.items(), strict=True):
    (a, b), threshold = run.params.weights[0][0], run.params.thresholds[0][0]
    right = metrics.accuracy(run.params(points) >= 0.5, classes)
    print(f"{name:>8}({a:.3f} x {b:+.3f} y {-threshold:+.3f}): {right:.0%} right")
    plot.decision_regions(run.params, points, classes, ax=ax).set_title(name)
plt.savefig("linear_classifier.png")

# Summed over the patterns, the changes are too large at the same rate.
summed = {
    rate: feedforward.delta_rule(linear, points, classes, rate=rate, epochs=500, batch_size=None)
    for rate in (0.075, 0.077, 0.2)
}
for rate, run in summed.items():
    print(f"summed changes, η = {rate}: {'diverged' if run.diverged else f'E = {run.loss:.4f}'}")
