"""Fifteen points in two classes, separated by one linear, logistic or step unit."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import feedforward, metrics, plot

points = np.array(
    [
        [
            0.272,
            0.506,
            0.526,
            0.932,
            0.369,
            0.524,
            0.750,
            0.005,
            0.641,
            0.827,
            0.629,
            0.818,
            0.112,
            0.351,
            0.739,
        ],
        [
            0.987,
            0.371,
            0.900,
            0.968,
            0.938,
            0.196,
            0.594,
            0.972,
            0.926,
            0.617,
            0.232,
            0.295,
            0.318,
            0.813,
            0.706,
        ],
    ]
).T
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
