import gc
import os
import signal
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from jaxneuro._stack import with_deep_stack
from jaxneuro.cli import app

matplotlib.use("agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs deaf to Ctrl-C
flags = "--xla_cpu_parallel_codegen_split_count=1"  # the test workers already fill the cores
if jax.__version_info__ < (0, 11):  # XLA's older code generator compiles in little over half the time
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", flags)
gc.set_threshold(100_000)  # tracing makes many lasting objects, and sweeping them takes time
with_deep_stack(pytest.Function.runtest)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Linux allows a process 65,530 mappings. Compiled programs use them up, and XLA then crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.unfreeze()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def data():
    """The public benchmark files, which live beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark data is not beside the checkout")
    return folder


@pytest.fixture
def cli(monkeypatch):
    """Run the command in this process, leaving the user's compilation cache alone."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    return lambda *args: CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def pytest_runtest_setup(item):
    """Most tests spend their time compiling, so XLA optimises only for those marked `optimized`."""
    jax.config.update("jax_disable_most_optimizations", not item.get_closest_marker("optimized"))
    gc.freeze()
