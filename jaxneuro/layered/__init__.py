"""Continuous Hopfield networks in layers, trained by equilibrium propagation or by implicit gradients."""

from jaxneuro._fit_driver import DivergenceError, Fit
from jaxneuro._fitting import Model
from jaxneuro.layered._fit import fit
from jaxneuro.layered._network import (
    Network,
    Rest,
    Synapses,
    equilibrium_propagation,
    init,
    settle,
    stabilize,
    to_network,
)

__all__ = [
    "DivergenceError",
    "Fit",
    "Model",
    "Network",
    "Rest",
    "Synapses",
    "equilibrium_propagation",
    "fit",
    "init",
    "settle",
    "stabilize",
    "to_network",
]
