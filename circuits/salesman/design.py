"""Hopfield and Tank's salesman for five cities: 25 neurons, one for each city at each position."""

import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxneuro import hardware, tsp

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench

DISTANCES = tsp.ten_cities().matrix()[:5, :5]
SEED = 0


def bench(seed: int = SEED) -> Bench:
    net = tsp.hopfield_tank_network(DISTANCES)
    circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e6), time_constant=1e-5)
    v0 = circuit.volt_scale * tsp.hopfield_tank_start(jax.random.key(seed), 5)
    return Bench("salesman of five cities", circuit, v0, 0.2 * circuit.time_scale)


def read(spice: hardware.Waveforms) -> tsp.Restart:
    return tsp.read_tour(spice.outputs[-1].reshape(5, 5) / 5.0, DISTANCES)


if __name__ == "__main__":
    design = bench()
    found = read(design.publish(__file__, outputs=True))
    shortest = min(DISTANCES[tour, np.roll(tour, 1)].sum() for tour in itertools.permutations(range(5)))
    print(
        f"tour {found.tour}, valid: {found.valid}, length {found.length:.4f}; the shortest is {shortest:.4f}"
    )
    lengths = np.array([read(hardware.run_spice(bench(seed).netlist())).length for seed in range(20)])
    print(f"of 20 starts in ngspice, {np.isfinite(lengths).sum()} end on a tour", end=", ")
    print(f"{np.isclose(lengths, shortest).sum()} on the shortest")

    def finds_a_tour(chip: hardware.Circuit) -> jax.Array:
        run = hardware.simulate(chip, design.v0, design.duration, probe=False)
        return run.ok & tsp.read_tour(run.output.reshape(5, 5) / 5.0, DISTANCES).valid

    for imperfection, sigma in itertools.chain(
        ((hardware.random_offset, volts) for volts in (1e-6, 1e-4, 1e-2)),
        ((hardware.mismatch, share) for share in (1e-3, 1e-2)),
    ):
        process = jax.tree_util.Partial(imperfection, sigma=jnp.array(sigma))
        chips = hardware.monte_carlo(jax.random.key(0), design.circuit, process, finds_a_tour, chips=128)
        print(f"{imperfection.__name__} {sigma:g}: {chips}")
