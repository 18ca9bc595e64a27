"""The driver: from a problem to the best tour that the search finds, on every core and device."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import restarts as driver
from jaxneuro._random import fork
from jaxneuro.restarts import Budget, Progress, Reading, Span
from jaxneuro.tsp import _island, _tactics
from jaxneuro.tsp._effort import Effort
from jaxneuro.tsp._island import Island, Reconnect, Task
from jaxneuro.tsp._ops import below, uniform
from jaxneuro.tsp._prepare import prepare
from jaxneuro.tsp._problem import Problem
from jaxneuro.tsp._road_network import settle_roads
from jaxneuro.tsp._route import Route
from jaxneuro.tsp._tours import city_order

_MIGRATION = 24  # steps between exchanges of tours among the islands
_TARGET_SLACK = 1e-6  # the relative rounding of a cost in single precision

Checkpoint = Callable[[np.ndarray, bool], Any]


class Stage(NamedTuple):
    """The state of `solve` after one of its stages."""

    name: str
    """"nearest neighbour" or "given" for the first tours, and "rewiring" for the network's work."""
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
    """The length of each restart's best tour; infinite if it takes a forbidden road."""
    windows: int
    """How many windows the network settled."""
    stopped: bool
    """Whether `stop` or Ctrl-C ended the search."""
    compile_seconds: float
    device: str

    @property
    def restarts(self) -> int:
        return len(self.restart_lengths)

    @property
    def valid_restarts(self) -> int:
        """How many restarts ended on an allowed tour."""
        return int(np.isfinite(self.restart_lengths).sum())


class NoTourError(ValueError):
    """Every tour that was found takes a forbidden road. `tour` is the one that takes the fewest."""

    def __init__(self, message: str, tour: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.tour = tour


def solve(
    key: PRNGKeyArray,
    distances: Any,
    *,
    start: int | str | None = None,
    end: int | str | None = None,
    open_path: bool = False,
    restarts: int | None = None,
    windows: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    tour: Any = None,
    initial: Any = None,
    chunk: int | None = None,
    progress: Callable[[Progress], Any] | None = None,
    stop: Callable[[], bool] | None = None,
    checkpoint: Checkpoint | None = None,
    reconnect: Reconnect = settle_roads,
) -> Solution:
    """Find a short route: the steps of `search`, with an island of restarts on each core or device.

    Args:
        distances: a `Problem`, or a square matrix with the road from a to b in `distances[a, b]`.
        start: the first city, by position or name.
        end: the last city. Unless it is `start`, it makes the route an open path.
        open_path: do not return to the start. Ends that are not chosen are free.
        restarts: the tours that are worked on side by side. By default they grow with the effort.
        windows: how many windows to settle, rounded up to whole steps. By default it grows with the cities
            and the device, or is unlimited when `seconds` is given.
        seconds: stop after this time. Compiling and the first tours happen even if they take longer.
            Without it, the key, `restarts` and `windows` decide the result on one kind of device.
        target: stop once a tour is this short, to about six digits.
        tour: a tour that joins each island's first tours. The result is never longer.
        initial: a row of tours, from which all restarts start in turn.
        chunk: the restarts of an island.
        progress: called with a `restarts.Progress` several times a second.
        stop: polled as often; when it returns true, or on Ctrl-C, the best tour so far is returned.
        checkpoint: called with the best allowed tour so far and whether it is closed, about every 20 seconds.
        reconnect: the kernel that solves a bank of windows, for experiments and controls.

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
    effort = Effort.of(len(route.cities) << problem.directed, restarts, windows, seconds, chunk)
    given = _given_orders(route, tour, initial, effort)
    roads, scale, shift = prepare(route)
    task = Task(roads, _tactics.TACTICS, reconnect, effort.bank)
    windows_a_step = effort.islands * effort.bank * task.rounds(effort.chunk)

    def report(state: Progress) -> None:
        assert progress is not None
        progress(state._replace(best=state.best * scale + shift))

    def save(best: _Answer) -> None:
        assert checkpoint is not None
        path = route.path(np.asarray(best.order))
        if math.isfinite(_length(route, path)):
            checkpoint(path, route.closed)

    found = driver.search(
        key,
        _ALGORITHM,
        task,
        steps=min(-(-effort.windows // windows_a_step), 2**30),
        restarts=effort.restarts,
        seconds=budget,
        target=None if target is None else (target + _TARGET_SLACK * abs(target - shift) - shift) / scale,
        initial=np.pad(given, ((0, 0), (0, roads.room - given.shape[1]))),
        chunk=effort.chunk,
        progress=None if progress is None else report,
        checkpoint=None if checkpoint is None else save,
        period=_MIGRATION,
        stage="rewiring",
    )
    first, last = ([route.path(order) for order in orders] for orders in found.records)
    if tour is not None:
        first = first[:1]
    first_lengths, lengths = ([_length(route, path) for path in paths] for paths in (first, last))
    # Single precision may have preferred a tour that is a hair longer than the one that it came from.
    best = min(zip(lengths + first_lengths, last + first, strict=True), key=lambda pair: pair[0])[1]
    if math.isinf(_length(route, best)):
        raise _no_tour(route, last[found.index])
    origin = "nearest neighbour" if tour is None and initial is None else "given"
    stages = [Stage(origin, min(first_lengths), found.started_seconds)]
    if found.steps:
        stages.append(Stage("rewiring", _length(route, best), budget.elapsed()))
    return Solution(
        best,
        stages[-1].length,
        route.closed,
        tuple(stages),
        np.array(lengths, float),
        found.steps * windows_a_step,
        found.stopped,
        found.compile_seconds,
        found.device,
    )


def _given_orders(route: Route, tour: Any, initial: Any, effort: Effort) -> np.ndarray:
    """The orders of cities that the restarts take in turn. One that is all −1 is left to the search."""
    if tour is not None and initial is not None:
        raise ValueError("give a tour or initial tours, not both")
    if initial is not None:
        orders = np.array([route.order(row) for row in initial], np.int32)
        if not len(orders):
            raise ValueError("initial holds no tour")
        return orders[np.arange(effort.restarts) % len(orders)]
    orders = np.full((effort.chunk, len(route.cities)), -1, np.int32)
    if tour is not None:
        orders[0] = route.order(tour)
    return orders


class _State(NamedTuple):
    island: Island
    first: Array
    """The places of the first tours."""


class _Answer(NamedTuple):
    order: Array
    links: Array


def _init(keys: PRNGKeyArray, task: Task, given: Array) -> _State:
    island = _island.found(keys[0], task, len(keys), given.astype(int))
    return _State(island._replace(migrants=island.parents.links), island.parents.place)


def _advance(keys: PRNGKeyArray, state: _State, span: Span, task: Task) -> _State:
    def step(k: Array, island: Island) -> Island:
        return _island.step(fork(keys[0], k), task, island)

    return state._replace(island=jax.lax.fori_loop(span.start, span.stop, step, state.island))


def _read(state: _State, task: Task) -> Reading:
    parents = state.island.parents
    first, last = jax.vmap(jax.vmap(lambda place: city_order(task.roads, place)))(
        jnp.stack([state.first, parents.place])
    )
    forbidden, cost = parents.totals()
    return Reading(jnp.stack([forbidden, cost], axis=1), _Answer(last, parents.links), (first, last))


def _migrate(keys: PRNGKeyArray, state: _State, everyone: _Answer, task: Task) -> _State:
    """Take the guides and mates of the next steps from a run of other restarts."""
    members, count = len(keys), len(everyone.links)
    own = (everyone.links == state.island.parents.links[:1]).all(axis=(1, 2)).argmax()
    chosen = own + members + below(uniform(keys[0], 0), max(count - 2 * members + 1, 1)) + jnp.arange(members)
    return state._replace(island=state.island._replace(migrants=everyone.links[chosen % count]))


_ALGORITHM = driver.Algorithm(_init, _advance, _read, merge=_migrate, batched=True)


def _length(route: Route, path: np.ndarray) -> float:
    return route.problem.length(path, closed=route.closed)


def _no_tour(route: Route, path: np.ndarray) -> NoTourError:
    problem = route.problem
    taken = np.flatnonzero(np.isinf(problem.legs(path, closed=route.closed)))
    a, b = (problem.name(city) for city in np.roll(path, -taken[0])[:2])
    roads = "1 forbidden road," if len(taken) == 1 else f"{len(taken)} forbidden roads, such as"
    return NoTourError(f"no allowed tour was found: the best takes {roads} {a} to {b}", path)
