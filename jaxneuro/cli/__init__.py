"""The `jaxneuro` command. Its modules import JAX only once a command runs, so that `--help` is quick."""

import gc

import typer

from jaxneuro.cli import (
    _cluster,
    _fit,
    _maxcut,
    _predict,
    _qap,
    _qubo,
    _recall,
    _spice,
    _store,
    _streams,
    _tsp,
)

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def _describe() -> None:
    """Hopfield networks from equation to circuit."""


app.command("tsp")(_tsp.command)
app.command("maxcut")(_maxcut.command)
app.command("qubo")(_qubo.command)
app.command("qap")(_qap.command)
app.command("store")(_store.command)
app.command("recall")(_recall.command)
app.command("fit")(_fit.command)
app.command("predict")(_predict.command)
app.command("cluster")(_cluster.command)
app.command("spice")(_spice.command)


def main() -> None:
    # Importing and tracing make a million lasting objects, and sweeping them again and again takes seconds.
    gc.set_threshold(500_000)
    try:
        with _streams.guarded():
            app(prog_name="jaxneuro")
    finally:
        gc.freeze()
