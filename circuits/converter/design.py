"""Tank and Hopfield's 4-bit analog-to-digital converter, with a gain that rises during each conversion."""

import sys
from pathlib import Path

import numpy as np

from jaxneuro import hardware

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench

HERE = Path(__file__).parent

INPUT = 10.7  # steps of 5 V / 16


def bench(topology: str = "symmetric", time_constant: float = 1e-6) -> Bench:
    adc = hardware.converter(4, topology, time_constant=time_constant)
    names = [f"bit {2**i}" for i in range(4)]
    title = f"4-bit converter, input {INPUT} steps"
    return Bench(title, adc.driven(adc.circuit, INPUT), np.zeros(4), adc.duration, names)


def board() -> Bench:
    """The triangular form needs no multipliers. At its gain these op-amps are slow, so the nodes are too."""
    return bench("triangular", 1e-3).on_op_amps(6.5, 192)


def read(spice: hardware.Waveforms) -> int:
    return int(hardware.converter(4).read(spice.trajectory[-1]))


def main(quick: bool = False) -> tuple:
    code = read(bench().publish(HERE, quick, outputs=True))
    print("code:", code)
    adc, inputs = hardware.converter(4), 16 if quick else 2000
    print(f"right on a ramp of {inputs:,} inputs: {adc.accuracy(adc.circuit, inputs):.2%}")
    on_board = read(board().publish_board(HERE, quick))
    print("board:", on_board)
    return code, on_board


if __name__ == "__main__":
    main()
