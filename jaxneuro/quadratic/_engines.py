"""Each kind of problem as an algorithm for the search driver, with its effort and its states in and out."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxneuro.quadratic import _merging, _neurons, _qap, _spins
from jaxneuro.quadratic._circuit import Circuit
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._costs import Energy, Misses, assignment_cost_of, energy_of
from jaxneuro.quadratic._couplings import prepare
from jaxneuro.quadratic._neighbours import Neighbours
from jaxneuro.quadratic._presolve import Presolved, as_soft_equality
from jaxneuro.quadratic._problems import QUBO, Binary, Ising
from jaxneuro.quadratic._qap import QAP
from jaxneuro.quadratic._schedule import MAX_STEPS, Schedule
from jaxneuro.quadratic._wiring import wiring_of
from jaxneuro.restarts import Algorithm, Reading, Span, chunk_size

Problem = Binary | Constrained | QAP

SECOND = 2e9
"""The `work` that a core does in about a second."""
_VECTOR = 16  # restarts of spins that fill a CPU's vectors
_WIDE_VECTOR = 32  # the fewest for which XLA vectorises the constraint network


class _Length(NamedTuple):
    """A default that grows with the problem. These trade time for quality, and are chosen, not fitted."""

    each: float
    least: float
    most: float

    def of(self, size: int) -> float:
        return min(max(self.each * size, self.least), self.most)


_SPIN_TIME = _Length(3, 500, 1500)  # in time constants, for each spin
_NEURON_STEPS = _Length(40, 400, 3000)  # for each bit
_ASSIGNMENT_STEPS = _Length(50, 300, 2000)  # for each facility
_LONGEST_SPIN_RUN = 10 * SECOND  # stiff couplings get shorter steps, and more of them up to this work
_LONGEST_NEURON_RUN = 6 * SECOND


class Model(NamedTuple):
    """A problem, as the devices hold it."""

    circuit: Circuit
    network: PyTree
    cost: Any
    misses: Misses | None
    begin: Any = None
    settling: Any = None
    """With `begin`, as in a `Schedule`."""
    keep_states: bool = False


class Engine(NamedTuple):
    """A problem, made ready for `solve`."""

    method: str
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
    """What comes to the host from every restart. The last three may be None."""

    cost: Any
    remainder: Any
    violations: Any
    rounded: Any
    answer: Any


def _init(keys: Array, model: Model, starts: Array | None = None) -> PyTree:
    return model.circuit.start(model.network, len(keys), starts)


def _advance(keys: Array, state: PyTree, span: Span, model: Model) -> PyTree:
    return model.circuit.advance(keys, state, Schedule(span, model.begin, model.settling), model.network)


def _read(state: PyTree, model: Model) -> Reading:
    answers, rounded = model.circuit.answers(state, model.network)
    if model.misses is None:
        broken, (cost, remainder) = None, model.cost(answers)
        ranking = cost
    else:
        broken, paid = model.misses(answers)
        cost, remainder = model.cost(answers, paid)
        ranking = jnp.stack([broken.astype(cost.dtype), cost], axis=1)
    kept = answers if model.keep_states else None
    return Reading(ranking, answers, Record(cost, remainder, broken, rounded, kept), remainder)


ALGORITHM = Algorithm(_init, _advance, _read, batched=True)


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
    steps = int(
        min(_NEURON_STEPS.of(encoding.size), max(_LONGEST_NEURON_RUN / wiring.work, _NEURON_STEPS.least))
    )
    return Engine(
        "constraints",
        Model(_neurons.CIRCUIT, wiring, cost, misses),
        scale,
        constant,
        lambda states: np.pad(encoding.encode(problem.numbers(states)), ((0, 0), (0, bits - encoding.size))),
        lambda answers: problem.states(encoding.decode(answers[..., : encoding.size])),
        chunk=chunk_size(4 * (bits + rows), least=_WIDE_VECTOR),
        narrowest=_WIDE_VECTOR,
        work=wiring.work,
        steps=steps,
        most_steps=max(2 * steps, 4 * encoding.size),
        most_restarts=2 ** min(encoding.size, 10),  # no more than there are states
        default_work=6 * SECOND,
    )


def _for_square(problem: Binary, square: Constrained) -> Engine:
    engine = _for_neurons(square)
    return engine._replace(
        encode=lambda states: engine.encode(states == 1),
        decode=lambda answers: problem.from_bits(engine.decode(answers) == 1),
    )


def _for_spins(problem: Binary | Constrained, ising: Ising, name: str) -> Engine:
    """`ising` is the problem, or its penalties, whose slack follows the variables' bits."""
    method = _spins.METHODS[name]
    couplings = prepare(problem if isinstance(problem, QUBO) else ising, graded=method.graded)
    (places, stiffness), rows = jax.device_get((couplings.places, couplings.stiffness)), len(couplings.fields)
    dense = not isinstance(couplings.weights, Neighbours)
    if isinstance(problem, Constrained):
        own, lattice = places[: problem.encoding.size], None
        cost, misses, scale, constant = _scored(
            Presolved.on(problem, problem.encoding), own, rows, dense=dense
        )
    else:
        (cost, scale), misses, constant = energy_of(ising, places, rows, dense=dense), None, ising.constant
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

    network = dataclasses.replace(couplings, places=jax.device_put(places[:0]))  # padded sizes share programs
    step, duration = float(method.step(stiffness)), _SPIN_TIME.of(ising.size)
    return Engine(
        name if name != "bifurcation" else "ballistic" if couplings.graded else "discrete",
        Model(method.circuit, network, cost, misses),
        scale,
        constant,
        encode,
        decode,
        chunk=chunk_size(4 * rows, least=_VECTOR),
        narrowest=_VECTOR,
        work=couplings.work,
        steps=round(min(duration / step, max(duration, _LONGEST_SPIN_RUN / couplings.work))),
        most_steps=round(min(max(duration, ising.size**2 / 12) / step, MAX_STEPS)),
        lattice=lattice,
    )


def _for_assignments(problem: QAP) -> Engine:
    layout, (cost, scale) = _qap.prepare_qap(problem), assignment_cost_of(problem)
    steps = int(_ASSIGNMENT_STEPS.of(problem.size))
    return Engine(
        "rc",
        Model(_qap.CIRCUIT, layout, cost, None),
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
    if method not in (None, *_spins.METHODS, "constraints"):
        raise ValueError(f"method must be one of {', '.join(_spins.METHODS)}, constraints, got {method!r}")
    if method == "constraints" or (method is None and isinstance(problem, Constrained)):
        return _for_neurons(problem if isinstance(problem, Constrained) else Constrained(problem, []))
    ising = (problem.to_qubo() if isinstance(problem, Constrained) else problem).to_ising()
    if method is None and isinstance(problem, Binary) and (square := as_soft_equality(ising)):
        return _for_square(problem, square)
    return _for_spins(problem, ising, method or "bifurcation")
