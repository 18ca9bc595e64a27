"""The RC equation beside diffrax and a plain scan, and an energy of one's own beside other minimisers."""

import resource
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from jax import Array

from benchmarks.harness import Table, selected, side_by_side, timed
from benchmarks.peers import dynamics as peers
from benchmarks.problems.energies import PROBLEMS, epanechnikov_memory
from jaxneuro import dynamics

RNG = np.random.default_rng(0)
DURATION = 10.0

KERNELS: dict[str, Callable[[dynamics.Network, Array, Any], Array]] = {
    "`diffrax.diffeqsolve`": peers.by_diffrax,
    "a plain `lax.scan`": peers.by_scan,
    "`simulate`": lambda *run: dynamics.simulate(*run).v,
    "`simulate_noisy`": lambda *run: dynamics.simulate_noisy(jax.random.key(0), *run, noise=0.1, step=0.1).v,
    "`settle`": lambda net, v0, _: dynamics.settle(net, v0).v,
    "`relax`": lambda net, v0, _: dynamics.relax(net, v0).state,
    "`equilibrium`": lambda net, v0, _: dynamics.equilibrium(net, v0).v,
}


def _dense(size: int, strength: float = 1.0) -> dynamics.Network:
    matrix = strength * RNG.normal(size=(size, size)) / size**0.5
    return dynamics.Network(matrix + matrix.T, RNG.normal(size=size))


def _sparse(size: int, strength: float) -> Any:
    options = {"density": 5 / size, "rng": RNG, "data_sampler": RNG.standard_normal}
    matrix = scipy.sparse.random_array((size, size), **options)
    return strength * (matrix + matrix.T)


def _succeeded(*results: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results)):
        raise RuntimeError("a run failed")


def small() -> Table:
    run = _dense(8, 0.3), jnp.zeros(8), jnp.array(DURATION)
    dynamics.simulate(*run)  # imports the solvers, and starts XLA
    for name in selected(KERNELS):
        kernel, times = KERNELS[name], []
        for function in kernel, jax.grad(lambda *run, kernel=kernel: kernel(*run).sum()):
            jax.clear_caches()
            times.append(timed(partial(jax.jit(function), *run), 200))
        call, gradient = times
        _succeeded(call.result, gradient.result)
        eager = None if kernel in (peers.by_diffrax, peers.by_scan) else timed(partial(kernel, *run), 50)
        yield {
            "8 neurons": name,
            "a call, ms": 1e3 * call.seconds,
            "compiling, s": call.compiling,
            "its gradient, ms": 1e3 * gradient.seconds,
            "compiling that, s": gradient.compiling,
            "a call outside `jit`, ms": eager and 1e3 * eager.seconds,
        }


def large() -> Table:
    cases = {
        "1,000 dense neurons": (_dense(1000), ()),
        "20,000 sparse neurons": (dynamics.Network(_sparse(20_000, 0.3), RNG.normal(size=20_000)), ()),
        "256 starts of 16 neurons": (_dense(16), (256,)),
    }
    for name in selected(cases):
        net, batch = cases[name]
        run = net, jnp.asarray(np.random.default_rng(1).normal(size=(*batch, net.size))), jnp.array(DURATION)
        kernels = KERNELS["`simulate`"], peers.by_diffrax, peers.by_scan
        programs = (jax.jit(jax.vmap(kernel, (None, 0, None)) if batch else kernel) for kernel in kernels)
        ours, diffrax, scan = side_by_side(*(partial(program, *run) for program in programs), repeats=7)
        _succeeded(ours.result, diffrax.result, scan.result)
        yield {
            "network": name,
            "`simulate`, ms": 1e3 * ours.seconds,
            "`diffeqsolve`, ms": 1e3 * diffrax.seconds,
            "its time over ours": diffrax.seconds / ours.seconds,
            "a plain scan, ms": 1e3 * scan.seconds,
            "our compiling, s": ours.compiling,
            "diffrax's, s": diffrax.compiling,
        }


def resting() -> Table:
    size, count = 300, 10

    def family(gain: float, symmetry: float, current: float, decades: float = 0.0) -> list[dynamics.Network]:
        matrices = RNG.normal(size=(count, size, size)) / (size * (1 + symmetry**2)) ** 0.5
        farads = 10 ** RNG.uniform(-decades, 0, size)
        return [
            dynamics.Network(w + symmetry * w.T, current * RNG.normal(size=size), 1.0, farads, gain)
            for w in matrices
        ]

    families = {
        "symmetric, with one equilibrium": family(0.4, 1, 1),
        "symmetric, nearly critical": family(0.49, 1, 0.05),
        "spin glass, gain 3": family(3, 1, 0.1),
        "spin glass, gain 30": family(30, 1, 0.1),
        "time constants over 100 to 1": family(0.4, 1, 1, 2),
        "asymmetric": family(0.9, 0, 0.3),
        "antisymmetric": family(2, -1, 0.3),
    }
    v0 = jnp.asarray(0.1 * RNG.normal(size=size))
    ways = [jax.jit(KERNELS[name]) for name in ("`relax`", "`settle`")]
    ways.append(jax.jit(lambda net, v0, _: peers.by_steady_state_event(net, v0)))
    for name in selected(families):
        nets = families[name]
        times = side_by_side(*(lambda way=way, nets=nets: [way(n, v0, None) for n in nets] for way in ways))
        relax, settle, diffrax = (1e3 * own.seconds / count for own in times)
        yield {
            "networks": name,
            "`relax`, ms": relax,
            "`settle`, ms": settle,
            "diffrax, ms": diffrax,
            "its time over `relax`'s": diffrax / relax,
            "converged": ", ".join(str(np.isfinite(own.result).all(axis=1).sum()) for own in times),
        }


def sparse_gradient() -> Table:
    size = 20_000
    matrix, current = _sparse(size, 0.15), RNG.normal(size=size)
    sparse = dynamics.Sparse.from_matrix(matrix)

    def loss(values: Array, current: Array) -> tuple[Array, Array]:
        net = dynamics.Network(dynamics.Sparse(sparse.rows, sparse.columns, values, size), current)
        v = dynamics.settle(net, jnp.zeros(size)).v
        return v @ v / 2, v

    (_, found), v = jax.device_get(jax.jit(jax.grad(loss, (0, 1), has_aux=True))(sparse.values, current))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    derivatives = scipy.sparse.diags_array(1 - np.tanh(v.astype(float)) ** 2)
    exact = scipy.sparse.linalg.gmres(scipy.sparse.eye_array(size) - derivatives @ matrix, v, rtol=1e-10)[0]
    yield {
        "sparse neurons": size,
        "the process's peak, GB": peak / 1e9,
        "a dense Jacobian alone, GB": 4 * size**2 / 1e9,
        "error beside SciPy's gradient": np.abs(found - exact).max() / np.abs(exact).max(),
    }


@jax.jit(static_argnums=0)
def _derivatives(energy: peers.Energy, points: Array) -> tuple[Array, ...]:
    return tuple(jax.vmap(function)(points) for function in (energy, jax.grad(energy), jax.hessian(energy)))


def _at_minima(energy: peers.Energy, starts: Array, ends: Array) -> float:
    """The % of `ends` that lie below their starts and within 0.001 of a minimum, by Newton's step."""
    with jax.enable_x64():
        before = jax.vmap(energy)(np.float64(starts))
        after, gradients, hessians = jax.device_get(_derivatives(energy, np.float64(ends)))
        fell = after < np.asarray(before)
    curvatures, modes = np.linalg.eigh(hessians[fell])
    flat = 1e-4 * curvatures[:, -1:]  # a symmetry, such as a rotation of the whole
    steps = np.einsum("bim,bi->bm", modes, gradients[fell]) / np.maximum(curvatures, flat)
    near = np.abs(np.einsum("bim,bm->bi", modes, steps)).max(axis=1) < 1e-3
    return 100 * np.sum(near & (curvatures > -flat).all(axis=1)) / len(ends)


def _tuned_descent(energy: peers.Energy, starts: Array) -> tuple[float, int]:
    """The learning rate and the fewest steps that bring 99% of the starts to minima, or else the most."""
    rates = 0.002 * 2.0 ** np.arange(11)
    points, tried = dict.fromkeys(rates.tolist(), starts), {}
    for done, steps in zip([0, *10 * 2 ** np.arange(9)], 10 * 2 ** np.arange(10), strict=True):
        for rate, x in points.items():
            points[rate] = peers.gradient_descent(energy, x, rate, int(steps - done))
            tried[rate, int(steps)] = _at_minima(energy, starts, points[rate])
        if max(tried.values()) >= 99:
            break
    return max(tried, key=tried.__getitem__)


def minima() -> Table:
    for name in selected(PROBLEMS):
        energy, starts = PROBLEMS[name]()
        starts = jnp.asarray(starts)
        rate, steps = _tuned_descent(energy, starts)
        jax.clear_caches()
        relax = jax.vmap(lambda x, energy=energy: dynamics.relax_energy(lambda x, _: energy(x), x).state)
        ways = {
            "`relax_energy`": partial(jax.jit(relax), starts),
            f"{steps:,} gradient steps of {rate:g}": partial(
                peers.gradient_descent, energy, starts, rate, steps
            ),
            "optimistix's BFGS": partial(peers.by_optimistix, energy, starts, "BFGS"),
            "optimistix's L-BFGS": partial(peers.by_optimistix, energy, starts, "LBFGS"),
            "SciPy's L-BFGS-B": partial(peers.by_scipy, jax.jit(jax.value_and_grad(energy)), starts),
        }
        if name.startswith("Epanechnikov"):
            layer, _ = epanechnikov_memory(*(int(word) for word in name.split() if word.isdigit()))
            ways["20 updates of `memory.Modern`"] = partial(layer, starts, 20)
        times = side_by_side(*ways.values(), repeats=2)
        for k, (way, own) in enumerate(zip(ways, times, strict=True)):
            yield {
                "energy": None if k else name,
                "method": way,
                "% at a minimum": _at_minima(energy, starts, own.result),
                "ms": 1e3 * own.seconds,
                "time over ours": own.seconds / times[0].seconds,
                "compiling, s": own.compiling,
            }
