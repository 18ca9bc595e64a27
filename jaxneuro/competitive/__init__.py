"""Networks that learn without targets: winner-take-all clustering and Kohonen's feature map."""

from jaxneuro.competitive._fit import Clustering, fit
from jaxneuro.competitive._fit_map import FeatureMap, fit_map
from jaxneuro.competitive._map import (
    init_map,
    learn_map,
    map_batch_step,
    map_step,
    quantization_error,
    topographic_error,
    u_matrix,
)
from jaxneuro.competitive._winner import init, learn, step, winner

__all__ = [
    "Clustering",
    "FeatureMap",
    "fit",
    "fit_map",
    "init",
    "init_map",
    "learn",
    "learn_map",
    "map_batch_step",
    "map_step",
    "quantization_error",
    "step",
    "topographic_error",
    "u_matrix",
    "winner",
]
