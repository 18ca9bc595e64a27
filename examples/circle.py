"""Inside or outside a circle: a perceptron fails, a 2:5:1 network succeeds, and damage degrades it."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

from jaxneuro import feedforward, metrics, plot

key, random = jax.random.key(0), np.random.default_rng(0)
x, fresh = random.uniform(-1, 1, (100, 2)), random.uniform(-1, 1, (1000, 2))
y, fresh_y = (np.linalg.norm(points, axis=1) < 0.75 for points in (x, fresh))

axes = plt.subplots(1, 2, figsize=(8.4, 4), layout="constrained")[1]
accuracy = {}
for ax, sizes in zip(axes, [(2, 1), (2, 5, 1)], strict=True):
    params = feedforward.init(key, sizes, output="logistic")
    network = feedforward.train(params, x, y, optax.adam(0.05), epochs=1000).params
    accuracy[sizes] = metrics.accuracy(np.asarray(network(fresh)) >= 0.5, fresh_y)
    print(f"{sizes}: {accuracy[sizes]:.0%} of fresh points right")
    plot.decision_regions(network, x, y, ax=ax).set_title(":".join(map(str, sizes)))
plt.savefig("circle.png")


@jax.jit
def accuracy_after(share: float) -> jax.Array:
    damaged = jax.vmap(feedforward.damage, (0, None, None))(jax.random.split(key, 200), network, share)
    return jax.vmap(lambda each: metrics.accuracy(each(fresh) >= 0.5, fresh_y))(damaged).mean()


tolerance = {share: float(accuracy_after(share)) for share in (0.0, 0.05, 0.1, 0.2, 0.5)}
for share, right in tolerance.items():
    print(f"with {share:.0%} of the weights cut: {right:.0%} right on average")
