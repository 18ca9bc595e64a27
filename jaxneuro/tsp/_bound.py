"""Held and Karp's lower bound on the length of a tour, on the host in float64.

A *1-tree* is a spanning tree of all cities but the first, and two edges at that one. Every tour is a 1-tree,
so the cheapest is no longer than any tour. That stays true when Lagrange multipliers are added to the edges
at each city, and subtracted again. Subgradient steps raise the bound by moving them until each city has about
two edges. The steps look at a few edges for each city, but every bound that counts comes from all of them.

Reference: Held and Karp, "The traveling-salesman problem and minimum spanning trees: part II", 1971.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.tsp._problem import Problem
from jaxneuro.tsp._route import Route

_NEAR = 8  # edges of each city that the steps begin with
_ROUNDS, _STEPS = 24, 50  # each round ends with a tree over all the edges, which join those of the steps
_PATIENCE = 20  # steps without a gain, after which they are shortened
_DEFLECTION = 0.9  # the share of its last direction that a step keeps
_COARSER = 3.0  # from one scale of clusters to the next
_ROUNDING = 1e-13


class _Tree(NamedTuple):
    value: float
    """The bound that it gives."""
    tails: np.ndarray
    heads: np.ndarray


def lower_bound(
    distances: Any, *, start: int | str | None = None, end: int | str | None = None, open_path: bool = False
) -> float:
    """A length that no tour is shorter than: Held and Karp's bound, for up to 5,000 cities.

    On evenly spread cities it is within 1% of the shortest. It is a whole number if all distances are, and
    infinite if the allowed edges do not even connect the cities. The arguments are those of `solve`.

    Examples:
        >>> from jaxneuro import tsp
        >>> print(f"{tsp.lower_bound(tsp.ten_cities()):.4f}")  # the shortest tour is proven
        2.6907
    """
    problem = distances if isinstance(distances, Problem) else Problem.from_matrix(distances)
    costs, surplus = _as_round_trip(Route.of(problem, start, end, open_path))
    if len(costs) < 3:
        value = float(costs[0, -1] + costs[-1, 0]) if len(costs) > 1 else 0.0
    else:
        value = _ascend(costs, problem.directed)
    is_whole = math.isfinite(value) and abs(value) < 2**53 and (costs == np.floor(costs)).all()
    return math.ceil(value) - int(surplus) if is_whole else value - surplus


def _as_round_trip(route: Route) -> tuple[np.ndarray, float]:
    """The matrix, and how much longer its tours are. An open path's ends meet in a new first city."""
    costs, surplus = route.problem.matrix(), 0.0
    if not route.closed:
        far = (
            2 * np.ceil(np.abs(costs).max(where=np.isfinite(costs), initial=0))
            if route.problem.size > 1
            else 0
        )
        costs = np.pad(costs, (1, 0), constant_values=far)
        for edges, city in (costs[0, 1:], route.start), (costs[1:, 0], route.end):
            edges[[] if city is None else city] = 0
            surplus += far * (city is None)
        if not route.problem.directed:
            costs[0] = costs[:, 0] = np.minimum(costs[0], costs[:, 0])
    np.fill_diagonal(costs, np.inf)
    return costs, surplus


def _ascend(costs: np.ndarray, directed: bool) -> float:
    """The best bound. A city's multipliers for leaving and for arriving differ only if `directed`."""
    size, back = len(costs), np.ascontiguousarray(costs.T) if directed else costs
    multipliers = np.zeros((2, size))
    if directed:
        multipliers[0] = -np.nan_to_num(costs.min(axis=1), posinf=0)
        multipliers[1] = -np.nan_to_num((back + multipliers[:1]).min(axis=1), posinf=0)
    tree = _over_all(costs, back, multipliers, directed)
    best = tree.value
    if math.isinf(best):
        return math.inf
    if directed:  # the cheapest assignment is a bound too, which the steps near only slowly where costs tie
        try:
            best = max(
                best, _bound(costs, 0 * multipliers, *scipy.optimize.linear_sum_assignment(costs)).value
            )
        except ValueError:  # there is none
            return math.inf
    city, count = np.arange(size)[:, None], min(_NEAR, size - 1)
    near = [
        np.argpartition(rows + other[None], count - 1)[:, :count]
        for rows, other in ((costs, multipliers[1]), (back, multipliers[0]))[: 1 + directed]
    ]
    # With a tour among the few edges, their bound cannot run away.
    graph = scipy.sparse.coo_array((np.ones(size), tree[1:]), shape=costs.shape)
    tour = scipy.sparse.csgraph.depth_first_order(graph, 0, directed=False)[0]
    others = np.hstack([*near, np.roll(tour, 1)[np.argsort(tour), None]])
    edges = np.concatenate([city * size + others, others * size + city], axis=None)
    clusters = _clusters(costs, multipliers, tree)
    hope = 0.1 * np.abs(costs[tree.tails, tree.heads]).sum()  # by how much a step aims to beat the best

    for _ in range(_ROUNDS):
        edges = np.union1d(edges, [tree.tails * size + tree.heads, tree.heads * size + tree.tails])
        sparse = _Sparse(costs, edges[np.isfinite(costs.flat[edges])], directed)
        record, trial, direction, waited = -math.inf, multipliers, 0 * multipliers, 0
        for _ in range(_STEPS):
            tree = sparse.tree(trial)
            excess = np.stack([np.bincount(ends, minlength=size) - 1.0 for ends in tree[1:]])
            excess = excess if directed else np.stack([excess.mean(axis=0)] * 2)
            if tree.value > record:
                hope *= 1.3 if tree.value > record + hope / 4 > -math.inf else 1
                record, multipliers, waited = tree.value, trial, 0
            elif (waited := waited + 1) == _PATIENCE:
                hope, waited = hope / 2, 0
            if not excess.any():
                break
            direction = excess + _DEFLECTION * direction
            way = (clusters @ (clusters.T @ direction.T)).T
            trial = (
                trial + (hope + min(record - tree.value, hope)) / max((way * direction).sum(), 1e-300) * way
            )
        tree = _over_all(costs, back, multipliers, directed)
        best = max(best, tree.value)
        hope = max(hope, (record - tree.value) / 10)  # the new edges leave this to be gained again
    return best


def _clusters(costs: np.ndarray, multipliers: np.ndarray, tree: _Tree) -> Any:
    """A column for each cluster of the tree at each scale, which marks its cities by the root of that scale.

    It preconditions the steps: a far cluster's multipliers must move together, and as far as it is from
    others.
    """
    size, (_, tails, heads) = len(costs), tree
    lengths = costs[tails, heads] + multipliers[0, tails] + multipliers[1, heads]
    lengths = lengths - lengths.min()
    scale = np.quantile(lengths[lengths > 0], 0.25) if lengths.any() else 1.0
    columns = [scipy.sparse.eye_array(size) * scale**0.5]
    while (scale := _COARSER * scale) < lengths.max() and len(columns) < 40:
        joined = scipy.sparse.coo_array((lengths <= scale, (tails, heads)), shape=costs.shape).tocsr()
        joined.eliminate_zeros()
        labels = scipy.sparse.csgraph.connected_components(joined)[1]
        columns.append(scipy.sparse.csr_array((np.full(size, scale**0.5), (np.arange(size), labels))))
    return scipy.sparse.hstack(columns, format="csr")


def _bound(costs: np.ndarray, multipliers: np.ndarray, tails: np.ndarray, heads: np.ndarray) -> _Tree:
    terms = np.concatenate(
        [costs[tails, heads], multipliers[0, tails], multipliers[1, heads], -multipliers.ravel()]
    )
    total = terms.sum()
    return _Tree(
        float(total - _ROUNDING * np.abs(terms).sum() if np.isfinite(total) else total), tails, heads
    )


def _with_first_city(
    costs: np.ndarray, multipliers: np.ndarray, tails: Any, heads: Any, directed: bool
) -> _Tree:
    """The 1-tree of a spanning tree of the others: with the first city's cheapest way out and way in."""
    out, back = costs[0] + multipliers[1], costs[:, 0] + multipliers[0]
    onward = out.argmin()
    back[onward] = back[onward] if directed else np.inf
    return _bound(costs, multipliers, np.append(tails, [0, back.argmin()]), np.append(heads, [onward, 0]))


def _over_all(costs: np.ndarray, back: np.ndarray, multipliers: np.ndarray, directed: bool) -> _Tree:
    """The cheapest 1-tree, by Prim's method. Two cities are joined by the cheaper way between them."""
    size, (leaving, arriving) = len(costs), multipliers
    nearest, parent, inside, city = np.full(size, np.inf), np.ones(size, int), np.zeros(size), 1
    inside[0] = np.inf
    for _ in range(size - 2):
        inside[city] = nearest[city] = np.inf
        ways = costs[city] + arriving + leaving[city]
        ways = (np.minimum(ways, back[city] + leaving + arriving[city]) if directed else ways) + inside
        parent[ways < nearest] = city
        city = int(np.minimum(nearest, ways, out=nearest).argmin())
        if nearest[city] == np.inf:
            return _Tree(math.inf, parent, parent)
    a, b = np.arange(2, size), parent[2:]
    turned = costs[b, a] + leaving[b] + arriving[a] < costs[a, b] + leaving[a] + arriving[b]
    return _with_first_city(costs, multipliers, np.where(turned, b, a), np.where(turned, a, b), directed)


class _Sparse:
    """Some of the edges, each given by its flat index in the matrix."""

    def __init__(self, costs: np.ndarray, edges: np.ndarray, directed: bool) -> None:
        tails, heads = np.divmod(edges, len(costs))
        kept = (tails > 0) & (heads > 0) & (directed | (tails < heads))
        self.costs, self.directed, self.tails, self.heads = costs, directed, tails[kept], heads[kept]
        self.lengths, self.rows = (
            costs[self.tails, self.heads],
            np.searchsorted(self.tails, np.arange(len(costs) + 1)),
        )

    def tree(self, multipliers: np.ndarray) -> _Tree:
        weights = self.lengths + multipliers[0, self.tails] + multipliers[1, self.heads]
        weights = weights - weights.min() + 1e-300  # SciPy takes a zero for no edge
        matrix = scipy.sparse.csr_array((weights, self.heads, self.rows), shape=self.costs.shape)
        tree = scipy.sparse.csgraph.minimum_spanning_tree(matrix).tocoo()
        return _with_first_city(self.costs, multipliers, tree.row, tree.col, self.directed)
