"""Brings the README and the reference circuits, which live outside docs/, into the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> None:
    for path in (
        ROOT / "README.md",
        ROOT / "CHANGELOG.md",
        ROOT / "CONTRIBUTING.md",
        *ROOT.glob("circuits/**/*"),
    ):
        if path.suffix in (".md", ".png", ".cir", ".lib"):
            files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links are written for the repository. In the site, docs/ is the top folder."""
    return re.sub(
        r"\]\(\.\./(?=circuits/|CO|CH)|(\]\((?:\.\./)*)docs/", lambda link: link[1] or "](", markdown
    )
