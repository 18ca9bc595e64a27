"""Hopfield and Tank's salesman for five cities: 25 neurons, one for each city at each position."""

import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxneuro import hardware, tsp

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench, sampling, si

HERE = Path(__file__).parent

DISTANCES = tsp.ten_cities().matrix()[:5, :5]
SUPPLY = 5.0
# The paper's amplifiers would switch within microvolts, and its ñ leaves a sixth neuron partly on.
CONSTANTS = tsp.Constants(A=500.0, B=500.0, C=200.0, D=200.0, excess=1.3, u0=25.0)
ERRORS = (1e-6, 0), (1e-4, 0), (1e-2, 0), (5e-2, 0), (0, 0.01), (0, 0.05)  # offsets, and mismatch


def bench(seed: int = 0, constants: tsp.Constants = CONSTANTS, time_constant: float = 1e-4) -> Bench:
    net = tsp.hopfield_tank_network(DISTANCES, constants)
    circuit = hardware.build(net, supply=SUPPLY, resistance=(1e4, 1e6), time_constant=time_constant)
    v0 = circuit.volt_scale * tsp.hopfield_tank_start(jax.random.key(seed), 5, constants)
    # The network decides in a time that is proportional to u0.
    return Bench("salesman of five cities", circuit, v0, 0.4 * constants.u0 * circuit.time_scale)


def board() -> Bench:
    return bench(time_constant=1e-2).on_op_amps(6.5, 96)


def tour(outputs: jax.Array | np.ndarray) -> tsp.Restart:
    return tsp.read_tour(outputs.reshape(5, 5) / SUPPLY, DISTANCES)


def read(spice: hardware.Waveforms) -> tsp.Restart:
    return tour(spice.outputs[-1])


def imperfect(errors: jax.Array, key: jax.Array, circuit: hardware.Circuit) -> hardware.Circuit:
    first, second = jax.random.split(key)
    return hardware.mismatch(second, hardware.random_offset(first, circuit, errors[0]), errors[1])


def finds_a_tour(v0: jax.Array, duration: jax.Array, chip: hardware.Circuit) -> jax.Array:
    run = hardware.simulate(chip, v0, duration, probe=False)
    return run.ok & tour(run.output).valid


def main(quick: bool = False) -> tuple:
    found = read(bench().publish(HERE, quick, outputs=True, shown=0.12))
    shortest = min(DISTANCES[order, np.roll(order, 1)].sum() for order in itertools.permutations(range(5)))
    print(f"tour {found.tour} of length {found.length:.4f}; the shortest is {shortest:.4f}")
    netlists = [bench(seed)._replace(points=100).netlist() for seed in range(1 if quick else 20)]
    lengths = np.array([read(hardware.run_spice(netlist)).length for netlist in netlists])
    print(f"of {len(lengths)} starts in ngspice, {np.isfinite(lengths).sum()} end on a tour", end=", ")
    print(f"{np.isclose(lengths, shortest).sum()} on the shortest")

    for design in bench(), bench(constants=tsp.Constants.paper()):
        print("u0 =", si(1 / design.circuit.gain[0], "V"))
        works = Partial(finds_a_tour, design.v0, design.duration)
        for errors in ERRORS[:1] if quick else ERRORS:
            process = Partial(imperfect, jnp.array(errors, float))
            chips = hardware.monte_carlo(
                jax.random.key(0), design.circuit, process, works, **sampling(128, quick)
            )
            print("  offsets of {:g} V, mismatch of {:.0%}:".format(*errors), chips)
    on_board = read(board().publish_board(HERE, quick))
    print("board:", on_board.tour)
    return found, on_board


if __name__ == "__main__":
    main()
