"""Every public kernel gives one result eagerly and under jit and vmap, and compiles once.

Each is traced with checks for leaks, shapes and rank promotion, and exports for CUDA and TPU. None leaves a
product of floats at the default precision, which accelerators reduce. test_gradients.py does the gradients.

A kernel here is a function of a key and a square matrix, from which it makes its arguments. The matrix is
4 × 4 here, and test_sizes.py traces the same table at other sizes.
"""

import functools
import re

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import strict

from jaxneuro import (
    activations,
    competitive,
    dynamics,
    feedforward,
    hardware,
    layered,
    memory,
    metrics,
    quadratic,
    training,
    tsp,
)

KEYS = jax.random.split(jax.random.key(0), 2)
MATRICES = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (2, 4, 4)), jnp.float32)
SGD = optax.sgd(0.1)


def net(m):
    return dynamics.Network(0.2 * (m + m.T), m[0])


def signs(m):
    return jnp.where(m > 0, 1, -1)


def mem(m):
    return memory.store(signs(m)[:2])


def widths(m):
    return len(m), max(len(m) - 1, 1), len(m)


def layers(key, m):
    return feedforward.init(key, widths(m))


def circuit(m):
    return hardware.build(net(m))


def square(params, *rest):
    return jnp.sum((params - 1) ** 2)


def noisy_square(key, params):
    return jnp.sum((params - jax.random.normal(key, params.shape)) ** 2)


def leakage(chip):
    return chip.leak.sum()


def scatter(key, chip):
    return hardware.mismatch(key, chip, 0.05)


@functools.cache
def couplings(size):
    with jax.ensure_compile_time_eval():
        return quadratic.prepare(quadratic.MaxCut(1 - np.eye(size + 2)))


@functools.cache
def wiring(size):
    with jax.ensure_compile_time_eval():
        rows = [quadratic.at_least(range(5 * size), 2), quadratic.at_most([0, 1], weight=2.0)]
        return quadratic.prepare_constrained(
            quadratic.Constrained(quadratic.IQP(None, range(5 * size)), rows)
        )


@functools.cache
def layout(size):
    with jax.ensure_compile_time_eval():
        return quadratic.prepare_qap(
            quadratic.QAP(*np.abs(np.random.default_rng(0).uniform(-1, 1, (2, size, size))))
        )


def flaws(key, m):
    chip = hardware.tolerance(key, hardware.mismatch(key, circuit(m), 0.05), 0.05)
    chip = hardware.faults(key, hardware.memristors(hardware.e_series(chip), 8), open=0.2)
    chip = hardware.random_offset(
        key,
        hardware.offset(hardware.drift(hardware.rram(key, hardware.phase_change(key, chip)), 100.0), 0.1),
        0.1,
    )
    chip = hardware.output_resistance(hardware.slew(hardware.bandwidth(chip, 5.0), 10.0), 0.1)
    chip = hardware.transfer_curve(hardware.wire_resistance(chip, 0.01), [-1.0, 1.0], [-1.0, 1.0])
    return hardware.thermal_noise(key, chip), hardware.sample(key, chip, scatter, 2)


def crossbars(key, m):
    scaling = feedforward.Scaling((0.0,) * len(m), (1.0,) * len(m))
    extents = jnp.tile(jnp.stack([m[0, :1] - 4, m[1, :1] + 4]), sum(widths(m)))
    model = feedforward.Model(layered.init(key, widths(m)), scaling, scaling, extents=extents)
    design = hardware.build(model, bits=(None, 12), tile=2)
    return (
        hardware.infer(hardware.wire_resistance(design, 10.0), m),
        hardware.clipped(design, m),
        hardware.read_out(design, hardware.present(design, m[0]).input + 0.1),
    )


def board(m):
    return hardware.op_amp(hardware.build(dynamics.Network(m / 9, gain=2.0), supply=5.0), 1e3, headroom=1.0)


def analysed(key, m):
    chip = hardware.inductors(circuit(m), 1.0)
    return (
        hardware.operating_point(chip, m[1]).margin,
        jnp.abs(hardware.frequency_response(chip, m[1], [0.1], into=0).v),
        hardware.noise_spectrum(chip, m[1], [0.1]).v * 1e9,
    )


def falling(t, y, rate):
    return -rate * y


def graph(key):
    units = [feedforward.Unit(list("abcd"), "tanh", "h"), feedforward.Unit(["h", "a"], "tanh", "y")]
    return feedforward.init_graph(key, units)


KERNELS = {
    "activations, metrics": lambda key, m: [
        *(activations.get(name)(m) for name in ("linear", "step", "sign", "logistic", "tanh", "relu")),
        *(measure(m, m.T) for measure in (metrics.sse, metrics.rmse, metrics.max_error, metrics.accuracy)),
    ],
    "training.minimize": lambda key, m: training.minimize(square, m, SGD, epochs=3).params,
    "training.minimize_stochastic": lambda key, m: (
        training.minimize_stochastic(key, noisy_square, m, SGD, epochs=3).params
    ),
    "dynamics.energy, output, velocity": lambda key, m: [
        function(net(m), m) for function in (dynamics.energy, dynamics.output, dynamics.velocity)
    ],
    "dynamics.simulate, energy_descent": lambda key, m: (
        dynamics.energy_descent(net(m), dynamics.simulate(net(m), m[1], 1.0, save=3)).energies
    ),
    "dynamics.simulate_noisy": lambda key, m: (
        dynamics.simulate_noisy(key, net(m), m[1], 1.0, noise=0.1, step=0.25).v
    ),
    "dynamics.integrate, jitter": lambda key, m: (
        dynamics.integrate(
            falling, dynamics.jitter(key, 3, (len(m),)), 1.0, m[0], step=0.25, solver=diffrax.Euler()
        ).state
    ),
    "dynamics.settle": lambda key, m: dynamics.settle(net(m), m[1]).v,
    "dynamics.relax": lambda key, m: dynamics.relax(net(m), m[1]).state,
    "dynamics.equilibrium": lambda key, m: dynamics.equilibrium(net(m), m[1])[:3],
    "dynamics.CohenGrossberg": lambda key, m: (
        (model := dynamics.CohenGrossberg.from_network(net(m))).simulate(m[1], 1.0).v,
        model.energy(m),
    ),
    "memory.store, add": lambda key, m: [
        memory.field(memory.add(memory.store(signs(m)[:1], rule), signs(m)[1]), signs(m))
        for rule in memory.RULES
        if rule != "perceptron"
    ],
    "memory.store by training": lambda key, m: (
        memory.store(signs(m), "perceptron", symmetric=True, epochs=3).weights
    ),
    "memory.recall": lambda key, m: memory.recall(mem(m), signs(m)),
    "memory.sample": lambda key, m: memory.sample(key, mem(m), signs(m), temperature=0.5, max_steps=2),
    "memory.energy, margins, stable, crosstalk, corrupt, damage, to_network": lambda key, m: (
        memory.energy(mem(m), memory.corrupt(key, signs(m), flips=1)),
        *(measure(mem(m)) for measure in (memory.margins, memory.stable, memory.crosstalk)),
        memory.to_network(memory.damage(key, mem(m), synapses=0.3)),
    ),
    "memory.replay": lambda key, m: memory.replay(memory.store_sequence(signs(m)[:2]), signs(m)[0], 2),
    "memory.Modern": lambda key, m: (memory.Modern(m)(m.T, 2), memory.Modern(m).energy(m.T)),
    "memory.Association, Pooling, Lookup, sparsemax": lambda key, m: (
        memory.Pooling(key, len(m), heads=2, size=2, steps=2, sparse=True)(m, mask=m[0] > 0),
        memory.Lookup(key, len(m), 4)(m),
    ),
    "tsp.anneal": lambda key, m: tsp.anneal(key, 1 + m, steps=5).output,
    "tsp.annealed_network": lambda key, m: tsp.annealed_network(key, 1 + m),
    "tsp.anneal_frames, soft_loss": lambda key, m: tsp.soft_loss(
        tsp.anneal_frames(key, 1 + m, 3, steps=4), m
    ),
    "tsp.road_network, soft_tour": lambda key, m: (
        tsp.road_network(key, 3 + m + m.T)[1],
        tsp.soft_tour(3 + m + m.T, steps=3),
    ),
    "tsp.settle_roads": lambda key, m: tsp.settle_roads(
        key, m[np.tril_indices(len(m), -1)][:, None] * m[:1, :2], steps=3
    ),
    "tsp.hopfield_tank, hopfield_tank_energy": lambda key, m: tsp.hopfield_tank_energy(
        tsp.hopfield_tank(key, 1 + m, tsp.Constants.graded()._replace(duration=0.1), steps=10).output, 1 + m
    ),
    "quadratic.bifurcate": lambda key, m: quadratic.bifurcate(key, couplings(len(m)), steps=20),
    "quadratic.anneal": lambda key, m: quadratic.anneal(key, couplings(len(m)), steps=20),
    "quadratic.satisfy": lambda key, m: quadratic.satisfy(key, wiring(len(m)), steps=200),
    "quadratic.assign": lambda key, m: quadratic.assign(key, layout(len(m)), steps=10),
    "dynamics.euler": jax.jit(
        lambda key, m: dynamics.euler(lambda k, v: dynamics.velocity(net(m), v), m[0], 3, step=0.1)
    ),
    "hardware.build, imperfections, sample": flaws,
    "hardware.simulate": lambda key, m: hardware.simulate(circuit(m), m[1], 1.0, step=0.25).v,
    "hardware.infer, present, read_out": crossbars,
    "hardware.report": lambda key, m: hardware.report(circuit(m), m[1]).power,
    "hardware.op_amp, simulate": lambda key, m: hardware.simulate(board(m), m[1], 1.0, probe=False).v,
    "hardware.operating_point, frequency_response, noise_spectrum": analysed,
    "hardware.sensitivity, calibrate": lambda key, m: (
        hardware.sensitivity(leakage, circuit(m))["leak"],
        hardware.calibrate(circuit(m), leakage, epochs=2).loss,
    ),
    "hardware.design": lambda key, m: (
        hardware.design(key, circuit(m), scatter, leakage, chips=2, epochs=2).loss
    ),
    "feedforward.init, apply, damage, neuron, hebb, Graph": lambda key, m: (
        feedforward.apply(feedforward.damage(key, layers(key, m), 0.2), m),
        feedforward.neuron(m[0], 0.1, m),
        feedforward.hebb(m),
        graph(key)(columns := m[:, np.arange(4) % len(m)]),
        graph(key).run(columns),
    ),
    "feedforward.forecast, Elman, delay_embed": lambda key, m: (
        feedforward.forecast(elman := feedforward.init_elman(key, widths(m)), m, 2),
        feedforward.forecast(layers(key, m), m, 2),
        feedforward.delay_embed(elman(m), 2),
    ),
    "feedforward.train_shuffled": lambda key, m: (
        feedforward.train_shuffled(key, layers(key, m), m, m.T, SGD, epochs=2, batch_size=2).params
    ),
    "feedforward.backpropagation": lambda key, m: (
        feedforward.backpropagation(layers(key, m), m, m, epochs=2).params
    ),
    "feedforward.perceptron_rule": lambda key, m: (
        feedforward.perceptron_rule(feedforward.init_perceptron(key, len(m)), m, m[0] > 0, epochs=2).params
    ),
    "layered.init, settle, equilibrium_propagation, to_network": lambda key, m: (
        layered.settle(stack := layered.init(key, widths(m)), m).layers,
        layered.equilibrium_propagation(stack, m, square),
        dynamics.velocity(layered.to_network(stack, m[0]), jnp.ones(sum(widths(m)[1:]))),
    ),
    "competitive.init, learn, step, winner": lambda key, m: competitive.winner(
        competitive.step(competitive.learn(key, competitive.init(key, m, 2), m, epochs=2)[-1], m[0], 0.1), m
    ),
    "competitive.init_map, learn_map, measures": lambda key, m: (
        grid := competitive.learn_map(
            key, competitive.init_map(key, m, (3, 2)), m, epochs=2, radius=(1.0, 0.5)
        ),
        competitive.map_step(grid, m[0], 0.1, 1.0),
        competitive.quantization_error(grid, m),
        competitive.topographic_error(grid, m),
        competitive.u_matrix(grid),
    ),
}


@pytest.fixture
def compilations():
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(b).all()
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-3, atol=1e-4)


def loose_products(text):
    products = re.findall(r"(?m)stablehlo\.(?:dot_general|convolution).*f32>(?: loc.*)?$", text)
    return [product for product in products if "HIGHEST" not in product]


def test_each_kind_of_fault_is_noticed():
    assert loose_products(strict.exported(jnp.matmul, *MATRICES)[1])
    kept = []
    for faulty, cause in [
        (lambda m: m + m[0], "rank_promotion"),
        *[(kept.append, "Leaked")] * strict.SEES_LEAKS,
        (lambda m: dynamics.Tanh()(m, m), "Type-check"),
        (lambda m: jax.pure_callback(np.sin, m, m), "callback"),
    ]:
        with pytest.raises(Exception, match=cause):
            strict.exported(faulty, MATRICES[0])


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_kernel(kernel, compilations):
    first = kernel(KEYS[0], MATRICES[0])
    second_case = KEYS[1], MATRICES[1]
    compilations.clear()
    second = kernel(*second_case)
    assert not compilations
    compiled, text = strict.exported(jax.vmap(kernel), KEYS, MATRICES)
    assert compilations and not loose_products(text)
    batched = jax.device_get(compiled(KEYS, MATRICES))
    for index, eager in enumerate([first, second]):
        assert_same(jax.tree.map(lambda leaf, index=index: leaf[index], batched), eager)


NUMBERS = {
    "simulate, tolerance": lambda x: dynamics.simulate(net(MATRICES[0]), np.ones(4), x, tolerance=x * 1e-5),
    "simulate_noisy": lambda x: dynamics.simulate_noisy(
        KEYS[0], net(MATRICES[0]), np.ones(4), x, noise=x, step=x
    ),
    "settle": lambda x: dynamics.settle(net(MATRICES[0]), np.ones(4), max_duration=x, tolerance=x * 1e-5),
    "integrate": lambda x: dynamics.integrate(
        falling, x, x, float(x), step=x, solver=diffrax.Euler(), time_unit=x, state_unit=x
    ),
    "hardware.simulate, step": lambda x: hardware.simulate(circuit(MATRICES[0]), np.ones(4), x, step=x),
    "energy, Assignment": lambda x: dynamics.energy(
        dynamics.Network(MATRICES[0], x, gain=x, amplifier=dynamics.Assignment(2, x)), np.ones(4), x
    ),
}


@pytest.mark.parametrize("call", NUMBERS.values(), ids=NUMBERS)
def test_a_new_number_compiles_nothing(call, compilations):
    call(0.5)
    compilations.clear()
    call(0.25), call(2), call(np.float64(0.75))
    assert not compilations
