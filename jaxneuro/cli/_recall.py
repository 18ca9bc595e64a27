"""`jaxneuro recall`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _shell
from jaxneuro.cli._pictures import Pictures

if TYPE_CHECKING:
    import numpy as np

    from jaxneuro import io, memory

_LARGEST_PRINTED = 64
_CHANCE = 0.02  # the most that random pixels may have of passing for a stored picture


def command(
    saved: Annotated[Path, typer.Argument(metavar="MEMORY", help="A memory saved by jaxneuro store.")],
    image: Annotated[Path, typer.Argument(help="A damaged picture: an image or a text grid.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the result as an image or a text grid.")
    ] = None,
    resize: Annotated[bool, typer.Option("--resize", help="Scale IMAGE to the memory's size.")] = False,
    unknown: Annotated[
        Path | None,
        typer.Option(metavar="MASK", help="Fill in the pixels that are dark in MASK, and keep the rest."),
    ] = None,
    noise: Annotated[float, typer.Option(min=0, max=1, help="First flip pixels with this probability.")] = 0,
    synchronous: Annotated[bool, typer.Option("--synchronous", help="Update all neurons at once.")] = False,
    temperature: Annotated[
        float | None, typer.Option(min=0, help="Sample at this temperature; 0 is a random order.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="The most passes over the neurons.")] = 100,
    encoding: _shell.Encoding = "utf-8",
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Recall the stored picture that IMAGE resembles."""
    with _shell.session([saved, image, unknown], [out], plot):
        import jax
        import numpy as np

        from jaxneuro import io, memory

        if out is not None:
            _files.check_bitmap_name(out)
        mem = io.load(saved)
        if not isinstance(mem, memory.Memory) or len(mem.shape) > 2:
            raise io.FileError(saved, "this is no memory of pictures; make one with jaxneuro store")
        height, width = (1, *mem.shape)[-2:]
        pictures = Pictures((height, width) if resize else None, encoding)
        probe, known = _read(image, mem, pictures)
        if unknown is not None:
            known = known & ~_read(unknown, mem, pictures).ink
        if not known.any():
            raise io.FileError(unknown or image, "no pixel is known, so there is nothing to recall from")
        flip, order = jax.random.split(jax.random.key(seed))
        if noise:
            probe = memory.corrupt(flip, probe, probability=noise)
        options: dict[str, Any] = {"synchronous": synchronous, "max_steps": steps, "trajectory": bool(plot)}
        if unknown is not None or not known.all():
            options["known"] = known
        if temperature is None:
            result = memory.recall(mem, probe, **options)
        else:
            result = memory.sample(order, mem, probe, temperature=temperature, **options)
        state, report = np.atleast_2d(result.state), _report(mem, result, np.asarray(probe), known)
        try:
            if out is not None:
                io.write_bitmap(out, state)
        finally:
            if as_json:
                _shell.print_json(report | {"read": pictures.as_json()})
            else:
                print(pictures.as_line(), file=sys.stderr)
                if max(state.shape) <= _LARGEST_PRINTED:
                    print(io.format_grid(state), end="\n\n")
                print(_verdict(report))
        if plot is not None:
            _shell.save_picture(plot, lambda figures: figures.filmstrip(result))


def _read(path: Path, mem: "memory.Memory", pictures: Pictures) -> "io.Bitmap":
    """A picture in the memory's shape; a memory of flat patterns takes any with as many pixels."""
    from jaxneuro import io

    height, width = (1, *mem.shape)[-2:]
    ink, known = pictures.read(path)
    if ink.shape != mem.shape and (ink.size,) != mem.shape:
        found = f"{ink.shape[1]}x{ink.shape[0]}"
        raise io.FileError(path, f"{found} pixels, but the memory holds {width}x{height}; --resize scales it")
    return io.Bitmap(ink.reshape(mem.shape), known.reshape(mem.shape))


def _resembles(probe: "np.ndarray", picture: "np.ndarray", stored: int) -> bool:
    """Whether the known pixels of a probe are a damaged copy of one picture among so many `stored`.

    They are if few differ beside the picture's ink and its background, or if the probe's ink, strewn at
    random, would hardly ever cover as much of any picture's: Fisher's exact test, with Bonferroni's bound.
    Counting equal pixels would not do, since a blank page has most of them in common with a line drawing.
    """
    size, ink, distance = picture.size, int(picture.sum()), int((probe != picture).sum())
    if 3 * distance <= min(ink, size - ink):
        return True
    from scipy import stats

    if ink in (0, size):  # every arrangement covers a plain picture alike, so toss a coin for each pixel
        chance = stats.binom.cdf(distance, size, 0.5)
    else:
        chance = stats.hypergeom.sf((probe & picture).sum() - 1, size, ink, probe.sum())
    return bool(stored * chance <= min(_CHANCE, 1 / size))


def _report(
    mem: "memory.Memory", result: "memory.Recall", probe: "np.ndarray", known: "np.ndarray"
) -> dict[str, Any]:
    import numpy as np

    names = mem.names or [f"pattern {index}" for index in range(mem.count)]
    nearest = names[int(result.nearest)]
    matches = result.stored and _resembles(probe[known], np.asarray(result.state)[known], mem.count)
    return {
        "match": nearest if matches else None,
        "converged": bool(result.converged),
        "cycled": bool(result.cycled),
        "steps": int(result.steps),
        "inverse_of": names[int(result.overlaps.argmin())] if result.inverse else None,
        "spurious": bool(result.spurious),
        "nearest": nearest,
        "distance": int(result.distance),
        "probe_distance": int(np.asarray(result.probe_distance)),
        "known": int(known.sum()),
        "energy": float(result.energy),
        "rule": mem.rule,
    }


def _verdict(report: dict[str, Any]) -> str:
    steps = f"{report['steps']} step{'s' * (report['steps'] != 1)}"
    ending = "settled" if report["converged"] else "in a 2-cycle" if report["cycled"] else "not settled"
    probe = "the probe differs from {nearest} in {probe_distance:,} of {known:,} pixels".format_map(report)
    if report["match"] is not None:
        found = f"Recalled {report['match']}"
    elif report["inverse_of"] is not None:
        found = f"No match: the inverse of {report['inverse_of']}; {probe}"
    elif not report["distance"]:
        found = f"No match: {probe}, too many to tell it from noise"
    else:
        pixels = f"{report['distance']:,} pixel{'s' * (report['distance'] > 1)}"
        found = (
            f"No match: {'a spurious state, ' * report['spurious']}{pixels} from {report['nearest']}; {probe}"
        )
    return _shell.printable(f"{found} ({ending} after {steps})")
