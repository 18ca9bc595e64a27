"""Tank and Hopfield's analog-to-digital converter.

Reference: Tank and Hopfield, "Simple 'neural' optimization networks: an A/D converter, signal decision
circuit, and a linear programming circuit", 1986.
"""

import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro._saveable import saveable
from jaxneuro.hardware._build import build, positive
from jaxneuro.hardware._circuit import Circuit, check
from jaxneuro.hardware._simulate import Run, simulate

MAX_BITS = 16

_MARGIN = 0.1  # of a step: how far on either side of a code calibration looks
_MOST_CODES = 64
_WAIT = 8.0  # time constants
_COMPARATOR_GAIN = 50.0  # for each step of input
_FIRST_GAIN = 0.5  # over the square of the highest bit's worth: too low for any bit to latch
_RISE_PER_BIT, _LATCHING, _SETTLING_PER_BIT = 10.0, 5.0, 4.0  # time constants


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
        codes, this has a slope everywhere.
        """
        design, bits = self.circuit, np.arange(self.circuit.size)
        codes = np.arange(2**design.size)
        if len(codes) > _MOST_CODES:
            codes = np.random.default_rng(0).choice(codes, _MOST_CODES, replace=False)
        inputs = as_float(np.append(codes - _MARGIN, codes + _MARGIN))
        states = as_float(np.tile(codes, 2)[:, None] >> bits & 1)
        ohms = design.time_constants / design.capacitance
        one_step = self.step * as_float(design.input_gain) * ohms

        def error(x: Array, state: Array) -> Array:
            held = self.driven(chip, x).replace(gain_control=None)
            v = simulate(
                held, (2 * state - 1) * one_step, _WAIT * design.time_constants.max(), tolerance=1e-4
            ).v
            synaptic = matmul(design.normal - design.inverted, design.swing * state)
            wanted = ohms * (synaptic + design.current) + x * one_step
            return (chip.gain / design.gain * (v + chip.offset) - wanted) / one_step

        # Beyond the margin, errors count only in proportion: they come from a bit that has flipped.
        return optax.huber_loss(jax.vmap(error)(inputs, states), delta=_MARGIN).mean()


@eqx.filter_jit
def _convert(converter: Converter, chip: Circuit, x: Array) -> Array:
    def code(x: Array) -> Array:
        run = converter.run(chip, x, probe=False)
        return jnp.where(run.ok, converter.read(run.v), -1)

    return jax.lax.map(code, x.ravel()).reshape(x.shape)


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
    circuit = build(net, supply=positive(supply, "supply"), time_constant=time_constant, resistance=ohms)
    step = circuit.supply / 2**bits
    circuit = circuit.replace(input=0.0, input_gain=circuit.current / as_float(bias) / step)
    if topology == "symmetric":
        circuit = circuit.replace(gain=circuit.gain * as_float(worth))
    return Converter(circuit, step, duration * circuit.time_scale)
