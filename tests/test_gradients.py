"""Every differentiable kernel's gradient matches finite differences, for every float that it is given.

Each is traced strictly, and exports for CUDA and TPU. A case is a function that makes a kernel's arguments.
"""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import strict
from jax.tree_util import Partial

from jaxneuro import competitive, dynamics, feedforward, hardware, layered, memory, metrics, tsp

KEY = jax.random.key(0)
M = np.random.default_rng(0).uniform(-1, 1, (4, 4))
POSITIVE = 1 + M / 3
PRECISE = {"tolerance": 1e-10, "max_steps": 300}
EULER = {"solver": diffrax.Euler(), "step": 0.07, "max_steps": 30}  # far quicker to compile


def network(weights, amplifier, current=M[0], gain=POSITIVE[0]):
    return dynamics.Network(weights, current, POSITIVE[1], POSITIVE[2], gain, amplifier)


def sparse():
    return dynamics.Sparse.from_matrix(np.where(M > -0.5, M, 0))


def low_rank():
    return dynamics.LowRank(M[:2], [0.5, -0.7], M[2] / 4)


def soft_sign():
    return Partial(lambda width, z: z / jnp.sqrt(width + z**2), jnp.array(0.8))


# Between them, these hold every amplifier, operator and schedule. Only the first varies for ever.
NETWORKS = {
    "waves": lambda: network(
        low_rank(),
        soft_sign(),
        dynamics.Sine(M[0], 0.7, 0.1, 0.3),
        Partial(lambda depth, t: 1 + depth * jnp.cos(t), jnp.array(0.3)),
    ),
    "annealed": lambda: network(
        M,
        dynamics.Tanh(),
        dynamics.Piecewise([0.3, 0.9], M[:2]),
        dynamics.Geometric(POSITIVE[0], 2, 1.2, 1.5),
    ),
    "ramped": lambda: network(sparse(), dynamics.Unipolar(), dynamics.Ramp(M[0], M[1], 0.8)),
    "clipped": lambda: network(M / 2, dynamics.Linear(-0.4, 0.3)),
    "assignment": lambda: network(low_rank(), dynamics.Assignment(2, 0.3), gain=1.5),
}
OTHERS = [name for name in NETWORKS if name != "annealed"]
AMPLIFIERS = dynamics.Diode(), dynamics.Softmax(), dynamics.Sphere(0.5), dynamics.LayerNorm(0.5)
NETWORKS |= {
    type(amplifier).__name__: lambda amplifier=amplifier: network(M / 8, amplifier, gain=0.8)
    for amplifier in (*AMPLIFIERS, dynamics.Lagrangian(lambda u: jnp.log(jnp.cosh(u)).sum()))
}


def test_the_networks_hold_every_built_in_part():
    nets = [make() for make in NETWORKS.values()]
    used = {type(part) for net in nets for part in (net.weights, net.amplifier, *net.schedules)}
    bases = dynamics.Amplifier, dynamics.Operator, dynamics.Schedule
    classes = {value for value in vars(dynamics).values() if isinstance(value, type)}
    assert {kind for kind in classes - {*bases} if issubclass(kind, bases)} <= used


def at_a_state(net, v, t):
    return [function(net, v, t) for function in (dynamics.energy, dynamics.output, dynamics.velocity)]


def simulated(net, v0, duration, times):
    return dynamics.simulate(net, v0, duration, save=times, **PRECISE)


def stepped(net, v0, duration):
    return dynamics.simulate(net, v0, duration, **EULER)


def settled(net, v0):
    return dynamics.settle(net, v0, tolerance=1e-13)[:2]


def relaxed(net, v0):
    return dynamics.relax(net, v0, tolerance=1e-13).state


def at_rest(net, x, current):
    return layered.settle(net, x, current, tolerance=1e-13).layers


def stack():
    return layered.Network(
        [M / 2, M[:3] / 2, M[:2, :3]], [POSITIVE[0] / 2, POSITIVE[1, :3] / 3, M[2, :2]], 0.3
    )


def pooled(layer, bag):
    return layer(bag, mask=np.arange(4) > 0)


def at_equilibrium(model, guess):
    point = dynamics.equilibrium(model, guess)
    return point.v, point.jacobian


def noisy(net, v0, noise):
    return dynamics.simulate_noisy(KEY, net, v0, 1.0, noise=noise, step=0.125, max_steps=9)


def competing(model, v0):
    return model.simulate(v0, 1.0, **EULER), model.energy(v0), model.velocity(v0)


def species():
    return dynamics.CohenGrossberg(M / 2, jnp.cosh, Partial(jnp.subtract, jnp.asarray(M[0])), soft_sign())


def board():
    """A circuit with every part, and none at zero, which is the edge of its range."""
    chip = hardware.build(NETWORKS["annealed"](), supply=1.0, time_constant=1.0)
    chip = chip.replace(normal=chip.normal + chip.inverted / 3, inverted=chip.inverted + chip.normal / 4)
    ohms = float(1 / chip.normal.max())
    chip = hardware.slew(hardware.bandwidth(hardware.offset(chip, 0.1), 1.0), 2.0)
    return hardware.wire_resistance(hardware.output_resistance(chip, ohms / 20), ohms / 100)


def uneven_rails():
    """The supply is the highest rail, which has no slope where two are equal."""
    chip = hardware.build(network(M, None), time_constant=1.0)
    return chip.replace(swing=chip.swing * POSITIVE[3])


def built(net):
    return hardware.tolerance(KEY, hardware.mismatch(KEY, hardware.build(net), 0.05), 0.05)


def op_amps():
    chip = hardware.build(dynamics.Network(M / 4, M[0] / 20, gain=2.0), supply=5.0, time_constant=1.0)
    chip = chip.replace(normal=chip.normal + chip.inverted / 9, inverted=chip.inverted + chip.normal / 9)
    figures = {"headroom": 1.0, "offset": 0.01, "noise": 1e-8, "supply_current": 1e-3}
    return hardware.op_amp(hardware.offset(chip, 0.01), 5.0, **figures)


def analysed(chip):
    point = hardware.operating_point(chip, np.zeros(4))
    return point.v, point.margin, 1e8 * hardware.noise_spectrum(chip, np.zeros(4), [0.1]).v


def reported(circuit, v0, idle):
    return hardware.report(circuit, v0, 40.0, idle=idle)


def annealed(distances, recipe):
    frames = tsp.anneal_frames(KEY, distances, 3, steps=4, recipe=recipe)
    return frames, tsp.soft_loss(frames, distances)


def hopfield_tank(distances, constants):
    output = tsp.hopfield_tank(KEY, distances, constants, steps=10).output
    return output, tsp.hopfield_tank_energy(output, distances, constants)


def forwards(layers, elman, x, y):
    output = feedforward.apply(layers, x)
    errors = [measure(output, y) for measure in (metrics.sse, metrics.rmse, metrics.max_error)]
    return errors, elman(x), feedforward.forecast(elman, x, 2), feedforward.neuron(x[0], y[0, 0], y)


def modern(layer, queries):
    return layer(queries, 2), layer.energy(queries), layer.attention(queries)


def prototypes(start, grid, x, rate):
    moved = competitive.map_step(grid, x[0], rate, 1 + rate)
    return competitive.step(start, x[0], rate), moved, competitive.quantization_error(moved, x)


CASES = {
    **{f"energy, {name}": (at_a_state, lambda m=make: (m(), M[3], 0.5)) for name, make in NETWORKS.items()},
    "simulate, adaptive": (simulated, lambda: (NETWORKS["annealed"](), M[3], 1.5, np.array([0.2, 1.0]))),
    **{f"simulate, {name}": (stepped, lambda m=NETWORKS[name]: (m(), M[3], 1.5)) for name in OTHERS},
    **{f"settle, {name}": (settled, lambda m=make: (m(), M[3])) for name, make in [*NETWORKS.items()][1:]},
    "relax": (relaxed, lambda: (network(sparse(), dynamics.Unipolar()), M[3])),
    "layered.settle": (at_rest, lambda: (stack(), M, M[:, :2])),
    "simulate_noisy": (noisy, lambda: (network(sparse(), dynamics.Tanh()), M[3], POSITIVE[0] / 5)),
    "equilibrium": (at_equilibrium, lambda: (network(low_rank(), soft_sign()), M[0])),
    "CohenGrossberg, integrate": (competing, lambda: (species(), M[3])),
    "hardware.build": (built, lambda: (network(M, dynamics.Tanh()),)),
    "hardware.simulate": (lambda *args: hardware.simulate(*args, **EULER), lambda: (board(), M[3], 1.5)),
    "hardware.report": (reported, lambda: (uneven_rails(), M[3], 1e-3)),
    "hardware.op_amp, and the analyses": (analysed, lambda: (op_amps(),)),
    "tsp.anneal, soft_loss": (annealed, lambda: (POSITIVE, tsp.Recipe())),
    "tsp.hopfield_tank": (hopfield_tank, lambda: (POSITIVE, tsp.Constants.graded()._replace(duration=0.1))),
    "feedforward, metrics": (
        forwards,
        lambda: (feedforward.init(KEY, (4, 3, 4)), feedforward.init_elman(KEY, (4, 3, 4)), M, M.T),
    ),
    "memory.Modern": (modern, lambda: (memory.Modern(M), M.T)),
    "memory.Pooling": (pooled, lambda: (memory.Pooling(KEY, 4, heads=2, steps=2, sparse=True), M)),
    "competitive": (prototypes, lambda: (M.T[:2], M.T.reshape(2, 2, 4), M, 0.1)),
}


@pytest.mark.parametrize(("kernel", "arguments"), CASES.values(), ids=CASES)
def test_gradient(kernel, arguments, x64):
    arguments = jax.tree.map(lambda x: np.asarray(x) if isinstance(x, float) else x, arguments())
    floats, rest = eqx.partition(arguments, eqx.is_inexact_array)
    named, structure = jax.tree.flatten_with_path(floats)
    inputs = [np.asarray(leaf) for _, leaf in named]

    def results(inputs):
        found = kernel(*eqx.combine(jax.tree.unflatten(structure, inputs), rest))
        return jax.tree.leaves(eqx.filter(found, eqx.is_inexact_array))

    def score(inputs, weights):
        found = results(inputs)
        return sum(jnp.vdot(w, x) for w, x in zip(weights, found, strict=True)), found

    rng = np.random.default_rng(0)
    weights = [rng.normal(size=x.shape) for x in jax.eval_shape(results, inputs)]
    evaluate, _ = strict.exported(jax.value_and_grad(score, has_aux=True), inputs, weights)
    # Each result counts in its own scale, be it volts or microwatts.
    found = evaluate(inputs, weights)[0][1]
    weights = [w / (np.abs(np.asarray(x)).max() or 1) for w, x in zip(weights, found, strict=True)]
    for index, gradient in enumerate(evaluate(inputs, weights)[1]):
        x = inputs[index]
        nudge = 1e-5 * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape) * (x if x.any() else 1)
        up, down = (
            float(evaluate([*inputs[:index], x + sign * nudge, *inputs[index + 1 :]], weights)[0][0])
            for sign in (1, -1)
        )
        name = jax.tree_util.keystr(named[index][0])
        assert np.vdot(gradient, nudge) == pytest.approx((up - down) / 2, rel=1e-3, abs=1e-9), name
