"""The manual's code and commands run as they are written."""

import glob
import importlib
import re
import shlex
from functools import reduce
from pathlib import Path

import pytest

from jaxneuro import hardware

pytestmark = pytest.mark.optimized
ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps(page):
    """The page's Python blocks and its jaxneuro commands, in order."""
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            yield language, text
        else:
            yield from (("sh", line) for line in re.findall(r"(?m)^jaxneuro (.*)", text.replace("\\\n", "")))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if list(steps(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, cli, tmp_path, monkeypatch):
    if not page.name.startswith(("tutorial", "getting")):  # these must work outside a checkout
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in steps(page):
        if ("run_spice" in text or "--check" in text) and not hardware.has_ngspice():
            pytest.skip("the rest of the page needs ngspice")
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        else:
            words = shlex.split(text, comments=True)
            result = cli(*(path for word in words for path in sorted(glob.glob(word)) or [word]))
            assert result.exit_code == 0, result.stderr


def test_the_table_of_topics_names_things_that_exist():
    rows = re.findall(r"(?m)^\| [^|]+ \| (`.*`) \| (`.*`) \|$", (ROOT / "docs/topics.md").read_text("utf-8"))
    assert len(rows) > 40
    for functions, files in rows:
        for module, path in re.findall(r"`(\w+)\.([\w.]+)", functions):
            assert reduce(getattr, path.split("."), importlib.import_module(f"jaxneuro.{module}"))
        for file in re.findall("`(.*?)`", files):
            assert (ROOT / file).exists()
