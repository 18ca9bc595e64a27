"""Two neurons that inhibit each other hold one bit. A pulse of current into either sets it."""

import sys
from pathlib import Path

import numpy as np

from jaxneuro import dynamics, hardware

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench

HERE = Path(__file__).parent


def bench() -> Bench:
    # In units of the time constant: a pulse into neuron 1, and later one into neuron 0.
    edges = [8, 8.2, 12, 12.2, 20, 20.2, 24, 24.2]
    pulses = dynamics.Piecewise(edges, 2.0 * np.array([[0, 0, 0, 0, 0, 1, 1, 0], [0, 1, 1, 0, 0, 0, 0, 0]]).T)
    net = dynamics.Network([[0, -1], [-1, 0]], pulses, gain=3.0)
    circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e5), time_constant=1e-5)
    circuit = hardware.e_series(hardware.e_series(circuit, 24), 12, ["capacitance"])
    return Bench("flip-flop", circuit, [0.05, 0.0], 3.6e-4, ["Q", "not Q"])


def board() -> Bench:
    return bench().on_op_amps(5.0, 24)


def read(spice: hardware.Waveforms) -> list[bool]:
    """Q before the first pulse, between the two, and at the end."""
    return (spice.at([7.5e-5, 1.9e-4, 3.6e-4]).outputs[:, 0] > 0).tolist()


def main(quick: bool = False) -> tuple:
    held = read(bench().publish(HERE, quick))
    print("Q:", held)
    on_board = read(board().publish_board(HERE, quick))
    print("board:", on_board)
    return held, on_board


if __name__ == "__main__":
    main()
