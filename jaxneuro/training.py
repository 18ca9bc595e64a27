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
from jaxneuro._epochs import in_any_run, shuffled

__all__ = ["Options", "Result", "State", "minimize", "minimize_stochastic", "start"]

_GROWTH = 10.0
_START, _END, _ZERO = range(3)  # the parameters whose losses judge a run, in the order that they are taken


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
    size, record = given.pop("batch_size", 0), given.pop("record", None)
    _check_data(data, size)
    state = params if isinstance(params, State) else start(params, optimizer)
    return _run(
        Loop(key, loss, optimizer, data, size, args, **given), state, _count(epochs, "epochs"), record
    )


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


def _check_data(data: PyTree, batch_size: int) -> None:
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
    growth: Any = _GROWTH
    """None for no limit."""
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

    def kept(self, state: State) -> PyTree:
        """The parameters that a run returns."""
        return state.best if self._keeps_best else state.params

    def keys(self, epoch: Any) -> Any:
        """One key for each step of an epoch, or None."""
        return None if self.key is None else jax.random.split(jax.random.fold_in(self.key, epoch), self.steps)

    def batches(self, epoch: Any) -> Int[Array, "steps size"] | None:
        """The rows of each step of an epoch; None if one step takes them all."""
        if self.steps == 1:
            return None
        count = self.steps * self.batch_size
        if self.key is not None:
            return shuffled(self.key, epoch, self.rows, count).reshape(self.steps, -1)
        first = (epoch * (count - self.rows)) % self.rows  # each epoch takes up where the last left off
        return ((first + jnp.arange(count)) % self.rows).reshape(self.steps, -1)

    def _objective(self, params: PyTree, key: Any, batch: PyTree) -> Array:
        leading = [key] * (key is not None) + [self.whole(params)] + [batch] * (self.data is not None)
        value = self.loss(*leading, *self.args)
        if self.weight_decay is not None:
            value += (self.weight_decay * optax.tree.norm(params, squared=True)).astype(value.dtype)
        return value

    def evaluate(self, params: PyTree) -> Array:
        """The loss on all the data, a batch at a time."""
        keys, size, objective = self.keys(0), self.batch_size, functools.partial(self._objective, params)
        if self.steps == 1:
            return objective(_rows(keys, 0), self.data).astype(float)

        def of_batch(index: Array) -> Array:
            batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, index * size, size), self.data)
            return objective(_rows(keys, index), batch)

        full, left = divmod(self.rows, size)
        total = jax.lax.map(of_batch, jnp.arange(full)).sum() * (size / self.rows)
        if left:
            total += objective(_rows(keys, full), _rows(self.data, slice(-left, None))) * (left / self.rows)
        return total.astype(float)

    def step(self, carry: tuple, key: Any, rows: Any) -> tuple[tuple, Array]:
        """Update the parameters and the optimiser's state, given a key and rows; give the loss before."""
        params, inner = carry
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

    def diverged(self, state: State, losses: Array, loss: Array, untrained: Array) -> Array:
        """Whether a run has overflowed or run away; `Options.growth` gives the rule.

        `losses` are those of its latest epochs, `loss` is that of the `kept` parameters, and `untrained` that
        of zero parameters. The first loss alone is no measure: trained parameters have next to none, and a
        fresh optimiser's first steps multiply it by thousands.
        """
        overflowed = state.diverged | ~jnp.isfinite(loss)
        if self._keeps_best:
            overflowed |= ~jnp.isfinite(state.best_score)
        if self.growth is None:
            return overflowed
        first = state.first_loss
        scale = jnp.maximum(jnp.abs(first), jnp.where(jnp.isfinite(untrained), jnp.abs(untrained), 0))
        # Where zero is itself the minimum it is no measure: only a recovery tells a kick from a blow-up.
        peak = jnp.where(jnp.isnan(losses), -jnp.inf, losses).max()
        near_zero = _everywhere(lambda leaf: jnp.abs(leaf) < 1, state.params)
        recovering = (untrained == 0) & near_zero & (self._latest(losses, loss) < peak / self.growth)
        return overflowed | ((scale != 0) & self._has_risen(first, losses, loss, scale) & ~recovering)

    def _latest(self, losses: Array, loss: Array) -> Array:
        """The best parameters may date from before a blow-up, so then the last epoch's loss counts too."""
        last = losses[jnp.maximum(jnp.sum(~jnp.isnan(losses)) - 1, 0)]
        return jnp.fmax(loss, last) if self._keeps_best else loss

    def _has_risen(self, first: Array, losses: Array, loss: Array, scale: Array) -> Array:
        """Whether the loss ended more than `growth` times `scale` above the first."""
        return self._latest(losses, loss) - first > self.growth * scale

    def judge(self, before: State, after: State, losses: Array) -> Float[Array, " 3"]:
        """The losses of the first parameters, of the kept ones and, if the loss has risen, of zero ones.

        One loop takes all three, so that the loss is compiled once for them.
        """
        fresh, kept = before.epoch == 0, self.kept(after)
        first = jnp.where(fresh, losses[0], before.first_loss)
        if self.growth is None:
            return jnp.stack([first, self.evaluate(kept), jnp.nan])

        def take(turn: Array, found: Array) -> Array:
            risen = self._has_risen(found[_START], losses, found[_END], jnp.abs(found[_START]))
            wanted = jnp.where(turn == _START, fresh, (turn == _END) | risen)
            params = _choose((turn == _ZERO) & risen, optax.tree.zeros_like(kept), kept)
            if self.steps > 1:
                params = _choose(turn == _START, before.params, params)
            value = jax.lax.cond(in_any_run(wanted), self.evaluate, lambda _: found[turn], params)
            return jnp.where(wanted & (jnp.arange(3) == turn), value, found)

        # A single step's loss is already that of the parameters before it.
        return jax.lax.fori_loop(_END if self.steps == 1 else _START, _ZERO + 1, take, jnp.full(3, first))


@jit
def _run(loop: Loop, state: State, epochs: int, record: Callable[[PyTree], PyTree] | None) -> Result:
    trained, fixed = eqx.partition(state.params, eqx.is_inexact_array)
    loop, before, nan = loop._replace(fixed=fixed), state._replace(params=trained), jnp.array(jnp.nan, float)

    def advance(state: State) -> tuple[State, tuple[Array, Array]]:
        carry, batches = (state.params, state.optimizer), (loop.keys(state.epoch), loop.batches(state.epoch))
        if loop.steps == 1:
            (params, inner), values = loop.step(carry, *_rows(batches, 0))
        else:
            (params, inner), values = jax.lax.scan(lambda carry, own: loop.step(carry, *own), carry, batches)
        return loop.close(state._replace(optimizer=inner), params, values.mean())

    def epoch(state: State, _: None) -> tuple[State, tuple]:
        state, history = jax.lax.cond(
            in_any_run(~state.ended), advance, lambda state: (state, (nan, nan)), state
        )
        return state, (*history, record and record(loop.whole(state.params)))

    state, (losses, scores, records) = jax.lax.scan(epoch, before, length=epochs)
    first, loss, untrained = loop.judge(before, state, losses)
    state, params = state._replace(first_loss=first), loop.kept(state)
    diverged = loop.diverged(state, losses, loss, untrained) | ~_everywhere(jnp.isfinite, params)
    return Result(
        params=loop.whole(jax.tree.map(lambda leaf: jnp.where(diverged, jnp.nan, leaf), params)),
        loss=jnp.where(diverged, jnp.inf, loss),
        diverged=diverged,
        stopped=state.stopped & ~diverged,
        epochs=state.epoch,
        losses=losses,
        validation_losses=None if loop.validation is None else scores,
        records=records,
        state=state._replace(params=loop.whole(state.params)),
    )
