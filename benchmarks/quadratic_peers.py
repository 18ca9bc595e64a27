"""Other solvers of quadratic problems. Each gets every core, and returns its best state."""

import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_READS = 4  # on each core: annealing does best with few long runs


class Annealer:
    """dwave-samplers' simulated annealing. Its set-up and the choice of its temperatures are not timed."""

    def __init__(self, ising: Any) -> None:
        import dimod
        from dwave.samplers import SimulatedAnnealingSampler

        pairs = scipy.sparse.triu(ising.matrix, format="coo")
        self._ising, self._sample = ising, SimulatedAnnealingSampler().sample
        self._model = dimod.BinaryQuadraticModel.from_numpy_vectors(
            -ising.linear, (pairs.row, pairs.col, -pairs.data), 0, dimod.SPIN
        )
        self._betas = self._sample(self._model, num_sweeps=1).info["beta_range"]

    def run(self, reads: int, sweeps: int, seed: int = 0) -> tuple[np.ndarray, float]:
        """The best spins of so many reads on each core, and the seconds spent sampling."""

        def own(core: int) -> Any:
            options = {"num_reads": reads, "num_sweeps": sweeps, "seed": CORES * seed + core}
            return self._sample(self._model, beta_range=self._betas, **options)

        with ThreadPoolExecutor(CORES) as pool:
            runs = list(pool.map(own, range(CORES)))
        best = min((run.first for run in runs), key=lambda first: first.energy).sample
        seconds = max(run.info["timing"]["sampling_ns"] for run in runs) / 1e9
        return np.array([best[k] for k in range(self._ising.size)]), seconds


def annealer(ising: Any, seconds: float) -> np.ndarray:
    peer = Annealer(ising)
    return peer.run(_READS, round(2000 * seconds / _READS / peer.run(1, 2000)[1]))[0]


def bifurcation(ising: Any, seconds: float) -> np.ndarray:
    """The simulated-bifurcation package, with the whole time for each of its two modes."""
    import torch
    from simulated_bifurcation.core import Ising

    torch.manual_seed(0)
    model = Ising(scipy.sparse.csr_array(ising.matrix).toarray(), -ising.linear, dtype=torch.float32)
    options = {"agents": 32, "max_steps": None, "timeout": seconds, "early_stopping": False, "verbose": False}
    spins = np.hstack([model.minimize(mode=mode, **options).numpy() for mode in ("ballistic", "discrete")]).T
    spins = np.where(spins > 0, 1, -1)
    return spins[ising.value(spins).argmin()]


def _restarted_faq(flows: np.ndarray, distances: np.ndarray, seconds: float, seed: int) -> tuple[float, Any]:
    options, end = {"P0": "randomized", "rng": np.random.default_rng(seed)}, time.perf_counter() + seconds
    best = np.inf, None
    while time.perf_counter() < end:
        found = scipy.optimize.quadratic_assignment(flows, distances, options=options)
        best = (found.fun, found.col_ind) if found.fun < best[0] else best
    return best


def scipy_qap(problem: Any, seconds: float) -> np.ndarray:
    """SciPy's `quadratic_assignment`, restarted from random points."""
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        runs = [
            pool.submit(_restarted_faq, problem.flows, problem.distances, seconds, k) for k in range(CORES)
        ]
        return min((run.result() for run in runs), key=lambda best: best[0])[1]
