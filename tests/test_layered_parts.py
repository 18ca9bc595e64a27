"""Hierarchies of layers and synapses, against plain energies, closed forms, XLA's convolution and ngspice."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from accelerated import as_on_an_accelerator, planned

from jaxneuro import dynamics, hardware, io, layered
from jaxneuro.layered import Attention, Convolution, Coupling, Dense, Hierarchy, Layer, Resistors

KEY = jax.random.key(0)
LINEAR = dynamics.Linear()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def errors(found, exact):
    pairs = zip(*jax.device_get([jax.tree.leaves(found), jax.tree.leaves(exact)]), strict=True)
    return [np.linalg.norm(np.float64(a) - b) / np.linalg.norm(np.float64(b)) for a, b in pairs]


LAGRANGIANS = [
    (dynamics.Tanh(), lambda u: jnp.log(jnp.cosh(u)).sum()),
    (dynamics.Softmax(), lambda u: jax.nn.logsumexp(u, axis=1).sum()),
    (dynamics.Sphere(0.1), lambda u: jnp.sqrt((u**2).sum(axis=1) + 0.1).sum()),
    (dynamics.LayerNorm(0.1), lambda u: 4 * jnp.sqrt(u.var(axis=1) + 0.1).sum()),
    (
        dynamics.Diode((0, -np.inf), (np.inf, 0)),
        lambda u: (jax.nn.relu(u * np.c_[1, -1, 1, -1]) ** 2).sum() / 2,
    ),
    (dynamics.Linear(low=0), lambda u: (jax.nn.relu(u) ** 2).sum() / 2),
    2 * (lambda u: (u**4).sum() / 4 + u.sum() ** 2,),
]


@pytest.mark.parametrize(("amplifier", "lagrangian"), LAGRANGIANS)
def test_a_layers_outputs_and_energy_come_from_its_lagrangian(amplifier, lagrangian):
    v, layer = jnp.float32(normal(3, 4)), Layer((3, 4), amplifier, gain=1.5, leak=2.0)
    x = jax.grad(lagrangian)(1.5 * v)
    np.testing.assert_allclose(layer(v), x, atol=1e-5)
    expected = 2 * ((v * x).sum() - lagrangian(1.5 * v) / 1.5)
    assert Hierarchy([layer], []).energy(v.ravel()) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("height", "width", "rows", "columns", "stride", "pool", "channels"),
    [
        (1, 1, 1, 1, 1, 1, 1),
        (7, 6, 3, 4, 1, 2, 1),
        (5, 7, 4, 3, 2, 1, 33),
        (6, 4, 2, 5, 2, 3, 1),
        (2, 3, 7, 6, 3, 2, 33),
        (7, 5, 1, 2, 3, 1, 1),
        (4, 7, 2, 3, 1, 3, 33),
    ],
)
def test_a_convolution_is_xlas(height, width, rows, columns, stride, pool, channels):
    image, kernel = (
        np.float32(normal(height, width, channels)),
        np.float32(normal(rows, columns, channels, 2)),
    )

    @jax.jit
    def both(image, kernel):
        axes, window = ("NHWC", "HWIO", "NHWC"), (pool, pool, 1)
        sums = jax.lax.conv_general_dilated(
            image[None], kernel, 2 * [stride], "SAME", dimension_numbers=axes
        )[0]
        pads = [(0, -side % pool) for side in sums.shape[:2]] + [(0, 0)]
        ours = Convolution((0, 1), kernel, stride=stride, pool=pool).forward(image)
        return ours, jax.lax.reduce_window(sums, -np.inf, jax.lax.max, window, window, pads)

    np.testing.assert_allclose(*both(image, kernel), atol=1e-4)


def three_body(w, a, b, c):
    return -w * jnp.sin(a.sum()) * b[0, 0] * (c**2).sum()


def tangle():
    """Every kind of synapse but resistors, with a skip, a loop and a term of three layers."""
    layers = [
        Layer((4, 4, 1)),
        Layer((4, 4, 2), dynamics.Linear(0, 1)),
        Layer((2, 2, 3), dynamics.Unipolar()),
        Layer((3, 4), dynamics.Softmax(), gain=2.0, capacitance=0.5),
        Layer(2, LINEAR, leak=2.0),
    ]
    synapses = [
        Convolution((0, 1), 0.3 * normal(3, 3, 1, 2), [0.3, 0.4]),
        Convolution((1, 2), 0.1 * normal(2, 2, 2, 3), [0.1, 0.0, -0.1], stride=2),
        Dense((2, 3), 0.1 * normal(12, 12)),
        Attention(3, 0.3 * normal(2, 2, 4), 0.3 * normal(2, 2, 4, seed=1)),
        Dense((3, 4), 0.3 * normal(2, 12), [0.1, 0.2]),
        Dense((0, 4), 0.1 * normal(2, 16)),
        Coupling((0, 3, 4), three_body, 0.2),
    ]
    return Hierarchy(layers, synapses), normal(3, 4, 4)


def resistive():
    return layered.init_resistive(KEY, (5, 8, 6, 2)), normal(3, 5)


def convolutional():
    return layered.init_convolutional(KEY, (7, 5, 2), 2, channels=(4, 3), feedback=0.3), normal(3, 7, 5, 2)


NETWORKS = pytest.mark.parametrize("make", [tangle, resistive, convolutional])


@NETWORKS
def test_the_rc_equation_descends_the_energy_to_where_the_layers_settle(make):
    net, x = make()
    run = dynamics.simulate(net, net.voltages(x[0]), 80.0, save=np.r_[0:4:0.25, 80])
    energies, rest = np.asarray(jax.jit(Hierarchy.energy)(net, run.trajectory)), layered.settle(net, x)
    assert energies[-1] < energies[0] and np.diff(energies).max() < 1e-5 * np.abs(energies).max()
    for simulated, settled in zip(net.split(run.output)[1:], rest.layers, strict=True):
        np.testing.assert_allclose(simulated, settled[0], atol=2e-3, rtol=1e-3)


@NETWORKS
def test_propagation_and_the_implicit_gradient_match_finite_differences(make, x64):
    net, x = make()
    cost = jax.jit(lambda net: jnp.sin(net(x)).sum())
    exact = jax.grad(cost)(net)
    for options in {}, {"rounds": (60, 40)}:
        value, found = layered.equilibrium_propagation(net, x, lambda y: jnp.sin(y).sum(), **options)
        assert value == pytest.approx(float(cost(net)), rel=1e-4) and max(errors(found, exact)) < 1e-3
    way = jax.tree.map(lambda w: w * normal(*w.shape), net)  # which leaves an absent resistor absent
    precise = jax.jit(lambda net: jnp.sin(net.read(layered.settle(net, x, tolerance=1e-13).layers[-1])).sum())
    up, down = (precise(optax.tree.add_scale(net, step, way)) for step in (1e-7, -1e-7))
    assert (up - down) / 2e-7 == pytest.approx(float(optax.tree.vdot(exact, way)), rel=1e-3)


@pytest.mark.parametrize("depth", [1, 5])
def test_by_default_every_layers_gradient_is_the_implicit_one(depth):
    net, x = layered.init(KEY, (20, *[64] * depth, 4)), normal(64, 20)
    found = layered.equilibrium_propagation(net, x, lambda y: jnp.sum((y - x[:, :4]) ** 2))[1]
    assert max(errors(found, jax.grad(lambda net: jnp.sum((net(x) - x[:, :4]) ** 2))(net))) < 0.02


def test_resistors_dissipate_twice_the_energy_and_can_be_trained_from_measurements():
    layers = [Layer(2), Layer(1, dynamics.Diode(-np.inf, 0.5), leak=0), Layer(1, LINEAR, leak=1.0)]
    net = Hierarchy(layers, [Resistors((0, 1), [[1.0, -2.0]]), Resistors((1, 2), [[1.0]])])
    power = 1 * (1 - 0.4) ** 2 + 2 * (0.25 - 0.4) ** 2 + (0.4 - 0.1) ** 2 + 0.1**2
    assert net.energy([1, -0.25, 0.4, 0.1]) == pytest.approx(power / 2)
    x = np.array([[1.0, -0.25], [9.0, 0.0]])  # a divider gives 1.5 / 3.5, and the second meets the diode
    np.testing.assert_allclose(net(x)[:, 0], [1.5 / 7, 0.25], rtol=1e-4)
    chip = {"settle": lambda x, current, _: layered.settle(net, x, current).layers}
    found = layered.equilibrium_propagation(net, x, jnp.sum, **chip)[1]
    assert max(errors(found, jax.grad(lambda net: net(x).sum())(net))) < 0.01


def test_with_no_clamped_layer_a_pattern_is_a_probe_to_recall():
    patterns = np.sign(normal(5, 40))
    layers = [Layer(40, LINEAR), Layer(5, dynamics.Softmax(), gain=2.0)]
    probes = np.where(np.arange(40) < 15, 0, patterns)
    recalled, which = layered.settle(Hierarchy(layers, [Dense((0, 1), patterns)]), probes).layers
    np.testing.assert_allclose(np.c_[recalled, which], np.c_[patterns, np.eye(5)], atol=1e-4)


def test_layers_that_swing_for_ever_are_not_ok():
    inhibition = Coupling(0, lambda _, x: 9 * x[0] * x[1])
    assert not layered.settle(Hierarchy([Layer(2, dynamics.Tanh())], [inhibition]), [1.0, 1.0]).ok


def test_weights_into_a_layer_with_no_leak_are_refused_and_never_zeroed():
    layers = Layer(2), Layer(3, dynamics.Tanh()), Layer(2, dynamics.Linear(), leak=0)
    inputs, ones = Dense((0, 1), np.ones((3, 2))), np.ones((2, 3))
    net = Hierarchy(layers, [inputs, Dense((1, 2), ones)])
    with pytest.raises(ValueError, match="unless both have a leak"):
        layered.stabilize(net)
    with pytest.raises(ValueError, match="layer 2 has no leak"):
        layered.fit(jax.random.key(0), np.eye(2), np.eye(2) / 3, network=net)
    loaded = Hierarchy(layers, [inputs, Dense((1, 2), ones), Resistors((0, 2), np.ones((2, 2)))])
    with pytest.raises(ValueError, match="unless both have a leak"):
        layered.fit(jax.random.key(0), np.eye(2), np.eye(2) / 3, network=loaded)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_an_accelerators_convolution_and_its_gradient_are_the_cpus(stride):
    rng = np.random.default_rng(stride)
    image, kernel = rng.normal(size=(7, 8, 2)).astype("f"), rng.normal(size=(3, 4, 2, 5)).astype("f")

    def both():
        sums, pull = jax.vjp(lambda x, w: Convolution((0, 1), w, stride=stride).forward(x), image, kernel)
        return sums, *pull(jnp.sin(sums))

    with as_on_an_accelerator():
        assert "conv_general_dilated" in str(jax.make_jaxpr(both)())
        theirs = both()
    for a, b in zip(theirs, both(), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_stabilize_makes_the_energy_of_convolutions_convex():
    layers = [Layer((6, 6, 1)), *(Layer(shape, LINEAR) for shape in [(6, 6, 2), (3, 3, 2), 2])]
    kernels = [
        Convolution((0, 1), np.ones((1, 1, 1, 2))),
        Convolution((1, 2), np.ones((4, 4, 2, 2)), stride=2),
    ]
    net = Hierarchy(layers, [*kernels, Dense((2, 3), np.ones((2, 18)))])
    curvature = jax.jit(lambda net: jnp.linalg.eigvalsh(jax.hessian(net.energy)(jnp.ones(128))[36:, 36:])[0])
    assert curvature(net) < 0 and 1 - 0.5**0.5 <= curvature(layered.stabilize(net)) < 0.6


def bars(count, seed):
    """Noisy images of 9 × 7 with a short bar anywhere in them, which lies or stands."""
    rng = np.random.default_rng(seed)
    images, standing = rng.normal(100, 5, (count, 9, 7)), rng.integers(2, size=count)
    for image, stands, row, column in zip(images, standing, *rng.integers(5, size=(2, count)), strict=True):
        image[row : row + 1 + 2 * stands, column : column + 3 - 2 * stands] += 40
    return images, np.array(["lying", "standing"])[standing]


def test_a_convolutional_model_learns_saves_and_trains_further(tmp_path):
    options, (images, labels) = {"epochs": 40, "batch_size": 32}, bars(100, 1)
    fit = layered.fit(KEY, *bars(320, 0), network="convolutional", hidden=(8, 8), **options)
    io.save(tmp_path / "model", fit.model)
    model = io.load(tmp_path / "model")
    assert fit.optimizer == "muon" and (model.predict(images) == labels).mean() > 0.95
    for same in images[..., None], images.reshape(100, 63):
        np.testing.assert_allclose(model(same), fit.model.probabilities(images), atol=1e-4)
    assert layered.fit(KEY, *bars(320, 0), initial=model, **options).losses[0] < fit.losses[0] / 2
    with pytest.raises(ValueError, match=r"\(9, 7, 1\)"):
        model.predict(images.transpose(0, 2, 1))
    for build in hardware.build, lambda model: hardware.to_spice(model, images[0]):
        with pytest.raises(ValueError, match="resistive model"):
            build(model)


def test_an_accelerator_trains_convolutions_and_no_step_waits():
    with as_on_an_accelerator():
        fit = planned(
            lambda: layered.fit(KEY, *bars(64, 0), network="convolutional", hidden=(2, 2), epochs=2)
        )
    assert fit == (1, 0)


def test_fit_trains_a_hierarchy_of_the_users_own():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    layers = [Layer(2), Layer(12, dynamics.Softmax(), gain=3.0), Layer(2, LINEAR, leak=0.01)]
    net = Hierarchy(
        layers, [Dense((0, 1), normal(12, 2), np.zeros(12)), Dense((1, 2), normal(2, 12), strength=0.01)]
    )
    model = layered.fit(KEY, x[:200], x[:200].prod(axis=1) > 0, network=net, epochs=200).model
    assert (model.predict(x[200:]) == (x[200:].prod(axis=1) > 0)).mean() > 0.9


def test_the_command_fits_resistors_and_diodes_that_ngspice_confirms(cli, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    labels = np.where(x.prod(axis=1) > 0, "same", "different")
    table, file = tmp_path / "xor.csv", tmp_path / "model"
    table.write_text("a,b,signs\n" + "".join(f"{a},{b},{c}\n" for (a, b), c in zip(x, labels, strict=True)))
    command = "fit", table, "--target", "signs", "--network", "resistive", "--hidden", "16", "--out", file
    report, model = json.loads(cli(*command, "--json").stdout), io.load(file)
    assert report["training"]["accuracy"] > 0.98 and report["gradient"] == "propagation"
    assert cli("predict", file, table).stdout.split() == model.predict(x).tolist()
    netlist = hardware.to_spice(model, x[0], title="xor\n.control")
    assert {line[0] for line in netlist.splitlines()[1:]} == set("RDV*.") and "\n.control" not in netlist
    if not hardware.has_ngspice():
        pytest.skip("ngspice is not installed")
    for row, label in zip(
        [[0.6, 0.6], [-0.5, 0.7], [-0.4, -0.8], [0.7, -0.5]], 2 * ["same", "different"], strict=True
    ):
        signals = hardware.run_spice(hardware.to_spice(model, row)).signals
        assert model.labels[np.argmax([signals[f"v(o{k})"] - signals[f"v(i{k})"] for k in range(2)])] == label


@pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")
def test_at_high_voltages_real_diodes_act_as_ideal_ones():
    net, x = resistive()
    point, rest = hardware.run_spice(hardware.to_spice(net, x[0], volts=10)), layered.settle(net, x[0])
    np.testing.assert_allclose(point.v / 10, np.hstack(rest.layers[:-1]), atol=0.05)
    np.testing.assert_allclose(point.output / 10, rest.layers[-1][0], atol=0.05)


PAIR = Layer(3), Layer(2, LINEAR)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Layer(0, LINEAR), "at least one neuron"),
        (lambda: Layer(2, dynamics.Tanh), "an amplifier such as"),
        (lambda: Layer(2, LINEAR, leak=-1), "leak"),
        (lambda: Layer(2, jax.tree_util.Partial(jnp.dot, jnp.ones(2))), "numbers to train"),
        (lambda: Layer(2, jnp.tanh)(jnp.ones(2)), "one number"),
        (lambda: dynamics.Diode(1, 0), "rail"),
        (lambda: Hierarchy(PAIR[::-1], []), "only layer 0"),
        (lambda: Hierarchy(PAIR, [jnp.dot]), "layered.Synapse"),
        (lambda: Hierarchy(PAIR, [Dense((0, 2), np.ones((2, 3)))]), "from 0 to 1"),
        (lambda: Hierarchy(PAIR, [Dense((0, 1), np.ones((3, 2)))]), r"Dense of layers \(0, 1\) does not fit"),
        (lambda: Hierarchy(PAIR, [Dense((0, 1), np.ones((2, 3)), [1.0])]), "does not fit"),
        (lambda: Hierarchy(PAIR, [Convolution((0, 1), np.ones((2, 3)))]), "four axes"),
        (lambda: Hierarchy(PAIR, [Coupling(1, lambda _, x: x)]), "one number"),
        (
            lambda: Hierarchy([Layer(3), Layer(2, dynamics.Tanh())], [Resistors((0, 1), np.ones((2, 3)))]),
            "diodes",
        ),
        (lambda: Hierarchy([Layer(2, LINEAR, leak=0)], [])([1, 2]), "no leak"),
        (lambda: dynamics.simulate(Hierarchy(PAIR, []), np.ones(3), 1), "5 voltages"),
        (lambda: dataclasses.replace(Hierarchy(PAIR, []), differential=True), "differential"),
        (lambda: layered.fit(KEY, np.eye(4), [0, 1, 0, 1], network="convolutional"), "height"),
        (lambda: layered.fit(KEY, np.eye(4), [0, 1, 0, 1], network="resistors"), "resistive"),
        (lambda: layered.fit(KEY, np.eye(3), list("abc"), network=Hierarchy(PAIR, [])), "3 outputs"),
        (lambda: hardware.to_spice(*resistive()), "one pattern"),
        (lambda: hardware.to_spice(jax.tree.map(jnp.negative, resistive()[0]), np.ones(5)), "amplifier"),
    ],
)
def test_a_wrong_part_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
