"""Max-Cut on 60 nodes, with a memristor for each edge and noise that is injected and then withdrawn."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxneuro import dynamics, hardware, quadratic

sys.path.append(str(Path(__file__).parent.parent))
from _bench import Bench, sampling

HERE = Path(__file__).parent

NODES, CHIPS = 60, 128
EDGES = np.triu(np.random.default_rng(0).random((NODES, NODES)) < 0.5, 1)
DURATION, SAMPLES = 60e-9, 40
GAIN, RISING = 8.0, dynamics.Geometric(0.8, 8.0, 55.0, 2.0)
NOISE = 0.1  # volts, at the start
KEY = jax.random.key(0)


def nominal(gain: float | dynamics.Schedule = GAIN) -> hardware.Circuit:
    """An edge is a memristor that is on, at an inverted output. All the others are off."""
    weights = -1.0 * (EDGES + EDGES.T) / NODES**0.5
    net = dynamics.Network(weights, gain=gain)
    circuit = hardware.build(net, supply=1.0, resistance=(1e3, 1e6), time_constant=1e-9)
    return hardware.memristors(circuit, 2, on_off=100)


def fabricate(volts: jax.Array, key: jax.Array, circuit: hardware.Circuit) -> hardware.Circuit:
    first, second = jax.random.split(key)
    chip, fading = hardware.mismatch(first, circuit, 0.05), 0.9 * DURATION
    return hardware.inject_noise(second, chip, dynamics.Ramp(volts, 0, fading), fading, samples=SAMPLES)


def start(key: jax.Array) -> jax.Array:
    return 0.01 * jax.random.normal(key, (NODES,))


def bench() -> Bench:
    return Bench(
        "Max-Cut of 60 nodes", fabricate(NOISE, KEY, nominal()), start(KEY), DURATION, None, 200, 1e-4
    )


def cut(v: jax.Array | np.ndarray) -> jax.Array:
    return jnp.sum(EDGES & ((v > 0)[:, None] != (v > 0)[None]))


def read(spice: hardware.Waveforms) -> int:
    return int(cut(spice.trajectory[-1]))


def reaches(target: jax.Array, run: hardware.Run) -> jax.Array:
    return cut(run.v) >= target


def main(quick: bool = False) -> tuple:
    best = quadratic.solve(KEY, quadratic.MaxCut(EDGES.astype(float)), restarts=2 if quick else 256).value
    spice = bench().publish(HERE, quick)
    print(f"{EDGES.sum()} edges; best known {best:g}; ngspice {read(spice)}")
    variants = [
        ("fixed gain", nominal(), 0.0),
        ("fixed gain, falling noise", nominal(), NOISE),
        ("rising gain", nominal(RISING), 0.0),
        ("rising gain, inductors", hardware.inductors(nominal(RISING), 1.0), 0.0),
    ]
    for name, circuit, volts in variants[-1:] if quick else variants:
        process, solved = Partial(fabricate, volts), Partial(reaches, float(best))
        effort = hardware.time_to_solution(
            KEY, circuit, process, solved, start, DURATION, **sampling(CHIPS, quick)
        )
        print(name, effort)
    return (np.sign(spice.trajectory[-1]),)


if __name__ == "__main__":
    main()
