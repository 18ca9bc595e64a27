"""Counting the bytes that pass between the host and the devices."""

import contextlib
import types
from unittest import mock

import jax
import numpy as np


@contextlib.contextmanager
def counting():
    """Yield a tally of the `bytes` that `device_get` and `device_put` move.

    On an accelerator, JAX's guard also refuses any other way back to the host.
    """
    tally = types.SimpleNamespace(bytes=0)

    def counted(move, kind):
        def moving(tree, *args, **options):
            tally.bytes += sum(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, kind))
            return move(tree, *args, **options)

        return moving

    with (
        mock.patch("jax.device_get", counted(jax.device_get, jax.Array)),
        mock.patch("jax.device_put", counted(jax.device_put, np.ndarray)),
        jax.transfer_guard_device_to_host("disallow"),
    ):
        yield tally
