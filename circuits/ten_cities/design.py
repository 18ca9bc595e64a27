"""The annealed salesman for Hopfield and Tank's ten cities: 100 exponential elements on 20 rails."""

import sys
from pathlib import Path

import jax
import numpy as np

from jaxneuro import hardware, tsp

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench

DISTANCES = tsp.ten_cities().matrix()
SHORTEST = 2.6907
SUPPLY, MISMATCH, CHIPS, IN_NGSPICE = 5.0, 0.05, 100, 4
KEY = jax.random.key(0)


def bench() -> Bench:
    net, v0 = tsp.annealed_network(KEY, DISTANCES)
    circuit = hardware.build(net, supply=SUPPLY, resistance=(1e4, 1e7), time_constant=1e-6, prune=True)
    duration = net.gain.duration * circuit.time_scale
    return Bench(
        "annealed salesman of ten cities", circuit, v0 * circuit.volt_scale, duration, None, 200, 1e-5
    )


def tour(outputs: jax.Array | np.ndarray) -> tsp.Restart:
    return tsp.read_tour(outputs.reshape(10, 10) / SUPPLY, DISTANCES)


def read(spice: hardware.Waveforms) -> tsp.Restart:
    return tour(spice.outputs[-1])


def fabricate(key: jax.Array, circuit: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(key, circuit, MISMATCH)


def is_shortest(run: hardware.Run) -> jax.Array:
    return tour(run.output).length < SHORTEST + 1e-4


def lengths(design: Bench, chips: hardware.Circuit) -> np.ndarray:
    """Of the tour on which each chip ends; infinite if on none."""

    def length(chip: hardware.Circuit) -> jax.Array:
        return tour(hardware.simulate(chip, design.v0, design.duration, probe=False).output).length

    return np.asarray(jax.lax.map(length, chips))


if __name__ == "__main__":
    design = bench()
    found = read(design.publish(__file__, outputs=True))
    print(f"tour {found.tour} of length {found.length:.4f}")
    chips = hardware.sample(KEY, design.circuit, fabricate, CHIPS)
    ours = lengths(design, chips)
    shortest = (ours < SHORTEST + 1e-4).sum()
    print(f"of {CHIPS} chips, {np.isfinite(ours).sum()} end on a tour, {shortest} on the shortest")
    for k in range(IN_NGSPICE):
        netlist = design._replace(circuit=jax.tree.map(lambda x, k=k: x[k], chips)).netlist()
        print(f"chip {k}: {ours[k]:.4f}, and in ngspice {read(hardware.run_spice(netlist)).length:.4f}")
    options = {"v0": design.v0, "duration": design.duration, "chips": CHIPS, "chunk": 10}
    print(hardware.time_to_solution(KEY, design.circuit, fabricate, is_shortest, **options))
