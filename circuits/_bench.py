"""What the design scripts share: writing the netlist, running ngspice and drawing the two side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from jaxneuro import hardware, plot


class Bench(NamedTuple):
    """A circuit and the run that shows it working."""

    title: str
    circuit: hardware.Circuit
    v0: Any
    duration: Any
    names: Sequence[str] | None = None
    points: int = 1000

    def netlist(self) -> str:
        return hardware.to_spice(
            self.circuit, self.v0, self.duration, title=self.title, names=self.names, points=self.points
        )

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
        print(*hardware.parts(self.circuit), sep="\n")
        return spice


def save(figure: Figure, path: Path) -> None:
    """A PNG with few colours, which keeps it small."""
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
