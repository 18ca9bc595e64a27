"""Logic gates: McCulloch-Pitts units compute them, a perceptron learns AND and OR, and XOR needs a layer."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxneuro import feedforward, plot

key = jax.random.key(0)
x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
gates = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "XOR": [0, 1, 1, 0]}
print("by hand, AND:", feedforward.neuron([1, 1], 2, x), "OR:", feedforward.neuron([1, 1], 1, x))
print("by hand, NOT:", feedforward.neuron([-1], 0, [[0], [1]]))

axes = plt.subplots(1, 4, figsize=(13, 3.2), layout="constrained")[1]
runs = {}
for ax, (name, y) in zip(axes, gates.items(), strict=False):
    runs[name] = run = feedforward.perceptron_rule(feedforward.init_perceptron(key, 2), x, y)
    print(f"perceptron, {name}: {'learnt in' if run.stopped else 'not learnt after'} {run.epochs} passes")
    plot.decision_regions(run.params, x, y, ax=ax).set_title(f"perceptron, {name}")

params = feedforward.init(key, (2, 4, 1), output="logistic")
xor = feedforward.backpropagation(params, x, gates["XOR"], rate=0.5, momentum=0.8, epochs=500).params
print("2:4:1 network, XOR:", xor(x)[:, 0].round(2))
plot.decision_regions(xor, x, gates["XOR"], ax=axes[3]).set_title("2:4:1 network, XOR")
plt.savefig("logic_gates.png")
