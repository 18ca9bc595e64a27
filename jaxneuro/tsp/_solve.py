"""The driver: from a problem to the best tour that the search finds, on every core and device."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import whole
from jaxneuro._devices import Device, lanes, on_cpu
from jaxneuro.restarts import Found, Limits, Progress
from jaxneuro.tsp import _search
from jaxneuro.tsp._descend import Reconnect
from jaxneuro.tsp._edge_network import settle_roads
from jaxneuro.tsp._graph import Graph
from jaxneuro.tsp._problem import Problem
from jaxneuro.tsp._route import Route, prepare
from jaxneuro.tsp._search import ENDLESS, MOST_RESTARTS, SEARCH, Plan
from jaxneuro.tsp._tours import Tours, city_order

_EXCHANGE = 8  # steps between the times that cores or devices tell each other their tours
_TARGET_SLACK = 1e-6  # the relative rounding of a cost in single precision
_SECONDS_A_NODE = 1e-4  # of one tour, through both stages, on a core. It only sizes the population
_ACCELERATION = 32  # the cores that an accelerator is taken for, likewise
_MOST_A_CORE = 64  # tours; more time then goes into slower cooling
_BYTES_A_NODE = 512  # of one tour, with a step's temporaries
_SMALL, _SMALL_WINDOWS = 64, 4.0  # nodes that need no crossover by default, and their windows a node
_QUICK = 256  # nodes, up to which a default run is shorter than the optimising of its first tours' program
_MOST_WINDOWS = 2**48  # more than any run settles; the plan counts them in 64 bits
_SETTLING_NODES = 2**21  # the nodes of all tours, times the cold steps that follow a stop: half a second

Checkpoint = Callable[[np.ndarray, bool], Any]


class Stage(NamedTuple):
    """The state of `solve` after one of its stages."""

    name: str
    """"greedy matching" or "given" for the first tours; "rewiring", by the network; or "crossover"."""
    length: float
    """The best length so far; infinite while every tour takes a forbidden edge."""
    seconds: float
    """The time since the call began, compilation included."""
    mean: float
    """The mean length of the restarts."""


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
    """The length of each restart's best tour; infinite if it takes a forbidden edge."""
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
    """Every tour that was found takes a forbidden edge. `tour` is the one that takes the fewest."""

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
    """Find a short route: the steps of `search`, with a share of the restarts on each core or device.

    Args:
        distances: a `Problem`, or a square matrix with the edge from a to b in `distances[a, b]`.
        start: the first city, by position or name.
        end: the last city. Unless it is `start`, it makes the route an open path.
        open_path: do not return to the start. Ends that are not chosen are free.
        restarts: the tours that are worked on side by side. By default they grow with the effort.
        windows: how many windows to settle, rounded up to whole steps; a crossover that stalls adds more. By
            default it grows with the cities and the device, or is unlimited when `seconds` is given.
        seconds: stop after this time. Compiling and the first tours happen even if they take longer.
            Without it, the key, `restarts` and `windows` decide the result on one kind of device.
        target: stop once a tour is this short, to about six digits.
        tour: a tour that joins the first tours. The result is never longer.
        initial: a row of tours, from which all restarts start in turn.
        chunk: the restarts that one core or device takes.
        progress: called with a `restarts.Progress` several times a second.
        stop: polled as often; when it returns true, or on Ctrl-C, the best tour so far is returned.
        checkpoint: called with the best allowed tour so far and whether it is closed, about every 20 seconds.
        reconnect: the kernel that solves a batch of windows, for experiments and controls.

    Raises:
        NoTourError: if every tour found takes a forbidden edge.

    Examples:
        >>> import jax
        >>> from jaxneuro import tsp
        >>> print(f"{tsp.solve(jax.random.key(0), tsp.ten_cities()).length:.6f}")
        2.690671
    """
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    problem = distances if isinstance(distances, Problem) else Problem.from_matrix(distances)
    route = Route.of(problem, start, end, open_path)
    graph, scale, shift = prepare(route)
    windows = None if windows is None else min(whole(windows, "windows", 0), _MOST_WINDOWS)
    limits = _with_population(limits, int(graph.nodes), windows)
    plan, steps = _plan(graph, reconnect, limits, windows)
    given = _given(route, tour, initial, plan)
    together = plan.shape is None or limits.chunk >= plan.restarts  # type: ignore[operator]
    quick = graph.nodes <= _QUICK and windows is None and limits.seconds is None and target is None

    def save(best: Tours) -> None:
        path = route.path(city_order(graph, np.asarray(best.order), np))
        if checkpoint is not None and math.isfinite(route.length(path)):
            checkpoint(path, route.closed)

    def to_cost(length: float) -> float:
        return (length + _TARGET_SLACK * abs(length - shift) - shift) / scale

    found = limits.in_costs(to_cost, lambda cost: cost * scale + shift).search(
        key,
        SEARCH._replace(merge=None if together else SEARCH.merge, quick_start=bool(quick)),
        plan,
        steps=steps,
        settling=min(_SETTLING_NODES // (graph.room * plan.restarts) // 8, _EXCHANGE) * bool(steps),
        initial=(np.arange(plan.restarts, dtype=np.int32), given),
        checkpoint=None if checkpoint is None else save,
        period=None if together and target is None else _EXCHANGE,
        stage="searching",
    )
    return _solution(route, plan, found, limits, int((given[:, 0] >= 0).sum()))


def _with_population(limits: Limits, nodes: int, windows: int | None) -> Limits:
    """With the restarts that the effort allows, and the share of them that a core or a device takes."""
    speed = 1 if on_cpu() else _ACCELERATION
    most = min(_MOST_A_CORE * speed, Device.present().memory / (lanes() * _BYTES_A_NODE * nodes))
    if limits.restarts is not None:
        # On a CPU the shares do not depend on the cores, so that the result does not.
        parts = max(2, -(-limits.restarts // (_MOST_A_CORE // 2))) if on_cpu() else lanes()
        whole(limits.restarts, "restarts", 1, MOST_RESTARTS)
        return limits._replace(chunk=min(limits.chunk or -(-limits.restarts // parts), limits.restarts))
    if windows is not None:
        affordable = windows / (_search.SETTINGS.windows * nodes * lanes())
    else:  # by default, about 3 ms a node, or 5 s and 0.5 ms a node if that is less
        seconds = min(3e-3 * nodes, 5 + 5e-4 * nodes) if limits.seconds is None else limits.seconds
        affordable = speed * seconds / (_SECONDS_A_NODE * nodes)
    if affordable * lanes() < 2 and limits.chunk is None:
        return limits._replace(restarts=1, chunk=1)
    chunk = limits.chunk or 1 << round(math.log2(np.clip(affordable, 1, max(most, 1))))
    return limits._replace(restarts=min(chunk * lanes(), MOST_RESTARTS), chunk=min(chunk, MOST_RESTARTS))


def _plan(graph: Graph, reconnect: Reconnect, limits: Limits, windows: int | None) -> tuple[Plan, int]:
    """The plan, and its steps."""
    assert limits.restarts is not None and limits.chunk is not None
    settings = _search.SETTINGS
    if graph.nodes <= _SMALL and windows is None and limits.seconds is None:
        # A longer descent does nearly as well as crossover, which takes seconds to compile.
        settings = settings._replace(windows=_SMALL_WINDOWS, children=0.0)
    plan, steps = Plan.of(graph, reconnect, settings, limits.restarts, limits.chunk, graph.room, windows, np)
    if windows is not None or limits.seconds is None:
        return plan, int(steps)
    if plan.shape and limits.target is None:  # one cooling fills the time, unless a target may come sooner
        plan = plan._replace(crossover=np.int32(ENDLESS))
    return plan, ENDLESS


def _given(route: Route, tour: Any, initial: Any, plan: Plan) -> np.ndarray:
    """The orders of cities that the restarts take in turn. One that begins with −1 is left to the search."""
    if tour is not None and initial is not None:
        raise ValueError("give a tour or initial tours, not both")
    orders = np.full((plan.restarts, plan.graph.room), -1, np.int32)
    if initial is not None:
        rows = [route.order(row) for row in initial]
        if not rows:
            raise ValueError("initial holds no tour")
        orders[:, : len(route.cities)] = [rows[k % len(rows)] for k in range(plan.restarts)]
    elif tour is not None:
        orders[0, : len(route.cities)] = route.order(tour)
    return orders


def _solution(route: Route, plan: Plan, found: Found, limits: Limits, given: int) -> Solution:
    """With exact lengths. `given` counts the first tours that the user gave."""
    orders, descents = found.records
    paths = [
        [route.path(order) for order in stage] for stage in city_order(plan.graph, orders.swapaxes(0, 1), np)
    ]
    lengths = [[route.length(path) for path in stage] for stage in paths]
    # Single precision may have preferred a tour that is a hair longer than the one that it came from.
    length, stage, restart = min((x, -k, n) for k, stage in enumerate(lengths) for n, x in enumerate(stage))
    if math.isinf(length):
        raise _no_tour(route, paths[-1][found.index])
    first, descended = int(descents[0, 0]), int(descents[0, 1])
    steps, seconds = np.transpose(found.timeline)
    ends = [
        ("given" if given else "greedy matching", min(lengths[0][: given or None]), found.started_seconds),
        ("rewiring", min(lengths[0] + lengths[1]), float(np.interp(first, steps, seconds))),
        ("crossover", length, limits.budget.elapsed()),
    ]
    stages = [Stage(*end, float(np.mean(each))) for end, each in zip(ends, lengths, strict=True)]
    stages = stages[: 3 if steps[-1] > descended else 2 if descended else 1]
    return Solution(
        paths[-stage][restart],
        length,
        route.closed,
        tuple(stages),
        np.array(lengths[-1], float),
        descended * plan.restarts * plan.moves,
        found.stopped,
        found.compile_seconds,
        found.device,
    )


def _no_tour(route: Route, path: np.ndarray) -> NoTourError:
    problem = route.problem
    taken = np.flatnonzero(np.isinf(problem.legs(path, closed=route.closed)))
    a, b = (problem.name(city) for city in np.roll(path, -taken[0])[:2])
    edges = "1 forbidden edge," if len(taken) == 1 else f"{len(taken)} forbidden edges, such as"
    return NoTourError(f"no allowed tour was found: the best takes {edges} {a} to {b}", path)
