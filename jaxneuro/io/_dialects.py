"""LP and MPS files as other programs write them, put into the form that HiGHS reads rightly.

Every line keeps its number, so that an error can name it.
"""

import re
from typing import NamedTuple

from jaxneuro._files import FileError, PathLike
from jaxneuro.io._records import line_at

# HiGHS takes no bracket or sign in a name, so these stand in for them. Unicode keeps them for private use.
_HIDDEN = {ord(mark): 0xF700 + ord(mark) for mark in "[]+-<>=:/ "}
_SHOWN = {hidden: mark for mark, hidden in _HIDDEN.items()}
ONE = "\uf701"
"""A variable that stands for the number 1, of which a constant on a constraint's left side is a multiple."""

_LP_SOLVE = re.compile(r"\s*(?:/[*/]|(?:max|min)[a-z]*\s*:[^<>=]*;)", re.IGNORECASE)
_INDEX = re.compile(r"\[(?<=\w\[)[^][*^\n]*+(?:\]\[[^][*^\n]*+)*+\]")
_MORE_ROWS = re.compile(
    r"\n[ \t]*(?:lazy[ \t]+constraints(?:[ \t]+\d(?=[ \t]*$))?|user[ \t]+cuts)\b", re.I | re.M
)
_SECTION = re.compile(
    r"\n[ \t]*(?:(?P<rows>subject[ \t]+to|such[ \t]+that|s\.t\.|st\.?)|(?P<bits>bin|binary|binaries)"
    r"|bounds?|gen|generals?|integers?|semi-continuous|semis?|sos|end)(?!\S)(?![ \t]*[:<>=])",
    re.IGNORECASE,
)
_NUMBER = r"(?>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_CONSTANT = re.compile(
    rf"[<>=][-+\s]*{_NUMBER}|:[-+\s]*{_NUMBER}\s*(?=[<>=])"  # a bound, on either side
    rf"|(?P<term>(?<![^-+:\s]){_NUMBER})(?=\s*[-+<>=])"
)

_PULP_SENSE = re.compile(r"^\*SENSE:[ \t]*(\w+)", re.MULTILINE)
_SENSES = {
    "MIN": False,
    "MINIMIZE": False,
    "MINIMISE": False,
    "MAX": True,
    "MAXIMIZE": True,
    "MAXIMISE": True,
}


class Plain(NamedTuple):
    """A text for HiGHS, and what it must be told besides."""

    text: str
    bits: frozenset[str] = frozenset()
    """The variables that are binary, whatever bounds they have."""
    maximize: bool | None = None


def shown(text: str) -> str:
    """A name or a message, with the file's own characters."""
    return text.translate(_SHOWN)


def plain_lp(path: PathLike, text: str) -> Plain:
    """Without names such as x[0], sections of lazy constraints and cuts, or constants left of a relation."""
    text = re.sub(r"\\.*", "", text)
    if _LP_SOLVE.match(text):
        advice = "convert it with lp_solve FILE -wfmps NEW.mps"
        raise FileError(path, f"this is lp_solve's dialect of LP, and only CPLEX's is read; {advice}")
    text = _MORE_ROWS.sub("\n", _INDEX.sub(lambda index: index[0].translate(_HIDDEN), text))
    headings = list(_SECTION.finditer(text))
    starts = [*(heading.start() for heading in headings), len(text)]
    sections, bits = [text[: starts[0]]], set[str]()
    for heading, end in zip(headings, starts[1:], strict=True):
        body = text[heading.end() : end]
        if heading["rows"]:
            body = _CONSTANT.sub(lambda found: f"{found[0]} {ONE} " if found["term"] else found[0], body)
        bits.update(body.split() if heading["bits"] else ())
        sections.append(heading[0] + body)
    return Plain("".join(sections), frozenset(bits))


def plain_mps(path: PathLike, text: str) -> Plain:
    """With the objective's sense taken out, its row first, and lazy constraints and cuts among the rest."""
    text = re.sub(r"(?i)\n(?:LAZYCONS|USERCUTS)(?:[ \t]+\d)?[ \t]*(?=\n)", "\n", text)
    text, sense = _without_section(text, "OBJSEN[SC]E?")
    text, objective = _without_section(text, "OBJNAME")
    sense = sense or _PULP_SENSE.search(text)
    if sense and sense[1].upper() not in _SENSES:
        cause = f"the objective's sense must be MAX or MIN, got {sense[1][:40]!r}"
        raise FileError(path, cause, line_at(sense.string, sense.start(1)))
    if objective:
        free = list(re.finditer(r"(?m)^[ \t]*N[ \t]+(\S+)[ \t]*$", text))
        if (own := next((row for row in free if row[1] == objective[1]), None)) is None:
            cause = f"OBJNAME is {objective[1][:40]!r}, and no row of type N has that name"
            raise FileError(path, cause, line_at(objective.string, objective.start(1)))
        if own is not (first := free[0]):
            between = text[first.end() : own.start()]
            text = text[: first.start()] + own[0] + between + first[0] + text[own.end() :]
    return Plain(text, maximize=_SENSES[sense[1].upper()] if sense else None)


def _without_section(text: str, name: str) -> tuple[str, re.Match[str] | None]:
    """The text without a section that holds one word, on its line or a later one; and that word."""
    pattern = rf"(?im)^[ \t]*{name}(?:\s|^\*.*)++(\S+)[ \t]*$"
    if (found := re.search(pattern, text)) is None:
        return text, None
    return text[: found.start()] + "\n" * found[0].count("\n") + text[found.end() :], found
