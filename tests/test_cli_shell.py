"""The command as a process: its streams, its paths and its cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from jaxneuro import dynamics, io

ROOT = Path(__file__).parent.parent
needs_posix = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")

# A command that costs nothing to start: it prints more than a pipe holds, and only then writes its file.
TALKER = """
import pathlib, sys
from jaxneuro import cli

@cli.app.command()
def talk(out: pathlib.Path):
    print("Zürich 東京\\\\n" * 100_000)
    print("Łódź", file=sys.stderr)
    out.write_text("done")

cli.main()
"""


def python(*args, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    return subprocess.run([sys.executable, *map(str, args)], stdout=stdout, stderr=stderr, env=environment)


@pytest.mark.parametrize(("encoding", "city"), [("cp1252", "Zürich"), ("ascii", r"Z\xfcrich")])
def test_what_the_encoding_lacks_is_escaped(tmp_path, encoding, city):
    done = python("-c", TALKER, "talk", tmp_path / "out", PYTHONIOENCODING=encoding)
    assert done.returncode == 0 and done.stdout.decode(encoding).count(rf"{city} \u6771\u4eac") == 100_000
    helped = python("-m", "jaxneuro", "fit", "--help", PYTHONIOENCODING=encoding)
    assert helped.returncode == 0 and b"--target" in helped.stdout


@needs_posix
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_left_costs_no_file(tmp_path, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = python(
            "-c", TALKER, "talk", tmp_path / "a", stdout=pipe, stderr=pipe, PYTHONUNBUFFERED=unbuffered
        )
    assert done.returncode == 0 and (tmp_path / "a").read_text() == "done"


@needs_posix
def test_a_full_disk_is_one_message_and_costs_no_file(tmp_path):
    message = b"jaxneuro: standard output cannot be written: No space left on device\n"
    with open("/dev/full", "wb") as full:
        helped = python("-m", "jaxneuro", "--help", stdout=full)
        done = python("-c", TALKER, "talk", tmp_path / "out", stdout=full)
    assert (helped.returncode, helped.stderr) == (2, message)
    assert done.returncode == 2 and done.stderr.endswith(message) and (tmp_path / "out").exists()


@pytest.mark.parametrize("place", ["network", "--out", "--parts", "--plot", "--amplifier"])
@pytest.mark.parametrize("trouble", ["long", "loop"])
def test_an_impossible_name_is_one_message(cli, tmp_path, place, trouble):
    io.save(tmp_path / "net", dynamics.Network([[0.0]]))
    (tmp_path / "a.cir").write_text("old")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    name = ("x" * 300 if trouble == "long" else "loop/x") + (".png" if place == "--plot" else ".csv")
    paths = {"network": tmp_path / "net", "--out": tmp_path / "a.cir"} | {place: tmp_path / name}
    result = cli("spice", paths.pop("network"), *(word for pair in paths.items() for word in pair))
    assert result.exit_code == 2 and result.stderr.count("\n") == 1 and name in result.stderr
    assert (tmp_path / "a.cir").read_text() == "old"


def test_a_cache_entry_that_was_cut_short_heals(tmp_path):
    script = """
import pathlib, sys, jax
from jaxneuro.cli import _shell

def command():
    jax.clear_caches()
    with _shell.session([]):
        assert jax.jit(lambda x: 2 * x)(3) == 6
    (entry,) = pathlib.Path(sys.argv[1]).glob("*lambda*-cache")
    return entry, entry.stat().st_size

entry, size = command()
for kept in size // 2, 0:
    entry.write_bytes(entry.read_bytes()[:kept])
    assert command()[1] > 0.9 * size
"""
    done = python("-W", "error::UserWarning", "-c", script, tmp_path, JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0 and b"Warning" not in done.stderr
