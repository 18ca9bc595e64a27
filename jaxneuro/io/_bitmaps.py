"""Images and text grids as black-and-white patterns."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from jaxneuro._files import (
    BITMAP_SUFFIXES,
    IMAGE_FORMATS,
    SEPARATORS,
    FileError,
    PathLike,
    check_bitmap_name,
    replacing,
)
from jaxneuro.io._grid import Grid, format_grid, read_grid

MAX_PIXELS = 2**22
"""The largest pattern; a larger image must be scaled down."""
_MAX_SOURCE_PIXELS = 2**26
_LEVELS = 256
_WHITES: dict[Any, int] = {"L;2": 3, "L;4": 15}


class Bitmap(NamedTuple):
    """A picture as boolean arrays of rows × columns."""

    ink: np.ndarray
    """The dark pixels."""
    known: np.ndarray
    """All but those that a text grid marks with ?."""


def read_bitmap(
    path: PathLike,
    shape: tuple[int, int] | None = None,
    *,
    encoding: str | None = None,
    explain: Callable[[dict[str, Any]], None] | None = None,
) -> Bitmap:
    """Read an image, or else a text grid in `encoding`, scaled to `shape` (rows, columns) if one is given.

    Grey and colour are split into dark and light by Otsu's threshold. Transparency is background, whatever
    the colour of the drawing. `explain` is told how the file was read: its `kind`, its `width` and `height`
    before scaling, what counted as `ink`, and a list of what was `left_out`.
    """
    if shape is not None and not (min(shape) > 0 and shape[0] * shape[1] <= MAX_PIXELS):
        raise ValueError(f"a size must be from 1 to {MAX_PIXELS:,} pixels, got {shape[1]}x{shape[0]}")
    if Path(path).suffix.lower() in IMAGE_FORMATS:
        kind = "image"
        source, meaning, left_out = _read_image(path, MAX_PIXELS if shape is None else _MAX_SOURCE_PIXELS)
        ink = _darker(_scaled(source, shape))
        bitmap = Bitmap(ink, np.ones_like(ink))
    else:
        kind, meaning = "text grid", "marked cells"
        source, known, left_out = _read_other(path, encoding)
        bitmap = Bitmap(_scaled(source, shape) >= 0.5, _scaled(known, shape) > 0.5)
    if explain is not None:
        height, width = source.shape
        explain({"kind": kind, "width": width, "height": height, "ink": meaning, "left_out": left_out})
    return bitmap


def _read_other(path: PathLike, encoding: str | None) -> Grid:
    try:
        return read_grid(path, encoding)
    except FileError as error:
        if Path(path).suffix.lower() in BITMAP_SUFFIXES or not Path(path).is_file():
            raise
        cause = f"{error.cause} (read as a text grid; an image's name ends in {', '.join(IMAGE_FORMATS)})"
        raise FileError(path, cause, error.line) from None


def _scaled(values: np.ndarray, shape: tuple[int, int] | None) -> np.ndarray:
    if shape is None or shape == values.shape:
        return values
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(shape[::-1], Image.Resampling.BOX))


def _read_image(path: PathLike, limit: int) -> tuple[np.ndarray, str, list[str]]:
    """The upright image on white paper, from 0 for black to 255; what its ink is; and what was left out."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of odd metadata, and of sizes that are checked here
            open(path, "rb") as stream,  # given a name, Pillow maps a raw TIFF with its sides already swapped
            # Only formats that Pillow decodes itself: it would hand an EPS file to Ghostscript.
            Image.open(stream, formats=sorted(set(IMAGE_FORMATS.values()))) as file,
        ):
            if file.width * file.height > limit:
                advice = "; give a size to scale it to" if limit == MAX_PIXELS else ""
                raise ValueError(f"{file.width}x{file.height} pixels are past the limit of {limit:,}{advice}")
            left_out = ["all frames but the first"] if getattr(file, "is_animated", False) else []
            _scale_transparent_colour(file)
            grey, alpha = _grey_and_alpha(ImageOps.exif_transpose(file))
    except Image.UnidentifiedImageError:
        raise FileError(path, f"not an image of a known kind ({', '.join(IMAGE_FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FileError(path, getattr(error, "strerror", None) or error) from None
    visible = grey[alpha > alpha.max() / 2]
    if alpha.min() < alpha.max() / 2 and visible.min() > 127:  # a light drawing would vanish on white
        return 255 * (1 - alpha), "opaque pixels", left_out
    return grey * alpha + 255 * (1 - alpha), "dark pixels", left_out


def _scale_transparent_colour(file: ImageFile.ImageFile) -> None:
    """Pillow brings these PNG samples to 8 bits, but not the colour that stands for transparency."""
    if file.format == "PNG" and "transparency" in file.info and file.tile:
        colour, samples = file.info["transparency"], file.tile[0].args
        if samples == "RGB;16B":
            file.info["transparency"] = tuple(value >> 8 for value in colour)
        elif samples in _WHITES and colour <= _WHITES[samples]:
            file.info["transparency"] = colour * 255 // _WHITES[samples]


def _grey_and_alpha(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's grey, with 255 for white, and its opacity from 0 to 1."""
    if image.mode == "F" or image.mode.startswith("I"):  # converting would clip these at 255
        values = np.asarray_chkfinite(image, np.float32)
        opaque = values != image.info.get("transparency", np.nan)
        return values if image.mode == "F" else values / 257, opaque.astype(np.float32)
    grey, alpha = (np.asarray(band, np.float32) for band in image.convert("RGBA").convert("LA").split())
    return grey, alpha / 255


def _darker(grey: np.ndarray) -> np.ndarray:
    """Split the pixels where the variance between the two groups is greatest."""
    low, high = float(grey.min()), float(grey.max())
    if high - low <= 1e-5 * abs(high):
        return np.full(grey.shape, low < 128)
    levels = np.rint((grey - low) * ((_LEVELS - 1) / (high - low))).astype(np.uint8)
    counts = np.bincount(levels.ravel(), minlength=_LEVELS) / levels.size
    share, moment = counts.cumsum()[:-1], (counts * np.arange(_LEVELS)).cumsum()
    return levels <= np.argmax((moment[-1] * share - moment[:-1]) ** 2 / (share * (1 - share)))


def write_bitmap(path: PathLike, pattern: Any) -> None:
    """Write a pattern with its positive entries black: an image, a table of 0 and 1, or a .txt grid."""
    check_bitmap_name(path)
    ink, suffix = np.asarray(pattern) > 0, Path(path).suffix.lower()
    if ink.ndim != 2:
        raise ValueError(f"expected a pattern of rows and columns, got shape {ink.shape}")
    with replacing(path) as temporary:
        if suffix in IMAGE_FORMATS:
            Image.fromarray(~ink).save(
                temporary, IMAGE_FORMATS[suffix], **({"lossless": True} if suffix == ".webp" else {})
            )
        elif suffix in SEPARATORS:
            np.savetxt(temporary, ink, "%d", SEPARATORS[suffix])
        else:
            temporary.write_text(format_grid(ink) + "\n", encoding="utf-8")
