"""The default solvers' step, in a form that is quick to trace and to compile.

diffrax's own serves implicit and split methods too, and loops over its stages with checkpoints, which a
gradient must compile. The tableau and the interpolation are still diffrax's.
"""

from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree


class RungeKutta(diffrax.AbstractAdaptiveSolver):
    """The explicit `method`, as one scan over its stages.

    Attributes:
        reuses: whether a step's last stage serves as the next one's first. The field must then be continuous,
            and the first step must have no length: it only finds the first stage.
    """

    method: Any
    reuses: bool = eqx.field(static=True)

    term_structure: ClassVar = diffrax.AbstractTerm

    @property
    def interpolation_cls(self) -> Any:  # type: ignore[override]
        return self.method.interpolation_cls

    def order(self, terms: Any) -> int:
        return self.method.order(terms)

    def error_order(self, terms: Any) -> Any:
        return self.method.error_order(terms)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> PyTree:
        return jax.tree.map(jnp.zeros_like, y0) if self.reuses else None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple[PyTree, PyTree, dict[str, Any], Any, Any]:
        y1, error, stages, last_rate = _step(self.method, terms, t0, t1, y0, args, solver_state)
        return y1, error, {"y0": y0, "y1": y1, "k": stages}, last_rate, diffrax.RESULTS.successful


@eqx.filter_jit  # diffrax asks for the step several times, and so it is traced once
def _step(method: Any, terms: Any, t0: Array, t1: Array, y0: PyTree, args: Any, first_rate: PyTree) -> tuple:
    """The new state, its error, each stage's move, and the last stage's rate if `first_rate` is given."""
    tableau, control, reuses = method.tableau, terms.contr(t0, t1), first_rate is not None
    count = tableau.num_stages
    lower = np.stack([np.pad(row, (0, count - len(row))) for row in (np.zeros(0), *tableau.a_lower)])

    # A stage is kept as a rate if the next step will need it, and otherwise as a move, noise included.
    def moves(stages: PyTree) -> PyTree:
        return jax.tree.map(lambda k: k * control, stages) if reuses else stages

    def mixed(shares: Any, stages: PyTree) -> PyTree:
        shares = jnp.asarray(shares, t0.dtype)
        return moves(jax.tree.map(lambda k: jnp.tensordot(shares, k, 1, precision="highest"), stages))

    def add_stage(stages: PyTree, row: tuple) -> tuple[PyTree, None]:
        index, delay, shares = row
        t = jnp.where(delay == 1, t1, t0 + delay * (t1 - t0))
        y = jax.tree.map(jnp.add, y0, mixed(shares, stages))
        stage = terms.vf(t, y, args) if reuses else terms.vf_prod(t, y, args, control)
        return _with_row(stages, index, stage), None

    stages = jax.tree.map(lambda y: jnp.zeros((count, *y.shape), y.dtype), y0)
    rows = np.arange(count), np.append(0, tableau.c).astype(t0.dtype), lower.astype(t0.dtype)
    if reuses:
        stages, rows = _with_row(stages, 0, first_rate), jax.tree.map(lambda column: column[1:], rows)
    stages, _ = jax.lax.scan(add_stage, stages, rows)
    y1, error = jax.tree.map(jnp.add, y0, mixed(tableau.b_sol, stages)), mixed(tableau.b_error, stages)
    return y1, error, moves(stages), jax.tree.map(lambda k: k[-1], stages) if reuses else None


def _with_row(table: PyTree, index: Any, row: PyTree) -> PyTree:
    return jax.tree.map(
        lambda rows, new: jax.lax.dynamic_update_index_in_dim(rows, new, index, 0), table, row
    )
