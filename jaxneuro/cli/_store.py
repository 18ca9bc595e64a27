"""`jaxneuro store`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _shell
from jaxneuro.cli._pictures import Pictures

if TYPE_CHECKING:
    import numpy as np

    from jaxneuro import memory

_PROJECTION_LOAD = 0.2  # beyond it, the projection rule's basins shrink to a few pixels
_TRIAL_NOISE, _TRIAL_PASS, _TRIAL_PROBES, _TRIAL_PIXELS = 0.1, 0.99, 256, 2**22
_MOST_PIXELS = 2**27
_MOST_DRAWN = 60
_RULES = "hebb, storkey, projection, perceptron, polynomial or exponential"


def command(
    images: Annotated[list[Path], typer.Argument(help="Images or text grids, all of one size.")],
    out: Annotated[Path, typer.Option(metavar="MEMORY", help="Where to save the memory.")],
    rule: Annotated[
        str | None,
        typer.Option(
            help=f"One of {_RULES}. By default projection if it mends noisy copies, or else exponential."
        ),
    ] = None,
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
        import numpy as np

        from jaxneuro import io, memory

        if out.suffix.lower() in _files.BITMAP_SUFFIXES:  # as in `store --out *.png`
            raise io.FileError(out, "a memory is no picture; name it like memory.safetensors")
        pictures = Pictures(_shape(size), encoding)
        patterns = _read(images, pictures)
        names = [path.name for path in images]
        names = names if len(set(names)) == len(names) else list(map(str, images))
        if rule is None:
            mem = _store_by_trial(patterns, names, seed)
        else:
            mem = memory.store(patterns, rule.lower(), names=names)
        lost = [name for name, kept in zip(names, np.asarray(memory.stable(mem)), strict=True) if not kept]
        io.save(out, mem)
        height, width = mem.shape
        if as_json:
            report = {"names": names, "rule": mem.rule, "width": width, "height": height, "unstable": lost}
            _shell.print_json(report | {"read": pictures.as_json()})
        else:
            print(pictures.as_line(), file=sys.stderr)
            count = f"{len(names):,} picture{'s' * (len(names) > 1)}"
            print(f"Stored {count} of {width}x{height} pixels by the {mem.rule} rule")
        for warning in _warnings(patterns, names, lost):
            print(f"jaxneuro: {_shell.printable(warning)}", file=sys.stderr)
        if plot is not None:
            _shell.save_picture(
                plot, lambda figures: figures.filmstrip(patterns[:_MOST_DRAWN], labels=names[:_MOST_DRAWN])
            )


def _store_by_trial(patterns: "np.ndarray", names: list[str], seed: int) -> "memory.Memory":
    """Pairwise weights, which make a circuit and tell inverses, if they recall well; or a dense memory."""
    import jax
    import numpy as np

    from jaxneuro import memory

    dense = memory.store(patterns, "exponential", sharp=True, names=names)
    if dense.count > _PROJECTION_LOAD * dense.size:
        return dense
    pairwise = memory.store(patterns, "projection", names=names)
    count = min(_TRIAL_PROBES, max(_TRIAL_PIXELS // dense.size, 1))
    clean = patterns[np.arange(count) * len(patterns) // count]
    result = memory.recall(pairwise, memory.corrupt(jax.random.key(seed), clean, probability=_TRIAL_NOISE))
    mended = (np.asarray(result.state) == clean).all(axis=(1, 2)).mean()
    return pairwise if mended >= _TRIAL_PASS else dense


def _shape(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d+)\s*(?:[xX×*,]\s*(\d+)\s*)?", size)):
        raise ValueError(f"--size must be like 32x24, got {size!r}")
    return int(found[2] or found[1]), int(found[1])


def _read(images: list[Path], pictures: Pictures) -> "np.ndarray":
    import numpy as np

    from jaxneuro import io

    patterns: list[Any] = []
    for path in images:
        ink, known = pictures.read(path)
        if not known.all():
            raise io.FileError(path, "a picture to be stored cannot have unknown pixels (?)")
        if patterns and ink.shape != patterns[0].shape:
            sizes = [f"{picture.shape[1]}x{picture.shape[0]}" for picture in (ink, patterns[0])]
            raise io.FileError(path, f"{sizes[0]} pixels, but {images[0]} has {sizes[1]}; --size scales all")
        if len(images) * ink.size > _MOST_PIXELS:
            raise ValueError(f"the pictures are past the limit of {_MOST_PIXELS:,} pixels in all; use --size")
        patterns.append(ink)
    return np.stack(patterns)


def _warnings(patterns: "np.ndarray", names: list[str], lost: list[str]) -> list[str]:
    first: dict[bytes, int] = {}
    warnings = [
        f"{names[index]} is the same as {names[seen]} in black and white, and is recalled under that name"
        for index, pattern in enumerate(patterns)
        if (seen := first.setdefault(pattern.tobytes(), index)) != index
    ]
    if lost:
        listed = ", ".join(lost[:10]) + ", ..." * (len(lost) > 10)
        warnings.append(f"this rule cannot recall {len(lost)} of the pictures ({listed}); try another --rule")
    return warnings
