"""Batched NumPy for each rule and order of updates, in float32 on BLAS; and Gibbs samplers for two graphs.

These peers use jaxneuro's own shortcuts where they help, and some that it lacks. They check no input, return
only the states, and prepare whatever they like when they store. A probe is dropped once it has settled.
"""

from collections.abc import Callable
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

Pass = Callable[[np.ndarray], np.ndarray]
"""One pass over a batch of states, which it may overwrite."""

RANDOM = np.random.default_rng(0)
MOST_PASSES = 100


def settle(one_pass: Pass, probes: np.ndarray) -> np.ndarray:
    states = probes.astype(np.float32)
    active, now, before = np.arange(len(states)), states, 0
    for _ in range(MOST_PASSES):
        after = one_pass(now.copy())
        going = (after != now).any(axis=1) & (after != before).any(axis=1)
        before = now[going]
        states[active] = after
        active, now = active[going], after[going]
        if not len(active):
            break
    return states


def updated(x: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """The sign of the fields, with a nudge that lets a tie keep its state."""
    return np.copysign(np.float32(1), fields + np.float32(1e-6) * x)


def random_orders(x: np.ndarray) -> np.ndarray:
    return RANDOM.permuted(np.broadcast_to(np.arange(x.shape[1]), x.shape), axis=1)


class Pairwise:
    """A weight matrix, or `rows` @ `rows`.T without its diagonal."""

    def __init__(self, weights: np.ndarray | None = None, rows: np.ndarray | None = None) -> None:
        self.given, self.factor = weights, rows
        self.within: dict[tuple[int, int], np.ndarray] = {}

    @cached_property
    def rows(self) -> np.ndarray | None:
        return None if self.factor is None else np.ascontiguousarray(self.factor)

    @cached_property
    def diagonal(self) -> np.ndarray:
        return np.vecdot(self.rows, self.rows)

    @cached_property
    def columns(self) -> np.ndarray:
        if self.rows is None:
            return self.given.T.copy()
        weights = self.rows @ self.rows.T
        np.fill_diagonal(weights, 0)
        return weights

    def fields(self, x: np.ndarray) -> np.ndarray:
        return x @ self.given.T if self.rows is None else (x @ self.rows) @ self.rows.T - self.diagonal * x

    def together(self, x: np.ndarray) -> np.ndarray:
        return updated(x, self.fields(x))

    def in_blocks(self, block: int, x: np.ndarray) -> np.ndarray:
        """Settle a block of neurons by iterating its triangular system."""
        summary = None if self.rows is None else x @ self.rows
        for start in range(0, x.shape[1], block):
            own = slice(start, start + block)
            old = x[:, own].copy()
            if self.rows is None:
                fields = x @ self.given[own].T
            else:
                fields = summary @ self.rows[own].T - self.diagonal[own] * old
            if (start, block) not in self.within:
                self.within[start, block] = np.triu(self.columns[own, own], 1)
            guess, new = old, updated(old, fields)
            while not np.array_equal(guess, new):
                guess, new = new, updated(old, fields + (new - old) @ self.within[start, block])
            if guess is not old:
                x[:, own] = new
                if self.rows is not None:
                    summary += (new - old) @ self.rows[own]
        return x

    def by_flips(self, shuffled: bool, x: np.ndarray) -> np.ndarray:
        """A probe at a time: keep all fields up to date, and jump to the next neuron that flips."""
        for spins, fields in zip(x, self.fields(x) / 2, strict=True):
            order, turn = RANDOM.permutation(len(spins)) if shuffled else np.arange(len(spins)), 0
            while turn < len(spins):
                wrong = fields * spins < -5e-7
                wrong = wrong[order[turn:]] if shuffled else wrong[turn:]
                if not wrong[ahead := wrong.argmax()]:
                    break
                neuron, turn = order[turn + ahead], turn + ahead + 1
                spins[neuron] *= -1
                (np.add if spins[neuron] > 0 else np.subtract)(fields, self.columns[neuron], out=fields)
        return x

    def shuffled(self, x: np.ndarray) -> np.ndarray:
        """All probes step through orders of their own, and only those that flip do any more."""
        everyone = np.arange(len(x))
        kept = x @ (self.columns if self.rows is None else self.rows)
        for neurons in random_orders(x).T:
            old = x[everyone, neurons]
            if self.rows is None:
                fields = kept[everyone, neurons]
            else:
                fields = np.vecdot(kept, self.rows[neurons]) - self.diagonal[neurons] * old
            if len(flips := np.flatnonzero(fields * old < -1e-6)):
                x[flips, neurons[flips]] *= -1
                kept[flips] -= (
                    2 * old[flips, None] * (self.columns if self.rows is None else self.rows)[neurons[flips]]
                )
        return x

    def passes(self, mode: str, probes: int) -> list[Pass]:
        """The candidates. The benchmark takes the quickest."""
        if mode == "synchronous":
            return [self.together]
        if mode == "random":
            return [partial(self.by_flips, True)] + [self.shuffled] * (probes > 1)
        blocks = [partial(self.in_blocks, block) for block in (64, 256)]
        return blocks + [partial(self.by_flips, False)] * (probes == 1)


class Dense:
    """A cubic or exponential memory. Its fields are `votes` @ patterns − `own` × the state."""

    def __init__(self, patterns: np.ndarray, rule: str) -> None:
        self.patterns, self.rule = patterns.astype(np.float32), rule

    @cached_property
    def rows(self) -> np.ndarray:
        return self.patterns.T.copy()

    def votes(self, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.rule == "polynomial":
            return overlaps**2 + np.float32(4 / 3), 2 * overlaps.sum(axis=1, keepdims=True)
        votes = np.exp(np.maximum(overlaps - overlaps.max(axis=1, keepdims=True), -60))
        return votes, np.float32(np.tanh(1)) * votes.sum(axis=1, keepdims=True)

    def one_pass(self, mode: str, x: np.ndarray) -> np.ndarray:
        overlaps = x @ self.rows
        votes, own = self.votes(overlaps)
        contested = own[:, 0] > 0.8 if self.rule == "exponential" else np.ones(len(x), bool)
        if not contested.all():  # one pattern outweighs the rest, and the pass ends on it
            x[~contested] = self.patterns[overlaps[~contested].argmax(axis=1)]
        at = np.flatnonzero(contested)
        new = updated(x[at], votes[at] @ self.patterns - own[at] * x[at])
        if mode == "synchronous":
            x[at] = new
        elif len(at := at[(new != x[at]).any(axis=1)]):
            x[at] = (self.in_turn if len(at) > 1 else self.by_flips)(mode, x[at], overlaps[at])
        return x

    def in_turn(self, mode: str, x: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
        everyone, (votes, own) = np.arange(len(x)), self.votes(overlaps)
        for neurons in random_orders(x).T if mode == "random" else range(x.shape[1]):
            old, rows = x[everyone, neurons], self.rows[neurons]
            fields = np.vecdot(votes, rows) if mode == "random" else votes @ rows
            if len(flips := np.flatnonzero(fields * old < own[:, 0])):
                x[flips, neurons[flips] if mode == "random" else neurons] *= -1
                overlaps[flips] -= 2 * old[flips, None] * (rows[flips] if mode == "random" else rows)
                votes[flips], own[flips] = self.votes(overlaps[flips])
        return x

    def by_flips(self, mode: str, x: np.ndarray, overlaps: np.ndarray, window: int = 16) -> np.ndarray:
        """For one probe: look a few neurons ahead for the next that flips."""
        spins, turn, (votes, own) = x[0], 0, self.votes(overlaps)
        order = RANDOM.permutation(len(spins)) if mode == "random" else np.arange(len(spins))
        while len(ahead := order[turn : turn + window]):
            wrong = (self.rows[ahead] @ votes[0]) * spins[ahead] < own[0]
            if not wrong[first := wrong.argmax()]:
                turn += window
                continue
            neuron, turn = ahead[first], turn + first + 1
            spins[neuron] *= -1
            overlaps += 2 * spins[neuron] * self.rows[neuron]
            votes, own = self.votes(overlaps)
        return x

    def passes(self, mode: str, probes: int) -> list[Pass]:
        return [partial(self.one_pass, mode)]


def outer_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Spare columns keep the transpose from thrashing the cache."""
    half = (a.T @ np.pad(b, ((0, 0), (0, 16))))[:, :-16]
    weights = half + half.T
    np.fill_diagonal(weights, 0)
    return weights


def storkey(x: np.ndarray, chunk: int = 32) -> np.ndarray:
    """The weights stay a sum of outer products until the end, and a chunk's fields are matrix products."""
    growth, size = 1 + 2 / x.shape[1], x.shape[1]
    corrections, diagonal = np.zeros_like(x), np.zeros(size, np.float32)
    for start in range(0, len(x), chunk):
        own = x[start : start + chunk]
        fields = (own @ corrections[:start].T) @ x[:start] + (own @ x[:start].T) @ corrections[:start]
        for k, pattern in enumerate(own, start):
            near = slice(start, k)
            field = (
                fields[k - start]
                + (corrections[near] @ pattern) @ x[near]
                + (x[near] @ pattern) @ corrections[near]
            )
            corrections[k] = (pattern * (0.5 / growth**k + diagonal) - field) / (growth * size)
            diagonal += 2 * pattern * corrections[k]
    return outer_products(x, corrections * growth ** len(x))


def perceptron(x: np.ndarray) -> np.ndarray:
    """Nesterov's descent of the squared hinge, on the mixture of patterns that the weights are."""
    gram = x @ x.T
    rate = 1 / linalg.eigvalsh(gram, subset_by_index=[len(x) - 1] * 2)[0]
    mixture, velocity = np.zeros_like(x), np.zeros_like(x)
    for step in range(2000):
        fields = (gram @ mixture + (x @ mixture.T) @ x) / 2 - x * np.einsum("pn,pn->n", mixture, x)
        shortfall = np.maximum(1 - x * fields, 0)
        if np.vdot(shortfall, shortfall) <= 0.01:
            break
        push, momentum = rate * shortfall * x, step / (step + 10)
        velocity = momentum * velocity + push
        mixture += push + momentum * velocity
    return outer_products(x, mixture / 2)


def store(patterns: np.ndarray, rule: str) -> Pairwise | Dense:
    """The projection rule is by Cholesky's method, which needs patterns that are far from dependent."""
    if rule in ("polynomial", "exponential"):
        return Dense(patterns, rule)
    x = patterns.astype(np.float32)
    if rule == "hebb":
        return Pairwise(rows=x.T)
    if rule == "projection":
        return Pairwise(rows=x.T @ np.linalg.inv(np.linalg.cholesky(x @ x.T)).T)
    return Pairwise(weights=storkey(x) if rule == "storkey" else perceptron(x))


def _sampled(xp: ModuleType, fields: Any, uniform: Any) -> Any:
    """+1 with probability (1 + tanh(field)) / 2, at a temperature of 1."""
    return xp.copysign(np.float32(1), xp.tanh(fields) + 1 - 2 * uniform)


def block_gibbs(couplings: np.ndarray, xp: ModuleType, uniform: Callable, x: tuple) -> tuple:
    """One pass over a restricted Boltzmann machine."""
    visible = _sampled(xp, x[1] @ couplings.T, uniform(0, x[0].shape))
    return visible, _sampled(xp, visible @ couplings, uniform(1, x[1].shape))


def checkerboard(bond: np.float32, xp: ModuleType, uniform: Callable, x: tuple) -> tuple:
    """One pass over a square lattice with periodic boundaries."""
    grid, draws = x[0], uniform(0, x[0].shape)
    black = np.indices(grid.shape[1:]).sum(axis=0) % 2 == 0
    for colour in black, ~black:
        fields = bond * sum(xp.roll(grid, shift, axis) for shift in (1, -1) for axis in (1, 2))
        grid = xp.where(colour, _sampled(xp, fields, draws), grid)
    return (grid,)


def chains_in_numpy(one_pass: Callable, passes: int, x: tuple) -> tuple:
    for _ in range(passes):
        x = one_pass(np, lambda _, shape: RANDOM.random(shape, np.float32), x)
    return x


@partial(jax.jit, static_argnums=(0, 1))
def chains_in_jax(one_pass: Callable, passes: int, x: tuple) -> tuple:
    def step(x: tuple, keys: jax.Array) -> tuple[tuple, None]:
        return one_pass(jnp, lambda part, shape: jax.random.uniform(keys[part], shape), x), None

    return jax.lax.scan(step, x, jax.random.split(jax.random.key(0), (passes, 2)))[0]
