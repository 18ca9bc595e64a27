"""Every kind of network round-trips, and files of each format version go on opening and meaning the same.

The files in saved/ are never rewritten. For a new kind or version, add a case and run this module as a
script: it writes only the files that are missing.
"""

import json
import re
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors

from jaxneuro import _saveable, competitive, dynamics, hardware, io, layered, memory, tsp
from jaxneuro import feedforward as ff
from jaxneuro.io._saved import VERSION

SAVED = Path(__file__).parent / "saved"
KEY = jax.random.key(0)
W = np.array([[0.0, 0.1], [-0.3, 0.0]])
PATTERNS = np.array([[[1, 1, 0], [1, 0, 0]], [[0, 1, 1], [1, 0, 1]]], np.uint8)
POINTS = np.array([[0.0, 1.0], [0.5, 1.5], [4.0, -2.0], [5.0, -1.0]])
DISTANCES = np.array([[0.0, 1, 2], [1, 0, 3], [2, 3, 0]])


def rates(net):
    return jax.jit(lambda net: dynamics.velocity(net, np.cos(np.arange(net.size)), 0.7))(net)


def fields(mem):
    return memory.field(mem, mem.patterns) + mem.patterns


def outputs(net):
    return jax.jit(lambda net: net(POINTS))(net)


@jax.jit
def components(chip):
    parts = chip.time_constants, chip.normal - chip.inverted, chip.curve(chip.offset + 0.3, chip.gain)
    return jax.numpy.concatenate([x.ravel() for x in (*parts, *(s(0.7) for s in chip.schedules))])


def netlist():
    """Its parts' values must keep their names and their order."""
    cards = (
        "V1 a 0 2 ac 1 pulse(0 1 1u)|R1 a b 1k m=2|D1 b 0 d|Q1 a b c q|R2 c 0 2k|M1 a a e 0 n w=9u|R3 e 0 9k"
    )
    cards += (
        "|J1 a 0 f j|R4 f 0 5k|B1 g 0 v=2*v(b)^2|E1 h 0 poly(1) b 0 1 2 3|C1 b 0 1n|.model d d is=1n rs=3"
    )
    cards += (
        "|.model q npn bf=50 is=1f rb=9|.model n nmos vto=0.5 kp=1m|.model j njf beta=1m vto=-1|.ic v(b)=0"
    )
    return hardware.parse_netlist("a netlist\n" + cards.replace("|", "\n")).with_values({"R1": 1234.5})


def chip():
    curve = hardware.Measured([-2, 0, 1], [-1, 0, 0.9])
    return hardware.build(dynamics.Network(W, dynamics.Ramp(0, 1, 2), amplifier=curve))


def board():
    return hardware.op_amp(hardware.build(dynamics.Network(W, gain=4.0), supply=5.0), 3e6, headroom=1.5)


def railed():
    return hardware.build(dynamics.Network(np.eye(4), amplifier=dynamics.Assignment(2, 0.5)))


def crossbars():
    return hardware.build(layered_model(), examples=POINTS, bits=(6, 8))


def scaled_schedule():
    return dynamics.Network(W, hardware.Scaled(dynamics.Ramp(0, 1, 2), 3, 0.5))


def layered_model():
    return layered.Model(
        layered.init(KEY, (2, 3, 2), feedback=0.3), ff.Scaling((1.0, 2.0), (0.5, 3.0)), None, (0, 1)
    )


def hierarchy():
    curves = dynamics.Softmax(), dynamics.LayerNorm(), dynamics.Sphere()
    layers = [layered.Layer(2), *(layered.Layer((2, 2), curve, gain=0.5, leak=3.0) for curve in curves)]
    synapses = [layered.Dense((0, k), k * POINTS) for k in (1, 2, 3)]
    return layered.Hierarchy(layers, [*synapses, layered.Attention((3, 1), W[None], W.T[None], 2.0)])


def model():
    scaling = ff.Scaling((1.0, 2.0), (0.5, 3.0))
    return ff.Model(ff.init(KEY, (2, 3, 2)), scaling, None, ("no", "sí"), ("a", "b"), ("c",))


CASES = {
    "ramp": (lambda: dynamics.Network(W, dynamics.Ramp(0, [1, 2], 3), np.inf, 2, 3), rates),
    "sparse": (
        lambda: dynamics.Network(
            dynamics.Sparse.from_matrix(W), dynamics.Sine(1, 2), amplifier=dynamics.Linear(low=0)
        ),
        rates,
    ),
    "low_rank": (
        lambda: dynamics.Network(
            dynamics.LowRank(W),
            dynamics.Piecewise([0, 1], W),
            gain=dynamics.Geometric(1, 2, 3),
            amplifier=dynamics.Unipolar(),
        ),
        rates,
    ),
    "grossberg": (
        lambda: dynamics.CohenGrossberg.from_network(dynamics.Network(W, [1, 2], 3, 4, 0.5)),
        jax.jit(lambda model: model.velocity(POINTS)),
    ),
    "hopfield_tank": (lambda: tsp.hopfield_tank_network(DISTANCES), rates),
    "annealed": (lambda: tsp.annealed_network(KEY, DISTANCES)[0], rates),
    **{
        rule: (lambda rule=rule: memory.store(PATTERNS, rule, names=["a", "é"]), fields)
        for rule in ("hebb", "storkey", "projection", "polynomial", "exponential")
    },
    "modern": (lambda: memory.Modern(POINTS, 0.3, similarity="dot"), outputs),
    "sequence": (lambda: memory.store_sequence(PATTERNS, "projection"), jax.jit(lambda film: film.weights)),
    "layers": (lambda: ff.init(KEY, (2, 3, 1)), outputs),
    "elman": (lambda: ff.init_elman(KEY, (2, 3, 1)), outputs),
    "graph": (lambda: ff.Graph([ff.Unit(["a", "b"], "tanh", "y", [0.2, -0.1], 0.3)]), outputs),
    "model": (model, lambda model: model.probabilities(POINTS)),
    "layered": (layered_model, lambda model: model.probabilities(POINTS)),
    "hierarchy": (hierarchy, lambda net: np.hstack(net.layers(POINTS))),
    "convolutional": (lambda: layered.init_convolutional(KEY, (4, 2), 2, channels=(2, 2)), outputs),
    "resistive": (
        lambda: layered.init_resistive(KEY, (2, 3, 2)),
        lambda net: layered.settle(net, POINTS).layers[0],
    ),
    "synapses": (lambda: layered.to_network(layered_model().network, POINTS[0]), rates),
    "pooling": (lambda: memory.Pooling(KEY, 2, heads=2, steps=2, sparse=True), outputs),
    "lookup": (lambda: memory.Lookup(KEY, 2, 3, project=False), outputs),
    "clustering": (lambda: competitive.fit(KEY, POINTS, 2), lambda found: found.prototypes[found.labels]),
    "feature_map": (lambda: competitive.fit_map(KEY, POINTS, (1, 2)), lambda found: found.weights),
    "circuit": (chip, components),
    "board": (board, lambda circuit: [part.value for part in hardware.parts(circuit)]),
    "rails": (railed, lambda circuit: circuit.curve(np.arange(4.0) ** 2 / 9, circuit.gain)),
    "crossbars": (crossbars, lambda chip: hardware.infer(chip, POINTS)),
    "scaled": (scaled_schedule, rates),
    "netlist": (netlist, lambda netlist: hardware.operating_point(netlist).voltage(netlist.nodes)),
    "converter": (lambda: hardware.converter(2), lambda design: components(design.circuit)),
}
"""How to make each network, and what to ask of it."""

FILES = sorted(SAVED.glob("v*/*.safetensors"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_an_old_file_gives_its_old_answers_and_saves_again_exactly(file, tmp_path):
    network = io.load(file)
    answers = json.loads((file.parent / "answers.json").read_text())
    np.testing.assert_allclose(CASES[file.stem][1](network), answers[file.stem], rtol=1e-4, atol=1e-12)
    io.save(tmp_path / "again", network)
    assert eqx.tree_equal(*jax.device_get([io.load(tmp_path / "again"), network]), typematch=True)


def test_every_kind_has_a_file():
    for package in _saveable.PACKAGES:
        assert _saveable.class_of(f"{package}.Unknown") is None  # which imports all that it has
    kinds = set()
    for file in SAVED.glob(f"v{VERSION}/*.safetensors"):
        with safetensors.safe_open(file, "numpy") as content:
            kinds |= set(re.findall(r'"kind": "(.*?)"', content.metadata()["structure"]))
    assert kinds == set(_saveable.CLASSES)


if __name__ == "__main__":
    folder = SAVED / f"v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "answers.json"
    answers = json.loads(record.read_text()) if record.exists() else {}
    for name, (make, ask) in CASES.items():
        if not (folder / f"{name}.safetensors").exists():
            network = make()
            answers[name] = np.asarray(ask(network), float).tolist()
            io.save(folder / f"{name}.safetensors", network)
            lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in answers.items())
            record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
