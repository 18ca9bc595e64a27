"""The SPICE text with which a user replaces the built-in amplifier or op-amp."""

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


def _statements(lines: list[str]) -> str:
    """In lower case, one to a line, with no comments."""
    statements = (re.sub(r"^\*.*|(;|\s\$).*", "", line.strip().lower()) for line in lines)
    return "\n".join(filter(None, statements)).replace("\n+", " ")


def _pins(heading: str) -> int:
    return len(re.split(r"params\s*:|\b\w+\s*=", heading)[0].split())


def op_amp_name(lines: list[str], wanted: str | None) -> str:
    """The subcircuit of a vendor's text that is the op-amp: the one with five pins that no other uses."""
    text = _statements(lines)
    pins = {name: _pins(rest) for name, rest in re.findall(r"^\.subckt\s+(\S+)(.*)", text, re.MULTILINE)}
    if wanted is not None:
        included = re.search(r"^\.(inc|lib)", text, re.MULTILINE)
        if not re.fullmatch(r"[\w./+-]+", wanted) or pins.get(wanted.lower(), 5 if included else 0) != 5:
            raise ValueError(f"the op-amp's text has no subcircuit {wanted!r} with five pins")
        return wanted
    used = " ".join(re.findall(r"^x.*", text, re.MULTILINE)).split()
    names = [name for name, count in pins.items() if count == 5 and name not in used]
    if len(names) != 1:
        raise ValueError(
            "the op-amp's text must define one subcircuit with five pins (in+ in- v+ v- out), or else the "
            f"subcircuit must be named; it has {', '.join(names) or 'none'}"
        )
    return names[0]


def declared(lines: list[str]) -> list[str]:
    """The parameters of the subcircuit."""
    found = re.search(r"^\.subckt\s+amplifier\s(.*)", _statements(lines), re.MULTILINE)
    if found is None or _pins(found[1]) != 4:
        raise ValueError(
            "the amplifier's text must define `.subckt amplifier in out inv ctl`, with four pins"
        )
    return re.findall(r"\b(\w+)\s*=", found[1])
