"""The `jaxneuro` command. Its modules import JAX only once a command runs, so that `--help` is quick."""

import gc

import typer

from jaxneuro._stack import with_deep_stack
from jaxneuro.cli import _learning, _memory, _quadratic, _spice, _streams, _tsp

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def _describe() -> None:
    """Hopfield networks from equation to circuit."""


app.command("tsp")(_tsp.command)
app.command("maxcut")(_quadratic.maxcut)
app.command("qubo")(_quadratic.qubo)
app.command("qap")(_quadratic.qap)
app.command("store")(_memory.store)
app.command("recall")(_memory.recall)
app.command("fit")(_learning.fit)
app.command("predict")(_learning.predict)
app.command("cluster")(_learning.cluster)
app.command("spice")(_spice.command)


@with_deep_stack
def main() -> None:
    # Importing and tracing make a million lasting objects, and sweeping them again and again takes seconds.
    gc.set_threshold(500_000)
    try:
        with _streams.guarded():
            app(prog_name="jaxneuro")
    finally:
        gc.freeze()
