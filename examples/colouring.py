"""Colour the Petersen graph. Three colours are enough; with two, the result says that none was found."""

import jax
import numpy as np

from jaxneuro import quadratic

edges = [edge for k in range(5) for edge in ([k, (k + 1) % 5], [k, k + 5], [k + 5, (k + 2) % 5 + 5])]

for colours in 2, 3:
    bits = np.arange(10 * colours).reshape(10, colours)  # one for each node and colour
    one_colour = [quadratic.one_hot(node) for node in bits]
    ends_differ = [quadratic.at_most(bits[edge, colour]) for edge in edges for colour in range(colours)]
    problem = quadratic.Constrained(bits.size, one_colour + ends_differ)
    solution = quadratic.solve(jax.random.key(0), problem, restarts=16)
    found = solution.state.reshape(bits.shape).argmax(axis=1) if solution.feasible else "none found"
    print(f"{colours} colours: {found}")
