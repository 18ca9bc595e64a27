"""A 2:3:1 network learns the Hénon map. Some starts end in local minima; the best redraws the attractor."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import feedforward, metrics, plot, training

series = [0.1, 0.1]
for _ in range(2100):
    series.append(1 - 1.4 * series[-1] ** 2 + 0.3 * series[-2])
x, y = feedforward.delay_embed(series[100:], 2)


def restart(key: jax.Array) -> training.Result:
    params = feedforward.init(key, (2, 3, 1), scale=5.0)  # large starting weights often get stuck
    return feedforward.train(params, x[:300], y[:300], feedforward.lbfgs(), epochs=600)


runs = jax.jit(jax.vmap(restart))(jax.random.split(jax.random.key(0), 16))
network = feedforward.best(runs).params
error = metrics.rmse(network(x[300:]), y[300:])
print("training RMSE of each start:", np.sort(np.sqrt(runs.loss)).round(4))
print(f"held-out RMSE of the best: {error:.5f}")

orbit = feedforward.forecast(network, x[-1], 2000)
axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1]
plot.learning_curve(runs, ax=axes[0]).set_title("16 starts")
for ax, values, title in zip(axes[1:], (series[100:], orbit), ("the map", "the network"), strict=True):
    ax.plot(values[:-1], values[1:], ".", markersize=1.5)
    ax.set(title=title, xlabel="x(n)", ylabel="x(n + 1)")
plt.savefig("henon.png")
