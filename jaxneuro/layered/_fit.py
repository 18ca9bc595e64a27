"""The driver: scale the data, train restarts and return the best model.

`python -m tuning.layered` compares the defaults with their neighbours, on validation rows.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, require
from jaxneuro._devices import on_cpu
from jaxneuro._fit_driver import Fit, Schedule, Task, Training, Variant, train_restarts
from jaxneuro._fitting import BLOCK, Batch, Model, with_width
from jaxneuro._random import uniform
from jaxneuro._roots import phase_rounds
from jaxneuro._xla import in_blocks
from jaxneuro.layered._hierarchy import Hierarchy
from jaxneuro.layered._network import (
    CHANNELS,
    WEAKEST,
    Network,
    init,
    init_convolutional,
    init_resistive,
    stabilize,
)
from jaxneuro.layered._parts import Convolution, Dense, Projection, Resistors, Synapse
from jaxneuro.layered._propagation import NUDGE, as_nudge, nudged_outputs
from jaxneuro.layered._settle import leaky
from jaxneuro.restarts import Limits, Progress

Error = Callable[[Array, Array], Array]
"""Of outputs against targets."""

NETWORKS = ("dense", "convolutional", "resistive")
GRADIENTS = ("propagation", "implicit")
_REGRESSION_FACTOR = 0.3  # the factor on Adam's rate
_FAN_IN = 0.75  # the power of its number of inputs by which a layer divides that rate
_OUTPUT_FACTOR = 3.0  # how much faster the output layer learns
_MUON_RATE, _BESIDE_MUON = 0.02, 0.1  # for the kernels, and the share of it at which Adam moves the rest
_WARM_UP = 0.05  # the share of the run in which the rate rises
_WIDE = 50  # inputs from which a classifier gets weight decay, dropout and smoothing by default
_SMOOTHING = 0.1
_MOST_DECAY = 0.01  # in one step
_SQUARES_DECAY = 0.99  # Adam's β₂
_HIDDEN, _LARGE_HIDDEN, _MANY_ROWS = 128, 512, 5000  # the hidden layer is large from so many rows on
_CLASSIFIER_UPDATES, _REGRESSION_UPDATES = 3000, 6000  # the fewest
_TOLERANCE = 1e-3  # of a step's equilibria
_STABLE_ROUNDS = 16  # after `stabilize`, each round at least halves the error of an equilibrium


class _Recipe(NamedTuple):
    """The defaults that depend on the kind of synapse."""

    optimizer: str = "adam"
    rate: float = 0.1
    """Adam's, for a hidden layer of one input."""
    decay: float = 2.5
    """Decoupled weight decay, summed over the run at the full rate."""
    dropout: float = 0.1
    epochs: int = 40
    """The fewest."""
    batch: int = 256
    """The largest."""
    rounds: tuple[int, int] | None = None
    """Those that are enough with the weakest feedback."""


_RECIPES: dict[type, _Recipe] = {
    Synapse: _Recipe(),
    Convolution: _Recipe(optimizer="muon", dropout=0.0, epochs=12, batch=128, rounds=(2, 1)),
    Resistors: _Recipe(rate=0.3, dropout=0.2, epochs=60),
}


def fit(
    key: PRNGKeyArray,
    x: Any,
    y: Any,
    *,
    network: str | Hierarchy | None = None,
    hidden: Sequence[int] | None = None,
    classify: bool | None = None,
    gradient: str = "propagation",
    feedback: float | None = None,
    nudge: float = NUDGE,
    rounds: int | tuple[int, int] | None = None,
    optimizer: str | optax.GradientTransformation | None = None,
    rate: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    dropout: float | None = None,
    smoothing: float | None = None,
    weight_decay: float | None = None,
    validation: float | None = None,
    patience: int | None = None,
    restarts: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Model | None = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Fit:
    """Fit a layered Hopfield network to the rows of `x`. Options left as None follow the data's size.

    The options that are not listed here, and the result, are those of `feedforward.fit`.

    Args:
        network: "dense", the default; "convolutional", for images of rows × height × width, or × channels
            too; "resistive", of resistors and diodes; or a `Hierarchy` of your own, to start from.
        hidden: the sizes of the hidden layers, or the convolutions' channels.
        rounds: as in `equilibrium_propagation`.
        gradient: "propagation", for equilibrium propagation with this `nudge`, or "implicit".
        feedback: as in `init`. The weights are held small enough for the equilibrium to be unique, so
            strong feedback leaves less room to learn.
        optimizer: "adam", one from optax, or for convolutions "muon", their default.
        rate: at its peak. With Adam, a layer of n inputs divides it by n^0.75, and the last triples it.
        dropout: the share of a pattern's inputs that each step sets to their mean.
        smoothing: the share of a label that is spread over all classes. It makes probabilities cautious.
        weight_decay: λ in loss + λ Σ w². By default, a wide classifier gets decoupled weight decay.

    Raises:
        DivergenceError: if every restart diverged.
    """
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    new: Any = None  # makes a random network, unless one is given
    if initial is not None:
        settled = {"network": network, "hidden": hidden, "feedback": feedback, "classify": classify}
        task = Task.further(x, y, initial, Network, Hierarchy, **settled)
    elif isinstance(network, Hierarchy):
        if hidden is not None or feedback is not None:
            raise ValueError("a Hierarchy settles hidden and feedback")
        task = _own_task(x, y, network, classify)
    else:
        task, new = _new_task(x, y, "dense" if network is None else network, hidden, classify, feedback)
    like = jax.eval_shape(lambda: leaky(task.model.network or new(key)))
    task = task._replace(sizes=like.sizes, trained=sum(leaf.size for leaf in jax.tree.leaves(like)))
    recipe = _RECIPES[next((kind for kind in map(type, like.synapses) if kind in _RECIPES), Synapse)]
    optimizer = recipe.optimizer if optimizer is None else optimizer
    _check_choices(gradient, optimizer, rate, recipe)

    patterns = task.patterns(key, validation)
    fewest = _CLASSIFIER_UPDATES if task.classify else _REGRESSION_UPDATES
    schedule = Schedule.of(patterns.rows, batch_size, epochs, patience, recipe.epochs, fewest, recipe.batch)
    if rate is None:
        rate = (
            _MUON_RATE if optimizer == "muon" else recipe.rate * (1 if task.classify else _REGRESSION_FACTOR)
        )
    wide, updates = task.classify and task.sizes[0] >= _WIDE, schedule.epochs * schedule.batches
    decay = min(recipe.decay / updates, _MOST_DECAY) if wide and weight_decay is None else 0.0
    dropout = _share(dropout, recipe.dropout if wide else 0, "dropout")
    smoothing = _share(smoothing, _SMOOTHING if wide else 0, "smoothing")
    if smoothing and not task.classify:
        raise ValueError("smoothing is for the labels of a classifier")

    error = eqx.Partial(_cross_entropy, smoothing=as_float(smoothing)) if task.classify else _squared_error
    plan = Training(
        patterns,
        schedule,
        start=task.model.network,
        new=new,
        loss=eqx.Partial(_loss, _cross_entropy if task.classify else _squared_error),
        optimizer=eqx.Partial(_optimizer, optimizer, as_float(rate), as_float(decay)),
        project=stabilize,
        step_loss=_StepLoss(
            error=error,
            nudge=as_nudge(nudge) if gradient == "propagation" else None,
            dropout=as_float(dropout) if dropout else None,
            limits=phase_rounds(rounds) or _phases(like, recipe),
        ),
    )
    return train_restarts(key, limits, task, plan, Variant.only(weight_decay), optimizer)


class _New(eqx.Module):
    """Makes a random network, from numbers that the driver does not take for data."""

    network: str = eqx.field(static=True)
    sizes: tuple[int, ...] = eqx.field(static=True)
    feedback: float | None = eqx.field(static=True)
    image: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray) -> Network | Hierarchy:
        if self.network == "convolutional":
            _, *channels, outputs = self.sizes
            return init_convolutional(key, self.image, outputs, channels=channels, feedback=self.feedback)
        make = init_resistive if self.network == "resistive" else init
        return make(key, self.sizes, feedback=self.feedback)


def _new_task(
    x: Any, y: Any, network: Any, hidden: Sequence[int] | None, classify: bool | None, feedback: float | None
) -> tuple[Task, _New]:
    if not isinstance(network, str) or network not in NETWORKS:
        raise ValueError(f"network must be a Hierarchy or one of {', '.join(NETWORKS)}; got {network!r}")
    shape, channels = np.shape(x := np.asarray(x)), None
    if network == "convolutional":
        if len(shape) not in (3, 4):
            raise ValueError(f"images must be rows × height × width, or × channels too; got shape {shape}")
        hidden, channels = CHANNELS if hidden is None else hidden, (*shape, 1)[3]
    usual = _LARGE_HIDDEN if shape[:1] >= (_MANY_ROWS,) else _HIDDEN
    task = Task.new(x, y, classify, hidden, usual, usual, channels)
    return task, _New(network, task.sizes, feedback, shape[1:] if channels else ())


def _own_task(x: Any, y: Any, net: Hierarchy, classify: bool | None) -> Task:
    shape = net.input_shape
    x = with_width(np.asarray(x), net.sizes[0], shape)
    task = Task.new(x, y, classify, (), 0, 0, shape[-1] if len(shape) > 1 else None)
    if net.output_shape != task.sizes[-1:]:
        raise ValueError(
            f"the targets need {task.sizes[-1]} outputs, but the network's are {net.output_shape}"
        )
    return task._replace(model=dataclasses.replace(task.model, network=net))


def _phases(net: Hierarchy, recipe: _Recipe) -> tuple[int | float, int | float]:
    """The rounds or the tolerance of the free phase, and of the nudged ones."""
    if recipe.rounds is not None and net.feedback <= WEAKEST * (1 + 1e-9):
        return recipe.rounds
    contracts = all(isinstance(synapse, Dense | Convolution) for synapse in net.synapses)
    return (_STABLE_ROUNDS, _STABLE_ROUNDS) if contracts and not on_cpu() else (_TOLERANCE, _TOLERANCE)


def _share(share: float | None, usual: float, name: str) -> float:
    require(share, lambda share: (share >= 0) & (share < 1), f"{name} must be at least 0 and below 1")
    return usual if share is None else share


def _check_choices(gradient: str, optimizer: Any, rate: float | None, recipe: _Recipe) -> None:
    if gradient not in GRADIENTS:
        raise ValueError(f"unknown gradient {gradient!r}; choose from {', '.join(GRADIENTS)}")
    if isinstance(optimizer, str) and optimizer not in (names := dict.fromkeys([recipe.optimizer, "adam"])):
        raise ValueError(
            f"this network's optimizer is {', '.join(names)}, or one from optax; got {optimizer!r}"
        )
    if rate is not None and not isinstance(optimizer, str):
        raise ValueError("an optimizer from optax has its own rate")
    require(rate, lambda rate: (rate > 0) & np.isfinite(rate), "the learning rate must be positive")


def _cross_entropy(outputs: Array, classes: Array, smoothing: Any = 0.0) -> Array:
    targets = optax.smooth_labels(jax.nn.one_hot(classes.astype(int), outputs.shape[1]), smoothing)
    return optax.softmax_cross_entropy(outputs, targets).mean()


def _squared_error(outputs: Array, targets: Array) -> Array:
    return optax.squared_error(outputs, targets).sum(axis=1).mean()


def _loss(error: Error, net: Network | Hierarchy, batch: Batch) -> Array:
    return error(in_blocks(net, batch[0], max(1, BLOCK // max(net.sizes))), batch[1])


class _StepLoss(eqx.Module):
    """The loss that a step descends: on inputs with dropout, and with its gradient from a `nudge` if any."""

    error: Error
    nudge: Array | None
    dropout: Array | None
    limits: tuple[int | float, int | float] = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray, net: Network | Hierarchy, batch: Batch) -> Array:
        (x, y), parts = batch, net.hierarchy()
        if self.dropout is not None:
            x = jnp.where(uniform(key, 0, x.shape, x.dtype) < self.dropout, 0, x * (1 / (1 - self.dropout)))
        if self.nudge is None:
            return self.error(net(x), y)
        return self.error(parts.read(nudged_outputs(self.limits, parts, x, self.nudge / net.feedback)), y)


def _rate_factors(net: Network | Hierarchy, muon: bool) -> PyTree:
    """The factor on the rate for each of the network's arrays."""

    def factor(synapse: Synapse, leaf: Array) -> float:
        if muon:
            return 1.0 if _is_kernel(leaf) else _BESIDE_MUON
        inputs = synapse.matrix.shape[1] if isinstance(synapse, Projection) else (1, *leaf.shape)[-1]
        return inputs**-_FAN_IN * (_OUTPUT_FACTOR if len(net.sizes) - 1 in synapse.layers else 1)

    factors = [[factor(s, leaf) for leaf in jax.tree.leaves(s)] for s in net.hierarchy().synapses]
    order = (
        zip(*factors, strict=True) if isinstance(net, Network) else factors
    )  # it has all the weights first
    return jax.tree.unflatten(jax.tree.structure(net), jax.tree.leaves(list(order)))


def _is_kernel(leaf: Array) -> bool:
    return leaf.ndim == 4


def _kernel_axes(net: PyTree) -> PyTree:
    """Muon makes each kernel's momentum orthogonal, as a matrix of patch × channels. Adam takes the rest."""
    axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    return jax.tree.map(lambda leaf: axes if _is_kernel(leaf) else None, net)


def _optimizer(
    choice: Any, rate: Array, decay: Array, falling: Callable[[Array], Any]
) -> optax.GradientTransformation:
    def by_layer(updates: PyTree, net: Network | Hierarchy) -> PyTree:
        factors = _rate_factors(net, choice == "muon")
        return jax.tree.map(
            lambda update, factor, w: factor * rate * update + decay * w, updates, factors, net
        )

    def schedule(step: Array) -> Array:
        left = falling(step)
        return left * jnp.clip((1 - left) / _WARM_UP, _WARM_UP, 1)

    if not isinstance(choice, str):
        return choice
    direction = optax.scale_by_adam(b2=_SQUARES_DECAY)
    if choice == "muon":
        muon = {"adam_b2": _SQUARES_DECAY, "muon_weight_dimension_numbers": _kernel_axes}
        direction = optax.contrib.muon(-1.0, **muon)
    return optax.chain(direction, optax.stateless(by_layer), optax.scale_by_learning_rate(schedule))
