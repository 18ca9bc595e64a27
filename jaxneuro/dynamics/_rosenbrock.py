"""A solver for stiff equations that needs only part of the Jacobian, and no iteration."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxneuro._arrays import matmul
from jaxneuro.dynamics import _probe

Block = Literal["none", "diagonal", "dense"]
Linear = Callable[[Array], Array]

# The tableau of ROS34PW2, and the cubic between the ends of a step.
_OWN = 0.435866521508459
_ALPHA = np.array(
    [
        [0, 0, 0, 0],
        [0.87173304301691801, 0, 0, 0],
        [0.84457060015369423, -0.11299064236484185, 0, 0],
        [0, 0, 1, 0],
    ]
)
_GAMMA = np.array(
    [
        [_OWN, 0, 0, 0],
        [-0.87173304301691801, _OWN, 0, 0],
        [-0.90338057013044082, 0.054180672388095326, _OWN, 0],
        [0.24212380706095346, -1.2232505839045147, 0.54526025533510214, _OWN],
    ]
)
_THIRD_ORDER = _ALPHA[-1] + _GAMMA[-1]
_SECOND_ORDER = np.array([0.37810903145369372, -0.096042292212423178, 0.5, 0.2179332607542295])
_CUBIC = np.array(
    [
        [1.0564298455794094, 2.296429974281067, -1.307599564525376, -1.045260255335102],
        [-1.3864882699759573, -8.262611700275677, 7.250979895056055, 2.398120075195581],
        [0.5721822314575016, 4.742931142090097, -4.398120075195578, -0.9169932983520199],
    ]
)
# In the variables u = Γ k, a stage needs no product with the Jacobian.
_UNMIXED = np.linalg.inv(_GAMMA)
_STAGES = np.stack([_ALPHA @ _UNMIXED, -np.tril(_UNMIXED, -1)], axis=1)
_RESULTS = np.vstack([_THIRD_ORDER, _THIRD_ORDER - _SECOND_ORDER, _CUBIC]) @ _UNMIXED


class _Cubic(diffrax.AbstractLocalInterpolation):
    t0: Any  # type: ignore[misc]
    t1: Any  # type: ignore[misc]
    y0: PyTree
    powers: Array

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        if t1 is not None:
            return jax.tree.map(jnp.subtract, self.evaluate(t1), self.evaluate(t0))
        share = (t0 - self.t0) / jnp.where(self.t1 > self.t0, self.t1 - self.t0, 1)
        flat, unravel = ravel_pytree(self.y0[0])
        moved = share * (self.powers[0] + share * (self.powers[1] + share * self.powers[2]))
        return unravel(flat + moved.astype(flat.dtype)), self.y0[1]


class Rosenbrock(diffrax.AbstractAdaptiveSolver):
    """A linearly implicit solver of order 3 for stiff equations, to pass to `simulate` or `integrate`.

    It is a W-method, which keeps its order with any stand-in for the Jacobian, so only the stiff part need be
    inverted.

    Attributes:
        blocks: by default the whole Jacobian is used, at a cost in the cube of the state's size. Otherwise
            each leaf of the state follows the leaves before it implicitly and those after it explicitly, and
            its entry here says how it acts on itself: "diagonal", "dense", or "none" that is stiff.

    Reference: Rang and Angermann, "New Rosenbrock W-methods of order 3 for partial differential algebraic
    equations of index 1", 2005.
    """

    blocks: tuple[Block, ...] | None = eqx.field(static=True, default=None)

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = _Cubic

    def order(self, terms: Any) -> int:
        return 3

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: None, made_jump: Any
    ) -> tuple[PyTree, PyTree, dict[str, Any], None, Any]:
        """The probe takes the derivative of the step itself, which is what a gradient will see."""
        (state, probe), control = y0, terms.contr(t0, t1)
        flat, unravel = ravel_pytree(state)
        sizes = [len(flat)] if self.blocks is None else [leaf.size for leaf in jax.tree.leaves(state)]
        cuts = np.cumsum([1, *sizes[:-1]])

        def change(parts: list[Array]) -> list[Array]:
            """Over the whole step, at this rate. The first part is the share of the step that has passed."""
            t, y = t0 + parts[0][0] * (t1 - t0), unravel(jnp.concatenate(parts[1:]))
            moved = terms.vf_prod(t, (y, probe), args, control)[0]
            leaves = [ravel_pytree(moved)[0]] if self.blocks is None else jax.tree.leaves(moved)
            return [jnp.ones(1, flat.dtype), *(leaf.ravel().astype(flat.dtype) for leaf in leaves)]

        def advance(flat: Array) -> Array:
            start = jnp.split(jnp.append(jnp.zeros(1, flat.dtype), flat), cuts)
            return _results(change, start, ("none", *(self.blocks or ("dense",))))

        probe_error = None
        if probe is None:
            results = advance(flat)
        else:
            perturbation, unravel_probe = ravel_pytree(probe)
            results, tangents = jax.jvp(advance, (flat,), (perturbation,))
            tangents = jax.lax.stop_gradient(jnp.where(jnp.isfinite(tangents), tangents, 0))
            # Where a fast part clips, its derivative jumps, and no step would be short enough. It counts
            # through what it does to the first leaf.
            counted = jnp.where(jnp.arange(len(flat)) < sizes[0], tangents[1], 0)
            probe, probe_error = (
                unravel_probe(_probe.capped(perturbation + tangents[0])),
                unravel_probe(counted),
            )
        error = unravel(jnp.where(jnp.isnan(results[1]), jnp.inf, results[1])), probe_error
        dense = {"y0": y0, "powers": results[2:]}
        return (unravel(flat + results[0]), probe), error, dense, None, diffrax.RESULTS.successful


def _results(change: Callable[[list[Array]], list[Array]], start: list[Array], blocks: Any) -> Array:
    """The rows of `_RESULTS` for one step: the move, its error, and the cubic's three coefficients."""
    dtype = start[0].dtype

    def on_earlier(i: int) -> Callable[[list[Array]], Array]:
        return jax.linearize(lambda earlier: change([*earlier, *start[i:]])[i], start[:i])[1]

    def on_itself(i: int) -> Linear:
        return jax.linearize(lambda own: change([*start[:i], own, *start[i + 1 :]])[i], start[i])[1]

    couplings = [on_earlier(i) for i in range(1, len(start))]
    inverses = [_inverse(block, on_itself(i), start[i]) for i, block in enumerate(blocks)]

    def stage(done: list[Array], row: tuple[Array, Array]) -> tuple[list[Array], None]:
        index, (ahead, carried) = row
        rates = change([y + (ahead[:, None] * u).sum(0) for y, u in zip(start, done, strict=True)])
        found: list[Array] = []
        for i, (rate, u) in enumerate(zip(rates, done, strict=True)):
            right = rate + (carried[:, None] * u).sum(0)
            found.append(inverses[i](right + couplings[i - 1](found) if i else right))
        now = (jnp.arange(len(_STAGES)) == index)[:, None]
        return [jnp.where(now, new[None], u) for new, u in zip(found, done, strict=True)], None

    empty = [jnp.zeros((len(_STAGES), len(y)), dtype) for y in start]
    stages, _ = jax.lax.scan(stage, empty, (jnp.arange(len(_STAGES)), jnp.asarray(_STAGES, dtype)))
    return matmul(jnp.asarray(_RESULTS, dtype), jnp.concatenate(stages[1:], axis=1))


def _inverse(block: Block, jacobian: Linear, like: Array) -> Linear:
    """Solves u / γ − `jacobian`(u) = right, with the share of the Jacobian that `block` names."""
    if block == "none":
        return lambda right: _OWN * right
    if block == "diagonal":
        diagonal = 1 / _OWN - jacobian(jnp.ones_like(like))
        return lambda right: right / diagonal

    def system(u: Array) -> Array:
        return u / _OWN - jacobian(u)

    matrix = jax.vmap(system, out_axes=1)(jnp.eye(len(like), dtype=like.dtype))
    factors = jax.scipy.linalg.lu_factor(jax.lax.stop_gradient(matrix))
    return lambda right: jax.lax.custom_linear_solve(
        system,
        right,
        lambda _, b: jax.scipy.linalg.lu_solve(factors, b),
        lambda _, b: jax.scipy.linalg.lu_solve(factors, b, trans=1),
    )
