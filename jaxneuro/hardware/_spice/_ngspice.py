"""The ngspice program: numbers and words as it reads them, running it, and its results."""

import math
import re
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxneuro._files import PathLike

DIALECT = "* The model below needs: ngspice -D ngbehavior="
"""The start of the comment by which a netlist names its dialect."""

_LONGEST_LABEL = 200
_TITLE, _LISTING_SECONDS = "jaxneuro netlist", 120.0


def label(text: Any) -> str:
    """Users' text on one line. A final backslash would join the next line to it."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in str(text)[:_LONGEST_LABEL]).strip()


def number(value: Any) -> str:
    """Digits and an exponent, never a suffix: SPICE reads M as milli. Rounding error is left out."""
    (text,) = numbers(value)
    return text


def numbers(values: Any) -> list[str]:
    """`number` for each of many."""
    values = np.ravel(np.asarray(values))
    digits, rounding = (8, 3e-7) if values.dtype == np.float32 else (12, 1e-13)

    def written(value: float) -> str:
        short = float(f"{value:.5g}")
        return f"{short + 0:.6g}" if math.isclose(short, value, rel_tol=rounding) else f"{value:.{digits}g}"

    return [written(value) for value in values.tolist()]


def wrapped(head: str, words: list[str]) -> list[str]:
    text = " ".join([head, *words])
    return textwrap.wrap(text, 100, subsequent_indent="+ ", break_long_words=False, break_on_hyphens=False)


class SpiceError(ValueError):
    """ngspice is missing, or could not run a netlist."""


class Waveforms(NamedTuple):
    """A transient as ngspice computed it, at the times that it chose."""

    times: np.ndarray
    trajectory: np.ndarray
    """Times × neurons: the nodes n0, n1, ..."""
    outputs: np.ndarray
    """Times × neurons: the normal outputs o0, o1, ..."""
    signals: dict[str, np.ndarray]
    """Everything that ngspice saved, under its own names, such as "v(i0)"."""

    def voltage(self, node: str | Sequence[str]) -> np.ndarray:
        """Of a node. A list of nodes adds a last axis."""
        return _voltage(self.signals, node)

    def at(self, times: Any) -> "Waveforms":
        """The waveforms at other times within the run, by linear interpolation."""
        times = np.asarray(times, float)
        if not ((times >= 0) & (times <= self.times[-1] * (1 + 1e-6))).all():
            raise ValueError(f"times must lie between 0 and {self.times[-1]:g}")
        return _gathered({name: np.interp(times, self.times, y) for name, y in self.signals.items()})


class Analysis(NamedTuple):
    """An operating point, a frequency response or a noise spectrum, as ngspice computed it."""

    hertz: np.ndarray | None
    """None for an operating point."""
    v: np.ndarray
    """The nodes' volts, or their phasors as frequencies × neurons. For noise, the chosen node's V/√Hz."""
    output: np.ndarray
    """The same for the normal outputs; empty for noise."""
    signals: dict[str, np.ndarray]
    """Everything that ngspice saved, under its own names."""

    def voltage(self, node: str | Sequence[str]) -> np.ndarray:
        """Of a node. A list of nodes adds a last axis."""
        volts = _voltage(self.signals, node)
        return volts[0] if self.hertz is None else volts


def _voltage(signals: dict[str, np.ndarray], node: str | Sequence[str]) -> np.ndarray:
    if not isinstance(node, str):
        return np.stack([_voltage(signals, name) for name in node], axis=-1)
    if (name := f"v({node.lower()})") not in signals:
        raise ValueError(f"ngspice saved no node {node!r}")
    return signals[name]


def _numbered(signals: dict[str, np.ndarray], stem: str) -> np.ndarray:
    columns: list[np.ndarray] = []
    while (name := f"v({stem}{len(columns)})") in signals:
        columns.append(signals[name])
    return np.stack(columns, axis=-1) if columns else np.zeros((len(next(iter(signals.values()))), 0))


def _gathered(signals: dict[str, np.ndarray]) -> Waveforms:
    return Waveforms(signals["time"], _numbered(signals, "n"), _numbered(signals, "o"), signals)


def _parsed(header: str, body: bytes) -> Waveforms | Analysis:
    """The first plot of a binary raw file."""
    names = re.findall(r"^\t\d+\t(\S+)\t", header, re.MULTILINE)
    count = re.search(r"^No\. Points: *(\d+)", header, re.MULTILINE)
    dtype = np.dtype(complex if re.search(r"^Flags: complex", header, re.MULTILINE) else float)
    size = len(names) * (int(count[1]) if count else 0)
    noise = "onoise_spectrum" in names  # its totals follow, as a second plot
    if not size or len(body) < size * dtype.itemsize or (len(body) > size * dtype.itemsize and not noise):
        raise SpiceError("ngspice gave no result: the netlist needs exactly one .tran, .op, .ac or .noise")
    signals = dict(zip(names, np.frombuffer(body, dtype, size).reshape(-1, len(names)).T, strict=True))
    if names[0] == "time":
        return _gathered(signals)
    v, output = _numbered(signals, "n"), _numbered(signals, "o")
    if names[0] == "frequency":
        return Analysis(signals["frequency"].real, signals.get("onoise_spectrum", v), output, signals)
    if size != len(names):
        raise SpiceError("a sweep cannot be read: the netlist needs exactly one .tran, .op, .ac or .noise")
    return Analysis(None, v[0], output[0], signals)


def has_ngspice() -> bool:
    """Whether the ngspice program is on the path."""
    return shutil.which("ngspice") is not None


def run_spice(
    netlist: str, *, behavior: str | None = None, seconds: float | None = None, folder: PathLike | None = None
) -> Any:
    """Run the text of a netlist with one analysis. One from elsewhere can run commands: read it first.

    A transient gives `Waveforms`, and `.op`, `.ac` or `.noise` an `Analysis`.

    Args:
        behavior: ngspice's `ngbehavior`, such as "ps" for a vendor's PSpice model. It applies to the whole
            netlist. By default it is the one that `to_spice` found a model to need.
        seconds: give up after this long.
        folder: where the names in `.include` and `.lib` lines start from; by default the working folder.
    """
    if behavior is None and (named := re.search(rf"(?m)^{re.escape(DIALECT)}(\w+)a$", netlist)):
        behavior = named[1]
    with tempfile.TemporaryDirectory() as scratch:
        source, raw = Path(scratch, "circuit.cir"), Path(scratch, "circuit.raw")
        source.write_text(netlist, "utf-8")
        done = _run(["--batch", "-D", "filetype=binary", "--rawfile", raw, source], behavior, folder, seconds)
        header, _, body = (raw.read_bytes() if raw.exists() else b"").partition(b"\nBinary:\n")
    if done.returncode or "simulation(s) aborted" in done.stderr:
        raise _failure(done.stderr)
    return _parsed(header.decode(errors="replace"), body)


def listing(cards: list[str], behavior: str) -> list[str]:
    """The flat cards that ngspice makes of these, which must have been checked."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "circuit.cir").write_text("\n".join([_TITLE, *cards, ".end\n"]), "utf-8")
        script = "set nomoremode\nsource circuit.cir\nlisting runnable\nquit\n"
        done = _run(["--pipe"], behavior, scratch, _LISTING_SECONDS, script)
    notes = re.sub(r"(?s)ERROR: .external.*?INSTALL.", "", done.stderr)  # it has no screen
    if "will be truncated" in notes:
        raise SpiceError("one of its cards is longer than the 4,095 letters that ngspice lists")
    found = re.search(rf"(?ms)^(?:\* )?{_TITLE}\n(.*)^\.end$", done.stdout)
    complains = re.search(r"(?im)^\s*(fatal )?error|is not a valid", notes + done.stdout)
    if done.returncode or not found or complains:
        raise _failure(notes + done.stdout.partition(f"Circuit: {_TITLE}")[2].partition(f"\n{_TITLE}")[0])
    return [" ".join(line.split()) for line in found[1].splitlines() if line.strip() and line[0] != "*"]


def _run(arguments: list, behavior: str | None, folder: Any, seconds: float | None, script: str = "") -> Any:
    if not has_ngspice():
        raise SpiceError("ngspice is not on the path; install it, for example with `apt-get install ngspice`")
    # Without the a, for all, ngspice translates only the files that are included.
    dialect = ["-D", f"ngbehavior={behavior.lower()}a"] if behavior else []
    try:
        return subprocess.run(
            ["ngspice", "--no-spiceinit", *dialect, *arguments],
            cwd=folder,
            input=script,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise SpiceError(f"ngspice did not finish in {seconds:g} s") from None


def _failure(output: str) -> SpiceError:
    notes = [line.strip() for line in output.splitlines() if line.strip() and "Reference value" not in line]
    return SpiceError("ngspice failed: " + " / ".join(notes)[:1000])
