"""A netlist's analyses, gradients and tuning, against closed forms, finite differences and ngspice."""

import functools
import runpy
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from jaxneuro import dynamics, hardware
from jaxneuro._double import in_double
from jaxneuro.hardware._nodal._elimination import RIGHT, Elimination

pytestmark = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

ROOT = Path(__file__).parent.parent
FAMILIES = runpy.run_path(str(ROOT / "benchmarks" / "problems" / "netlists.py"))
KEY = jax.random.key(0)
RC = "a lag\nV1 in 0 dc 2 ac 1 pulse(0 1 0 1n)\nR1 in out 1k\nC1 out 0 1u\n"
AMPLIFIER = """one stage
Vcc vcc 0 9
Vin in 0 ac 1 pulse(0 20m 1u 1u 1u 5u 20u)
Cin in b 10n
R1 vcc b 100k
R2 b 0 22k
Rc vcc out 4.7k
Re e 0 1k
Cl out 0 200p
Q1 out b e q
.model q npn bf=150 vaf=80 cje=20p cjc=8p tf=0.4n
"""


def apart(netlist, duration, v0=None, tolerance=1e-5):
    """The largest difference from ngspice, as a share of each node's swing."""
    run, nodes = hardware.simulate(netlist, v0, duration, save=101), netlist.outer_nodes
    text = hardware.to_spice(netlist, v0, 1.01 * duration, points=10_000, tolerance=tolerance)
    true = hardware.run_spice(text).at(run.times).voltage(nodes)
    return np.max(
        np.abs(run.voltage(nodes) - true) / (np.ptp(true, axis=0) + 0.01 * np.abs(true).max(axis=0) + 1e-3)
    )


@pytest.mark.parametrize(("size", "seed"), [(2, 0), (40, 1), (125, 2)])
def test_the_planned_elimination_solves_a_matrix_and_its_transpose(size, seed):
    rng = np.random.default_rng(seed)
    a = scipy.sparse.random_array((size, size), density=min(1, 2 / size), rng=rng).toarray()
    a = (a + np.diag(rng.uniform(2, 9, size)))[rng.permutation(size)]
    (rows, columns), b = np.nonzero(a), rng.normal(size=size)
    plan = Elimination(size + 1, rows + 1, columns + 1, a[rows, columns, None])

    @functools.partial(jax.jit, static_argnums=1)
    def solved(b, transposed):
        m = plan.empty().at[plan.places].add(a[rows, columns]).at[RIGHT + 1 : RIGHT + size + 1].set(b)
        return plan.solve(m[:, None], transposed)[1:, 0]

    with jax.enable_x64():
        for transposed, matrix in (False, a), (True, a.T):
            x, exact = solved(b, transposed), np.linalg.solve(matrix, b)
            np.testing.assert_allclose(x, exact, atol=1e-5)  # a pivot may be a millionth of its row
            np.testing.assert_allclose(x + solved(b - matrix @ x, transposed), exact, rtol=0, atol=1e-11)


def test_double_precision_lasts_through_every_transformation():
    def tiny(x):
        return in_double(lambda x: (jnp.exp(1e-9 * x) - 1) * 1e9 * x, x)

    x = jnp.array([1.0, 3.0])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.jit(tiny)))(x), x**2, rtol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: jax.lax.map(tiny, x).sum())(x), 2 * x, rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(jax.jacfwd(tiny))(x), 2 * x, rtol=1e-6)
    with pytest.raises(ValueError, match="second derivatives"):
        jax.hessian(tiny)(1.0)


def test_a_lag_its_gradients_and_a_batch_with_a_failure_have_their_closed_forms():
    netlist, times = hardware.parse_netlist(RC), np.linspace(0, 3e-3, 7)

    def volts(ohms, **options):
        run = hardware.simulate(netlist.with_values({"r1": ohms}), None, 3e-3, save=times, **options)
        return run.voltage("OUT")

    ohms, with_sum = np.array([500.0, 1e3, -1.0]), lambda run: (run.sum(), run)
    gradients, runs = jax.jit(jax.vmap(jax.grad(lambda r: with_sum(volts(r)), has_aux=True)))(ohms)
    share = times / (ohms[:2, None] * 1e-6)
    np.testing.assert_allclose(runs[:2], 1 - np.exp(-share), atol=1e-4)
    assert np.isnan(runs[2]).all()
    by_ohms = -share * np.exp(-share) / ohms[:2, None]
    np.testing.assert_allclose(gradients[:2], by_ohms.sum(axis=1), rtol=2e-3)
    np.testing.assert_allclose(jax.jacfwd(volts)(1e3, adjoint=diffrax.ForwardMode()), by_ohms[1], atol=1e-6)

    point = hardware.operating_point(netlist)
    assert point.voltage("out") == pytest.approx(2) and point.current("V1") == pytest.approx(0, abs=1e-12)
    hertz = np.array([0, 100, 1e6])
    response = hardware.frequency_response(netlist, None, hertz).voltage("out")
    np.testing.assert_allclose(response, 1 / (1 + 2j * np.pi * hertz * 1e-3), rtol=1e-5)
    impedance = hardware.frequency_response(netlist, None, hertz, into="out").voltage("out")
    np.testing.assert_allclose(impedance, 1e3 * response, rtol=1e-5)


def test_a_sharp_edge_and_a_brief_formula_are_not_missed():
    cards = "V1 a 0 pulse(0 1 0.1 1n 1n 0.02 0.1)\nB1 b 0 v=abs(time-0.15)<0.6m\n.tran 1m 0.3 0 1m"
    run = hardware.simulate(hardware.parse_netlist(f"t\n{cards}"), save=[0.1, 0.11, 0.15, 0.2, 0.3])
    np.testing.assert_allclose(run.voltage(["a", "b"]).T, [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0]], atol=1e-4)


def test_a_tank_rings_from_its_initial_conditions_at_any_scale():
    netlist = hardware.parse_netlist("t\nC1 a 0 1m ic=3\nL1 a 0 1k ic=4m\n.tran 1m 20 uic")
    for scale in 1e-6, 1e3:
        tank = netlist.with_values({"C1": 1e-3 * scale, "L1": 1e3 * scale})
        run = hardware.simulate(tank, None, 20 * scale, save=50)
        angles = np.asarray(run.times) / scale
        np.testing.assert_allclose(run.voltage("a"), 3 * np.cos(angles) - 4 * np.sin(angles), atol=0.03)


@pytest.mark.parametrize("seed", [3, 5, 20])
def test_generated_circuits_agree_with_ngspice(seed):
    assert apart(hardware.parse_netlist(FAMILIES["random_circuit"](seed)), FAMILIES["RANDOM_SECONDS"]) < 0.005


@pytest.mark.parametrize("celsius", [-20, 110])
def test_semiconductors_follow_the_temperature_as_in_ngspice(celsius):
    netlist = hardware.parse_netlist(f"""t
        .temp {celsius}
        V1 a 0 5 ac 1
        R1 a d1 10k
        D1 d1 0 d
        R2 a d2 1g
        D2 0 d2 d
        R3 a b 1meg
        R4 a c 2k
        Q1 c b 0 0 q
        R5 a j1 1k
        J1 j1 j2 0 j
        R6 a j2 1meg
        R7 a m1 10k
        M1 m1 m1 m2 0 n w=10u l=2u ad=1n as=1n
        R8 m2 0 5k
        M2 m3 0 a a p w=2u l=9u
        R9 m3 0 5k
        R10 a m4 1g
        M3 m4 0 0 0 n
        .model d d is=1n n=1.7 isr=3n nr=2.2 cjo=9p eg=0.9 xti=2 tnom=25
        .model q npn is=5f bf=150 nf=1.02 ise=20f ne=1.4 xtb=1.5 cje=9p cjc=4p cjs=2p mjs=0.3
        .model j njf beta=0.2m vto=-1 is=1p cgs=3p cgd=2p
        .model n nmos vto=0.7 kp=90u gamma=0.4 phi=0.7 cj=0.5m is=10f
        .model p pmos vto=-0.8 kp=30u
    """)
    nodes, tight = netlist.outer_nodes, ".options reltol=1e-7 abstol=1e-15\n.end"
    texts = (
        hardware.to_spice(netlist),
        hardware.analysis_to_spice(netlist, None, "ac", hertz=(1e6, 1e7), per_decade=1),
    )
    point, response = (hardware.run_spice(text.replace(".end", tight)) for text in texts)
    np.testing.assert_allclose(
        hardware.operating_point(netlist).voltage(nodes), point.voltage(nodes), rtol=1e-3, atol=1e-6
    )
    ours = hardware.frequency_response(netlist, None, response.hertz).voltage(nodes)
    np.testing.assert_allclose(ours, response.voltage(nodes), rtol=3e-3)


def test_the_operations_of_formulas_and_repeated_waveforms_are_ngspices():
    formulas = """
        -v(a)**2 2^-v(a) pwr(v(a),3) v(a)^3 1-2-v(a)/4/2 v(a)>0?1:!v(a) u(v(a))+u2(v(a))+uramp(v(a)) i(V1)*1k
        (v(a)<1&&v(a)>-1||time>4.02m)*pi abs(v(a))+sgn(v(a))+atan(v(a)) ln(3+v(a))+log10(3+v(a)) nint(v(a))
    """
    cards = [f"B{k} b{k} 0 v={formula}" for k, formula in enumerate(formulas.split())]
    cards += [
        "V1 a 0 pwl(0 -1.9 1.003m 2.1 2.011m -1.9) r=0 td=0.13m",
        "R1 a 0 r='1k+v(a)^2*100'",
        "C1 a c c='1u*(3+v(a))'",
    ]
    assert apart(hardware.parse_netlist("\n".join(["t", *cards, "R2 c 0 100 m=2"])), 5e-3) < 0.005


def test_a_transistors_gradients_pass_through_its_operating_point(x64):
    netlist, names = hardware.parse_netlist(AMPLIFIER), ["r2", "cl", "q.bf", "q.cjc", "vin.td"]
    spice = hardware.run_spice(hardware.analysis_to_spice(netlist, None, "ac", hertz=(20, 2e8), per_decade=1))

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def scores(logs):
        chip = netlist.with_values(
            {name: netlist.value(name) * jnp.exp(x) for name, x in zip(names, logs, strict=True)}
        )
        gains = hardware.frequency_response(chip, None, spice.hertz).voltage("out")
        volts = hardware.simulate(chip, None, 3e-6, tolerance=1e-6).voltage("out")
        return volts + 0.01 * jnp.abs(gains[4]), gains

    (_, gains), gradient = scores(np.zeros(len(names)))
    differences = [(scores(step)[0][0] - scores(-step)[0][0]) / 2e-2 for step in 1e-2 * np.eye(len(names))]
    np.testing.assert_allclose(gradient, differences, rtol=5e-3)
    np.testing.assert_allclose(gains, spice.voltage("out"), rtol=2e-3)


@pytest.mark.parametrize("cards", ["V1 a 0 1\nV2 a 0 2", "I1 0 a 1m\nC1 a 0 1n", "B1 a 0 v=v(a)^2+1"])
def test_a_circuit_with_no_operating_point_fails_visibly(cards):
    point = hardware.operating_point(hardware.parse_netlist(f"t\n{cards}"))
    assert not point.ok and np.isnan(point.voltage("a"))


def test_cmos_inverters_are_the_neurons_of_a_flip_flop():
    net = dynamics.Network([[0, -1], [-1, 0]], gain=20.0)
    circuit = hardware.build(net, supply=2.5, resistance=(2e4, 2e5), time_constant=1e-6)
    netlist = hardware.to_netlist(circuit, amplifier=FAMILIES["INVERTERS"])
    assert apart(netlist, 5e-6, [0.2, -0.1]) < 0.005
    rest = jax.vmap(lambda v: hardware.operating_point(netlist, v).voltage(["o0", "o1"]))(
        jnp.array([[1.0, -1], [-1, 1]])
    )
    np.testing.assert_allclose(rest, [[2.4, -2.4], [-2.4, 2.4]], atol=0.15)


@pytest.mark.parametrize(("file", "name"), [("LM741.MOD", "LM741/NS"), ("tl072.mod", "TL072")])
def test_a_vendors_follower_is_ngspices(data, file, name):
    text = FAMILIES["bench"]("follower", hardware.read_subcircuits(data / "spice" / file), name)
    assert apart(hardware.parse_netlist(text), 4e-4, tolerance=None) < 0.002


def test_yield_sensitivity_and_design_work_on_a_divider():
    netlist = hardware.parse_netlist("t\nV1 in 0 2\nR1 in out 1k\nR2 out 0 1k")

    def out(chip):
        return hardware.operating_point(chip).voltage("out")

    def process(key, chip):
        return hardware.tolerance(key, chip, 0.01)

    assert hardware.sensitivity(out, netlist) == pytest.approx({"v1": 1, "r1": -0.5, "r2": 0.5})
    # The difference of two uniform errors lies within half its range three times in four.
    found = hardware.monte_carlo(KEY, netlist, process, lambda chip: abs(out(chip) - 1) < 0.005, chips=2000)
    assert found.low < 0.75 < found.high
    tuned = hardware.design(
        KEY, netlist, process, lambda chip: (out(chip) - 0.5) ** 2, limits={"R2": (800, 2e3)}
    )
    assert out(tuned.circuit) == pytest.approx(0.5, abs=0.005) and tuned.circuit.value("R2") >= 799.9
    assert hardware.e_series(netlist.with_values({"R1": 4600}), 12).value("R1") == 4700
    with pytest.raises(ValueError, match="not a Netlist"):
        hardware.noise_spectrum(netlist, None, 1.0)


def test_a_fit_finds_a_netlists_parts_and_start_from_one_probe_with_gaps():
    netlist, times = hardware.parse_netlist(RC + "R2 out far 2k\nC2 far 0 1u\n"), np.linspace(1e-4, 1e-2, 200)
    chip = netlist.with_values({"R1": 1300, "C2": 0.7e-6})
    spice = hardware.run_spice(hardware.to_spice(chip, {"out": -0.4, "far": 0.8}, 1.1e-2, points=5000))
    volts = spice.at(times).voltage("far") + 1e-4 * np.random.default_rng(0).normal(size=200)
    volts[40:70] = np.nan
    found = hardware.fit(
        netlist, times, volts, nodes=["far"], starts={"out": np.nan, "far": 0.8}, parts=["R1", "C2"]
    )
    np.testing.assert_allclose(
        [found.circuit.value("R1"), found.circuit.value("C2")], [1300, 0.7e-6], rtol=0.02
    )


def test_a_fit_finds_a_boards_gain_bandwidth_from_one_of_its_nodes():
    circuit = hardware.build(
        dynamics.Network([[0, -1], [1, 0]], gain=3.0), supply=5.0, resistance=(1e4, 1e5), time_constant=1e-5
    )
    design, chip = (hardware.op_amp(circuit, hertz) for hertz in (1e6, 6e5))
    times = np.linspace(0, 2e-5, 100)
    volts = np.array(hardware.simulate(chip, [0.3, -0.2], 2e-5, save=times).trajectory[:, 1])
    volts[:5] = np.nan
    found = hardware.fit(design, times, volts, nodes=[1], parts=["gain_bandwidth"])
    assert found.circuit.op_amp.gain_bandwidth == pytest.approx(6e5, rel=0.01)


@pytest.mark.optimized
def test_resistors_and_diodes_learn_xor_by_equilibrium_propagation():
    xor = runpy.run_path(str(ROOT / "examples" / "netlist_xor.py"))
    trained = xor["train"](KEY, xor["network"](), "equilibrium propagation")
    assert xor["is_xor"](xor["in_ngspice"](trained))
    chip = xor["shown"](trained, [0, 1])
    jax.config.update("jax_disable_most_optimizations", True)  # each of these runs once
    measured, exact = (jax.jit(xor[name])(chip, 1.0) for name in ("by_propagation", "by_gradient"))
    np.testing.assert_allclose(measured, exact, atol=0.02 * np.abs(exact).max())
