"""The RC equation C dv/dt = W φ(v) − v/R + I: networks, their energy and the one integrator."""

import lazy_loader

# The solvers bring diffrax with them, so the names in __init__.pyi are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
