"""25 neurons hold the five vowels, of 5 × 5 pixels each, and mend a damaged one."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxneuro import hardware, io, memory

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench, sampling

HERE = Path(__file__).parent

VOWELS = HERE.parents[1] / "examples" / "vowels"
LETTERS = np.array([np.where(io.read_bitmap(VOWELS / f"{v}.txt").ink, 1, -1).ravel() for v in "AEIOU"])
DAMAGED = np.where(np.isin(np.arange(25), [1, 8, 15, 23]), -1, 1) * LETTERS[0]
V0, DURATION = 0.5 * DAMAGED, 1e-4


def bench() -> Bench:
    net = memory.to_network(memory.store(LETTERS, rule="projection"), gain=4.0)
    circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e6), time_constant=1e-5, prune=True)
    circuit = hardware.e_series(hardware.e_series(circuit, 24), 12, ["capacitance"])
    return Bench("letter memory, mending an A", circuit, V0, DURATION)


def recalls(chip: hardware.Circuit) -> jax.Array:
    """Whether the chip mends the damaged A."""
    run = hardware.simulate(chip, V0, DURATION, probe=False)
    return run.ok & (jnp.sign(run.v) == LETTERS[0]).all()


def board() -> Bench:
    return bench().on_op_amps(5.0, 24)._replace(duration=2 * DURATION)


def read(spice: hardware.Waveforms) -> list[str]:
    return ["".join(row) for row in np.where(spice.outputs[-1] > 0, "#", ".").reshape(5, 5)]


def main(quick: bool = False) -> tuple:
    design = bench()
    letter = read(design.publish(HERE, quick))
    print(*letter, sep="\n")
    for sigma in 0.05, 0.2, 0.4:
        process = jax.tree_util.Partial(hardware.mismatch, sigma=sigma)
        chips = hardware.monte_carlo(
            jax.random.key(0), design.circuit, process, recalls, **sampling(1000, quick)
        )
        print(f"{sigma:.0%} mismatch: {chips}")
    on_board = read(board().publish_board(HERE, quick))
    print("board:", on_board)
    return letter, on_board


if __name__ == "__main__":
    main()
