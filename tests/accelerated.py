"""Taking the paths that are meant for an accelerator, and counting where its host would wait."""

import contextlib
from unittest import mock

import jax
import jax.extend
import numpy as np
import pytest

from jaxneuro import restarts


@contextlib.contextmanager
def as_on_an_accelerator():
    """Naming the default device has JAX trace again what it has already compiled for the CPU."""
    with (
        mock.patch.object(restarts.Device, "present", lambda: restarts.Device("gpu", 16e9)),
        jax.default_device(jax.devices()[0]),
    ):
        yield


def waits(program):
    """The conditionals that a jaxpr runs, and its loops whose count is data, each for one trip."""
    count = 0
    for equation in getattr(program, "jaxpr", program).eqns:
        inner = max(map(waits, jax.extend.core.jaxprs_in_params(equation.params)), default=0)
        chosen_when_compiled = equation.params.get("branches_platforms")
        count += equation.params.get("length", 1) * inner
        count += equation.primitive.name in ("cond", "while") and not chosen_when_compiled
    return count


def planned(call):
    """The chunk of a driver's search, and the waits in a step of its kernel. Nothing is compiled."""
    ending = mock.patch.object(restarts.Limits, "search", autospec=True, side_effect=InterruptedError)
    with ending as search, pytest.raises(InterruptedError):
        call()
    (limits, key, kernel, problem), initial = search.call_args.args, search.call_args.kwargs["initial"]
    start = [] if initial is None else [jax.tree.map(lambda rows: rows[0], initial)]

    def step(state, k):
        return kernel.step(key, state, k, restarts.Span(k, k + 1, k + 1, np.float32(1)), problem)

    state = jax.eval_shape(lambda: kernel.init(key, problem, *start))
    return limits.chunk, waits(jax.make_jaxpr(step)(state, np.int32(0)))
