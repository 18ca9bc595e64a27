"""Figures. Each function draws on `ax`, or on a new figure, and returns matplotlib's object."""

from jaxneuro.plot._tsp import route

__all__ = ["route"]
