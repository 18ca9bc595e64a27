"""Seeing the simulations that fail inside a user's function, which may hide them.

A failed run's voltages are NaN, but a comparison turns NaN into a plain true or false. So each simulation
makes a `checkify` check, which `watched` collects through any control flow. checkify refuses a `while_loop`
under `vmap` even where there is no check in it, so it is only shown the equations that hold one.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import checkify
from jax.extend import core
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


def noted(result: Any) -> Any:
    """Tell `watched` how a simulation ended, by its result's `ok`, and return the result for the user."""
    if not _watching.value:
        return result
    checkify.check(result.ok, "a circuit's simulation failed")
    return result._replace(ok=checkpoint_name(result.ok, _OK))


def watched(function: Callable[[Any], Any], argument: Any) -> tuple[Array, Bool[Array, ""], bool]:
    """The array `function(argument)`, whether a simulation in it failed, and whether it heeds an `ok`."""
    with _watching(True):
        traced = jax.make_jaxpr(lambda: function(argument))()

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
    result, failed = core.jaxpr_as_fun(whole)()
    return result, failed, any(_heeding(traced.jaxpr, []))


def _heeding(jaxpr: core.Jaxpr, arguments: list[bool]) -> list[bool]:
    """For each result, whether it depends on a simulation's `ok`, given which of the arguments do."""
    heeding = set(itertools.compress(jaxpr.invars, arguments))

    def among(atoms: Iterable[Any]) -> list[bool]:
        return [isinstance(atom, core.Var) and atom in heeding for atom in atoms]

    for equation in jaxpr.eqns:
        given, results = among(equation.invars), equation.outvars
        if not any(given) and not equation.effects and equation.params.get("name") != _OK:
            continue
        bodies = [  # that of a call, a loop or a branch takes the last operands, and gives the results
            body
            for body in core.jaxprs_in_params(equation.params)
            if len(body.outvars) == len(results) and (equation.effects or len(body.invars) == len(given))
        ]
        for body in bodies:
            last = given[len(given) - len(body.invars) :]
            heeding.update(itertools.compress(results, _heeding(body, last)))
        if not bodies or (equation.primitive.name == "cond" and given[0]):
            heeding.update(results)
    return among(jaxpr.outvars)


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
