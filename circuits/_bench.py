"""What the design scripts share: writing the netlist, running ngspice and drawing the two side by side.

Each script's `main` returns what ngspice answered. With `quick` it samples few chips and draws nothing.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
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
            options |= {"op_amp": MODEL.read_text("utf-8"), "pins": "in+,in-,v+,v-,out"}
        return hardware.to_spice(self.circuit, self.v0, self.duration, **options)

    def on_op_amps(self, supply: float, series: int) -> "Bench":
        """The same bench for a board of op-amps, with resistors of an E series."""
        board = hardware.op_amp(self.circuit, supply=supply, **DATA_SHEET)
        title = f"{self.title}, of op-amps"
        return self._replace(title=title, circuit=hardware.e_series(board, series), tolerance=1e-4)

    def compare(self, spice: hardware.Waveforms) -> Comparison:
        """Our own simulation beside ngspice's run of the netlist."""
        run = hardware.simulate(self.circuit, self.v0, self.duration, save=2000, probe=False)
        theirs = spice.at(run.times)
        apart = np.append(run.v - theirs.trajectory[-1], run.output - theirs.outputs[-1])
        times = (settling_time(run.times, np.asarray(v)) for v in (run.trajectory, theirs.trajectory))
        return Comparison(float(np.abs(apart).max() / self.circuit.supply), tuple(times))

    def publish_board(self, folder: Path, quick: bool) -> hardware.Waveforms:
        """Write board.cir and return ngspice's run. Unless `quick`, print how the simulators agree."""
        spice = self._written_and_run(folder / "board.cir")
        if not quick:
            found = self.compare(spice)
            ours, theirs = (si(time, "s") for time in found.settling_times)
            print(f"board: within {found.at_rest:.1%} of the supply; settles in {ours}, ngspice {theirs}")
            print(*(p for p in hardware.parts(self.circuit) if p.kind in ("op-amp", "supply")), sep="\n")
        return spice

    def publish(
        self, folder: Path, quick: bool, *, outputs: bool = False, shown: float = 1.0
    ) -> hardware.Waveforms:
        """Write circuit.cir and return ngspice's run. Unless `quick`, draw waveforms.png and print the costs.

        The picture has the first share `shown` of the run.
        """
        spice = self._written_and_run(folder / "circuit.cir")
        if not quick:
            self._draw(spice, folder / "waveforms.png", outputs, shown)
            self._print_costs()
        return spice

    def _written_and_run(self, path: Path) -> hardware.Waveforms:
        path.write_text(netlist := self.netlist(), "utf-8")
        return hardware.run_spice(netlist)

    def _draw(self, spice: hardware.Waveforms, path: Path, outputs: bool, shown: float) -> None:
        run = hardware.simulate(self.circuit, self.v0, self.duration, save=600)
        figure = plot.beside_spice(run, spice, outputs=outputs, names=self.names)
        for ax in figure.axes:
            ax.set_xlim(0, shown * float(self.duration))
        save(figure, path)
        difference = np.abs(run.trajectory - spice.at(run.times).trajectory).max()
        print(
            f"nodes within {si(difference, 'V')} of ngspice; peak {si(np.abs(spice.trajectory).max(), 'V')}"
        )

    def _print_costs(self) -> None:
        report = hardware.report(self.circuit, self.v0, self.duration)
        if report.settled:
            print(f"settles in {si(report.settling_time, 's')} on {si(report.energy, 'J')}")
        print(f"power at the end {si(report.power, 'W')}")
        for kind, same in itertools.groupby(hardware.parts(self.circuit), lambda part: part.kind):
            parts = list(same)
            ends = " to ".join(si(part.value, part.unit) for part in (parts[0], parts[-1]))
            print(f"{sum(part.quantity for part in parts)} × {kind}, {ends}")


def sampling(chips: int, quick: bool) -> dict[str, int]:
    """The options of `monte_carlo` for so many chips; in a quick run, for one."""
    return {"chips": 1, "chunk": 1} if quick else {"chips": chips}


def si(value: Any, unit: str) -> str:
    """Three figures with an SI prefix."""
    return EngFormatter(unit)(float(f"{value:.3g}"))


def settling_time(times: np.ndarray, v: np.ndarray) -> float:
    """When the last node comes for good within 1% of its own peak of its final voltage."""
    return float(
        times[np.flatnonzero((np.abs(v - v[-1]) > 0.01 * np.abs(v).max(axis=0)).any(axis=1))[-1] + 1]
    )


def save(figure: Figure, path: Path) -> None:
    """A PNG with few colours, which keeps it small."""
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
