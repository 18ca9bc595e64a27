"""`jaxneuro maxcut`, `qubo` and `qap` from a cold start on public instances, beside peers at equal time."""

import argparse
import csv
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import quadratic_peers
from _common import DATA, cold_command, describe_machine, print_header, print_row

from jaxneuro import io


class Family(NamedTuple):
    folder: str
    suffix: str
    read: Callable[..., Any]
    state: str
    """The state's name in the command's JSON."""
    peers: dict[str, Callable[[Any, float], np.ndarray]]


def on_spins(peer: Callable[[Any, float], np.ndarray]) -> Callable[[Any, float], np.ndarray]:
    return lambda problem, seconds: problem.from_bits(peer(problem.to_ising(), seconds) > 0)


SPIN_PEERS = {
    "dwave-samplers": on_spins(quadratic_peers.annealer),
    "simulated-bifurcation": on_spins(quadratic_peers.bifurcation),
}
FAMILIES = {
    "maxcut": Family("gset", "", io.read_graph, "sides", SPIN_PEERS),
    "qubo": Family("qubo", ".sparse", io.read_qubo, "x", SPIN_PEERS),
    "qap": Family("qaplib", ".dat", io.read_qap, "permutation", {"SciPy": quadratic_peers.scipy_qap}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=FAMILIES)
    parser.add_argument("names", nargs="*", help="instances; by default, all up to 3,000 variables")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--method", help="the circuit, for maxcut and qubo")
    parser.add_argument("--no-merge", action="store_true", help="the network alone, even on a lattice")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--peers", nargs="*", choices=[*SPIN_PEERS, "SciPy"], default=["dwave-samplers", "SciPy"]
    )
    args = parser.parse_args()
    family = FAMILIES[args.command]
    peers = {name: peer for name, peer in family.peers.items() if name in args.peers}
    options = ["--seconds", args.seconds, "--seed", args.seed]
    options += ["--method", args.method] if args.method else []
    options += ["--no-merge"] if args.no_merge else []

    describe_machine()
    print("Values are in percent short of the best known.")
    print_header(["instance", "size", "best known", "equation", "jaxneuro", "seconds", "MB", *peers])
    rows = []
    _, *entries = csv.reader((DATA / family.folder / "best_known.csv").read_text().splitlines())
    for name, size, *_, best in entries:
        if name not in args.names if args.names else int(size) > 3000:
            continue
        path = DATA / family.folder / f"{name}{family.suffix}"
        problem = family.read(path)
        ours = cold_command(args.command, path, *options)
        states = [ours.output[family.state], *(peer(problem, args.seconds) for peer in peers.values())]
        sign = -1 if args.command == "maxcut" else 1
        gaps = [100 * sign * (problem.value(state) - int(best)) / abs(int(best)) + 0.0 for state in states]
        rows.append([gaps[0], ours.seconds, ours.megabytes, *gaps[1:]])
        equation = ours.output["method"] + (", then merging" if ours.output["merged"] else "")
        print_row([name, size, best, equation, *map("{:.3f}".format, rows[-1])])
    print_row(["mean", "", "", "", *map("{:.3f}".format, np.mean(rows, axis=0))])
    print_row(["worst", "", "", "", *map("{:.3f}".format, np.max(rows, axis=0))])


if __name__ == "__main__":
    main()
