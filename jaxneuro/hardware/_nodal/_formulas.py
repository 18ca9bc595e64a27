"""The formulas of behavioural sources, as ngspice reads them.

A formula is a tree of tuples: an operation and its operands, or a leaf. The leaves are ("control", k),
("parameter", name) and ("number", x). So one formula in many cells is one law.
"""

import dataclasses
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro.hardware._nodal._laws import Law, Parameters, Values

Tree = tuple

_TINY = 1e-32  # keeps a quotient, a root or a logarithm finite at 0 V, where Newton's method starts
_DEEPEST = 100

_TOKEN = re.compile(
    r"(?P<probe>[vi] ?\([^()]*\))|(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?[a-z]*)|(?P<word>[a-z_]\w*)"
    r"|\*\*|[<>=!]=|<>|&&|\|\||\S"
)
_LEVELS = "||", "&&", "== != <>", "< > <= >=", "+ -", "* /", "", "^ **"
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_CONSTANTS = {"pi": math.pi, "e": math.e}


def _abs(x: Array) -> Array:
    return jnp.where(x < 0, -x, x)


def _power(x: Array, y: Any) -> Array:
    """Of |x|, as in ngspice."""
    return _abs(x) ** int(y) if isinstance(y, float) and y.is_integer() else (_abs(x) + _TINY) ** y


def _signed_power(x: Array, y: Any) -> Array:
    return jnp.where(x < 0, -1, 1) * _power(x, y)


def _piecewise_linear(x: Array, *points: Array) -> Array:
    """It extrapolates its end segments."""
    xs, ys = (jnp.stack(jnp.broadcast_arrays(x, *points[k::2])[1:]) for k in (0, 1))
    slopes = jnp.diff(ys, axis=0) / jnp.diff(xs, axis=0)
    past = x[None] - xs[1:-1]
    return ys[0] + slopes[0] * (x - xs[0]) + (jnp.diff(slopes, axis=0) * jnp.where(past < 0, 0, past)).sum(0)


def _truth(test: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *operands: jnp.where(test(*operands), 1.0, 0.0)


_SAME = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil"
_TESTS = {"<": "lt", ">": "gt", "<=": "le", ">=": "ge", "==": "eq", "!=": "ne", "<>": "ne"}
_OPERATIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): getattr(jnp, name) for name in _SAME.split()},
    **{(sign, 2): _truth(getattr(operator, name)) for sign, name in _TESTS.items()},
    **{
        (f"{name}0", 1): _truth(lambda x, name=name: getattr(operator, name)(x, 0))
        for name in _TESTS.values()
    },
    **{(name, 2): _power for name in ("^", "**", "pow")},
    **{(name, 1): lambda x: jnp.log(jnp.maximum(x, _TINY)) for name in ("ln", "log")},
    ("log10", 1): lambda x: jnp.log10(jnp.maximum(x, _TINY)),
    ("sqrt", 1): lambda x: jnp.sqrt(jnp.maximum(x, _TINY)),
    ("exp", 1): lambda x: jnp.exp(jnp.minimum(x, 228)),
    ("abs", 1): _abs,
    ("sgn", 1): jnp.sign,
    ("nint", 1): jnp.round,
    ("u", 1): lambda x: (jnp.sign(x) + 1) / 2,
    ("u2", 1): lambda x: jnp.clip(x, 0, 1),
    ("uramp", 1): lambda x: jnp.where(x < 0, 0, x),
    ("min", 2): lambda x, y: jnp.where(x > y, y, x),
    ("max", 2): lambda x, y: jnp.where(x > y, x, y),
    ("pwr", 2): _signed_power,
    ("ternary_fcn", 3): lambda test, x, y: jnp.where(test != 0, x, y),
    ("-", 1): operator.neg,
    ("+", 1): operator.pos,
    ("!", 1): _truth(lambda x: x == 0),
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): lambda x, y: x / (y + jnp.where(y < 0, -_TINY, _TINY)),
    ("&&", 2): _truth(jnp.logical_and),
    ("||", 2): _truth(jnp.logical_or),
}


@dataclasses.dataclass(frozen=True)
class Formula(Law):
    tree: Tree

    def currents(self, u: Values, rates: Values, p: Parameters) -> Values:
        def value(kind: str, *parts: Any) -> Any:
            if kind in ("control", "parameter", "number"):
                return parts[0] if kind == "number" else (u if kind == "control" else p)[parts[0]]
            operands = [value(*part) for part in parts]
            if kind == "pwl":
                return _piecewise_linear(operands[0] + jnp.zeros_like(u[0]), *operands[1:])
            return sum(operands) if kind == "sum" else _OPERATIONS[kind, len(parts)](*operands)

        return [value(*self.tree) + jnp.zeros_like(u[0])]


class Parser:
    """Precedence climbing. `leaf(token)` makes the tree of a number, or of a probe such as v(a,b)."""

    def __init__(self, text: str, start: int, end: int, leaf: Callable[[re.Match[str], bool], Tree]) -> None:
        """`leaf` is also told whether the token is a whole exponent, which is no parameter."""
        self.tokens, self.leaf, self.depth = list(_TOKEN.finditer(text, start, end))[::-1], leaf, 0
        self.uses_time = False

    def whole(self) -> Tree:
        tree = self._choice()
        self._expect("")
        return tree

    def _next(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def _skips(self, sign: str) -> bool:
        if found := self._next() == sign:
            del self.tokens[-1:]
        return found

    def _expect(self, sign: str) -> None:
        if not self._skips(sign):
            raise ValueError(f"its formula has {self._next()!r} where {sign or 'the end'} should be")

    def _choice(self, exponent: bool = False) -> Tree:
        test = self._binary(0, exponent)
        if not self._skips("?"):
            return test
        first = self._choice()
        self._expect(":")
        return "ternary_fcn", test, first, self._choice()

    def _binary(self, lowest: int, exponent: bool = False) -> Tree:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise ValueError(f"its formula is nested more than {_DEEPEST} deep")
        tree = self._operand(exponent)
        while (level := _PRECEDENCE.get(sign := self._next(), -1)) >= lowest:
            self.tokens.pop()
            right = self._binary(level + 1, sign in ("^", "**"))
            if sign in "+-":  # a long sum stays flat
                tree = *(tree if tree[0] == "sum" else ("sum", tree)), (sign, right)
            else:
                tree = sign, tree, right
        self.depth -= 1
        return tree

    def _operand(self, exponent: bool) -> Tree:
        if not self.tokens:
            raise ValueError("its formula ends too soon")
        token = self.tokens.pop()
        if token["probe"] or token["number"]:
            return self.leaf(token, exponent)
        if token[0] in "+-!":
            return token[0], self._binary(_LEVELS.index(""), exponent)
        if token[0] == "(":
            tree = self._choice(exponent)
            self._expect(")")
            return tree
        if token["word"] and self._skips("("):
            return self._call(token[0])
        if token[0] == "time":
            self.uses_time = True
            return "parameter", "time"
        if token[0] not in _CONSTANTS:
            raise ValueError(f"{token[0]!r} in its formula is not modelled")
        return "number", _CONSTANTS[token[0]]

    def _call(self, name: str) -> Tree:
        operands = [self._choice()]
        while self._skips(","):
            operands.append(self._choice(name in ("pow", "pwr")))
        self._expect(")")
        piecewise = name == "pwl" and len(operands) >= 5 and len(operands) % 2
        if (name, len(operands)) not in _OPERATIONS and not piecewise:
            raise ValueError(f"the function {name!r} of {len(operands)} arguments is not modelled")
        return name, *operands
