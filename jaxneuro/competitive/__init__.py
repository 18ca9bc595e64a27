"""Networks that learn without targets: winner-take-all clustering and Kohonen's feature map."""

from jaxneuro.competitive._clusters import Clustering, fit, init, learn, step
from jaxneuro.competitive._map import (
    FeatureMap,
    fit_map,
    init_map,
    learn_map,
    map_batch_step,
    map_step,
    quantization_error,
    topographic_error,
    u_matrix,
)
from jaxneuro.competitive._winner import winner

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
