"""Let the restarts decide: which network runs, with which constants, and from which states.

A search runs in *generations* of restarts. Where several networks may suit, they take turns, and then the one
that has done best runs on. Each generation draws its constants round those that did best in the last, as in
an evolution strategy, and every other one starts warm from the best states so far.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import as_float
from jaxneuro.quadratic._annealing import SECOND, SETTLING, Annealing, Workload
from jaxneuro.quadratic._entrants import Entrant, Entry
from jaxneuro.quadratic._recipes import CENTRES
from jaxneuro.quadratic._scoring import RESOLUTION
from jaxneuro.restarts import Found, Limits, Progress, chunk_size, lanes

_SETTLING_WORK = 0.5 * SECOND  # a stop waits for it
_LEAST_SETTLING = 4  # steps
_FIRST_STEPS = 100
_FIRST_WORK = 0.25 * SECOND  # a longer trial run would take time that the long one needs

# Chosen, not fitted: `python -m tuning.quadratic race` shows each beside its neighbours.
_PARENTS = 8  # states that warm generations start from
_SELECTED = 0.15  # the share of a generation whose constants the next is drawn round
_MEMORY = 0.1  # the weight that the fitted recipe keeps in them
_COLD_FIRST = 3  # generations
_MOST_REHEAT = 0.7
_GROWTH = 0.15  # the time of a generation, as a share of the network's so far
_TRIAL_SHARE = 0.08  # of the time, for each of several networks

_LONGEST_GENERATION = 0.025  # of the time, if its restarts have all the steps that they can use
_SHORTEST_GENERATION = 0.03  # seconds
_HEAD_START = 1.0  # seconds: the most that a network runs before the next is compiled
_PILOT_SHARE = 0.02  # of the time, for a network that runs once
_MOST_ROUNDS = 64  # of chunks on every core, in a generation
_GOLDEN = 0.618  # its multiples spread the reheats evenly
_GENERATIONS = 4  # of each size, without a clock


class Plan(NamedTuple):
    """What the caller has decided."""

    steps: int | None
    starts: np.ndarray | None
    reheat: float
    shares_states: bool
    keep_states: bool


class Heat(NamedTuple):
    """One generation's result."""

    entrant: Entrant
    found: Found
    warm: bool
    """Whether its restarts began at earlier ones' states."""

    @property
    def broken(self) -> np.ndarray:
        broken = self.found.records[0].broken
        return np.zeros(self.found.restarts, int) if broken is None else broken.astype(int)

    @property
    def totals(self) -> np.ndarray:
        """In the entrant's unit."""
        costs = self.found.records[0]
        return costs.whole + costs.fraction.astype(float)

    @property
    def costs(self) -> np.ndarray:
        return self.totals * self.entrant.unit + self.entrant.constant

    @property
    def rank(self) -> tuple[int, float]:
        return self.broken[self.found.index], self.costs[self.found.index]


def chunk_for(load: Workload, limits: Limits) -> int:
    if limits.chunk is None:
        return chunk_size(load.numbers, least=load.narrowest)
    return min(limits.chunk, limits.restarts or limits.chunk)


def _generation(load: Workload) -> int:
    """The restarts of the first. They depend on neither the cores nor the restarts that are asked for."""
    return 2 * chunk_size(load.numbers, least=load.narrowest)


def _default_restarts(load: Workload, chunk: int, rivals: int) -> int:
    """A few seconds of work and a turn for each network, rounded up so that no core or device idles."""
    affordable = load.narrowest * load.default_work / (load.work * load.steps)
    restarts = int(np.clip(affordable, 2 * load.narrowest, load.most_restarts))
    width = chunk * lanes()
    return width * math.ceil(max(restarts, (rivals and rivals + 1) * _generation(load)) / width)


class _Line:
    """One network, and what its restarts have taught."""

    def __init__(self, entrant: Entrant, limits: Limits, plan: Plan) -> None:
        self.entrant, self.plan, self.chunk = entrant, plan, chunk_for(entrant.load, limits)
        self.network, self.adapts = entrant.network, entrant.load.adapts
        self.breeds = self.adapts and plan.shares_states and plan.starts is None
        self.starts = None if plan.starts is None else entrant.coding.encode(plan.starts)
        self.generations, self.seconds, self.pace = 0, 0.0, entrant.load.work / SECOND
        self.ranks = np.zeros((0, 2))
        """The broken rows and the cost of its best restarts."""
        self.parents: np.ndarray | None = None
        self.fitted = np.asarray(getattr(self.network, "recipes", ()))
        """The recipe that each of the network's descends from."""
        self.has_objective = self.adapts and not self.network.objective.is_zero

    @property
    def is_warm(self) -> bool:
        return self.breeds and self.generations >= _COLD_FIRST and (self.generations - _COLD_FIRST) % 2 == 0

    @property
    def ignores_objective(self) -> bool:
        """The second generation does, and then every fourth, for as long as nothing is feasible."""
        its_turn = self.generations == 1 or (self.generations > 1 and self.generations % 4 == 0)
        return self.has_objective and its_turn and not self.is_warm and self.ranks[0, 0] > 0

    def run(self, key: PRNGKeyArray, limits: Limits, steps: int, trials: bool) -> Heat:
        entrant, network, starts, plan = self.entrant, self.network, self.starts, self.plan
        begin = 0.0 if starts is None else 1 - plan.reheat
        if self.breeds:
            shape = _PARENTS, len(network.objective.costs)
            starts = np.zeros(shape, bool) if self.parents is None else np.resize(self.parents, shape)
        if self.is_warm:
            begin = max(1 - _MOST_REHEAT * (self.generations * _GOLDEN / 2 % 1), 0.0)
            steps = plan.steps or -(-steps // 2)
        if self.ignores_objective:
            network = network._replace(objective=network.objective.dropped())
        settling = int(np.clip(_SETTLING_WORK / entrant.load.work, _LEAST_SETTLING, SETTLING))
        warm = np.bool_(self.is_warm or not self.breeds)
        began = limits.budget.elapsed()
        found = limits.search(
            key,
            entrant.load.kernel,
            Annealing(
                network,
                begin,
                np.int32(settling),
                entrant.score,
                plan.keep_states or self.breeds,
                warm,
                entrant.slack,
            ),
            steps=0 if begin == 1 else steps,
            initial=starts,
            settling=settling,
            first_steps=_FIRST_STEPS if trials else None,
            stage="annealing",
        )
        self.seconds += (took := limits.budget.elapsed() - began - found.compile_seconds)
        self.pace = took / (found.steps + settling) / math.ceil(found.restarts / (self.chunk * lanes()))
        self._learn(heat := Heat(entrant, found, self.is_warm))
        self.generations += 1
        costs, notes, answers = found.records
        notes = {name: own for name, own in notes.items() if name != "constants"}
        return heat._replace(
            found=found._replace(records=(costs, notes, answers if plan.keep_states else None))
        )

    def _learn(self, heat: Heat) -> None:
        _, notes, answers = heat.found.records
        broken = np.where(heat.broken > 0, np.maximum(notes.get("violation", 0), heat.broken), 0)
        order = np.lexsort((heat.totals, broken))
        if self.adapts and not self.is_warm and not self.ignores_objective:
            chosen = order[: math.ceil(_SELECTED * len(order))]
            chosen = chosen[heat.broken[chosen] == 0] if heat.broken.min() == 0 else chosen
            self._recombine(notes["constants"][chosen], notes["centre"][chosen])
        best = order[: 4 * _PARENTS]
        ranks = np.vstack([np.column_stack([broken, heat.costs])[best], self.ranks])
        order = np.lexsort(ranks.T[::-1])
        if self.breeds:
            states = np.vstack([answers[best], *([] if self.parents is None else [self.parents])])
            order = np.array(list({states[k].tobytes(): k for k in order}.values()))
            self.parents = states[order[:_PARENTS]]
        self.ranks = ranks[order[:_PARENTS]]

    def _recombine(self, constants: np.ndarray, centres: np.ndarray) -> None:
        """Each fitted recipe moves to the mean of its chosen offspring, and gets their share of the next."""
        weights = np.log(len(centres) + 0.5) - np.log1p(np.arange(len(centres)))
        heirs = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(CENTRES) + 0.5) / CENTRES)
        origins, self.fitted = self.fitted[:, centres], self.fitted[:, centres[heirs]]
        kin = (origins[:, :, None] == self.fitted[:, None]).all(axis=0) * weights[:, None]
        means = constants.T @ kin / kin.sum(axis=0)
        self.network = self.network._replace(recipes=as_float(means + _MEMORY * (self.fitted - means)))


class Race:
    """The target of its `limits` is a cost, and `to_value` turns a cost into a value for their `progress`."""

    def __init__(
        self,
        first: Entrant,
        others: list[Entry],
        limits: Limits,
        plan: Plan,
        to_value: Callable[[float], float],
    ) -> None:
        self._lines, self._waiting = [_Line(first, limits, plan)], list(others)
        default = _default_restarts(first.load, self._lines[0].chunk, len(others))
        self._limits, self._plan, self._to_value = limits.by_default(restarts=default), plan, to_value
        self._given, self._heats, self._count = limits, list[Heat](), 0

    def run(self, key: PRNGKeyArray) -> list[Heat]:
        for generation in itertools.count():
            line, on_trial = self._next()
            limits, steps, trials = self._effort(line, on_trial)
            entrant, target = line.entrant, limits.target
            if target is not None:
                rounding = 4 * np.finfo(float).eps * abs(entrant.constant)
                target = (target - entrant.constant + rounding) / entrant.unit + 2 * RESOLUTION
            limits = limits._replace(
                target=target, chunk=line.chunk, progress=self._reporter(entrant, limits)
            )
            own = jax.random.fold_in(key, -generation % 2**32) if generation else key
            self._heats.append(heat := line.run(own, limits, steps, trials))
            self._count += heat.found.restarts
            reached = target is not None and not heat.rank[0] and heat.found.cost[-1] <= target
            if reached or not (line.adapts or on_trial) or not self._goes_on(line):
                break
        return self._heats

    def _goes_on(self, line: _Line) -> bool:
        limits = self._limits
        if self._count == limits.restarts:
            # By default, a search that began with nothing feasible lasts until its first warm generation.
            rescues = self._given.restarts is None and self._heats[0].rank[0] and line.adapts
            if not rescues or line.generations > _COLD_FIRST:
                return False
            self._limits = limits._replace(restarts=self._count + _generation(line.entrant.load))
        in_time = (
            limits.seconds is None or limits.budget.elapsed() + 2 * SETTLING * line.pace < limits.seconds
        )
        return not limits.budget.spent() and in_time

    def _next(self) -> tuple[_Line, bool]:
        """The line whose turn it is, and whether it is still on trial."""
        seconds, lines = self._limits.seconds, self._lines
        if len(lines) + len(self._waiting) == 1:
            return lines[0], False
        if not lines[0].generations:
            return lines[0], True
        trial = 0.0 if seconds is None else _TRIAL_SHARE * seconds
        untried = [line for line in lines if line.adapts and line.seconds < trial]
        behind = min(untried, key=lambda line: line.seconds, default=None)
        has_time = seconds is None or self._limits.budget.elapsed() < seconds / 2
        if self._waiting and has_time and (behind is None or behind.seconds > _HEAD_START):
            lines.append(_Line(self._waiting.pop(0)(), self._given, self._plan))
            return lines[-1], True
        if behind is not None:
            return behind, True
        leader = min(lines, key=lambda line: line.ranks.tolist())
        if seconds is None and self._given.restarts is None and leader is not lines[0]:
            # The default effort was that of the first network, whose restarts may be far cheaper.
            load = leader.entrant.load
            enough = max(_default_restarts(load, leader.chunk, 0), self._count + _generation(load))
            self._limits = self._limits._replace(restarts=min(enough, self._limits.restarts or enough))
        return leader, False

    def _effort(self, line: _Line, on_trial: bool) -> tuple[Limits, int, bool]:
        """The next generation's restarts and deadline; its steps; and whether short runs come first."""
        limits, load, steps, width = self._limits, line.entrant.load, self._plan.steps, line.chunk * lanes()
        seconds, left = limits.seconds, None if limits.restarts is None else limits.restarts - self._count
        if not (line.adapts or on_trial):
            cheap = limits.target is not None or _FIRST_STEPS * load.work < _FIRST_WORK
            usual = load.steps if seconds is None else load.most_steps
            return limits._replace(restarts=left), steps or usual, steps is None and cheap
        if left is not None:
            size = min(_generation(load) << line.generations // _GENERATIONS, left)
            if seconds is None:
                return limits._replace(restarts=size), steps or load.steps, False
            now = limits.budget.elapsed()
            share = limits._replace(restarts=size).until(now + (seconds - now) * size / left)
            return share, steps or load.most_steps, False
        assert seconds is not None
        time = max(_GROWTH * line.seconds, _SHORTEST_GENERATION) if line.adapts else _PILOT_SHARE * seconds
        least = min(load.steps, _FIRST_STEPS * (4 if line.adapts else 1))
        steps = steps or int(np.clip(time / line.pace, least, load.most_steps))
        rounds = min(time, _LONGEST_GENERATION * seconds) / (line.pace * (steps + SETTLING))
        return limits._replace(restarts=width * int(np.clip(rounds, 1, _MOST_ROUNDS))), steps, False

    def _reporter(self, entrant: Entrant, own: Limits) -> Callable[[Progress], Any] | None:
        limits, progress = self._limits, self._limits.progress

        def report(now: Progress) -> None:
            earlier = [cost for broken, cost in (heat.rank for heat in self._heats) if not broken]
            best = self._to_value(min([now.best * entrant.unit + entrant.constant, *earlier]))
            done = (self._count + now.done * (own.restarts or 0)) / (limits.restarts or math.inf)
            done = max(done, limits.budget.elapsed() / (limits.seconds or math.inf))
            progress(now._replace(done=min(done, 1), best=best))  # type: ignore[misc]

        return progress and report
