"""Each kind of problem as an algorithm for the search driver, with its effort and its states in and out."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxneuro.quadratic import _merging, _neurons, _qap, _spins
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._costs import Energy, Misses, assignment_cost_of, energy_of
from jaxneuro.quadratic._couplings import prepare
from jaxneuro.quadratic._neighbours import Neighbours
from jaxneuro.quadratic._presolve import Presolved
from jaxneuro.quadratic._problems import Binary, Ising
from jaxneuro.quadratic._qap import QAP
from jaxneuro.quadratic._schedule import MAX_STEPS, Schedule
from jaxneuro.quadratic._squares import as_soft_equality
from jaxneuro.quadratic._wiring import wiring_of
from jaxneuro.restarts import Algorithm, Reading, Span, chunk_size

Problem = Binary | Constrained | QAP

SECOND = 2e9
"""The `work` that a core does in about a second."""
_VECTOR = 16  # restarts of spins that fill a CPU's vectors
_WIDE_VECTOR = 32  # the fewest for which XLA vectorises the constraint network


class Model(NamedTuple):
    """A problem, as the devices hold it."""

    network: PyTree
    advance: Callable[[PRNGKeyArray, PyTree, Schedule, PyTree], PyTree]
    cost: Any
    misses: Misses | None
    begin: Any = None
    settling: Any = None
    """With `begin`, as in a `Schedule`."""
    keep_states: bool = False


class Engine(NamedTuple):
    """A problem, made ready for `solve`."""

    algorithm: Algorithm
    model: Model
    scale: float
    constant: float
    """A state's value, or minus its cut, is `scale` times its cost on the device, plus this."""
    encode: Callable[[np.ndarray], np.ndarray]
    """From the problem's states to starts for `init`."""
    decode: Callable[[np.ndarray], np.ndarray]
    """From answers to the problem's states."""
    chunk: int
    narrowest: int
    """Fewer restarts than this take no less time."""
    work: float
    """The cost of a step of that many."""
    steps: int
    """The steps of a restart, by default."""
    most_steps: int
    """Beyond this many steps, time is better spent on more restarts."""
    most_restarts: int = 256
    """By default."""
    default_work: float = 2 * SECOND
    lattice: Ising | None = None
    """The problem, if its restarts are worth merging."""


class Record(NamedTuple):
    """What comes to the host from every restart."""

    cost: Any
    remainder: Any
    violations: Any
    rounded: Any
    answer: Any


def _reading(model: Model, answers: Array, rounded: Array) -> Reading:
    if model.misses is None:
        broken, (cost, remainder) = jnp.zeros(len(answers), jnp.int32), model.cost(answers)
    else:
        broken, paid = model.misses(answers)
        cost, remainder = model.cost(answers, paid)
    ranking = jnp.stack([broken.astype(cost.dtype), cost], axis=1)
    kept = answers if model.keep_states else None
    return Reading(ranking, answers, Record(cost, remainder, broken, rounded, kept), remainder)


def _advance(keys: Array, state: PyTree, span: Span, model: Model) -> PyTree:
    return model.advance(keys, state, Schedule(span, model.begin, model.settling), model.network)


def _init_spins(keys: Array, model: Model, starts: Array | None = None) -> _spins.State:
    return _spins.start(model.network, len(keys), starts)


def _read_spins(state: _spins.State, model: Model) -> Reading:
    bits = _spins.bits(state)
    return _reading(model, bits, jnp.zeros(len(bits), bool))


def _init_neurons(keys: Array, model: Model, starts: Array | None = None) -> _neurons.State:
    return _neurons.start(model.network, len(keys), starts)


def _read_neurons(state: _neurons.State, model: Model) -> Reading:
    bits = _neurons.bits(state)
    return _reading(model, bits, jnp.zeros(len(bits), bool))


def _init_assignments(keys: Array, model: Model, starts: Array | None = None) -> _qap.State:
    return jax.vmap(lambda _, places: _qap.start(model.network, places))(keys, starts)


def _read_assignments(state: _qap.State, model: Model) -> Reading:
    outputs = jax.vmap(_qap.outputs, (0, None))(state, model.network)
    return _reading(model, *jax.vmap(_qap.permutation)(outputs))


_SPINS = Algorithm(_init_spins, _advance, _read_spins, batched=True)
_NEURONS = Algorithm(_init_neurons, _advance, _read_neurons, batched=True)
_ASSIGNMENTS = Algorithm(_init_assignments, _advance, _read_assignments, batched=True)
_advance_assignments = jax.vmap(_qap.advance, (0, 0, None, None))


def _scored(
    presolved: Presolved, places: np.ndarray, spins: int, *, dense: bool
) -> tuple[Energy, Misses, float, float]:
    """What ranks a constrained problem's restarts, with its scale and its constant."""
    ising, rows = presolved.cost.to_ising(), presolved.rows
    soft = rows.only(~rows.hard)
    cost, scale = energy_of(
        ising, places, spins, dense=dense, extra=soft.penalties(soft.worst_misses()).sum()
    )
    return cost, Misses.of(rows, places, scale), scale, ising.constant


def _for_neurons(problem: Constrained) -> Engine:
    presolved = Presolved.of(problem)
    wiring, encoding = wiring_of(presolved), presolved.encoding
    bits, rows = len(wiring.costs), len(wiring.neurons.low)
    dense = isinstance(wiring.couplings, jax.Array)
    cost, misses, scale, constant = _scored(presolved, np.arange(encoding.size), bits, dense=dense)
    steps = int(np.clip(min(40 * encoding.size, 6 * SECOND / wiring.work), 400, 3000))
    return Engine(
        _NEURONS,
        Model(wiring, _neurons.advance, cost, misses),
        scale,
        constant,
        lambda states: np.pad(encoding.encode(problem.numbers(states)), ((0, 0), (0, bits - encoding.size))),
        lambda answers: problem.states(encoding.decode(answers[..., : encoding.size])),
        chunk=chunk_size(4 * (bits + rows), least=_WIDE_VECTOR),
        narrowest=_WIDE_VECTOR,
        work=wiring.work,
        steps=steps,
        most_steps=max(2 * steps, 4 * encoding.size),
        most_restarts=1024,
        default_work=6 * SECOND,
    )


def _for_square(problem: Binary, square: Constrained) -> Engine:
    engine = _for_neurons(square)
    return engine._replace(
        encode=lambda states: engine.encode(states == 1),
        decode=lambda answers: problem.from_bits(engine.decode(answers) == 1),
    )


def _for_spins(problem: Binary | Constrained, circuit: _spins.Circuit) -> Engine:
    """A constrained problem runs as its QUBO, whose slack follows the variables' bits."""
    couplings = prepare(
        problem.to_qubo() if isinstance(problem, Constrained) else problem, graded=circuit.graded
    )
    (places, stiffness), rows = jax.device_get((couplings.places, couplings.stiffness)), len(couplings.fields)
    dense = not isinstance(couplings.weights, Neighbours)
    lattice = None
    if isinstance(problem, Constrained):
        own = places[: problem.encoding.size]
        cost, misses, scale, constant = _scored(
            Presolved.on(problem, problem.encoding), own, rows, dense=dense
        )
    else:
        ising, misses = problem.to_ising(), None
        (cost, scale), constant = energy_of(ising, places, rows, dense=dense), ising.constant
        lattice = ising if _merging.is_lattice(ising) else None

    def encode(states: np.ndarray) -> np.ndarray:
        starts = np.zeros((len(states), rows), np.int8)
        bits = list(map(problem.with_slack, states)) if isinstance(problem, Constrained) else states
        starts[:, places] = np.where(np.equal(bits, 1), 1, -1)
        return starts

    def decode(bits: np.ndarray) -> np.ndarray:
        if isinstance(problem, Constrained):
            return problem.states(problem.encoding.decode(bits[..., own]))
        return problem.from_bits(bits[..., places])

    network = dataclasses.replace(couplings, places=jnp.asarray([]))  # padded sizes share one program
    step, duration = float(circuit.step(stiffness)), np.clip(3 * len(places), 500, 1500)
    return Engine(
        _SPINS,
        Model(network, circuit.advance, cost, misses),
        scale,
        constant,
        encode,
        decode,
        chunk=chunk_size(4 * rows, least=_VECTOR),
        narrowest=_VECTOR,
        work=couplings.work,
        steps=round(min(duration / step, max(duration, 10 * SECOND / couplings.work))),
        most_steps=round(min(max(duration, len(places) ** 2 / 12) / step, MAX_STEPS)),
        lattice=lattice,
    )


def _for_assignments(problem: QAP) -> Engine:
    layout, (cost, scale) = _qap.prepare_qap(problem), assignment_cost_of(problem)
    steps = int(np.clip(50 * problem.size, 300, 2000))
    return Engine(
        _ASSIGNMENTS,
        Model(layout, _advance_assignments, cost, None),
        scale,
        0.0,
        lambda places: places.astype(np.int32),
        lambda places: places.astype(int),
        chunk=chunk_size(8 * problem.size**2),
        narrowest=1,
        work=layout.work / _VECTOR,
        steps=steps,
        most_steps=max(steps, 10 * problem.size**2),
    )


def engine_for(problem: Problem, method: str | None) -> Engine:
    if isinstance(problem, QAP):
        if method not in (None, "rc"):
            raise ValueError(f'the only method for a QAP is "rc", got {method!r}')
        return _for_assignments(problem)
    if not isinstance(problem, Binary | Constrained):
        raise ValueError(
            "expected an Ising, QUBO, MaxCut, IQP, Constrained or QAP problem, "
            f"got a {type(problem).__name__}; say what it means, as in "
            "QUBO(matrix) or MaxCut.from_networkx(graph)"
        )
    if method not in (None, *_spins.CIRCUITS, "constraints"):
        raise ValueError(f"method must be one of {', '.join(_spins.CIRCUITS)}, constraints, got {method!r}")
    if method == "constraints" or (method is None and isinstance(problem, Constrained)):
        return _for_neurons(problem if isinstance(problem, Constrained) else Constrained(problem, []))
    if method is None and isinstance(problem, Binary) and (square := as_soft_equality(problem.to_ising())):
        return _for_square(problem, square)
    return _for_spins(problem, _spins.CIRCUITS[method or "bifurcation"])
