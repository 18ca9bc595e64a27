"""The one training loop: any loss, any parameter pytree, any optax optimiser, compiled whole."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, is_traced, jit, require

__all__ = ["Options", "Result", "State", "minimize", "minimize_stochastic", "start"]

_GROWTH = 10.0


class Options(TypedDict, total=False):
    """The keyword options of `minimize`, and of the functions that train through it."""

    batch_size: int | None
    """Rows of `data` in each step: 1 trains per pattern, and None (the default) on all at once."""
    weight_decay: Any
    """λ in loss + λ Σ w², summed over every trained leaf. The reported losses include it."""
    validation: Callable[[PyTree], Array] | None
    """Scores the parameters after each epoch; those with the lowest score are returned."""
    patience: int | None
    """Stop after this many epochs with no new lowest score, or without `validation` no new lowest loss,
    and return the best parameters."""
    target: Any
    """Stop once an epoch's loss is this low."""
    growth: float
    """A run has diverged if its loss rises by more than this many times an untrained model's: the larger of
    the first loss and that of zero parameters. One that has come back down by this factor, to below 1, has
    not. The default is 10; `math.inf` leaves only overflow and NaN."""
    project: Callable[[PyTree], PyTree] | None
    """Applied to the parameters after each step, to keep a constraint."""
    record: Callable[[PyTree], PyTree] | None
    """Applied to the parameters after each epoch; the values are stacked in `Result.records`."""


class State(NamedTuple):
    """All that the loop carries. Pass it in place of the parameters to continue a run."""

    params: PyTree
    optimizer: optax.OptState
    epoch: Int[Array, ""]
    first_loss: Float[Array, ""]
    best: PyTree
    best_score: Float[Array, ""]
    best_epoch: Int[Array, ""]
    stopped: Bool[Array, ""]
    diverged: Bool[Array, ""]


class Result(NamedTuple):
    """The outcome of training. The histories have an entry an epoch, which is NaN once the run has ended."""

    params: PyTree
    """The trained parameters; NaN if the run diverged, so that they cannot pass for a model."""
    loss: Float[Array, ""]
    """Their loss on all the data; infinite if the run diverged, so that `argmin` ranks a batch of runs."""
    diverged: Bool[Array, ""]
    stopped: Bool[Array, ""]
    """Whether `target` or `patience` ended the run."""
    epochs: Int[Array, ""]
    """The epochs run so far."""
    losses: Float[Array, " epochs"]
    """The mean of the losses met in each epoch, each taken before its step."""
    validation_losses: Float[Array, " epochs"] | None
    records: PyTree
    state: State


def start(params: PyTree, optimizer: optax.GradientTransformation) -> State:
    """The state before the first epoch. Float leaves are trained; any others are left as they are."""
    params = jax.tree.map(lambda leaf: as_float(leaf) if isinstance(leaf, float) else leaf, params)
    trained, fixed = eqx.partition(params, eqx.is_inexact_array)
    if not jax.tree.leaves(trained):
        raise ValueError("there is nothing to train: the parameters hold no floating-point arrays")
    state = _start(trained, optimizer)
    return state._replace(params=eqx.combine(state.params, fixed))


def minimize(
    loss: Callable[..., Array],
    params: PyTree | State,
    optimizer: optax.GradientTransformation,
    *args: Any,
    epochs: int,
    data: PyTree = None,
    **options: Unpack[Options],
) -> Result:
    """Minimise `loss(params, *args)`, or with `data`, `loss(params, batch, *args)`.

    `data` is a pytree of arrays whose axis 0 counts rows. An epoch is one step, or with `batch_size` as
    many steps as cover the rows. Batches are taken in order and wrap round, so that all are of one size.
    `Options` lists the other keywords.

    This is a kernel: it works under `jit` and `vmap`, over the optimiser's settings too, and under `grad`
    unless the optimiser has a line search. It compiles once for each `loss` and `optimizer` object, so
    pass what changes between calls through `args` and `data`.

    Examples:
        >>> result = minimize(lambda w, goal: (w - goal) ** 2, 0.0, optax.sgd(0.25), 3.0, epochs=30)
        >>> round(float(result.params), 4), bool(result.diverged)
        (3.0, False)
    """
    return _minimize(None, loss, params, optimizer, args, epochs, data, options)


def minimize_stochastic(
    key: PRNGKeyArray,
    loss: Callable[..., Array],
    params: PyTree | State,
    optimizer: optax.GradientTransformation,
    *args: Any,
    epochs: int,
    data: PyTree = None,
    **options: Unpack[Options],
) -> Result:
    """As `minimize`, but the rows are shuffled every epoch and the loss takes a fresh key at every step.

    The loss is `loss(key, params, *args)`, or with `data`, `loss(key, params, batch, *args)`. A line search
    sees one key throughout its step. `Result.loss` is taken with the first epoch's keys.
    """
    return _minimize(key, loss, params, optimizer, args, epochs, data, options)


def _minimize(
    key: PRNGKeyArray | None,
    loss: Callable[..., Array],
    params: PyTree | State,
    optimizer: optax.GradientTransformation,
    args: tuple,
    epochs: int,
    data: PyTree,
    options: Options,
) -> Result:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unknown option {unknown[0]!r}; choose from {', '.join(Options.__annotations__)}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, count in {"epochs": epochs, "batch_size": given.get("batch_size", 1)}.items():
        if operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")
    require(given.get("patience"), lambda patience: patience >= 1, "patience must be at least 1")
    require(given.get("weight_decay"), lambda decay: decay >= 0, "weight_decay must not be negative")
    given = {"growth": _GROWTH} | given
    if not is_traced(given["growth"]) and given["growth"] == math.inf:
        del given["growth"]
    numbers = given.keys() & {"weight_decay", "patience", "target", "growth"}
    given |= {name: as_float(given[name]) for name in numbers}
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(data)]
    if data is not None and not (len({shape[:1] for shape in shapes}) == 1 and shapes[0] and shapes[0][0]):
        raise ValueError(f"the arrays of data must share a first axis that is not empty, got shapes {shapes}")
    if data is None and "batch_size" in given:
        raise ValueError("batch_size needs data to take the batches from")
    size = int(given.pop("batch_size", 0))
    size = size if size and size < shapes[0][0] else 0
    state = params if isinstance(params, State) else start(params, optimizer)
    return _run(key, loss, state, optimizer, args, int(epochs), data, size, **given)


@eqx.filter_jit
def _start(trained: PyTree, optimizer: optax.GradientTransformation) -> State:
    unknown, no = jnp.array(jnp.inf, float), jnp.array(False)
    state = State(
        trained, optimizer.init(trained), jnp.int32(0), unknown, trained, unknown, jnp.int32(0), no, no
    )
    # Weakly typed leaves would make a continued run compile again.
    return jax.tree.map(lambda x: x.astype(x.dtype) if getattr(x, "weak_type", False) else x, state)


@jax.custom_batching.custom_vmap
def _in_any_run(flag: Array) -> Array:
    """`flag`; under `vmap`, whether it holds anywhere, so that `cond` still skips work and shares data."""
    return flag


@_in_any_run.def_vmap
def _(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return _in_any_run(flags.any()), False


def _choose(flag: Array, yes: PyTree, no: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), yes, no)


def _rows(data: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda column: column[index], data)


def _blew_up(first: Array, peak: Array, end: Array, growth: Array, untrained: Callable[[], Array]) -> Array:
    """Whether a finite loss has run away; `Options.growth` gives the rule.

    The first loss alone is no measure. Trained parameters have next to none, and a fresh optimiser's first
    steps multiply it by thousands. Where zero is itself the minimum, only their recovery tells them apart.
    """
    first, peak, end = jax.lax.stop_gradient((first, peak, end))
    risen = (end - first > growth * jnp.abs(first)) & (end >= jnp.minimum(peak / growth, 1))
    plain = jax.lax.cond(_in_any_run(risen), lambda: jax.lax.stop_gradient(untrained()), lambda: first)
    scale = jnp.maximum(jnp.abs(first), jnp.where(jnp.isfinite(plain), jnp.abs(plain), 0))
    return risen & (scale != 0) & (end - first > growth * scale)


@jit
def _run(
    key: PRNGKeyArray | None,
    loss: Callable[..., Array],
    state: State,
    optimizer: optax.GradientTransformation,
    args: tuple,
    epochs: int,
    data: PyTree,
    size: int,
    *,
    weight_decay: Array | None = None,
    validation: Callable[[PyTree], Array] | None = None,
    patience: Array | None = None,
    target: Array | None = None,
    growth: Array | None = None,
    project: Callable[[PyTree], PyTree] | None = None,
    record: Callable[[PyTree], PyTree] | None = None,
) -> Result:
    """The loop itself. A `size` of 0 means one step an epoch, on all the data."""
    trained, fixed = eqx.partition(state.params, eqx.is_inexact_array)
    state = state._replace(params=trained)
    update = optax.with_extra_args_support(optimizer).update
    rows = len(jax.tree.leaves(data)[0]) if size else 1
    steps = math.ceil(rows / size) if size else 1
    keeps_best = validation is not None or patience is not None
    nan = jnp.array(jnp.nan, float)

    def keys(epoch: Any) -> Any:
        """One key for each step of an epoch, then one for its shuffle."""
        return None if key is None else jax.random.split(jax.random.fold_in(key, epoch), steps + 1)

    def objective(params: PyTree, key: Any, batch: PyTree) -> Array:
        leading = [key] * (key is not None) + [eqx.combine(params, fixed)] + [batch] * (data is not None)
        value = loss(*leading, *args)
        if weight_decay is not None:
            value += (weight_decay * optax.tree.norm(params, squared=True)).astype(value.dtype)
        return value

    def evaluate(params: PyTree) -> Array:
        """The loss on all the data, a batch at a time."""
        first = keys(0)
        if not size:
            return objective(params, _rows(first, 0), data).astype(float)
        whole, left = divmod(rows, size)
        batches = jax.tree.map(lambda x: x[: whole * size].reshape(whole, size, *x.shape[1:]), data)
        values = jax.lax.map(lambda each: objective(params, *each), (_rows(first, slice(whole)), batches))
        rest = left and objective(params, _rows(first, whole), _rows(data, slice(whole * size, None)))
        return (values.sum() * (size / rows) + rest * (left / rows)).astype(float)

    def step(carry: tuple, key: Any, batch: PyTree) -> tuple[tuple, Array]:
        params, inner = carry
        value, grad = jax.value_and_grad(objective)(params, key, batch)
        changes, inner = update(
            grad, inner, params, value=value, grad=grad, value_fn=lambda p: objective(p, key, batch)
        )
        params = optax.apply_updates(params, changes)
        if project is not None:
            params = eqx.filter(project(eqx.combine(params, fixed)), eqx.is_inexact_array)
        return optax.tree.cast_like((params, inner), carry), value.astype(float)

    def sweep(state: State) -> tuple[tuple, Array]:
        carry, own = (state.params, state.optimizer), keys(state.epoch)
        if not size:
            return step(carry, _rows(own, 0), data)
        order = jnp.arange(steps * size)
        if key is None:  # each epoch takes up where the last left off
            order = (order + (state.epoch * (steps * size - rows)) % rows) % rows
        else:
            order = jax.random.permutation(own[-1], rows)[order % rows]
        carry, values = jax.lax.scan(
            lambda carry, each: step(carry, each[0], _rows(data, each[1])),
            carry,
            (_rows(own, slice(steps)), order.reshape(steps, size)),
        )
        return carry, values.mean()

    def advance(state: State) -> tuple[State, tuple[Array, Array]]:
        (params, inner), value = sweep(state)
        measured = params if size else state.params  # the parameters that `value` speaks for
        new = state._replace(params=params, optimizer=inner, epoch=state.epoch + 1)
        if target is not None:
            new = new._replace(params=_choose(value <= target, measured, params), stopped=value <= target)
        score = value if validation is None else validation(eqx.combine(new.params, fixed)).astype(float)
        if keeps_best:
            best, best_score, best_epoch = _choose(
                score < state.best_score,
                (measured if validation is None else new.params, score, new.epoch),
                (state.best, state.best_score, state.best_epoch),
            )
            new = new._replace(best=best, best_score=best_score, best_epoch=best_epoch)
        if patience is not None:
            new = new._replace(stopped=new.stopped | (new.epoch - new.best_epoch >= patience))
        new = new._replace(diverged=~jnp.isfinite(value))
        # Under vmap a run that has ended still comes here. It has no more use for its optimiser's state.
        ended = state._replace(optimizer=None), (nan, nan)
        new, history = _choose(
            state.stopped | state.diverged, ended, (new._replace(optimizer=None), (value, score))
        )
        return new._replace(optimizer=inner), history

    def epoch(state: State, _: None) -> tuple[State, tuple]:
        running = _in_any_run(~(state.stopped | state.diverged))
        state, history = jax.lax.cond(running, advance, lambda state: (state, (nan, nan)), state)
        return state, (*history, record and record(eqx.combine(state.params, fixed)))

    before = state
    state, (losses, scores, records) = jax.lax.scan(epoch, state, length=epochs)
    first = jnp.where(before.epoch == 0, evaluate(before.params) if size else losses[0], before.first_loss)
    params = state.best if keeps_best else state.params
    last = evaluate(params)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in (last, *jax.tree.leaves(params))]).all()
    diverged = state.diverged | ~finite
    if keeps_best:
        diverged |= ~jnp.isfinite(state.best_score)
    if growth is not None:
        ran = jnp.maximum(state.epoch - before.epoch - 1, 0)  # the best may date from before a blow-up
        end = jnp.fmax(last, losses[ran]) if keeps_best else last
        diverged |= _blew_up(
            first, jnp.nanmax(losses), end, growth, lambda: evaluate(optax.tree.zeros_like(params))
        )
    return Result(
        params=eqx.combine(jax.tree.map(lambda leaf: jnp.where(diverged, jnp.nan, leaf), params), fixed),
        loss=jnp.where(diverged, jnp.inf, last),
        diverged=diverged,
        stopped=state.stopped & ~diverged,
        epochs=state.epoch,
        losses=losses,
        validation_losses=None if validation is None else scores,
        records=records,
        state=state._replace(params=eqx.combine(state.params, fixed), first_loss=first),
    )
