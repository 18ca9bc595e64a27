"""Winner-take-all learning finds clusters in the plane, and a feature map shows the gaps between them."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import competitive, plot

key = jax.random.key(0)
centres = np.array([[0.2, 0.3], [0.8, 0.9], [0.9, 0.2]])
data = np.repeat(centres, 60, axis=0) + np.random.default_rng(0).normal(0, 0.06, (180, 2))

axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1]
found = {form: competitive.fit(key, data, 3, form=form) for form in ("lecture", "seeded")}
for ax, (form, clustering) in zip(axes, found.items(), strict=False):
    print(f"{form} form: the units win {clustering.sizes} rows, SSE {clustering.sse:.2f}")
    plot.prototypes(clustering, data, ax=ax).set_title(f"{form} form")

feature_map = competitive.fit_map(key, data, (10, 10))
print(f"10×10 map: quantisation error {feature_map.quantization_error:.3f}, ", end="")
print(f"topographic error {feature_map.topographic_error:.1%}")
plot.u_matrix(feature_map, ax=axes[2]).set_title("U-matrix")
plt.savefig("clusters.png")
