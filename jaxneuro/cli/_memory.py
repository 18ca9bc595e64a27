"""`jaxneuro store` and `recall`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxneuro import _files, io
from jaxneuro._units import counted, printable
from jaxneuro.cli import _shell

_MOST_DRAWN = 60
_LARGEST_PRINTED = 64
_RULES = (
    "One of hebb, storkey, projection, perceptron, polynomial or exponential. "
    "By default projection if it mends noisy copies, or else exponential."
)


def store(
    images: Annotated[list[Path], typer.Argument(help="Images or text grids, all of one size.")],
    out: Annotated[Path, typer.Option(metavar="MEMORY", help="Where to save the memory.")],
    rule: Annotated[str | None, typer.Option(help=_RULES)] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WIDTHxHEIGHT", help="Scale every picture to this size.")
    ] = None,
    encoding: _shell.Encoding = "utf-8",
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Store pictures, in black and white, in a Hopfield memory."""
    with _shell.session(images, [out], plot):
        from jaxneuro import memory
        from jaxneuro.cli import _pictures

        if out.suffix.lower() in _files.BITMAP_SUFFIXES:  # as in `store --out *.png`
            raise io.FileError(out, "a memory is no picture; name it like memory.safetensors")
        pictures = _pictures.Pictures(_shape(size), encoding)
        patterns = pictures.read_all(images)
        names = [path.name for path in images]
        names = names if len(set(names)) == len(names) else list(map(str, images))
        if rule is None:
            mem = _pictures.store_by_trial(patterns, names, seed)
        else:
            mem = memory.store(patterns, rule.lower(), names=names)
        lost = [name for name, kept in zip(names, memory.stable(mem).tolist(), strict=True) if not kept]
        io.save(out, mem)
        height, width = mem.shape
        if as_json:
            report = {"names": names, "rule": mem.rule, "width": width, "height": height, "unstable": lost}
            _shell.print_json(report | {"read": pictures.as_json()})
        else:
            print(pictures, file=sys.stderr)
            print(
                f"Stored {counted(len(names), 'picture')} of {width}x{height} pixels by the {mem.rule} rule"
            )
        first: dict[bytes, int] = {}
        for index, pattern in enumerate(patterns):
            if (seen := first.setdefault(pattern.tobytes(), index)) != index:
                twins = f"{names[index]} is the same as {names[seen]} in black and white"
                _shell.note(f"{twins}, and is recalled under that name")
        if lost:
            listed = ", ".join(lost[:10]) + ", ..." * (len(lost) > 10)
            _shell.note(f"this rule cannot recall {len(lost)} of the pictures ({listed}); try another --rule")
        drawn = slice(_MOST_DRAWN)
        _shell.save_picture(plot, lambda figures: figures.filmstrip(patterns[drawn], labels=names[drawn]))


def _shape(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d+)\s*(?:[xX×*,]\s*(\d+)\s*)?", size)):
        raise ValueError(f"--size must be like 32x24, got {size!r}")
    return int(found[2] or found[1]), int(found[1])


def recall(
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

        from jaxneuro import memory
        from jaxneuro.cli import _pictures

        if out is not None:
            _files.check_bitmap_name(out)
        mem = io.load(saved)
        if not isinstance(mem, memory.Memory) or len(mem.shape) > 2:
            raise io.FileError(saved, "this is no memory of pictures; make one with jaxneuro store")
        height, width = (1, *mem.shape)[-2:]
        pictures = _pictures.Pictures((height, width) if resize else None, encoding)
        probe, known = pictures.read_for(mem, image)
        if unknown is not None:
            known = known & ~pictures.read_for(mem, unknown).ink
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
        state, report = np.atleast_2d(result.state), _pictures.report(mem, result, np.asarray(probe), known)
        try:
            if out is not None:
                io.write_bitmap(out, state)
        finally:
            if as_json:
                _shell.print_json(report | {"read": pictures.as_json()})
            else:
                print(pictures, file=sys.stderr)
                if max(state.shape) <= _LARGEST_PRINTED:
                    print(io.format_grid(state), end="\n\n")
                print(_verdict(report))
        _shell.save_picture(plot, lambda figures: figures.filmstrip(result))


def _verdict(report: dict[str, Any]) -> str:
    ending = "settled" if report["converged"] else "in a 2-cycle" if report["cycled"] else "not settled"
    probe = "the probe differs from {nearest} in {probe_distance:,} of {known:,} pixels".format_map(report)
    if report["match"] is not None:
        found = f"Recalled {report['match']}"
    elif report["inverse_of"] is not None:
        found = f"No match: the inverse of {report['inverse_of']}; {probe}"
    elif not report["distance"]:
        found = f"No match: {probe}, too many to tell it from noise"
    else:
        pixels = counted(report["distance"], "pixel")
        found = f"No match: {'a spurious state, ' * report['spurious']}{pixels} from {report['nearest']}"
        found += f"; {probe}"
    return printable(f"{found} ({ending} after {counted(report['steps'], 'step')})")
