"""Linear ordering: a neuron for each item, and a comparator for each pair, so that no cycle can arise.

    dv/dt = rank(v) − v + m + noise,    m ∝ −Σ ± ∂f/∂x / (1 + (Δv / width)²), with momentum

The bit x of a pair is on if its first item's voltage is the lower. An item's rank, as a share of its order,
keeps the voltages evenly spread, and the sum over its pairs stands in for the comparators' derivatives.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import as_float
from jaxneuro._xla import once, take
from jaxneuro.quadratic._annealing import Annealing, Workload, noise
from jaxneuro.quadratic._matrices import Ellpack, rounded
from jaxneuro.quadratic._neurons import Incumbent, latched_workload, read_latch
from jaxneuro.quadratic._problems import QUBO
from jaxneuro.quadratic._recipes import ORDERS, Drawn
from jaxneuro.quadratic._structure import Orders
from jaxneuro.quadratic._wiring import Objective, Padding, median_unit, terms_of
from jaxneuro.restarts import Kernel, Span

_FAINTEST = 1e-2  # of the typical input
_START = 0.3  # the spread of the first voltages, which is that of the ranks


class Ranking(NamedTuple):
    """A problem without units, in those of a typical item's inputs."""

    objective: Objective
    ends: Int[Array, "2 bits"]
    """The item that each bit puts first, and the other."""
    to_items: Ellpack
    """−1 and 1 for those two."""
    sizes: Float[Array, "items 1"]
    log_loads: Float[Array, "items 1"]
    recipes: Float[Array, "constants centres"]


def ranking_of(cost: QUBO, orders: Orders) -> Ranking:
    (couplings, costs, _), bits, items = terms_of(cost), cost.size, len(orders.sizes)
    ends, padded = np.stack([orders.before, orders.after]), Padding(items, bits, small=False, tiny=False)
    places = ends.ravel(), np.tile(np.arange(bits), 2)
    incidence = scipy.sparse.csr_array((np.repeat([-1.0, 1.0], bits), places), (items, bits))
    squares = (costs + couplings.sum(axis=1) / 2) ** 2 + (couplings * couplings).sum(axis=1) / 4
    loads = np.sqrt(abs(incidence) @ squares / (orders.sizes - 1))
    unit = median_unit(loads)
    return Ranking(
        Objective.of(couplings / unit, costs / unit, padded),
        jax.device_put(ends.astype(np.int32)),
        padded.tables(incidence, incidence.shape),
        as_float(orders.sizes[:, None]),
        padded.column(np.log(rounded((loads / unit).clip(min=_FAINTEST)))),
        ORDERS.centres(has_objective=True),
    )


class _RankingState(NamedTuple):
    """A batch of restarts, which come last."""

    voltages: Float[Array, "items restarts"]
    momenta: Float[Array, "items restarts"]
    best: Incumbent
    drawn: Drawn


def _ranks(net: Ranking, on: Array) -> Array:
    return net.to_items.times(on - 0.5) / net.sizes


def _init(keys: Array, annealing: Annealing, bits: Array | None = None) -> _RankingState:
    net = annealing.network
    v = _START * noise(keys, np.int32(-2), len(net.sizes), net.recipes.dtype)
    v = annealing.start(v, None if bits is None else _ranks(net, bits.T.astype(v.dtype)))
    best = Incumbent.none_yet(jnp.zeros((net.ends.shape[1], len(keys)), v.dtype))
    return _RankingState(v, jnp.zeros_like(v), best, ORDERS.drawn(keys, net.recipes))


def _step(keys: Array, state: _RankingState, k: Array, span: Span, annealing: Annealing) -> _RankingState:
    net, v = annealing.network, state.voltages
    now = ORDERS.at(state.drawn.constants, jnp.minimum(annealing.phase(k, span), 1).astype(v.dtype))
    first, second = net.ends
    gaps = take(v, second) - take(v, first)
    on = once(((gaps > 0) | ((gaps == 0) & (first < second)[:, None])).astype(v.dtype))
    cost, by_bits = net.objective.at(on)

    gradient = net.to_items.times(once(by_bits / (1 + (gaps / now.width) ** 2)))
    mobility = jnp.exp(-now.load_exponent * net.log_loads) * jax.lax.rsqrt(net.sizes * now.width + 1)
    momenta = now.momentum * state.momenta - now.step_size * mobility * gradient
    v += now.leak * (_ranks(net, on) - v) + momenta + now.noise * noise(keys, k, len(v), v.dtype)
    return _RankingState(v, momenta, state.best.updated(Incumbent.of(on, cost)), state.drawn)


KERNEL = Kernel(_init, _step, read_latch, batched=True)


def workload(net: Ranking) -> Workload:
    bits = net.ends.shape[1]
    return latched_workload(KERNEL, 4 * bits, net.objective.work + 80 * bits, len(net.sizes))
