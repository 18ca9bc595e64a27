"""A polynomial through every point loses to a cubic on fresh points. Early stopping saves a large network."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import feedforward, metrics, plot

random = np.random.default_rng(1)
x, held, fresh = np.linspace(-1, 1, 12), random.uniform(-1, 1, 30), random.uniform(-1, 1, 300)
y, held_y, fresh_y = (2 * at**3 - at + random.normal(0, 0.2, len(at)) for at in (x, held, fresh))

params = feedforward.init(jax.random.key(0), (1, 30, 1))
run = feedforward.train(params, x, y, feedforward.lbfgs(), epochs=500, validation=(held, held_y))
models = {
    "cubic": np.polynomial.Polynomial.fit(x, y, 3),
    "degree 11": np.polynomial.Polynomial.fit(x, y, 11),
    "1:30:1, stopped early": run.params,
    "1:30:1, last epoch": run.state.params,
}
axes = plt.subplots(1, 5, figsize=(16, 3.2), layout="constrained")[1]
errors = {}
for ax, (name, model) in zip(axes, models.items(), strict=False):
    errors[name] = metrics.rmse(model(x), y), metrics.rmse(model(fresh), fresh_y)
    print(f"{name:>22}: RMSE {errors[name][0]:.3f} on its own points, {errors[name][1]:.3f} on fresh ones")
    plot.fit(model, x, y, ax=ax).set_title(name)
plot.learning_curve(run, ax=axes[4])
plt.savefig("overfitting.png")
