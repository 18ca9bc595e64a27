"""A sampler for D-Wave's Ocean. It needs the `dimod` extra."""

import math
import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxneuro.quadratic._constraints import Constrained, Constraint
from jaxneuro.quadratic._problems import IQP, QUBO, Ising
from jaxneuro.quadratic._solve import REHEAT, solve

try:
    import dimod
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("the Ocean sampler needs dimod: pip install 'jaxneuro[dimod]'") from error

__all__ = ["HopfieldSampler"]

_PARAMETERS = (
    "num_reads",
    "num_sweeps",
    "seed",
    "initial_states",
    "initial_states_generator",
    "interrupt_function",
    "time_limit",
    "target",
    "method",
)
_RELATIVE, _ABSOLUTE = 1e-6, 1e-8  # dimod's `rtol` and `atol`


class HopfieldSampler(dimod.Sampler, dimod.PolySampler, dimod.Initialized):
    """Samples quadratic, constrained and polynomial models with `quadratic.solve`; each read is a restart.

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
        bqm: dimod.BinaryQuadraticModel | dimod.BinaryPolynomial,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        seed: int | None = None,
        initial_states: Any = None,
        initial_states_generator: Any = "random",
        interrupt_function: Callable[[], bool] | None = None,
        time_limit: float | None = None,
        target: float | None = None,
        method: str | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """The parameters mean what they do for dwave-samplers' `SimulatedAnnealingSampler`.

        `num_reads`, `num_sweeps`, `time_limit` and `interrupt_function` are `solve`'s `restarts`, `steps`,
        `seconds` and `stop`. With neither `num_reads` nor `initial_states`, `solve` chooses how many reads
        to take. No `seed` means a fresh one, which `info["seed"]` reports. Unknown parameters warn.
        """
        self.remove_unknown_kwargs(**unknown)
        model, (bqm, products) = bqm, _by_degree(bqm)
        variables, seed = list(bqm.variables), _checked_seed(seed, interrupt_function)
        info: dict[str, Any] = {"seed": seed, "steps": 0}
        idle, initial, reheat = num_sweeps == 0 or not variables, None, REHEAT
        if idle or initial_states is not None or initial_states_generator != "random":
            parsed = self.parse_initial_states(bqm, initial_states, initial_states_generator, num_reads, seed)
            starts, num_reads = parsed.initial_states, parsed.num_reads
            if idle:
                return dimod.SampleSet.from_samples_bqm(
                    (starts.record.sample, starts.variables), model, info=info
                )
            columns = [starts.variables.index(variable) for variable in variables]
            initial = starts.record.sample[:, columns]
            if initial_states_generator == "random" and len(dimod.as_samples(initial_states)[0]) < num_reads:
                reheat = 1.0  # the random states need the whole cooling
        solution = solve(
            jax.random.key(seed),
            Constrained(_problem(bqm), products=products) if products else _problem(bqm),
            restarts=num_reads,
            steps=num_sweeps,
            seconds=time_limit,
            target=target,
            initial=initial,
            reheat=reheat,
            method=method,
            merge=False,
            keep_states=True,
            stop=interrupt_function,
        )
        info |= {"device": solution.device, "steps": solution.steps, "method": solution.method}
        return dimod.SampleSet.from_samples_bqm((solution.states, variables), model, info=info)

    def sample_poly(self, polynomial: dimod.BinaryPolynomial, **parameters: Any) -> dimod.SampleSet:
        """Sample a polynomial of any degree in bits or spins. The parameters are those of `sample`."""
        return self.sample(polynomial, **parameters)

    def sample_cqm(
        self,
        cqm: dimod.ConstrainedQuadraticModel,
        time_limit: float | None = None,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        seed: int | None = None,
        interrupt_function: Callable[[], bool] | None = None,
        target: float | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Sample a constrained model of binary, spin and integer variables, with constraint neurons.

        The parameters are those of `sample`. As from Leap's hybrid sampler, the reads have `is_feasible` and
        `is_satisfied`, and `first` is the one of least energy, feasible or not: filter them before taking it.
        `info["broken"]` holds the labels of the hard constraints that the best read breaks.

        Raises:
            ValueError: for a real variable, an integer that nothing bounds, or a constraint that multiplies
                integers.
        """
        self.remove_unknown_kwargs(**unknown)
        variables, seed = list(cqm.variables), _checked_seed(seed, interrupt_function)
        if not variables:
            return dimod.SampleSet.from_samples_cqm([{}], cqm, info={"seed": seed, "steps": 0, "broken": ()})
        solution = solve(
            jax.random.key(seed),
            _constrained(cqm),
            restarts=num_reads,
            steps=num_sweeps,
            seconds=time_limit,
            target=target,
            keep_states=True,
            stop=interrupt_function,
        )
        assert solution.states is not None
        states, reads = np.unique(solution.states, axis=0, return_inverse=True)
        spins = np.array([cqm.vartype(variable) is dimod.SPIN for variable in variables])
        samples = np.where(spins, 2 * states - 1, states), variables
        distinct = dimod.SampleSet.from_samples_cqm(samples, cqm)
        info = {"seed": seed, "device": solution.device, "steps": solution.steps, "broken": solution.broken}
        return dimod.SampleSet(
            distinct.record[reads], distinct.variables, distinct.info | info, distinct.vartype
        )


def _checked_seed(seed: int | None, interrupt_function: Any) -> int:
    if seed is not None and not 0 <= seed < 2**32:
        raise ValueError(f"seed must be from 0 to 2^32 − 1, got {seed}")
    if interrupt_function is not None and not callable(interrupt_function):
        raise TypeError("interrupt_function must be callable")
    return secrets.randbits(32) if seed is None else seed


def _by_degree(model: Any) -> tuple[dimod.BinaryQuadraticModel, dict[tuple[int, ...], float]]:
    """A model's terms up to the second degree, and the others by their variables' positions in that."""
    if not isinstance(model, dimod.BinaryPolynomial):
        return model, {}
    variables = sorted(model.variables, key=repr)  # a set's order would change from run to run
    places, products = {variable: place for place, variable in enumerate(variables)}, {}
    bqm = dimod.BinaryQuadraticModel(model.vartype)
    bqm.add_linear_from((variable, model.get((variable,), 0)) for variable in variables)
    bqm.offset = model.get((), 0)
    for term, bias in model.items():
        if len(term) == 2:
            bqm.add_quadratic(*term, bias)
        elif len(term) > 2:
            products[tuple(places[variable] for variable in term)] = bias
    return bqm, products


def _problem(bqm: dimod.BinaryQuadraticModel) -> Ising | QUBO:
    model: Any = dimod.BinaryQuadraticModel(bqm, dtype=np.float64)
    linear, (rows, columns, biases), offset = model.to_numpy_vectors(list(bqm.variables))
    pairs = scipy.sparse.coo_array((biases, (rows, columns)), shape=(len(linear),) * 2)
    return Ising(-2 * pairs, -linear, offset) if bqm.vartype is dimod.SPIN else QUBO(pairs, linear, offset)


def _tolerance(coefficients: np.ndarray, bound: float, right_side: float) -> float:
    """dimod's, but never so wide that a row of whole numbers may miss, or that one of tiny ones is lost."""
    if not (coefficients % 1).any() and bound % 1 == 0:
        return 0.0
    smallest = np.abs(coefficients[coefficients != 0]).min(initial=1)
    return _RELATIVE * abs(right_side) + min(_ABSOLUTE, _RELATIVE * smallest)


def _constrained(cqm: Any) -> Constrained:
    """The model, with a spin as the bit (s + 1) / 2."""
    if reals := [variable for variable in cqm.variables if cqm.vartype(variable).name == "REAL"]:
        raise ValueError(
            f"variable {reals[0]!r} is real, and the network takes only bits, spins and integers"
        )
    if any(cqm.vartype(variable).name == "SPIN" for variable in cqm.variables):
        cqm = cqm.spin_to_binary()
    places = {variable: place for place, variable in enumerate(cqm.variables)}
    low, high = ([bound(variable) for variable in places] for bound in (cqm.lower_bound, cqm.upper_bound))
    rows = []
    for name, comparison in cqm.constraints.items():
        side, sense = comparison.lhs, comparison.sense.value
        terms = [(places[variable], bias) for variable, bias in side.iter_linear()]
        products = {(places[u], places[v]): bias for u, v, bias in side.iter_quadratic()}
        variables, coefficients = np.reshape(terms, (-1, 2)).T
        bound = comparison.rhs - side.offset
        bounds = -math.inf if sense == "<=" else bound, math.inf if sense == ">=" else bound
        biases = np.append(coefficients, list(products.values()))
        options: dict[str, Any] = {"tolerance": _tolerance(biases, bound, comparison.rhs)}
        if side.is_soft():
            options = {"weight": side.weight(), "squared": side.penalty() == "quadratic"}
        rows.append(Constraint(variables, coefficients, *bounds, products=products, name=name, **options))

    size, objective = len(places), cqm.objective
    linear = np.zeros(size)
    for variable, bias in objective.iter_linear():
        linear[places[variable]] = bias
    entries = np.reshape([(places[u], places[v], bias) for u, v, bias in objective.iter_quadratic()], (-1, 3))
    matrix = scipy.sparse.coo_array((entries[:, 2], entries[:, :2].T.astype(int)), shape=(size, size))
    return Constrained(IQP(matrix, linear, objective.offset, low=low, high=high, labels=list(places)), rows)
