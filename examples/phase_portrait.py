"""Two neurons that excite each other have two stable states and a saddle. Writes phase_portrait.png."""

from jaxneuro import dynamics, plot

net = dynamics.Network([[0, 1], [1, 0]], current=[0.15, 0.0], capacitance=[1.0, 2.0], gain=2.0)
for point in dynamics.equilibria(net):
    print(point.kind.name, "at", point.v.round(3), "with eigenvalues", point.eigenvalues.real.round(3))
ax = plot.phase_portrait(net, starts=[[-1.5, 0.9], [1.5, -1.2], [-1.0, 0.2]])
ax.figure.savefig("phase_portrait.png", dpi=80)
