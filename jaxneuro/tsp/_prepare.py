"""From a problem on the host to the roads that the search takes."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.tsp._metrics import METRICS, on_sphere
from jaxneuro.tsp._potentials import WHOLLY, reduce_costs
from jaxneuro.tsp._roads import Points, Roads, Table, as_costs
from jaxneuro.tsp._route import HUB, TABULATED, Route

_FEWEST = 256
_CANDIDATES = 12  # nearest cities, for each city that is given by coordinates
_SAMPLES = 6  # each a quarter of the last, which give it two more candidates


class Prepared(NamedTuple):
    roads: Roads
    scale: float
    shift: float
    """A tour's length is about its cost times the scale, plus this."""


def _room(cities: int) -> int:
    """Sizes that round up to the same room share their compiled programs."""
    step = max(_FEWEST, 1 << max(0, (cities - 1).bit_length() - (1 if cities <= TABULATED else 3)))
    return -(-cities // step) * step


def prepare(route: Route) -> Prepared:
    problem, count = route.problem, len(route.cities)
    source, scale, shift = (_points if route.computed else _table)(route, _room(count))
    numbers: Any = (np.asarray(int(x)) for x in (count, problem.directed, len(route.chain) - 1))
    return Prepared(Roads(source, *numbers), float(scale), float(shift))


def _table(route: Route, room: int) -> tuple[Table, float, float]:
    distances, far = route.problem.distance(route.cities[:, None], route.cities[None]), 0
    if not route.closed:  # were the hub near, it would hide each city's own scale
        hub, far = route.chain.index(HUB), distances.max(where=np.isfinite(distances), initial=0)
        distances[hub] = distances[:, hub] = far
    np.fill_diagonal(distances, np.inf)
    costs, scale, shift = as_costs(distances, np)
    ties = costs.diagonal(1)[: len(route.chain) - 1].sum()  # which the search leaves out of a tour's cost
    padded: Any = np.pad(costs, (0, room - len(costs)))
    table = Table(padded, route.problem.directed)
    return table, scale, shift + scale * float(ties) - 2 * far


def _points(route: Route, room: int) -> tuple[Points, float, float]:
    problem = route.problem
    assert problem.points is not None and problem.metric is not None
    metric, points = METRICS[problem.metric], problem.points[route.cities]
    points = (points if metric.radians is None else on_sphere(metric.radians(points.T)).T) * metric.stretch
    points = np.pad(points - np.median(points, axis=0), ((0, 0), (0, 3 - points.shape[1])))
    scale = np.ldexp(1.0, np.frexp(np.abs(points).max())[1] + 3)  # a power of two keeps whole numbers exact
    points, hub = points / scale, -1 if route.closed else route.chain.index(HUB)
    near = _candidates(points, metric.norm)
    lengths = np.linalg.norm(points[near] - points[:, None], metric.norm, axis=-1)
    lengths[near == np.arange(len(near))[:, None]] = np.inf
    _, potentials = reduce_costs(lengths, WHOLLY, np, near)
    if not route.closed:
        potentials[hub] = -potentials.max()
        near[hub] = np.argsort(-potentials)[: near.shape[1]]
    shift = 2 * potentials.sum() - sum(potentials[a : a + 2].sum() for a in range(len(route.chain) - 1))
    numbers: Any = (
        [metric.norm == p for p in (2, 1, np.inf)],
        np.ravel(metric.stretch)[0] * metric.period / scale,
        0 if metric.lift is None else 1 / scale,
        metric.lift or 0,
    )
    padding = ((0, room - len(points)), (0, 0))
    columns: Any = np.pad(np.column_stack([points, potentials]), padding).astype(np.float32)
    indices: Any = np.asarray(hub), np.pad(near, padding)
    numbers = [np.asarray(x, np.float32) for x in numbers]
    return Points(columns, *numbers, *indices), scale, scale * shift


def _candidates(points: np.ndarray, norm: float) -> np.ndarray:
    """Each city's nearest others, and its nearest in ever smaller samples, which reach across gaps."""
    rng = np.random.default_rng(0)
    points = points + 1e-12 * rng.random(points.shape)  # equal points make a k-d tree quadratic
    shuffled, found = rng.permutation(len(points)), []
    for level in range(_SAMPLES + 1):
        sample = shuffled[: max(len(points) >> 2 * level, 4)]
        count = 2 if level else _CANDIDATES + 1
        found.append(sample[scipy.spatial.KDTree(points[sample]).query(points, count, p=norm)[1]])
    return np.hstack(found)
