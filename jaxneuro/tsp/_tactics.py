"""The constants of the search round the network."""

from typing import NamedTuple


class Tactics(NamedTuple):
    """`benchmarks/tune_tsp_search.py` fits these. Costs count in gaps, and merits in the log of a chance."""

    # A window's first cut.
    patience: float = 30.0
    """The fruitless windows at a stop that halve its promise."""
    fatigue: float = 2.0
    """The power of that promise in the chance of starting there."""
    dearness: float = 0.56
    """The merit of a gap of cost."""
    dear_start: float = 0.15
    """The share of windows that start at one of the tour's dearest roads."""

    # Its hops.
    greed: float = 5.0
    """The merit of a gap that is gained by joining a road and cutting another."""
    depth: float = 0.73
    """The merit of leaving from a stop, for each gap that was gained on the way there."""
    recency: float = 0.32
    """The same, for each stop that was chosen before it."""
    reach: float = 0.15
    """The share of the first cut's cost that widens the window's gap."""
    along: float = 6.0
    """The demerit of a hop along the tour."""
    jump: float = 0.3
    """The greatest share of a window's hops that go to a dear road."""
    guided: float = 0.68
    """The share of windows that follow another tour."""
    follow: float = 8.0
    """The merit of a road on which the two tours differ."""
    leap: float = 0.05
    """The share of such a window's hops that go to a difference elsewhere."""
    own_guide: float = 0.25
    """The share of guides that are the tour's own parent."""

    # Children.
    first_life: float = 1.5
    """The windows that a first tour gets, for each stop."""
    life: float = 1.9
    """The windows that a child gets, for each stop at which it differs from its parent."""
    reprieve: float = 5.0
    """The further windows that each gain earns."""
    ruin: float = 4.0
    """The greatest radius within which a child inherits no road."""
    noise: float = 0.97
    """How far the choice of a nearest neighbour is disturbed."""
    inherited: float = 190.0
    """The fruitless windows that a stop counts if it keeps its parent's roads."""


TACTICS = Tactics()
