"""Generated problems of the kinds that people bring to an annealer. Each takes a NumPy generator first."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse
import scipy.spatial

from jaxneuro.quadratic import (
    IQP,
    QUBO,
    Constrained,
    Constraint,
    Ising,
    MaxCut,
    at_least,
    at_most,
    equality,
    one_hot,
)

Random = np.random.Generator

INKALA = "8..........36......7..9.2...5...7.......457.....1...3...1....68..85...1..9....4.."
"""Arto Inkala's Sudoku of 2012, with 21 clues."""


def _grid(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape)).reshape(shape)


def random_edges(rng: Random, nodes: int, degree: float) -> np.ndarray:
    return np.argwhere(np.triu(rng.random((nodes, nodes)) < degree / nodes, 1))


def near_edges(rng: Random, nodes: int, degree: float) -> np.ndarray:
    """Between points of the unit square that lie close together."""
    tree = scipy.spatial.KDTree(rng.random((nodes, 2)))
    return tree.query_pairs(np.sqrt(degree / nodes / np.pi), output_type="ndarray")


def _laplacian(edges: np.ndarray, nodes: int) -> Any:
    adjacency = MaxCut.from_edges(edges, nodes=nodes).matrix
    return scipy.sparse.diags_array(adjacency.sum(axis=1)) - adjacency


def knapsack(rng: Random, items: int) -> Constrained:
    worth, weights = rng.integers(1, 101, (2, items))
    return Constrained(IQP(None, worth, maximize=True), [at_most(range(items), weights.sum() // 2, weights)])


def multiple_knapsack(rng: Random, items: int, limits: int) -> Constrained:
    """An item's worth follows its weights, as in Chu and Beasley's instances, which makes them hard."""
    weights = rng.integers(1, 101, (limits, items))
    worth = weights.sum(axis=0) // limits + rng.integers(51, size=items)
    return Constrained(
        IQP(None, worth, maximize=True), [at_most(range(items), w.sum() // 2, w) for w in weights]
    )


def quadratic_knapsack(rng: Random, items: int, density: float, limits: int = 1) -> Constrained:
    worth = np.triu(rng.integers(1, 101, (items, items)) * (rng.random((items, items)) < density))
    weights, share = rng.integers(1, 51, (limits, items)), rng.uniform(0.2, 0.7)
    rows = [at_most(range(items), int(share * own.sum()), own) for own in weights]
    return Constrained(IQP(worth, maximize=True), rows)


def _cover(costs: Any, rows: Any) -> Constrained:
    return Constrained(IQP(None, costs), [at_least(row) for row in rows])


def set_cover(rng: Random, elements: int, sets: int, density: float, most_cost: int = 100) -> Constrained:
    rows = [rng.choice(sets, 1 + rng.binomial(sets - 1, density), replace=False) for _ in range(elements)]
    return _cover(rng.integers(1, most_cost + 1, sets), rows)


def quadratic_cover(rng: Random, elements: int, sets: int) -> Constrained:
    """Pairs of sets cost more, or less, than their sum."""
    plain, pairs = set_cover(rng, elements, sets, 0.05, 50), np.triu(rng.integers(-6, 10, (sets, sets)), 1)
    return Constrained(IQP(pairs, plain.cost().linear), plain.constraints)


def read_cover(path: Path) -> Constrained:
    """A set cover in the format of Beasley's OR-Library."""
    _, sets, *rest = map(int, path.read_text().split())
    costs, stream = rest[:sets], iter(rest[sets:])
    return _cover(costs, [np.fromiter(stream, int, count) - 1 for count in stream])


def set_partition(rng: Random, elements: int, sets: int, costed: bool = True) -> Constrained:
    """Four partitions are planted."""
    members = [part for _ in range(4) for part in np.array_split(rng.permutation(elements), elements // 4)]
    members += [rng.choice(elements, rng.integers(2, 7), replace=False) for _ in range(sets - len(members))]
    costs = [costed * (20 * len(own) + rng.integers(60)) for own in members]
    rows = [one_hot([k for k, own in enumerate(members) if element in own]) for element in range(elements)]
    return Constrained(IQP(None, costs), rows)


def roster(rng: Random, nurses: int = 10, days: int = 14) -> Constrained:
    """Early, late and night shifts to staff, with rest after a night and at most five days in a week."""
    duty = _grid(nurses, days, 4)  # the last is a day off
    dislike = rng.integers(1, 10, duty.shape) * (np.arange(4) < 3)
    staff = nurses * np.array([3, 2, 2]) // 10
    rules = [one_hot(day) for day in duty.reshape(-1, 4)]
    rules += [equality(duty[:, day, shift], staff[shift]) for day in range(days) for shift in range(3)]
    for own in duty:
        rules += [at_most([today[2], *tomorrow[:2]]) for today, tomorrow in itertools.pairwise(own)]
        rules += [at_most(week[:, :3], 5) for week in np.split(own, days // 7)]
    return Constrained(IQP(None, dislike.ravel()), rules)


def jobs(rng: Random, machines: int, count: int) -> Constrained:
    """The generalised assignment problem."""
    runs, hours = _grid(machines, count), rng.integers(5, 26, (machines, count))
    limits = [
        at_most(own, int(0.8 * took.sum() / machines), took) for own, took in zip(runs, hours, strict=True)
    ]
    return Constrained(IQP(None, rng.integers(10, 51, runs.size)), [*map(one_hot, runs.T), *limits])


def depots(rng: Random, sites: int, customers: int) -> Constrained:
    """Facility location: each customer is served by one open site, within its capacity."""
    serves, demand = sites + _grid(sites, customers), rng.integers(5, 36, customers)
    capacity = (rng.uniform(1, 4, sites) * demand.sum() / sites).astype(int)
    haulage = 10 * demand * scipy.spatial.distance.cdist(rng.random((sites, 2)), rng.random((customers, 2)))
    limits = [at_most([site, *serves[site]], 0, [-capacity[site], *demand]) for site in range(sites)]
    costs = np.concatenate([rng.integers(300, 900, sites), haulage.ravel().round()])
    return Constrained(IQP(None, costs), [*map(one_hot, serves.T), *limits])


def programme(rng: Random, bits: int, rows: int, costed: bool = True) -> Constrained:
    """Rows of both signs and of very different sizes, which a planted state only just keeps."""
    planted, limits = rng.random(bits) < 0.35, []
    for length in rng.integers(3, 16, rows):
        own = rng.choice(bits, length, replace=False)
        sizes = np.rint(10 ** rng.uniform(0.5, 2.7, length)) * np.where(rng.random(length) < 0.7, -1, 1)
        limits.append(at_most(own, sizes @ planted[own] + rng.integers(20), sizes))
    return Constrained(IQP(None, costed * np.rint(10 ** rng.uniform(1, 2.7, bits))), limits)


def portfolio(rng: Random, assets: int, held: int, sectors: int = 8) -> Constrained:
    """Half the variance less the return, under five factors, with at most a fifth in any sector."""
    exposure = rng.normal([0.12, 0, 0, 0, 0], 0.08, (assets, 5))
    covariance = exposure @ exposure.T + np.diag(rng.uniform(0.01, 0.06, assets))
    sector = rng.integers(sectors, size=assets)
    limits = [at_most(np.flatnonzero(sector == own), held // 5) for own in range(sectors)]
    objective = QUBO(covariance / 2, -rng.normal(0.08, 0.05, assets))
    return Constrained(objective, [equality(range(assets), held), *limits])


def least_squares(rng: Random, count: int, limit: int) -> Constrained:
    """Whole numbers within ±limit that have a given total, nearest a point in a skewed measure."""
    skew, point = rng.integers(-2, 3, (count, count)), rng.uniform(-0.3, 0.3, count) * min(limit, 10**5)
    metric = skew.T @ skew + np.eye(count)
    objective = IQP(metric, -2 * metric @ point, point @ metric @ point, low=-limit, high=limit)
    return Constrained(objective, [equality(range(count), round(point.sum()) + 20)])


def production(rng: Random, goods: int, stock: int) -> Constrained:
    """How many of each good to make, from three stocks of about this size."""
    needs, stocks = rng.integers(1, 20, (3, goods)), rng.integers(stock // 2, stock, 3)
    profit = IQP(None, rng.integers(5, 30, goods), high=np.inf, maximize=True)
    return Constrained(profit, [at_most(range(goods), *own) for own in zip(stocks, needs, strict=True)])


def sudoku(rng: Random) -> Constrained:
    """Inkala's, with its digits renamed."""
    digit, names = _grid(9, 9, 9), rng.permutation(9)
    boxes = digit.reshape(3, 3, 3, 3, 9).swapaxes(1, 2).reshape(9, 9, 9)
    groups = [np.moveaxis(digit, axis, -1) for axis in range(3)] + [boxes.swapaxes(1, 2)]
    clues = [[9 * cell + names[int(clue) - 1]] for cell, clue in enumerate(INKALA) if clue != "."]
    return Constrained(digit.size, map(one_hot, [*np.reshape(groups, (-1, 9)), *clues]))


def coloured(graph: MaxCut, colours: int) -> Constrained:
    has, edges = _grid(graph.size, colours), np.transpose(scipy.sparse.triu(graph.matrix).nonzero())
    return Constrained(
        has.size, [*map(one_hot, has), *map(at_most, has[edges].swapaxes(1, 2).reshape(-1, 2))]
    )


def colouring(rng: Random, nodes: int, colours: int, degree: float) -> Constrained:
    """One colouring is planted."""
    planted = rng.permutation(nodes) % colours
    edges = rng.permutation(np.argwhere(np.triu(planted[:, None] != planted)))[: round(degree * nodes / 2)]
    return coloured(MaxCut.from_edges(edges, nodes=nodes), colours)


def clauses(rng: Random, bits: int, ratio: float, heaviest: int | None = None) -> Constrained:
    """Random 3-SAT; with `heaviest`, weighted Max-SAT."""
    rows = []
    for signs in rng.choice([-1, 1], (round(ratio * bits), 3)):
        weight = heaviest and rng.integers(1, heaviest + 1)
        rows.append(at_least(rng.choice(bits, 3, replace=False), 1 - np.sum(signs < 0), signs, weight=weight))
    return Constrained(bits, rows)


def independent_set(rng: Random, nodes: int, degree: float, weighted: bool = False) -> Constrained:
    worth = rng.integers(20, 100, nodes) if weighted else np.ones(nodes)
    return Constrained(IQP(None, worth, maximize=True), map(at_most, random_edges(rng, nodes, degree)))


def bisection(rng: Random, nodes: int, geometric: bool = False) -> Constrained:
    """The kinds of graph of Johnson and others, 1989."""
    edges = near_edges(rng, nodes, 10) if geometric else random_edges(rng, nodes, 5)
    return Constrained(QUBO(_laplacian(edges, nodes)), [equality(range(nodes), nodes // 2)])


def districts(rng: Random, nodes: int, parts: int) -> Constrained:
    """Parts of nearly equal size, with the most edges inside them."""
    inside, place = (
        MaxCut.from_edges(random_edges(rng, nodes, 6), nodes=nodes).matrix / 2,
        _grid(nodes, parts),
    )
    rules = [*map(one_hot, place), *(at_most(part, nodes // parts + 1) for part in place.T)]
    return Constrained(IQP(scipy.sparse.kron(inside, np.eye(parts)), maximize=True), rules)


def labelling(rng: Random, sites: int, labels: int, degree: float, decades: float = 0) -> Constrained:
    """A weighted constraint satisfaction problem: neighbours pay for some pairs of labels."""
    edges, has = random_edges(rng, sites, degree), _grid(sites, labels)
    weights = np.rint(10 ** rng.uniform(0, decades, (len(edges), 1, 1)))
    tables = weights * (rng.random((len(edges), labels, labels)) < 0.4)
    edge, first, second = np.nonzero(tables)
    places = has[edges[edge, 0], first], has[edges[edge, 1], second]
    costs = scipy.sparse.coo_array((tables[edge, first, second], places), (has.size,) * 2)
    return Constrained(QUBO(costs), map(one_hot, has))


def frequencies(rng: Random, links: int, channels: int) -> Constrained:
    """Near links pay, at one of four rates, for channels that lie too close."""
    edges, apart = near_edges(rng, links, 12), np.abs(np.subtract.outer(*[np.arange(channels)] * 2))
    costs = np.zeros((links, channels, links, channels))
    for a, b in edges:
        costs[a, :, b] = 10 ** rng.integers(4) * (apart < rng.integers(1, channels // 3))
    return Constrained(QUBO(costs.reshape(links * channels, -1)), map(one_hot, _grid(links, channels)))


def plants(rng: Random, machines: int, sites: int, load: float) -> Constrained:
    """The generalised quadratic assignment problem. A planted answer fills the share `load` of each site."""
    at, sizes, places = _grid(machines, sites), rng.integers(10, 100, machines), rng.random((sites, 2))
    room = np.bincount(rng.permutation(machines) % sites, sizes, sites) / load
    flows, distances = (
        np.triu(rng.integers(100, size=(machines,) * 2), 1),
        scipy.spatial.distance.cdist(places, places),
    )
    costs = QUBO(np.kron(flows, np.rint(100 * distances)), rng.integers(10_000, size=at.size))
    return Constrained(
        costs,
        [*map(one_hot, at), *(at_most(own, int(most), sizes) for own, most in zip(at.T, room, strict=True))],
    )


def clique(rng: Random, nodes: int, density: float) -> Constrained:
    """The clique whose edges weigh most."""
    weights = np.triu(rng.integers(-100, 101, (nodes, nodes)))
    return Constrained(
        IQP(weights, maximize=True), map(at_most, random_edges(rng, nodes, nodes * (1 - density)))
    )


def _ordered(items: int) -> tuple[np.ndarray, list[Constraint]]:
    """For i < j, the bit that puts i before j; and the rows that forbid cycles."""
    before = np.zeros((items, items), int)
    before[np.triu_indices(items, 1)] = range(items * (items - 1) // 2)
    triples = itertools.combinations(range(items), 3)
    return before, [
        Constraint([before[i, j], before[j, k], before[i, k]], [1, 1, -1], 0, 1) for i, j, k in triples
    ]


def tournament(rng: Random, teams: int) -> Constrained:
    """The linear ordering problem."""
    return Constrained(IQP(None, rng.integers(-99, 100, teams * (teams - 1) // 2)), _ordered(teams)[1])


def row_layout(rng: Random, rooms: int, density: float = 0.6) -> Constrained:
    """Rooms along a corridor: two pay their traffic for the length of each room between them."""
    (before, rules), lengths = _ordered(rooms), rng.integers(1, 16, rooms)
    traffic = rng.integers(1, 11, (rooms, rooms)) * (rng.random((rooms, rooms)) < density)
    i, j, k = np.array([own for own in itertools.permutations(range(rooms), 3) if own[0] < own[1]]).T
    pairs, signs = (before + before.T), np.sign(k - i) * np.sign(j - k)
    listed = traffic[i, j] * lengths[k] * signs, (pairs[i, k], pairs[k, j])
    return Constrained(Ising(-scipy.sparse.coo_array(listed, (before.max() + 1,) * 2)), rules)


def shortest_path(rng: Random, side: int) -> Constrained:
    """Across a grid, rightwards and downwards, where every two arcs have a cost together."""
    sites = _grid(side, side)
    tails, heads = (np.append(sites[own], sites.T[own]) for own in (slice(-1), slice(1, None)))
    signs, supply = (tails == sites.reshape(-1, 1)) * 1 - (heads == sites.reshape(-1, 1)), np.zeros(side**2)
    supply[[0, -1]] = 1, -1
    rows = [
        equality(np.flatnonzero(own), total, own[own != 0]) for own, total in zip(signs, supply, strict=True)
    ]
    return Constrained(QUBO(np.triu(rng.integers(1, 11, (len(tails),) * 2))), rows)


def interactions(rng: Random, bits: int, limits: int) -> Constrained:
    """Rows with products of pairs, of both signs, which a planted state only just keeps."""
    planted, rows = rng.random(bits) < 0.4, []
    for _ in range(limits):
        products = {tuple(own): rng.integers(-9, 10) for own in random_edges(rng, bits, 2).tolist()}
        rows.append(
            at_most([], sum(c for own, c in products.items() if planted[[*own]].all()), products=products)
        )
    return Constrained(QUBO(np.triu(rng.integers(-20, 21, (bits, bits)))), rows)


def tour(rng: Random, cities: int) -> Constrained:
    distances = scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(rng.random((cities, 2))))
    visit, following = _grid(cities, cities), np.roll(np.eye(cities), 1, axis=0)
    return Constrained(QUBO(np.kron(following, distances)), map(one_hot, [*visit, *visit.T]))


def partition(rng: Random, count: int) -> Ising:
    """The energy is the square of the difference between two heaps of numbers up to a million."""
    numbers = rng.integers(1, 10**6 + 1, count)
    return Ising(-2 * np.outer(numbers, numbers))


def lattice(rng: Random, *shape: int) -> MaxCut:
    """A torus with weights of ±1."""
    sites = _grid(*shape)
    edges = np.vstack(
        [np.column_stack([sites.flat, np.roll(sites, 1, axis).flat]) for axis in range(len(shape))]
    )
    return MaxCut.from_edges(edges, rng.choice([-1, 1], len(edges)))


def triangles(rng: Random, side: int) -> MaxCut:
    """A square of triangles, none of which a cut can cross three times. One edge in 20 is missing."""
    sites = _grid(side, side)
    ends = (sites[1:], sites[:-1]), (sites[:, 1:], sites[:, :-1]), (sites[1:, 1:], sites[:-1, :-1])
    edges = np.vstack([np.column_stack([first.flat, second.flat]) for first, second in ends])
    return MaxCut.from_edges(edges[rng.random(len(edges)) > 0.05], nodes=sites.size)


def cut(rng: Random, nodes: int, degree: float, signed: bool = False, geometric: bool = False) -> MaxCut:
    edges = (near_edges if geometric else random_edges)(rng, nodes, degree)
    return MaxCut.from_edges(edges, rng.choice([-1, 1], len(edges)) if signed else 1, nodes=nodes)


def hubs(rng: Random, nodes: int, links: int = 6, signed: bool = False) -> MaxCut:
    """Early nodes gather many more edges than late ones."""
    late = np.repeat(np.arange(1, nodes), links)
    edges = np.unique(np.column_stack([late, (late * rng.random(len(late)) ** 1.5).astype(int)]), axis=0)
    return MaxCut.from_edges(edges, rng.choice([-1, 1], len(edges)) if signed else 1, nodes=nodes)


def structured_graphs(most_nodes: int) -> Iterator[tuple[str, nx.Graph]]:
    """Lattices and other symmetric graphs, with their families. Some have more nodes."""
    for shape in itertools.product(range(2, 13), repeat=2):
        square = nx.grid_2d_graph(*shape)
        slanted = [((i, j), (i + 1, j + 1)) for i, j in square if (i + 1, j + 1) in square]
        yield "triangular", nx.Graph([*square.edges, *slanted])
        yield "triangular", nx.triangular_lattice_graph(*shape)
        wrapped = [((i, j), ((i + 1) % shape[0], (j + 1) % shape[1])) for i, j in square]
        yield "tori", nx.Graph([*(torus := nx.grid_2d_graph(*shape, periodic=True)).edges, *wrapped])
        yield "tori", torus
        yield "king's", nx.strong_product(*map(nx.path_graph, shape))
        yield "rook's", nx.cartesian_product(*map(nx.complete_graph, shape))
        yield "cliques", nx.ring_of_cliques(*shape)
        yield "cliques", nx.barbell_graph(*shape)
        yield "kagome and Petersen", nx.line_graph(nx.hexagonal_lattice_graph(shape[0] - 1, shape[1] - 1))
        if 2 * shape[1] < shape[0]:
            yield "kagome and Petersen", nx.generalized_petersen_graph(*shape)
    for nodes in range(5, most_nodes + 1):
        yield from (
            ("circulant", nx.circulant_graph(nodes, own)) for own in ([1, 2], [1, 2, 3], [1, 4], [2, 3, 5])
        )
        yield from (("wheels and Turán", own) for own in (nx.wheel_graph(nodes), nx.turan_graph(nodes, 3)))
