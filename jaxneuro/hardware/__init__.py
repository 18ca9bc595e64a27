"""Networks as components: imperfections, yield, tuning by gradient, and SPICE."""

from jaxneuro.dynamics import Run
from jaxneuro.hardware._analysis import (
    OperatingPoint,
    Response,
    Spectrum,
    frequency_response,
    noise_spectrum,
    operating_point,
)
from jaxneuro.hardware._build import build
from jaxneuro.hardware._circuit import COMPONENTS, Circuit
from jaxneuro.hardware._curves import Measured, Rails, Scaled
from jaxneuro.hardware._designs import Converter, binary_program, converter, linear_program
from jaxneuro.hardware._equation import simulate
from jaxneuro.hardware._fit import fit
from jaxneuro.hardware._imperfections import (
    bandwidth,
    drift,
    e_series,
    faults,
    inductors,
    inject_noise,
    memristors,
    mismatch,
    offset,
    op_amp,
    output_resistance,
    random_offset,
    read_noise,
    slew,
    synapse_curve,
    thermal_noise,
    tolerance,
    transfer_curve,
    wire_resistance,
)
from jaxneuro.hardware._infer import clipped, infer, present, read_out
from jaxneuro.hardware._memories import phase_change, rram
from jaxneuro.hardware._nodal._netlist import Netlist, Signals
from jaxneuro.hardware._report import Part, Report, default_duration, parts, report
from jaxneuro.hardware._spice._cards import read_subcircuits
from jaxneuro.hardware._spice._export import analysis_to_spice, to_netlist, to_spice
from jaxneuro.hardware._spice._flatten import parse_netlist
from jaxneuro.hardware._spice._ngspice import Analysis, SpiceError, Waveforms, has_ngspice, run_spice
from jaxneuro.hardware._tuning import (
    Tuned,
    calibrate,
    design,
    parametrize,
    sensitivity,
    train,
    train_in_place,
)
from jaxneuro.hardware._yield import Effort, Yield, monte_carlo, sample, time_to_solution

__all__ = [
    "COMPONENTS",
    "Analysis",
    "Circuit",
    "Converter",
    "Effort",
    "Measured",
    "Netlist",
    "OperatingPoint",
    "Part",
    "Rails",
    "Report",
    "Response",
    "Run",
    "Scaled",
    "Signals",
    "Spectrum",
    "SpiceError",
    "Tuned",
    "Waveforms",
    "Yield",
    "analysis_to_spice",
    "bandwidth",
    "binary_program",
    "build",
    "calibrate",
    "clipped",
    "converter",
    "default_duration",
    "design",
    "drift",
    "e_series",
    "faults",
    "fit",
    "frequency_response",
    "has_ngspice",
    "inductors",
    "infer",
    "inject_noise",
    "linear_program",
    "memristors",
    "mismatch",
    "monte_carlo",
    "noise_spectrum",
    "offset",
    "op_amp",
    "operating_point",
    "output_resistance",
    "parametrize",
    "parse_netlist",
    "parts",
    "phase_change",
    "present",
    "random_offset",
    "read_noise",
    "read_out",
    "read_subcircuits",
    "report",
    "rram",
    "run_spice",
    "sample",
    "sensitivity",
    "simulate",
    "slew",
    "synapse_curve",
    "thermal_noise",
    "time_to_solution",
    "to_netlist",
    "to_spice",
    "tolerance",
    "train",
    "train_in_place",
    "transfer_curve",
    "wire_resistance",
]
