"""Networks that learn from examples. Each is a pytree of weights: `init` makes one and `apply` runs it."""

from jaxneuro._fitting import DivergenceError, Fit, Model, Scaling, split
from jaxneuro.feedforward._fit import fit
from jaxneuro.feedforward._graph import Graph, Unit, init_graph
from jaxneuro.feedforward._layers import Network, apply, damage, init, init_perceptron, neuron
from jaxneuro.feedforward._lbfgs import lbfgs
from jaxneuro.feedforward._rules import (
    backpropagation,
    delta_rule,
    hebb,
    perceptron_rule,
    supervised_hebb,
    sweep,
)
from jaxneuro.feedforward._temporal import Elman, delay_embed, forecast, init_elman
from jaxneuro.feedforward._train import (
    best,
    cross_entropy,
    mean_squared_error,
    squared_error,
    train,
    train_shuffled,
)

__all__ = [
    "DivergenceError",
    "Elman",
    "Fit",
    "Graph",
    "Model",
    "Network",
    "Scaling",
    "Unit",
    "apply",
    "backpropagation",
    "best",
    "cross_entropy",
    "damage",
    "delay_embed",
    "delta_rule",
    "fit",
    "forecast",
    "hebb",
    "init",
    "init_elman",
    "init_graph",
    "init_perceptron",
    "lbfgs",
    "mean_squared_error",
    "neuron",
    "perceptron_rule",
    "split",
    "squared_error",
    "supervised_hebb",
    "sweep",
    "train",
    "train_shuffled",
]
