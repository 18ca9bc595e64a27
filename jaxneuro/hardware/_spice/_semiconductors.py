"""Diodes and transistors, from SPICE's parameters to the laws that they are made of."""

import dataclasses
from typing import NamedTuple

from jaxneuro.hardware._nodal._laws import Bipolar, Channel, Depletion, Diode, Law
from jaxneuro.hardware._nodal._schematic import ONE, ZERO, Pair, Product, Schematic
from jaxneuro.hardware._spice._fields import Settings

_VOLTS_A_KELVIN = 1.38064852e-23 / 1.6021766208e-19  # k / q, as ngspice has it
_OXIDE = 3.9 * 8.854214871e-12  # farads a metre

# These describe noise, a change with temperature or a rating, and so change no voltage here.
_INERT = "tnom level kf af eg xti mfg type"
_DIODE = f"{_INERT} is n rs tt cjo vj m fc bv ibv nbv isr nr ikf trs trs1 trs2 tbv1 tbv2 tcv tikf iave vpk"
_BIPOLAR = (
    f"{_INERT} is bf br nf nr vaf var ikf ikr nkf ise ne isc nc rb rbm irb re rc cje vje mje cjc vjc mjc "
    "xcjc cjs vjs mjs fc tf xtf vtf itf ptf tr xtb tre1 tre2 trb1 trb2 trc1 trc2 trm1 trm2 vceo icrating"
)
_BIPOLAR_ALIASES = {"va": "vaf", "vb": "var", "ik": "ikf", "nk": "nkf", "pe": "vje", "me": "mje", "pc": "vjc"}
_BIPOLAR_ALIASES |= {"mc": "mjc", "ccs": "cjs", "csub": "cjs", "ps": "vjs", "ms": "mjs"}
_JFET = f"{_INERT} vto beta lambda is n rd rs cgs cgd pb fc b tcv vtotc bex betatce"
_MOSFET = (
    f"{_INERT} vto kp gamma phi lambda rd rs rsh is js cbd cbs cj mj cjsw mjsw pb fc cgso cgdo cgbo tox ld u0"
)


class Conditions(NamedTuple):
    """From the netlist's `.options`."""

    temp: float = 27.0
    tnom: float = 27.0
    gmin: float = 1e-12


@dataclasses.dataclass
class Semiconductor:
    schematic: Schematic
    own: Settings
    model: Settings
    kind: str
    """The model's, such as pnp."""
    conditions: Conditions
    on: Product
    """Zero if its card says off."""

    @property
    def thermal(self) -> float:
        """kT/q."""
        celsius = self.own.fixed("temp", self.conditions.temp)
        if celsius != (nominal := self.model.fixed("tnom", self.conditions.tnom)):
            raise ValueError(
                f"temp={celsius:g} is not modelled, since its model is given at {nominal:g} °C: remove the "
                "temperature, or set tnom to it"
            )
        return _VOLTS_A_KELVIN * (celsius + 273.15)

    @property
    def area(self) -> Product:
        return self.own("area", 1.0, positive=True) * self.own("m", 1.0, positive=True)

    def _add(
        self, law: Law, outputs: list[Pair], controls: list[Pair], parameters: dict[str, Product]
    ) -> None:
        if self.kind[0] == "p":
            outputs, controls = ([(b, a) for a, b in pairs] for pairs in (outputs, controls))
        self.schematic.device(law, outputs, controls, parameters)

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
            usual = {
                "is": saturation,
                "volts": n * self.thermal,
                "on": on,
                "gmin": Product(self.conditions.gmin),
            }
            self._add(Diode(), [ends], [ends], usual | others)
            self.schematic.paths.append(ends)

    def _depletion(
        self, ends: Pair, farads: Product, volts: Product, grading: Product, fc: Product | None = None
    ) -> None:
        if ends[0] != ends[1] and farads.scale:
            bend = self.model("fc", 0.5) if fc is None else fc
            self._add(Depletion(), [ends], [ends], {"c": farads, "vj": volts, "m": grading, "fc": bend})

    def _optional(self, name: str) -> Product:
        return self.model(name, positive=True) if name in self.model else ZERO

    def diode(self, anode: int, cathode: int) -> None:
        self.own.only(["area", "m", "temp"])
        aliases = {"cj0": "cjo", "cj": "cjo", "pb": "vj", "mj": "m", "js": "is", "ik": "ikf"}
        m = self.model = self.model.only(_DIODE.split(), **aliases)
        m.needs(level=1)
        ends, n = (
            (self._behind(anode, "anode", self._siemens("rs", self.area)), cathode),
            m("n", 1.0, positive=True),
        )
        others = m.given("isr ikf", self.area) | m.given("tt bv")
        if "isr" in m:  # simulators differ on the default of nr
            others |= {"nr": m("nr") * self.thermal, "vj": m("vj", 1.0), "m": m("m", 0.5)}
        if "bv" in m:
            ibv = m("ibv", 1e-3) * self.own("m", 1.0)
            others |= {"ibv": ibv, "nbv": m("nbv", n) * self.thermal, "vt": Product(self.thermal)}
        self._junction(ends, m("is", 1e-14, positive=True) * self.area, n, self.on, **others)
        if "cjo" in m:
            self._depletion(ends, m("cjo", positive=True) * self.area, m("vj", 1.0), m("m", 0.5))

    def bipolar(self, collector: int, base: int, emitter: int, substrate: int = 0) -> None:
        self.own.only(["area", "m", "temp"])
        m, area = self.model.only(_BIPOLAR.split(), **_BIPOLAR_ALIASES), self.area
        self.model = m
        m.needs(level=1, ptf=0)
        c = self._behind(collector, "collector", self._siemens("rc", area))
        e = self._behind(emitter, "emitter", self._siemens("re", area))
        p = m.given("vaf var nkf tf xtf vtf tr") | m.given("ikf ikr ise isc itf", area)
        p |= {
            "is": m("is", 1e-16, positive=True) * area,
            "on": self.on,
            "gmin": Product(self.conditions.gmin),
        }
        p |= {
            "bf": m("bf", 100.0, positive=True),
            "br": m("br", 1.0, positive=True),
            "vt": Product(self.thermal),
        }
        p |= {
            name: m(name, n) * self.thermal
            for name, n in {"nf": 1.0, "nr": 1.0, "ne": 1.5, "nc": 2.0}.items()
        }
        varies = []
        if "rb" in m and "rbm" in m.words:
            b = self.schematic.node(f"{self.own.owner}#base")
            p |= {"rb": m("rb") / area, "rbm": m("rbm") / area} | m.given("irb", area)
            varies = [(base, b)]
        else:
            b = self._behind(base, "base", self._siemens("rb", area))
        self._add(Bipolar(), [(c, e), (b, e), (b, c), *varies], [(b, e), (b, c), *varies], p)
        self.schematic.paths += [(b, e), (b, c), *varies]
        inner, farads = m.fixed("xcjc", 1.0), self._optional("cjc") * area
        self._depletion((b, e), self._optional("cje") * area, m("vje", 0.75), m("mje", 0.33))
        for node, share in (b, inner), (base, 1 - inner):
            self._depletion((node, c), farads * share, m("vjc", 0.75), m("mjc", 0.33))
        # To ngspice an npn transistor is vertical, and a pnp one lateral.
        ends = (substrate, c) if self.kind == "npn" else (b, substrate)
        self._depletion(ends, self._optional("cjs") * area, m("vjs", 0.75), m("mjs", 0.0), ZERO)

    def jfet(self, drain: int, gate: int, source: int) -> None:
        self.own.only(["area", "m", "temp"])
        m = self.model = self.model.only(_JFET.split(), vt0="vto")
        m.needs(level=1, b=1)
        d = self._behind(drain, "drain", self._siemens("rd", self.area))
        s = self._behind(source, "source", self._siemens("rs", self.area))
        p = {
            "beta": m("beta", 1e-4, positive=True) * self.area * 2,
            "vto": m("vto", -2.0),
            "lambda": m("lambda", 0.0),
        }
        self._add(Channel(), [(d, s)], [(gate, s), (d, s)], p)
        for end, name in (s, "cgs"), (d, "cgd"):
            self._junction((gate, end), m("is", 1e-14, positive=True) * self.area, m("n", 1.0), ZERO)
            self._depletion((gate, end), self._optional(name) * self.area, m("pb", 1.0), Product(0.5))

    def mosfet(self, drain: int, gate: int, source: int, bulk: int) -> None:
        own = self.own.only(["w", "l", "ad", "as", "pd", "ps", "nrd", "nrs", "m", "temp"])
        self.model.needs(level=1)
        m = self.model = self.model.only(_MOSFET.split(), vt0="vto", uo="u0")
        count, length = own("m", 1.0, positive=True), own("l", 1e-4, positive=True)
        width = own("w", 1e-4, positive=True) * count
        d, s = self._diffusion(drain, "d", bulk), self._diffusion(source, "s", bulk)
        p = {
            "vto": m("vto", 0.0) * (-1 if self.kind == "pmos" else 1),
            "l": length,
            "lambda": m("lambda", 0.0),
        }
        p |= m.given("gamma ld")
        outputs, controls, kp = [(d, s)], [(gate, s), (d, s)], Product(2e-5)
        if "tox" in m:
            oxide = Product(_OXIDE) / m("tox", positive=True)
            p["oxide"], kp = oxide * width, oxide * m("u0", 600.0) * 1e-4
            outputs += [(gate, s), (gate, d), (gate, bulk)]
        if "tox" in m or "gamma" in m:
            p["phi"], controls = m("phi", 0.6, positive=True), [*controls, (bulk, s)]
        self._add(Channel(), outputs, controls, p | {"beta": m("kp", kp, positive=True) * width})
        overlaps = [(s, "cgso", width), (d, "cgdo", width), (bulk, "cgbo", length * count)]
        overlaps += [(bulk, "cgbo", m("ld") * count * -2)] if "ld" in m else []
        for end, name, metres in overlaps:
            if name in m:
                self.schematic.capacitor((gate, end), m(name) * metres)

    def _diffusion(self, node: int, side: str, bulk: int) -> int:
        """A MOSFET's drain or source, with its resistance and its junction."""
        own, m, count = self.own, self.model, self.own("m", 1.0)
        siemens = self._siemens(f"r{side}", count)
        if f"r{side}" not in m.words and "rsh" in m and own.fixed(f"nr{side}", 1):
            siemens = count / m("rsh") / own(f"nr{side}", 1.0)
        inner = self._behind(node, {"d": "drain", "s": "source"}[side], siemens)
        area, edge = (own(name) if name in own else ZERO for name in (f"a{side}", f"p{side}"))
        by_area = "js" in m and "ad" in own and "as" in own
        self._junction((bulk, inner), (m("js") * area if by_area else m("is", 1e-14)) * count, ONE, ZERO)
        bottom = self._optional(f"cb{side}") if f"cb{side}" in m.words else self._optional("cj") * area
        self._depletion((bulk, inner), bottom * count, m("pb", 0.8), m("mj", 0.5))
        self._depletion((bulk, inner), self._optional("cjsw") * edge * count, m("pb", 0.8), m("mjsw", 0.5))
        return inner
