"""Netlists for benchmarks and tests: op-amps on three benches, CMOS neurons, and random circuits."""

import numpy as np

INVERTERS = """
.model n nmos vto=0.7 kp=110u lambda=0.04 gamma=0.4 phi=0.7 tox=20n cgso=0.3n cgdo=0.3n cbd=20f cbs=20f
.model p pmos vto=-0.7 kp=50u lambda=0.05 gamma=0.5 phi=0.7 tox=20n cgso=0.3n cgdo=0.3n cbd=40f cbs=40f
.subckt inverter in out vp vn
Mp out in vp vp p w=44u l=2u
Mn out in vn vn n w=20u l=2u
.ends
.subckt amplifier in out inv ctl
Vp vp 0 2.5
Vn vn 0 -2.5
X1 in inv vp vn inverter
X2 inv out vp vn inverter
.ends
"""
"""A neuron of two CMOS inverters."""

BENCHES = {
    "follower": """Vin in 0 sin(0 {swing} 5k)
X1 in out vp vn out wired
Rload out 0 10k""",
    "comparator": """Vin in 0 sin(0.1 {swing/2} 2.5k)
X1 in 0 vp vn out wired
Rload out 0 10k""",
    "flip-flop": """X1 0 a vp vn out wired
X2 0 b vp vn other wired
R1 other a 47k
R2 out b 47k
R3 a 0 10k
R4 b 0 10k
C1 a 0 1n
C2 b 0 1n
Iset 0 a pulse(0 {swing/4k} 100u 5u 5u 120u 1)
Ireset 0 b pulse(0 {swing/4k} 450u 5u 5u 120u 1)
.ic v(a)=-0.3 v(b)=0.3""",
}
BENCH_SECONDS = 8e-4


def bench(kind: str, model: str, name: str, pins: str = "p n vp vn out", supply: float = 12.0) -> str:
    """The op-amp `name` in the text `model`, with its `pins` in that order."""
    wired = f".subckt wired p n vp vn out\nX1 {pins} {name}\n.ends"
    rails = f"Vp vp 0 {supply}\nVn vn 0 {-supply}\n.param swing={supply / 3}"
    return f"{kind}\n{model}\n{wired}\n{rails}\n{BENCHES[kind]}\n.end\n"


RANDOM_SECONDS = 2e-5


def random_circuit(seed: int) -> str:
    """Parts of every kind between random nodes, each of which has a resistor to a rail or another node."""
    rng = np.random.default_rng(seed)
    nodes = [f"a{k}" for k in range(rng.integers(3, 14))]
    ohms, volts = 10 ** rng.uniform(2, 5), rng.choice([1.5, 3.3, 5, 12])

    def near(value: float, decades: float = 1.0) -> str:
        return f"{value * 10 ** rng.uniform(-decades, decades):.4g}"

    def pins(count: int) -> str:
        """The first is no rail."""
        first = rng.choice(nodes)
        others = [node for node in (*nodes, "0", "0", "vp", "vn", "in") if node != first]
        return " ".join([first, *rng.choice(others, count - 1, replace=False)])

    def some(**parameters: tuple[float, float]) -> str:
        return " ".join(
            f"{name.rstrip('_')}={near(*x)}" for name, x in parameters.items() if rng.random() < 0.6
        )

    def wave(size: float) -> str:
        a, t = size * rng.uniform(0.05, 1), RANDOM_SECONDS
        points = " ".join(
            f"{x:.4g} {rng.uniform(-a, a):.4g}" for x in np.cumsum(rng.uniform(0.02, 0.2, 6)) * t
        )
        return str(rng.choice([
            f"sin({a / 4:.3g} {a:.3g} {near(3 / t, 0.3)} {near(t / 20)} {near(0.3 / t)} {rng.integers(90)})",
            f"pulse({-a:.3g} {a:.3g} {near(t / 20, 0.5)} {near(t / 300)} {near(t / 300)} "
            f"{near(t / 8, 0.2)} {t / 2.2:.3g})",
            f"exp(0 {a:.3g} {t / 10:.3g} {near(t / 30)} {t / 2:.3g} {near(t / 30)})",
            f"pwl(0 0 {points})",
            f"sffm(0 {a:.3g} {near(4 / t, 0.2)} 2 {near(1 / t, 0.2)})",
        ]))  # fmt: skip

    def part(kind: str, k: int) -> str:
        gain, n_type = rng.uniform(-0.9, 0.9), rng.random() < 0.5
        behind = f"\nRs{k} s{k} {rng.choice(nodes)} {near(ohms, 0.5)}"
        x, y = (f"v({node})" for node in pins(2).replace(" 0", " in").split())
        formula = rng.choice([
            f"tanh({near(3)}*{x})", f"{x}*{y}/{volts**2}", f"max(min({x}-{y},1),-1)",
            f"sin({x}/{volts}+2e5*time)", f"({x}>0 ? {x}/3 : 0)/{volts}", f"sqrt(1+{x}^2)/{volts}",
            f"1/(1+exp(-{x}))", f"pwl({x},-1,-.5,0,0,1,.1)/{volts}",
        ])  # fmt: skip
        junction = {"fc": (0.5, 0.1), "is_": (1e-14, 1.5)}
        diode = some(
            n=(1.3, 0.1), rs=(10, 1), cjo=(2e-11, 1), vj=(0.7, 0.1), m=(0.4, 0.1), tt=(2e-8, 1), bv=(5, 0.3),
            ibv=(1e-3, 1), isr=(1e-10, 1), ikf=(0.02, 1), **junction,
        )  # fmt: skip
        bipolar = some(
            bf=(150, 0.4), br=(3, 0.5), vaf=(70, 0.3), var=(20, 0.3), ikf=(0.05, 1),
            ikr=(0.05, 1), ise=(1e-14, 1),
            ne=(1.5, 0.1), isc=(1e-14, 1), rb=(50, 0.4), rbm=(10, 0.2), irb=(1e-4, 1),
            re=(1, 0.5), rc=(5, 0.5),
            cje=(2e-11, 1), cjc=(1e-11, 1), xcjc=(0.6, 0.1), cjs=(5e-12, 1), tf=(1e-9, 1), tr=(3e-8, 1),
            xtf=(2, 0.3), vtf=(4, 0.3), itf=(0.05, 1), **junction,
        )  # fmt: skip
        channel = {"lambda_": (0.02, 0.5), "rd": (20, 1), "rs": (20, 1), "pb": (0.8, 0.1), **junction}
        jfet = some(beta=(3e-4, 1), cgs=(1e-11, 1), cgd=(1e-11, 1), **channel)
        mosfet = some(
            kp=(6e-5, 0.4), gamma=(0.5, 0.2), phi=(0.7, 0.1), tox=(3e-8, 0.3), ld=(1e-7, 0.3), cgso=(3e-9, 1),
            cgdo=(3e-9, 1), cgbo=(3e-9, 1), cbd=(3e-12, 1), cj=(4e-4, 0.5), cjsw=(4e-10, 0.5), **channel,
        )  # fmt: skip
        size = f"w={near(3e-4)} l={near(5e-6, 0.5)} ad=1n as=1n pd=100u ps=100u"
        return {
            "r": f"R{k} {pins(2)} {near(ohms, 2)}",
            "c": f"C{k} {pins(2)} {near(1e-6 / ohms, 1.5)}",
            "l": f"L{k} s{k} {pins(2).split()[1]} {near(1e-6 * ohms)}{behind}",
            "k": f"L{k} s{k} 0 {near(1e-6 * ohms)}{behind}\nLk{k} t{k} 0 {near(1e-6 * ohms)}\n"
            f"Rk{k} t{k} {rng.choice(nodes)} {near(ohms)}\nK{k} L{k} Lk{k} {abs(gain):.3f}",
            "i": f"I{k} {pins(2)} {wave(volts / ohms / 3)}",
            "e": f"E{k} s{k} 0 {pins(2)} {gain:.3f}{behind}",
            "g": f"G{k} {pins(2)} {pins(2)} {gain / ohms / 10:.4g}",
            "f": f"F{k} {pins(2)} Vin {gain / 3:.3f}",
            "h": f"H{k} s{k} 0 Vin {gain * ohms / 5:.4g}{behind}",
            "p": f"E{k} s{k} 0 poly(2) {pins(2)} in 0 "
            f"0.1 {gain / 2:.3f} 0.2 0 {0.05 / volts:.3g} {0.1 / volts:.3g}{behind}",
            "t": f"E{k} s{k} 0 table {{{x}}} = (-1,{-gain:.3f}) (0,0) (0.5,{gain:.3f}) (2,1){behind}",
            "b": f"B{k} s{k} 0 v={formula}{behind}"
            if n_type
            else f"B{k} {pins(2)} i=({formula})/{3 * ohms:.4g}",
            "d": f"D{k} {pins(2) if n_type else ' '.join(pins(2).split()[::-1])} m{k}\n"
            f".model m{k} d({diode} nr=2)",
            "q": f"Q{k} {pins(2)} s{k} m{k}{behind}\n.model m{k} {'npn' if n_type else 'pnp'}({bipolar})",
            "j": f"J{k} {pins(2)} s{k} m{k}{behind}\n"
            f".model m{k} {'njf' if n_type else 'pjf'}(vto=-{near(1.5, 0.3)} {jfet})",
            "m": f"M{k} {pins(3)} {'vn' if n_type else 'vp'} m{k} {size}\n"
            f".model m{k} {'nmos' if n_type else 'pmos'}"
            f"(vto={'' if n_type else '-'}{near(0.7, 0.2)} {mosfet})",
        }[kind]

    lines = [f"random circuit {seed}", f"Vp vp 0 {volts}", f"Vn vn 0 {-volts}", f"Vin src 0 {wave(volts)}"]
    lines += [f"Rin src in {near(ohms / 3, 0.5)}", f"Rfeed in a0 {near(ohms, 0.5)}"]
    for k, node in enumerate(nodes):
        lines.append(
            f"Rn{k} {node} {rng.choice([*nodes[:k], '0', 'vp', 'vn'])} {near(ohms, 1 if k % 4 else 2)}"
        )
    kinds = rng.choice(list("rcccclkiegfhptbbdddqqqjjmmm"), rng.integers(4, 3 * len(nodes) + 2))
    return "\n".join([*lines, *(part(kind, k) for k, kind in enumerate(kinds)), ".end\n"])
