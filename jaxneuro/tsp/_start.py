"""First tours: batched restarts of the annealed network, and their growth from a sample to every city."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import PRNGKeyArray

from jaxneuro import restarts
from jaxneuro.tsp._anneal import anneal
from jaxneuro.tsp._grid import is_tour
from jaxneuro.tsp._roads import Roads
from jaxneuro.tsp._route import Route

WHOLE_LIMIT = 100
"""The most cities that the driver anneals at once."""
SAMPLE = 64
"""The stops annealed when there are more."""


class Annealed(NamedTuple):
    orders: np.ndarray
    """The best restarts' orders of stops."""
    lengths: np.ndarray
    """Every restart's length; infinite for one that ended on no allowed tour."""
    rounded: bool
    """Whether no restart ended on a tour, so that `orders` are the tours nearest to their outputs."""


def anneal_many(
    key: PRNGKeyArray,
    route: Route,
    roads: Roads,
    count: int,
    keep: int,
    carry_on: Callable[[int, float], bool],
) -> Annealed:
    """Run up to `count` restarts, while `carry_on(restarts so far, best length)`, and keep the best few."""
    distances = route.contracted(roads)
    chunk = restarts.chunk_size(distances.size, most=16)
    kept: list[tuple[bool, float, np.ndarray]] = []
    lengths = []
    for runs in restarts.run(key, anneal, count, distances, chunk=chunk):
        for tour, output in zip(runs.tour, runs.output, strict=True):
            rounded = not is_tour(output)
            order = route.expanded(
                scipy.optimize.linear_sum_assignment(np.nan_to_num(output), maximize=True)[1]
                if rounded
                else tour
            )
            cost = float(roads.total(order))
            lengths.append(np.inf if rounded or roads.takes_forbidden(order) else cost)
            kept.append((rounded, cost, order))
        kept = sorted(kept, key=lambda run: run[:2])[:keep]
        if not carry_on(len(lengths), min(lengths)):
            break
    rounded = kept[0][0]
    orders = np.array([order for was_rounded, _, order in kept if was_rounded == rounded])
    return Annealed(np.resize(orders, (keep, roads.size)), np.array(lengths), rounded)


def levels(size: int) -> list[int]:
    """The numbers of stops between the sample and the whole, which about double."""
    return (
        np.geomspace(SAMPLE, size, 1 + int(np.ceil(np.log2(size / SAMPLE)))).round().astype(int)[1:].tolist()
    )


def grow(roads: Roads, orders: np.ndarray) -> np.ndarray:
    """Extend tours of the first stops to all of `roads`: each new stop goes next to its nearest old one."""
    old = orders.shape[1]
    free = np.arange(int(roads.has_hub), old)
    hosts = np.concatenate([np.arange(old), roads.nearest(np.arange(old, roads.size), free, 1)[:, 0]])
    grown = []
    for order in orders:
        place = np.argsort(order)
        before = roads.is_pinned(hosts, np.roll(order, -1)[place[hosts]])  # the edge after it must stay
        offset = np.where(np.arange(roads.size) < old, 0, np.where(before, -1, 1))
        grown.append(np.argsort(3 * place[hosts] + offset, kind="stable"))
    return np.array(grown)
