"""What the driver needs from each kind of problem: a kernel, its effort, and states in and out of it."""

import abc
import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._couplings import prepare
from jaxneuro.quadratic._problems import Binary
from jaxneuro.quadratic._qap import QAP, assign_leg, prepare_qap
from jaxneuro.quadratic._spins import CIRCUITS
from jaxneuro.restarts import Batched, Kernel, chunk_size

Problem = Binary | Constrained | QAP

_DEFAULT_WORK = 4e9  # about two seconds on one core
_MOST_RESTARTS = 256
_CHUNK = 16
_CHUNK_SPINS = 2**22  # spins times restarts; with their copies on the host, each takes about 50 bytes


class Engine(abc.ABC):
    """A problem, made ready for `solve`."""

    model: Any
    """The problem as the kernel takes it."""
    kernel: Kernel
    """Takes `(key, state, leg, model)` and returns the next state."""
    chunk: int
    steps: int
    """The cooling steps of a restart, by default."""
    most_steps: int
    """Beyond this many steps, time is better spent on more restarts."""

    def __init__(self, objective: Binary | QAP) -> None:
        self.objective, self.rounding = objective, objective.rounding
        self.sign = -1 if isinstance(objective, Binary) and objective.maximize else 1

    @property
    def work(self) -> float:
        """The cost of a step of one chunk."""
        return self.model.work * self.chunk / _CHUNK

    @property
    def restarts(self) -> int:
        """The restarts of a run, by default."""
        pairs = int(
            np.clip(_DEFAULT_WORK / (2 * self.work * self.steps), 1, _MOST_RESTARTS / (2 * self.chunk))
        )
        return 2 * pairs * self.chunk

    def score(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state's value, and how many constraints it breaks."""
        return self.objective.value(states), np.zeros(len(states), int)

    @abc.abstractmethod
    def start(self, count: int, initial: np.ndarray | None) -> np.ndarray:
        """The kernel's states for restarts from rest, or from these states of the problem."""

    @abc.abstractmethod
    def read(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The problem's states, and whether each had to be rounded."""


class _Spins(Engine):
    def __init__(self, problem: Binary | Constrained, method: str) -> None:
        self._constrained = problem if isinstance(problem, Constrained) else None
        self._binary = problem.objective if isinstance(problem, Constrained) else problem
        super().__init__(self._binary)
        circuit = CIRCUITS[method]
        whole = problem.to_qubo() if isinstance(problem, Constrained) else problem
        couplings = prepare(whole, graded=circuit.graded)
        self._places, self._order = np.asarray(couplings.places), circuit.order
        self.model = dataclasses.replace(couplings, places=jnp.asarray([]))  # padded sizes share one kernel
        spins = len(self._places)
        self.kernel = Batched(circuit.advance)
        self.chunk = min(_CHUNK, 1 << max(0, (_CHUNK_SPINS // spins).bit_length() - 1))
        step = float(circuit.step(self.model))
        duration = np.clip(3 * spins, 500, 1500)
        self.steps = round(min(duration / step, max(duration, 5 * _DEFAULT_WORK / self.work)))
        self.most_steps = round(max(duration, spins**2 / 12) / step)

    def score(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, violations = super().score(states)
        return values, violations if self._constrained is None else self._constrained.violations(states)

    def start(self, count: int, initial: np.ndarray | None) -> np.ndarray:
        state = np.zeros((count, self._order, len(self.model.fields)), self.model.fields.dtype)
        if initial is not None:
            bits = initial if self._constrained is None else list(map(self._constrained.with_slack, initial))
            state[:, 0, self._places] = np.where(np.equal(bits, 1), 1, -1)
        return state

    def read(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bits = (state[:, 0] > 0)[:, self._places[: self._binary.size]]
        return self._binary.from_bits(bits), np.zeros(len(state), bool)


class _Assignments(Engine):
    def __init__(self, problem: QAP) -> None:
        super().__init__(problem)
        self.model, self.kernel = prepare_qap(problem), assign_leg
        self.chunk = chunk_size(8 * problem.size**2, most=_CHUNK)
        self.steps = int(np.clip(50 * problem.size, 300, 2000))
        self.most_steps = max(self.steps, 10 * problem.size**2)

    def start(self, count: int, initial: np.ndarray | None) -> np.ndarray:
        size = self.objective.size
        state = np.zeros((count, 2 * size + 2, size), self.model.current.dtype)
        if initial is not None:
            state[:, :size] = np.eye(size)[initial] - 1
        return state

    def read(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = np.nan_to_num(state[:, self.objective.size + 2 :])
        nearest = np.array([scipy.optimize.linear_sum_assignment(x, maximize=True)[1] for x in outputs])
        return nearest, (nearest != outputs.argmax(axis=2)).any(axis=1)


def engine_for(problem: Problem, method: str | None) -> Engine:
    if isinstance(problem, QAP):
        if method not in (None, "rc"):
            raise ValueError(f'the only method for a QAP is "rc", got {method!r}')
        return _Assignments(problem)
    if not isinstance(problem, Binary | Constrained):
        raise ValueError(
            f"expected an Ising, QUBO, MaxCut, Constrained or QAP problem, got a {type(problem).__name__}; "
            "say what it means, as in QUBO(matrix) or MaxCut.from_networkx(graph)"
        )
    if method is not None and method not in CIRCUITS:
        raise ValueError(f"method must be one of {', '.join(CIRCUITS)}, got {method!r}")
    return _Spins(problem, method or "bifurcation")
