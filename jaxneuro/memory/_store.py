"""Making a memory, and adding to one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxneuro._arrays import as_float, flag, require, whole
from jaxneuro.memory import _rules
from jaxneuro.memory._models import Exponential, Hebb, Matrix, Memory, Polynomial, Projection, require_memory
from jaxneuro.memory._patterns import Patterns, unless_spoilt

RULES = ("hebb", "storkey", "projection", "perceptron", "polynomial", "exponential")
MAX_MATRIX = 2**13
"""The most neurons for which a rule trains, or `damage` edits, a whole weight matrix."""
MAX_DEGREE = 50
_FEW = 4  # patterns that keep their weights by default, however few the neurons
_OPTIONS = {"degree": "polynomial", "sharp": "exponential", "symmetric": "perceptron", "epochs": "perceptron"}


def store(
    patterns: Any,
    rule: str | None = None,
    *,
    names: Iterable[str] | None = None,
    degree: int | None = None,
    sharp: bool | None = None,
    symmetric: bool | None = None,
    epochs: int | None = None,
) -> Memory:
    """Store binary patterns in a Hopfield memory.

    With no `rule`, every pattern is a fixed point, however similar they are. The rule is then "projection"
    for up to half as many patterns as neurons, or up to four. More would leave it hardly any basins, so they
    go to the `sharp` "exponential" rule.

    Args:
        patterns: ±1, 0/1 or booleans, of any shape and dtype; axis 0 counts the patterns. Under `jit` or
            `vmap` other values give a memory whose fields are NaN, and in which no recall converges.
        rule: "hebb" and "storkey" suit patterns that look random; "projection" and "perceptron" also hold
            similar ones; "polynomial" and "exponential" are dense memories, which hold far more patterns
            than neurons but have no weight matrix.
        names: one for each pattern, kept as `names`.
        degree: of the polynomial; 3 by default.
        sharp: keep only the exponential's largest term, so that patterns a bit or two apart cannot merge.
        symmetric: whether the perceptron's weights are symmetric, so that the energy never rises. By
            default they are, unless they lose stored bits and asymmetric ones lose under half as many.
        epochs: the perceptron's most gradient steps; 2,000 by default.

    Examples:
        >>> from jaxneuro import memory
        >>> mem = memory.store([[1, 1, 1, -1], [-1, -1, -1, 1]], "hebb")
        >>> (4 * mem.weights[0]).tolist()
        [0.0, 2.0, 2.0, -2.0]
    """
    if rule is not None and rule not in RULES:
        raise ValueError(f"there is no rule {rule!r}; choose from {', '.join(RULES)}")
    given = {"degree": degree, "sharp": sharp, "symmetric": symmetric, "epochs": epochs}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        if _OPTIONS[name] != rule:
            raise ValueError(f"{name} belongs to the {_OPTIONS[name]} rule, not to {rule or 'the default'}")
    stored = Patterns.read(patterns, names)
    if rule is None:
        count, size = stored.spins.shape
        crowded = count > max(size / 2, _FEW)
        rule, options = ("exponential", {"sharp": True}) if crowded else ("projection", {})
    return _learn(stored, rule, options)


def check_matrix_size(size: int, purpose: str, advice: str = "") -> None:
    if size > MAX_MATRIX:
        raise ValueError(
            f"{purpose} forms the whole weight matrix, and {size:,} neurons are past its limit of "
            f"{MAX_MATRIX:,}{advice}"
        )


def _learn(stored: Patterns, rule: str, options: dict[str, Any]) -> Memory:
    size = stored.spins.shape[1]
    match rule:
        case "hebb":
            return Hebb(stored)
        case "projection":
            return Projection(stored, _rules.projection_basis(stored.spins))
        case "polynomial":
            return Polynomial(stored, whole(options.get("degree", 3), "degree", 2, MAX_DEGREE))
        case "exponential":
            return Exponential(stored, flag(options.get("sharp", False), "sharp"))
    check_matrix_size(size, f"the {rule} rule", "; the projection rule does not")
    if rule == "storkey":
        return Matrix(stored, unless_spoilt(stored.spins, _rules.storkey(stored.spins)), rule)
    epochs, symmetric = whole(options.get("epochs", 2000), "epochs", 1), options.get("symmetric")
    symmetric = None if symmetric is None else flag(symmetric, "symmetric")
    weights = unless_spoilt(stored.spins, _rules.perceptron(stored.spins, symmetric, epochs))
    return Matrix(stored, weights, rule, (("symmetric", symmetric), ("epochs", epochs)))


def add(memory: Memory, patterns: Any, *, names: Iterable[str] | None = None) -> Memory:
    """A new memory that also holds `patterns`, one or several, as if its rule had stored all at once."""
    if require_memory(memory).rule not in RULES:
        raise ValueError("a memory made from weights, or a damaged one, has no rule to add patterns with")
    stored = memory.stored.extended(patterns, names)
    if isinstance(memory, Polynomial):
        return Polynomial(stored, memory.degree)
    if isinstance(memory, Exponential):
        return Exponential(stored, memory.sharp)
    if isinstance(memory, Matrix) and memory.rule == "storkey":
        weights = _rules.storkey(stored.spins[memory.count :], memory.weights)
        return Matrix(stored, unless_spoilt(stored.spins, weights), memory.rule)
    return _learn(stored, memory.rule, dict(memory.options) if isinstance(memory, Matrix) else {})


def from_weights(weights: Any, patterns: Any, *, names: Iterable[str] | None = None) -> Matrix:
    """A memory with weights of your own. `patterns` are those that recall is judged against."""
    stored, weights = Patterns.read(patterns, names), as_float(weights)
    size = stored.spins.shape[1]
    if weights.shape != (size, size):
        raise ValueError(f"expected weights of shape {(size, size)}, got {weights.shape}")
    require(weights, np.isfinite, "weights must be finite")
    return Matrix(stored, weights)
