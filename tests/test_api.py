"""The public names are few and documented, and nothing reaches round them."""

import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PUBLIC = re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"))
PAGES = sorted(ROOT.glob("docs/*.md"))
PACKAGES = {path.parent.name for path in ROOT.glob("jaxneuro/*/__init__.py")}


def private_names(source):
    """The dotted names with a private part that the source takes from jaxneuro, by import or by attribute."""
    known, found = {}, set()
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            known |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in known:
            found.add(f"{known[node.value.id]}.{node.attr}")
    return {name for name in found | set(known.values()) if re.match(r"jaxneuro\b.*\._[a-z]", name)}


def test_private_names_are_seen():
    source = (
        "import jaxneuro.io._a\nfrom jaxneuro import tsp as t\nfrom jaxneuro.plot import _b, c\nt._d, t.e"
    )
    assert private_names(source) == {"jaxneuro.io._a", "jaxneuro.plot._b", "jaxneuro.tsp._d"}


def test_no_package_uses_the_private_module_of_another():
    for path in ROOT.glob("jaxneuro/**/*.py"):
        others = PACKAGES - set(path.relative_to(ROOT).parts)
        names = [name.split(".") for name in private_names(path.read_text("utf-8"))]
        assert not [name for name in names if name[1] in others and name[2].startswith("_")], path


def test_examples_use_public_names():
    for path in *ROOT.glob("examples/*.py"), *ROOT.glob("circuits/**/*.py"):
        assert not private_names(path.read_text("utf-8")), path
    for page in PAGES:
        blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))
        assert not private_names("\n".join(blocks)), page


@pytest.mark.parametrize("module", PUBLIC)
def test_each_public_name_exists_and_the_manual_mentions_it(module):
    words = set(re.findall(r"[`.](\w+)", "".join(page.read_text("utf-8") for page in PAGES)))
    module = importlib.import_module(module)
    assert all(hasattr(module, name) for name in module.__all__)
    assert not set(module.__all__) - words


def test_the_site_and_the_readme_lead_to_every_page():
    for index in "mkdocs.yml", "README.md":
        assert set(re.findall(r"docs/([\w-]+\.md)", (ROOT / index).read_text("utf-8"))) == {
            p.name for p in PAGES
        }
