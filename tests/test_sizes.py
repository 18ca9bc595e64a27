"""Every public kernel traces at odd sizes, from the smallest to its limit, and in each dtype that it claims.

Nothing runs, except where a fault shows only in compiling. The sizes lie just past the kernels' blocks and
thresholds. The rows are those of test_kernels.py, and others for long, thin or sparse input.
"""

import ast
import functools
import importlib
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import test_kernels
from test_kernels import KERNELS, SGD, circuit, falling, net, signs, square

from jaxneuro import (
    activations,
    competitive,
    dynamics,
    feedforward,
    hardware,
    layered,
    memory,
    quadratic,
    training,
    tsp,
)
from jaxneuro._limits import MAX_VARIABLES

KEY = jax.random.key(0)
HALVES = jnp.bfloat16, jnp.float16

SIDES = {
    "": (1, 33, 4097),
    "dynamics": (1, 4095),
    "hardware": (1, 4095),
    "hardware.build, imperfections": (1, 5, 255),
    "hardware.infer": (1, 65, 1023),
    "memory": (1, 129, 8191),
    "tsp": (3, 49, 4999),
    "tsp.anneal": (3, 4999),
    "tsp.road_network": (3, 49, 499),
    "tsp.settle_roads": (3, 31, 49),
    "quadratic": (1, 31, 255, 1001),
    "quadratic.satisfy": (1, 27, 4001),
    "quadratic.assign": (1, 33, 999),
    "feedforward.forecast": (3, 35, 4097),
    "layered": (1, 515, 4097),
    "competitive": (1, 65, 9999),
}
"""The sides of the matrix for the rows of `KERNELS`. The longest start of a row's name counts."""


def recalled(key, patterns, rule, **options):
    stored = memory.store(signs(patterns), rule, **options)
    probes, order = stored.patterns[:3], jnp.arange(stored.size)[::-1]
    return (
        memory.recall(stored, stored.patterns),
        memory.recall(stored, probes, order=order, known=probes > 0, trajectory=True, max_steps=2),
        memory.recall(stored, probes[0], synchronous=True),
        memory.sample(key, stored, probes, temperature=patterns[0, 0]),
    )


def measured(key, patterns):
    stored = memory.store(signs(patterns), "hebb")
    return (
        memory.basins(key, stored, [0, 1], trials=3),
        memory.robustness(key, stored, [0.1, 0.5], trials=3),
        memory.recall_circuit(stored, stored.patterns),
        memory.from_weights(stored.weights, stored.patterns),
    )


def ring(x):
    neurons = jnp.arange(len(x))
    return dynamics.Network(dynamics.Sparse(neurons, jnp.roll(neurons, 1), x[:, 0], len(x)))


def rest_and_slope(key, x):
    def total(x):
        return dynamics.settle(ring(x), x[:, 0]).v.sum() + dynamics.relax(ring(x), x[:, 0]).state.sum()

    return jax.grad(total)(x)


def plain_functions(key, m):
    params, build = dynamics.parametrize(net(m))
    return (
        dynamics.field(0.0, (m[0], net(m).amplifier.init(m[0])), build(params)),
        dynamics.value_at(dynamics.Ramp(m[0], m[0], 1.0), 0.5),
        dynamics.eigenvalues(m),
        dynamics.relax_energy(square, m[0], bounds=(0, m[0])),
        dynamics.equilibrium_propagation(lambda x, m: x @ m @ x, jnp.sum, m[0], m, clamped=m[0] > 0),
        dynamics.relax_field(lambda v, rate: falling(0, v, rate), m[0], m[0]),
    )


def shaken(key, m):
    chip = hardware.read_noise(key, hardware.inject_noise(key, circuit(m), 0.1, 1.0), 0.1, 1.0)
    params, build = hardware.parametrize(hardware.synapse_curve(chip, ([-1, 0, 1], [-2, 0, 2])))
    return hardware.simulate(build(params), m[0], hardware.default_duration(chip)).v


@functools.cache
def sparse_couplings(size):
    """A ring with a hub, whose rows need tables of several widths."""
    with jax.ensure_compile_time_eval():
        nodes = np.arange(size)
        ends = np.r_[nodes, nodes[2:-1:7]], np.r_[np.roll(nodes, 1), 0 * nodes[2:-1:7]]
        edges = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), shape=(size, size))
        return quadratic.prepare(quadratic.MaxCut(edges + edges.T))


def stretched(prepare, size, most=20_001):
    """The shapes of `prepare(size)`, without the time that a large one would take."""

    def stretch(leaf):
        shape = tuple(size if side == most else side for side in np.shape(leaf))
        return leaf if shape == np.shape(leaf) else jnp.zeros(shape, leaf.dtype)

    return jax.tree.map(stretch, prepare(min(size, most)))


def layer_of_each_kind(key, x):
    options = {"heads": 3, "size": 5, "steps": 2}
    return (
        memory.Association(key, x.shape[1], **options)(x[:3], x, mask=x[:, 0] > 0),
        memory.Pooling(key, x.shape[1], sparse=True, **options)(x),
        memory.Lookup(key, x.shape[1], 7, **options)(x),
        memory.sparsemax(x),
    )


def rules(key, x):
    perceptron = feedforward.init_perceptron(key, x.shape[1], activation="logistic")
    network, y = feedforward.init(key, (x.shape[1], 33, 3)), x[:, 0]
    losses = feedforward.mean_squared_error, feedforward.squared_error, feedforward.cross_entropy
    return (
        [loss(perceptron, (x, y)) for loss in losses],
        feedforward.supervised_hebb(perceptron, x, y, epochs=2).loss,
        feedforward.delta_rule(perceptron, x, y, epochs=2, batch_size=64).loss,
        feedforward.sweep(key, lambda key: perceptron, x, y, rates=[0.1, 1], epochs=2).loss,
        feedforward.train(network, x, y, feedforward.lbfgs(), epochs=2, loss=losses[2]).loss,
    )


def large_map(key, x):
    weights = competitive.init_map(key, x, (99, 101))
    return (
        competitive.map_batch_step(weights, x, 1.0),
        competitive.learn_map(key, weights, x, epochs=2, radius=(2.0, 1.0), method="online"),
        competitive.topographic_error(weights, x),
        competitive.winner(competitive.init(key, x, 9999), x, by="output"),
    )


WIDE = [(1, 1), (259, 67), (5, 2**16 + 1), (3, 2**24)]
OTHERS = {
    **{
        f"memory.recall and sample, {rule}": (functools.partial(recalled, rule=rule), shapes)
        for rule, shapes in [
            ("hebb", WIDE[:3]),
            ("projection", [(259, 67), (1025, 2049), WIDE[3]]),
            ("storkey", [(1, 1), (259, 129), (17, 8192)]),
            ("polynomial", WIDE[::3]),
            ("exponential", [(1, 1), (2**21 + 1, 33)]),
        ]
    },
    "memory's measures": (measured, [(1, 1), (259, 1025), (3, 8192)]),
    "memory's weights": (lambda key, x: memory.store(signs(x), "projection").weights, [(3, 2**15)]),
    "memory's sequences": (
        lambda key, x: memory.replay(memory.store_sequence(signs(x)), signs(x), 2),
        [(259, 67), (3, 2**24)],
    ),
    "memory.Modern's kinds": (
        lambda key, x: [
            memory.Modern(x, similarity=similarity, separation=separation)(x[:259], 2)
            for similarity, separation in (("l1", "sparsemax"), ("l2", "epanechnikov"))
        ],
        [(1, 1), (100_003, 65)],
    ),
    "memory's layers": (layer_of_each_kind, [(1, 1), (100_003, 65)]),
    "tsp.search": (tsp.search, [(n, n) for n in (1, 1100, 4999)]),
    "tsp.soft_tour, directed": (
        lambda key, x: jax.grad(lambda x: tsp.soft_tour(x, directed=True).sum())(x),
        [(3, 3), (249, 249)],
    ),
    "tsp's grids": (
        lambda key, x: (
            tsp.anneal(key, x),
            tsp.hopfield_tank_network(x),
            tsp.read_tour(tsp.hopfield_tank_start(key, len(x)).reshape(x.shape), x),
        ),
        [(1, 1), (2, 2)],
    ),
    "dynamics, sparse": (rest_and_slope, [(1, 1), (2**24, 1)]),
    "dynamics' plain functions": (plain_functions, [(1, 1), (4095, 4095)]),
    "hardware, sparse": (
        lambda key, x: hardware.simulate(hardware.build(ring(x)), x[:, 0], 1.0).v,
        [(1, 1), (2**24, 1)],
    ),
    "hardware, noisy": (shaken, [(1, 1), (4095, 4095)]),
    "hardware's programmes": (
        lambda key, x: [
            make(x[0], x, x[:, 0]) for make in (hardware.linear_program, hardware.binary_program)
        ],
        [(1, 1), (1001, 2047)],
    ),
    "quadratic, sparse": (
        lambda key, x: [
            kernel(jax.random.split(key, x.shape[1]), stretched(sparse_couplings, len(x)))
            for kernel in (quadratic.bifurcate, quadratic.anneal)
        ],
        [(257, 1), (20_001, 33), (MAX_VARIABLES - 1, 3), (MAX_VARIABLES, 256)],
    ),
    "feedforward's rules": (rules, [(1, 1), (999_999, 33)]),
    "layered.stabilize": (
        lambda key, x: layered.stabilize(layered.init(key, (*x.shape, 3))),
        [(1, 1), (999, 513)],
    ),
    "layered.init_convolutional, init_resistive": (
        lambda key, x: (
            layered.equilibrium_propagation(layered.init_convolutional(key, x.shape, 3), x, square),
            layered.equilibrium_propagation(layered.init_resistive(key, (x.shape[1], len(x), 1)), x, square),
        ),
        [(1, 1), (131, 65)],
    ),
    "competitive, large": (large_map, [(1, 1), (211, 65), (999_999, 3)]),
    "training.start, activations": (
        lambda key, x: (
            training.start(x, SGD),
            [f(x) for f in (activations.linear, activations.sign, activations.step)],
            [f(x) for f in (activations.logistic, activations.tanh, activations.relu)],
        ),
        [(1, 1)],
    ),
}

ON_THE_HOST = """
competitive.fit competitive.fit_map dynamics.equilibria feedforward.best feedforward.fit feedforward.split
hardware.analysis_to_spice hardware.converter hardware.fit hardware.has_ngspice hardware.monte_carlo
hardware.parts hardware.run_spice hardware.time_to_solution hardware.to_spice hardware.train
hardware.parse_netlist hardware.to_netlist hardware.read_subcircuits hardware.train_in_place layered.fit
memory.attractors memory.capacity memory.fixed_points
memory.hebb_bit_error memory.hebb_overlap memory.theoretical_capacity quadratic.annealed_network
quadratic.equality quadratic.one_hot quadratic.solve tsp.learn tsp.lower_bound tsp.solve tsp.ten_cities
"""
"""The public functions that are no kernels. Neither are those of `io`, `plot` and `restarts`."""


def sides(name):
    return SIDES[max((start for start in SIDES if name.startswith(start)), key=len)]


ROWS = {name: (kernel, [(n, n) for n in sides(name)]) for name, kernel in KERNELS.items()} | OTHERS


def test_every_public_kernel_has_a_row():
    named = set(ON_THE_HOST.split())
    for path in __file__, test_kernels.__file__:
        nodes = ast.walk(ast.parse(Path(path).read_text("utf-8")))
        named |= {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    reference = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    functions = {
        f"{package}.{name}"
        for package in set(re.findall(r"(?m)^::: jaxneuro\.(\w+)$", reference)) - {"io", "plot", "restarts"}
        for module in [importlib.import_module(f"jaxneuro.{package}")]
        for name in module.__all__
        if inspect.isfunction(inspect.unwrap(getattr(module, name)))
    }
    assert {"tsp.search", "tsp.settle_roads", "metrics.sse"} <= functions and not functions - named


@pytest.mark.parametrize(("kernel", "shapes"), ROWS.values(), ids=ROWS)
def test_a_kernel_traces_at_odd_sizes_in_each_precision(kernel, shapes):
    """The first shape is traced in double precision, and the others, or an only one too, in single."""
    for shape, dtype in [(shapes[0], np.float64), *((shape, np.float32) for shape in shapes[1:] or shapes)]:
        with jax.enable_x64(dtype is np.float64), jax.numpy_rank_promotion("raise"):
            found = jax.eval_shape(kernel, KEY, jax.ShapeDtypeStruct(shape, dtype))
        floats = {leaf.dtype for leaf in jax.tree.leaves(found) if jnp.issubdtype(leaf.dtype, jnp.floating)}
        assert floats <= {np.dtype(dtype)}, shape


@pytest.mark.parametrize("dtype", HALVES)
def test_layers_run_in_half_precision(dtype):
    """Which products XLA has for half precision depends on their shapes."""
    x = np.random.default_rng(0).normal(size=(2, 33, 32)).astype(dtype)
    layers = [memory.Association(KEY, 32, heads=heads, steps=3) for heads in (1, 2)]

    def total(layers, x):
        answers = layers[0](x[:, :1], x), layers[1](x[0, :3], x[0]), layers[1](x, x[0, :1])
        return sum(jnp.square(answer).sum(dtype=jnp.float32) for answer in answers)

    value, gradient = jax.jit(jax.value_and_grad(total))(layers, x)
    assert value > 0 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert all(y.dtype == dtype for y in jax.eval_shape(layer_of_each_kind, KEY, x[0]))


@pytest.mark.parametrize(
    "dtype", [*HALVES, bool, np.int8, np.uint8, np.uint16, np.int32, np.int64, np.float64]
)
def test_a_memory_takes_patterns_of_any_real_dtype(dtype):
    patterns = np.array([[1, 1, 1, 0, 0, 0, 0], [1, 0, 1, 0, 1, 0, 1]]).astype(dtype)

    def mended(patterns):
        return memory.recall(memory.store(patterns, "hebb"), memory.corrupt(KEY, patterns, flips=0)).state

    assert (found := mended(patterns)).dtype == dtype and np.array_equal(found, patterns)
    assert jax.eval_shape(mended, patterns).dtype == jax.dtypes.canonicalize_dtype(dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_parameters_in_half_precision_are_trained(dtype):
    result = training.minimize(square, jnp.zeros(3, dtype), SGD, epochs=30, weight_decay=0.0)
    assert result.params.dtype == dtype and np.abs(np.float32(result.params) - 1).max() < 0.02
