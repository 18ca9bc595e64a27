"""The circuit that `jaxneuro spice` makes of a saved file."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxneuro import _files

if TYPE_CHECKING:
    from jaxneuro import hardware

_MEMORY_UNITS = {"resistance": 1e4, "capacitance": 1e-9}
_MEMORY_SUPPLY = 5.0
_START_SHARE = 0.1  # of the amplifiers' knee
_GUESSED_ROWS, _GUESSED_DEVIATIONS = 256, 3


def loaded(path: Path, options: dict[str, Any], inputs: str | None) -> tuple["hardware.Circuit", Any]:
    """The file's circuit, built with those `options` that are not None, and the row that `--input` gives."""
    from jaxneuro import dynamics, feedforward, hardware, io, memory

    saved, given = io.load(path), {name: value for name, value in options.items() if value is not None}
    saved = saved.circuit if isinstance(saved, hardware.Converter) else saved
    row = None if inputs is None else _row(saved, inputs)
    with _files.blamed_on(path):
        if isinstance(saved, hardware.Circuit):
            if given:
                flag = next(iter(given)).replace("_", "-")
                raise ValueError(f"a circuit is already built, so --{flag} cannot apply")
            circuit = saved.replace()  # which checks it
        elif isinstance(saved, memory.Memory):
            net = memory.to_network(saved, **_MEMORY_UNITS)
            given.setdefault("supply", _MEMORY_SUPPLY)
            circuit = hardware.build(net, **given)
        elif isinstance(saved, feedforward.Model) and saved.extents is None:
            circuit = hardware.build(saved, examples=_guessed_examples(saved, row), **given)
        elif isinstance(saved, dynamics.Network | feedforward.Model):
            circuit = hardware.build(saved, **given)
        else:
            raise ValueError(
                f"expected a network, a memory, a model or a circuit, got a {type(saved).__name__}"
            )
    return circuit if row is None else hardware.present(circuit, row), row


def _row(saved: Any, text: str) -> Any:
    """The inputs that `--input` gives a model, or a model's circuit."""
    import numpy as np

    from jaxneuro import feedforward

    model = saved.converters.model if getattr(saved, "converters", None) else saved
    try:
        if not isinstance(model, feedforward.Model):
            raise ValueError("only a fitted model has a row of inputs")
        row = model.encode([cell.strip() for cell in text.split(",")])[0]
        if not np.isfinite(row).all():
            raise ValueError("every value must be finite")
    except ValueError as error:
        raise ValueError(f"--input: {error}") from None
    return row


def _guessed_examples(model: Any, row: Any) -> Any:
    """Rows that stand for the training data of a model that has not recorded their ranges."""
    import numpy as np

    print(
        f"jaxneuro: this model does not record the ranges of its signals, so the rails allow for "
        f"inputs within {_GUESSED_DEVIATIONS} deviations of their means. A new fit records them",
        file=sys.stderr,
    )
    normal = np.random.default_rng(0).normal(size=(_GUESSED_ROWS, model.sizes[0]))
    scaled = np.clip(normal, -_GUESSED_DEVIATIONS, _GUESSED_DEVIATIONS)
    scaled[0], scaled[1] = -_GUESSED_DEVIATIONS, _GUESSED_DEVIATIONS
    rows = model.input_scaling.invert(scaled)
    return rows if row is None else np.vstack([row, rows])


def one_chip(
    keys: Sequence[Any],
    design: "hardware.Circuit",
    tolerance: float | None,
    mismatch: float | None,
    offset: float | None,
    temperature: float | None,
    broken: float | None,
    stuck: float | None,
) -> "hardware.Circuit":
    """The design with those random imperfections that are given. Each has one of five keys."""
    from jaxneuro import hardware

    chip = design if tolerance is None else hardware.tolerance(keys[0], design, tolerance)
    chip = chip if mismatch is None else hardware.mismatch(keys[1], chip, mismatch)
    chip = chip if offset is None else hardware.random_offset(keys[2], chip, offset)
    chip = chip if temperature is None else hardware.thermal_noise(keys[3], chip, temperature)
    return hardware.faults(keys[4], chip, open=broken or 0, stuck=stuck or 0) if broken or stuck else chip


def random_start(key: Any, circuit: "hardware.Circuit") -> Any:
    """Voltages that are small beside the amplifiers' knee, but not balanced."""
    import jax
    import numpy as np

    knee = 1 / (float(np.abs(circuit.gain).max()) or 1)
    return _START_SHARE * knee * np.asarray(jax.random.uniform(key, (circuit.size,), minval=-1))


def answer(circuit: Any, report: "hardware.Report") -> Any:
    """A model's label or values at the end of the run; None if the run failed."""
    import numpy as np

    from jaxneuro import hardware

    if not report.ok:
        return None
    outputs, labels = np.asarray(hardware.read_out(circuit, report.output)), circuit.converters.model.labels
    return [float(f"{value:.6g}") for value in outputs] if labels is None else labels[outputs.argmax()]
