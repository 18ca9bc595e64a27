"""The two circuits that anneal spins: the RC network, and its second-order form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import jit
from jaxneuro.quadratic._couplings import Couplings, scaled
from jaxneuro.quadratic._packed import SideBySide, signs
from jaxneuro.quadratic._problems import Binary
from jaxneuro.quadratic._schedule import Schedule, UnitEuler, between, follow, noise, typed
from jaxneuro.quadratic._signs import Signs


class State(NamedTuple):
    """A batch of restarts. They come last, so that a CPU's vectors run across them."""

    voltages: Float[Array, " spins*restarts"]
    """Flat, or XLA would not vectorise their loops."""
    momenta: Float[Array, "spins restarts"]
    """Each voltage's change in a step, in the second-order circuit."""


class _Recipe(NamedTuple):
    """No constant has a unit. Pairs are the values at the start and at the end of cooling."""

    leak: tuple[float, float]
    self_inhibition: tuple[float, float]
    noise: tuple[float, float]
    damping: float


_COMPARATORS = _Recipe((1.12, 0.36), (0.23, 0.16), (0.065, 0.055), 0.23)
_GRADED = _Recipe((1.12, 0.0), (0.0, 0.0), (0.6, 0.2), 0.1)
_QUIETEST = 1e-5  # linear amplifiers have no chaos of their own, so their restarts differ in noise
_DRIVE = 0.61
_STEP = 1.04
_GLASSY = 2.0  # the highest eigenvalue of random couplings
_MOST_WEAKENING = 4.0
_FULL_STRENGTH = 0.6  # the phase at which the couplings reach it
_LAST_GAIN = 1e4
_LAST_PUSH = 0.15

_RC_GAIN = (0.6, 4.0)
_RC_NOISE = (0.6, 0.2)
_RC_STEP = 0.8
_RC_TIME = 300.0


def start(couplings: Couplings, restarts: int, spins: Int[Array, "restarts spins"] | None = None) -> State:
    """Restarts at rest, or on the rails that `spins` name."""
    rest = jnp.zeros((len(couplings.fields), restarts), couplings.fields.dtype)
    return State((rest if spins is None else spins.T.astype(rest.dtype)).ravel(), rest)


def bits(state: State) -> Bool[Array, "restarts spins"]:
    return state.voltages.reshape(state.momenta.shape).T > 0


class _Rails(UnitEuler):
    """Semi-implicit Euler for (x, dx/dt), in which x stops dead at ±1."""

    def move(self, rates: Callable[[list[Array]], list[Array]], state: list[Array]) -> list[Array]:
        x, y = state
        y = jnp.where(jnp.abs(x).reshape(y.shape) < 1, y, 0)
        y = y + rates([x, y])[1]
        return [jnp.clip(x + y.ravel(), -1, 1), y]


def _bifurcation_step(stiffness: Any) -> Any:
    """The longest step at which the stiffest mode does not ring."""
    return _STEP / (1 + stiffness / 2) ** 0.5


def _advance_bifurcation(keys: Array, state: State, schedule: Schedule, couplings: Couplings) -> State:
    h, dtype = _bifurcation_step(couplings.stiffness), state.voltages.dtype
    recipe, loudness = _COMPARATORS, couplings.mobility[:, None] ** 2
    shares = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 1), dtype=dtype))(keys)[None]
    if couplings.graded:
        recipe, loudness = _GRADED, _QUIETEST ** (shares**3)
    # Clusters of spins would freeze at once, so couplings start weak, in each restart to another degree.
    weakening = _MOST_WEAKENING * shares * jnp.log(couplings.highest.clip(min=_GLASSY) / _GLASSY)

    def change(step: Array, phase: Array, state: State) -> State:
        x, y = state.voltages.reshape(state.momenta.shape), state.momenta
        drive = couplings.drive(x)
        # In the end even the weakest net input must carry its spin to the rail.
        gain = jnp.where(phase > 1.3, _LAST_GAIN ** ((phase - 1.3) / 0.4), 0)
        force = (
            _DRIVE * jnp.exp(weakening * jnp.minimum(phase / _FULL_STRENGTH - 1, 0)) * drive
            + jnp.clip(gain * drive, -_LAST_PUSH, _LAST_PUSH)
            - between(phase, *recipe.leak) * x
            - between(phase, *recipe.self_inhibition) * signs(x, dtype)
        )
        kick = h**1.5 * between(phase, *recipe.noise) * loudness * noise(keys, step, x)
        return State(y.ravel(), h * h * force - h * recipe.damping * y + kick)

    return follow(schedule, change, state, _Rails())


def _rc_step(stiffness: Any) -> Any:
    return _RC_STEP / stiffness.clip(min=1.6)


def _advance_rc(keys: Array, state: State, schedule: Schedule, couplings: Couplings) -> State:
    h = _rc_step(couplings.stiffness)
    weights = couplings.weights.dense() if isinstance(couplings.weights, Signs) else couplings.weights
    batch = SideBySide(weights, *state.momenta.shape)

    def change(step: Array, phase: Array, v: Array) -> Array:
        loudness = between(phase, *_RC_NOISE) * couplings.mobility[:, None] / jnp.sqrt(h)
        current = couplings.fields[:, None] + loudness * noise(keys, step, state.momenta)
        gain = dynamics.Geometric(*_RC_GAIN, 1.0)(phase) * 30 ** jnp.maximum(phase - 1, 0)
        return h * dynamics.field(phase, (v, None), dynamics.Network(batch, current.ravel(), gain=gain))[0]

    return state._replace(voltages=follow(schedule, change, state.voltages, UnitEuler()))


class Circuit(NamedTuple):
    advance: Callable[[PRNGKeyArray, State, Schedule, Couplings], State]
    step: Callable[[Any], Any]
    """The length of a step, given the couplings' stiffness."""
    graded: bool | None = None


CIRCUITS = {
    "bifurcation": Circuit(_advance_bifurcation, _bifurcation_step),
    "discrete": Circuit(_advance_bifurcation, _bifurcation_step, graded=False),
    "ballistic": Circuit(_advance_bifurcation, _bifurcation_step, graded=True),
    "rc": Circuit(_advance_rc, _rc_step, graded=True),
}


@jit
def _run(key: PRNGKeyArray, couplings: Couplings, schedule: Schedule, circuit: Circuit) -> Array:
    if not isinstance(couplings, Couplings):
        raise ValueError(f"expected what quadratic.prepare returns, got a {type(couplings).__name__}")
    key = typed(key)
    state = circuit.advance(key.ravel(), start(couplings, key.size), schedule, couplings)
    return jnp.where(bits(state)[:, couplings.places], 1, -1).reshape(*key.shape, -1)


def bifurcate(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run the second-order circuit, with an inductor at each neuron, and return its spins.

        d²x/dt² = c (J φ(x) + h) − a(t) x − b(t) sgn x − γ dx/dt + noise,    x stopping dead at ±1,

    while a, b and the noise fall. φ(x) is sgn x, or x itself if `couplings.graded`. `key` is one key or an
    array of them; an array of 16 is several times faster on a CPU than `jax.vmap`, which also works.

    Examples:
        >>> import jax
        >>> from jaxneuro import quadratic
        >>> problem = quadratic.Ising([[0, -1], [-1, 0]], fields=[0.5, 0])
        >>> quadratic.bifurcate(jax.random.key(0), quadratic.prepare(problem)).tolist()
        [1, -1]

    Reference: Goto and others, "High-performance combinatorial optimization based on classical
    mechanics", 2021, whose discrete and ballistic forms have no b, γ or noise.
    """
    return _run(key, couplings, Schedule.whole(steps), CIRCUITS["bifurcation"])


def anneal(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run the RC network dv/dt = J tanh(gain · v) + h − v + noise, and return its spins.

    The gain rises while the noise falls. The arguments are those of `bifurcate`.
    """
    return _run(key, couplings, Schedule.whole(steps), CIRCUITS["rc"])


def annealed_network(
    key: PRNGKeyArray, problem: Binary, *, duration: float = _RC_TIME
) -> tuple[dynamics.Network, Array]:
    """The RC network that `anneal` runs, for `dynamics` and `hardware.build`, and its starting voltages.

    Its weights are the problem's couplings over the largest of them, and each neuron's R C is 1 second. The
    gain rises for `duration`, as in cooling and settling together. A variable is 1 where the final voltage
    is positive. `dynamics.simulate_noisy` adds noise; a circuit has its own.
    """
    if not 0 < duration < np.inf:
        raise ValueError(f"duration must be positive and finite, got {duration}")
    matrix, fields, loads, *_ = scaled(problem, graded=True)
    matrix, fields = matrix * loads[:, None], fields * loads  # symmetric again
    gain = dynamics.Geometric(_RC_GAIN[0], 30 * _RC_GAIN[1], duration, 2.0)
    net = dynamics.Network(matrix, fields, resistance=1 / loads, capacitance=loads, gain=gain)
    return net, 0.1 * jax.random.normal(key, (problem.size,))
