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
from jaxneuro._devices import on_cpu
from jaxneuro._random import shuffled
from jaxneuro._xla import in_any_run
from jaxneuro.restarts import Kernel, Reading, Span

__all__ = ["Options", "Result", "State", "minimize", "minimize_stochastic", "start"]

_GROWTH = 10.0
_UNWATCHED = 32  # batches that an accelerator may take before its host asks whether the runs have ended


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
    the first loss and that of zero parameters. Where the latter is zero, one whose loss has come back down
    by this factor, with all parameters below 1, has not. The default is 10; `math.inf` leaves only
    overflow and NaN."""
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
    given = _checked_options(options)
    record = given.pop("record", None)
    _check_data(data, given.get("batch_size"))
    state = params if isinstance(params, State) else start(params, optimizer)
    return _run(Loop(key, loss, optimizer, data, args, **given), state, _count(epochs, "epochs"), record)


def _count(value: Any, name: str) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")
    return int(value)


def _checked_options(options: Options) -> dict[str, Any]:
    """The options that were given. Their numbers become arrays, so that new ones compile nothing."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unknown option {unknown[0]!r}; choose from {', '.join(Options.__annotations__)}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    require(given.get("patience"), lambda patience: patience >= 1, "patience must be at least 1")
    require(given.get("weight_decay"), lambda decay: decay >= 0, "weight_decay must not be negative")
    for name, value in given.items():
        if name == "batch_size":
            given[name] = _count(value, name)
        elif name == "growth" and isinstance(value, float) and value == math.inf:
            given[name] = None
        elif name in ("weight_decay", "patience", "target", "growth"):
            given[name] = as_float(value)
    return given


def _check_data(data: PyTree, batch_size: int | None) -> None:
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(data)]
    lengths = {shape[0] if shape else 0 for shape in shapes}
    if data is not None and (len(lengths) != 1 or 0 in lengths):
        raise ValueError(f"the arrays of data must share a first axis that is not empty, got shapes {shapes}")
    if data is None and batch_size:
        raise ValueError("batch_size needs data to take the batches from")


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


def _everywhere(test: Callable[[Array], Array], params: PyTree) -> Array:
    return jnp.concatenate([test(leaf).ravel() for leaf in jax.tree.leaves(params)]).all()


def _rows(data: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda column: column[index], data)


class EpochState(NamedTuple):
    """The state of the kernel, which may be within an epoch. It holds only the trained leaves."""

    state: State
    total: Float[Array, ""]
    """The sum of this epoch's losses so far."""
    curves: Float[Array, "epochs 2"]
    """Each epoch's loss and score."""

    @classmethod
    def of(cls, state: State, epochs: int) -> "EpochState":
        return cls(state, jnp.zeros(()), jnp.full((epochs, 2), jnp.nan, float))


class Loop(NamedTuple):
    """What the kernel `EPOCHS` trains, and how. Most fields are as in `minimize_stochastic` and `Options`."""

    key: PRNGKeyArray | None
    """None takes the rows in order, and gives the loss no key."""
    loss: Callable[..., Array]
    optimizer: optax.GradientTransformation
    data: PyTree
    args: tuple = ()
    batch_size: int | None = None
    weight_decay: Any = None
    validation: Callable[[PyTree], Array] | None = None
    patience: Any = None
    target: Any = None
    growth: Any = _GROWTH
    """None for no limit."""
    project: Callable[[PyTree], PyTree] | None = None
    fixed: PyTree = None
    """The leaves that are not trained."""
    block: int | None = None
    """The batches in a step of the kernel; None for a whole epoch."""

    @property
    def rows(self) -> int:
        return 1 if self.data is None else len(jax.tree.leaves(self.data)[0])

    @property
    def batches(self) -> int:
        """In an epoch."""
        return math.ceil(self.rows / (self.batch_size or self.rows))

    @property
    def keeps_best(self) -> bool:
        return self.validation is not None or self.patience is not None

    def whole(self, params: PyTree) -> PyTree:
        """The trained leaves together with the others."""
        return params if self.fixed is None else eqx.combine(params, self.fixed)

    def kept(self, state: State) -> PyTree:
        """The parameters that a run returns."""
        return state.best if self.keeps_best else state.params

    def _keys(self, epoch: Any, numbers: Array) -> Any:
        """One key for each of these batches of an epoch, or None."""
        if self.key is None:
            return None
        return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(self.key, epoch), numbers)

    def _order(self, epoch: Array, numbers: Array) -> Int[Array, "numbers size"] | None:
        """The rows of these batches of an epoch; None if one batch takes them all."""
        if self.batch_size is None or self.batches == 1:
            return None
        places = numbers[:, None] * self.batch_size + jnp.arange(self.batch_size)[None]
        if self.key is not None:
            return shuffled(self.key, epoch, self.rows, places)
        surplus = -self.rows % self.batch_size  # each epoch takes up where the last left off
        return (epoch * surplus % self.rows + places) % self.rows

    def _objective(self, params: PyTree, key: Any, batch: PyTree) -> Array:
        leading = [key] * (key is not None) + [self.whole(params)] + [batch] * (self.data is not None)
        value = self.loss(*leading, *self.args)
        if self.weight_decay is not None:
            value += (self.weight_decay * optax.tree.norm(params, squared=True)).astype(value.dtype)
        return value

    def evaluate(self, params: PyTree) -> Array:
        """The loss on all the data, a batch at a time."""
        keys, size = self._keys(0, jnp.arange(self.batches)), self.batch_size
        if size is None or self.batches == 1:
            return self._objective(params, _rows(keys, 0), self.data).astype(float)

        def share_of(number: Any, rows: int = size) -> Array:
            batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, number * size, rows), self.data)
            return self._objective(params, _rows(keys, number), batch).astype(float) * (rows / self.rows)

        full, left = divmod(self.rows, size)
        return jax.lax.map(share_of, jnp.arange(full)).sum() + (share_of(full, left) if left else 0)

    def descend(self, state: State, numbers: Array) -> tuple[PyTree, optax.OptState, Array]:
        """The parameters and the optimiser's state after these batches, and each one's loss before its step.

        Numbers past the end of the epoch change nothing, and have a loss of 0.
        """

        def update(before: tuple, batch: tuple) -> tuple[tuple, Array]:
            (params, inner), (number, key, rows) = before, batch
            data = self.data if rows is None else _rows(self.data, rows)
            value, grad = jax.value_and_grad(self._objective)(params, key, data)
            changes, inner = optax.with_extra_args_support(self.optimizer).update(
                grad, inner, params, value=value, grad=grad, value_fn=lambda p: self._objective(p, key, data)
            )
            params = optax.apply_updates(params, changes)
            if self.project is not None:
                params = eqx.filter(self.project(self.whole(params)), eqx.is_inexact_array)
            after = optax.tree.cast_like((params, inner), before), value.astype(float)
            return (
                _choose(number < self.batches, after, (before, 0)) if self.batches % len(numbers) else after
            )

        batches = numbers, self._keys(state.epoch, numbers), self._order(state.epoch, numbers)
        (params, inner), losses = jax.lax.scan(update, (state.params, state.optimizer), batches)
        return params, inner, losses

    def close(self, old: State, params: PyTree, loss: Array) -> tuple[State, Float[Array, " 2"]]:
        """End an epoch that led to `params` with this mean `loss`; also give that loss and its score."""
        measured = params if self.batches > 1 else old.params  # the parameters that `loss` speaks for
        new = old._replace(params=params, epoch=old.epoch + 1, diverged=~jnp.isfinite(loss))
        if self.target is not None:
            reached = loss <= self.target
            new = new._replace(params=_choose(reached, measured, params), stopped=reached)
        score = loss if self.validation is None else self.validation(self.whole(new.params)).astype(float)
        if self.keeps_best:
            best, best_score, best_epoch = _choose(
                score < old.best_score,
                (measured if self.validation is None else new.params, score, new.epoch),
                (old.best, old.best_score, old.best_epoch),
            )
            new = new._replace(best=best, best_score=best_score, best_epoch=best_epoch)
        if self.patience is not None:
            new = new._replace(stopped=new.stopped | (new.epoch - new.best_epoch >= self.patience))
        return new, jnp.stack([loss, score])

    def latest(self, run: EpochState, loss: Array) -> Array:
        """`loss`, or the last epoch's if higher: the best parameters may date from before a blow-up."""
        losses = run.curves[:, 0]
        last = losses[jnp.maximum(jnp.sum(~jnp.isnan(losses)) - 1, 0)]
        return jnp.fmax(loss, last) if self.keeps_best else loss

    def diverged(self, run: EpochState, loss: Array, untrained: Array) -> Array:
        """Whether a run has overflowed or run away; `Options.growth` gives the rule.

        `loss` is that of the `kept` parameters, and `untrained` that of zero parameters. The first loss alone
        is no measure: trained parameters have next to none, and a fresh optimiser's first steps multiply it
        by thousands.
        """
        state, losses = run.state, run.curves[:, 0]
        overflowed = state.diverged | ~jnp.isfinite(loss)
        if self.keeps_best:
            overflowed |= ~jnp.isfinite(state.best_score)
        if self.growth is None:
            return overflowed
        first, latest = state.first_loss, self.latest(run, loss)
        scale = jnp.maximum(jnp.abs(first), jnp.where(jnp.isfinite(untrained), jnp.abs(untrained), 0))
        # Where zero is itself the minimum it is no measure: only a recovery tells a kick from a blow-up.
        peak = jnp.where(jnp.isnan(losses), -jnp.inf, losses).max()
        near_zero = _everywhere(lambda leaf: jnp.abs(leaf) < 1, state.params)
        recovering = (untrained == 0) & near_zero & (latest < peak / self.growth)
        return overflowed | ((scale != 0) & (latest - first > self.growth * scale) & ~recovering)


def _loss_if(wanted: Array, loop: Loop, params: PyTree) -> Array:
    """The loss on all the data, or NaN if no run wants it."""
    return jax.lax.cond(in_any_run(wanted), loop.evaluate, lambda _: jnp.array(jnp.nan, float), params)


def _init(_: PRNGKeyArray, loop: Loop, state: State) -> EpochState:
    """An epoch of one batch finds the first parameters' loss by itself."""
    if loop.batches > 1 and loop.growth is not None:
        fresh = state.epoch == 0
        first = jnp.where(fresh, _loss_if(fresh, loop, state.params), state.first_loss)
        state = state._replace(first_loss=first)
    return EpochState.of(state, 0)


def _step(_: PRNGKeyArray, run: EpochState, k: Array, span: Span, loop: Loop) -> EpochState:
    """A block of batches. The epoch ends after its last block, or when the schedule does."""
    block = loop.block or loop.batches
    blocks = math.ceil(loop.batches / block)
    old, taken = run.state._replace(optimizer=None), k % blocks * block
    params, inner, losses = loop.descend(run.state, taken + jnp.arange(block))
    total = jnp.where(taken, run.total, 0) + losses.sum()
    unmeasured = (old.epoch == 0) & (old.first_loss == jnp.inf)
    old = old._replace(first_loss=jnp.where(unmeasured, losses[0], old.first_loss))
    blank = jnp.full(2, jnp.nan, float)

    def close() -> tuple[State, Array]:
        return loop.close(old, params, total / jnp.minimum(taken + block, loop.batches).astype(float))

    def go_on() -> tuple[State, Array]:
        return old._replace(params=params), blank

    last = (taken + block >= loop.batches) | (k >= span.end)
    new = close() if blocks == 1 else jax.lax.cond(last, close, go_on)
    # Under vmap a run that has ended still comes here. It has no more use for its optimiser's state.
    state, scores = _choose(old.ended, (old, blank), new)
    return EpochState(state._replace(optimizer=inner), total, run.curves.at[k // blocks].set(scores))


def _read(run: EpochState, loop: Loop) -> Reading:
    """The loss on all the data, and the parameters; infinite and NaN if the run has diverged."""
    params, first = loop.kept(run.state), run.state.first_loss
    loss = untrained = loop.evaluate(params)
    if loop.growth is not None:
        risen = loop.latest(run, loss) - first > loop.growth * jnp.abs(first)
        untrained = _loss_if(risen, loop, optax.tree.zeros_like(params))
    diverged = loop.diverged(run, loss, untrained) | ~_everywhere(jnp.isfinite, params)
    params = jax.tree.map(lambda leaf: jnp.where(diverged, jnp.nan, leaf), params)
    return Reading(jnp.where(diverged, jnp.inf, loss), params, diverged)


EPOCHS = Kernel(_init, _step, _read)
"""Training, for `minimize` and for the drivers. Its problem is a `Loop`, which holds the key."""


@jit
def _run(loop: Loop, state: State, epochs: int, record: Callable[[PyTree], PyTree] | None) -> Result:
    trained, fixed = eqx.partition(state.params, eqx.is_inexact_array)
    loop = loop._replace(fixed=fixed)
    most = 1 if on_cpu() or record else max(_UNWATCHED // loop.batches, 1)
    count = max(count for count in range(1, most + 1) if epochs % count == 0)
    span = Span(jnp.int32(0), jnp.int32(count), jnp.int32(count), as_float(1 / count))
    unused = jax.random.key(0)
    take = functools.partial(EPOCHS.take, unused, span=span, problem=loop, count=count)

    def unless_ended(state: State, _: None) -> tuple[State, tuple]:
        run = jax.lax.cond(in_any_run(~state.ended), take, lambda run: run, EpochState.of(state, count))
        return run.state, (run.curves, record and record(loop.whole(run.state.params)))

    run = EPOCHS.init(unused, loop, state._replace(params=trained))
    state, (curves, records) = jax.lax.scan(unless_ended, run.state, length=epochs // count)
    run = run._replace(state=state, curves=curves.reshape(epochs, 2))
    loss, params, diverged, _ = EPOCHS.read(run, loop)
    return Result(
        params=loop.whole(params),
        loss=loss,
        diverged=diverged,
        stopped=state.stopped & ~diverged,
        epochs=state.epoch,
        losses=run.curves[:, 0],
        validation_losses=None if loop.validation is None else run.curves[:, 1],
        records=records,
        state=state._replace(params=loop.whole(state.params)),
    )
