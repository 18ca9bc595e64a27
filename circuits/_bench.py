"""What the design scripts share: writing the netlist, running ngspice and drawing the two side by side."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from jaxneuro import hardware, plot

MODEL = Path(__file__).with_name("opamp.lib")
DATA_SHEET = {
    "gain_bandwidth": 3e6,
    "slew": 13e6,
    "headroom": 1.5,
    "output_resistance": 100.0,
    "supply_current": 1.4e-3,
}


class Comparison(NamedTuple):
    """A board in ngspice, round the vendor's model, beside our own simulation."""

    spice: hardware.Waveforms
    at_rest: float
    """The largest difference at a node or an output at the end, as a share of the supply."""
    settling_times: tuple[float, float]
    """Ours and ngspice's."""


class Bench(NamedTuple):
    """A circuit and the run that shows it working."""

    title: str
    circuit: hardware.Circuit
    v0: Any
    duration: Any
    names: Sequence[str] | None = None
    points: int = 1000
    tolerance: float | None = None

    def netlist(self) -> str:
        options = {
            "title": self.title,
            "names": self.names,
            "points": self.points,
            "tolerance": self.tolerance,
        }
        if self.circuit.op_amp is not None:
            options |= {"op_amp": f".include ../{MODEL.name}", "subcircuit": "opamp"}
        return hardware.to_spice(self.circuit, self.v0, self.duration, **options)

    def on_op_amps(self, supply: float, series: int) -> "Bench":
        """The same bench for a board of op-amps, with resistors of an E series."""
        board = hardware.op_amp(self.circuit, supply=supply, **DATA_SHEET)
        return self._replace(title=f"{self.title}, of op-amps", circuit=hardware.e_series(board, series))

    def compare(self, folder: Path) -> Comparison:
        """Run a board both ways. `folder` is that of the design."""
        spice = hardware.run_spice(self.netlist(), folder=folder)
        run = hardware.simulate(self.circuit, self.v0, self.duration, save=2000, probe=False)
        theirs = spice.at(run.times)
        apart = np.append(run.v - theirs.trajectory[-1], run.output - theirs.outputs[-1])
        times = (settling_time(run.times, np.asarray(v)) for v in (run.trajectory, theirs.trajectory))
        return Comparison(spice, float(np.abs(apart).max() / self.circuit.supply), tuple(times))

    def publish_board(self, script: str) -> hardware.Waveforms:
        """Write board.cir beside `script`, print how the simulators agree, and return ngspice's run."""
        folder, si = Path(script).parent, hardware.engineering
        (folder / "board.cir").write_text(self.netlist(), "utf-8")
        found = self.compare(folder)
        ours, theirs = (si(time, "s") for time in found.settling_times)
        print(f"board: within {found.at_rest:.1%} of the supply at rest; settles in {ours}, ngspice {theirs}")
        print(*(part for part in hardware.parts(self.circuit) if part.kind in ("op-amp", "supply")), sep="\n")
        return found.spice

    def publish(self, script: str, *, outputs: bool = False, shown: float = 1.0) -> hardware.Waveforms:
        """Write circuit.cir and waveforms.png beside `script`, print the costs, and return ngspice's run.

        The picture has the first share `shown` of the run.
        """
        folder, si = Path(script).parent, hardware.engineering
        (folder / "circuit.cir").write_text(self.netlist(), "utf-8")
        spice = hardware.run_spice(self.netlist())
        run = hardware.simulate(self.circuit, self.v0, self.duration, save=600)
        figure = plot.beside_spice(run, spice, outputs=outputs, names=self.names)
        for ax in figure.axes:
            ax.set_xlim(0, shown * float(self.duration))
        save(figure, folder / "waveforms.png")
        report = hardware.report(self.circuit, self.v0, self.duration)
        difference = np.abs(run.trajectory - spice.at(run.times).trajectory).max()
        print(
            f"nodes within {si(difference, 'V')} of ngspice; peak {si(np.abs(spice.trajectory).max(), 'V')}"
        )
        print(f"settled: {report.settled}, in {si(report.settling_time, 's')} on {si(report.energy, 'J')}")
        print(f"power at rest {si(report.power, 'W')}")
        for kind, same in itertools.groupby(hardware.parts(self.circuit), lambda part: part.kind):
            parts = list(same)
            ends = " to ".join(si(part.value, part.unit) for part in (parts[0], parts[-1]))
            print(f"{sum(part.quantity for part in parts)} × {kind}, {ends}")
        return spice


def settling_time(times: np.ndarray, v: np.ndarray) -> float:
    """When the last node comes for good within 1% of the peak of its final voltage."""
    return float(times[np.flatnonzero(np.abs(v - v[-1]).max(axis=1) > 0.01 * np.abs(v).max())[-1] + 1])


def save(figure: Figure, path: Path) -> None:
    """A PNG with few colours, which keeps it small."""
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
