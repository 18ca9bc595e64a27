"""A model on crossbars, against the model itself, the circuit's transient, and ngspice."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import no_compiling
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import dynamics, feedforward, hardware, io, layered
from jaxneuro.hardware import _build

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(12, 5)) * [1, 10, 0.1, 1, 0] + [0, 50, 0, 1e6, 7]
SCALING = feedforward.Scaling((0.0, 50.0, 0.0, 1e6, 7.0), (1.0, 10.0, 0.1, 1.0, 0.0))
PLAIN = feedforward.Scaling((0.0,) * 5, (1.0,) * 5)


def model_of(network):
    return feedforward.Model(network, SCALING, feedforward.Scaling((3.0, -1.0), (2.0, 0.5)))


@functools.cache
def model(kind, hidden=(4,)):
    if kind != "layered":
        return model_of(feedforward.init(KEY, (5, *hidden, 2), activation=kind, scale=2.0))
    net = layered.init(KEY, (5, *hidden, 2), feedback=0.3)
    return model_of(layered.stabilize(jax.tree.map(lambda x: 2 * x + 0.1, net)))


@functools.cache
def circuit(kind, hidden=(4,), **options):
    return hardware.build(model(kind, hidden), examples=X, **options)


@pytest.mark.parametrize(
    ("kind", "hidden", "options"),
    [
        ("relu", (4,), {}),
        ("tanh", (4, 3), {"supply": 5.0, "resistance": (1e4, 1e5)}),
        ("logistic", (4,), {}),
        ("linear", (), {}),
        ("layered", (), {}),
        ("layered", (4,), {}),
        ("layered", (4, 3), {"resistance": (1e4, 1e6)}),
    ],
)
def test_the_ideal_circuit_computes_its_model(kind, hidden, options):
    outputs = hardware.infer(circuit(kind, hidden, **options), X)
    np.testing.assert_allclose(outputs, model(kind, hidden).predict(X), atol=2e-4)


@given(st.integers(0, 2**31), st.floats(-6, 3), st.floats(0, 1))
def test_any_weights_fit_the_devices_and_the_rails(seed, power, share):
    """Weights of any size, of which any share is zero."""
    rng = np.random.default_rng(seed)
    net = jax.tree.map(
        lambda x: (rng.normal(size=x.shape) * (rng.random(x.shape) > share) * 10**power).astype(x.dtype),
        model("relu").network,
    )
    chip, exact = hardware.build(model_of(net), examples=X), net(SCALING.apply(X))
    assert max(chip.normal.max(), chip.inverted.max()) <= 1.00001e-5 and chip.leak.min() > 0
    assert (chip.gain * chip.swing).min() > 3.99
    outputs = (hardware.infer(chip, X) - np.array([[3, -1]])) / np.array([[2, 0.5]])
    np.testing.assert_allclose(outputs, exact, atol=1e-3 * np.abs(exact).max() + 1e-6)


def test_only_real_synapses_get_devices():
    def devices(chip):
        return int((chip.normal > 0).sum() + (chip.inverted > 0).sum())

    assert devices(circuit("relu")) == 4 * 4 + 2 * 4  # the last input is constant
    assert devices(circuit("layered")) == 4 * 4 + 2 * 2 * 4
    assert devices(hardware.memristors(circuit("relu"), 4, on_off=10)) == 2 * (4 * 5 + 2 * 4)
    netlist = hardware.to_spice(circuit("relu"), np.zeros(11), 1e-6)
    assert sum(line[:2] != "Rl" and line[:1] == "R" for line in netlist.splitlines()) == 24


def test_each_device_of_a_pair_drifts_by_its_own_exponent():
    chip = circuit("tanh", (4, 3), supply=5.0, resistance=(1e4, 1e5))
    exponents = np.random.default_rng(0).uniform(0, 0.1, (2, *chip.normal.shape))
    for given_as in exponents, tuple(exponents):
        aged = hardware.drift(chip, 1e4, given_as)
        np.testing.assert_allclose(
            [aged.normal / chip.normal, aged.inverted / chip.inverted], 1e4**-exponents, 1e-5
        )
    with pytest.raises(ValueError, match="differential pair drift apart"):
        hardware.drift(chip, 1e4, exponents[0])


@pytest.mark.parametrize(("kind", "bits"), [("relu", None), ("relu", (12, None)), ("layered", None)])
@pytest.mark.filterwarnings("error")
def test_the_rows_that_depart_from_the_model_are_those_said_to_be_clipped(kind, bits):
    chip, rng = circuit(kind, **({"bits": bits} if bits else {})), np.random.default_rng(0)
    hardware.infer(chip, X)
    for _ in range(20):
        rows = X.mean(axis=0) + (X - X.mean(axis=0)) * 10 ** rng.uniform(-0.5, 0.7, (12, 1))
        rows[0] = X[0] + 100
        clipped = np.asarray(hardware.clipped(chip, rows))
        with pytest.warns(RuntimeWarning, match=f"clips {clipped.sum()} of 12 rows"):
            errors = np.abs(hardware.infer(chip, rows) - model(kind).predict(rows)).max(axis=1)
        assert errors[~clipped].max() < 0.02 < errors[clipped].max()
    with pytest.warns(RuntimeWarning, match="clips 1 of 1"):
        hardware.present(chip, rows[0])


def test_clipping_is_reported_under_jit_and_vmap(recwarn):
    chips = hardware.sample(KEY, circuit("relu"), lambda key, c: hardware.mismatch(key, c, 0.01), 3)
    run = jax.jit(jax.vmap(hardware.infer, (0, None)))
    for rows, warnings in (X, 0), (X + 100, 1):
        run(chips, rows).block_until_ready()
        jax.effects_barrier()
        assert sum("clips some rows" in str(warning.message) for warning in recwarn) == warnings


def test_each_crossbar_has_its_own_levels():
    chip = hardware.memristors(circuit("layered"), 3)
    for devices in chip.tiles.matrices(chip.normal + chip.inverted):
        assert set(np.round(np.ravel(devices / devices.max()), 5)) <= {0, 0.5, 1}


@pytest.mark.filterwarnings("ignore:the circuit clips")
def test_converters_round_to_their_codes():
    low, high = X.min(axis=0), X.max(axis=0)
    step = np.where(high > low, high - low, 1) / 7
    coded = low + step * np.round((np.clip(1.000001 * X - 1, low, high) - low) / step)
    outputs = hardware.infer(circuit("relu", bits=(3, None)), 1.000001 * X - 1)
    np.testing.assert_allclose(outputs, model("relu").predict(coded), atol=2e-4)

    chip, exact = circuit("relu", bits=(None, 2)), model("relu").network(SCALING.apply(X))
    codes = 1.5 * np.abs(exact).max() * np.array([-1, -1 / 3, 1 / 3, 1])
    nearest = codes[np.abs(exact[..., None] - codes[None, None]).argmin(axis=-1)]
    np.testing.assert_allclose(hardware.infer(chip, X), nearest * [2, 0.5] + [3, -1], atol=1e-4)
    assert "2 × output converter, 2 bit" in map(str, hardware.parts(chip))


def scattered(chip):
    chip = hardware.mismatch(KEY, hardware.memristors(chip, 8, on_off=20), 0.1)
    return hardware.drift(hardware.random_offset(KEY, hardware.faults(KEY, chip, open=0.1), 2e-3), 100.0)


IMPERFECT = {
    "scattered": (("logistic",), scattered),
    "wires": (
        ("layered", (4, 3)),
        lambda c: hardware.output_resistance(hardware.wire_resistance(c, 3e3), 5e3),
    ),
    "curves": (
        ("layered",),
        lambda c: hardware.transfer_curve(
            hardware.synapse_curve(c, lambda v: jnp.sinh(3 * v)), [-0.1, 0, 0.1, 0.3], [0, 0.1, 0.7, 0.9]
        ),
    ),
    "board": (
        ("relu",),
        lambda c: hardware.op_amp(c, 1e8, open_loop_gain=1e3, offset=1e-3, output_resistance=500.0),
    ),
}


@pytest.mark.parametrize("name", IMPERFECT)
def test_an_imperfect_chip_rests_where_its_transient_and_ngspice_end(name):
    design, spoil = IMPERFECT[name]
    chip, rows, hold = spoil(circuit(*design, tile=3)), X[:3], 3e-6
    outputs = hardware.infer(chip, rows)
    if chip.wire_resistance is not None:  # another chip's solved wires must not be reused
        assert np.abs(outputs - hardware.infer(chip.replace(wire_resistance=0.0), rows)).max() > 0.01
    assert np.abs(outputs - model(*design).predict(rows)).max() > 0.01
    shown, times = hardware.present(chip, rows, hold=hold), hold * np.arange(1, 4)
    if name in ("wires", "curves") or not hardware.has_ngspice():  # a transient has two kinds of block
        run = hardware.simulate(shown, np.zeros(chip.size), times[-1], save=times, probe=False)
        np.testing.assert_allclose(hardware.read_out(chip, run.outputs), outputs, atol=2e-3)
    if hardware.has_ngspice():
        spice = hardware.run_spice(
            hardware.to_spice(shown, np.zeros(chip.size), times[-1], points=100, tolerance=1e-4)
        )
        np.testing.assert_allclose(hardware.read_out(chip, spice.at(times).outputs), outputs, atol=2e-3)


def test_the_report_counts_the_power_of_each_resistor():
    chip = hardware.present(circuit("relu"), X[0])
    report = hardware.report(chip, np.zeros(chip.size))
    v, (nodes, amplifiers) = np.asarray(report.v), chip.tiles.places()
    x = np.asarray(chip.swing * chip.curve(report.v, chip.gain))[amplifiers]
    heat = chip.normal @ (x - v[nodes]) ** 2 + chip.inverted @ (x + v[nodes]) ** 2 + chip.leak @ v**2
    assert report.settled and 4e-7 < report.settling_time < 1.2e-6  # three stages of 100 ns
    np.testing.assert_allclose(report.heat, heat, rtol=1e-3)


def test_each_row_meets_its_own_noise():
    """With no hidden layer, the variances add up in closed form."""
    chip, rows = circuit("linear", ()), np.tile(X[0], (4000, 1))
    weights, unit = model("linear", ()).network.weights[0].at[:, 4].set(0), np.array([2, 0.5])
    knees = np.sqrt(1.380649e-23 * 3e6 / chip.capacitance) * chip.gain
    variance = weights**2 @ (knees[:5] * chip.converters.reach[0]) ** 2
    variance += (knees[5:] * chip.converters.reach[1]) ** 2
    outputs = hardware.infer(hardware.thermal_noise(KEY, chip, 3e6), rows)
    np.testing.assert_allclose(outputs.std(axis=0), unit * np.sqrt(variance), rtol=0.05)

    noisy = hardware.read_noise(KEY, chip, 0.01, 1.0, samples=4000)
    clean = hardware.present(chip, X[0])
    v = hardware.simulate(clean, np.zeros(7), 3e-6).v
    x, normal, inverted = v[:5] * chip.gain[:5], *(g.reshape(2, 5) for g in (chip.normal, chip.inverted))
    squares = (normal * (x[None] - v[5:, None])) ** 2 + (inverted * (x[None] + v[5:, None])) ** 2
    volts = 0.01 * np.sqrt(squares.sum(axis=1)) / (chip.capacitance / 1e-7)[5:]
    expected = unit * volts * chip.gain[5:] * chip.converters.reach[1]
    np.testing.assert_allclose(hardware.infer(noisy, rows).std(axis=0), expected, rtol=0.05)


def test_the_gradient_is_that_of_the_resting_state(x64):
    chip = hardware.build(jax.tree.map(lambda x: x.astype(float), model("layered")), examples=X)
    direction = np.cos(np.arange(len(chip.normal)))

    @jax.jit
    def total(step):
        return hardware.infer(chip.replace(normal=chip.normal * (1 + step * direction)), X).sum()

    np.testing.assert_allclose(jax.grad(total)(0.0), (total(1e-3) - total(-1e-3)) / 2e-3, rtol=5e-3)


def test_many_rows_go_through_in_blocks():
    rows = np.resize(X[:11], (3, 133_333, 5))  # two blocks, of which the last is not full
    outputs = hardware.infer(circuit("relu"), rows)
    expected = np.resize(model("relu").predict(X[:11]), (3, 133_333, 2))
    np.testing.assert_allclose(outputs, expected, atol=2e-4)


def test_rows_are_taken_as_predict_takes_them():
    kinds = (None, ("blue", "green", "red"), ("no", "yes"))
    fitted = dataclasses.replace(model("relu"), input_scaling=PLAIN, categories=kinds)
    rows = [[0.5, "Red", "no"], [-1.0, "blue", "yes"], [2.0, "green", "yes"]] * 4
    chip = hardware.build(fitted, examples=rows)
    np.testing.assert_allclose(hardware.infer(chip, rows), fitted.predict(rows), atol=2e-4)
    np.testing.assert_array_equal(
        *(hardware.present(chip, x).input for x in (rows[0], fitted.encode(rows)[0]))
    )
    pictures = fitted.encode(rows).reshape(12, 5, 1)
    np.testing.assert_allclose(hardware.infer(chip, pictures), fitted.predict(pictures), atol=2e-4)
    with pytest.raises(ValueError, match="'pink' is none of the categories"):
        hardware.infer(chip, [[0.5, "pink", "no"]])


def test_another_fit_of_the_same_shape_compiles_nothing():
    other = dataclasses.replace(model("relu"), input_scaling=PLAIN)
    hardware.infer(circuit("relu"), X)
    with no_compiling():
        outputs = hardware.infer(hardware.build(other, examples=X - X[0]), X - X[0])
    np.testing.assert_allclose(outputs, other.predict(X - X[0]), atol=1e-3)


def test_a_board_holds_the_weights_that_training_programs():
    board = hardware.op_amp(circuit("relu"), 1e8)
    weights, biases = _build.weights_in(board)
    wanted = _build.LayerWeights(*jax.tree.map(lambda x: 0.5 * x, (weights, biases)))
    held = jax.jit(lambda: _build.weights_in(_build.programmed(board, wanted)))()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), held, wanted)


@pytest.mark.filterwarnings("ignore:the circuit clips")
def test_a_chip_that_finds_no_rest_is_nan_and_counts_as_failed():
    def hunting(key, chip):  # strong feedback of the wrong sign
        normal, inverted = map(chip.tiles.matrices, (chip.normal, chip.inverted))
        normal[-1], inverted[-1] = inverted[-1], normal[-1]
        gain = chip.gain.at[5:].multiply(30)
        return chip.replace(normal=chip.tiles.flat(normal), inverted=chip.tiles.flat(inverted), gain=gain)

    assert np.isnan(hardware.infer(hunting(KEY, circuit("layered")), X)).any()
    with pytest.warns(RuntimeWarning, match="failed for 2 of 2"):
        hardware.monte_carlo(
            KEY, circuit("layered"), hunting, lambda c: ~(hardware.infer(c, X) > 1e9), chips=2
        )


@functools.cache
def rings():
    x = np.random.default_rng(0).uniform(-1, 1, (512, 2))
    y = np.where((x**2).sum(axis=1) < 0.6, "inside", "outside")
    return x, y, layered.fit(KEY, x[:256], y[:256], hidden=(16,), epochs=300).model


def accuracy(chip):
    x, y, _ = rings()
    return (hardware.infer(chip, x[256:]).argmax(axis=1) == (y[256:] == "outside")).mean()


@pytest.mark.optimized
def test_training_in_place_recovers_a_chip_through_which_no_gradient_passes():
    x, y, fitted = rings()
    design = hardware.build(fitted)

    @jax.custom_jvp
    def chip(design):
        return hardware.random_offset(KEY, hardware.mismatch(KEY, design, 0.25), 0.02)

    chip.defjvp(lambda *_: pytest.fail("the chip was differentiated"))
    tuned = hardware.train_in_place(KEY, design, chip, x[:256], y[:256], epochs=200)
    assert accuracy(design) > 0.95 and accuracy(chip(design)) < 0.85 and accuracy(chip(tuned.circuit)) > 0.94
    assert (tuned.circuit.leak == design.leak).all() and (tuned.circuit.gain == design.gain).all()
    assert max(tuned.circuit.normal.max(), tuned.circuit.inverted.max()) <= 1.00001e-5


@pytest.mark.optimized
def test_training_for_the_spread_lowers_the_error_of_unseen_chips():
    x = np.random.default_rng(0).uniform(-1, 1, (128, 3))
    y = 100 + np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]
    design = hardware.build(feedforward.fit(KEY, x, y, hidden=(16,), optimizer="adam", epochs=300).model)

    def process(key, chip):
        return hardware.mismatch(key, hardware.memristors(chip, 3), 0.05)

    @jax.jit
    def error(design):
        chips = hardware.sample(jax.random.key(1), design, process, 16)
        return jnp.sqrt(jnp.mean((jax.vmap(hardware.infer, (0, None))(chips, x)[..., 0] - y[None]) ** 2))

    # With so few levels, rounding in the last digit moves a run's error by a tenth of the design's.
    runs = [hardware.train(key, design, process, x, y, epochs=400) for key in jax.random.split(KEY, 5)]
    assert np.mean([error(run.circuit) for run in runs]) < 0.7 * error(design)


def test_a_fitted_model_builds_with_no_data_and_the_command_writes_it(cli, tmp_path):
    x, _, fitted = rings()
    io.save(tmp_path / "model", fitted)
    outputs = hardware.infer(hardware.build(io.load(tmp_path / "model")), x)
    np.testing.assert_allclose(jax.nn.softmax(outputs), fitted.probabilities(x), atol=1e-4)
    options = ["--out", tmp_path / "chip.cir", "--bits", 4, "--input", "0.1,-0.9", "--levels", 8]
    result = cli("spice", tmp_path / "model", *options, *["--check"] * hardware.has_ngspice())
    assert result.exit_code == 0, result.output
    assert "Answers outside" in result.stdout and "2 × input converter, 4 bit" in result.stdout

    assert "CLIPPED" not in result.stdout and "clips" not in result.stderr
    result = cli("spice", tmp_path / "model", *options, "--input", "0.1,-3")
    assert "CLIPPED" in result.stdout and result.stderr.count("clips") == 1

    io.save(tmp_path / "old", dataclasses.replace(fitted, extents=None))
    result = cli("spice", tmp_path / "old", *options)
    assert "Answers outside" in result.stdout and "does not record the ranges" in result.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hardware.build(model("relu")), "pass rows of data as examples="),
        (lambda: hardware.build(model("relu"), examples=X[:, :3]), "examples of 5 inputs"),
        (lambda: hardware.build(model("relu").network), "or the .model of a fit"),
        (lambda: circuit("step"), "linear, relu, tanh or logistic"),
        (lambda: circuit("relu", bits=0), "bits must be a whole number"),
        (lambda: circuit("relu", tile=1000), "tile must be"),
        (lambda: circuit("relu", resistance=(1e4, 1e4)), "on/off ratio"),
        (lambda: circuit("relu", resistance=(1e4, 1e5), prune=True), "nothing to prune"),
        (lambda: hardware.build(dynamics.Network(np.eye(2)), bits=4), "for a fitted model"),
        (lambda: hardware.infer(hardware.build(dynamics.Network(np.eye(2))), X), "from a fitted model"),
        (lambda: hardware.infer(circuit("relu"), X[:, :4]), "expected 5 inputs"),
        (lambda: hardware.infer(circuit("relu"), X * np.nan), "must be finite"),
        (lambda: hardware.infer(hardware.inductors(circuit("layered"), 9.0), X), "may never rest"),
        (lambda: hardware.present(circuit("relu"), X), "several with hold="),
        (lambda: hardware.read_out(circuit("relu"), np.zeros(2)), "expected 11 voltages"),
        (lambda: hardware.train_in_place(KEY, circuit("relu"), None, X, X[:, :2]), "feedforward circuit"),
        (lambda: hardware.train(KEY, circuit("relu"), None, X, X[:5, :2]), "12 rows of inputs but 5"),
        (
            lambda: hardware.build(
                dataclasses.replace(model("relu"), network=jax.tree.map(jnp.log, model("relu").network))
            ),
            "weights must be finite",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
