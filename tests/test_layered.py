"""Layered Hopfield networks, against closed forms, the RC equation and implicit gradients."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accelerated import as_on_an_accelerator, planned

from jaxneuro import dynamics, feedforward, io, layered

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(16, 5)).astype(np.float32)


def network(sizes, feedback, scale=1.0):
    rng = np.random.default_rng(1)
    weights = [scale * rng.normal(size=(n, m)) / m**0.5 for m, n in itertools.pairwise(sizes)]
    return layered.Network(weights, [rng.uniform(0.2, 0.6, n) for n in sizes[1:]], feedback)


def loss(outputs):
    return jnp.sum((outputs - X[:, :3]) ** 2)


@jax.jit
def implicit(net):
    return jax.value_and_grad(lambda net: loss(net(X)))(net)


def cosines(a, b):
    pairs = zip(*jax.device_get([jax.tree.leaves(a), jax.tree.leaves(b)]), strict=True)
    return np.array(
        [[np.vdot(u, v) / np.linalg.norm(v) / np.linalg.norm(w) for w in (u, v)] for u, v in pairs]
    )


def test_away_from_its_rails_it_solves_a_linear_system():
    net = network((5, 8, 3), 0.5, 0.05)
    (first, second), (b, c) = jax.device_get((net.weights, net.biases))
    hidden = np.linalg.solve(
        np.eye(8) - 0.5 * second.T @ second, (X @ first.T + b + 0.5 * (c + 0.1) @ second).T
    ).T
    rest = jax.jit(layered.settle)(net, X, 0.1)
    assert rest.ok.all() and hidden.min() > 0 and hidden.max() < 1
    np.testing.assert_allclose(np.hstack(rest.layers), np.c_[hidden, hidden @ second.T + c + 0.1], atol=1e-5)


def test_the_same_parameters_rest_alike_as_a_symmetric_rc_network():
    net = layered.stabilize(network((5, 8, 6, 3), 0.3, 5.0))
    circuit = jax.jit(layered.to_network)(net, X[0])
    weights = np.asarray(jax.jit(layered.Synapses.dense)(circuit.weights))
    np.testing.assert_allclose(weights, weights.T, rtol=1e-6)
    root = np.sqrt(circuit.resistance)
    assert 0.3 < np.linalg.norm(root[:, None] * weights * root, 2) ** 2 < 0.55
    run = dynamics.simulate(circuit, np.ones(17), 60.0, step=0.25)
    np.testing.assert_allclose(run.output, np.hstack(jax.jit(layered.settle)(net, X[0]).layers), atol=1e-4)


def test_a_pattern_that_has_not_come_to_rest_is_nan():
    rest = layered.settle(network((5, 8, 3), 0.5), X, max_rounds=1)
    assert not rest.ok.any() and np.isnan(np.hstack(rest.layers)).all()


@pytest.mark.parametrize(("sizes", "feedback"), [((5, 3), 1), ((5, 8, 3), 0.3), ((5, 8, 8, 8, 3), 0.02)])
def test_propagation_gives_each_layers_implicit_gradient(sizes, feedback):
    net = network(sizes, feedback, 0.7)
    _, found = jax.jit(lambda net: layered.equilibrium_propagation(net, X, loss, nudge=0.01))(net)
    directions, lengths = cosines(found, implicit(net)[1]).T
    assert directions.min() > 0.995
    np.testing.assert_allclose(lengths, 1, atol=0.03)


def test_propagation_gives_the_gradient_of_a_chip_that_it_can_only_measure():
    net = network((5, 8, 3), 0.3, 0.7)
    chip = jax.tree.map(lambda w: w * np.random.default_rng(2).uniform(0.5, 1.5, w.shape), net)

    def measure(x, current, start):
        return jax.device_get(jax.jit(layered.settle)(chip, x, current).layers)

    value, found = layered.equilibrium_propagation(net, X, loss, nudge=0.01, settle=measure)
    expected = implicit(chip)
    assert value == pytest.approx(float(expected[0]), rel=1e-4)
    np.testing.assert_allclose(cosines(found, expected[1]), 1, atol=0.01)
    with pytest.raises(ValueError, match="layers of shapes"):
        layered.equilibrium_propagation(net, X, loss, settle=lambda *args: measure(*args)[1:])


def test_the_commands_fit_save_and_predict(cli, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    labels = np.where(x.prod(axis=1) > 0, "same", "different")
    table, file = tmp_path / "xor.csv", tmp_path / "model"
    table.write_text("a,b,signs\n" + "".join(f"{a},{b},{c}\n" for (a, b), c in zip(x, labels, strict=True)))
    command = "fit", table, "--target", "signs", "--network", "layered", "--hidden", "16"
    report = json.loads(cli(*command, "--out", file, "--json").stdout)
    assert report["training"]["accuracy"] > 0.98 and report["gradient"] == "propagation"
    model = io.load(file)
    assert isinstance(model.network, layered.Network)
    fresh = np.array(list(itertools.product([-0.8, -0.5, -0.25, 0.25, 0.5, 0.8], repeat=2)))
    assert ((model.predict(fresh) == "same") == (fresh.prod(axis=1) > 0)).all()
    assert cli("predict", file, table).stdout.split() == model.predict(x).tolist()
    assert "--activation needs --network feedforward" in cli(*command, "--activation", "tanh").stderr
    with pytest.raises(ValueError, match=r"no feedforward\.Network"):
        feedforward.fit(KEY, x, labels, initial=model)


def test_a_regression_by_implicit_gradients_works_in_the_datas_units():
    x = np.linspace(1000, 1003, 60)[:, None]
    y = 1e-6 * np.sin(x[:, 0] - 1000)
    fit = layered.fit(KEY, x, y, hidden=(16,), gradient="implicit", epochs=600, validation=0)
    assert np.abs(fit.model.predict(x) - y).max() < 0.1e-6


def test_an_accelerator_trains_alike_in_fixed_rounds_and_no_step_waits():
    def fit():
        return layered.fit(KEY, X, X[:, 0] > 0, hidden=(8, 8), feedback=0.5, epochs=20, batch_size=8)

    plain = fit()
    with as_on_an_accelerator():
        assert planned(fit) == (1, 0)
        np.testing.assert_allclose(fit().losses, plain.losses, rtol=0.01)
    assert plain.losses[-1] < plain.losses[0] / 2


def test_an_accelerator_settles_in_blocks_of_rounds():
    net = layered.Network([[[0.01]], [[0.99], [0.0]]], [[0.0], [0.0, 1e4]], 1.0)
    with as_on_an_accelerator():
        rest, cut = (layered.settle(net, [[1.0], [np.nan]], max_rounds=most) for most in (999, 24))
    assert rest.ok.tolist() == [True, False] and rest.rounds % 12 == 2 and not cut.ok.any()
    assert rest.layers[1][0, 0] == pytest.approx(0.0099 / (1 - 0.99**2), abs=5e-5)


@pytest.mark.parametrize(
    "options", [{"gradient": "hebb"}, {"nudge": 0}, {"dropout": 1}, {"feedback": 2}, {"optimizer": "lbfgs"}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        layered.fit(KEY, X, X[:, 0] > 0, **options)


def test_propagation_reaches_the_exact_gradient_as_its_nudge_shrinks():
    for size, w in (1.0, 0.7), (1e-6, 0.7), (1.0, 0.95):  # the gradient by the first weight is x w / (1 − w²)
        net = layered.Network([[[0.02]], [[w]]], [[0.0], [0.0]], 1.0)
        for nudge in 1e-3 * size, 1e-6 * size, 1e-12 * size:
            gradient = layered.equilibrium_propagation(net, [[size]], jnp.sum, nudge=nudge)[1]
            assert gradient.weights[0][0, 0] == pytest.approx(size * w / (1 - w**2), rel=2e-4)


def test_settle_counts_the_error_and_not_the_change_of_a_slow_contraction():
    net = layered.Network([[[0.01]], [[0.99], [0.0]]], [[0.0], [0.0, 1e4]], 1.0)
    assert layered.settle(net, [1.0]).layers[1][0] == pytest.approx(0.0099 / (1 - 0.99**2), abs=5e-5)
