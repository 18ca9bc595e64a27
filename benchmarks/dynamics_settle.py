"""The memory of settle's gradient on 20,000 sparse neurons, and how much sooner relax finds a resting state.

python benchmarks/dynamics_settle.py
"""

import resource
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from _common import describe_machine, print_header, print_row

from jaxneuro import dynamics

RNG = np.random.default_rng(0)
NEURONS = 20_000


def gradient() -> None:
    matrix = scipy.sparse.random_array(
        (NEURONS, NEURONS), density=5 / NEURONS, rng=RNG, data_sampler=RNG.standard_normal
    )
    matrix = 0.15 * (matrix + matrix.T)
    sparse, current = dynamics.Sparse.from_matrix(matrix), RNG.normal(size=NEURONS)

    def loss(values: jax.Array, current: jax.Array) -> tuple[jax.Array, jax.Array]:
        net = dynamics.Network(dynamics.Sparse(sparse.rows, sparse.columns, values, NEURONS), current)
        v = dynamics.settle(net, jnp.zeros(NEURONS)).v
        return v @ v / 2, v

    (_, found), v = jax.device_get(jax.jit(jax.grad(loss, (0, 1), has_aux=True))(sparse.values, current))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    slopes = scipy.sparse.diags_array(1 - np.tanh(v.astype(float)) ** 2)
    exact = scipy.sparse.linalg.gmres(scipy.sparse.eye_array(NEURONS) - slopes @ matrix, v, rtol=1e-10)[0]
    print_header(["neurons", "the process's peak, GB", "error of the gradient against SciPy"])
    print_row([f"{NEURONS:,}", peak / 1e9, f"{np.abs(found - exact).max() / np.abs(exact).max():.0e}"])


def measured(function: Callable, nets: list[dynamics.Network], v0: np.ndarray) -> list[object]:
    compiled = jax.jit(function)
    jax.block_until_ready(compiled(nets[0], v0))
    began = time.process_time()
    runs = jax.block_until_ready([compiled(net, v0) for net in nets])
    return [sum(bool(run.ok) for run in runs), 1e3 * (time.process_time() - began) / len(nets)]


def speed(size: int = 300, count: int = 10) -> None:
    def family(gain: float, symmetry: float, current: float, spread: float = 0.0) -> list[dynamics.Network]:
        matrices = RNG.normal(size=(count, size, size)) / (size * (1 + symmetry**2)) ** 0.5
        farads = 10 ** RNG.uniform(-spread, 0, size)
        return [
            dynamics.Network(w + symmetry * w.T, current * RNG.normal(size=size), 1.0, farads, gain)
            for w in matrices
        ]

    families = {
        "symmetric, one resting state": family(0.4, 1, 1),
        "symmetric, nearly critical": family(0.49, 1, 0.05),
        "spin glass, gain 3": family(3, 1, 0.1),
        "spin glass, gain 30": family(30, 1, 0.1),
        "time constants over 100 to 1": family(0.4, 1, 1, 2),
        "asymmetric": family(0.9, 0, 0.3),
        "antisymmetric": family(2, -1, 0.3),
    }
    print_header([f"{count} networks of {size}", "settle: ok", "CPU ms", "relax: ok", "CPU ms"])
    v0 = 0.1 * RNG.normal(size=size)
    for name, nets in families.items():
        print_row([name, *measured(dynamics.settle, nets, v0), *measured(dynamics.relax, nets, v0)])


if __name__ == "__main__":
    describe_machine()
    gradient()
    speed()
