"""The SPICE text with which a user replaces the built-in amplifier."""

import re
import unicodedata

# As a data sheet or a web page sets them. SPICE would skip a Greek mu, and read 10μ as 10.
_TYPESET = str.maketrans("µμ−–‐‑‘’“”", "uu----''\"\"")
_KEPT = ("*", ".inc", ".lib")  # comments and the names of files


def cleaned(text: str) -> list[str]:
    """The lines as SPICE must have them, and without any .end, at which a simulator would stop reading."""
    lines = ["".join(map(_visible, line)) for line in text.splitlines()]
    return [
        line if line.lstrip().lower().startswith(_KEPT) else line.translate(_TYPESET)
        for line in lines
        if line.lower().split()[:1] != [".end"]
    ]


def _visible(character: str) -> str:
    """Any kind of space as a plain one, and nothing for a mark that has no width."""
    if character.isspace():
        return " "
    return "" if unicodedata.category(character) in ("Cc", "Cf") else character


def declared(lines: list[str]) -> list[str]:
    """The parameters of the subcircuit."""
    statements = (re.sub(r"^\*.*|(;|\s\$).*", "", line.strip().lower()) for line in lines)
    text = "\n".join(filter(None, statements)).replace("\n+", " ")
    found = re.search(r"^\.subckt\s+amplifier\s(.*)", text, re.MULTILINE)
    if found is None or len(re.split(r"params\s*:|\b\w+\s*=", found[1])[0].split()) != 4:
        raise ValueError(
            "the amplifier's text must define `.subckt amplifier in out inv ctl`, with four pins"
        )
    return re.findall(r"\b(\w+)\s*=", found[1])
