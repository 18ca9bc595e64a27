"""The edge network for a whole problem, and its equilibrium as a differentiable layer."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, flag, is_traced, jit, positive_or, require, whole, without_gradient
from jaxneuro._masking import nan_unless
from jaxneuro.tsp import _edges
from jaxneuro.tsp._edge_network import NEAR_EDGES, ROAD_RECIPE, Knots, RoadRecipe, window_network
from jaxneuro.tsp._graph import HALVES, as_costs, reduce_costs
from jaxneuro.tsp._grid import as_distances
from jaxneuro.tsp._tree import BARRED, TIED, LogTree, wanted_degrees

MOST_NODES = 500
"""A step costs the cube of the nodes in time."""

_LEAF = -12.0  # added to the logits of edges at the path's two ends, so that each takes one edge
_BEND = 30.0  # edges further than this below the best, and than three gaps, fall off as a power
_COLDEST = 0.02
_FIRST_TEMPERATURE = 2.0  # above the last, which is reached half way
_RATE, _MOMENTUM = 1.5, 0.7  # of the multipliers; tuning/tsp.py tries their neighbours
_REDUCTIONS = 8  # of three halvings each, which is all of single precision's digits

_ROUNDING = 16  # errors in the last place, within which two edges tie
_AFTER_TIES = 0.1  # the share of the step up from tied edges that counts as a gap
_WIDEST_GAP = 10  # of a typical city's near edges, so that a few remote cities do not set the unit
_ASYMMETRY = 0.01  # of an edge's length above the shortest: the most by which the way back may differ
_MOST_EXCESS = 0.5  # in a city's edges, beyond which the steps were too few
_PROOF = 0.1  # the margin of a proof that there is no tour, far above its rounding


def _path(cities: int, directed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A round trip as a path from city 0 to a copy of it: each edge's two cities, and 1 for a tie.

    An edge that is barred joins a city to itself. If `directed`, each city is an arrival and a departure.
    """
    nodes = 2 * cities if directed else cities + 1
    later, earlier = _edges.ends(nodes)
    if not directed:
        return earlier, later % cities, np.zeros(len(later), bool)
    leaving, arriving = (np.where(earlier % 2 == parity, earlier, later) for parity in (0, 1))
    origin, goal = leaving // 2, (arriving + 1) // 2 % cities
    crosses = (later - earlier) % 2 == 1
    return origin, np.where(crosses, goal, origin), (later - earlier == 1) & (earlier % 2 == 1)


def _without_loops(distances: Array, directed: bool) -> Array:
    """The mean of the two ways unless `directed`, with no edge from a city to itself."""
    mean = distances if directed else distances / 2 + distances.T / 2
    return jnp.where(np.eye(len(distances), dtype=bool), jnp.inf, mean)


def _rounding(costs: Array) -> Array:
    return _ROUNDING * jnp.finfo(costs.dtype).eps * jnp.abs(costs)


def _gap(costs: Array) -> Array:
    """The unit of costs: the mean gap between a city's near edges or, if all those tie, to the next ones."""
    nearest = -jax.lax.top_k(-costs, min(NEAR_EDGES + 1, len(costs)))[0]
    first = jnp.where(jnp.isfinite(nearest[:, :1]), nearest[:, :1], 0)
    gaps = jnp.where(jnp.isfinite(nearest), nearest - first, 0).max(axis=1)
    tied = (gaps <= _rounding(first[:, 0])).all()
    beyond = jnp.where(costs - first > _rounding(first), costs - first, jnp.inf).min(axis=1)
    gaps = jnp.where(tied, jnp.where(jnp.isfinite(beyond), beyond, jnp.abs(first[:, 0])) * _AFTER_TIES, gaps)
    lengths = gaps + jnp.abs(first[:, 0])
    typical = -jnp.sort(-lengths)[(lengths > 0).sum() // 2]
    return positive_or(jnp.minimum(gaps, _WIDEST_GAP * typical).mean(), 1)


@jit
def _is_sound(distances: Array, directed: bool) -> Bool[Array, ""]:
    """Whether every edge is a number or forbidden and, unless `directed`, as long as the way back."""
    there, mean = _without_loops(distances, True), _without_loops(distances, False)
    slack = _ASYMMETRY * (mean - mean.min() + _gap(mean)) + _rounding(mean)
    alike = jnp.where(jnp.isfinite(mean), jnp.abs(there - there.T) <= slack, there == there.T)
    return ((there > -jnp.inf) & (alike | directed)).all()


def _checked(distances: Array, directed: bool, remedy: str) -> Bool[Array, ""]:
    """`_is_sound`, which raises `ValueError` instead where the distances are known."""
    most = MOST_NODES >> directed
    if not 3 <= len(distances) <= most:
        raise ValueError(f"the edge network takes from 3 to {most} cities, got {len(distances)}")
    sound = _is_sound(without_gradient(distances), directed)
    if not is_traced(sound) and not sound:
        raise ValueError(f"the distances differ from the way back; {remedy}")
    return sound


def road_network(
    key: PRNGKeyArray, distances: Any, *, steps: int = 100, recipe: RoadRecipe = ROAD_RECIPE
) -> dynamics.Setup:
    """The network that settles a window, for a whole symmetric problem, and its starting voltages.

    The round trip is a path from city 0 to a copy of it, number N. Neuron i (i − 1) / 2 + j stands for the
    edge between i and an earlier j. Simulate it with Euler steps of `recipe.step`, for
    `network.gain.duration`. The voltages are NaN if traced distances are NaN or not symmetric.

    Examples:
        >>> import diffrax, jax
        >>> from jaxneuro import dynamics, tsp
        >>> net, v0 = tsp.road_network(jax.random.key(0), tsp.ten_cities().matrix())
        >>> step = tsp.RoadRecipe().step
        >>> run = dynamics.simulate(net, v0, net.gain.duration, solver=diffrax.Euler(), step=step)
        >>> int((run.output > 0.5).sum())
        10
    """
    distances = as_distances(distances)
    sound = _checked(distances, False, "use tsp.search or tsp.soft_tour")
    return _road_network(key, distances, sound, whole(steps, "steps", 1), recipe)


@jit
def _road_network(
    key: PRNGKeyArray, distances: Array, sound: Array, steps: int, recipe: RoadRecipe
) -> dynamics.Setup:
    origin, goal, _ = _path(len(distances), directed=False)
    costs = as_costs(_without_loops(distances, directed=False), jnp)[0]
    costs = jnp.where(origin == goal, jnp.inf, costs[origin, goal]).astype(distances.dtype)
    net, v0 = window_network(key, costs[:, None], steps, recipe)
    return dynamics.Setup(net, jnp.where(sound, v0, jnp.nan))


def soft_tour(
    distances: Any, *, temperature: Any = 0.3, directed: bool = False, steps: int = 100
) -> Float[Array, "cities cities"]:
    """Each edge's marginal in the tour, as a smooth function of the distances.

    It is the equilibrium of the edge network with no feedback: the marginals x that minimise
    Σ d x − temperature · entropy, among mixtures of trees in which every city has two edges on average.
    As the temperature falls, that becomes Held and Karp's relaxation, which is often the best tour itself.
    The matrix is symmetric, and each row sums to 2.

    It is all NaN if the forbidden edges leave no such mixture, if the steps leave a row's sum off by ½, or
    if a value that is being traced would have raised `ValueError`. Such a case can be masked out of a batch.

    Args:
        distances: in any unit. The diagonal is ignored, and infinite entries are forbidden edges.
        temperature: at least 0.02, in units of the mean gap between a city's nearest and fourth nearest
            edges. Edges beyond 30 temperatures and three gaps count by the logarithm of their length.
        directed: take `distances[a, b]` as the edge from a to b alone; rows and columns then sum to 1.
            Without it, the distances must be symmetric.
        steps: Euler steps, through which the gradient is taken. A colder network needs more.

    Reference: Held and Karp, "The traveling-salesman problem and minimum spanning trees", 1970.

    Examples:
        >>> from jaxneuro import tsp
        >>> shares = tsp.soft_tour(tsp.ten_cities().matrix())
        >>> print(f"{shares[0].sum():.2f}", shares[1].argmax())
        2.00 2
    """
    distances, temperature = as_distances(distances), as_float(temperature)
    require(temperature, _is_allowed, f"temperature must be finite, and at least {_COLDEST}")
    sound = _checked(distances, flag(directed, "directed"), "pass directed=True")
    return _soft_tour(distances, temperature, sound, bool(directed), whole(steps, "steps", 2))


def _is_allowed(temperature: Any) -> Any:
    return (temperature >= 0.999 * _COLDEST) & (temperature < np.inf)


@jit
def _soft_tour(distances: Array, temperature: Array, sound: Array, directed: bool, steps: int) -> Array:
    ok = sound & _is_allowed(temperature)
    # A case that has failed runs on harmless numbers, so that it can be masked out of a gradient.
    costs = _without_loops(jnp.where(ok, distances, 1), directed)
    temperature = jnp.where(ok, temperature, 1).astype(costs.dtype)
    shares, charges = _settled(costs, temperature, directed, steps)
    sums = jnp.stack([shares.sum(axis=0), shares.sum(axis=1)])
    ok &= jnp.abs(sums - (1 if directed else 2)).max() < _MOST_EXCESS
    ok &= ~jax.vmap(lambda each: _rule_out_tours(each, jnp.isfinite(costs), directed))(charges).any()
    return nan_unless(ok, shares)


def _logits(costs: Array, temperature: Array) -> Array:
    """The logarithm of each edge's conductance, before the multipliers."""
    allowed, gap = jnp.isfinite(costs), _gap(costs)
    # This leaves the multipliers less far to go, and nothing of the way to a remote city.
    costs = jax.lax.fori_loop(0, _REDUCTIONS, lambda _, costs: reduce_costs(costs, HALVES, jnp)[0], costs)
    depth = jnp.where(allowed, costs, 0) / gap / temperature
    bend = jnp.maximum(_BEND, 3 / temperature)
    bent = jnp.minimum(depth, bend) + 2 * jnp.log1p(jnp.maximum(depth - bend, 0) / 2)
    return jnp.where(allowed, -bent, BARRED)


def _settled(costs: Array, temperature: Array, directed: bool, steps: int) -> tuple[Array, Array]:
    """The edges' marginals after so many steps, and the nodes' multipliers and speeds."""
    origin, goal, tied = _path(len(costs), directed)
    nodes = _edges.count_nodes(len(tied))
    later, earlier = _edges.ends(nodes)
    leaves = (later == later[-1]).astype(int) + (earlier == 0)
    logits = jnp.where(tied, TIED, _logits(costs, temperature)[origin, goal]).astype(costs.dtype)
    cooling = jnp.log(temperature / (temperature + _FIRST_TEMPERATURE)) * jnp.array([1, 0], logits.dtype)
    # The lifts are in the amplifier's own units, so their current falls as the gain rises.
    current = Knots(-cooling, steps / 2, (_LEAF * leaves).astype(logits.dtype), logits)
    net = dynamics.Network(
        dynamics.LowRank(jnp.zeros((1, len(logits)), logits.dtype)),
        current,
        gain=Knots(cooling, steps / 2),
        amplifier=LogTree(1, lag=1.0, rate=_RATE, momentum=_MOMENTUM),
    )
    v0 = current(jnp.zeros(()))
    start = v0, net.amplifier.init(v0)
    options: dict[str, Any] = {"solver": diffrax.Euler(), "step": 1.0, "max_steps": steps, "watch": False}
    v, multipliers = dynamics.integrate(dynamics.field, start, steps, net, **options).state
    output, _ = net.amplifier.respond(v, jnp.ones((), v.dtype), multipliers)
    edges = np.flatnonzero(origin != goal)
    shares = jnp.zeros_like(costs).at[origin[edges], goal[edges]].set(output[edges], unique_indices=True)
    return shares if directed else shares + shares.T, without_gradient(jnp.stack(multipliers)[..., 0])


def _rule_out_tours(charges: Float[Array, " nodes"], allowed: Array, directed: bool) -> Bool[Array, ""]:
    """Whether these charges, one for each edge at a node, prove that every tour takes a forbidden edge.

    They do if the cheapest tree of allowed edges, by Prim's method, costs more than any path would. Where
    there is no mixture of trees to rest on, the multipliers run away towards such charges.
    """
    origin, goal, tied = _path(len(allowed), directed)
    node, charges = np.arange(len(charges)), charges / positive_or(jnp.abs(charges).max(), 1)
    rebate = 5  # which puts the ties before all other edges
    bare = jnp.where(tied, -rebate, jnp.where(allowed[origin, goal], 0, jnp.inf)).astype(charges.dtype)

    def join(tree: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        outside, cheapest = tree
        new = cheapest.argmin()
        outside = outside.at[new].set(False)
        edges = bare.at[_edges.number(new, node)].get(mode="clip") + charges[new] + charges
        return (outside, jnp.where(outside, jnp.minimum(cheapest, edges), jnp.inf)), cheapest[new]

    start = jnp.ones(len(node), bool), jnp.full_like(charges, jnp.inf).at[0].set(0)
    tree = jax.lax.scan(join, start, length=len(node))[1].sum() + rebate * int(tied.sum())
    return tree > jnp.sum(charges * wanted_degrees(len(node))[:, 0]) + _PROOF
