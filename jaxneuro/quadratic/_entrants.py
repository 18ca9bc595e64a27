"""The networks that may suit a problem, each with what translates between its answers and the problem's."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import PyTree

from jaxneuro._arrays import as_float
from jaxneuro.quadratic import _neurons, _orders, _potts, _qap, _spins
from jaxneuro.quadratic._annealing import Workload
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._penalties import (
    Slack,
    Squares,
    as_soft_equality,
    penalties_as_choices,
    with_tight_penalties,
)
from jaxneuro.quadratic._presolve import Presolved, open_rows
from jaxneuro.quadratic._problems import QAP, QUBO, Binary, Ising
from jaxneuro.quadratic._rows import Rows
from jaxneuro.quadratic._scoring import AssignmentCost, Energy
from jaxneuro.quadratic._structure import Assignment, Choices, Orders
from jaxneuro.quadratic._wiring import wiring_of

AnyProblem = Binary | Constrained | QAP

SPIN_METHODS = {"bifurcation": None, "discrete": False, "ballistic": True, "rc": True}
"""With whether each has linear amplifiers."""
METHODS = (*SPIN_METHODS, "constraints", "potts")

_LEAST_SHARE = 0.25  # of a small problem's restarts, for the amplifiers that its spectrum speaks against
_FEW_BITS = 32  # one network sees enough of their states
_MANY_CONFLICTS = 20_000  # too many for a row each


class Coding(NamedTuple):
    """Between batches of a problem's states, and of a kernel's answers."""

    encode: Callable[[np.ndarray], np.ndarray]
    decode: Callable[[np.ndarray], np.ndarray]

    def padded(self, bits: int, size: int) -> "Coding":
        """For answers of `size` bits, of which the first so many count."""

        def encode(states: np.ndarray) -> np.ndarray:
            answers = self.encode(states) == 1
            return np.pad(answers, ((0, 0), (0, size - answers.shape[1])))

        return Coding(encode, lambda answers: self.decode(answers[..., :bits]))


class Entrant(NamedTuple):
    """A prepared network. An answer's cost to minimise is `constant + unit · score(answer)`."""

    method: str
    network: PyTree
    load: Workload
    score: Any
    unit: float
    constant: float
    coding: Coding
    ising: Ising | None = None
    """If the answers are its spins, and no constraint binds them."""
    slack: Slack | None = None


Entry = Callable[[], Entrant]
"""Preparing is put off until a network's turn comes."""


def entries(problem: AnyProblem, method: str | None) -> list[Entry]:
    """The likeliest first."""
    if isinstance(problem, QAP):
        return [partial(_assigning, problem, 0.0, Coding(np.int32, np.int64))]  # type: ignore[arg-type]
    if not isinstance(problem, Constrained):
        coding = Coding(np.asarray, problem.from_bits)
        if method in ("constraints", "potts"):
            return list(_for_rows(Presolved.of(Constrained(problem, [])), coding, method))
        return list(_for_spins(problem, coding, method))
    if method in SPIN_METHODS:
        return _by_penalties(problem, method)
    presolved = Presolved.of(problem)
    coding = Coding(
        lambda states: presolved.encoding.encode(problem.numbers(states)),
        lambda bits: problem.states(presolved.encoding.decode(bits)),
    )
    return list(_for_rows(presolved, coding, method))


def _on_bits(
    method: str, network: PyTree, load: Workload, size: int, scored: Ising | Presolved, coding: Coding
) -> Entrant:
    ising, rows = (scored, None) if isinstance(scored, Ising) else (scored.cost.to_ising(), scored.rows)
    score, unit = Energy.of(ising, rows, size)
    return Entrant(method, network, load, score, unit, ising.constant, coding.padded(ising.size, size))


def _by_penalties(problem: Constrained, method: str | None) -> list[Entry]:
    coding = Coding(
        lambda states: np.array(list(map(problem.with_slack, states))),
        lambda bits: problem.states(problem.encoding.decode(bits)),
    )
    return list(_for_spins(problem.to_qubo(), coding, method, Presolved.on(problem, problem.encoding)))


def _for_spins(
    problem: Binary, coding: Coding, method: str | None, scored: Presolved | None = None
) -> Iterator[Entry]:
    """Restarts are judged by the problem itself, or by the `scored` one that its first bits stand for."""
    ising = problem.to_ising()
    if method is None and (square := as_soft_equality(ising)):
        posed = Presolved.of(square)
        yield partial(_constraining, posed.cost, open_rows(posed.rows), scored or posed, coding)
        return
    scaled = _spins.ScaledIsing.of(with_tight_penalties(problem) if isinstance(problem, QUBO) else ising)

    def annealing(graded: bool | None) -> Entrant:
        couplings = scaled.laid_out(graded)
        load = _spins.workload(couplings, _spins.RC if method == "rc" else _spins.BIFURCATION)
        share = as_float(np.clip(scaled.linear_share, _LEAST_SHARE, 1 - _LEAST_SHARE))
        no_places = jax.device_put(np.arange(0))  # so that sizes which are padded alike share their programs
        network = dataclasses.replace(couplings, places=no_places, linear_share=share)
        name = "rc" if method == "rc" else "bifurcation"
        entrant = _on_bits(name, network, load, len(couplings.fields), scored or ising, coding)
        return entrant._replace(ising=ising if scored is None or method is None else None)

    graded, share = SPIN_METHODS[method or "bifurcation"], float(scaled.linear_share)
    suited: list[Entry] = [partial(annealing, graded)]
    if graded is None and share and not scaled.is_small:
        suited.append(partial(annealing, share <= 0.5))
    if method is None and share and ising.size > _FEW_BITS:
        place = 0 if share > 0.5 else 1
        suited[place:place] = _for_penalties(
            problem.to_qubo(), bool(ising.linear.any()), scored or ising, coding
        )
    yield from suited


def _for_penalties(
    problem: QUBO, has_fields: bool, scored: Ising | Presolved, coding: Coding
) -> Iterator[Entry]:
    """Conflicts give spins a field. Groups that hold every bit were probably one-hot."""
    squares = Squares.of(problem)
    rows, slack = squares.as_constraints()
    rows = open_rows(rows)

    def entry(prepare: Callable[..., Entrant], *posed: Any) -> Entry:
        return lambda: prepare(*posed, scored, coding)._replace(slack=slack)

    if not (found := has_fields and penalties_as_choices(squares.cost)):
        yield from [entry(_constraining, squares.cost, rows)] if len(rows.low) else []
        return
    cost, choices = found
    choices = choices._replace(rest=choices.rest.stacked(rows))
    if choices.groups.matrix.nnz == np.sum(~squares.is_slack):
        full = choices._replace(groups=choices.groups._replace(low=np.ones(len(choices.groups.low))))
        assignment = Assignment.of(cost, full)
        yield _permuting(assignment, coding) if assignment else entry(_choosing, cost, full)
    yield entry(_choosing, cost, choices)


def _for_rows(presolved: Presolved, coding: Coding, method: str | None) -> Iterator[Entry]:
    cost, rows = presolved.cost, open_rows(presolved.rows)
    choices = Choices.of(rows)
    potts = partial(_choosing, cost, choices, presolved, coding)
    neurons = partial(_constraining, cost, rows, presolved, coding)
    if method is not None:
        yield potts if method == "potts" else neurons
    elif not len(rows.low) and (presolved.encoding.matrix.data == 1).all():
        yield from _for_spins(cost, coding, None, presolved)
    elif (assignment := Assignment.of(cost, choices)) and _only_permutes(presolved, assignment.grid):
        yield _permuting(assignment, coding)
    elif cost.size > _FEW_BITS and (orders := Orders.of(rows)):
        yield partial(_ordering, orders, presolved, coding)
    elif not (choices.groups.matrix.nnz or choices.conflicts.nnz):
        yield neurons
    elif not len(choices.rest.low) or choices.conflicts.nnz > 2 * _MANY_CONFLICTS:
        yield potts
    else:
        yield from [neurons] if cost.size <= _FEW_BITS else [potts, neurons]


def _constraining(cost: QUBO, rows: Rows, scored: Ising | Presolved, coding: Coding) -> Entrant:
    wiring, _ = wiring_of(cost, rows)
    load = _neurons.workload(wiring, cost.size)
    return _on_bits("constraints", wiring, load, len(wiring.objective.costs), scored, coding)


def _choosing(cost: QUBO, choices: Choices, scored: Ising | Presolved, coding: Coding) -> Entrant:
    net = _potts.potts_of(cost, choices)
    return _on_bits("potts", net, _potts.workload(net, cost.size), len(net.floor), scored, coding)


def _ordering(orders: Orders, presolved: Presolved, coding: Coding) -> Entrant:
    net = _orders.ranking_of(presolved.cost, orders)
    return _on_bits("orders", net, _orders.workload(net), presolved.cost.size, presolved, coding)


def _assigning(problem: QAP, constant: float, coding: Coding) -> Entrant:
    layout = _qap.prepare_qap(problem)
    return Entrant("rc", layout, _qap.workload(layout), *AssignmentCost.of(problem), constant, coding)


def _only_permutes(presolved: Presolved, grid: np.ndarray) -> bool:
    """Whether no row is broken whatever the bits are, which a QAP's score would not show."""
    return not presolved.rows.misses(np.isin(np.arange(grid.size), grid.diagonal()) * 1).any()


def _permuting(assignment: Assignment, bits: Coding) -> Entry:
    """Its answers are permutations. A start that is none becomes the nearest."""
    problem, constant, grid = assignment

    def encode(states: np.ndarray) -> np.ndarray:
        nearest = partial(scipy.optimize.linear_sum_assignment, maximize=True)
        return np.array([nearest(own[grid])[1] for own in bits.encode(states)], np.int32)

    def decode(places: np.ndarray) -> np.ndarray:
        on = np.zeros((*places.shape[:-1], grid.size), bool)
        np.put_along_axis(on, grid[np.arange(len(grid)), places], True, axis=-1)
        return bits.decode(on)

    return partial(_assigning, problem, constant, Coding(encode, decode))
