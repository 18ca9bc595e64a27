"""One restart of `fit`, as an algorithm for the search driver. A step is one batch."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro import training
from jaxneuro._epochs import through_epochs
from jaxneuro._fitting._schedule import Schedule
from jaxneuro._fitting._task import Batch, Patterns
from jaxneuro.restarts import Algorithm, Reading, Span

Loss = Callable[[Any, Batch], Array]

_JUDGED = 2**22  # rows × neurons on which a restart's loss is taken, so that a stop need not wait for all


class Plan(NamedTuple):
    """What the restarts share. Its functions are pytrees, so that their numbers are data."""

    patterns: Patterns
    schedule: Schedule
    start: PyTree
    """A network, or None for `new(key)`."""
    new: Callable[[PRNGKeyArray], PyTree]
    loss: Loss
    optimizer: Callable[[Callable[[Array], Any]], optax.GradientTransformation]
    """It is given a schedule that falls from 1 to 0 over the run."""
    project: Callable[[PyTree], PyTree] | None = None
    step_loss: Callable[[PRNGKeyArray, Array, PyTree, Batch], Array] | None = None
    """What the steps descend, if not the `loss` that judges the result. It is also given the restart's key
    and the step's number."""


class Variant(NamedTuple):
    """What differs between restarts, besides their keys."""

    weight_decay: Any
    handicap: Any
    """The factor on its score when restarts are compared."""


class _Run(NamedTuple):
    variant: Variant
    state: training.State
    """Its parameters are those at the end of the last epoch."""
    params: PyTree
    batches: Int[Array, "steps size"] | None
    """The rows of this epoch's steps."""
    total: Float[Array, ""]
    """The sum of this epoch's losses so far."""
    curves: Float[Array, "epochs 2"]
    """Each epoch's loss and score."""


def _loop(plan: Plan, variant: Variant, span: Span | None = None) -> training.Loop:
    def falling(step: Array) -> Any:
        return 1.0 if span is None else 1 - span.progress(step) + span.rate

    held = plan.patterns.held
    return training.Loop(
        None,
        plan.loss,
        plan.optimizer(falling),
        plan.patterns.training,
        plan.schedule.batch_size,
        weight_decay=variant.weight_decay,
        validation=None if held is None else eqx.Partial(plan.loss, batch=held),
        patience=plan.schedule.patience,
        project=plan.project,
    )


def _init(key: PRNGKeyArray, plan: Plan, variant: Variant) -> _Run:
    params, loop = plan.start or plan.new(key), _loop(plan, variant)
    batches = None if loop.steps == 1 else jnp.zeros((loop.steps, loop.batch_size), int)
    curves = jnp.full((plan.schedule.epochs, 2), jnp.nan, float)
    return _Run(variant, training.start(params, loop.optimizer), params, batches, jnp.zeros(()), curves)


def _advance(key: PRNGKeyArray, run: _Run, span: Span, plan: Plan) -> _Run:
    loop = _loop(plan, run.variant, span)

    def begin(epoch: Array, run: _Run) -> _Run:
        batches = loop._replace(key=key).batches(epoch)
        return run._replace(params=run.state.params, batches=batches, total=jnp.zeros(()))

    def step(epoch: Array, index: Array, run: _Run) -> _Run:
        number, rows = epoch * loop.steps + index, None if run.batches is None else run.batches[index]
        descended = plan.loss if plan.step_loss is None else functools.partial(plan.step_loss, key, number)
        (params, inner), loss = loop._replace(loss=descended).step(
            (run.params, run.state.optimizer), None, rows
        )
        state = run.state._replace(optimizer=inner, first_loss=jnp.where(number, run.state.first_loss, loss))
        return run._replace(state=state, params=params, total=run.total + loss)

    def end(epoch: Array, steps: Array, run: _Run) -> _Run:
        state, history = loop.close(run.state, run.params, run.total / steps)
        return run._replace(state=state, curves=run.curves.at[epoch].set(jnp.stack(history)))

    return through_epochs(
        span.start, span.stop, loop.steps, run, begin, step, end, final=span.stop > span.end, ended=_ended
    )


def _ended(run: _Run, _: Plan | None = None) -> Array:
    return run.state.ended


def _read(run: _Run, plan: Plan) -> Reading:
    """A restart's score is its best validation loss, or else its loss on an even sample of the rows."""
    loop, (x, y) = _loop(plan, run.variant), plan.patterns.training
    network, score = loop.kept(run.state), run.state.best_score
    if plan.patterns.held is None:
        stride = math.ceil(len(x) * max(network.sizes) / _JUDGED)
        score = loop._replace(data=(x[::stride], y[::stride]), batch_size=0).evaluate(network)
    diverged = loop.diverged(run.state, run.curves[:, 0], score, plan.patterns.untrained_loss)
    score = jnp.where(diverged, jnp.inf, score)
    return Reading(score * run.variant.handicap, (network, run.state.epoch, run.curves), score)


TRAINING = Algorithm(_init, _advance, _read, _ended)
"""It needs one settling step, which ends the epoch that a stop or a deadline has cut short."""
