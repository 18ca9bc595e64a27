"""First and warm calls of the dynamics' kernels, beside diffrax and a plain scan of the same equation.

python benchmarks/dynamics_kernels.py

A first call is measured with JAX's caches emptied.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.sparse
from _common import describe_machine, print_header, print_row

from jaxneuro import dynamics

RNG = np.random.default_rng(0)
DURATION, STEP = 10.0, 0.1

Kernel = Callable[[dynamics.Network, jax.Array, jax.Array], jax.Array]


def field(t: Any, v: jax.Array, net: Any) -> jax.Array:
    return (net.weights @ jnp.tanh(net.gain * v) - v / net.resistance + net.current) / net.capacitance


def by_diffrax(net: dynamics.Network, v0: jax.Array, duration: jax.Array) -> jax.Array:
    """The solver, tolerance and norm of `simulate`."""
    steps = diffrax.PIDController(1e-6, 1e-6, norm=optimistix.max_norm)
    term, solver = diffrax.ODETerm(field), diffrax.Tsit5()
    return diffrax.diffeqsolve(  # noqa: TID251
        term, solver, 0.0, duration, None, v0, net, stepsize_controller=steps, throw=False
    ).ys[0]


def by_scan(net: dynamics.Network, v0: jax.Array, duration: jax.Array) -> jax.Array:
    """The classical Runge-Kutta method, with a fixed step and no control of the error."""
    count = round(DURATION / STEP)
    h = duration / count

    def step(v: jax.Array, _: None) -> tuple[jax.Array, None]:
        a = field(0, v, net)
        b = field(0, v + h / 2 * a, net)
        c = field(0, v + h / 2 * b, net)
        return v + h / 6 * (a + 2 * b + 2 * c + field(0, v + h * c, net)), None

    return jax.lax.scan(step, v0, length=count)[0]


RUNS: dict[str, Kernel] = {
    "`lax.scan`, 100 fixed steps": by_scan,
    "`diffrax.diffeqsolve`": by_diffrax,
    "`simulate`": lambda *run: dynamics.simulate(*run).v,
    "`simulate(probe=False)`": lambda *run: dynamics.simulate(*run, probe=False).v,
}
OTHERS: dict[str, Kernel] = {
    "`simulate_noisy`": lambda *run: dynamics.simulate_noisy(jax.random.key(0), *run, noise=0.1, step=STEP).v,
    "`settle`": lambda net, v0, _: dynamics.settle(net, v0).v,
    "`relax`": lambda net, v0, _: dynamics.relax(net, v0).state,
    "`equilibrium`": lambda net, v0, _: dynamics.equilibrium(net, v0).v,
}


def dense(size: int, strength: float = 1.0) -> dynamics.Network:
    matrix = strength * RNG.normal(size=(size, size)) / size**0.5
    return dynamics.Network(matrix + matrix.T, RNG.normal(size=size))


def sparse(size: int) -> dynamics.Network:
    matrix = scipy.sparse.random_array(
        (size, size), density=5 / size, rng=RNG, data_sampler=RNG.standard_normal
    )
    return dynamics.Network(0.3 * (matrix + matrix.T), RNG.normal(size=size))


def clocked(function: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return jax.block_until_ready(function()), time.perf_counter() - began


def warm_milliseconds(function: Callable, *args: Any, repeats: int = 3) -> float:
    result = jax.block_until_ready(function(*args))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
        raise RuntimeError("a run failed")
    return 1e3 * min(clocked(lambda: function(*args))[1] for _ in range(repeats))


def first_call(function: Callable, *args: Any) -> tuple[Callable, float, float]:
    """The program, the seconds of tracing and lowering, and those of XLA."""
    jax.clear_caches()
    lowered, tracing = clocked(lambda: jax.jit(function).lower(*args))
    program, compiling = clocked(lowered.compile)
    return program, tracing, compiling


def summed(kernel: Kernel, *run: Any) -> jax.Array:
    return kernel(*run).sum()


def small() -> None:
    run = dense(8, 0.3), jnp.zeros(8), jnp.array(DURATION)
    first_call(RUNS["`simulate`"], *run)  # imports the solvers, and starts XLA
    columns = ["trace + XLA, s", "warm, ms"]
    print_header(["8 neurons", *columns, *(f"gradient: {column}" for column in columns)])
    for name, kernel in (RUNS | OTHERS).items():
        row: list[object] = [name]
        for function in kernel, jax.grad(partial(summed, kernel)):
            program, tracing, compiling = first_call(function, *run)
            row += [f"{tracing:.2f} + {compiling:.2f}", warm_milliseconds(program, *run, repeats=20)]
        print_row(row)
    print(f"\nA warm `simulate` outside jit: {warm_milliseconds(dynamics.simulate, *run, repeats=20):.2f} ms")


def large() -> None:
    cases = {
        "1,000 dense": (dense(1000), ()),
        "20,000 sparse": (sparse(20_000), ()),
        "256 starts of 16": (dense(16), (256,)),
    }
    print_header(["warm, ms", *cases])
    for name, kernel in RUNS.items():
        row: list[object] = [name]
        for net, batch in cases.values():
            v0 = jnp.asarray(np.random.default_rng(1).normal(size=(*batch, net.size)))
            function = jax.jit(jax.vmap(kernel, (None, 0, None)) if batch else kernel)
            row.append(f"{warm_milliseconds(function, net, v0, jnp.array(DURATION)):.1f}")
        print_row(row)


if __name__ == "__main__":
    describe_machine()
    small()
    large()
