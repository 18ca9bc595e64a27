"""Watch the annealed network condense into a tour of Europe's capitals, and see how its restarts spread."""

from pathlib import Path

import jax

from jaxneuro import io, plot, tsp

problem = io.read_tsp(Path(__file__).parent / "capitals.csv")
distances, keys = problem.matrix(), jax.random.split(jax.random.key(0), 64)

runs = jax.vmap(tsp.anneal, (0, None))(keys, distances)
print(f"{runs.valid.sum()} of {len(keys)} restarts ended on a tour; the best is {runs.length.min():.0f} km")
plot.restart_lengths(runs.length).figure.savefig("restarts.png")

frames = tsp.anneal_frames(keys[runs.length.argmin()], distances, frames=30)
plot.condensation(problem, frames).save("condensation.gif", writer="pillow", dpi=70)
