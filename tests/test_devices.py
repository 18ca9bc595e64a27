"""One seed gives one result on one CPU device, on four, and on two processes.

Run as a script, this file prints those results for the devices that it finds.
"""

import json
import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxneuro import quadratic, restarts

pytestmark = pytest.mark.optimized


def draw(key, _):
    return jnp.sin(jax.random.normal(key, (40,)))


def stir(key, x, span, _):
    return jax.lax.fori_loop(span.start, span.stop, lambda k, x: jnp.sin(x.sum() + 2 * x), x)


ISLANDS = restarts.Algorithm(
    draw,
    stir,
    lambda x, _: restarts.Reading(x.sum(), x, x[0]),
    merge=lambda key, x, answers, _: x + jax.random.choice(key, answers),
)


def results():
    key = jax.random.key(5)
    found = restarts.search(key, ISLANDS, steps=9, period=2, restarts=11, chunk=2)
    islands = [found.index, found.answer.tolist(), found.records.tolist()]
    problem = quadratic.Ising(np.random.default_rng(0).normal(size=(32, 32)))
    solution = quadratic.solve(key, problem, restarts=70, steps=5, keep_states=True)
    stopped = quadratic.solve(key, problem, steps=10**9, stop=lambda: jax.process_index() == 0, restarts=16)
    return {"islands": islands, "states": solution.states.tolist(), "stopped": stopped.value}


def where(key):
    return jax.lax.axis_index("chunks")


def spawn(devices, *args):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, __file__, *map(str, args)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def reports(*processes):
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [json.loads(next(line for line in text.splitlines() if line.startswith("{"))) for text in outputs]


@pytest.fixture(scope="module")
def alone():
    if jax.default_backend() != "cpu":
        pytest.skip("results are compared on one kind of device")
    return results()


def test_four_devices(alone):
    assert reports(spawn(4)) == [alone | {"where": [0, 1, 2, 3, 0, 1]}]


def test_two_processes(alone):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    assert reports(spawn(1, port, 0), spawn(1, port, 1)) == [alone | {"where": [0, 1] * 3}] * 2


def test_a_chunk_that_cannot_fit_is_refused_before_it_runs():
    def vast(key):
        return jnp.full((2**20, 2**20), jax.random.normal(key))

    with pytest.raises(ValueError, match="a chunk of 2 restarts needs"):
        next(restarts.run(jax.random.key(0), vast, 2, chunk=2))


if __name__ == "__main__":
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            address,
            2,
            int(sys.argv[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    used = np.concatenate(list(restarts.run(jax.random.key(0), where, 6, chunk=1)))
    print(json.dumps(results() | {"where": used.tolist()}), flush=True)
