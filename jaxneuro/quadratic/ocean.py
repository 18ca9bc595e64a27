"""A sampler for D-Wave's Ocean. It needs the `dimod` extra."""

import secrets
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxneuro.quadratic._problems import Ising
from jaxneuro.quadratic._solve import solve

try:
    import dimod
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("the Ocean sampler needs dimod: pip install 'jaxneuro[dimod]'") from error

_PARAMETERS = ("num_reads", "num_sweeps", "seed", "initial_states", "time_limit", "target", "method")


class HopfieldSampler(dimod.Sampler):
    """Samples a binary quadratic model with `quadratic.solve`; each read is a restart.

    Examples:
        >>> from jaxneuro.quadratic.ocean import HopfieldSampler
        >>> reads = HopfieldSampler().sample_qubo({("a", "a"): -1, ("a", "b"): 2}, num_reads=4, seed=0)
        >>> float(reads.first.energy)
        -1.0
    """

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _PARAMETERS}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        seed: int | None = None,
        initial_states: Any = None,
        time_limit: float | None = None,
        target: float | None = None,
        method: str | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """`num_reads`, `num_sweeps` and `time_limit` are `solve`'s `restarts`, `steps` and `seconds`.

        As in Ocean's own samplers, no `seed` means a fresh one, which `info["seed"]` reports, and unknown
        parameters raise a warning.
        """
        self.remove_unknown_kwargs(**unknown)
        variables, seed = list(bqm.variables), secrets.randbits(32) if seed is None else seed
        if not 0 <= seed < 2**32:
            raise ValueError(f"seed must be from 0 to 2^32 − 1, got {seed}")
        if not variables:
            return dimod.SampleSet.from_samples_bqm((np.zeros((num_reads or 0, 0), np.int8), []), bqm)
        spins: Any = dimod.BinaryQuadraticModel(bqm, dtype=np.float64).change_vartype(dimod.SPIN)
        fields, (rows, columns, biases), offset = spins.to_numpy_vectors(variables)
        couplings = scipy.sparse.coo_array((-2 * biases, (rows, columns)), shape=(len(variables),) * 2)
        if initial_states is not None:
            given, labels = dimod.as_samples(initial_states)
            if set(labels) != set(variables):
                raise ValueError("initial_states must hold exactly the model's variables")
            place = {label: k for k, label in enumerate(labels)}
            initial_states = np.where(given == 0, -1, given)[:, [place[label] for label in variables]]
        solution = solve(
            jax.random.key(seed),
            Ising(couplings, -fields, offset),
            restarts=num_reads,
            steps=num_sweeps,
            seconds=time_limit,
            target=target,
            initial=initial_states,
            method=method,
            keep_states=True,
        )
        states = np.where(solution.states == 1, np.int8(1), np.int8(min(bqm.vartype.value)))
        info = {"seed": seed, "device": solution.device, "steps": solution.steps}
        return dimod.SampleSet.from_samples_bqm((states, variables), bqm, info=info)
