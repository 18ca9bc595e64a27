"""Continuous Hopfield networks in layers, trained by equilibrium propagation or by implicit gradients."""

from jaxneuro._fit_driver import DivergenceError, Fit
from jaxneuro._fitting import Model
from jaxneuro.layered._fit import fit
from jaxneuro.layered._hierarchy import Hierarchy
from jaxneuro.layered._network import (
    Network,
    Synapses,
    init,
    init_convolutional,
    init_resistive,
    stabilize,
    to_network,
)
from jaxneuro.layered._parts import Attention, Convolution, Coupling, Dense, Layer, Resistors, Synapse
from jaxneuro.layered._propagation import equilibrium_propagation
from jaxneuro.layered._settle import Rest, settle

__all__ = [
    "Attention",
    "Convolution",
    "Coupling",
    "Dense",
    "DivergenceError",
    "Fit",
    "Hierarchy",
    "Layer",
    "Model",
    "Network",
    "Resistors",
    "Rest",
    "Synapse",
    "Synapses",
    "equilibrium_propagation",
    "fit",
    "init",
    "init_convolutional",
    "init_resistive",
    "settle",
    "stabilize",
    "to_network",
]
