"""How SPICE moves a semiconductor's parameters from the temperature at which they were measured."""

import math
from typing import NamedTuple

_VOLTS_A_KELVIN = 1.38064852e-23 / 1.6021766208e-19  # k / q, as ngspice has it
_ROOM = 300.15  # kelvin


def _gap(kelvin: float) -> float:
    """Silicon's band gap, by Varshni's formula."""
    return 1.16 - 7.02e-4 * kelvin**2 / (kelvin + 1108)


def _lift(kelvin: float) -> float:
    """What a junction's potential has beside the part that is in proportion to the temperature."""
    return (
        _gap(kelvin) - _gap(_ROOM) * kelvin / _ROOM - 3 * _VOLTS_A_KELVIN * kelvin * math.log(kelvin / _ROOM)
    )


class Warmth(NamedTuple):
    """In kelvin."""

    actual: float
    measured: float

    @property
    def ratio(self) -> float:
        return self.actual / self.measured

    @property
    def volts(self) -> float:
        """kT/q."""
        return _VOLTS_A_KELVIN * self.actual

    def saturation(self, gap: float, power: float) -> float:
        """The factor on a junction's saturation current."""
        return math.exp((self.ratio - 1) * gap / self.volts) * self.ratio**power

    @property
    def bulk_saturation(self) -> float:
        """That for a MOSFET's junctions."""
        return math.exp((_gap(self.measured) * self.ratio - _gap(self.actual)) / self.volts)

    def junction(self, potential: float, grading: float) -> tuple[float, float]:
        """The factors on its capacitance and on its potential."""
        in_room = (potential - _lift(self.measured)) * _ROOM / self.measured
        moved = in_room * self.actual / _ROOM + _lift(self.actual)
        if not min(potential, moved) > 0:
            raise ValueError(f"a potential of {potential:g} V is not positive at {self.actual - 273.15:g} °C")
        pairs = zip(self, (moved, potential), strict=True)
        now, then = (1 + grading * (4e-4 * (kelvin - _ROOM) + 1 - volts / in_room) for kelvin, volts in pairs)
        return now / then, moved / potential

    def threshold(self, phi: float, gamma: float, sign: int) -> float:
        """The volts by which a MOSFET's threshold moves from zero. The sign is −1 for a p channel."""
        moved = phi * self.junction(phi, 0)[1]
        return (sign * (_gap(self.measured) - _gap(self.actual)) + moved - phi) / 2 + gamma * (
            moved**0.5 - phi**0.5
        )
