"""Continuous Hopfield networks in layers, trained by equilibrium propagation or by implicit gradients."""

from jaxneuro._fitting import DivergenceError, Fit, Model
from jaxneuro.layered._circuit import Synapses, to_network
from jaxneuro.layered._fit import fit
from jaxneuro.layered._network import Network, Rest, init, settle, stabilize
from jaxneuro.layered._propagation import equilibrium_propagation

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
