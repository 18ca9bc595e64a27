"""Each kind of problem as an algorithm for the search driver, with its effort and its states in and out."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxneuro.quadratic import _qap, _spins
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._costs import Violations, assignment_cost_of, energy_of
from jaxneuro.quadratic._couplings import prepare
from jaxneuro.quadratic._neighbours import Neighbours
from jaxneuro.quadratic._problems import Binary
from jaxneuro.quadratic._qap import QAP
from jaxneuro.quadratic._schedule import MAX_STEPS, Schedule
from jaxneuro.restarts import Algorithm, Reading, Span, chunk_size

Problem = Binary | Constrained | QAP

SECOND = 2e9
"""The `work` that a core does in about a second."""
_VECTOR = 16  # restarts of spins that fill a CPU's vectors


class Model(NamedTuple):
    """A problem, as the devices hold it."""

    network: PyTree
    advance: Callable[[PRNGKeyArray, PyTree, Schedule, PyTree], PyTree]
    cost: Any
    violations: Violations | None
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


class Record(NamedTuple):
    """What comes to the host from every restart."""

    cost: Any
    remainder: Any
    violations: Any
    rounded: Any
    answer: Any


def _reading(model: Model, answers: Array, rounded: Array) -> Reading:
    cost, remainder = model.cost(answers)
    broken = jnp.zeros(len(answers), jnp.int32) if model.violations is None else model.violations(answers)
    ranking = jnp.stack([broken.astype(cost.dtype), cost], axis=1)
    kept = answers if model.keep_states else None
    return Reading(ranking, answers, Record(cost, remainder, broken, rounded, kept), remainder)


def _advance(keys: PRNGKeyArray, state: PyTree, span: Span, model: Model) -> PyTree:
    return model.advance(keys, state, Schedule(span, model.begin, model.settling), model.network)


def _init_spins(keys: PRNGKeyArray, model: Model, starts: Array | None = None) -> _spins.State:
    return _spins.start(model.network, len(keys), starts)


def _read_spins(state: _spins.State, model: Model) -> Reading:
    bits = _spins.bits(state)
    return _reading(model, bits, jnp.zeros(len(bits), bool))


def _init_assignments(keys: PRNGKeyArray, model: Model, starts: Array | None = None) -> _qap.State:
    return jax.vmap(lambda _, places: _qap.start(model.network, places))(keys, starts)


def _read_assignments(state: _qap.State, model: Model) -> Reading:
    outputs = jax.vmap(_qap.outputs, (0, None))(state, model.network)
    return _reading(model, *jax.vmap(_qap.permutation)(outputs))


_SPINS = Algorithm(_init_spins, _advance, _read_spins, batched=True)
_ASSIGNMENTS = Algorithm(_init_assignments, _advance, _read_assignments, batched=True)
_advance_assignments = jax.vmap(_qap.advance, (0, 0, None, None))


def _for_spins(problem: Binary | Constrained, circuit: _spins.Circuit) -> Engine:
    constrained = problem if isinstance(problem, Constrained) else None
    objective = problem.objective if isinstance(problem, Constrained) else problem
    ising = objective.to_ising()
    couplings = prepare(ising if constrained is None else constrained.to_qubo(), graded=circuit.graded)
    (places, stiffness), rows = jax.device_get((couplings.places, couplings.stiffness)), len(couplings.fields)
    own = places[: objective.size]  # slack follows
    cost, scale = energy_of(ising, own, rows, dense=not isinstance(couplings.weights, Neighbours))
    violations = None if constrained is None else Violations.of(*constrained.system, own)

    def encode(states: np.ndarray) -> np.ndarray:
        starts = np.zeros((len(states), rows), np.int8)
        bits = states if constrained is None else list(map(constrained.with_slack, states))
        starts[:, places] = np.where(np.equal(bits, 1), 1, -1)
        return starts

    network = dataclasses.replace(couplings, places=jnp.asarray([]))  # padded sizes share one program
    step, duration = float(circuit.step(stiffness)), np.clip(3 * len(places), 500, 1500)
    return Engine(
        _SPINS,
        Model(network, circuit.advance, cost, violations),
        scale,
        ising.constant,
        encode,
        lambda bits: objective.from_bits(bits[..., own]),
        chunk=chunk_size(4 * rows, least=_VECTOR),
        narrowest=_VECTOR,
        work=couplings.work,
        steps=round(min(duration / step, max(duration, 10 * SECOND / couplings.work))),
        most_steps=round(min(max(duration, len(places) ** 2 / 12) / step, MAX_STEPS)),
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
            f"expected an Ising, QUBO, MaxCut, Constrained or QAP problem, got a {type(problem).__name__}; "
            "say what it means, as in QUBO(matrix) or MaxCut.from_networkx(graph)"
        )
    if method is not None and method not in _spins.CIRCUITS:
        raise ValueError(f"method must be one of {', '.join(_spins.CIRCUITS)}, got {method!r}")
    return _for_spins(problem, _spins.CIRCUITS[method or "bifurcation"])
