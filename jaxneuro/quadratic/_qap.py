"""Quadratic assignment, by an RC network on the salesman's winner-take-all amplifier."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul
from jaxneuro._random import jitter
from jaxneuro.quadratic._annealing import Annealing, Workload, draws, expect, run
from jaxneuro.quadratic._matrices import largest
from jaxneuro.quadratic._problems import QAP
from jaxneuro.restarts import Kernel, Reading, Span

Square = Float[Array, "facilities places"]

# `python -m tuning.quadratic assignment` shows each beside its neighbours, and its `--fit` does not beat
# them on unseen problems. None has a unit, and pairs are the values at the start and at the end of cooling.
_TEMPERATURE = (0.088, 0.0423)  # one over the amplifier's gain
_FEEDBACK = (0.0735, 0.0794)  # γ, from each output to its own neuron
_NOISE = (1.14, 0.11)
_LAST_FEEDBACK = 0.685  # what γ gains while the network settles
_MOST_EXTRA_FEEDBACK = 9.15  # that a restart draws, times the number of facilities
_LOCALITY = 1.37  # the power by which a neuron's feedback follows the spread of its inputs
_STEP = 0.725

# Not fitted.
_SWEEPS = 2  # of Sinkhorn scaling in a step
_LINEAR_SCALE = 0.1  # the unit is at least this share of the linear terms' spread


class Exchange(dynamics.Operator):
    """The weights −Σ_k left[k] X right[k] + feedback · X on a grid X of outputs, in n³ time."""

    left: tuple[Square, ...]
    right: tuple[Square, ...]
    feedback: Square

    @property
    def size(self) -> int:
        return self.feedback.size

    def __matmul__(self, x: Array) -> Array:
        grid = x.reshape(self.feedback.shape)
        pulls = [matmul(matmul(left, grid), right) for left, right in zip(self.left, self.right, strict=True)]
        return (self.feedback * grid - sum(pulls)).ravel()


class Layout(NamedTuple):
    """What `prepare_qap` returns and `assign` runs: an assignment problem without units."""

    weights: Exchange
    current: Square


def _split(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Off the diagonal, matrix[i, j] = core[i, j] + out[i] + into[j] + a constant; the core's sums are 0."""
    size, apart = len(matrix), 1 - np.eye(len(matrix))
    matrix = (matrix - (matrix * apart).sum() / max(1, apart.sum())) * apart
    rows, columns = matrix.sum(axis=1), matrix.sum(axis=0)
    if size < 3:
        return 0 * matrix, rows, 0 * rows
    out, into = (((size - 1) * a + b) / (size * (size - 2)) for a, b in ((rows, columns), (columns, rows)))
    return (matrix - out[:, None] - into) * apart, out, into


def prepare_qap(problem: QAP) -> Layout:
    """Move what is linear in the permutation into a current, and scale the rest to inputs of about 1."""
    expect(problem, QAP, "QAP")
    size, units = problem.size, [largest(m) or 1.0 for m in (problem.flows, problem.distances)]
    flows, distances = problem.flows / units[0], problem.distances / units[1]
    (a, a_out, a_into), (b, b_out, b_into) = _split(flows), _split(distances)
    linear = np.outer(flows.diagonal(), distances.diagonal()) + problem.costs / units[0] / units[1]
    linear += np.outer(a_out, (size - 1) * b_out - b_into) + np.outer(a_into, (size - 1) * b_into - b_out)
    linear -= linear.mean(axis=0)
    linear -= linear.mean(axis=1, keepdims=True)

    if np.array_equal(flows, flows.T) or np.array_equal(distances, distances.T):
        a, b = (a + a.T) / 2, (b + b.T) / 2
        left, right = [2 * a], [b]
    else:
        left, right = [a, a.T], [b.T, b]
    spreads = np.sqrt(size * np.outer(*((m**2).mean(axis=0) + (m**2).mean(axis=1) for m in (a, b))))
    scale = max(np.sqrt(np.mean(spreads**2)), _LINEAR_SCALE * linear.std(), 1e-12)
    weights = Exchange(
        tuple(as_float(m / scale) for m in left),
        tuple(map(as_float, right)),
        as_float((spreads / scale) ** _LOCALITY),
    )
    return Layout(weights, as_float(-linear / scale))


def _network(layout: Layout, phase: Any, noise: Any, extra: Any) -> dynamics.Network:
    cooled, settled = jnp.minimum(phase, 1), jnp.maximum(phase - 1, 0)
    feedback = (
        dynamics.Ramp(*_FEEDBACK, 1.0)(cooled) * layout.weights.feedback + extra + _LAST_FEEDBACK * settled
    )
    size = dynamics.Geometric(*_NOISE, 1.0)(cooled) * (1 - settled) / _STEP**0.5
    return dynamics.Network(
        eqx.tree_at(lambda weights: weights.feedback, layout.weights, feedback),
        layout.current.ravel() + size * noise,
        gain=1 / dynamics.Geometric(*_TEMPERATURE, 1.0)(cooled),
        amplifier=dynamics.Assignment(len(layout.current), _STEP, sweeps=_SWEEPS),
    )


class _AssignmentState(NamedTuple):
    """Of one restart, or with a first axis of restarts."""

    voltages: Float[Array, "*restarts neurons"]
    offsets: tuple[Array, Array]
    """The amplifier's."""
    extra_feedback: Float[Array, "*restarts"]
    """Drawn once: with little feedback, a small network takes the same path every time."""


def _init(
    keys: Array, annealing: Annealing, places: Int[Array, "restarts facilities"] | None = None
) -> _AssignmentState:
    """Restarts at rest, or on permutations."""
    size, dtype = len(annealing.network.current), annealing.network.current.dtype
    rest = jnp.zeros((len(keys), size, size), dtype)
    voltages = annealing.start(rest, None if places is None else jax.nn.one_hot(places, size) - 1)
    extra = _MOST_EXTRA_FEEDBACK / size * draws(keys, 1, dtype)[0] ** 2
    return _AssignmentState(voltages.reshape(len(keys), -1), (rest[:, 0], rest[:, 0]), extra)


def _step(
    keys: Array, state: _AssignmentState, k: Array, span: Span, annealing: Annealing
) -> _AssignmentState:
    """An Euler step of `dynamics.field`, with noise in the current."""
    phase = annealing.phase(k, span).astype(state.voltages.dtype)

    def one(key: PRNGKeyArray, state: _AssignmentState) -> _AssignmentState:
        v, offsets, extra = state
        net = _network(annealing.network, phase, jitter(key, k, v.shape, v.dtype), extra)
        rates = dynamics.field(phase, (v, offsets), net)
        v, offsets = jax.tree.map(lambda y, rate: y + _STEP * rate, (v, offsets), rates)
        return _AssignmentState(v, offsets, extra)

    return jax.vmap(one)(keys, state)


def _outputs(state: _AssignmentState, layout: Layout) -> Float[Array, "restarts facilities places"]:
    """What the amplifier makes of each restart at its last gain."""
    net = _network(layout, jnp.array(2, layout.current.dtype), 0.0, 0.0)
    gain = dynamics.value_at(net.gain, 0)
    outputs, _ = jax.vmap(net.amplifier.respond, (0, None, 0))(state.voltages, gain, state.offsets)
    return outputs.reshape(-1, *layout.current.shape)


def permutation(grid: Square) -> tuple[Int[Array, " facilities"], Bool[Array, ""]]:
    """Each facility's place, and whether any had to give way: the surest choose first, among free places."""
    grid, numbers = jnp.nan_to_num(grid), np.arange(len(grid))
    confidence = grid.max(axis=1)

    def choose(_: Array, chosen: tuple[Array, Array]) -> tuple[Array, Array]:
        places, free = chosen
        facility = jnp.where(places < 0, confidence, -1).argmax()
        place = jnp.where(free, grid[facility], -1).argmax()
        return jnp.where(numbers == facility, place, places), free & (numbers != place)

    places, _ = jax.lax.fori_loop(0, len(grid), choose, (jnp.full(len(grid), -1, int), numbers >= 0))
    return places, (places != grid.argmax(axis=1)).any()


def _read(state: _AssignmentState, annealing: Annealing) -> Reading:
    places, rounded = jax.vmap(permutation)(_outputs(state, annealing.network))
    return annealing.reading(places, rounded=rounded)


KERNEL = Kernel(_init, _step, _read, batched=True)


def workload(layout: Layout) -> Workload:
    size = len(layout.current)
    work = (3 * len(layout.weights.left) * size**3 + 100 * size**2 + 10_000) / 16
    steps = min(max(50 * size, 300), 2000)
    return Workload(KERNEL, 8 * size**2, 1, work, steps, most_steps=max(steps, 10 * size**2))


def assign(
    key: PRNGKeyArray, layout: Layout, *, steps: int = 1000
) -> Float[Array, "*keys facilities places"]:
    """Run the assignment network on what `prepare_qap` returns, and return its grid of outputs.

        dv/dt = −v − ∂cost/∂X + γ X + noise,

    where X is exp(gain · v), scaled so that each row and column sums to 1. The gain rises while the noise
    falls, and γ rises in the end. An output near 1 at [i, k] puts facility i at place k. `key` is one
    key or an array of them. The run has no reverse-mode gradient, and no netlist.
    """
    expect(layout, Layout, "prepare_qap")
    return run(key, KERNEL, _outputs, layout, steps)
