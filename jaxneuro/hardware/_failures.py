"""Seeing the simulations that fail inside a user's function, which may hide them.

A failed run's voltages are NaN, but a comparison turns NaN into a plain true or false. So each simulation
makes a `checkify` check, which `watched` collects through any control flow. checkify refuses a `while_loop`
under `vmap` even where there is no check in it, so it is only shown the equations that hold one.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import checkify
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Bool

_OK = "a simulation's ok"
_UNSEEN = (
    "cannot tell whether a simulation fails, since it runs inside a while_loop under vmap or inside a "
    "function with its own rules: use lax.map in place of that vmap, or lax.scan in place of the loop"
)

# JAX's caches are keyed on it, so a function that the user has compiled already is traced anew.
_watching = jax.make_user_context(False)

_hidden = core.Primitive("hidden")
_hidden.multiple_results = True
_hidden.def_abstract_eval(lambda *_, equation: [result.aval for result in equation.outvars])


class Watched(NamedTuple):
    result: Any
    failed: Bool[Array, ""]
    """Whether any simulation failed on the way."""
    heeded: bool
    """Whether the result depends on the `ok` of a simulation."""


def noted(ok: Bool[Array, ""]) -> Bool[Array, ""]:
    """Tell `watched` how a simulation ended, and return the `ok` to hand to the user."""
    if not _watching.value:
        return ok
    checkify.check(ok, "a circuit's simulation failed")
    return checkpoint_name(ok, _OK)


def watched(function: Callable[[Any], Any], argument: Any) -> Watched:
    """Call `function(argument)`, which returns arrays."""
    with _watching(True):
        traced, shapes = jax.make_jaxpr(lambda: function(argument), return_shape=True)()

    def checked() -> tuple[list[Array], Array]:
        error, results = checkify.checkify(core.jaxpr_as_fun(_rewritten(traced, _hide)))()
        raised = [leaf.any() for leaf in jax.tree.leaves(error) if leaf.dtype == bool]
        return results, jnp.array([False, *raised]).any()

    try:
        whole = _rewritten(jax.make_jaxpr(checked)(), _restore)
    except ValueError as error:
        raise ValueError(_UNSEEN) from error
    if any(equation.primitive.name == "check" for equation in _equations(whole.jaxpr)):
        raise ValueError(_UNSEEN)
    *results, failed = core.jaxpr_as_fun(whole)()
    needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(results))
    heeded = any(equation.params.get("name") == _OK for equation in _equations(needed))
    return Watched(jax.tree.unflatten(jax.tree.structure(shapes), results), failed, heeded)


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Its own, and those of the loops, branches and calls among them that have effects, as a check has."""
    for equation in jaxpr.eqns:
        yield equation
        if equation.effects:
            for inner in core.jaxprs_in_params(equation.params):
                yield from _equations(inner)


def _hide(equation: core.JaxprEqn) -> core.JaxprEqn | None:
    if equation.effects or not list(core.jaxprs_in_params(equation.params)):
        return None
    return equation.replace(primitive=_hidden, params={"equation": equation})


def _restore(equation: core.JaxprEqn) -> core.JaxprEqn | None:
    if equation.primitive is not _hidden:
        return None
    return equation.params["equation"].replace(invars=equation.invars, outvars=equation.outvars)


def _rewritten(value: Any, rule: Callable[[core.JaxprEqn], core.JaxprEqn | None]) -> Any:
    """A jaxpr, or a parameter that may hold some, with each equation at any depth as `rule` replaces it."""

    def rewritten(equation: core.JaxprEqn) -> core.JaxprEqn:
        return rule(equation) or equation.replace(
            params={name: _rewritten(inner, rule) for name, inner in equation.params.items()}
        )

    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[rewritten(equation) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr, rule))
    return tuple(_rewritten(item, rule) for item in value) if type(value) is tuple else value
