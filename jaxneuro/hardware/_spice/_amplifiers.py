"""The subcircuits with which a user replaces the built-in amplifier or op-amp.

SPICE numbers pins and gives them no meaning, and vendors order them in several ways. So ngspice tries an
op-amp's model on a small bench before it goes on a board.
"""

import functools
import re
import warnings
from collections.abc import Sequence

from jaxneuro._files import option
from jaxneuro.hardware._spice._cards import cleaned, dialect_of, pins_of, statements
from jaxneuro.hardware._spice._ngspice import DIALECT, SpiceError, has_ngspice, run_spice

_ROLES = ("in+", "in-", "v+", "v-", "out")
_NODES = dict(zip(_ROLES, ("plus", "minus", "vp", "vn", "out"), strict=True))
_SIGNAL = 0.1  # of the supply
_FOLLOWS = 0.25  # of the signal: the most by which a follower may miss it
_BALANCED = 1e-3  # the most by which the effects of a differential amplifier's two inputs may differ in size
_FAINT = 1e-6  # of the signal: a smaller effect may be rounding
_SECONDS = 60.0


def _subcircuits(lines: list[str]) -> dict[str, tuple[list[str], list[str]]]:
    """The pins and the parameters of each subcircuit that is not defined inside another."""
    found, depth = {}, 0
    for card in statements(lines):
        if (heading := re.match(r"\.subckt ([^ (]+)(.*)", card)) and not depth:
            found[heading[1]] = pins_of(heading[2]), re.findall(r"\b(\w+) ?=", heading[2])
        depth += card.startswith(".subckt") - card.startswith(".ends")
    return found


def _with_dialect(dialect: str, lines: list[str]) -> list[str]:
    return [f"{DIALECT}{dialect}a", *lines] if dialect else lines


def amplifier_model(text: str) -> tuple[list[str], list[str]]:
    """The lines of a user's own amplifier, and the parameters that it declares."""
    lines = cleaned(text)
    pins, declared = _subcircuits(lines).get("amplifier", ([], []))
    if len(pins) != 4:
        raise ValueError("the amplifier's text must define `.subckt amplifier in out inv ctl`, of four pins")
    return _with_dialect(dialect_of(lines), lines), declared


def op_amp_model(
    text: str, subcircuit: str | None, pins: str | Sequence[str] | None, supply: float
) -> tuple[list[str], str]:
    """The lines of a vendor's op-amp, and the name of a subcircuit there with its pins as in `_ROLES`."""
    lines = cleaned(text)
    name, own_pins = _op_amp_among(lines, subcircuit)
    order, dialect, model = _order(pins), dialect_of(lines), name
    if order != _ROLES:
        model, nodes = f"{name}_wired", " ".join(_NODES[role] for role in order)
        lines += [f".subckt {model} {' '.join(_NODES.values())}", f"X1 {nodes} {name}", f".ends {model}"]
    example = option("pins", "in-,in+,out,v+,v-")
    advice = f"Say what its pins {' '.join(own_pins)} are, in that order, such as {example}"
    if not has_ngspice():
        if pins is None:
            raise ValueError(f"without ngspice, the order of {name}'s pins cannot be tested. {advice}")
        return _with_dialect(dialect, lines), model
    dialect, fault, differential = _tried("\n".join(lines), model, supply, dialect)
    complaint = f"{name} is no working follower on ±{supply:.3g} V"
    if not differential:
        complaint += f" with its pins taken as {','.join(order)}"
        raise ValueError(f"{complaint}: {fault}. {advice}; or give it the supply that it needs")
    if fault:
        warnings.warn(f"{complaint}, though its pins are right: {fault}", RuntimeWarning, stacklevel=2)
    return _with_dialect(dialect, lines), model


def _op_amp_among(lines: list[str], wanted: str | None) -> tuple[str, list[str]]:
    """The name and pins of the `wanted` subcircuit, or else of the one with five pins that no other uses."""
    fives = {name: pins for name, (pins, _) in _subcircuits(lines).items() if len(pins) == 5}
    if wanted is not None:
        if wanted.lower() not in fives:
            raise ValueError(f"the op-amp's text has no subcircuit {wanted!r} with five pins")
        return wanted, fives[wanted.lower()]
    used = {word for card in statements(lines) if card.startswith("x") for word in card.split()}
    names = sorted(fives.keys() - used)
    if len(names) != 1:
        raise ValueError(
            "the op-amp's text must define one subcircuit with five pins, or else "
            f"{option('subcircuit')} must name it; it has {', '.join(names) or 'none'}"
        )
    return names[0], fives[names[0]]


def _order(pins: str | Sequence[str] | None) -> tuple[str, ...]:
    if pins is None:
        return _ROLES
    words = re.findall(r"[^\s,]+", pins) if isinstance(pins, str) else pins
    order = tuple(str(word).lower().replace("−", "-") for word in words)
    if sorted(order) != sorted(_ROLES):
        raise ValueError(f"{option('pins')} must list {','.join(_ROLES)} in the model's order, got {pins!r}")
    return order


@functools.lru_cache(maxsize=8)  # many chips are written round one model
def _tried(text: str, model: str, supply: float, dialect: str) -> tuple[str, str | None, bool]:
    """The dialect in which ngspice reads the model, and what `_verdict` finds there."""
    complaints = []
    for tried in dict.fromkeys([dialect, "ps"]):
        try:
            return tried, *_verdict(text, model, supply, tried)
        except SpiceError as error:
            complaints.append(str(error))
    return dialect, complaints[0][:300], False


def _verdict(text: str, model: str, supply: float, dialect: str) -> tuple[str | None, bool]:
    """Why it is no working follower, if so, and whether it amplifies the difference of its inputs.

    A follower alone proves too little: with its inputs exchanged, it has the same operating point.
    """

    def output(plus: float, minus: float | None) -> float:
        """The volts out for these volts in. With None, the output drives the inverting input."""
        lines = [
            *("one op-amp", text, f"X1 plus minus vp vn out {model}", "Rload out 0 10k"),
            *(f"Vp vp 0 {supply}", f"Vn vn 0 {-supply}", f"Va a 0 {plus}", f"Vb b 0 {minus or 0}"),
            *("Ra a plus 1k", f"Rb {'out' if minus is None else 'b'} minus 1k", ".op", ".end"),
        ]
        return float(run_spice("\n".join(lines), behavior=dialect, seconds=_SECONDS).voltage("out"))

    signal = _SIGNAL * supply
    rise = output(signal, 0) - output(-signal, 0)
    for volts in signal, -signal:
        if not abs((got := output(volts, None)) - volts) < _FOLLOWS * signal:
            fall = output(0, -signal) - output(0, signal)
            differential = rise > _FAINT * signal and abs(rise - fall) < _BALANCED * rise
            return f"for {volts:.3g} V it gives {got:.3g} V", differential
    if rise > 3 * signal:
        return None, True
    return f"with no feedback, a rise of {2 * signal:.3g} V at in+ moves it by {rise:.3g} V", False
