"""Tank and Hopfield's designs: the converter, and the programmes with a neuron for each constraint.

Reference: Tank and Hopfield, "Simple 'neural' optimization networks: an A/D converter, signal decision
circuit, and a linear programming circuit", 1986.
"""

import functools
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, jit, matmul, positive_or, require
from jaxneuro._saveable import saveable
from jaxneuro.dynamics import Run
from jaxneuro.hardware._build import build
from jaxneuro.hardware._circuit import Circuit, check, positive
from jaxneuro.hardware._crossbar import for_each
from jaxneuro.hardware._equation import simulate

MAX_BITS = 16

_MARGIN = 0.1  # of a step: how far on either side of a code calibration looks
_MOST_CODES = 64
_WAIT = 8.0  # time constants
_COMPARATOR_GAIN = 50.0  # for each step of input
_FIRST_GAIN = 0.5  # over the square of the highest bit's worth: too low for any bit to latch
_RISE_PER_BIT, _LATCHING, _SETTLING_PER_BIT = 10.0, 5.0, 4.0  # time constants

# For the programme over bits.
_BIT_GAIN = (0.5, 4.0)  # from half of that at which a lone bit latches
_LAGS = (0.1, 1.0)  # of a constraint's quick neuron and its integrator
_MEMORY = 100.0  # the integrator's gain at rest
_STRONGEST = 10.0  # push of a constraint neuron, in costs of a typical bit


@saveable("hardware.Converter")
class Converter(eqx.Module):
    """A converter's design and its test bench. Each method takes the chip to test, such as `circuit` itself.

    Neuron i is the bit of weight 2^i. Every conversion starts from 0 V, because several codes are stable.
    """

    circuit: Circuit
    step: Float[Array, ""]
    """The volts of input for one code: the supply over 2^bits."""
    duration: Float[Array, ""]
    """The seconds that a conversion takes."""

    def driven(self, chip: Circuit, x: Any) -> Circuit:
        """The chip with its input held at `x` steps, ready for `simulate` or `to_spice`."""
        return chip.replace(input=as_float(x) * self.step)

    def run(self, chip: Circuit, x: Any, **options: Any) -> Run:
        """One conversion, with the options of `simulate`."""
        return simulate(self.driven(chip, x), jnp.zeros(chip.size), self.duration, **options)

    def read(self, v: Any) -> Int[Array, "*batch"]:
        """The code that node voltages spell, along their last axis; −1 for those of a failed run."""
        v = jnp.asarray(v)
        code = jnp.dot((v > 0).astype(int), 2 ** jnp.arange(self.circuit.size))
        return jnp.where(jnp.isfinite(v).all(axis=-1), code, -1)

    def convert(self, chip: Circuit, x: Any) -> Int[Array, "*batch"]:
        """The code for each input `x`, in steps; it should be round(x). A failed run gives −1."""
        check(chip)
        require(x := as_float(x), np.isfinite, "the input must be finite")
        return _convert(self, chip, x)

    def ramp(self, points: int = 600) -> np.ndarray:
        """Evenly spread inputs over the whole range, from −½ to 2^bits − ½, none of them on a threshold."""
        top = 2**self.circuit.size
        return (np.arange(points) + 0.382) * top / points - 0.5

    def accuracy(self, chip: Circuit, points: int = 600) -> Float[Array, ""]:
        """The share of the ramp that is converted rightly; NaN if a run failed."""
        x = self.ramp(points)
        codes = self.convert(chip, x)
        return jnp.where(codes < 0, jnp.nan, codes == np.round(x).astype(int)).mean()

    def loss(self, chip: Circuit) -> Float[Array, ""]:
        """How far the chip's amplifiers are driven from where the design's are, in steps, for `calibrate`.

        Each test presets a code, holds an input near it at full gain, and waits. Unlike a count of wrong
        codes, this has a gradient everywhere.
        """
        design, bits = self.circuit, np.arange(self.circuit.size)
        codes = np.arange(2**design.size)
        if len(codes) > _MOST_CODES:
            codes = np.random.default_rng(0).choice(codes, _MOST_CODES, replace=False)
        inputs = as_float(np.append(codes - _MARGIN, codes + _MARGIN))
        states = as_float(np.tile(codes, 2)[:, None] >> bits & 1)
        ohms, wait = design.time_constants / design.capacitance, _WAIT * design.time_constants.max()
        one_step = self.step * as_float(design.input_gain) * ohms

        def error(x: Array, state: Array) -> Array:
            held = self.driven(chip, x).replace(gain_control=None)
            v = simulate(held, (2 * state - 1) * one_step, wait, tolerance=1e-4).v
            synaptic = matmul(design.normal - design.inverted, design.swing * state)
            wanted = ohms * (synaptic + design.current) + x * one_step
            return (chip.gain / design.gain * (v + chip.offset) - wanted) / one_step

        # Beyond the margin, errors count only in proportion: they come from a bit that has flipped.
        return optax.huber_loss(jax.vmap(error)(inputs, states), delta=_MARGIN).mean()


@jit
def _convert(converter: Converter, chip: Circuit, x: Array) -> Array:
    v = for_each(lambda x: converter.run(chip, x, probe=False).v, x.ravel(), chip.normal.size)
    return converter.read(v).reshape(x.shape)


def converter(
    bits: int = 4,
    topology: str = "symmetric",
    *,
    rising: bool = True,
    supply: Any = 5.0,
    time_constant: Any = 1e-6,
    resistance: tuple[Any, Any] | None = None,
) -> Converter:
    """An analog-to-digital converter of any width up to 16 bits.

    Args:
        topology: "symmetric" is Tank and Hopfield's, T_ij = −2^(i+j) and I_i = 2^i x − 2^(2i−1). In
            "triangular" a bit sees only the higher ones, so that each input has one stable code.
        rising: whether the symmetric converter's gain rises during a conversion, which lets the bits decide
            from the highest down. With a fixed gain, it often stops one code away.
        resistance: as in `build`; by default from 1 kΩ to as high as the width needs.
    """
    if not 1 <= operator.index(bits) <= MAX_BITS:
        raise ValueError(f"bits must be from 1 to {MAX_BITS}, got {bits}")
    worth = 2.0 ** np.arange(bits)
    # Node i holds v_i / 2^i, so that the resistors span 2^bits and not 4^bits.
    gain: Any
    if topology == "symmetric":
        weights, bias = (np.eye(bits) - 1) * worth, -worth / 2
        rise = _RISE_PER_BIT * bits
        schedule = dynamics.Geometric(_FIRST_GAIN / worth[-1] ** 2, _COMPARATOR_GAIN, rise)
        gain, duration = schedule if rising else _COMPARATOR_GAIN, rise + _LATCHING
    elif topology == "triangular":
        weights, bias = -np.triu(np.ones((bits, 1)) * worth, 1), 0.5 - worth
        gain, duration = _COMPARATOR_GAIN * bits, _SETTLING_PER_BIT * (bits + 1)
    else:
        raise ValueError(f"topology must be 'symmetric' or 'triangular', got {topology!r}")
    net = dynamics.Network(weights, bias, gain=gain, amplifier=dynamics.Unipolar())
    ohms = (1e3, 2e4 * 2**bits) if resistance is None else resistance
    circuit = build(net, supply=supply, time_constant=time_constant, resistance=ohms)
    step = circuit.supply / 2**bits
    circuit = circuit.replace(input=0.0, input_gain=circuit.current / as_float(bias) / step)
    if topology == "symmetric":
        circuit = circuit.replace(gain=circuit.gain * as_float(worth))
    return Converter(circuit, step, duration * circuit.time_scale)


def _checked(costs: Any, matrix: Any, bounds: Any) -> tuple[Array, Array, Array]:
    costs, matrix, bounds = as_float(costs), as_float(matrix), as_float(bounds)
    if (
        (costs.ndim, bounds.ndim) != (1, 1)
        or matrix.shape != (*bounds.shape, *costs.shape)
        or not matrix.size
    ):
        raise ValueError(
            "expected a cost for each column of the matrix and a bound for each row, "
            f"got shapes {costs.shape}, {matrix.shape} and {bounds.shape}"
        )
    require((costs, matrix, bounds), np.isfinite, "costs, matrix and bounds must be finite")
    require(jnp.abs(matrix).max(axis=1), np.bool_, "every row of the matrix needs a length above zero")
    return costs, matrix, bounds


def _for_groups(sizes: tuple[int, ...], *values: Any) -> Array:
    """A value for each neuron, from one for each group of them."""
    return jnp.concatenate([jnp.full(size, as_float(x)) for size, x in zip(sizes, values, strict=True)])


def linear_program(
    costs: Any,
    matrix: Any,
    bounds: Any,
    *,
    penalty: Any = 100.0,
    resistance: Any = np.inf,
    limit: Any = np.inf,
) -> dynamics.Network:
    """The network that minimises costs · x subject to matrix x ≥ bounds; its first voltages are x.

    The variables have linear amplifiers and obey dx/dt = −costs − x/R − matrixᵀ f(matrix x − bounds), with
    f(z) = penalty · min(z, 0). Each constraint has a fast neuron, whose output is f. The costs and each
    constraint are first scaled to unit length, so x misses its vertex by about 1 / penalty.

    Args:
        resistance: the variables' R. With a finite one the circuit is passive, and x is drawn towards zero.
        limit: the rails of every amplifier.
    """
    costs, matrix, bounds = _checked(costs, matrix, bounds)
    require(limit, lambda rail: rail > 0, "limit must be positive")
    penalty, (m, n) = positive(penalty, "penalty"), matrix.shape
    lengths, length = jnp.linalg.norm(matrix, axis=1), jnp.linalg.norm(costs)
    matrix, bounds, costs = (matrix / lengths[:, None], bounds / lengths, costs / positive_or(length, 1))
    each = functools.partial(_for_groups, (n, m))
    return dynamics.Network(
        jnp.block([[jnp.zeros((n, n)), -matrix.T], [matrix, jnp.zeros((m, m))]]),
        current=-jnp.append(costs, bounds),
        resistance=each(resistance, 1),
        capacitance=each(1, 1 / penalty),  # quick enough for the loop through a constraint not to ring
        gain=each(1, penalty),
        amplifier=dynamics.Linear(-as_float(limit), each(limit, 0)),
    )


def binary_program(costs: Any, matrix: Any, bounds: Any, *, duration: Any = 100.0) -> dynamics.Network:
    """The network that seeks the least costs · x over bits with matrix x ≥ bounds, with no slack bits.

    Bit i is 1 where voltage i is positive. Each bit feeds itself, and its gain rises for `duration`, so it
    ends as a latch. Each constraint has two rectifying neurons: a quick one that pushes back in proportion to
    the shortfall, and one whose capacitor integrates it, as a Lagrange multiplier. The bits wander among good
    states and may not rest, so watch the run and keep its best feasible state.
    """
    costs, matrix, bounds = _checked(costs, matrix, bounds)
    (m, n), sizes, typical = matrix.shape, jnp.abs(matrix).max(axis=1), jnp.abs(costs).mean()
    matrix, bounds, costs = (matrix / sizes[:, None], bounds / sizes, costs / positive_or(typical, 1))
    each = functools.partial(_for_groups, (n, m, m))  # the bits, the quick neurons and the integrators

    # A bit's output s lies between −1 and 1, and x = (s + 1) / 2.
    rows, shortfall = jnp.tile(matrix, (2, 1)), jnp.tile(bounds - matrix.sum(axis=1) / 2, 2)
    first, last = (each(gain, 1 / _STRONGEST, 1 / _STRONGEST) for gain in _BIT_GAIN)
    return dynamics.Network(
        jnp.block([[jnp.eye(n), _STRONGEST * rows.T], [-rows / 2, jnp.zeros((2 * m, 2 * m))]]),
        current=jnp.append(-costs, shortfall),
        resistance=each(1, 1, _MEMORY),
        capacitance=each(1, *_LAGS),
        gain=dynamics.Geometric(first, last, positive(duration, "duration")),
        amplifier=dynamics.Linear(each(-1, 0, 0), 1.0),
    )
