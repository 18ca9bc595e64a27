"""From what the search found on the device to the problem's own states and exact values."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxneuro.quadratic import _merging
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._costs import RESOLUTION
from jaxneuro.quadratic._engines import Engine, Problem
from jaxneuro.quadratic._problems import Binary, Ising
from jaxneuro.restarts import Budget, Found


class Solution(NamedTuple):
    """What `solve` returns."""

    state: np.ndarray
    """Spins for an Ising problem, bits for a QUBO, sides for a cut, an IQP's numbers, or a permutation."""
    value: float
    """The state's exact value, from the original problem, with what its soft constraints cost."""
    feasible: bool
    """Whether the state keeps every hard constraint, as checked on the host."""
    values: np.ndarray
    """Each restart's value. Without `keep_states` it is the device's, to 14 digits of the terms' total."""
    violations: np.ndarray
    """How many hard constraints each restart broke."""
    states: np.ndarray | None
    """Each restart's state, if `keep_states` was set."""
    rounded: bool
    """For a QAP, whether the outputs were no permutation, so that `state` had to be rounded to one."""
    steps: int
    """The steps of the longest restart."""
    device: str
    compile_seconds: float = 0.0
    """The part of the time that went to compiling."""
    stopped: bool = False
    """Whether `stop` or Ctrl-C ended the search."""
    broken: tuple[Hashable, ...] = ()
    """The hard constraints that `state` breaks: their names, or else their positions."""
    merged: bool = False
    """Whether classical merging made `state` better than any restart. `values` are the network's own."""
    method: str = ""
    """The equation that ran: "discrete" or "ballistic" bifurcation, "rc", or "constraints"."""

    @property
    def restarts(self) -> int:
        return len(self.values)


class Scored(NamedTuple):
    state: np.ndarray
    value: float
    feasible: bool


def best_of(problem: Problem, states: np.ndarray) -> Scored:
    """The first of the states that break the fewest constraints and, but for rounding, cost least."""
    if not len(states):
        raise ValueError("initial holds no state")
    sign = sign_of(problem)
    costs, broken = sign * problem.value(states), np.zeros(len(states), int)
    if isinstance(problem, Constrained):
        broken = problem.violations(states)
    ranked = np.where(broken == broken.min(), costs, np.inf)
    first = np.argmax(ranked <= ranked.min() + problem.rounding(states[ranked.argmin()]))
    return Scored(states[first], float(sign * costs[first]), not broken[first])


def sign_of(problem: Problem) -> int:
    """What turns a value into a cost."""
    return -1 if getattr(problem, "maximize", False) else 1


def reaches(problem: Problem, found: Scored | None, target: float | None) -> bool:
    if found is None or target is None or not found.feasible:
        return False
    return sign_of(problem) * (found.value - target) <= problem.rounding(found.state)


class Judge:
    """Turns the device's costs into the problem's values and back, and computes exact ones on the host."""

    def __init__(self, problem: Problem, engine: Engine) -> None:
        self.problem, self.engine, self.sign = problem, engine, sign_of(problem)

    def value(self, cost: Any) -> Any:
        return self.sign * (cost * self.engine.scale + self.engine.constant)

    def cost_to_reach(self, target: float, given: Scored | None) -> float:
        if reaches(self.problem, given, target):
            return math.inf
        rounding = 4 * np.finfo(float).eps * abs(self.engine.constant)
        return (self.sign * target - self.engine.constant + rounding) / self.engine.scale + 2 * RESOLUTION

    def so_far(self, cost: float, given: Scored | None) -> float:
        start = [given.value] if given is not None and given.feasible else []
        return min([self.value(cost), *start], key=lambda value: self.sign * value)

    def solution(self, found: Found, given: Scored | None) -> Solution:
        records, state = found.records, self.engine.decode(found.answer)
        best = best_of(self.problem, np.stack([state] if given is None else [given.state, state]))
        states = None if records.answer is None else self.engine.decode(records.answer)
        if states is None:
            costs = records.cost.astype(float) + records.remainder
            values = np.where(costs == found.cost[-1], self.problem.value(state), self.value(costs))
        else:
            rows = np.ascontiguousarray(records.answer).view(f"V{records.answer[0].nbytes}").ravel()
            _, distinct, copies = np.unique(rows, return_index=True, return_inverse=True)
            values = self.problem.value(states[distinct])[copies]
        unbroken = records.violations is None
        rounded = records.rounded is not None and records.rounded[found.index]
        return Solution(
            state=best.state.astype(int),
            value=best.value,
            feasible=best.feasible,
            values=values,
            violations=np.zeros(len(values), int) if unbroken else records.violations.astype(int),
            states=states,
            rounded=bool(rounded) and np.array_equal(best.state, state),
            steps=found.steps,
            device=found.device,
            compile_seconds=found.compile_seconds,
            stopped=found.stopped,
            broken=self.problem.broken(best.state) if isinstance(self.problem, Constrained) else (),
            method=self.engine.method,
        )

    def merged(self, solution: Solution, lattice: Ising, budget: Budget) -> Solution:
        assert isinstance(self.problem, Binary) and solution.states is not None
        order = np.argsort(self.sign * solution.values, kind="stable")
        leading = solution.states[order[: _merging.POPULATION]]
        spins = _merging.merge(lattice, lattice.from_bits(leading == 1), budget.spent)
        best = best_of(self.problem, np.stack([solution.state, self.problem.from_bits(spins == 1)]))
        gained = best.value != solution.value
        return solution._replace(state=best.state, value=best.value, merged=gained, stopped=budget.stopped)
