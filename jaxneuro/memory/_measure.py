"""Measuring a memory: crosstalk, capacity, basins and damage."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxneuro._arrays import as_float, require, whole
from jaxneuro.memory._batches import in_batches
from jaxneuro.memory._energy import field
from jaxneuro.memory._models import Matrix, Memory, Quadratic, require_memory, require_quadratic
from jaxneuro.memory._patterns import from_spins, to_spins
from jaxneuro.memory._recall import recall
from jaxneuro.memory._store import check_matrix_size, store
from jaxneuro.memory._theory import theoretical_capacity


def _spins(memory: Memory) -> Array:
    return require_memory(memory).stored.spins.reshape(-1, *memory.shape)


def _shares(value: Any, name: str) -> Array:
    value = as_float(value)
    require(value, lambda share: (share >= 0) & (share <= 1), f"{name} must lie between 0 and 1")
    return value


def _one(value: Array, name: str) -> Array:
    if value.ndim:
        raise ValueError(f"{name} must be one number, got shape {value.shape}; use jax.vmap")
    return value


def _share(value: Any, name: str) -> Array:
    return _one(_shares(value, name), name)


def margins(memory: Memory) -> Float[Array, "patterns ..."]:
    """ξ_i h_i for each bit of each stored pattern. A bit flips if its margin is negative."""
    return _margins(require_memory(memory))


@jax.jit
def _margins(memory: Memory) -> Array:
    return _spins(memory) * field(memory, _spins(memory))


def stable(memory: Memory) -> Bool[Array, " patterns"]:
    """Which stored patterns are fixed points."""
    return _stable(require_memory(memory))


@jax.jit
def _stable(memory: Memory) -> Array:
    return (_margins(memory) >= 0).reshape(memory.count, -1).all(axis=1)


def crosstalk(memory: Memory) -> Float[Array, "patterns ..."]:
    """What the other patterns add to each bit's field: h_i − (1 − 1/N) ξ_i.

    The term taken away is the field of a pattern stored alone. Under Hebb's rule, random patterns give
    crosstalk of variance P / N, and a bit flips where it opposes ξ_i and exceeds about 1.
    """
    require_quadratic(memory, "crosstalk")
    return field(memory, _spins(memory)) - (1 - 1 / memory.size) * _spins(memory)


def corrupt(key: PRNGKeyArray, patterns: Any, *, probability: Any = None, flips: Any = None) -> Any:
    """Flip each bit with a `probability`, or exactly `flips` bits in each pattern.

    Axis 0 counts the patterns, unless it is the only axis. Traced values that are not binary are kept.
    """
    if (probability is None) == (flips is None):
        raise ValueError("give either probability or flips")
    binary = to_spins(patterns, "patterns")
    if flips is None:
        spins = _flip_some(key, binary.spins, _share(probability, "probability"))
    else:
        shape = binary.spins.shape
        size, flips = math.prod(shape[1:] if len(shape) > 1 else shape), _one(as_float(flips), "flips")
        require(flips, lambda n: (n >= 0) & (n <= size) & (n % 1 == 0), f"flips must be whole, 0 to {size}")
        spins = _flip_exactly(key, binary.spins, flips)
    flipped = from_spins(spins, binary.off, binary.dtype)
    return flipped if binary.valid is None else jnp.where(binary.valid, flipped, jnp.asarray(patterns))


@jax.jit
def _flip_some(key: PRNGKeyArray, spins: Array, probability: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key, probability, spins.shape), -spins, spins)


@jax.jit
def _flip_exactly(key: PRNGKeyArray, spins: Array, flips: Array) -> Array:
    rows = (len(spins), math.prod(spins.shape[1:])) if spins.ndim > 1 else (1, spins.size)
    ranks = jax.random.permutation(key, jnp.broadcast_to(jnp.arange(rows[1]), rows), axis=1, independent=True)
    return jnp.where(ranks.reshape(spins.shape) < flips, -spins, spins)


def _over_trials(key: PRNGKeyArray, trial: Any, trials: int, numbers: int) -> Any:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(whole(trials, "trials", 1)))
    return in_batches(trial, (keys,), numbers)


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


@eqx.filter_jit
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
    memory, flips = require_memory(memory), jnp.atleast_1d(jnp.asarray(flips))
    require(flips, lambda n: (n >= 0) & (n <= memory.size), f"flips must lie between 0 and {memory.size}")
    if flips.ndim != 1 or flips.dtype.kind not in "iu":
        raise ValueError(f"flips must be a list of whole numbers, got {flips.dtype} of shape {flips.shape}")
    return _basins(key, memory, flips, trials, options)


@eqx.filter_jit
def _basins(key: PRNGKeyArray, memory: Memory, flips: Array, trials: int, options: Any) -> Array:
    patterns = _spins(memory)

    def at_distance(distance: Array) -> Array:
        def trial(key: PRNGKeyArray) -> Array:
            result = recall(memory, corrupt(key, patterns, flips=distance), **options)
            return ((result.state > 0) == (patterns > 0)).reshape(memory.count, -1).all(axis=1)

        return _over_trials(key, trial, trials, patterns.size).mean(axis=0, dtype=float)

    return jax.lax.map(at_distance, flips)


def damage(key: PRNGKeyArray, memory: Memory, *, synapses: Any = 0.0, neurons: Any = 0.0) -> Matrix:
    """Cut each pair's synapses with probability `synapses`, and all of a neuron's with that of `neurons`."""
    memory = require_quadratic(memory, "damage")
    return _damaged(key, memory, _share(synapses, "synapses"), _share(neurons, "neurons"))[0]


@jax.jit
def _damaged(key: PRNGKeyArray, memory: Quadratic, synapses: Any, neurons: Any) -> tuple[Matrix, Array]:
    check_matrix_size(memory.size, "damage")
    pairs, cells = jax.random.split(key)
    alive = jax.random.uniform(cells, (memory.size,)) >= neurons
    intact = jnp.triu(jax.random.uniform(pairs, (memory.size, memory.size)) >= synapses)
    weights = jnp.where((intact | intact.T) & jnp.outer(alive, alive), memory.weights, 0)
    return Matrix(memory.stored, weights), alive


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

    `noise` is the probability of flipping each bit. A zero field gives +1, as in `capacity`.
    """
    if destroy not in ("synapses", "neurons"):
        raise ValueError(f'destroy must be "synapses" or "neurons", got {destroy!r}')
    memory = require_quadratic(memory, "damage")
    return _robustness(
        key, memory, _shares(shares, "shares").ravel(), destroy, _share(noise, "noise"), trials
    )


@eqx.filter_jit
def _robustness(
    key: PRNGKeyArray, memory: Quadratic, shares: Array, destroy: str, noise: Array, trials: int
) -> Robustness:
    def at_share(share: Array) -> Robustness:
        def trial(key: PRNGKeyArray) -> Robustness:
            cut, flip = jax.random.split(key)
            broken, alive = _damaged(cut, memory, *((share, 0) if destroy == "synapses" else (0, share)))
            state = recall(broken, corrupt(flip, _spins(memory), probability=noise), zero="plus").state
            wrong = jnp.sum(
                ((state > 0) != (_spins(memory) > 0)).reshape(memory.count, -1) & alive[None], axis=1
            )
            overlap = (alive.sum() - 2 * wrong.mean()) / jnp.maximum(alive.sum(), 1)
            return Robustness(overlap, jnp.mean((wrong == 0) & alive.any(), dtype=float))

        return _over_trials(key, trial, trials, memory.size * (memory.size + memory.count))

    return jax.lax.map(at_share, shares)
