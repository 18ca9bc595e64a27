"""Networks as components: imperfections, yield, tuning by gradient, and SPICE."""

from jaxneuro.hardware._build import MAX_NEURONS, build
from jaxneuro.hardware._circuit import COMPONENTS, Circuit
from jaxneuro.hardware._designs import Converter, converter, linear_program
from jaxneuro.hardware._fit import fit
from jaxneuro.hardware._imperfections import (
    bandwidth,
    drift,
    e_series,
    faults,
    memristors,
    mismatch,
    offset,
    output_resistance,
    random_offset,
    slew,
    thermal_noise,
    tolerance,
    transfer_curve,
    wire_resistance,
)
from jaxneuro.hardware._netlist import to_spice
from jaxneuro.hardware._ngspice import SpiceError, Waveforms, has_ngspice, run_spice
from jaxneuro.hardware._report import Part, Report, default_duration, engineering, parts, report
from jaxneuro.hardware._signals import Measured, Scaled
from jaxneuro.hardware._simulate import Run, simulate
from jaxneuro.hardware._tuning import Tuned, calibrate, design, parametrize, sensitivity
from jaxneuro.hardware._yield import Yield, monte_carlo, sample

__all__ = [
    "COMPONENTS",
    "MAX_NEURONS",
    "Circuit",
    "Converter",
    "Measured",
    "Part",
    "Report",
    "Run",
    "Scaled",
    "SpiceError",
    "Tuned",
    "Waveforms",
    "Yield",
    "bandwidth",
    "build",
    "calibrate",
    "converter",
    "default_duration",
    "design",
    "drift",
    "e_series",
    "engineering",
    "faults",
    "fit",
    "has_ngspice",
    "linear_program",
    "memristors",
    "mismatch",
    "monte_carlo",
    "offset",
    "output_resistance",
    "parametrize",
    "parts",
    "random_offset",
    "report",
    "run_spice",
    "sample",
    "sensitivity",
    "simulate",
    "slew",
    "thermal_noise",
    "to_spice",
    "tolerance",
    "transfer_curve",
    "wire_resistance",
]
