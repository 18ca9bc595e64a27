"""Spins: an Ising problem without a unit, and the two circuits that anneal it.

One is the RC network. The other, simulated bifurcation, is its second-order form.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, is_traced, jit, matmul
from jaxneuro._xla import once
from jaxneuro.quadratic._annealing import MAX_STEPS, SECOND, Annealing, Workload, draws, expect, noise, run
from jaxneuro.quadratic._matrices import (
    Ellpack,
    Matrix,
    Signs,
    dense,
    each_entry,
    entries,
    is_better_dense,
    largest,
    outer_eigenvalues,
    sgn,
    xp_of,
)
from jaxneuro.quadratic._penalties import with_tight_penalties
from jaxneuro.quadratic._problems import Binary
from jaxneuro.restarts import Kernel, Reading, Span

_SMALL = 256  # spins; up to here the product is dense, and sizes are rounded up to share compiled kernels
_SMALL_STEP = 32
_DENSE_SHARE = 0.25  # of entries that are not zero, above which a CPU's dense product is the faster

# `python -m tuning.quadratic scaling` shows each of these beside its neighbours; they are not its fit. Rows
# of unit length and random signs have eigenvalues from −2 to 2, and penalties push the highest towards 0.
_HIGHEST = 1.7  # linear amplifiers get couplings whose highest eigenvalue is at least this
# Not fitted: whether the highest eigenvalue, and the lowest over it, are those of a problem with penalties.
_FLAT = (1.0, 1.6)  # surely below the first, and surely not above the second
_LOPSIDED = (4.0, 9.0)  # surely not below the first, and surely above the second
_HUB_POWER = 0.62  # a spin's mobility falls with this power of its row's length,
_MOBILITY = (0.2, 2.0)  # within these bounds


class _Ramps(NamedTuple):
    """The second-order circuit's a(t), b(t), noise and γ."""

    detuning: tuple[float, float]
    self_inhibition: tuple[float, float]
    noise: tuple[float, float]
    damping: float


# `python -m tuning.quadratic discrete ballistic binarization rc` shows each of these beside its
# neighbours. What its `--fit` prints does not beat them clearly on unseen problems. No constant has a unit,
# and pairs are the values at the start and at the end of cooling.
_COMPARATORS = _Ramps((1.12, 0.36), (0.23, 0.16), (0.065, 0.055), 0.23)
_COUPLING = 0.61  # c, at full strength
_STEP = 1.04
_MOST_WEAKENING = 4.0  # the power of the highest eigenvalue by which c may start lower
_FULL_STRENGTH = 0.6  # the phase at which c has recovered

_GRADED = _Ramps((1.12, 0.0), (0.0, 0.0), (0.6, 0.2), 0.1)
_MOST_BINARIZATION = 1.5  # that a restart draws, from −1 up; it is clipped to 0, for x, and 1, for sgn x
_BINARY_STIFFNESS = 4.0  # beyond this, comparators would swing all spins together, so binarization falls

_RC_GAIN = (0.6, 4.0)
_RC_NOISE = (0.6, 0.2)
_RC_STEP = 0.8
_RC_LEAST_STIFFNESS = 1.6

# Not fitted.
_GLASSY = 2.0  # the highest eigenvalue of random couplings
_LEAST_NOISE = 1e-5  # linear amplifiers have no chaos of their own, so their restarts differ in noise
_LAST_PHASES = (1.3, 1.7)  # between these, a further gain on the net input rises from 1 to `_LAST_GAIN`
_LAST_GAIN = 1e4
_LAST_FORCE = 0.15  # the most force that it adds
_RC_LAST_GAIN = 30  # the factor by which the gain rises while the RC network settles
_RC_TIME = 300.0
_RC_START = 0.1  # the spread of `annealed_network`'s starting voltages
_VECTOR = 16  # restarts that fill a CPU's vectors


class Couplings(eqx.Module):
    """What `prepare` returns: each spin's couplings and field, divided by that spin's load."""

    weights: Float[Array, "spins spins"] | Ellpack | Signs
    fields: Float[Array, " spins"]
    mobility: Float[Array, " spins"]
    """How readily each spin moves: below 1 for hubs, which would otherwise freeze long before the rest."""
    stiffness: Float[Array, ""]
    """Minus the lowest eigenvalue of `weights`, which limits the step."""
    highest: Float[Array, ""]
    """The highest eigenvalue of `weights`. Clusters of spins that move as one raise it."""
    places: Int[Array, " variables"]
    """The row of each variable of the problem. Any other rows are padding."""
    boost: Float[Array, ""]
    """What linear amplifiers multiply their input by."""
    linear_share: Float[Array, ""]
    """How likely it is, by the spectrum, that linear amplifiers suit the problem."""
    graded: bool | None = eqx.field(static=True)
    """Whether `bifurcate` uses linear amplifiers or comparators. If None, each restart draws its own."""

    def drive(self, x: Array) -> Float[Array, "spins restarts"]:
        """The scaled J φ(x) + h, with a column for each restart. φ(x) is x, or sgn x if not `graded`."""
        if self.graded is not False:
            current = _times(self.weights, x)
        elif isinstance(self.weights, Ellpack | Signs):
            current = self.weights.times_signs(x)
        else:
            current = matmul(self.weights, sgn(x, x.dtype))
        return current + self.fields[:, None]


def _times(weights: Any, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
    return weights.times(once(x)) if isinstance(weights, Ellpack) else matmul(weights, x)


class ScaledIsing(NamedTuple):
    """An Ising problem without a unit, on the host unless it is being traced."""

    matrix: Matrix
    """The couplings over the largest of them, with each row divided by its load."""
    fields: Any
    loads: Any
    """The typical current into each spin, over its `mobility`."""
    mobility: Any
    lowest: Any
    highest: Any

    @classmethod
    def of(cls, problem: Binary) -> "ScaledIsing":
        if not isinstance(problem, Binary):
            raise ValueError(f"expected an Ising, QUBO or MaxCut problem, got a {type(problem).__name__}")
        ising, xp = problem.to_ising(), xp_of(problem.matrix)
        unit = largest(ising.matrix)
        matrix, fields = ising.matrix / (unit + (unit == 0)), ising.linear / (unit + (unit == 0))
        if is_traced(matrix) or ising.size <= _SMALL or is_better_dense(matrix, _DENSE_SHARE):
            matrix = dense(matrix)
            lengths = xp.sqrt(xp.einsum("ij,ij->i", matrix, matrix))
        else:
            matrix = scipy.sparse.csr_array(matrix).sorted_indices()
            lengths = np.sqrt((matrix * matrix).sum(axis=1))

        coupled, any_coupled = lengths > 0, lengths.any()
        typical = xp.where(any_coupled, xp.sqrt((lengths**2).sum() / xp.maximum(coupled.sum(), 1)), 1)
        mobility = xp.clip((typical / xp.where(coupled, lengths, typical)) ** _HUB_POWER, *_MOBILITY)
        loads = xp.where(coupled, lengths, xp.where(fields != 0, abs(fields), 1.0)) / mobility
        # A field that outweighs all of a spin's couplings decides it, and need be no stronger.
        limit = abs(matrix).sum(axis=1) + 2 * loads
        if is_traced(matrix):
            matrix /= loads[:, None]
        else:
            entries(matrix)[...] /= each_entry(loads, matrix)
        matrix = matrix.astype(jnp.result_type(float), copy=False)
        lowest, highest = outer_eigenvalues(matrix, xp.where(coupled, loads, typical))
        spectrum = xp.minimum(lowest, -1), xp.where(any_coupled, highest, _HIGHEST)
        return cls(matrix, xp.clip(fields, -limit, limit) / loads, loads, mobility, *spectrum)

    @property
    def boost(self) -> Any:
        return _HIGHEST / xp_of(self.matrix).clip(self.highest, 1 / len(self.fields), _HIGHEST)

    @property
    def linear_share(self) -> Any:
        """Penalties make the spectrum lopsided, and comparators would then swing all spins together."""
        xp = xp_of(self.matrix)
        flat = xp.interp(self.highest, xp.array(_FLAT), xp.array([1, 0]))
        ratio = -self.lowest / xp.maximum(self.highest, 1e-9)
        return xp.maximum(flat, xp.interp(ratio, xp.array(_LOPSIDED), xp.array([0, 1])))

    @property
    def is_small(self) -> bool:
        return is_traced(self.matrix) or len(self.fields) <= _SMALL

    def laid_out(self, graded: bool | None) -> Couplings:
        """Only a small problem's restarts can differ in their amplifiers."""
        if graded is None and not self.is_small:
            graded = bool(self.linear_share > 0.5)
        gain, xp, size = self.boost if graded else 1.0, xp_of(self.matrix), len(self.fields)
        matrix = self.matrix * self.boost.astype(self.matrix.dtype) if graded else self.matrix
        spins = xp.stack([gain * self.fields, self.mobility])
        weights: Any
        if self.is_small:
            padding = -size % _SMALL_STEP * (size <= _SMALL)
            weights, spins = as_float(xp.pad(matrix, (0, padding))), xp.pad(spins, ((0, 0), (0, padding)))
        elif scipy.sparse.issparse(matrix):
            matrix.eliminate_zeros()
            weights = Ellpack.of(matrix, matrix.dtype) if graded else Ellpack.for_signs(matrix)
        else:
            weights = (None if graded else Signs.of(matrix)) or as_float(matrix)
        numbers = *spins, -gain * self.lowest, gain * self.highest, self.boost / gain, self.linear_share
        own, mobile, stiff, high, boost, share = map(as_float, numbers)
        return Couplings(
            weights, own, mobile, stiff, high, jax.device_put(np.arange(size)), boost, share, graded
        )


def prepare(problem: Binary, *, graded: bool | None = None) -> Couplings:
    """Scale an Ising, QUBO or Max-Cut problem, and lay it out for `bifurcate` and `anneal`.

    A dense problem's numbers may be traced. `graded` chooses linear amplifiers for `bifurcate`, or
    comparators. By default the spectrum chooses. Where it leaves doubt, each restart of a small or traced
    problem draws its own.
    """
    return ScaledIsing.of(with_tight_penalties(problem)).laid_out(graded)


class _SpinState(NamedTuple):
    """A batch of restarts. They come last, so that a CPU's vectors run across them."""

    voltages: Float[Array, " spins*restarts"]
    """Flat, or XLA would not vectorise their loops."""
    momenta: Float[Array, "spins restarts"]
    """Each voltage's change in a step, in the second-order circuit, for which the rest is drawn once."""
    weakening: Float[Array, "1 restarts"]
    """The logarithm of the factor by which c starts lower, since clusters of spins would freeze at once."""
    noise_scale: Float[Array, "1 restarts"]
    """For linear amplifiers."""
    binarization: Float[Array, "1 restarts"]
    """The share of sgn x in a linear amplifier. With none, every restart follows the highest eigenvector."""
    graded: Bool[Array, "1 restarts"]


def _init(keys: Array, annealing: Annealing, bits: Bool[Array, "restarts spins"] | None = None) -> _SpinState:
    """Restarts at rest, or on the rails that `bits` name."""
    couplings = annealing.network
    rest = jnp.zeros((len(couplings.fields), len(keys)), couplings.fields.dtype)
    voltages = annealing.start(rest, None if bits is None else 2 * bits.T.astype(rest.dtype) - 1)
    share, other, luck = jnp.abs(draws(keys, 3, rest.dtype))[:, None]
    most = jnp.minimum(_BINARY_STIFFNESS / (couplings.stiffness * couplings.boost), 1) ** 2
    return _SpinState(
        voltages.ravel(),
        momenta=rest,
        weakening=_MOST_WEAKENING * share * jnp.log(couplings.highest.clip(min=_GLASSY) / _GLASSY),
        noise_scale=_LEAST_NOISE ** (share**3),
        binarization=most * ((1 + _MOST_BINARIZATION) * other - 1).clip(0, 1),
        graded=luck < couplings.linear_share
        if couplings.graded is None
        else jnp.full(luck.shape, couplings.graded),
    )


def _bits(state: _SpinState) -> Bool[Array, "restarts spins"]:
    return state.voltages.reshape(state.momenta.shape).T > 0


def _read(state: _SpinState, annealing: Annealing) -> Reading:
    return annealing.reading(_bits(state), graded=state.graded[0])


def _spins(state: _SpinState, couplings: Couplings) -> Int[Array, "restarts variables"]:
    return jnp.where(_bits(state)[:, couplings.places], 1, -1)


def _ramp(phase: Array, first: Any, last: Any) -> Array:
    """A value that goes from `first` to `last` while cooling, and to zero in the first half of settling."""
    return (first + (last - first) * jnp.minimum(phase, 1)) * jnp.clip(3 - 2 * phase, 0, 1)


def _bifurcation_step_size(stiffness: Any) -> Any:
    """The longest at which the stiffest mode does not ring."""
    return _STEP / (1 + stiffness / 2) ** 0.5


def _bifurcation_step(
    keys: Array, state: _SpinState, k: Array, span: Span, annealing: Annealing
) -> _SpinState:
    """A semi-implicit Euler step: the new momentum moves the voltage, which stops dead at ±1."""
    couplings, x = annealing.network, state.voltages.reshape(state.momenta.shape)

    def by_amplifier(linear: Any, comparator: Any) -> Any:
        if couplings.graded is None:
            return jnp.where(state.graded, linear, comparator)
        return linear if couplings.graded else comparator

    boost, phase = by_amplifier(couplings.boost, 1), annealing.phase(k, span).astype(x.dtype)
    h, ramps = (
        _bifurcation_step_size(boost * couplings.stiffness),
        jax.tree.map(by_amplifier, _GRADED, _COMPARATORS),
    )
    signs, y = sgn(x, x.dtype), jnp.where(jnp.abs(x) < 1, state.momenta, 0)
    noise_scale = by_amplifier(state.noise_scale, couplings.mobility[:, None] ** 2)
    blend = by_amplifier(state.binarization, 1)
    drive = boost * couplings.drive(x if couplings.graded is False else x + blend * (signs - x))

    # In the end even the weakest net input must carry its spin to the rail.
    first, last = _LAST_PHASES
    gain = jnp.where(phase > first, _LAST_GAIN ** ((phase - first) / (last - first)), 0)
    force = (
        _COUPLING * jnp.exp(state.weakening * jnp.minimum(phase / _FULL_STRENGTH - 1, 0)) * drive
        + jnp.clip(gain * drive, -_LAST_FORCE, _LAST_FORCE)
        - _ramp(phase, *ramps.detuning) * x
        - _ramp(phase, *ramps.self_inhibition) * signs
    )
    kick = h**1.5 * _ramp(phase, *ramps.noise) * noise_scale * noise(keys, k, len(x), x.dtype)
    momenta = y + (h * h * force - h * ramps.damping * y + kick)
    return state._replace(voltages=jnp.clip(state.voltages + momenta.ravel(), -1, 1), momenta=momenta)


class _SideBySide(dynamics.Operator):
    """Unconnected copies of one network as a single operator, on a batch that has been flattened."""

    weights: Float[Array, "spins spins"] | Ellpack
    shape: tuple[int, int] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        return _times(self.weights, x.reshape(self.shape)).ravel()


def _rc_step_size(stiffness: Any) -> Any:
    return _RC_STEP / stiffness.clip(min=_RC_LEAST_STIFFNESS)


def _rc_step(keys: Array, state: _SpinState, k: Array, span: Span, annealing: Annealing) -> _SpinState:
    """An Euler step of `dynamics.field`, with noise in the current."""
    couplings, v = annealing.network, state.voltages
    h, phase = _rc_step_size(couplings.stiffness), annealing.phase(k, span).astype(v.dtype)
    amplitude = _ramp(phase, *_RC_NOISE) * couplings.mobility[:, None] / jnp.sqrt(h)
    current = couplings.fields[:, None] + amplitude * noise(keys, k, len(amplitude), v.dtype)
    gain = dynamics.Geometric(*_RC_GAIN, 1.0)(phase) * _RC_LAST_GAIN ** jnp.maximum(phase - 1, 0)
    net = dynamics.Network(_SideBySide(couplings.weights, current.shape), current.ravel(), gain=gain)
    return state._replace(voltages=v + h * dynamics.field(phase, (v, None), net)[0])


BIFURCATION = Kernel(_init, _bifurcation_step, _read, batched=True)
RC = Kernel(_init, _rc_step, _read, batched=True)


def workload(couplings: Couplings, kernel: Kernel) -> Workload:
    """Stiff couplings get shorter steps, and more of them up to a limit."""
    weights, spins, size = couplings.weights, len(couplings.fields), len(couplings.places)
    if isinstance(weights, Ellpack):
        work = (3 if couplings.graded is False else 8) * sum(
            table.size for table in weights.values
        ) + 30 * spins
    else:
        work = spins**2 // (5 if isinstance(weights, Signs) else 1) + 30 * spins
    stiffness, boost, share = jax.device_get((couplings.stiffness, couplings.boost, couplings.linear_share))
    stiffness = stiffness * boost if couplings.graded is None and share > 0.5 else stiffness
    step = float((_rc_step_size if kernel is RC else _bifurcation_step_size)(stiffness))
    duration = min(max(3 * size, 500), 1500)  # in time constants
    steps = round(min(duration / step, max(duration, 10 * SECOND / work)))
    most_steps = round(min(max(duration, size**2 / 12) / step, MAX_STEPS))
    return Workload(kernel, 4 * spins, _VECTOR, work, steps, most_steps)


def bifurcate(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run simulated bifurcation, the second-order circuit, and return its spins.

        d²x/dt² = c (J φ(x) + h) − a(t) x − b(t) sgn x − γ dx/dt + noise,    x stopping dead at ±1,

    while a, b and the noise fall. φ(x) is sgn x, or with linear amplifiers x itself, which some restarts
    blend with sgn x. `key` is one key or an array of them; an array of 16 is several times faster on a CPU
    than `jax.vmap`, which also works.

    This is not the RC equation: `anneal` runs that. The spins have no gradient, and there is no netlist.

    Examples:
        >>> import jax
        >>> from jaxneuro import quadratic
        >>> problem = quadratic.Ising([[0, -1], [-1, 0]], fields=[0.5, 0])
        >>> quadratic.bifurcate(jax.random.key(0), quadratic.prepare(problem)).tolist()
        [1, -1]

    Reference: Goto and others, "High-performance combinatorial optimization based on classical
    mechanics", 2021, whose discrete and ballistic forms have no b, γ or noise.
    """
    expect(couplings, Couplings, "prepare")
    return run(key, BIFURCATION, _spins, couplings, steps)


@jit
def _boosted(couplings: Couplings) -> Couplings:
    names = "weights", "fields", "stiffness"
    return dataclasses.replace(
        couplings, **{name: couplings.boost * getattr(couplings, name) for name in names}
    )


def anneal(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run the RC network dv/dt = J tanh(gain · v) + h − v + noise, and return its spins.

    The gain rises while the noise falls. The arguments are those of `bifurcate`. For a gradient or a
    netlist, take the same network from `annealed_network`.
    """
    expect(couplings, Couplings, "prepare")
    if isinstance(couplings.weights, Signs):  # bits serve only comparators
        couplings = dataclasses.replace(couplings, weights=jit(Signs.dense)(couplings.weights))
    if couplings.graded is None:
        couplings = _boosted(couplings)
    return run(key, RC, _spins, couplings, steps)


def annealed_network(key: PRNGKeyArray, problem: Binary, *, duration: float = _RC_TIME) -> dynamics.Setup:
    """The RC network that `anneal` runs, for `dynamics` and `hardware.build`, and its starting voltages.

    Its weights are the problem's couplings over the largest of them, and each neuron's R C is 1 second. The
    gain rises for `duration`, as in cooling and settling together. A variable is 1 where the final voltage
    is positive. `dynamics.simulate_noisy` adds noise; a circuit has its own.
    """
    if not 0 < duration < np.inf:
        raise ValueError(f"duration must be positive and finite, got {duration}")
    scaled = ScaledIsing.of(problem)
    matrix, fields = scaled.matrix * scaled.loads[:, None], scaled.fields * scaled.loads  # symmetric again
    loads = scaled.loads / scaled.boost
    gain = dynamics.Geometric(_RC_GAIN[0], _RC_LAST_GAIN * _RC_GAIN[1], duration, 2.0)
    net = dynamics.Network(matrix, fields, resistance=1 / loads, capacitance=loads, gain=gain)
    return dynamics.Setup(net, _RC_START * jax.random.normal(key, (problem.size,)))
