"""The salesman's search: start many tours, let each descend by the edge network, and recombine them.

Every tour takes the same steps. In each, a stage proposes a few moves for it, which are spliced in at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, is_traced, jit, require, whole
from jaxneuro._devices import on_cpu
from jaxneuro._limits import check_cities
from jaxneuro._random import fork
from jaxneuro._xla import in_any_run
from jaxneuro.restarts import Kernel, Reading, Span
from jaxneuro.tsp._descend import BLOCK, NODES, Reconnect, Walk, descend
from jaxneuro.tsp._edge_network import settle_roads
from jaxneuro.tsp._graph import Graph, Neighbours, Table, as_costs, neighbours
from jaxneuro.tsp._problem import check_matrix
from jaxneuro.tsp._recombine import CHILDREN, Cooling, Shape, recombine
from jaxneuro.tsp._start import greedy
from jaxneuro.tsp._tours import Moves, Tours, city_order, node_order, splice, split_cost

_NODES_A_MOVE = 128, 48  # of a tour in a step: on a CPU, and on an accelerator, whose launches cost more
_MOST_MOVES = 512
ENDLESS = 2**30
"""Steps that only a deadline ends."""
_LATEST_DESCENT = 0.6  # the share of a run after which a deadline leaves the rest to crossover


class Settings(NamedTuple):
    """The search's constants, which `tuning/tsp.py` fits on generated maps."""

    noise: tuple[float, float] = (0.4, 0.6)
    """The most by which the first tours' costs are disturbed: in gaps, and as a share of themselves."""
    walk: Walk = Walk()
    cooling: Cooling = Cooling()
    windows: float = 0.6
    """That each tour gets in a descent, for each node."""
    children: float = 4.0
    """That it gets in a crossover, for each node."""
    stall: float = 0.1
    """If crossover makes less than this share of a step's moves, the network takes the next step."""


SETTINGS = Settings()
BRIEF = Settings(windows=0.16, children=1.1, stall=0.0)
"""For `search`: the least effort that is within about 0.1% of the shortest on 100 uniform cities."""


class Plan(NamedTuple):
    """A problem, and how to search it. Steps go in cycles: a descent, and then a crossover."""

    graph: Graph
    reconnect: Reconnect
    settings: Settings
    restarts: int
    """In the whole population, of which a core or a device may hold a part."""
    moves: int
    """For each tour in a step."""
    shape: Shape | None
    """Of the children; None if there is no crossover."""
    descent: Any
    """The steps of a descent."""
    crossover: Any
    """The steps of a crossover."""

    @classmethod
    def of(
        cls,
        graph: Graph,
        reconnect: Reconnect,
        settings: Settings,
        restarts: int,
        chunk: int,
        size: int,
        windows: Any,
        xp: Any,
    ) -> tuple["Plan", Any]:
        """The plan for a `chunk` of tours at a time, of about this `size`, and its steps.

        So many `windows` are spread over cycles, each with no more than a usual descent. None is one cycle.
        """
        moves = min(max(size // _NODES_A_MOVE[not on_cpu()], -(-BLOCK // chunk)), _MOST_MOVES)
        crosses = restarts > 1 and (is_traced(settings.children) or settings.children > 0)
        shape = Shape.of(size) if crosses else None
        usual, crossover = (
            xp.maximum(xp.rint(effort * graph.nodes / moves), 1).astype(int)
            for effort in (settings.windows, settings.children / CHILDREN)
        )
        crossover *= crosses
        wanted = usual if windows is None else -(-windows // (restarts * moves))
        cycles = -(-wanted // usual)
        descent = xp.maximum(-(-wanted // xp.maximum(cycles, 1)), 1)
        counts = descent, crossover, xp.minimum(cycles * (descent + crossover), ENDLESS)
        descent, crossover, steps = (count.astype(np.int32) for count in counts)
        return cls(graph, reconnect, settings, restarts, moves, shape, descent, crossover), steps


class Population(NamedTuple):
    near: Neighbours
    tours: Tours
    links: Int[Array, "restarts 2 nodes"]
    """Of the whole population: of the others' tours as they last were known."""
    number: Int[Array, ""]
    """Of the first of these tours among them."""
    earlier: Int[Array, "2 tours nodes"]
    """The orders at the start, and after the first descent."""
    descents: Int[Array, "2"]
    """The steps of the first descent, and of all."""
    stalled: Bool[Array, ""]


def start(keys: PRNGKeyArray, plan: Plan, given: tuple[Array, Array | None]) -> Population:
    """`given` has each restart's number, and may have an order of cities; one that begins with −1 is none."""
    graph, (numbers, cities) = plan.graph, given
    near = neighbours(keys[0], graph)
    orders = jax.vmap(lambda key: greedy(key, graph, near, plan.settings.noise))(keys)
    if cities is not None:
        orders = jnp.where(cities[:, :1] < 0, orders, jax.vmap(lambda row: node_order(graph, row))(cities))
    tours = jax.vmap(Tours.of)(orders)
    links = tours.links(graph)[np.arange(max(plan.restarts, len(keys))) % len(keys)]
    number = jnp.minimum(numbers[0], len(links) - len(keys))
    earlier = jnp.stack([orders, orders])
    return Population(near, tours, links, number, earlier, jnp.zeros(2, jnp.int32), jnp.array(False))


def step(keys: PRNGKeyArray, state: Population, k: Array, span: Span, plan: Plan) -> Population:
    graph, near, tours, key = plan.graph, state.near, state.tours, fork(keys[0], k)
    turn, costs = k % (plan.descent + plan.crossover), tours.edge_costs(graph)
    # A deadline shortens the cooling, and if need be the descent.
    cooled = jnp.maximum((turn + 1 - plan.descent) / jnp.maximum(plan.crossover, 1), span.progress(k))
    descending = (turn < plan.descent) & ((span.progress(k) < _LATEST_DESCENT) | (k > turn))
    descending |= (plan.crossover == 0) | state.stalled

    cuts = max(NODES, plan.shape.all_cuts if plan.shape else 0)

    def by_network() -> Moves:
        moves = descend(key, graph, near, tours, costs, plan.reconnect, plan.settings.walk, plan.moves)
        return moves.padded(cuts)

    def by_crossover() -> Moves:
        assert plan.shape is not None
        links = jax.lax.dynamic_update_slice_in_dim(state.links, tours.links(graph), state.number, axis=0)
        # The best tour takes only moves that shorten it, so that a stop at any time finds it.
        forbidden, cost = split_cost(costs, axis=1)
        best = jnp.where(forbidden == forbidden.min(), cost, jnp.inf).argmin()
        cooling = plan.settings.cooling
        temperatures = jnp.where(np.arange(len(cost)) == best, 0, cooling.temperature(cooled))
        options = temperatures.astype(jnp.float32), cooling, plan.shape, plan.moves
        return recombine(key, graph, near, tours, links, state.number, *options).padded(cuts)

    moves = by_network() if plan.shape is None else _either(descending, by_network, by_crossover)
    tours = jax.vmap(splice, (None, 0, 0))(graph, tours, moves)
    first = descending & (state.descents[0] == k)
    return state._replace(
        tours=tours,
        earlier=jnp.where(first & np.array([False, True])[:, None, None], tours.order[None], state.earlier),
        descents=state.descents + jnp.stack([first, descending]),
        stalled=~descending & ((moves.score > -jnp.inf).mean() < plan.settings.stall),
    )


def _either(flag: Array, yes: Callable[[], Moves], no: Callable[[], Moves]) -> Moves:
    """`lax.cond`, which under `vmap` runs both branches only while the maps of a batch disagree."""
    if on_cpu():
        return jax.lax.cond(flag, yes, no)
    idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(yes))
    both = (jax.lax.cond(in_any_run(when), run, lambda: idle) for when, run in ((flag, yes), (~flag, no)))
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), *both)


def read(state: Population, plan: Plan) -> Reading:
    """A record has a tour's order after each stage, and the steps of the descents."""
    orders = jnp.concatenate([state.earlier, state.tours.order[None]]).swapaxes(0, 1)
    descents = jnp.broadcast_to(state.descents, (len(orders), 2))
    costs = split_cost(state.tours.edge_costs(plan.graph), axis=1)
    return Reading(jnp.stack(costs, axis=1), state.tours, (orders, descents))


def exchange(keys: PRNGKeyArray, state: Population, everyone: Tours, plan: Plan) -> Population:
    return state._replace(links=everyone.links(plan.graph))


SEARCH = Kernel(start, step, read, merge=exchange, batched=True, block=1)


class Tour(NamedTuple):
    """What `search` returns."""

    tour: Int[Array, " cities"]
    """Each city once, from city 0. In a padded matrix, the cities that are not there follow, in order."""
    length: Float[Array, ""]
    """The length of the round trip; infinite unless `valid`."""
    valid: Bool[Array, ""]
    """Whether the tour takes no forbidden edge, and the input was sound."""
    first_length: Float[Array, ""]
    """The length of the best first tour, by greedy matching, from which the network started."""
    network_length: Float[Array, ""]
    """The length of the best tour after the network's descent, before any crossover."""


def search(
    key: PRNGKeyArray,
    distances: Any,
    cities: Any = None,
    *,
    restarts: int = 16,
    windows: Any = None,
    reconnect: Reconnect = settle_roads,
) -> Tour:
    """Find a short round trip: restarts that descend by the edge network, and are then recombined.

    A pure function for `jax.jit` and `jax.vmap`, over keys or problems. The gradient of `length` by the
    distances marks the edges of the tour; for a smooth one, see `soft_tour`.

    Args:
        distances: `distances[a, b]` is the way from a to b, in any unit, symmetric or not. The diagonal
            is ignored, and infinite entries are forbidden.
        cities: how many of the matrix's first cities are real. The rest of it is ignored.
        restarts: the tours that are worked on side by side. With one, there is no crossover.
        windows: how many the network settles, in all the restarts. The crossover's effort follows it.
        reconnect: the kernel that solves a batch of windows, for experiments and controls.

    Examples:
        >>> import jax
        >>> from jaxneuro import tsp
        >>> print(f"{tsp.search(jax.random.key(0), tsp.ten_cities().matrix()).length:.4f}")
        2.6907
    """
    distances = as_float(distances)
    check_matrix(np.broadcast_to(0.0, distances.shape))  # the shape alone, since padding may hold anything
    if not is_traced(cities):
        real = len(distances) if cities is None else whole(int(cities), "cities", 1, len(distances))
        check_matrix(distances if is_traced(distances) else np.asarray(distances)[:real, :real])
    check_cities(len(distances), matrix=True)
    require(windows, lambda count: count >= 0, "windows must not be negative")
    numbers = (None if x is None else x if is_traced(x) else np.asarray(x, int) for x in (cities, windows))
    return _search(key, distances, *numbers, whole(restarts, "restarts", 1, MOST_RESTARTS), reconnect, BRIEF)


MOST_RESTARTS = 2**14
"""An edge's uses are counted in 16 bits."""


@jit
def _search(
    key: PRNGKeyArray,
    distances: Array,
    cities: Any,
    windows: Any,
    restarts: int,
    reconnect: Reconnect,
    settings: Settings,
) -> Tour:
    size, city = len(distances), jnp.arange(len(distances))
    count = jnp.asarray(size) if cities is None else jnp.clip(cities, 1, size)
    real = (city[:, None] < count) & (city[None] < count) & (city[:, None] != city[None])
    sound = (~real | (distances > -jnp.inf)).all() & (True if cities is None else cities == count)
    plain = jnp.where(real & (distances > -jnp.inf), jax.lax.stop_gradient(distances), jnp.inf)
    orders = _in_turn_on_a_cpu(_orders)(key, plain, count, windows, restarts, reconnect, settings)
    onward = jnp.take(orders, jnp.where(city + 1 < count, city + 1, 0), axis=-1)
    legs = jnp.where((city < count)[None, None] & (count > 1), distances[orders, onward], 0)
    lengths = legs.sum(axis=-1).T
    best = jnp.lexsort((lengths[2], jnp.isinf(legs[:, 2]).sum(axis=-1)))[0]
    valid = sound & jnp.isfinite(lengths[2, best])
    return Tour(orders[best, 2], jnp.where(valid, lengths[2, best], jnp.inf), valid, *lengths[:2].min(axis=1))


def _in_turn_on_a_cpu(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Have `vmap` run a function's cases one after another on a CPU, whose cache would not hold a batch."""

    def call(*arguments: PyTree) -> PyTree:
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        return jax.custom_batching.sequential_vmap(lambda arrays: function(*eqx.combine(arrays, rest)))(
            arrays
        )

    return call if on_cpu() else function


def _orders(
    key: PRNGKeyArray,
    distances: Array,
    cities: Array,
    windows: Any,
    restarts: int,
    reconnect: Reconnect,
    settings: Settings,
) -> Int[Array, "restarts 3 cities"]:
    """Each restart's order of cities after each stage."""
    size = len(distances)
    table = Table(jnp.pad(as_costs(distances, jnp)[0], (0, -size % 16)), may_be_directed=True)
    graph = Graph(
        table, cities.astype(jnp.int32), (distances != distances.T).any().astype(jnp.int32), jnp.int32(0)
    )
    plan, steps = Plan.of(graph, reconnect, settings, restarts, restarts, size, windows, jnp)
    keys = jax.vmap(fork, (None, 0))(key, jnp.arange(restarts))
    span = Span(jnp.int32(0), steps, steps, 1 / jnp.maximum(steps, 1).astype(jnp.float32))
    state = SEARCH.advance(keys, start(keys, plan, (jnp.arange(restarts, dtype=jnp.int32), None)), span, plan)
    return city_order(graph, read(state, plan).record[0], jnp)[..., :size]
