"""Gear's constants beside their neighbours, on generated circuits, against runs 100 times as tight."""

import argparse
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.harness import Table, show
from benchmarks.problems.netlists import RANDOM_SECONDS, random_circuit
from jaxneuro import hardware
from jaxneuro.hardware._nodal import _gear

CONSTANTS = "_GROWTH", "_SAFETY", "_NEWTON", "_OF_LEVEL"
FIRST_SEED = 1000  # past those of the benchmark


def scaled(name: str, factor: float) -> Any:
    """For the limits on a step's growth, it is their excess over 1 that is scaled."""
    value = getattr(_gear, name)
    return 1 + factor * (value - 1) if name == "_GROWTH" else factor * value


def neighbours(names: list[str], circuits: int) -> Table:
    netlists = [hardware.parse_netlist(random_circuit(FIRST_SEED + k)) for k in range(circuits)]

    def runs(**options: float) -> list[hardware.Signals]:
        return [hardware.simulate(own, None, RANDOM_SECONDS, save=211, **options) for own in netlists]

    def volts(runs: list[hardware.Signals]) -> list[jax.Array]:
        return [run.voltage(own.outer_nodes) for run, own in zip(runs, netlists, strict=True)]

    def row(change: str) -> dict[str, Any]:
        found = runs()
        errors = [
            100 * abs(v - best).max() / abs(best).max() for v, best in zip(volts(found), exact, strict=True)
        ]
        return {
            "change": change,
            "failed": sum(not run.ok for run in found),
            "steps": sum(int(run.steps) for run in found),
            "median error, % of the largest voltage": np.nanmedian(errors),
            "worst": np.nanmax(errors),
        }

    exact = volts(runs(tolerance=1e-6))
    yield row("none")
    for name in names:
        for factor in 0.5, 2:
            jax.clear_caches()
            with mock.patch.object(_gear, name, value := scaled(name, factor)):
                yield row(f"{name} = {np.round(value, 3)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tuning.netlists", description=__doc__)
    parser.add_argument("--constants", nargs="+", choices=CONSTANTS, default=CONSTANTS)
    parser.add_argument("--circuits", type=int, default=4)
    args = parser.parse_args()
    jax.config.update("jax_disable_most_optimizations", True)  # each program is run once
    show(neighbours(args.constants, args.circuits))
