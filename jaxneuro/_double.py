"""Double precision inside a program that JAX runs in single.

`jax.enable_x64` holds only while a function is traced. JAX batches, differentiates and compiles it later, and
would then round. So the function is one primitive, each of whose rules turns double precision on again. What
passes between two such calls goes as pairs of 32-bit words.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class _Program:
    """No jaxpr, since JAX would look into that and rewrite it in single precision."""

    run: Callable[..., list[Array]]
    results: list[Any]


_call = core.Primitive("in_double")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, program: program.results)


def in_double(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """`function(*args)` on doubles, with its results in JAX's own precision. It may close over no tracer."""
    arrays, static = eqx.partition(args, eqx.is_array)

    def widened(arrays: PyTree) -> PyTree:
        return function(*eqx.combine(jax.tree.map(_with_bits(64), arrays), static))

    if jax.dtypes.canonicalize_dtype(float) == np.float64:
        return widened(arrays)
    return _called(lambda arrays: jax.tree.map(_with_bits(32), widened(arrays)), arrays)


def _with_bits(bits: int) -> Callable[[Array], Array]:
    types = {"f": f"float{bits}", "i": f"int{bits}", "c": f"complex{2 * bits}"}
    return lambda x: x.astype(types.get(x.dtype.kind, x.dtype))


def _called(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    leaves, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, args))
    shapes = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves])
    with jax.enable_x64():
        traced, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    program = _Program(core.jaxpr_as_fun(traced), traced.out_avals)
    return jax.tree.unflatten(jax.tree.structure(results), _call.bind(*leaves, program=program))


@_call.def_impl
def _run(*args: Array, program: _Program) -> list[Array]:
    with jax.enable_x64():
        return program.run(*args)


def _lowered(context: Any, *args: Any, program: _Program) -> Any:
    with jax.enable_x64():
        return mlir.lower_fun(program.run)(context, *args)


def _batched(args: Sequence[Array], axes: Sequence[Any], *, program: _Program) -> tuple:
    """A result that the whole batch shares stays single, as the constants among the residuals must."""
    varies = [False] * len(program.results)
    look = jax.custom_batching.custom_vmap(lambda results: ())

    @look.def_vmap
    def _(_size: int, batched: list, results: list) -> tuple:
        varies[:] = batched[0]
        return (), ()

    def parted(*args: Array) -> tuple:
        look(results := program.run(*args))
        return eqx.partition(results, varies)

    results = eqx.combine(*_called(jax.vmap(parted, tuple(axes), (0, None)), *args))
    return results, [0 if x else None for x in varies]


def _of_some(program: _Program, fixed: list[Any], wanted: list[bool]) -> Callable[[list], list]:
    """The `wanted` results, as a function of the arguments that are None in `fixed`."""
    return lambda others: eqx.filter(program.run(*eqx.combine(fixed, others)), wanted)


def _differentiated(args: Sequence[Array], tangents: Sequence[Any], *, program: _Program) -> tuple:
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    inexact = [bool(jnp.issubdtype(result.dtype, jnp.inexact)) for result in program.results]
    kept: list[Any] = []

    def forwards(varied: list, fixed: list) -> tuple:
        run = _of_some(program, fixed, [True] * len(inexact))
        some, linear, others = jax.linearize(lambda x: eqx.partition(run(x), inexact), varied, has_aux=True)
        residuals, tree = jax.tree.flatten(linear)
        residuals = [jnp.asarray(x) for x in residuals]
        kept[:] = tree, [x.dtype for x in residuals]
        return eqx.combine(some, others), [_as_words(x) for x in residuals]

    def linear(words: list, tangents: list) -> list:
        return kept[0].unflatten(map(_from_words, words, kept[1]))(tangents)

    results, words = _called(forwards, *eqx.partition(list(args), moving))
    changes = _called(linear, words, [None if isinstance(t, ad.Zero) else t for t in tangents])
    zeros = [ad.Zero(result.to_tangent_aval()) for result in program.results]
    return results, [zero if change is None else change for change, zero in zip(changes, zeros, strict=True)]


def _transposed(cotangents: Sequence[Any], *args: Any, program: _Program) -> list:
    given = [None if isinstance(cotangent, ad.Zero) else cotangent for cotangent in cotangents]
    fixed = [None if ad.is_undefined_primal(x) else x for x in args]
    linear = [x.aval if ad.is_undefined_primal(x) else None for x in args]
    shapes = jax.tree.map(lambda aval: jax.ShapeDtypeStruct(aval.shape, aval.dtype), linear)

    def backwards(fixed: list, given: list) -> list:
        run = _of_some(program, fixed, [x is not None for x in given])
        return jax.linear_transpose(run, shapes)(given)[0]

    return _called(backwards, fixed, given)


@jax.custom_jvp
def _as_words(x: Array) -> Array:
    if x.dtype == np.complex128:
        x = jnp.stack([x.real, x.imag])
    return jax.lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x


@_as_words.defjvp
def _(*_: Any) -> Any:
    raise ValueError("second derivatives of a netlist need JAX's double precision: use jax.enable_x64()")


def _from_words(words: Array, dtype: Any) -> Array:
    if dtype == np.complex128:
        return jax.lax.complex(*_from_words(words, np.dtype(float)))
    return jax.lax.bitcast_convert_type(words, dtype) if dtype.itemsize == 8 else words


mlir.register_lowering(_call, _lowered)
batching.primitive_batchers[_call] = _batched
ad.primitive_jvps[_call] = _differentiated
ad.primitive_transposes[_call] = _transposed
