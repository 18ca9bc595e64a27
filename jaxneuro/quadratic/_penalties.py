"""Constraints as the penalties of one QUBO, for solvers that know no constraints.

Its bits are those of the variables; then those of each soft row's excess and shortfall, which the cost pays
for, so that the row can be held like a hard one; and then the slack.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._integers import Encoding
from jaxneuro.quadratic._problems import QUBO
from jaxneuro.quadratic._rows import Rows

_MARGIN = 1.1


def _dearest_unit(rows: Rows) -> np.ndarray:
    """The most that one more unit of miss can add to each soft row's cost."""
    return rows.weights * np.where(rows.squared, 2 * rows.worst_misses(), 1)


def default_strength(cost: QUBO, rows: Rows) -> float:
    """A tenth more than any one bit can change the cost, with that of the soft rows."""
    ising = cost.to_ising()
    change = 2 * (abs(ising.matrix).sum(axis=1) + abs(ising.linear)) + _dearest_unit(rows) @ abs(rows.matrix)
    return _MARGIN * change.max() or 1.0


def _slack(widest: int, two_sided: bool) -> list[int]:
    """Weights of bits whose sums, or one more, reach every gap between an allowed sum and the highest."""
    weights = [2**k for k in range(1, widest.bit_length())]
    if weights and two_sided:
        weights[-1] = widest - 1 - sum(weights[:-1])  # a wider gap would excuse a sum that is too low
    return weights


class Penalties(NamedTuple):
    rows: Rows
    """On the variables' bits, with bounds that they can reach."""
    misses: Encoding
    """Each row's excess, and then each row's shortfall."""
    slack: list[list[int]]

    @classmethod
    def of(cls, rows: Rows) -> "Penalties":
        """For whole rows on bits, each of which, if hard, some sum within its reach satisfies."""
        least, most = rows.reach()
        spans = np.concatenate([most - rows.high, rows.low - least]).clip(min=0) * np.tile(~rows.hard, 2)
        low, high = (
            np.maximum(rows.low, least).clip(max=rows.high),
            np.minimum(rows.high, most).clip(rows.low),
        )
        slack = list(map(_slack, (high - low).astype(np.int64).tolist(), low > least))
        return cls(rows._replace(low=low, high=high), Encoding.of(np.zeros(len(spans)), spans), slack)

    def bits(self, own: np.ndarray) -> np.ndarray:
        """The variables' bits, followed by the others that make the penalty least."""
        rows = self.rows
        sums = rows.matrix @ own
        misses = self.misses.encode(np.concatenate([sums - rows.high, rows.low - sums])[None])[0]
        excess, shortfall = self.misses.decode(misses).reshape(2, -1)
        bits = [*own, *misses[: self.misses.matrix.nnz]]
        for gap, weights in zip(rows.high - sums + excess - shortfall, self.slack, strict=True):
            chosen = []
            for weight in reversed(weights):
                chosen.append(gap >= weight)
                gap -= weight * chosen[-1]
            bits += reversed(chosen)
        return np.array(bits, np.int8)

    def qubo(self, cost: QUBO, strength: float) -> QUBO:
        rows, count = self.rows, len(self.slack)
        misses = self.misses.matrix[:, : self.misses.matrix.nnz]
        excess, shortfall = misses[:count], misses[count:]
        weights = np.array([weight for own in self.slack for weight in own], float)
        starts = np.cumsum([0, *map(len, self.slack)])
        slack = scipy.sparse.csr_array((weights, np.arange(len(weights)), starts), (count, len(weights)))
        sums = scipy.sparse.hstack([rows.matrix, shortfall - excess, slack], format="csr")
        paid = scipy.sparse.hstack([0 * rows.matrix, shortfall + excess, 0 * slack], format="csr")
        below = rows.high - (rows.low < rows.high)
        strengths = np.where(rows.hard, strength, _dearest_unit(rows)) / (1 + (rows.low < rows.high))
        matrix = scipy.sparse.csr_array(cost.matrix, copy=True)
        matrix.resize(sums.shape[1], sums.shape[1])
        matrix += sums.T @ (sums * strengths[:, None]) + paid.T @ (
            paid * (rows.weights * rows.squared)[:, None]
        )
        linear = paid.T @ (rows.weights * ~rows.squared) - sums.T @ (strengths * (below + rows.high))
        linear[: cost.size] += cost.linear
        return QUBO(matrix, linear, cost.constant + np.sum(strengths * below * rows.high))
