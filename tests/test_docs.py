"""The manual's code and commands run as they are written."""

import glob
import importlib
import re
import shlex
import subprocess
import sys
from functools import reduce
from pathlib import Path

import jax
import pytest

from jaxneuro import hardware

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOAD_ELSEWHERE = """
import collections, jax, numpy as np
from jaxneuro import dynamics, io, memory
Model = collections.namedtuple("Model", "memory into circuit")
circuit, _ = dynamics.parametrize(dynamics.Network(np.eye(3)), ["weights"])
like = Model(memory.Modern(np.ones((6, 8)), similarity="dot"), jax.numpy.ones((3, 8)), circuit)
print([leaf.tolist() for leaf in jax.tree.leaves(io.load("model.safetensors", like=like))])
"""


def steps(page):
    """The page's Python blocks and its jaxneuro commands, in order."""
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            yield language, text
        else:
            yield from (("sh", line) for line in re.findall(r"(?m)^jaxneuro (.*)", text.replace("\\\n", "")))


def skip_without_flax():
    try:
        importlib.import_module("flax.nnx")
    except (ImportError, AttributeError, TypeError) as error:  # flax follows JAX's internals closely
        pytest.skip(f"the rest of the page needs a flax that suits this JAX: {error}")


LONG_RUNNING = (
    "README.md",
    "tsp.md",
    "tutorial-route.md",
    "tutorial-tours.md",
    "constraints.md",
    "tutorial-portfolio.md",
    "tutorial-decisions.md",
)
PAGES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.optimized] * (page.name in LONG_RUNNING))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if list(steps(page))
]


@pytest.mark.parametrize("page", PAGES)
def test_page_runs(page, cli, tmp_path, monkeypatch):
    if not page.name.startswith(("tutorial", "getting")):  # these must work outside a checkout
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in steps(page):
        if ("run_spice" in text or "--check" in text) and not hardware.has_ngspice():
            pytest.skip("the rest of the page needs ngspice")
        if "from flax" in text:
            skip_without_flax()
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        else:
            words = shlex.split(text, comments=True)
            result = cli(*(path for word in words for path in sorted(glob.glob(word)) or [word]))
            assert result.exit_code == 0, result.stderr
    if page.name == "tutorial-layers.md":
        elsewhere = subprocess.check_output([sys.executable, "-c", LOAD_ELSEWHERE], text=True)
        assert elsewhere.strip() == str([leaf.tolist() for leaf in jax.tree.leaves(names["model"])])


def test_every_example_is_run_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/test_*.py"))
    for example in ROOT.glob("examples/*.py"):
        assert f'example("{example.stem}")' in tests or f'"{example.name}"' in tests


def test_the_table_of_topics_names_things_that_exist():
    rows = re.findall(r"(?m)^\| [^|]+ \| (`.*`) \| (`.*`) \|$", (ROOT / "docs/topics.md").read_text("utf-8"))
    assert len(rows) > 40
    for functions, files in rows:
        for module, path in re.findall(r"`(\w+)\.([\w.]+)", functions):
            assert reduce(getattr, path.split("."), importlib.import_module(f"jaxneuro.{module}"))
        for file in re.findall("`(.*?)`", files):
            assert (ROOT / file).exists()
