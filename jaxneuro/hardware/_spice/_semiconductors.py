"""Diodes and transistors, from SPICE's parameters to the laws that they are made of."""

import dataclasses
import math
from typing import NamedTuple

from jaxneuro.hardware._nodal._laws import Bipolar, Channel, Depletion, Diode, Law
from jaxneuro.hardware._nodal._schematic import ONE, ZERO, Pair, Product, Schematic
from jaxneuro.hardware._spice._fields import Settings

_OXIDE = 3.9 * 8.854214871e-12  # farads a metre
_VOLTS_A_KELVIN = 1.38064852e-23 / 1.6021766208e-19  # k / q, as ngspice has it
_ROOM = 300.15  # kelvin

_COEFFICIENTS = "trs trs1 trs2 tbv1 tbv2 tcv tikf tre1 tre2 trb1 trb2 trc1 trc2 trm1 trm2 vtotc bex betatce"
"""Of temperature. They are not modelled, so a model that has one runs only at its own."""
_ANY = f"{_COEFFICIENTS} tnom level eg xti kf af mfg type iave vpk vceo icrating"  # with noise and ratings
_DIODE = f"{_ANY} is n rs tt cjo vj m fc bv ibv nbv isr nr ikf"
_BIPOLAR = (
    f"{_ANY} is bf br nf nr vaf var ikf ikr nkf ise ne isc nc rb rbm irb re rc cje vje mje cjc vjc mjc xcjc "
    "cjs vjs mjs fc tf xtf vtf itf ptf tr xtb"
)
_BIPOLAR_ALIASES = {"va": "vaf", "vb": "var", "ik": "ikf", "nk": "nkf", "pe": "vje", "me": "mje", "pc": "vjc"}
_BIPOLAR_ALIASES |= {"mc": "mjc", "ccs": "cjs", "csub": "cjs", "ps": "vjs", "ms": "mjs"}
_JFET = f"{_ANY} vto beta lambda is n rd rs cgs cgd pb fc b"
_MOSFET = (
    f"{_ANY} vto kp gamma phi lambda rd rs rsh is js cbd cbs cj mj cjsw mjsw pb fc cgso cgdo cgbo tox ld u0"
)


class Conditions(NamedTuple):
    """From the netlist's `.options`."""

    temp: float = 27.0
    tnom: float = 27.0
    gmin: float = 1e-12


def _gap(kelvin: float) -> float:
    """Silicon's band gap, by Varshni's formula."""
    return 1.16 - 7.02e-4 * kelvin**2 / (kelvin + 1108)


def _potential_offset(kelvin: float) -> float:
    """What a junction's potential has beside the part that is in proportion to the temperature."""
    ratio = kelvin / _ROOM
    return _gap(kelvin) - _gap(_ROOM) * ratio - 3 * _VOLTS_A_KELVIN * kelvin * math.log(ratio)


class _Temperature(NamedTuple):
    """In kelvin, with SPICE's rules for moving a parameter from the nominal one."""

    actual: float
    nominal: float

    @property
    def ratio(self) -> float:
        return self.actual / self.nominal

    @property
    def vt(self) -> float:
        """kT/q."""
        return _VOLTS_A_KELVIN * self.actual

    def saturation(self, gap: float, power: float) -> float:
        """The factor on a junction's saturation current."""
        return math.exp((self.ratio - 1) * gap / self.vt) * self.ratio**power

    @property
    def bulk_saturation(self) -> float:
        """That for a MOSFET's junctions."""
        return math.exp((_gap(self.nominal) * self.ratio - _gap(self.actual)) / self.vt)

    def junction(self, potential: float, grading: float = 0.0) -> tuple[float, float]:
        """The factors on its capacitance and on its potential."""
        in_room = (potential - _potential_offset(self.nominal)) * _ROOM / self.nominal
        moved = in_room * self.actual / _ROOM + _potential_offset(self.actual)
        if not min(potential, moved) > 0:
            raise ValueError(f"a potential of {potential:g} V is not positive at {self.actual - 273.15:g} °C")
        pairs = zip(self, (moved, potential), strict=True)
        now, then = (1 + grading * (4e-4 * (kelvin - _ROOM) + 1 - volts / in_room) for kelvin, volts in pairs)
        return now / then, moved / potential

    def threshold(self, phi: float, gamma: float, sign: int) -> float:
        """The volts by which a MOSFET's threshold moves from zero. The sign is −1 for a p channel."""
        moved, narrowing = phi * self.junction(phi)[1], _gap(self.nominal) - _gap(self.actual)
        return (sign * narrowing + moved - phi) / 2 + gamma * (moved**0.5 - phi**0.5)


@dataclasses.dataclass
class Semiconductor:
    """Saved netlists hold their values in the order in which these methods first read them."""

    schematic: Schematic
    own: Settings
    model: Settings
    kind: str
    """The model's, such as pnp."""
    conditions: Conditions
    on: Product
    """Zero if its card says off."""

    def __post_init__(self) -> None:
        celsius = self.own.fixed("temp", self.conditions.temp), self.model.fixed("tnom", self.conditions.tnom)
        if not all(-200 <= x <= 300 for x in celsius):
            raise ValueError("a semiconductor's temperature must lie between −200 and 300 °C")
        if celsius[0] != celsius[1]:
            self.model.needs(**dict.fromkeys(_COEFFICIENTS.split(), 0))
        self.temperature = _Temperature(*(x + 273.15 for x in celsius))
        self.vt, self.gmin = Product(self.temperature.vt), Product(self.conditions.gmin)

    def _saturation_factor(self, emission: float = 1.0) -> float:
        """That of temperature, for a junction with this emission coefficient."""
        factor = self.temperature.saturation(self.model.fixed("eg", 1.11), self.model.fixed("xti", 3.0))
        return factor ** (1 / emission)

    @property
    def area(self) -> Product:
        return self.own("area", 1.0, positive=True) * self.own("m", 1.0, positive=True)

    def _add(self, law: Law, outputs: list[Pair], controls: list[Pair], p: dict[str, Product]) -> None:
        if self.kind[0] == "p":
            outputs, controls = ([(b, a) for a, b in pairs] for pairs in (outputs, controls))
        self.schematic.device(law, outputs, controls, p)

    def _behind(self, node: int, pin: str, siemens: Product | None) -> int:
        """The node inside a pin's series resistance, if it has one."""
        if siemens is None:
            return node
        self.schematic.conductor((node, inner := self.schematic.node(f"{self.own.owner}#{pin}")), siemens)
        return inner

    def _siemens(self, name: str, area: Product) -> Product | None:
        return area / self.model(name, positive=True) if name in self.model else None

    def _junction(self, ends: Pair, saturation: Product, n: Product, on: Product, **others: Product) -> None:
        if ends[0] != ends[1]:
            usual = {"is": saturation, "volts": n * self.vt, "on": on, "gmin": self.gmin}
            self._add(Diode(), [ends], [ends], usual | others)
            self.schematic.paths.append(ends)

    def _depletion(self, ends: Pair, c: Product, vj: Product, m: Product, fc: Product | None = None) -> None:
        if ends[0] != ends[1] and c.scale:
            on_c, on_vj = self.temperature.junction(vj.nominal, m.nominal)
            p = {"c": c * on_c, "vj": vj * on_vj, "m": m, "fc": fc or self.model("fc", 0.5)}
            self._add(Depletion(), [ends], [ends], p)

    def diode(self, anode: int, cathode: int) -> None:
        self.own.only(["area", "m", "temp"])
        aliases = {"cj0": "cjo", "cj": "cjo", "pb": "vj", "mj": "m", "js": "is", "ik": "ikf"}
        m = self.model = self.model.only(_DIODE.split(), **aliases)
        m.needs(level=1)
        ends = self._behind(anode, "anode", self._siemens("rs", self.area)), cathode
        n = m("n", 1.0, positive=True)
        others = m.given("isr ikf", self.area) | m.given("tt bv")
        if "isr" in m:  # simulators differ on the default of nr
            others |= {"nr": m("nr") * self.vt, "m": m("m", 0.5)}
            others["vj"] = m("vj", 1.0) * self.temperature.junction(m.fixed("vj", 1.0))[1]
            others["isr"] *= self._saturation_factor(m.fixed("nr", 1))
        if "bv" in m:
            others["ibv"] = m("ibv", 1e-3) * self.own("m", 1.0)
            others |= {"nbv": m("nbv", n) * self.vt, "vt": self.vt}
        saturation = m("is", 1e-14, positive=True) * self.area * self._saturation_factor(m.fixed("n", 1))
        self._junction(ends, saturation, n, self.on, **others)
        if "cjo" in m:
            self._depletion(ends, m("cjo", positive=True) * self.area, m("vj", 1.0), m("m", 0.5))

    def bipolar(self, collector: int, base: int, emitter: int, substrate: int = 0) -> None:
        self.own.only(["area", "m", "temp"])
        m = self.model = self.model.only(_BIPOLAR.split(), **_BIPOLAR_ALIASES)
        m.needs(level=1, ptf=0)
        area, gain = self.area, self.temperature.ratio ** m.fixed("xtb", 0)
        c = self._behind(collector, "collector", self._siemens("rc", area))
        e = self._behind(emitter, "emitter", self._siemens("re", area))
        p = m.given("vaf var nkf tf xtf vtf tr") | m.given("ikf ikr", area)
        p |= m.given("ise", area * (self._saturation_factor(m.fixed("ne", 1.5)) / gain))
        p |= m.given("isc", area * (self._saturation_factor(m.fixed("nc", 2)) / gain))
        p |= m.given("itf", area) | {"on": self.on, "gmin": self.gmin, "vt": self.vt}
        p["is"] = m("is", 1e-16, positive=True) * area * self._saturation_factor()
        p |= {"bf": m("bf", 100.0, positive=True) * gain, "br": m("br", 1.0, positive=True) * gain}
        p |= {name: m(name, n) * self.vt for name, n in {"nf": 1.0, "nr": 1.0, "ne": 1.5, "nc": 2.0}.items()}
        if "rb" in m and "rbm" in m.words:
            b = self.schematic.node(f"{self.own.owner}#base")
            p |= {"rb": m("rb") / area, "rbm": m("rbm") / area} | m.given("irb", area)
            varies = [(base, b)]
        else:
            b, varies = self._behind(base, "base", self._siemens("rb", area)), []
        self._add(Bipolar(), [(c, e), (b, e), (b, c), *varies], [(b, e), (b, c), *varies], p)
        self.schematic.paths += [(b, e), (b, c), *varies]
        inner, farads = m.fixed("xcjc", 1.0), m.optional("cjc") * area
        self._depletion((b, e), m.optional("cje") * area, m("vje", 0.75), m("mje", 0.33))
        for node, share in (b, inner), (base, 1 - inner):
            self._depletion((node, c), farads * share, m("vjc", 0.75), m("mjc", 0.33))
        # To ngspice an npn transistor is vertical, and a pnp one lateral.
        ends = (substrate, c) if self.kind == "npn" else (b, substrate)
        self._depletion(ends, m.optional("cjs") * area, m("vjs", 0.75), m("mjs", 0.0), ZERO)

    def jfet(self, drain: int, gate: int, source: int) -> None:
        self.own.only(["area", "m", "temp"])
        m = self.model = self.model.only(_JFET.split(), vt0="vto")
        m.needs(level=1, b=1)
        d = self._behind(drain, "drain", self._siemens("rd", self.area))
        s = self._behind(source, "source", self._siemens("rs", self.area))
        beta = m("beta", 1e-4, positive=True) * self.area * 2
        p = {"beta": beta, "vto": m("vto", -2.0), "lambda": m("lambda", 0.0)}
        self._add(Channel(), [(d, s)], [(gate, s), (d, s)], p)
        factor = self.temperature.saturation(m.fixed("eg", 1.11) / m.fixed("n", 1), m.fixed("xti", 0))
        for end, name in (s, "cgs"), (d, "cgd"):
            self._junction((gate, end), m("is", 1e-14, positive=True) * self.area * factor, m("n", 1.0), ZERO)
            self._depletion((gate, end), m.optional(name) * self.area, m("pb", 1.0), Product(0.5))

    def mosfet(self, drain: int, gate: int, source: int, bulk: int) -> None:
        own = self.own.only(["w", "l", "ad", "as", "pd", "ps", "nrd", "nrs", "m", "temp"])
        self.model.needs(level=1)
        m = self.model = self.model.only(_MOSFET.split(), vt0="vto", uo="u0")
        count, length = own("m", 1.0, positive=True), own("l", 1e-4, positive=True)
        width, sign = own("w", 1e-4, positive=True) * count, -1 if self.kind == "pmos" else 1
        d, s = self._diffusion(drain, "drain", bulk), self._diffusion(source, "source", bulk)
        p = {"vto": m("vto", 0.0) * sign, "l": length, "lambda": m("lambda", 0.0)} | m.given("gamma ld")
        outputs, controls, kp = [(d, s)], [(gate, s), (d, s)], Product(2e-5)
        if "tox" in m:
            oxide = Product(_OXIDE) / m("tox", positive=True)
            p["oxide"], kp = oxide * width, oxide * m("u0", 600.0) * 1e-4
            outputs += [(gate, s), (gate, d), (gate, bulk)]
        phi, temperature = m.fixed("phi", 0.6), self.temperature
        if "tox" in m or "gamma" in m:
            p["phi"] = m("phi", 0.6, positive=True) * temperature.junction(phi)[1]
            controls.append((bulk, s))
        if temperature.ratio != 1:
            p["dvto"] = Product(temperature.threshold(phi, m.fixed("gamma", 0), sign))
        p["beta"] = m("kp", kp, positive=True) * width * temperature.ratio**-1.5
        self._add(Channel(), outputs, controls, p)
        overlaps = [(s, "cgso", width), (d, "cgdo", width), (bulk, "cgbo", length * count)]
        overlaps += [(bulk, "cgbo", m("ld") * count * -2)] if "ld" in m else []
        for end, name, metres in overlaps:
            if name in m:
                self.schematic.capacitor((gate, end), m(name) * metres)

    def _diffusion(self, node: int, pin: str, bulk: int) -> int:
        """A MOSFET's drain or source, with its resistance and its junction."""
        own, m, count, side = self.own, self.model, self.own("m", 1.0), pin[0]
        siemens = self._siemens(f"r{side}", count)
        if f"r{side}" not in m.words and "rsh" in m and own.fixed(f"nr{side}", 1):
            siemens = count / m("rsh") / own(f"nr{side}", 1.0)
        inner = self._behind(node, pin, siemens)
        area, edge = (own(name) if name in own else ZERO for name in (f"a{side}", f"p{side}"))
        saturation = m("js") * area if "js" in m and "ad" in own and "as" in own else m("is", 1e-14)
        self._junction((bulk, inner), saturation * count * self.temperature.bulk_saturation, ONE, ZERO)
        bottom = m.optional(f"cb{side}") if f"cb{side}" in m.words else m.optional("cj") * area
        self._depletion((bulk, inner), bottom * count, m("pb", 0.8), m("mj", 0.5))
        self._depletion((bulk, inner), m.optional("cjsw") * edge * count, m("pb", 0.8), m("mjsw", 0.5))
        return inner
