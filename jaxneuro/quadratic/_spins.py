"""The two circuits that anneal spins: the RC network, and its second-order form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro.quadratic._circuit import Circuit, draws, expect, noise, run
from jaxneuro.quadratic._couplings import Couplings, scaled
from jaxneuro.quadratic._packed import SideBySide, signs
from jaxneuro.quadratic._problems import Binary
from jaxneuro.quadratic._schedule import Schedule, between, follow
from jaxneuro.quadratic._signs import Signs


class State(NamedTuple):
    """A batch of restarts. They come last, so that a CPU's vectors run across them."""

    voltages: Float[Array, " spins*restarts"]
    """Flat, or XLA would not vectorise their loops."""
    momenta: Float[Array, "spins restarts"]
    """Each voltage's change in a step, in the second-order circuit."""


class _Recipe(NamedTuple):
    """The second-order circuit's a(t), b(t), noise and γ."""

    leak: tuple[float, float]
    self_inhibition: tuple[float, float]
    noise: tuple[float, float]
    damping: float


# `benchmarks/tune_quadratic.py discrete ballistic hardness rc` shows each of these beside its neighbours.
# They are not what its `--fit` prints: for "ballistic" and "rc", that gains on some problems and loses on
# others that have penalties. No constant has a unit, and pairs are the values at the start and at the end of
# cooling.
_COMPARATORS = _Recipe((1.12, 0.36), (0.23, 0.16), (0.065, 0.055), 0.23)
_DRIVE = 0.61  # c, at full strength
_STEP = 1.04
_MOST_WEAKENING = 4.0  # the power of the highest eigenvalue by which c may start lower
_FULL_STRENGTH = 0.6  # the phase at which c has recovered

_GRADED = _Recipe((1.12, 0.0), (0.0, 0.0), (0.6, 0.2), 0.1)
_MOST_HARDNESS = 1.5  # that a restart draws, from −1 up; it is clipped to 0, for x, and to 1, for sgn x
_HARD_STIFFNESS = 4.0  # beyond this, comparators would swing all spins together, so the hardness falls

_RC_GAIN = (0.6, 4.0)
_RC_NOISE = (0.6, 0.2)
_RC_STEP = 0.8
_RC_LEAST_STIFFNESS = 1.6

# Not fitted.
_GLASSY = 2.0  # the highest eigenvalue of random couplings
_QUIETEST = 1e-5  # linear amplifiers have no chaos of their own, so their restarts differ in noise
_LAST_PHASES = (1.3, 1.7)  # between these, a further gain on the net input rises from 1 to `_LAST_GAIN`
_LAST_GAIN = 1e4
_LAST_PUSH = 0.15  # the most force that it adds
_RC_LAST_GAIN = 30  # the factor by which the gain rises while the RC network settles
_RC_TIME = 300.0
_RC_START = 0.1  # the spread of `annealed_network`'s starting voltages


def _start(couplings: Couplings, restarts: int, spins: Int[Array, "restarts spins"] | None = None) -> State:
    """Restarts at rest, or on the rails that `spins` name."""
    rest = jnp.zeros((len(couplings.fields), restarts), couplings.fields.dtype)
    return State((rest if spins is None else spins.T.astype(rest.dtype)).ravel(), rest)


def _answers(state: State, couplings: Couplings) -> tuple[Bool[Array, "restarts spins"], None]:
    return state.voltages.reshape(state.momenta.shape).T > 0, None


def _spins(state: State, couplings: Couplings) -> Int[Array, "restarts variables"]:
    return jnp.where(_answers(state, couplings)[0][:, couplings.places], 1, -1)


def _moving(state: State) -> tuple[Array, Array]:
    """The voltages and the momenta, in one shape. A spin on a rail has stopped dead."""
    x = state.voltages.reshape(state.momenta.shape)
    return x, jnp.where(jnp.abs(x) < 1, state.momenta, 0)


def _between_rails(state: State, impulse: Array) -> State:
    """A semi-implicit Euler step: the new momentum moves the voltage, as far as ±1."""
    momenta = _moving(state)[1] + impulse
    return State(jnp.clip(state.voltages + momenta.ravel(), -1, 1), momenta)


def _bifurcation_step(stiffness: Any) -> Any:
    """The longest step at which the stiffest mode does not ring."""
    return _STEP / (1 + stiffness / 2) ** 0.5


def _advance_bifurcation(keys: Array, state: State, schedule: Schedule, couplings: Couplings) -> State:
    h, dtype = _bifurcation_step(couplings.stiffness), state.voltages.dtype
    recipe, loudness = _COMPARATORS, couplings.mobility[:, None] ** 2
    shares = jnp.abs(draws(keys, 1, dtype))
    if couplings.graded:
        recipe, loudness = _GRADED, _QUIETEST ** (shares**3)
        # Linear amplifiers lead every restart along the highest eigenvector. Some get a step in their middle.
        drawn = (1 + _MOST_HARDNESS) * jnp.abs(draws(keys, 2, dtype)[1:]) - 1
        hardness = drawn.clip(0, 1) * jnp.minimum(_HARD_STIFFNESS / couplings.stiffness, 1) ** 2
    # Clusters of spins would freeze at once, so couplings start weak, in each restart to another degree.
    weakening = _MOST_WEAKENING * shares * jnp.log(couplings.highest.clip(min=_GLASSY) / _GLASSY)

    def impulse(step: Array, phase: Array, state: State) -> Array:
        x, y = _moving(state)
        drive = couplings.drive(x + hardness * (signs(x, dtype) - x) if couplings.graded else x)
        # In the end even the weakest net input must carry its spin to the rail.
        first, last = _LAST_PHASES
        gain = jnp.where(phase > first, _LAST_GAIN ** ((phase - first) / (last - first)), 0)
        force = (
            _DRIVE * jnp.exp(weakening * jnp.minimum(phase / _FULL_STRENGTH - 1, 0)) * drive
            + jnp.clip(gain * drive, -_LAST_PUSH, _LAST_PUSH)
            - between(phase, *recipe.leak) * x
            - between(phase, *recipe.self_inhibition) * signs(x, dtype)
        )
        kick = h**1.5 * between(phase, *recipe.noise) * loudness * noise(keys, step, len(x), dtype)
        return h * h * force - h * recipe.damping * y + kick

    return follow(schedule, impulse, state, _between_rails)


def _rc_step(stiffness: Any) -> Any:
    return _RC_STEP / stiffness.clip(min=_RC_LEAST_STIFFNESS)


def _advance_rc(keys: Array, state: State, schedule: Schedule, couplings: Couplings) -> State:
    h = _rc_step(couplings.stiffness)
    weights = couplings.weights.dense() if isinstance(couplings.weights, Signs) else couplings.weights
    batch = SideBySide(weights, *state.momenta.shape)

    def change(step: Array, phase: Array, v: Array) -> Array:
        loudness = between(phase, *_RC_NOISE) * couplings.mobility[:, None] / jnp.sqrt(h)
        current = couplings.fields[:, None] + loudness * noise(keys, step, batch.spins, v.dtype)
        gain = dynamics.Geometric(*_RC_GAIN, 1.0)(phase) * _RC_LAST_GAIN ** jnp.maximum(phase - 1, 0)
        return h * dynamics.field(phase, (v, None), dynamics.Network(batch, current.ravel(), gain=gain))[0]

    return state._replace(voltages=follow(schedule, change, state.voltages))


_BIFURCATION = Circuit(_start, _advance_bifurcation, _answers, _spins)
_RC = Circuit(_start, _advance_rc, _answers, _spins)


class Method(NamedTuple):
    circuit: Circuit
    step: Callable[[Any], Any]
    """The length of a step, given the couplings' stiffness."""
    graded: bool | None = None


METHODS = {
    "bifurcation": Method(_BIFURCATION, _bifurcation_step),
    "discrete": Method(_BIFURCATION, _bifurcation_step, graded=False),
    "ballistic": Method(_BIFURCATION, _bifurcation_step, graded=True),
    "rc": Method(_RC, _rc_step, graded=True),
}


def bifurcate(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run simulated bifurcation, the second-order circuit, and return its spins.

        d²x/dt² = c (J φ(x) + h) − a(t) x − b(t) sgn x − γ dx/dt + noise,    x stopping dead at ±1,

    while a, b and the noise fall. φ(x) is sgn x; if `couplings.graded` it is x itself, which some restarts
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
    return run(key, _BIFURCATION, couplings, steps)


def anneal(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run the RC network dv/dt = J tanh(gain · v) + h − v + noise, and return its spins.

    The gain rises while the noise falls. The arguments are those of `bifurcate`. For a gradient or a
    netlist, take the same network from `annealed_network`.
    """
    expect(couplings, Couplings, "prepare")
    return run(key, _RC, couplings, steps)


def annealed_network(key: PRNGKeyArray, problem: Binary, *, duration: float = _RC_TIME) -> dynamics.Setup:
    """The RC network that `anneal` runs, for `dynamics` and `hardware.build`, and its starting voltages.

    Its weights are the problem's couplings over the largest of them, and each neuron's R C is 1 second. The
    gain rises for `duration`, as in cooling and settling together. A variable is 1 where the final voltage
    is positive. `dynamics.simulate_noisy` adds noise; a circuit has its own.
    """
    if not 0 < duration < np.inf:
        raise ValueError(f"duration must be positive and finite, got {duration}")
    matrix, fields, loads, *_ = scaled(problem, graded=True)
    matrix, fields = matrix * loads[:, None], fields * loads  # symmetric again
    gain = dynamics.Geometric(_RC_GAIN[0], _RC_LAST_GAIN * _RC_GAIN[1], duration, 2.0)
    net = dynamics.Network(matrix, fields, resistance=1 / loads, capacitance=loads, gain=gain)
    return dynamics.Setup(net, _RC_START * jax.random.normal(key, (problem.size,)))
