"""An Energy Transformer block (Hoover and others, 2023) learns to fill in masked tokens.

Attention and a dense memory are two energies of one layer of normalised tokens, and the block descends their
sum. Writes energy_transformer.png.
"""

import diffrax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

from jaxneuro import dynamics, layered, training

LENGTH, SYMBOLS, WIDTH, STEPS, STEP = 8, 10, 32, 6, 0.5
rng = np.random.default_rng(0)
sentences = rng.integers(SYMBOLS, size=(6, LENGTH))


def memory(patterns: jax.Array, tokens: jax.Array) -> jax.Array:
    return -jnp.sum(jax.nn.relu(tokens @ patterns.T) ** 2) / 2


query, key = 0.1 * rng.normal(size=(2, 2, 16, WIDTH))
block = layered.Hierarchy(
    [layered.Layer((LENGTH, WIDTH), dynamics.LayerNorm(), leak=0)],
    [layered.Attention(0, query, key), layered.Coupling(0, memory, 0.03 * rng.normal(size=(32, WIDTH)))],
)
symbols, places = (jnp.asarray(rng.normal(size=(count, WIDTH)), float) for count in (SYMBOLS + 1, LENGTH))


def embed(model: tuple, sentence: jax.Array, masked: jax.Array) -> jax.Array:
    _, symbols, places = model
    return (symbols[jnp.where(masked, SYMBOLS, sentence)] + places).ravel()


def logits(model: tuple, sentence: jax.Array, masked: jax.Array) -> jax.Array:
    block, symbols, _ = model
    v = dynamics.euler(lambda _, v: block.velocity(v), embed(model, sentence, masked), STEPS, step=STEP)
    return block.outputs(v)[0] @ symbols[:SYMBOLS].T / WIDTH**0.5


def loss(key: jax.Array, model: tuple) -> jax.Array:
    masks = jax.random.bernoulli(key, 0.3, sentences.shape)
    guesses = jax.vmap(logits, (None, 0, 0))(model, sentences, masks)
    return optax.softmax_cross_entropy_with_integer_labels(guesses, sentences).mean()


start = block, symbols, places
model = training.minimize_stochastic(jax.random.key(0), loss, start, optax.adam(0.01), epochs=500).params
masks = np.eye(LENGTH, dtype=bool)  # each token in turn
guesses = jax.vmap(jax.vmap(logits, (None, None, 0)), (None, 0, None))(model, sentences, masks).argmax(axis=3)
accuracy = np.mean(np.diagonal(guesses, axis1=1, axis2=2) == sentences)
print(f"{accuracy:.0%} of masked tokens are filled in rightly")

v0 = embed(model, sentences[0], masks[0])
same_steps = {"step": STEP, "solver": diffrax.Euler(), "watch": False}
run = dynamics.simulate(model[0], v0, STEPS * STEP, save=STEPS + 1, **same_steps)
energies = model[0].energy(run.trajectory)
figure, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
ax.plot(run.times, energies, "o-")
ax.set(xlabel="time", ylabel="energy")
figure.savefig("energy_transformer.png", dpi=90)
