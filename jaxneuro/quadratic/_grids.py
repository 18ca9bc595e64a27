"""Whole numbers of a wide range, searched on ever finer grids.

The network cannot feel a step of 1 beside steps of a million. So it first chooses among a few evenly spaced
values of each wide variable, and then among closer ones round its answer, until they are 1 apart.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._integers import IQP, WIDE, Encoding
from jaxneuro.quadratic._presolve import Presolved

# `benchmarks/tune_quadratic.py grids` shows the first two, and `WIDE`, beside their neighbours.
_REACH = 16  # values to either side of a grid's middle
_FINER = 4  # the factor by which the spacing falls
_WIDER = (128, 1024)  # reaches to try where nothing was feasible, as between an equality's rare solutions


class Grid(NamedTuple):
    """The states `middle + spacing · z`, for whole z, within the bounds `low` and `high`."""

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    spacing: np.ndarray
    reach: float
    """The largest z of a wide variable."""

    @classmethod
    def coarsest(cls, problem: Constrained, *, presolves: bool) -> "Grid | None":
        """One that spans the whole problem; None if the method would meet no wide variable."""
        if (problem.encoding.high - problem.encoding.low <= WIDE).all():
            return None
        low, high, _ = Presolved.of(problem).encoding
        wide = high - low > WIDE
        if presolves and not wide.any():
            return None
        spacing = np.where(wide, np.ceil((high - low) / (2 * _REACH)), 1)
        return cls(low, high, low + spacing * ((high - low) // (2 * spacing)) * wide, spacing, _REACH)

    @property
    def is_finest(self) -> bool:
        return bool((self.spacing == 1).all())

    @property
    def levels(self) -> int:
        """The number of spacings from this to the finest, both included."""
        return 1 + int(np.ceil(np.log(self.spacing.max()) / np.log(_FINER)))

    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest z."""
        reach = np.where(self.high - self.low > WIDE, self.reach, np.inf)
        least, most = np.trunc((np.stack([self.low, self.high]) - self.middle) / self.spacing)
        return least.clip(min=-reach), most.clip(max=reach)

    def posed(self, problem: Constrained) -> Constrained:
        """The problem in z, whose value is the cost above the middle's.

        A hard row gives way by half a step of each variable, so the point nearest a feasible state keeps it.
        """
        change = Encoding(self.middle, self.middle, scipy.sparse.diags_array(self.spacing, format="csr"))
        cost, rows, (least, most) = change.substituted(problem.cost()), problem.rows, self._steps()
        give = rows.hard * (abs(rows.matrix) @ (self.spacing // 2))
        rows = rows._replace(low=rows.low - give, high=rows.high + give).on_bits(change)
        return problem.replaced(IQP(cost.matrix, cost.linear, low=least, high=most), rows)

    def states(self, steps: np.ndarray) -> np.ndarray:
        return (self.middle + self.spacing * steps).astype(np.int64)

    def around(self, steps: np.ndarray, *, gained: bool) -> "Grid":
        """The next grid. It is finer, unless the answer has gained by going far, and may want to go on."""
        far = gained and (np.abs(steps[self.high - self.low > WIDE]) > self.reach / 2).any()
        spacing = self.spacing if far else np.minimum(self.spacing, np.ceil(self.spacing.max() / _FINER))
        reach = _REACH if self.reach == np.inf else self.reach
        return self._replace(middle=self.states(steps).astype(float), spacing=spacing, reach=reach)

    def wider(self) -> "Grid | None":
        """The next grid after one where nothing was feasible. The last holds every state."""
        least, most = self._steps()
        spans_all = ((most - least + 2) * self.spacing > self.high - self.low + 1).all()
        if spans_all and self.is_finest:
            return None
        if spans_all or self.reach >= _WIDER[-1]:
            return self._replace(spacing=np.ones_like(self.spacing), reach=np.inf)
        return self._replace(reach=next(reach for reach in _WIDER if reach > self.reach))
