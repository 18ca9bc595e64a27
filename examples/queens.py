"""Eight queens: one in each row and column, and at most one on each diagonal."""

import jax
import numpy as np

from jaxneuro import quadratic

N = 8
squares = np.arange(N * N).reshape(N, N)
lines = [quadratic.one_hot(line) for line in (*squares, *squares.T)]
diagonals = [
    quadratic.at_most(board.diagonal(k)) for board in (squares, squares[::-1]) for k in range(1 - N, N)
]

solution = quadratic.solve(jax.random.key(0), quadratic.Constrained(N * N, lines + diagonals), restarts=32)
for row in solution.state.reshape(N, N):
    print(" ".join(".Q"[bit] for bit in row))
print(f"{np.sum(solution.violations == 0)} of {solution.restarts} restarts placed all the queens safely")
