"""The annealed salesman for Hopfield and Tank's ten cities: 100 exponential elements on 20 rails."""

import sys
from pathlib import Path

import jax
import numpy as np

from jaxneuro import hardware, tsp

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench, sampling

HERE = Path(__file__).parent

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


def length(design: Bench, chip: hardware.Circuit) -> float:
    """Of the tour on which a chip ends; infinite if on none."""
    return float(tour(hardware.simulate(chip, design.v0, design.duration, probe=False).output).length)


def main(quick: bool = False) -> tuple:
    design, options = bench(), sampling(CHIPS, quick)
    found = read(design.publish(HERE, quick, outputs=True))
    print(f"tour {found.tour} of length {found.length:.4f}")
    chips = [fabricate(jax.random.fold_in(KEY, k), design.circuit) for k in range(options["chips"])]
    ours = np.array([length(design, chip) for chip in chips])
    shortest = (ours < SHORTEST + 1e-4).sum()
    print(f"of {len(chips)} chips, {np.isfinite(ours).sum()} end on a tour, {shortest} on the shortest")
    netlists = [design._replace(circuit=chip).netlist() for chip in chips[:IN_NGSPICE]]
    theirs = [float(read(hardware.run_spice(netlist)).length) for netlist in netlists]
    print("the first chips' tours:", ours[: len(theirs)].round(4), "and in ngspice:", np.round(theirs, 4))
    run = design.v0, design.duration
    print(
        hardware.time_to_solution(
            KEY, design.circuit, fabricate, is_shortest, *run, **{"chunk": 10} | options
        )
    )
    return found, ours[0], theirs[0]


if __name__ == "__main__":
    main()
