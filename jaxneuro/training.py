"""The one training loop: any loss, any parameter pytree, any optax optimiser, compiled whole."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, jit, require
from jaxneuro._epochs import in_any_run

__all__ = ["Options", "Result", "State", "minimize", "minimize_stochastic", "start"]

_NUMBERS = ("weight_decay", "patience", "target", "growth")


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

    @property
    def ended(self) -> Bool[Array, ""]:
        return self.stopped | self.diverged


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
    unchecked = isinstance(given.get("growth"), float) and given["growth"] == math.inf
    given |= {name: as_float(given[name]) for name in _NUMBERS if name in given}
    if unchecked:
        given["growth"] = None
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(data)]
    if data is not None and not (len({shape[:1] for shape in shapes}) == 1 and shapes[0] and shapes[0][0]):
        raise ValueError(f"the arrays of data must share a first axis that is not empty, got shapes {shapes}")
    if data is None and "batch_size" in given:
        raise ValueError("batch_size needs data to take the batches from")
    size, record = int(given.pop("batch_size", 0)), given.pop("record", None)
    state = params if isinstance(params, State) else start(params, optimizer)
    return _run(Loop(key, loss, optimizer, data, size, args, **given), state, int(epochs), record)


@eqx.filter_jit
def _start(trained: PyTree, optimizer: optax.GradientTransformation) -> State:
    unknown, no = jnp.array(jnp.inf, float), jnp.array(False)
    state = State(
        trained, optimizer.init(trained), jnp.int32(0), unknown, trained, unknown, jnp.int32(0), no, no
    )
    # Weakly typed leaves would make a continued run compile again.
    return jax.tree.map(lambda x: x.astype(x.dtype) if getattr(x, "weak_type", False) else x, state)


def _choose(flag: Array, yes: PyTree, no: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), yes, no)


def _rows(data: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda column: column[index], data)


class Loop(NamedTuple):
    """The parts of the loop, for `minimize` and for drivers that take its steps a span at a time.

    The fields are as in `minimize_stochastic` and `Options`. Its states hold only the trained leaves.
    """

    key: PRNGKeyArray | None
    loss: Callable[..., Array]
    optimizer: optax.GradientTransformation
    data: PyTree
    batch_size: int
    """0 for all the rows."""
    args: tuple = ()
    fixed: PyTree = None
    """The leaves that are not trained."""
    weight_decay: Any = None
    validation: Callable[[PyTree], Array] | None = None
    patience: Any = None
    target: Any = None
    growth: Any = 10.0
    project: Callable[[PyTree], PyTree] | None = None

    @property
    def rows(self) -> int:
        return 1 if self.data is None else len(jax.tree.leaves(self.data)[0])

    @property
    def steps(self) -> int:
        """In an epoch."""
        return math.ceil(self.rows / (self.batch_size or self.rows))

    @property
    def _keeps_best(self) -> bool:
        return self.validation is not None or self.patience is not None

    def whole(self, params: PyTree) -> PyTree:
        """The trained leaves together with the others."""
        return params if self.fixed is None else eqx.combine(params, self.fixed)

    def _keys(self, epoch: Any) -> Any:
        """One key for each step of an epoch, then one for its shuffle."""
        return (
            None
            if self.key is None
            else jax.random.split(jax.random.fold_in(self.key, epoch), self.steps + 1)
        )

    def _objective(self, params: PyTree, key: Any, batch: PyTree) -> Array:
        leading = [key] * (key is not None) + [self.whole(params)] + [batch] * (self.data is not None)
        value = self.loss(*leading, *self.args)
        if self.weight_decay is not None:
            value += (self.weight_decay * optax.tree.norm(params, squared=True)).astype(value.dtype)
        return value

    def evaluate(self, params: PyTree) -> Array:
        """The loss on all the data, a batch at a time."""
        keys, size, objective = self._keys(0), self.batch_size, functools.partial(self._objective, params)
        if self.steps == 1:
            return objective(_rows(keys, 0), self.data).astype(float)
        whole, left = divmod(self.rows, size)
        batches = jax.tree.map(lambda x: x[: whole * size].reshape(whole, size, *x.shape[1:]), self.data)
        values = jax.lax.map(lambda each: objective(*each), (_rows(keys, slice(whole)), batches))
        rest = left and objective(_rows(keys, whole), _rows(self.data, slice(whole * size, None)))
        return (values.sum() * (size / self.rows) + rest * (left / self.rows)).astype(float)

    def batches(self, epoch: Any) -> tuple[Any, Int[Array, "steps size"] | None]:
        """The key and the rows of each step of an epoch; None for no key, and for all the rows."""
        keys, rows = self._keys(epoch), self.rows
        if self.steps == 1:
            return _rows(keys, slice(1)), None
        order = jnp.arange(self.steps * self.batch_size)
        if keys is None:  # each epoch takes up where the last left off
            order = (order + (epoch * (len(order) - rows)) % rows) % rows
        else:
            order = jax.random.permutation(keys[-1], rows)[order % rows]
        return _rows(keys, slice(self.steps)), order.reshape(self.steps, -1)

    def step(self, carry: tuple, batch: tuple) -> tuple[tuple, Array]:
        """Update the parameters and the optimiser's state on one of `batches`, and give the loss before."""
        (params, inner), (key, rows) = carry, batch
        data = self.data if rows is None else _rows(self.data, rows)
        value, grad = jax.value_and_grad(self._objective)(params, key, data)
        changes, inner = optax.with_extra_args_support(self.optimizer).update(
            grad, inner, params, value=value, grad=grad, value_fn=lambda p: self._objective(p, key, data)
        )
        params = optax.apply_updates(params, changes)
        if self.project is not None:
            params = eqx.filter(self.project(self.whole(params)), eqx.is_inexact_array)
        return optax.tree.cast_like((params, inner), carry), value.astype(float)

    def close(self, state: State, params: PyTree, value: Array) -> tuple[State, tuple[Array, Array]]:
        """End an epoch that led to `params` with a mean loss of `value`; also give its loss and its score."""
        measured = params if self.steps > 1 else state.params  # the parameters that `value` speaks for
        old = state._replace(optimizer=None)
        new = old._replace(params=params, epoch=old.epoch + 1, diverged=~jnp.isfinite(value))
        if self.target is not None:
            reached = value <= self.target
            new = new._replace(params=_choose(reached, measured, params), stopped=reached)
        score = value if self.validation is None else self.validation(self.whole(new.params)).astype(float)
        if self._keeps_best:
            best, best_score, best_epoch = _choose(
                score < old.best_score,
                (measured if self.validation is None else new.params, score, new.epoch),
                (old.best, old.best_score, old.best_epoch),
            )
            new = new._replace(best=best, best_score=best_score, best_epoch=best_epoch)
        if self.patience is not None:
            new = new._replace(stopped=new.stopped | (new.epoch - new.best_epoch >= self.patience))
        # Under vmap a run that has ended still comes here. It has no more use for its optimiser's state.
        new, history = _choose(old.ended, (old, (jnp.nan, jnp.nan)), (new, (value, score)))
        return new._replace(optimizer=state.optimizer), history

    def result(self, state: State, losses: Array, scores: Array) -> Result:
        """The outcome of a run whose latest epochs had these losses and scores."""
        params = state.best if self._keeps_best else state.params
        loss = self.evaluate(params)
        finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in (loss, *jax.tree.leaves(params))]).all()
        diverged = state.diverged | ~finite
        if self._keeps_best:
            diverged |= ~jnp.isfinite(state.best_score)
        if self.growth is not None:
            latest = losses[jnp.maximum(jnp.sum(~jnp.isnan(losses)) - 1, 0)]
            end = (
                jnp.fmax(loss, latest) if self._keeps_best else loss
            )  # the best may date from before a blow-up
            diverged |= self._blew_up(
                *jax.lax.stop_gradient((params, state.first_loss, jnp.nanmax(losses), end))
            )
        return Result(
            params=self.whole(jax.tree.map(lambda leaf: jnp.where(diverged, jnp.nan, leaf), params)),
            loss=jnp.where(diverged, jnp.inf, loss),
            diverged=diverged,
            stopped=state.stopped & ~diverged,
            epochs=state.epoch,
            losses=losses,
            validation_losses=None if self.validation is None else scores,
            records=None,
            state=state._replace(params=self.whole(state.params)),
        )

    def _blew_up(self, params: PyTree, first: Array, peak: Array, end: Array) -> Array:
        """Whether a finite loss has run away; `Options.growth` gives the rule.

        The first loss alone is no measure. Trained parameters have next to none, and a fresh optimiser's
        first steps multiply it by thousands. Where zero is itself the minimum, only recovery can tell.
        """

        def untrained() -> Array:
            return jax.lax.stop_gradient(self.evaluate(optax.tree.zeros_like(params)))

        risen = (end - first > self.growth * jnp.abs(first)) & (end >= jnp.minimum(peak / self.growth, 1))
        plain = jax.lax.cond(in_any_run(risen), untrained, lambda: first)
        scale = jnp.maximum(jnp.abs(first), jnp.where(jnp.isfinite(plain), jnp.abs(plain), 0))
        return risen & (scale != 0) & (end - first > self.growth * scale)


@jit
def _run(loop: Loop, state: State, epochs: int, record: Callable[[PyTree], PyTree] | None) -> Result:
    trained, fixed = eqx.partition(state.params, eqx.is_inexact_array)
    loop, before, nan = loop._replace(fixed=fixed), state._replace(params=trained), jnp.array(jnp.nan, float)

    def advance(state: State) -> tuple[State, tuple[Array, Array]]:
        carry, batches = (state.params, state.optimizer), loop.batches(state.epoch)
        if loop.steps == 1:
            (params, inner), values = loop.step(carry, _rows(batches, 0))
        else:
            (params, inner), values = jax.lax.scan(lambda *each: loop.step(*each), carry, batches)
        return loop.close(state._replace(optimizer=inner), params, values.mean())

    def epoch(state: State, _: None) -> tuple[State, tuple]:
        state, history = jax.lax.cond(
            in_any_run(~state.ended), advance, lambda state: (state, (nan, nan)), state
        )
        return state, (*history, record and record(loop.whole(state.params)))

    state, (losses, scores, records) = jax.lax.scan(epoch, before, length=epochs)
    first = losses[0] if loop.steps == 1 else loop.evaluate(before.params)
    state = state._replace(first_loss=jnp.where(before.epoch == 0, first, before.first_loss))
    return loop.result(state, losses, scores)._replace(records=records)
