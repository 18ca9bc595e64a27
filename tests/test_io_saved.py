import collections
import hashlib
import json
import subprocess
import sys
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from jaxneuro import dynamics, io

W = np.array([[0.0, 0.1], [-0.3, 0.0]])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "net.safetensors"


def round_trip(path, tree, like=None):
    io.save(path, tree)
    loaded = io.load(path, like=like)
    assert jax.tree.structure(loaded) == jax.tree.structure(tree)
    for before, after in zip(jax.tree.leaves(tree), jax.tree.leaves(loaded), strict=True):
        assert type(before) is type(after)
        if eqx.is_array(before):
            assert (before.dtype, before.shape) == (after.dtype, after.shape)
            assert before.tobytes() == after.tobytes()
        else:
            assert repr(before) == repr(after)
    return loaded


def test_networks_come_back_exactly(path):
    networks = [
        dynamics.Network(W, dynamics.Ramp(0, [1, 2], 3), np.inf, amplifier=dynamics.Linear(low=0)),
        dynamics.Network(scipy.sparse.csr_array(W), dynamics.Sine(1, 2), gain=dynamics.Geometric(1, 2, 3)),
        dynamics.Network(dynamics.LowRank(W), dynamics.Piecewise([0, 1], W), amplifier=dynamics.Unipolar()),
        dynamics.Network(np.eye(4), amplifier=dynamics.Assignment(2, 0.3, sweeps=5)),
    ]
    for net in networks:
        round_trip(path, net)
    round_trip(
        path, jax.tree.map(lambda x: jnp.stack([x, -x]), networks[2])
    )  # fails the constructor's checks


_arrays = hnp.arrays(
    st.sampled_from(["bool", "int8", "uint16", "int64", "float16", "float32", "float64"]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
)
_leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | _arrays
_leaves |= _arrays.map(np.transpose) | st.floats().map(np.float64)


@given(
    st.recursive(
        _leaves,
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from(["a", "a.0", "kind", "é"]), inner)
            | st.dictionaries(st.integers(0, 3), inner)
        ),
        max_leaves=8,
    )
)
def test_containers_come_back_exactly(path, tree):
    round_trip(path, tree)


def test_awkward_arrays(path):
    round_trip(path, {"a": [np.arange(6.0)[::2]], "a.0": np.ones(2), "half": jnp.ones(3, jnp.bfloat16)})
    io.save(path, [jax.random.key(3), np.arange(3, dtype=">i4")])
    key, swapped = io.load(path)
    assert key == jax.random.key(3) and swapped.tolist() == [0, 1, 2]
    with jax.enable_x64():
        io.save(path, dynamics.Network(W))
    assert np.array_equal(io.load(path).weights, W)
    np.testing.assert_allclose(dynamics.velocity(io.load(path), [0, 1]), [0.1 * np.tanh(1), -1], rtol=1e-6)


class Pair(NamedTuple):
    net: dynamics.Network
    rest: collections.OrderedDict


def test_own_pytrees_need_a_template(path):
    def make(seed, width=3):
        mlp = eqx.nn.MLP(2, 1, width, 1, key=jax.random.key(seed))
        return Pair(dynamics.Network(W * seed), collections.OrderedDict(z=mlp, a=seed))

    round_trip(path, make(1), like=make(2))
    with pytest.raises(io.FileError, match=r"holds a Pair.*like="):
        io.load(path)
    with pytest.raises(io.FileError, match=r"shape \(3, 2\) in the file, but \(4, 2\)"):
        io.load(path, like=make(2, width=4))
    with pytest.raises(io.FileError, match="parts"):
        io.load(path, like={"net": 1})


def test_own_code_is_refused_by_name_and_the_old_file_stays(path):
    class Steep(dynamics.Tanh):
        pass

    def wobble(t):
        return t

    io.save(path, [1])
    for tree, name in [
        (dynamics.Network(W, amplifier=wobble), "wobble' at root.amplifier"),
        (dynamics.Network(W, wobble), "wobble' at root.current"),
        (dynamics.Network(W, amplifier=Steep()), "Steep"),
        ({"f": wobble}, "wobble"),
        (np.array(["a"]), "U1 array"),
    ]:
        with pytest.raises(ValueError, match=name):
            io.save(path, tree)
    assert io.load(path) == [1]


def test_no_damage_goes_unnoticed(path):
    net = dynamics.Network(W, dynamics.Ramp(0, 1, 2))
    io.save(path, net)
    content = path.read_bytes()
    for position in range(0, len(content), 5):
        flipped = content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            with pytest.raises(io.FileError, match=r"damaged"):
                io.load(path)
    with pytest.raises(io.FileError, match="No such file"):
        io.load(path.with_name("absent"))


def write_as_documented(path, kind="dynamics.LowRank", version="1"):
    fields = {"patterns": {"jax": "p"}, "strengths": {"float": "2.0"}}  # the diagonal takes its default
    structure, values = json.dumps({"kind": kind, "fields": fields}), np.array([[1, 2]], "<f4")
    header = json.dumps([version, kind, structure, [["p", "float32", [1, 2]]]])
    checksum = hashlib.sha256(header.encode() + values.tobytes()).hexdigest()
    metadata = {"version": version, "kind": kind, "structure": structure, "checksum": checksum}
    safetensors.numpy.save_file({"p": values}, path, metadata | {"format": "jaxneuro"})


def test_the_documented_format_opens_in_a_new_process(path):
    write_as_documented(path)
    code = "import sys; from jaxneuro import io; print(io.load(sys.argv[1]).dense().tolist())"
    assert subprocess.check_output([sys.executable, "-c", code, path]).strip() == b"[[2.0, 4.0], [4.0, 8.0]]"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "2"}, "newer format version 2"),
        ({"kind": "dynamics.Future"}, "does not know"),
        ({"kind": "this.Module"}, "does not know"),
        ({"kind": "dynamics.Ramp"}, "has the fields"),
    ],
)
def test_newer_files_are_refused(path, change, message):
    write_as_documented(path, **change)
    with pytest.raises(io.FileError, match=message):
        io.load(path)
    assert "this" not in sys.modules
