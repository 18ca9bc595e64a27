"""Tank and Hopfield's linear-programming circuit, on two variables and four constraints."""

import sys
from pathlib import Path

import numpy as np
import scipy.optimize

from jaxneuro import hardware

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench

HERE = Path(__file__).parent

# Maximise 2 x + 3 y where x + 2 y ≤ 4, 3 x + y ≤ 6, x ≥ 0 and y ≥ 0.
COSTS = np.array([-2.0, -3.0])
MATRIX = np.array([[-1.0, -2.0], [-3.0, -1.0], [1.0, 0.0], [0.0, 1.0]])
BOUNDS = np.array([-4.0, -6.0, 0.0, 0.0])


def bench() -> Bench:
    net = hardware.linear_program(COSTS, MATRIX, BOUNDS, penalty=200, limit=2.5)
    # Any quicker, and the op-amps' lag at this gain would make the loop through a constraint ring.
    circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e6), time_constant=0.1)
    names = ["x", "y", "x + 2y ≤ 4", "3x + y ≤ 6", "x ≥ 0", "y ≥ 0"]
    return Bench("linear programme", circuit, np.zeros(6), 10 * circuit.time_scale, names)


def board() -> Bench:
    return bench().on_op_amps(6.5, 192)


def read(spice: hardware.Waveforms) -> np.ndarray:
    return spice.trajectory[-1, :2] / float(bench().circuit.volt_scale)


def main(quick: bool = False) -> tuple:
    point = read(bench().publish(HERE, quick, outputs=True))
    print("circuit:", point)
    print("linprog:", scipy.optimize.linprog(COSTS, -MATRIX, -BOUNDS, bounds=(None, None)).x)
    on_board = read(board().publish_board(HERE, quick))
    print("board:", on_board)
    return point, on_board


if __name__ == "__main__":
    main()
