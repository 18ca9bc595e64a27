"""Figures. Each function draws on `ax`, or on a new figure, and returns matplotlib's object."""

import lazy_loader

# Each figure brings its model package with it, so the names in __init__.pyi are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
