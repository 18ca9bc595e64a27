"""Measuring a memory: crosstalk, capacity beside its theory, basins, damage and every fixed point."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._arrays import is_traced, jit, require, whole
from jaxneuro.memory._models import Matrix, Memory, Pairwise, field, require_memory, require_pairwise
from jaxneuro.memory._patterns import as_array, from_spins, in_batches, to_spins
from jaxneuro.memory._recall import Recall, keeps_ties, recall
from jaxneuro.memory._rules import MAX_DEGREE, RULES, check_matrix_size, store
from jaxneuro.memory._sweeps import Update

MAX_SEARCHED = 28
MAX_RECALLED = 20
MAX_FIXED_POINTS = 2**20
_NUMBERS = 2**19  # in a batch of the states that are tried


def _spins(memory: Memory) -> Array:
    return require_memory(memory).stored.spins.reshape(-1, *memory.shape)


def _is_share(x: Any) -> Any:
    return (x >= 0) & (x <= 1)


def _shares(value: Any, name: str) -> Any:
    value = as_array(value, name)
    require(value, _is_share, f"{name} must lie between 0 and 1")
    return value.astype(float)


def _one(value: Any, name: str) -> Any:
    if value.ndim:
        raise ValueError(f"{name} must be one number, got shape {value.shape}; use jax.vmap")
    return value


def _share(value: Any, name: str) -> Any:
    return _one(_shares(value, name), name)


@jit
def margins(memory: Memory) -> Float[Array, "patterns ..."]:
    """ξ_i h_i for each bit of each stored pattern. A bit flips if its margin is negative."""
    return _spins(memory) * field(memory, _spins(memory))


@jit
def stable(memory: Memory) -> Bool[Array, " patterns"]:
    """Which stored patterns are fixed points."""
    return (margins(memory) >= 0).reshape(memory.count, -1).all(axis=1)


def crosstalk(memory: Memory) -> Float[Array, "patterns ..."]:
    """What the other patterns add to each bit's field: h_i − (1 − 1/N) ξ_i.

    The term taken away is the field of a pattern stored alone. Under Hebb's rule, random patterns give
    crosstalk of variance P / N, and a bit flips where it opposes ξ_i and exceeds about 1.
    """
    require_pairwise(memory, "crosstalk")
    return field(memory, _spins(memory)) - (1 - 1 / memory.size) * _spins(memory)


def corrupt(key: PRNGKeyArray, patterns: Any, *, probability: Any = None, flips: Any = None) -> Any:
    """Flip each bit with a `probability`, or exactly `flips` bits in each pattern.

    Axis 0 counts the patterns, unless it is the only axis. Traced values that are not binary are kept. If a
    traced `probability` or `flips` is out of range, every bit is NaN, or 2 for whole numbers, so that nothing
    is recalled from it. Booleans have no such value, and raise an error when the program runs.
    """
    if (probability is None) == (flips is None):
        raise ValueError("give either probability or flips")
    binary = to_spins(patterns, "patterns")
    if flips is None:
        probability, message = _share(probability, "probability"), "probability must lie between 0 and 1"
        spins, in_range = _flip_some(key, binary.spins, probability), _is_share(probability)
    else:
        shape, flips = binary.spins.shape, _one(as_array(flips, "flips"), "flips")
        size = math.prod(shape[1:] if len(shape) > 1 else shape)
        in_range = (flips >= 0) & (flips <= size) & (flips % 1 == 0)
        message = f"flips must be whole, 0 to {size}"
        require(flips, lambda _: in_range, message)
        spins = _flip_exactly(key, binary.spins, flips.astype(float))
    flipped = from_spins(spins, binary.off, binary.dtype)
    if binary.valid is not None:
        flipped = jnp.where(binary.valid, flipped, jnp.asarray(patterns))
    if not is_traced(in_range):
        return flipped
    if flipped.dtype == bool:
        return eqx.error_if(flipped, ~in_range, message)
    return jnp.where(in_range, flipped, 2 if flipped.dtype.kind in "iu" else jnp.nan)


@jax.jit
def _flip_some(key: PRNGKeyArray, spins: Array, probability: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key, probability, spins.shape), -spins, spins)


@jax.jit
def _flip_exactly(key: PRNGKeyArray, spins: Array, flips: Array) -> Array:
    rows = (len(spins), math.prod(spins.shape[1:])) if spins.ndim > 1 else (1, spins.size)
    ranks = jax.random.permutation(key, jnp.broadcast_to(jnp.arange(rows[1]), rows), axis=1, independent=True)
    return jnp.where(ranks.reshape(spins.shape) < flips, -spins, spins)


def _over_trials(key: PRNGKeyArray, trial: Callable[[PRNGKeyArray], Any], trials: int, numbers: int) -> Any:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(whole(trials, "trials", 1)))
    return in_batches(trial, numbers, keys)


def _loads(load: Any) -> np.ndarray:
    load = np.asarray(load, float)
    require(load, lambda load: load > 0, "the load must be positive")
    return load


def hebb_bit_error(load: Any) -> Any:
    """½ erfc(1 / √(2 load)): the share of a stored pattern's bits that one step flips, at P / N = `load`.

    Examples:
        >>> print(f"{hebb_bit_error(0.185):.3f}")
        0.010
    """
    from scipy import special

    return special.erfc(1 / np.sqrt(2 * _loads(load))) / 2


def hebb_overlap(load: Any) -> Any:
    """The overlap of the fixed point nearest a stored pattern, for large N: 0.967 at load 0.138, then 0.

    It is erf(y), for the largest root of y (√(2 load) + 2 exp(−y²) / √π) = erf(y).

    Reference: Amit, Gutfreund and Sompolinsky, "Storing infinite numbers of patterns in a spin-glass model
    of neural networks", 1985.
    """
    from scipy import special

    y = np.linspace(6, 1, 5001)
    loads = (special.erf(y) / y - 2 / math.sqrt(math.pi) * np.exp(-(y**2))) ** 2 / 2
    rising = slice(loads.argmax() + 1)
    return np.interp(_loads(load), loads[rising], special.erf(y[rising]), right=0.0)


def theoretical_capacity(rule: str, neurons: int, *, degree: int = 3) -> float:
    """About how many random patterns a rule holds.

    Hebb's figure allows a few wrong bits in each pattern; the others count exact fixed points.
    """
    n, degree = whole(neurons, "neurons", 2), whole(degree, "degree", 2, MAX_DEGREE)
    with np.errstate(over="ignore"):
        capacities = {
            "hebb": 0.138 * n,
            "storkey": n / math.sqrt(2 * math.log(n)),
            "projection": n,
            "perceptron": 2 * n,
            "polynomial": np.float64(n) ** (degree - 1)
            / (2 * float(math.prod(range(1, 2 * degree - 2, 2))) * np.log(n)),
            "exponential": np.exp2(n / 2),
        }
    if rule not in capacities:
        raise ValueError(f"there is no rule {rule!r}; choose from {', '.join(RULES)}")
    return float(capacities[rule])


class Capacity(NamedTuple):
    """How a rule fares with random patterns. The measures have a row a count and a column a trial."""

    rule: str
    neurons: int
    counts: np.ndarray
    bit_error: np.ndarray
    """The share of the stored bits that one synchronous step flips."""
    stable: np.ndarray
    """The share of the patterns that are fixed points."""
    overlap: np.ndarray
    """The mean overlap with a pattern of the state recalled from it."""
    theory: float
    """The rule's `theoretical_capacity`."""

    @property
    def loads(self) -> np.ndarray:
        """Patterns per neuron."""
        return self.counts / self.neurons


def capacity(
    key: PRNGKeyArray,
    neurons: int,
    counts: Any,
    rule: str = "hebb",
    *,
    trials: int = 8,
    probes: int = 16,
    noise: float = 0.0,
    **options: Any,
) -> Capacity:
    """Store each of `counts` random patterns, `trials` times over, and measure what is kept.

    The overlap is that of recall from the first `probes` patterns, each bit flipped with probability `noise`.
    A zero field gives +1 here, so that a memory without weights gets no credit for keeping its probe.
    `options` go to `store`. Each count compiles once.
    """
    neurons, probes = whole(neurons, "neurons", 2), whole(probes, "probes", 1)
    theory = theoretical_capacity(rule, neurons, degree=options.get("degree") or 3)
    counts = np.array([whole(count, "each count", 1) for count in np.ravel(counts).tolist()])
    if not len(counts):
        raise ValueError("counts is empty")
    settings = (rule, trials, probes, _share(noise, "noise"), options)
    rows = [_at_count(jax.random.fold_in(key, n), neurons, int(n), *settings) for n in counts]
    bit_error, fixed, overlap = np.asarray(rows).swapaxes(0, 1)
    return Capacity(rule, neurons, counts, bit_error, fixed, overlap, theory)


@jit
def _at_count(
    key: PRNGKeyArray,
    neurons: int,
    count: int,
    rule: str,
    trials: int,
    probes: int,
    noise: Array,
    options: Any,
) -> tuple[Array, Array, Array]:
    def trial(key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        draw, flip = jax.random.split(key)
        patterns = jax.random.rademacher(draw, (count, neurons), jnp.int8)
        memory = store(patterns, rule, **options)
        wrong = (field(memory, patterns) >= 0) != (patterns > 0)
        result = recall(memory, corrupt(flip, patterns[:probes], probability=noise), zero="plus")
        return wrong.mean(), (~wrong.any(axis=1)).mean(), jnp.diagonal(result.overlaps).mean()

    return _over_trials(key, trial, trials, neurons * (neurons + count))


def basins(
    key: PRNGKeyArray, memory: Memory, flips: Any, *, trials: int = 32, **options: Any
) -> Float[Array, "flips patterns"]:
    """The share of probes that return exactly to each stored pattern, from each distance in `flips`.

    `options` go to `recall`.
    """
    memory, flips = require_memory(memory), as_array(flips, "flips")
    flips = flips if flips.ndim else flips[None]
    require(flips, lambda n: (n >= 0) & (n <= memory.size), f"flips must lie between 0 and {memory.size}")
    if flips.ndim != 1 or flips.dtype.kind not in "iu":
        raise ValueError(f"flips must be a list of whole numbers, got {flips.dtype} of shape {flips.shape}")
    return _basins(key, memory, flips, trials, options)


@jit
def _basins(key: PRNGKeyArray, memory: Memory, flips: Array, trials: int, options: Any) -> Array:
    patterns = _spins(memory)

    def at_distance(distance: Array) -> Array:
        def trial(key: PRNGKeyArray) -> Array:
            result = recall(memory, corrupt(key, patterns, flips=distance), **options)
            return ((result.state > 0) == (patterns > 0)).reshape(memory.count, -1).all(axis=1)

        shares = _over_trials(key, trial, trials, patterns.size).mean(axis=0, dtype=float)
        return jnp.where((distance >= 0) & (distance <= memory.size), shares, jnp.nan)

    return jax.lax.map(at_distance, flips)


def damage(key: PRNGKeyArray, memory: Memory, *, synapses: Any = 0.0, neurons: Any = 0.0) -> Matrix:
    """Cut each pair's synapses with probability `synapses`, and all of a neuron's with that of `neurons`.

    If a traced probability is out of range, the weights are NaN.
    """
    memory = require_pairwise(memory, "damage")
    return _damaged(key, memory, _share(synapses, "synapses"), _share(neurons, "neurons"))[0]


@jax.jit
def _damaged(key: PRNGKeyArray, memory: Pairwise, synapses: Any, neurons: Any) -> tuple[Matrix, Array]:
    check_matrix_size(memory.size, "damage")
    pairs, cells = jax.random.split(key)
    alive = jax.random.uniform(cells, (memory.size,)) >= neurons
    intact = jnp.triu(jax.random.uniform(pairs, (memory.size, memory.size)) >= synapses)
    weights = jnp.where((intact | intact.T) & jnp.outer(alive, alive), memory.weights, 0)
    return Matrix(memory.stored, jnp.where(_is_share(synapses) & _is_share(neurons), weights, jnp.nan)), alive


class Robustness(NamedTuple):
    """Recall by a damaged memory, judged on its surviving neurons: a row a share, and a column a trial."""

    overlap: Float[Array, "shares trials"]
    """The mean overlap of the recalled states with their patterns."""
    recalled: Float[Array, "shares trials"]
    """The share of the patterns recalled exactly."""


def robustness(
    key: PRNGKeyArray,
    memory: Memory,
    shares: Any,
    *,
    destroy: str = "synapses",
    noise: Any = 0.1,
    trials: int = 8,
) -> Robustness:
    """Destroy each of `shares` of the "synapses" or "neurons", and recall every pattern from a noisy copy.

    `noise` is the probability of flipping each bit. A zero field gives +1, as in `capacity`. A traced share
    or `noise` that is out of range gives NaN.
    """
    if destroy not in ("synapses", "neurons"):
        raise ValueError(f'destroy must be "synapses" or "neurons", got {destroy!r}')
    memory = require_pairwise(memory, "damage")
    shares, noise = _shares(shares, "shares").ravel(), _share(noise, "noise")
    return _robustness(key, memory, shares, destroy, noise, trials)


@jit
def _robustness(
    key: PRNGKeyArray, memory: Pairwise, shares: Array, destroy: str, noise: Array, trials: int
) -> Robustness:
    def at_share(share: Array) -> Robustness:
        def trial(key: PRNGKeyArray) -> Robustness:
            cut, flip = jax.random.split(key)
            broken, alive = _damaged(cut, memory, *((share, 0) if destroy == "synapses" else (0, share)))
            state = recall(broken, corrupt(flip, _spins(memory), probability=noise), zero="plus").state
            wrong = ((state != _spins(memory)).reshape(memory.count, -1) & alive[None]).sum(axis=1)
            overlap = (alive.sum() - 2 * wrong.mean()) / jnp.maximum(alive.sum(), 1)
            return Robustness(overlap, jnp.mean((wrong == 0) & alive.any(), dtype=float))

        found = _over_trials(key, trial, trials, memory.size * (memory.size + memory.count))
        return jax.tree.map(lambda x: jnp.where(_is_share(share) & _is_share(noise), x, jnp.nan), found)

    return jax.lax.map(at_share, shares)


def _spell(codes: Any, size: int) -> Any:
    """The states whose bits are those of the numbers `codes`."""
    return (2 * (codes[:, None] >> np.arange(size, dtype=np.int32)[None] & 1) - 1).astype(np.int8)


def _all_codes(memory: Memory, limit: int) -> Iterator[np.ndarray]:
    if require_memory(memory).size > limit:
        raise ValueError(f"trying every state of {memory.size} neurons is past the limit of {limit}")
    chunk = 2 ** min(memory.size, (_NUMBERS // (memory.size + memory.count)).bit_length())
    for start in range(0, 2**memory.size, chunk):
        yield np.arange(start, start + chunk, dtype=np.int32)


@jit
def _are_fixed(memory: Memory, codes: Int[np.ndarray, " states"], zero: str) -> Bool[Array, " states"]:
    update = Update(memory, memory._wiring(), jnp.ones(memory.size, bool), keeps_ties(zero))
    states = jax.vmap(partial(memory._state, update.wiring))(_spell(codes, memory.size))
    return jax.vmap(update.is_fixed)(states)


def _fixed_codes(memory: Memory, zero: str, limit: int) -> np.ndarray:
    found, count = [], 0
    for codes in _all_codes(memory, limit):
        found.append(codes[np.asarray(_are_fixed(memory, codes, zero))])
        if (count := count + len(found[-1])) > MAX_FIXED_POINTS:
            raise ValueError(f"this memory has more fixed points than the limit of {MAX_FIXED_POINTS:,}")
    return np.concatenate(found)


def _picked(values: Any, order: np.ndarray) -> Any:
    """`values[order]`, taken on the host, where a new shape compiles nothing."""
    picked = np.asarray(values)[order]
    return jax.device_put(picked) if isinstance(values, jax.Array) else picked


def _described(memory: Memory, codes: np.ndarray, zero: str) -> tuple[Recall, np.ndarray]:
    result = recall(memory, memory.stored.as_given(_spell(codes, memory.size)), synchronous=True, zero=zero)
    order = np.argsort(result.energy, kind="stable")
    return jax.tree.map(lambda x: _picked(x, order), result), codes[order]


def fixed_points(memory: Memory, *, zero: str = "keep") -> Recall:
    """All fixed points of a memory of up to 28 neurons, lowest energy first, described as by `recall`.

    Examples:
        >>> from jaxneuro import memory
        >>> memory.fixed_points(memory.store([[1, 1, -1]])).state.tolist()
        [[1, 1, -1], [-1, -1, 1]]
    """
    return _described(memory, _fixed_codes(memory, zero, MAX_SEARCHED), zero)[0]


class Attractors(NamedTuple):
    """The fixed points of a memory, and how many of all its states lead to each."""

    points: Recall
    sizes: np.ndarray
    unsettled: int
    """The states that lead to a cycle, or run out of steps."""


def attractors(memory: Memory, *, zero: str = "keep", **options: Any) -> Attractors:
    """Recall from every state of a memory of up to 20 neurons. `options` go to `recall`."""
    points, fixed = _described(memory, _fixed_codes(memory, zero, MAX_RECALLED), zero)
    ends = []
    for codes in _all_codes(memory, MAX_RECALLED):
        result = recall(memory, _spell(codes, memory.size).reshape(-1, *memory.shape), zero=zero, **options)
        on = np.asarray(result.state).reshape(len(codes), -1) > 0
        ends.append(on[np.asarray(result.converged)] @ 2 ** np.arange(memory.size))
    sizes = np.bincount(np.concatenate(ends), minlength=2**memory.size)[fixed]
    return Attractors(points, sizes, 2**memory.size - int(sizes.sum()))
