"""A 1:8:1 network fits y = 20 e^(−8.5x) (ln(0.9x + 0.2) + 1.5) on 50 points, and is checked on 50 others."""

import jax
import numpy as np

from jaxneuro import feedforward, metrics, plot

x, fresh = np.linspace(0, 1, 50), np.random.default_rng(0).uniform(0, 1, 50)
y, fresh_y = (20 * np.exp(-8.5 * at) * (np.log(0.9 * at + 0.2) + 1.5) for at in (x, fresh))

model = feedforward.fit(jax.random.key(0), x, y, hidden=[8], validation=0).model
predictions = model.predict(fresh)
for measure in metrics.sse, metrics.rmse, metrics.max_error:
    print(f"{measure.__name__} on the fresh points: {measure(predictions, fresh_y):.5f}")
plot.fit(model, fresh, fresh_y).figure.savefig("curve.png")
