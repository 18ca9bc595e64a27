"""The cards of a flat netlist, as ngspice lists them, turned into a `Schematic`."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxneuro.hardware._nodal._formulas import Formula, Parser, Tree
from jaxneuro.hardware._nodal._laws import Switch, Table
from jaxneuro.hardware._nodal._schematic import ONE, ZERO, Pair, Product, Schematic, Source, Term, Tran
from jaxneuro.hardware._nodal._sources import WAVEFORMS
from jaxneuro.hardware._spice._fields import Settings, Word, split_settings, value_of, words_of
from jaxneuro.hardware._spice._semiconductors import Conditions, Semiconductor

_SHORT = 1e-3  # the ohms that ngspice takes for none
_OTHERS = {"s": "a switch with hysteresis", "w": "a current-controlled switch", "t": "a transmission line"}
_TYPES = {"d": ["d"], "q": ["npn", "pnp"], "j": ["njf", "pjf"], "m": ["nmos", "pmos"]}
_TYPES |= {"r": ["r", "res"], "c": ["c", "cap"], "l": ["l", "ind"]}
_TOLERANCES = re.compile(r"\w+tol|pivrel|\w+steps|itl\d|method|maxord")
_TABLE = re.compile(r"x_array = ([^=]+) y_array = ([^=]+) input_domain = \S+ fraction = true limit = true")
_AFTER_FORMULA = re.compile(r"( +(tc[12]|reciproctc|reciprocm|m) ?= *\S+)* *$")


class PartError(ValueError):
    """A card that cannot be used, by the name of its part."""

    def __init__(self, name: str, cause: object) -> None:
        super().__init__(f"{name}: {cause}")
        self.name = name


class _Model(NamedTuple):
    name: str
    kind: str
    words: list[Word]


def plain_name(name: str) -> str:
    """As users know it: ngspice calls R1 of X2 r.x2.r1, its model DX x2:dx, and a polynomial E1 a$poly$e1."""
    return re.sub(r"^(a\$poly\$)?([a-z]\.(?=x))?", "", name).replace(":", ".")


@functools.lru_cache(maxsize=32)
def schematic_of(text: str) -> Schematic:
    return _Reader(text.splitlines()).schematic


class _Reader:
    def __init__(self, lines: list[str]) -> None:
        self.schematic, self.lines, self.conditions = Schematic(), lines, Conditions()
        self.models: dict[str, _Model] = {}
        self.inductances: dict[str, Product] = {}
        self.probed: list[tuple[str, str]] = []
        self.name = ""
        cards = [words for line, text in enumerate(lines) if (words := words_of(text, line))]
        order = {".model": 0, ".options": 0, ".option": 0, "k": 2, ".ic": 2, ".nodeset": 2}
        for head, *words in sorted(cards, key=lambda w: order.get(w[0].text, order.get(w[0].text[0], 1))):
            self.name = plain_name(head.text)
            try:
                self._card(head, words)
            except (ValueError, ArithmeticError) as error:
                raise PartError(self.name, error) from None
            except IndexError:
                raise PartError(self.name, "its card ends too soon") from None
        self._check_connected()

    def _check_connected(self) -> None:
        s = self.schematic
        pairs = s.paths + [term.through for term in s.resistive + s.reactive] + [v.through for v in s.sources]
        pairs += [ends for group in s.devices.values() for device in group for ends in device.outputs]
        joined = {0, *itertools.chain(*pairs)}
        for part, unknown in self.probed:
            if s.unknowns[unknown] not in joined:
                raise PartError(part, f"it depends on {unknown}, which nothing in the netlist sets")
        if len(s.unknowns) < 2:
            raise ValueError("it has no parts outside its subcircuits, and so is no circuit")

    def _card(self, head: Word, words: list[Word]) -> None:
        letter = head.text[0]
        if letter == ".":
            self._command(head.text, words)
        elif letter in "rcl":
            self._passive(letter, words)
        elif letter in "vi":
            self._source(letter, words)
        elif letter in "efgh":
            self._controlled(letter, words)
        elif letter in "dqjm":
            self._semiconductor(letter, words)
        elif letter in "abk":
            {"a": self._code_model, "b": self._behavioural, "k": self._coupling}[letter](words)
        else:
            raise ValueError(f"{_OTHERS.get(letter, 'this kind of part')} is not modelled")

    def _ends(self, words: list[Word]) -> Pair:
        return self.schematic.node(words[0].text), self.schematic.node(words[1].text)

    def _control(self, *names: str, current: bool = False) -> Pair:
        unknowns = [f"i({plain_name(names[0])})"] if current else names
        self.probed += [(self.name, unknown) for unknown in unknowns]
        first, second, *_ = *map(self.schematic.node, unknowns), 0
        return first, second

    def _value(self, word: Word, suffix: str = "", *, positive: bool = False) -> Product:
        return value_of(self.schematic, f"{self.name}{suffix and '.'}{suffix}", word, positive=positive)

    def _split(self, words: list[Word]) -> tuple[list[Word], Settings]:
        alone, settings = split_settings(words)
        return alone, Settings(self.schematic, self.name, settings)

    def _model(self, word: Word, kinds: list[str]) -> tuple[str, Settings]:
        if (model := self.models.get(word.text)) is None or model.kind not in kinds:
            found = "is missing" if model is None else f"is of type {model.kind}, which is not modelled here"
            raise ValueError(f"its model {word.text!r} {found}")
        alone, settings = split_settings(model.words)
        settings |= {name.text: value for name, value in zip(alone[::2], alone[1::2], strict=False)}
        _no_more(alone[len(alone) // 2 * 2 :])
        return model.kind, Settings(self.schematic, model.name, settings)

    def _command(self, keyword: str, words: list[Word]) -> None:
        if keyword == ".model":
            self.models.setdefault(words[0].text, _Model(plain_name(words[0].text), words[1].text, words[2:]))
        elif keyword in (".option", ".options"):
            alone, settings = self._split(words)
            _no_more(alone)
            settings.only([*Conditions._fields, *filter(_TOLERANCES.fullmatch, settings.words)])
            given = {name: settings.fixed(name, old) for name, old in self.conditions._asdict().items()}
            self.conditions = Conditions(**given)
        elif keyword in (".ic", ".nodeset"):
            levels = self.schematic.ic if keyword == ".ic" else self.schematic.nodeset
            for node, word in self._split([word for word in words if word.text != "v"])[1].words.items():
                if not self.schematic.unknowns.get(node):
                    raise ValueError(f"{node!r} is no node of the circuit")
                levels[self.schematic.node(node)] = value_of(self.schematic, f"{keyword[1:]}.{node}", word)
        elif keyword == ".tran":
            times = [word.number for word in words if word.text != "uic"]
            card = dict(zip(("step", "stop", "start", "longest"), times, strict=False))
            self.schematic.tran = Tran(**card, uic=len(times) < len(words))
        else:
            raise ValueError("this card is not modelled")

    def _passive(self, letter: str, words: list[Word]) -> None:
        (_, _, *alone), own = self._split(words)
        own.only([letter, "m", "tc1", "tc2", "temp", "noisy" if letter == "r" else "ic"])
        numbers = [word for word in alone if word.is_number]
        numbers += [own.words[letter]] if letter in own.words else []
        models = [self._model(word, _TYPES[letter])[1] for word in alone if not word.is_number]
        for model in models:
            model.only(["tc1", "tc2", "temp", "tnom", "kf", "af"])
        _no_more(numbers[1:])
        # A part's own settings go before its model's.
        merged = {name: word for settings in (*models, own) for name, word in settings.words.items()}
        fixed = Settings(self.schematic, self.name, merged).fixed
        rise = own.fixed("temp", self.conditions.temp) - fixed("tnom", self.conditions.tnom)
        size = Product(1 + fixed("tc1", 0) * rise + fixed("tc2", 0) * rise**2)
        shorted = letter == "r" and not numbers[0].number
        size *= Product(_SHORT) if shorted else self._value(numbers[0], positive=numbers[0].number > 0)
        ends, count = self._ends(words), own("m", 1.0, positive=True)
        if letter == "r":
            self.schematic.conductor(ends, count / size)
            return
        if "ic" in own.words:
            self.schematic.charged[len(self.schematic.reactive)] = own("ic")
        if letter == "c":
            self.schematic.capacitor(ends, size * count)
        else:
            self.inductances[self.name], row = size / count, self.schematic.branch(self.name, ends)
            self.schematic.reactive.append(Term(row, row[::-1], size / count))

    def _coupling(self, words: list[Word]) -> None:
        names = [plain_name(word.text) for word in words[:2]]
        _no_more(words[3:])
        if missing := [name for name in names if name not in self.inductances]:
            raise ValueError(f"{missing[0]} is no inductor")
        if any(self.inductances[name].nominal < 0 for name in names):
            raise ValueError("a coupled inductance cannot be negative")
        henries = self._value(words[2]) * (self.inductances[names[0]] * self.inductances[names[1]]) ** 0.5
        for own, other in itertools.permutations(map(self.schematic.current, names)):
            self.schematic.reactive.append(Term(own[::-1], other, henries))

    def _through(self, ends: Pair, *, volts: bool) -> Pair:
        return self.schematic.branch(self.name, ends) if volts else ends

    def _source(self, letter: str, words: list[Word]) -> None:
        words = [w for k, w in enumerate(words) if w.text != "=" or words[k - 1].text not in ("dc", "ac")]
        (_, _, *alone), own = self._split(words)
        sections: dict[str, list[Word]] = {"dc": []}
        numbers = sections["dc"]
        for word in alone:
            if word.is_number:
                numbers.append(word)
            else:
                numbers = sections.setdefault("sin" if word.text == "sine" else word.text, [])
        steady, small = sections.pop("dc"), sections.pop("ac", None)
        kind = next(iter(sections), None)
        if len(sections) > 1 or kind not in (None, *WAVEFORMS):
            raise ValueError(f"the waveform {' with '.join(sections)[:40]} is not modelled")
        own.only(["m"] * (letter == "i") + ["r", "td"] * (kind == "pwl"))
        _no_more(steady[1:] + (small or [])[2:])
        phasor = [*map(self._value, small or [], ("ac", "acphase"))] or [ZERO if small is None else ONE]
        through, multiplier = self._through(self._ends(words), volts=letter == "v"), own("m", 1.0)
        level = self._value(steady[0]) if steady else None if kind else ZERO
        waveform = [] if kind is None else self._waveform(kind, sections[kind], own)
        self.schematic.sources.append(Source(through, multiplier, level, kind, waveform, *phasor))

    def _waveform(self, kind: str, words: list[Word], own: Settings) -> list[Product]:
        names = WAVEFORMS[kind][1]
        if len(words) < 2 or (len(words) > len(names) if names else len(words) % 2):
            raise ValueError(f"a {kind} of {len(words)} numbers is not modelled")
        if names:
            return [*map(self._value, words, names), *[ZERO] * (len(names) - len(words))]
        if any(a.number > b.number for a, b in itertools.pairwise(words[::2])):
            raise ValueError("the times of its pwl must rise")
        points = [self._value(word, f"{'tv'[k % 2]}{k // 2 + 1}") for k, word in enumerate(words)]
        return [own("td", 0.0), Product(own.fixed("r", -1)), *points * (1 if points[2:] else 2)]

    def _controlled(self, letter: str, words: list[Word]) -> None:
        (_, _, *controls, gain), own = self._split(words)
        if len(controls) != (2 if letter in "eg" else 1):
            raise ValueError("this form of a controlled source is not modelled")
        across = self._control(*(word.text for word in controls), current=letter in "fh")
        size = self._value(gain) * own.only(["m"] * (letter in "fg"))("m", 1.0)
        through = self._through(self._ends(words), volts=letter in "eh")
        self.schematic.resistive.append(Term(through, across, size))

    def _semiconductor(self, letter: str, words: list[Word]) -> None:
        alone, own = self._split(words)
        pins = {"d": 2, "q": 3, "j": 3, "m": 4}[letter]
        pins += letter == "q" and len(alone) > 4 and alone[4].text in self.models
        kind, model = self._model(alone[pins], _TYPES[letter])
        others = [word for word in alone[pins + 1 :] if word.text != "off"]
        own.words |= {"area": others[0]} if others else {}
        _no_more(others[1:])
        on = ONE if len(others) == len(alone[pins + 1 :]) else ZERO
        part = Semiconductor(self.schematic, own, model, kind, self.conditions, on)
        build = getattr(part, {"d": "diode", "q": "bipolar", "j": "jfet", "m": "mosfet"}[letter])
        build(*(self.schematic.node(word.text) for word in alone[:pins]))

    def _behavioural(self, words: list[Word]) -> None:
        if words[2].text not in ("v", "i") or words[3].text != "=":
            raise ValueError("a behavioural source needs v= or i= after its nodes")
        line = words[0].line
        controls: list[Pair] = []
        parameters: dict[str, Product] = {}
        after: re.Match[str] = _AFTER_FORMULA.search(self.lines[line], words[3].start)  # type: ignore[assignment]
        own = self._split([word for word in words if word.start >= after.start()])[1]
        own.needs(m=1, **({} if self.conditions.temp == self.conditions.tnom else {"tc1": 0, "tc2": 0}))

        def leaf(token: re.Match[str], exponent: bool) -> Tree:
            if token["probe"]:
                names = re.findall(r"[^\s(),]+", token[0][1:])
                if not 0 < len(names) <= 1 + (token[0][0] == "v"):
                    raise ValueError(f"{token[0]!r} in its formula is no voltage or current")
                if (across := self._control(*names, current=token[0][0] == "i")) not in controls:
                    controls.append(across)
                return "control", controls.index(across)
            word, name = Word(token[0], line, token.start()), f"k{len(parameters) + 1}"
            if exponent:
                return "number", word.number
            parameters[name] = self._value(word, name)
            return "parameter", name

        parser = Parser(self.lines[line], words[3].start + 1, after.start(), leaf)
        law = Formula(parser.whole())
        self.schematic.uses_time |= parser.uses_time
        through = self._through(self._ends(words), volts=words[2].text == "v")
        self.schematic.device(law, [through], controls or [(0, 0)], parameters)

    def _code_model(self, words: list[Word]) -> None:
        """ngspice makes these of a polynomial source, a TABLE and PSpice's switch."""
        model = self.models.get(words[-1].text)
        ports = [word.text for word in words[:-1] if word.text[0] == "%"]
        pins = [word for word in words[:-1] if word.text[0] != "%"]
        form = None if model is None else (model.kind, *ports)
        if model and form in [*itertools.product(["spice2poly"], ["%vd", "%vnam"], ["%vd", "%id"])]:
            names = [word.text for word in pins[:-2]]
            groups = zip(names) if ports[0] == "%vnam" else zip(names[::2], names[1::2], strict=True)
            controls = [self._control(*group, current=ports[0] == "%vnam") for group in groups]
            through = self._through(self._ends(pins[-2:]), volts=ports[1] == "%vd")
            self._polynomial(through, controls, model.words[2:])
        elif model and form == ("pwl", "%v", "%v"):
            self._table(model, self._control(pins[0].text), (self.schematic.node(pins[1].text), 0))
        elif form == ("pswitch", "%gd", "%gd"):
            names, ends = ["cntl_on", "cntl_off", "r_on", "r_off"], self._ends(pins[2:])
            settings = self._model(words[-1], ["pswitch"])[1].only([*names, "log"])
            if settings.words.get("log", Word("true", 0, 0)).text != "true":
                raise ValueError("a switch with log=false is not modelled")
            controls = [self._control(pins[0].text, pins[1].text), ends]
            self.schematic.device(Switch(), [ends], controls, {name: settings(name) for name in names})
            self.schematic.paths.append(ends)
        else:
            raise ValueError(f"the code model {model.kind if model else words[-1].text!r} is not modelled")

    def _polynomial(self, through: Pair, controls: list[Pair], words: list[Word]) -> None:
        if not controls:
            raise ValueError("its polynomial has no controls")
        terms, parameters = [], {}
        for k, (word, powers) in enumerate(zip(words, _monomials(len(controls)), strict=False)):
            if not word.number and len(powers) != 1:
                continue
            size = self._value(word, f"p{k}")
            if not powers:
                self.schematic.sources.append(Source(through, ONE, size))
            elif len(powers) == 1:
                self.schematic.resistive.append(Term(through, controls[powers[0]], size))
            else:
                parameters[f"p{k}"] = size
                first: Tree = "parameter", f"p{k}"
                terms.append(functools.reduce(lambda tree, j: ("*", tree, ("control", j)), powers, first))
        if terms:
            self.schematic.device(Formula(("sum", *terms)), [through], controls, parameters)

    def _table(self, model: _Model, control: Pair, ends: Pair) -> None:
        found = _TABLE.fullmatch(" ".join(word.text for word in model.words))
        if not found or (count := len(found[1].split())) != len(found[2].split()) or count < 2:
            raise ValueError("of the code model 'pwl', only a source's TABLE is modelled")
        axes = {"x": model.words[2 : 2 + count], "y": model.words[4 + count : 4 + 2 * count]}
        if any(a.number >= b.number for a, b in itertools.pairwise(axes["x"])):
            raise ValueError("the inputs of its TABLE must rise")
        p = {f"{a}{k}": self._value(word, f"{a}{k + 1}") for a in axes for k, word in enumerate(axes[a])}
        p["rounding"] = Product(model.words[6 + 2 * count].number)
        self.schematic.device(Table(), [self._through(ends, volts=True)], [control], p)


def _monomials(controls: int) -> Iterator[tuple[int, ...]]:
    """In SPICE's order."""
    for degree in itertools.count():
        yield from itertools.combinations_with_replacement(range(controls), degree)


def _no_more(words: list[Word]) -> None:
    if words:
        raise ValueError(f"{words[0].text[:40]!r} is not modelled here")
