"""The driver: from a problem to the best tour that the network finds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro.restarts import Budget, Progress, device_name, host_generator
from jaxneuro.tsp import _start
from jaxneuro.tsp._anneal import anneal_window
from jaxneuro.tsp._problem import Problem
from jaxneuro.tsp._rewire import RENEWED_UP_TO, Reconnect, Rewiring
from jaxneuro.tsp._roads import Roads
from jaxneuro.tsp._route import Route

_WINDOWS_A_SECOND = 15_000  # a rough rate, used only to size the population for a time budget
_WINDOWS_A_MEMBER = 16  # for each city; with less effort than this, a tour is better off alone
_MOST_MEMBERS = 32
_WINDOWS_A_LEVEL = 3  # for each city of each tour, while growing from the sample
_CHECKPOINT_SECONDS = 20.0

Checkpoint = Callable[[np.ndarray, bool], Any]


class Stage(NamedTuple):
    """The state of `solve` after one of its stages."""

    name: str
    """One of "given", "annealing", "coarse to fine" and "rewiring"."""
    length: float
    """The best length so far; infinite while every tour takes a forbidden road."""
    seconds: float
    """The time since the call began, compilation included."""


class Solution(NamedTuple):
    """What `solve` returns."""

    tour: np.ndarray
    """Each city once, from the start; a round trip does not repeat it at the end."""
    length: float
    """The exact length, from the original distances."""
    closed: bool
    """Whether the length includes the way back to the start."""
    stages: tuple[Stage, ...]
    restart_lengths: np.ndarray
    """Each restart's length over the annealed cities; infinite if it ended on no allowed tour."""
    annealed_cities: int
    """How many cities the restarts ran on: all of up to 100, or else a sample."""
    rounded: bool
    """Whether no restart ended on a tour, so that rewiring began from outputs rounded to one."""
    windows: int
    """How many windows the network rewired."""
    device: str

    @property
    def restarts(self) -> int:
        return len(self.restart_lengths)

    @property
    def valid_restarts(self) -> int:
        """How many restarts ended on an allowed tour unaided."""
        return int(np.isfinite(self.restart_lengths).sum())


class NoTourError(ValueError):
    """Every tour that was found takes a forbidden road. `tour` is the one that takes the fewest."""

    def __init__(self, message: str, tour: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.tour = tour


def default_windows(cities: int) -> int:
    return min(300 * cities, 300_000 + 20 * cities)


def solve(
    key: PRNGKeyArray,
    distances: Any,
    *,
    start: int | str | None = None,
    end: int | str | None = None,
    open_path: bool = False,
    restarts: int = 16,
    windows: int | None = None,
    seconds: float | None = None,
    tour: Any = None,
    progress: Callable[[Progress], Any] | None = None,
    stop: Callable[[], bool] | None = None,
    checkpoint: Checkpoint | None = None,
    reconnect: Reconnect = anneal_window,
) -> Solution:
    """Find a short tour: batched restarts of the annealed network, then rewiring by the same network.

    Args:
        distances: a `Problem`, or a square matrix with the road from a to b in `distances[a, b]`.
        start: the first city, by position or name.
        end: the last city. Unless it is `start`, it makes the route an open path.
        open_path: do not return to the start. Ends that are not chosen are free.
        restarts: runs of the annealed network.
        windows: how many windows to rewire, rounded up to whole batches. By default it grows with the
            cities, or is unlimited when `seconds` is given.
        seconds: stop after this time. Compiling and one batch of restarts happen even if they take longer.
            Without it, one key gives one result on one kind of device.
        tour: rewire this tour, instead of annealing. The result is never longer.
        progress: called with a `restarts.Progress` after each batch.
        stop: polled after each batch; when it returns true, the best tour so far is returned.
        checkpoint: called with the best allowed tour so far and whether it is closed, about every 20
            seconds of the last stage.
        reconnect: the kernel that solves windows, for experiments and controls.

    Raises:
        NoTourError: if every tour found takes a forbidden road.

    Examples:
        >>> import jax
        >>> from jaxneuro import tsp
        >>> print(f"{tsp.solve(jax.random.key(0), tsp.ten_cities()).length:.6f}")
        2.690671
    """
    budget = Budget(seconds, stop)
    problem = distances if isinstance(distances, Problem) else Problem.from_matrix(distances)
    route = Route.of(problem, start, end, open_path)
    if restarts < 1 or (windows is not None and windows < 0):
        raise ValueError(f"restarts must be at least 1 and windows at least 0, got {restarts} and {windows}")
    if windows is None and seconds is None:
        windows = default_windows(problem.size)
    search = _Search(key, route, budget, windows, progress or (lambda _: None), reconnect)
    return search.run(restarts, tour, checkpoint or (lambda *_: None))


class _Search:
    """The state that the stages of one `solve` share."""

    def __init__(
        self,
        key: PRNGKeyArray,
        route: Route,
        budget: Budget,
        windows: int | None,
        progress: Callable[[Progress], Any],
        reconnect: Reconnect,
    ) -> None:
        self.route, self.budget, self.windows, self.progress = route, budget, windows, progress
        sample_key, self.anneal_key, rewire_key = jax.random.split(key, 3)
        self.roads = route.roads(route.stops(host_generator(sample_key)))
        self.rewiring = Rewiring(rewire_key, self.roads, reconnect)
        effort = (budget.seconds or 0) * _WINDOWS_A_SECOND if windows is None else windows
        self.members = int(np.clip(effort // (_WINDOWS_A_MEMBER * self.roads.size), 1, _MOST_MEMBERS))
        self.stages: list[Stage] = []

    def run(self, restarts: int, tour: Any, checkpoint: Checkpoint) -> Solution:
        route, roads = self.route, self.roads
        annealed = _start.Annealed(np.zeros((0, 0)), np.zeros(0), rounded=False)
        rewires = self.rewiring.possible and self.windows != 0
        if tour is not None:
            copies = self.members if roads.size <= RENEWED_UP_TO else 1  # all but one will start afresh
            orders = self._record("given", np.tile(route.order(roads, tour), (copies, 1)))
        else:
            if rewires:
                self.rewiring.warm_up()
            whole = route.problem.size <= _start.WHOLE_LIMIT
            annealed = self._anneal(roads if whole else route.roads(roads.cities[: _start.SAMPLE]), restarts)
            orders = annealed.orders
            orders = (
                self._record("annealing", orders)
                if whole
                else self._record("coarse to fine", self._grow(orders))
            )
        if rewires:
            orders = self._record("rewiring", self._rewire(orders, checkpoint))
        path = self._best_path(orders)
        _refuse_forbidden(route, path)
        return Solution(
            tour=path,
            length=self.stages[-1].length,
            closed=route.closed,
            stages=tuple(self.stages),
            restart_lengths=annealed.lengths,
            annealed_cities=max(0, annealed.orders.shape[1] - (not route.closed)),
            rounded=annealed.rounded,
            windows=self.rewiring.windows,
            device=device_name(),
        )

    def _best_path(self, orders: np.ndarray) -> np.ndarray:
        return self.route.path(self.roads, orders[self.roads.total(orders).argmin()])

    def _record(self, name: str, orders: np.ndarray) -> np.ndarray:
        length = self.route.problem.length(self._best_path(orders), closed=self.route.closed)
        self.stages.append(Stage(name, length, self.budget.elapsed()))
        return orders

    def _anneal(self, roads: Roads, restarts: int) -> _start.Annealed:
        def carry_on(count: int, best: float) -> bool:
            self.progress(Progress("annealing", count / restarts, best if roads is self.roads else np.inf))
            return not self.budget.spent()

        return _start.anneal_many(self.anneal_key, self.route, roads, restarts, self.members, carry_on)

    def _grow(self, orders: np.ndarray) -> np.ndarray:
        *coarse, _ = _start.levels(self.roads.size)
        effort: float = _WINDOWS_A_LEVEL * len(orders)  # for each stop
        if self.windows is not None:
            effort = min(effort, self.windows / self.roads.size / 3)
        total = effort * sum(coarse)
        for level, size in enumerate(coarse):
            roads = self.route.roads(self.roads.cities[:size])
            until = effort * sum(coarse[: level + 1])

            def carry_on(*_: Any, until: float = until) -> bool:
                self.progress(
                    Progress("coarse to fine", min(1, self.rewiring.windows / max(total, 1)), np.inf)
                )
                return self.rewiring.windows < until and not self.budget.spent()

            orders = self.rewiring.improve(roads, _start.grow(roads, orders), carry_on)
        return _start.grow(self.roads, orders)

    def _rewire(self, orders: np.ndarray, checkpoint: Checkpoint) -> np.ndarray:
        budget, windows = self.budget, np.inf if self.windows is None else self.windows
        saved_at = 0.0

        def carry_on(best: float, order: np.ndarray) -> bool:
            nonlocal saved_at
            if budget.elapsed() >= saved_at + _CHECKPOINT_SECONDS and not self.roads.takes_forbidden(order):
                checkpoint(self.route.path(self.roads, order), self.route.closed)
                saved_at = budget.elapsed()
            share = max(self.rewiring.windows / windows, budget.elapsed() / (budget.seconds or np.inf))
            self.progress(
                Progress("rewiring", min(share, 1), best if best < self.roads.penalty / 2 else np.inf)
            )
            return self.rewiring.windows < windows and not budget.spent()

        return self.rewiring.improve(self.roads, orders, carry_on)


def _refuse_forbidden(route: Route, path: np.ndarray) -> None:
    problem = route.problem
    if len(taken := np.flatnonzero(np.isinf(problem.legs(path, closed=route.closed)))):
        a, b = (problem.name(city) for city in np.roll(path, -taken[0])[:2])
        roads = "1 forbidden road," if len(taken) == 1 else f"{len(taken)} forbidden roads, such as"
        raise NoTourError(
            f"no allowed tour was found: the best takes {roads} {a} to {b}",
            path,
        )
