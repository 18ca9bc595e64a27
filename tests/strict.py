"""The strict settings under which kernels are traced, and their export for accelerators."""

import contextlib
import functools
import inspect
import sys

import beartype
import jax
import jaxtyping
import pytest

SEES_LEAKS = jax.__version_info__ < (0, 11)  # from there on, any plain diffeqsolve counts as a leak
_CHECKER = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))


@functools.cache
def _checked(function):
    return jaxtyping.jaxtyped(function, typechecker=_CHECKER)


def _states_a_shape(value):
    return (
        inspect.isfunction(value)
        and value.__module__.startswith("jaxneuro")
        and "jaxtyping." in repr(value.__annotations__)
    )


@contextlib.contextmanager
def _checking_shapes():
    """Check the calls of every imported function or method that annotates a shape.

    jaxtyping's import hook would stay on for all tests, and they pass wrong shapes on purpose.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith("jaxneuro")]
    classes = {
        value
        for module in modules
        for value in vars(module).values()
        if inspect.isclass(value) and value.__module__.startswith("jaxneuro")
    }
    with pytest.MonkeyPatch.context() as patch:
        for owner in *modules, *classes:
            for name, value in list(vars(owner).items()):
                if _states_a_shape(value) and name != "__init__":
                    patch.setattr(owner, name, _checked(value))
        yield


def exported(function, *args):
    """The compiled `function` and its text, once it is traced strictly and exported for accelerators."""
    compiled = jax.jit(function)
    with jax.numpy_rank_promotion("raise"), jax.check_tracer_leaks(SEES_LEAKS), _checking_shapes():
        traced = compiled.trace(*args)
        text = jax.export.export(compiled, platforms=("cuda", "tpu"))(*args).mlir_module()
    return traced.lower().compile(), text
