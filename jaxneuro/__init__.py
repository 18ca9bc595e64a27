"""Hopfield networks from equation to circuit, in JAX. Import the subpackage that you need."""
