"""The two circuits that anneal spins: the RC network, and its second-order form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro import dynamics
from jaxneuro.quadratic._couplings import Couplings, scaled
from jaxneuro.quadratic._leg import Leg, between, travel, whole_run
from jaxneuro.quadratic._problems import Binary
from jaxneuro.quadratic._signs import Signs

State = Float[Array, "restarts order spins"]
"""Each spin's voltage and, in the second-order circuit, its change in a step."""


class _Recipe(NamedTuple):
    """No constant has a unit. Pairs are the values at the start and at the end of cooling."""

    leak: tuple[float, float]
    recoil: tuple[float, float]
    noise: tuple[float, float]
    damping: float


_COMPARATORS = _Recipe((1.12, 0.36), (0.23, 0.16), (0.065, 0.055), 0.23)
_GRADED = _Recipe((1.12, 0.0), (0.0, 0.0), (0.6, 0.2), 0.1)
_QUIETEST = 1e-5  # linear amplifiers have no chaos of their own, so their restarts differ in noise
_DRIVE = 0.61
_STEP = 1.04
_GLASSY = 2.0  # the highest eigenvalue of random couplings
_MOST_THAW = 4.0
_THAW_ENDS = 0.6
_LAST_GAIN = 1e4
_LAST_PUSH = 0.15

_RC_GAIN = (0.6, 4.0)
_RC_NOISE = (0.6, 0.2)
_RC_STEP = 0.8
_RC_TIME = 300.0


class _Rails(diffrax.Euler):
    """Semi-implicit Euler for (x, dx/dt), in which x stops dead at ±1."""

    def step(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any, *_: Any) -> tuple:  # type: ignore[override]
        (x, y), probe = y0
        dt = terms.contr(t0, t1)
        y = jnp.where(jnp.abs(x).reshape(y.shape) < 1, y, 0)
        y = y + terms.vf_prod(t0, ((x, y), probe), args, dt)[0][1]
        x = x + terms.vf_prod(t0, ((x, y), probe), args, dt)[0][0]
        y1 = (jnp.clip(x, -1, 1), y), probe
        return y1, None, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


def bifurcation_step(couplings: Couplings) -> Array:
    """The longest step at which the stiffest mode does not ring."""
    return _STEP / jnp.sqrt(1 + couplings.stiffness / 2)


def bifurcate_leg(keys: PRNGKeyArray, state: State, leg: Leg, couplings: Couplings) -> State:
    h, shape = bifurcation_step(couplings), (state.shape[2], len(keys))
    recipe, loudness = _COMPARATORS, couplings.lightness[:, None] ** 2
    shares = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 1), dtype=state.dtype))(keys)
    if couplings.graded:
        recipe, loudness = _GRADED, _QUIETEST ** (shares[None] ** 3)
    # Clusters of spins would freeze at once, so couplings start weak, in each restart to another degree.
    thaw = _MOST_THAW * shares * jnp.log(couplings.highest.clip(min=_GLASSY) / _GLASSY)

    def change(progress: Array, state: tuple[Array, Array], draw: Callable[[int], Array]) -> PyTree:
        x, y = state[0].reshape(shape), state[1]
        signs = (x > 0).astype(jnp.int16) - (x < 0)  # 0 at rest, so that only the noise picks a side
        drive = couplings.drive(x if couplings.graded else signs)
        # In the end even the weakest net input must carry its spin to the rail.
        gain = jnp.where(progress > 1.3, _LAST_GAIN ** ((progress - 1.3) / 0.4), 0)
        recoil = between(progress, *recipe.recoil)
        force = (
            _DRIVE * jnp.exp(thaw * jnp.minimum(progress / _THAW_ENDS - 1, 0)) * drive
            + jnp.clip(gain * drive, -_LAST_PUSH, _LAST_PUSH)
            - between(progress, *recipe.leak) * x
            - recoil * signs
        )
        kick = h**1.5 * between(progress, *recipe.noise) * loudness * draw(len(x))
        return y.ravel(), h * h * force - h * recipe.damping * y + kick

    # XLA vectorises the voltages' loops only if they are flat.
    x, y = travel(keys, change, (state[:, 0].T.ravel(), state[:, 1].T), leg, _Rails())
    return jnp.stack([x.reshape(shape).T, y.T], axis=1)


def rc_step(couplings: Couplings) -> Array:
    return _RC_STEP / couplings.stiffness.clip(min=1.6)


def anneal_leg(keys: PRNGKeyArray, state: State, leg: Leg, couplings: Couplings) -> State:
    h = rc_step(couplings)
    weights = couplings.weights.dense() if isinstance(couplings.weights, Signs) else couplings.weights

    def change(progress: Array, v: Array, draw: Callable[[int], Array]) -> Array:
        noise = between(progress, *_RC_NOISE) * couplings.lightness[:, None] * draw(len(v)) / jnp.sqrt(h)
        gain = dynamics.Geometric(*_RC_GAIN, 1.0)(progress) * 30 ** jnp.maximum(progress - 1, 0)
        net = dynamics.Network(weights, couplings.fields[:, None] + noise, gain=gain)
        return h * dynamics.field(progress, (v, None), net)[0]

    return travel(keys, change, state[:, 0].T, leg, diffrax.Euler()).T[:, None]


class Circuit(NamedTuple):
    advance: Callable[[PRNGKeyArray, State, Leg, Couplings], State]
    order: int
    step: Callable[[Couplings], Array]
    graded: bool | None = None


CIRCUITS = {
    "bifurcation": Circuit(bifurcate_leg, 2, bifurcation_step),
    "discrete": Circuit(bifurcate_leg, 2, bifurcation_step, graded=False),
    "ballistic": Circuit(bifurcate_leg, 2, bifurcation_step, graded=True),
    "rc": Circuit(anneal_leg, 1, rc_step, graded=True),
}


@eqx.filter_jit
def _run(key: PRNGKeyArray, couplings: Couplings, steps: int, circuit: Circuit) -> Int[Array, "*keys spins"]:
    if not isinstance(couplings, Couplings):
        raise ValueError(f"expected what quadratic.prepare returns, got a {type(couplings).__name__}")
    key = key if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    keys = key.ravel()
    state = jnp.zeros((len(keys), circuit.order, len(couplings.fields)), couplings.fields.dtype)
    state = whole_run(lambda state, leg: circuit.advance(keys, state, leg, couplings), state, steps)
    return jnp.where(state[:, 0, couplings.places] > 0, 1, -1).reshape(*key.shape, -1)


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
    return _run(key, couplings, steps, CIRCUITS["bifurcation"])


def anneal(key: PRNGKeyArray, couplings: Couplings, *, steps: int = 1000) -> Int[Array, "*keys spins"]:
    """Run the RC network dv/dt = J tanh(gain · v) + h − v + noise, and return its spins.

    The gain rises while the noise falls. The arguments are those of `bifurcate`.
    """
    return _run(key, couplings, steps, CIRCUITS["rc"])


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
