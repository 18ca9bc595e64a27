"""`jaxneuro store` and `recall`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxneuro import _files, io
from jaxneuro._units import counted, listed, printable
from jaxneuro.cli import _shell
from jaxneuro.cli._shell import option

_MOST_DRAWN = 60
_LARGEST_PRINTED = 64
_SAMPLING = "Sample at this temperature; 0 is a random order."
_RULES = (
    "One of hebb, storkey, projection, perceptron, polynomial or exponential. "
    "By default projection if it recalls noisy copies, or else exponential."
)


@_shell.with_groups
def store(
    images: Annotated[list[Path], typer.Argument(help="Images or text grids, all of one size.")],
    *,
    out: Annotated[Path, option("Where to save the memory.", "MEMORY")],
    rule: Annotated[str | None, option(_RULES)] = None,
    size: Annotated[str | None, option("Scale every picture to this size.", "WIDTHxHEIGHT")] = None,
    encoding: _shell.Encoding = "utf-8",
    common: _shell.Common,
) -> None:
    """Store pictures, in black and white, in a Hopfield memory."""
    with _shell.session(images, [out], common.plot):
        from jaxneuro import memory
        from jaxneuro.cli import _pictures

        if out.suffix.lower() in _files.BITMAP_SUFFIXES:  # as in `store --out *.png`
            raise io.FileError(out, "a memory is no picture; name it like memory.safetensors")
        pictures = _pictures.Pictures(_shape(size), encoding)
        patterns = pictures.read_all(images)
        names = [path.name for path in images]
        names = names if len(set(names)) == len(names) else list(map(str, images))
        if rule is None:
            mem = _pictures.store_by_trial(patterns, names, common.key)
        else:
            mem = memory.store(patterns, rule.lower(), names=names)
        lost = [name for name, kept in zip(names, memory.stable(mem).tolist(), strict=True) if not kept]
        io.save(out, mem)
        height, width = mem.shape
        if common.as_json:
            report = {"names": names, "rule": mem.rule, "width": width, "height": height, "unstable": lost}
            _shell.print_json(report | {"read": pictures.as_json()})
        else:
            print(pictures, file=sys.stderr)
            stored = counted(len(names), "picture")
            print(f"Stored {stored} of {width}x{height} pixels by the {mem.rule} rule")
        first: dict[bytes, int] = {}
        for index, pattern in enumerate(patterns):
            if (seen := first.setdefault(pattern.tobytes(), index)) != index:
                twins = f"{names[index]} is the same as {names[seen]} in black and white"
                _shell.note(f"{twins}, and is recalled under that name")
        if lost:
            which = listed(lost, 10, None)
            _shell.note(f"this rule cannot recall {len(lost)} of the pictures ({which}); try another --rule")
        drawn = slice(_MOST_DRAWN)
        _shell.save_picture(common.plot, lambda plot: plot.filmstrip(patterns[drawn], labels=names[drawn]))


def _shape(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d+)\s*(?:[xX×*,]\s*(\d+)\s*)?", size)):
        raise ValueError(f"--size must be like 32x24, got {size!r}")
    return int(found[2] or found[1]), int(found[1])


@_shell.with_groups
def recall(
    saved: Annotated[Path, typer.Argument(metavar="MEMORY", help="A memory saved by jaxneuro store.")],
    image: Annotated[Path, typer.Argument(help="A damaged picture: an image or a text grid.")],
    *,
    out: Annotated[Path | None, option("Write the result as an image or a text grid.", "FILE")] = None,
    resize: Annotated[bool, typer.Option("--resize", help="Scale IMAGE to the memory's size.")] = False,
    unknown: Annotated[Path | None, option("Fill in only the pixels that are dark in MASK.", "MASK")] = None,
    noise: Annotated[float, option("First flip pixels with this probability.", min=0, max=1)] = 0,
    synchronous: Annotated[bool, typer.Option("--synchronous", help="Update all neurons at once.")] = False,
    temperature: Annotated[float | None, option(_SAMPLING, min=0)] = None,
    steps: Annotated[int, option("The most passes over the neurons.", min=1)] = 100,
    encoding: _shell.Encoding = "utf-8",
    common: _shell.Common,
) -> None:
    """Recall the stored picture that IMAGE resembles."""
    with _shell.session([saved, image, unknown], [out], common.plot):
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
        flip, order = jax.random.split(common.key)
        if noise:
            probe = memory.corrupt(flip, probe, probability=noise)
        options: Any = {"synchronous": synchronous, "max_steps": steps, "trajectory": bool(common.plot)}
        if unknown is not None or not known.all():
            options["known"] = known
        if temperature is None:
            result = memory.recall(mem, probe, **options)
        else:
            result = memory.sample(order, mem, probe, temperature=temperature, **options)
        state, report = np.atleast_2d(result.state), _pictures.report(mem, result, np.asarray(probe), known)
        with _shell.after_writing(out, io.write_bitmap, state):
            if common.as_json:
                _shell.print_json(report | {"read": pictures.as_json()})
            else:
                print(pictures, file=sys.stderr)
                if max(state.shape) <= _LARGEST_PRINTED:
                    print(io.format_grid(state), end="\n\n")
                print(_verdict(report))
        _shell.save_picture(common.plot, lambda plot: plot.filmstrip(result))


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
