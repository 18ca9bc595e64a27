"""The travelling salesman on the RC circuit: a neuron for each edge or each position, and a search."""

import lazy_loader

# Learning brings optax with it, so the names in __init__.pyi are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
