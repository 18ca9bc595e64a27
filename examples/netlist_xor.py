"""Resistors and diodes learn XOR, by the netlist's gradient and by equilibrium propagation. It needs ngspice.

The network is Kendall's and others', "Training end-to-end analog neural networks with equilibrium
propagation", 2020. Each input comes with its complement, and two fixed voltages are the biases.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxneuro import hardware

INPUTS, WEIGHTS = ["x1", "x1c", "x2", "x2c", "vlow", "vhigh"], "R_W*"
LOW, HIGH, SWING = 1.0, 4.0, 0.2  # volts: of an input's 0 and 1, and of the output's 1
PATTERNS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
TARGETS = SWING * (PATTERNS.sum(axis=1) == 1)
LIMITS = np.log([400, 2e5])  # ohms
NUDGE = 1e-6  # amperes for each volt of error
RESTARTS, STEPS = 8, 400


def network() -> hardware.Netlist:
    links = [*itertools.product(INPUTS, ["h1", "h2"]), *itertools.product(["h1", "h2"], ["yp", "yn"])]
    cards = ["XOR", ".model schottky d is=1e-7 rs=12 n=1.1", "V_mid mid 0 2.5"]
    cards += [f"V_{name} {name} 0 {HIGH if name == 'vhigh' else LOW}" for name in INPUTS]
    cards += [
        f"D{a}{b} {a} {b} schottky" for h in ("h1", "h2") for a, b in itertools.permutations([h, "mid"])
    ]
    return hardware.parse_netlist(
        "\n".join(cards + [f"R_W{k} {a} {b} 20k" for k, (a, b) in enumerate(links)])
    )


def shown(netlist: hardware.Netlist, bits: jax.Array) -> hardware.Netlist:
    volts = LOW + (HIGH - LOW) * jnp.array([bits[0], 1 - bits[0], bits[1], 1 - bits[1]])
    return netlist.with_values({f"V_{name}": v for name, v in zip(INPUTS, volts, strict=False)})


def error(netlist: hardware.Netlist, target: jax.Array) -> jax.Array:
    return hardware.operating_point(netlist).voltage("yp", "yn") - target


def by_gradient(netlist: hardware.Netlist, target: jax.Array) -> jax.Array:
    """The gradient of half the squared error, by the log of each resistance."""
    gradient = jax.grad(lambda netlist: error(netlist, target) ** 2 / 2)(netlist)
    return gradient.value(WEIGHTS) * netlist.value(WEIGHTS)


def by_propagation(netlist: hardware.Netlist, target: jax.Array) -> jax.Array:
    """The same from two nudged states: each resistor reads only the voltage across itself."""
    ends = {name: nodes for name, *nodes in map(str.split, netlist.cards.splitlines())}
    first, second = zip(*(ends[name][:2] for name in netlist.matching(WEIGHTS)), strict=True)

    def power(amperes: jax.Array) -> jax.Array:
        rest = hardware.operating_point(netlist.with_values({"Inudge": amperes}))
        return rest.voltage(first, second) ** 2 / netlist.value(WEIGHTS)

    pulled, pushed = jax.vmap(power)(NUDGE * error(netlist, target) * jnp.array([1, -1]))
    return (pushed - pulled) / (4 * NUDGE)


METHODS: dict[str, Callable] = {"gradient": by_gradient, "equilibrium propagation": by_propagation}


def train(key: jax.Array, netlist: hardware.Netlist, method: str) -> hardware.Netlist:
    """The best of several restarts from random resistors."""
    return _train(key, _with_nudge(netlist.cards), method)


@functools.cache
def _with_nudge(cards: str) -> hardware.Netlist:
    return hardware.parse_netlist(f"XOR\n{cards}\nInudge yp yn 0")


@functools.partial(jax.jit, static_argnames="method")
def _train(key: jax.Array, netlist: hardware.Netlist, method: str) -> hardware.Netlist:
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, STEPS))

    def over_patterns(function: Callable, logs: jax.Array) -> jax.Array:
        chip = netlist.with_values({WEIGHTS: jnp.exp(logs)})
        return jax.vmap(lambda bits, target: function(shown(chip, bits), target))(PATTERNS, TARGETS)

    def step(_: int, carry: tuple) -> tuple:
        updates, state = optimizer.update(over_patterns(METHODS[method], carry[0]).sum(axis=0), carry[1])
        return jnp.clip(carry[0] + updates, *LIMITS), state

    starts = jax.random.uniform(key, (RESTARTS, *netlist.value(WEIGHTS).shape), minval=8, maxval=11.5)
    logs = jax.vmap(lambda logs: jax.lax.fori_loop(0, STEPS, step, (logs, optimizer.init(logs)))[0])(starts)
    errors = jax.vmap(lambda logs: jnp.abs(over_patterns(error, logs)).max())(logs)
    return netlist.with_values({WEIGHTS: jnp.exp(logs[jnp.nanargmin(errors)])})


def in_ngspice(netlist: hardware.Netlist) -> np.ndarray:
    """The output's volts for each pattern."""
    points = (hardware.run_spice(hardware.to_spice(shown(netlist, bits))) for bits in PATTERNS)
    return np.array([point.voltage("yp") - point.voltage("yn") for point in points])


def is_xor(volts: np.ndarray) -> bool:
    return bool(np.abs(volts - TARGETS).max() < SWING / 4)


if __name__ == "__main__":
    for method in METHODS:
        volts = in_ngspice(train(jax.random.key(0), network(), method))
        print(f"by {method}, ngspice gives {volts.round(3)} V: {'XOR' if is_xor(volts) else 'not XOR'}")
