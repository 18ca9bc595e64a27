"""Units, graphs, rules and temporal networks, against formulas worked out in NumPy."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from accelerated import as_on_an_accelerator, planned
from compiling import no_compiling
from crossing import counting
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import activations, io, metrics
from jaxneuro import feedforward as ff
from jaxneuro._fitting import scaling_of

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(4, 2)), RANDOM.uniform(size=(4, 2))
BITS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_activations_and_their_derivatives():
    x = np.float32([-0.5, 0, 2, np.nan])
    for name, values in {"linear": 3 * x, "sign": [-1, 1, 1, np.nan], "step": [0, 1, 1, np.nan]}.items():
        np.testing.assert_array_equal(activations.get(name)(x, 3), values)
    f, g = 1 / (1 + np.exp(-3 * 0.2)), np.tanh(3 * 0.2)
    for function, expected in (
        (activations.logistic, (f, 3 * f * (1 - f))),
        (activations.tanh, (g, 3 - 3 * g**2)),
    ):
        assert jax.device_get(jax.jit(jax.value_and_grad(function))(0.2, 3)) == pytest.approx(expected)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_errors_divide_by_patterns_and_neither_wrap_nor_broadcast(array):
    a, b = array(np.uint8([[0, 0], [200, 0]])), array(np.uint8([[30, 40], [80, 50]]))
    assert (metrics.sse(a, b), metrics.max_error(a, b)) == (50**2 + 130**2, 130)
    assert metrics.rmse(a, b) == pytest.approx(np.sqrt(19400 / 2))
    assert metrics.sse(a[:, :1], a[:, 0]) == 0 and metrics.accuracy(a[:, 1:], a[:, 0]) == 0.5
    with pytest.raises(ValueError, match="one shape"):
        metrics.sse(a, a[:, 0])


def test_mcculloch_pitts_gates():
    assert ff.neuron([1, 1], 2, BITS).tolist() == [0, 0, 0, 1]
    assert ff.neuron([1, 1], 1, BITS).tolist() == [0, 1, 1, 1]
    assert ff.neuron([-1], 0, [0, 1]).tolist() == [1, 0]


def test_the_3_3_2_graph_is_a_multilayer_perceptron(tmp_path):
    units = [ff.Unit([1, 2, 3], "tanh", k) for k in (4, 5, 6)] + [
        ff.Unit([4, 5, 6], "linear", k) for k in (7, 8)
    ]
    io.save(tmp_path / "graph", ff.init_graph(KEY, units))
    graph = io.load(tmp_path / "graph")
    assert (graph.input_nodes, graph.hidden_nodes, graph.output_nodes) == ((1, 2, 3), (4, 5, 6), (7, 8))
    assert (len(graph.units), len(graph.nodes), set(graph.links.values())) == (5, 8, {"forward"})
    layers = graph.units[:3], graph.units[3:]
    network = ff.Network(
        [[unit.weights for unit in layer] for layer in layers],
        [[unit.threshold for unit in layer] for layer in layers],
    )
    x = np.float32(RANDOM.normal(size=(4, 3)))
    derivative = jax.jit(jax.grad(ff.squared_error))
    np.testing.assert_allclose(
        derivative(graph, (x, Y)).units[1].weights, derivative(network, (x, Y)).weights[0][1], 1e-4
    )


def test_lateral_and_recurrent_links():
    units = [
        ff.Unit(["x", "b", "y"], "linear", "a", [1, -1, 0.5]),
        ff.Unit(["x", "b"], "linear", "b", [2, 0.5]),
        ff.Unit("a", "linear", "y"),
    ]
    graph = ff.Graph(units, outputs=["y"])
    others = {link: kind for link, kind in graph.links.items() if kind != "forward"}
    assert others == {("b", "a"): "lateral", ("y", "a"): "recurrent", ("b", "b"): "recurrent"}
    assert graph.run([1, 0, 0]).tolist() == [[1, 2, 0], [-2, 1, 1], [-0.5, 0.5, -2]]
    with pytest.raises(ValueError, match="cycle"):
        graph([1])


def test_backpropagation_by_hand_equals_a_jax_grad_step(x64):
    params, rate, gain = ff.init(KEY, (2, 3, 2), activation="logistic", output="logistic", gain=1.5), 0.3, 1.5
    w, big_w = (np.c_[w, t] for w, t in zip(params.weights, params.thresholds, strict=True))
    a = np.append(X[0], -1)  # a threshold is the weight of an input fixed at −1
    h = np.append(1 / (1 + np.exp(-gain * w @ a)), -1)
    out = 1 / (1 + np.exp(-gain * big_w @ h))
    delta = (Y[0] - out) * gain * out * (1 - out)
    psi = (gain * h * (1 - h) * (delta @ big_w))[:-1]
    by_hand = w + rate * np.outer(psi, a), big_w + rate * np.outer(delta, h)

    grad = jax.jit(jax.grad(lambda p: 0.5 * jnp.sum((Y[0] - ff.apply(p, X[0])) ** 2)))(params)
    stepped = jax.tree.map(lambda p, g: p - rate * g, params, grad)
    for result in stepped, ff.backpropagation(params, X[:1], Y[:1], rate=rate, epochs=1).params:
        for expected, weights, thresholds in zip(by_hand, result.weights, result.thresholds, strict=True):
            np.testing.assert_allclose(np.c_[weights, thresholds], expected, rtol=1e-12)


@pytest.mark.parametrize(("rule", "derivative"), [(ff.supervised_hebb, False), (ff.delta_rule, True)])
def test_one_layer_rules_follow_their_formulas(rule, derivative):
    params = ff.Network([np.eye(2)], [np.zeros(2)], output="tanh", gain=2)
    w = np.eye(2, 3)
    for a, b in zip(np.c_[X, -np.ones(4)], Y, strict=True):
        out = np.tanh(2 * w @ a)
        w += 0.1 * np.outer((b - out) * (2 * (1 - out**2) if derivative else 1), a)
    result = rule(params, X, Y, rate=0.1, epochs=1).params
    np.testing.assert_allclose(np.c_[result.weights[0], result.thresholds[0]], w, atol=1e-5)


def test_integer_images_are_safe():
    images = np.full((4, 2), 200, np.uint8)
    assert ff.hebb(images).tolist() == [[160_000] * 2] * 2
    assert ff.hebb(images, [1, 1, -1, 1], rate=0.5).tolist() == [[200, 200]]
    network = ff.Network([np.uint8([[2, 2]])], [np.uint8([1])])
    assert ff.apply(network, images).tolist() == [[799]] * 4
    assert ff.squared_error(network, (images, images[:, 0])) == 2 * 599**2


def test_cross_entropy():
    two, one = ff.Network([np.eye(2)], [np.zeros(2)]), ff.Network([[[-1, 1]]], [[0]])
    classes = np.array([0, 1, 1, 0])
    expected = np.mean(np.log(np.exp(X).sum(1)) - X[range(4), classes])
    for network, y in (two, classes), (two, np.eye(2)[classes]), (one, classes):
        assert jax.jit(ff.cross_entropy)(network, (X, y)) == pytest.approx(expected, rel=1e-5)
    for wrong in -1, 0.5, 2:
        assert np.isnan(jax.jit(ff.cross_entropy)(two, (X, np.array([0, 1, 1, wrong], float))))


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_delay_embedding(lags, delay, horizon):
    x, y = ff.delay_embed(np.arange(20)[:, None] * [1, -1], lags, delay=delay, horizon=horizon)
    assert x[0, 0] == 0 and y[-1, -1] == -19 and (x[:, 1::2] == -x[:, ::2]).all()
    assert (np.diff(x[:, ::2]) == delay).all() and (y[:, ::2] == x[:, -2:-1] + 1 + np.arange(horizon)).all()


def test_forecasts_feed_back():
    fibonacci = ff.Network([[[1, 1]]], [[0]])
    assert ff.forecast(fibonacci, [9, 1, 1], 4).tolist() == [2, 3, 5, 8]
    assert ff.forecast(fibonacci, [1, 1, 1], 4, delay=2).tolist() == [2, 3, 4, 6]
    assert ff.forecast(ff.Network([[[0, 1], [-1, 0]]], [[0, 0]]), [[1, 2]], 2).tolist() == [[2, -1], [-1, -2]]


def test_elman_follows_its_equation_and_learns_what_needs_memory(tmp_path):
    series = np.tile([0, 1, 0, -1], 10)  # what follows a zero depends on what came before it
    params = ff.train(
        ff.init_elman(KEY, (1, 4, 1)), series[:-1], series[1:], optax.adam(0.03), epochs=300
    ).params
    io.save(tmp_path / "elman", params)
    (w, v), (hidden, out), h, expected = (
        *jax.device_get([params.layers.weights, params.layers.thresholds]),
        np.zeros(4),
        [],
    )
    for value in series:
        h = np.tanh(w @ [value] + np.asarray(params.recurrent) @ h - hidden)
        expected.append(v @ h - out)
    np.testing.assert_allclose(ff.apply(io.load(tmp_path / "elman"), series), expected, atol=1e-4)
    np.testing.assert_allclose(ff.forecast(params, series, 8), series[:8], atol=0.15)


def test_a_new_rate_compiles_nothing():
    for n, guard in (1, contextlib.nullcontext()), (2, no_compiling()):
        with guard:
            run = ff.backpropagation(LINE, [[1, 0]], [0], rate=0.1 * n, momentum=0.1 * n, target=-n, epochs=1)
        assert np.asarray(run.params.weights[0])[0, 0] == pytest.approx(1 - 0.1 * n)


def test_a_trained_network_can_be_trained_further():
    xor, adam = [0, 1, 1, 0], optax.adam(0.05)
    for seed in range(4):
        params = ff.train(ff.init(jax.random.key(seed), (2, 5, 1)), X, xor, adam, epochs=200).params
        again = ff.train(params, X, xor, adam, epochs=200)
        assert not again.diverged
        np.testing.assert_allclose(again.params(X)[:, 0], xor, atol=0.01)


LEVELS = np.linspace(0, 1, 40)
SMALL = {"hidden": [3], "optimizer": "adam", "epochs": 60, "restarts": 3, "batch_size": 8}


def test_no_columns_unit_changes_what_the_others_learn():
    x = np.random.default_rng(0).random((40, 3))
    y, units, offsets = x[:, :2] * x[:, 1:], np.array([1e-12, 1, 1e12]), np.array([0, 1e9, 0])
    plain = ff.fit(KEY, x, y, **SMALL).model.predict(x)
    mixed = ff.fit(KEY, units * x + offsets, units[::2] * y, **SMALL).model
    for outputs in mixed.predict, mixed:
        np.testing.assert_allclose(outputs(units * x + offsets) / units[::2], plain, atol=2e-3)


def test_a_fit_is_the_training_loop_however_it_is_cut_and_in_any_units(monkeypatch):
    x, y = LEVELS[:, None], LEVELS[:, None] ** 2
    with counting() as crossed:
        fit = ff.fit(KEY, x, y, **SMALL)
    assert crossed.bytes < 4000 and len(fit.scores) == 3
    own = jax.random.fold_in(KEY, fit.scores.argmin())
    scaled, (kept, held) = (
        (fit.model.input_scaling.apply(x), fit.model.output_scaling.apply(y)),
        ff.split(KEY, 40, 0.15),
    )
    run = ff.train_shuffled(
        own,
        ff.init(own, (1, 3, 1)),
        *(each[kept] for each in scaled),
        optax.adam(optax.linear_schedule(0.02, 0, 300)),
        epochs=60,
        batch_size=8,
        validation=[each[held] for each in scaled],
    )
    np.testing.assert_allclose(
        [fit.losses, fit.validation_losses], [run.losses, run.validation_losses], rtol=1e-3
    )
    np.testing.assert_allclose(jax.jit(ff.apply)(fit.model, LEVELS), fit.model.predict(x)[:, None], atol=1e-5)
    with no_compiling():
        shifted = ff.fit(KEY, 1e9 + 1e-3 * x, 1e-20 * y, **SMALL).model
        many = shifted.predict(np.tile(1e9 + 1e-3 * x, (20, 1)))
    np.testing.assert_allclose(many.reshape(20, 40) / many[:40], 1, rtol=1e-4)
    layers = np.hstack([scaled[0], *jax.jit(ff.Network.layers)(fit.model.network, scaled[0])])
    np.testing.assert_allclose(fit.model.extents, [layers.min(0), layers.max(0)], atol=1e-5)
    np.testing.assert_allclose(1e20 * shifted.predict(1e9 + 1e-3 * x), fit.model.predict(x), atol=2e-3)
    np.testing.assert_allclose(1e20 * shifted(1e9 + 1e-3 * x), fit.model(x), atol=2e-3)
    monkeypatch.setattr("jaxneuro.restarts._budget._LONGEST_SPAN", 3)
    assert np.array_equal(ff.fit(KEY, x, y, **SMALL).losses, fit.losses)
    with pytest.raises(ff.DivergenceError):
        ff.fit(KEY, x, y, rate=1e12, **SMALL)


def test_a_long_epoch_is_taken_in_blocks_that_change_nothing(monkeypatch):
    whole = ff.fit(KEY, LEVELS, LEVELS**2, **SMALL)
    monkeypatch.setattr("jaxneuro._fit_driver.block_length", lambda *_: 2)  # of an epoch's five batches
    blocked = ff.fit(KEY, LEVELS, LEVELS**2, **SMALL)
    np.testing.assert_allclose(blocked.losses, whole.losses, rtol=1e-3)
    np.testing.assert_allclose(blocked.scores, whole.scores, rtol=1e-3)
    monkeypatch.setattr("jaxneuro.restarts._budget._LONGEST_SPAN", 2)
    assert np.array_equal(ff.fit(KEY, LEVELS, LEVELS**2, **SMALL).losses, blocked.losses)
    cut = ff.fit(KEY, LEVELS, LEVELS**2, stop=lambda: True, **SMALL)
    assert len(cut.losses) == 1 and whole.validation_losses[0] < cut.validation_losses[0] < np.inf


def test_an_accelerator_takes_all_restarts_at_once_and_no_step_waits():
    with as_on_an_accelerator():
        assert planned(lambda: ff.fit(KEY, LEVELS, LEVELS**2, **SMALL | {"restarts": 8})) == (8, 0)


@pytest.mark.parametrize("options", [SMALL, {"hidden": [3], "epochs": 60, "restarts": 2}])
def test_a_fit_that_is_stopped_gives_the_best_so_far(options):
    whole, seen = ff.fit(KEY, LEVELS, LEVELS**2, **options), []
    for limit in (
        {"stop": lambda: True},
        {"seconds": 0},
        {"stop": lambda: len(seen) > 1, "progress": seen.append},
    ):
        fit = ff.fit(KEY, LEVELS, LEVELS**2, **options, **limit)
        assert 0 < len(fit.losses) < len(whole.losses) and np.isfinite(fit.losses).all()
        assert whole.scores.min() < fit.scores.min() and fit.validation_losses.min() in fit.scores
        assert np.isfinite(fit.model.predict(LEVELS)).all()
    enough = ff.fit(KEY, LEVELS, LEVELS**2, target=0.2, **options)
    assert enough.scores.min() <= 0.2 and len(enough.losses) < len(whole.losses)


def test_a_fit_goes_on_from_an_initial_model():
    x, labels = np.arange(8.0), list("aaabbbcc")
    first = ff.fit(KEY, x, labels, hidden=[], epochs=200)
    again = ff.fit(KEY, x[3:], labels[3:], epochs=5, rate=1e-4, initial=first.model)
    assert again.model.labels == ("a", "b", "c") and again.model.input_scaling == first.model.input_scaling
    np.testing.assert_allclose(again.model.probabilities(x), first.model.probabilities(x), atol=1e-3)
    for rows, y, message in (x[:1], ["d"], "no class 'd'"), ([[1, 2]], ["a"], "has 1 inputs"):
        with pytest.raises(ValueError, match=message):
            ff.fit(KEY, rows, y, initial=first.model)


def test_scaling_goes_by_blocks_and_tames_rare_values():
    x = RANDOM.normal(size=(700, 400)) * 10.0 ** RANDOM.integers(-200, 200, 400)
    x[:, 0], x[:, 1] = 7, np.arange(700) == 3
    exact, tamed = (scaling_of(x, exact=exact).apply(x) for exact in (True, False))
    np.testing.assert_allclose([exact.mean(0), exact.std(0)], [np.zeros(400), np.arange(400) > 0], atol=1e-9)
    assert np.ptp(tamed[:, 1]) == pytest.approx(6)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.floats(0, 0.9))
def test_a_split_keeps_every_row_once_and_every_class_for_training(labels, share):
    kept, held = ff.split(KEY, len(labels), share, labels)
    assert sorted([*kept, *held]) == list(range(len(labels))) and {labels[k] for k in kept} == set(labels)
    for label in set(labels):
        assert abs(sum(labels[k] == label for k in held) - share * labels.count(label)) < 4


LINE = ff.Network([[[1, 1]]], [[0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.init(KEY, (2,)), "sizes must give"),
        (lambda: ff.Network([[[1]]], [[0]], "than"), "unknown activation 'than'"),
        (lambda: ff.Network([[[1, 1]]], [[0, 0]]), "thresholds of shape"),
        (lambda: LINE([1, 2, 3]), "expected 2 inputs"),
        (lambda: ff.delta_rule(LINE, X, Y), r"the targets \(1, 2\)"),
        (lambda: ff.delta_rule(LINE, X, [0, 1, np.nan, 0]), "targets must be finite"),
        (lambda: ff.delta_rule(LINE, X, Y[:, 0], rate=-1), "must be positive"),
        (lambda: ff.delta_rule(ff.Network([[[1]]], [[0]], output="step"), [1], [1]), "no gradient"),
        (lambda: ff.fit(KEY, X, Y, activation="sign", optimizer="adam"), "no gradient"),
        (
            lambda: ff.train(ff.Graph([ff.Unit("a", "step", "b")]), [1], [1], ff.lbfgs(), epochs=1),
            "no gradient",
        ),
        (lambda: ff.perceptron_rule(ff.Network([[[1]]], [[0]], output="sign"), [1], [0]), "-1 or 1"),
        (lambda: ff.Graph([ff.Unit("a", "step", "b")] * 2), "one unit, not of 2"),
        (lambda: ff.fit(KEY, X, np.array(["a", "b", None, "a"])), "label 2, counted from 0, is missing"),
        (lambda: ff.fit(KEY, X, ["a"] * 4), "2 to 1,000 different labels"),
        (lambda: ff.fit(KEY, X, Y, hidden=[10**4, 10**4]), "past the limit"),
        (lambda: ff.forecast(LINE, [1], 3), "≥ 2 steps"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
