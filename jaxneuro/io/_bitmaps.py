"""Black-and-white patterns: images, and grids that are typed as text or saved from a spreadsheet."""

import itertools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from jaxneuro import _files
from jaxneuro._files import IMAGE_FORMATS, SEPARATORS, FileError, PathLike
from jaxneuro._units import counted

MAX_PIXELS = 2**22
"""The largest pattern; a larger image must be scaled down."""
_MAX_SOURCE_PIXELS = 2**26
_LEVELS = 256
_WHITES: dict[Any, int] = {"L;2": 3, "L;4": 15}

_ON, _OFF, _UNKNOWN, _EMPTY, _MINUS, _WRONG = range(6)
_SYMBOLS = (
    dict.fromkeys([*"#x*@+1█■●", "true"], _ON)
    | dict.fromkeys([*".0-–−_·□○░", "false"], _OFF)
    | {"?": _UNKNOWN, "": _EMPTY, " ": _EMPTY}
)
_NUMBERS = {1.0: _ON, 0.0: _OFF, -1.0: _MINUS}
_LAYOUT = ' \t\xa0;|,"'
_HELP = "write # X * or 1 for ink, . - 0 or -1 for background, and ? for unknown"

Line = tuple[int, str]
"""A line's number and its text."""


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
        try:
            (source, known), left_out = _read_grid(path, encoding)
        except FileError as error:
            if Path(path).suffix.lower() in _files.BITMAP_SUFFIXES or not Path(path).is_file():
                raise
            cause = f"{error.cause} (read as a text grid; an image's name ends in {', '.join(IMAGE_FORMATS)})"
            raise FileError(path, cause, error.line) from None
        bitmap = Bitmap(_scaled(source, shape) >= 0.5, _scaled(known, shape) > 0.5)
    if explain is not None:
        height, width = source.shape
        explain({"kind": kind, "width": width, "height": height, "ink": meaning, "left_out": left_out})
    return bitmap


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


class _GridStyle(dict[str, int]):
    """How a grid is written. It maps the text of each cell to its pixel, working each out once."""

    def __init__(self, lines: list[Line]) -> None:
        body, trimmed = "\n".join(line for _, line in lines), [line.strip() for _, line in lines]
        self.separator = next((mark for mark in "\t;|," if any(mark in line for line in trimmed)), None)
        has_ink = re.search("[#xX*@+1█■●]", body)
        self["o"] = self["O"] = _OFF if has_ink else _ON
        drawn = bool(re.search(r"(?i)[-.0–−_·□○░]|false", body) or (has_ink and re.search("[oO]", body)))
        if self.separator is None and not drawn and "\t" in body and max(map(len, trimmed)) <= 1:
            self.separator = "\t"  # with one mark in a row, no tab lies between two
        rows = {line.rstrip() for _, line in lines} - {""}
        all_ink = len(rows) == 1 and bool(re.fullmatch(r" *1( 1)*", rows.pop()))  # the spaces part its cells
        self.drawn = drawn or all_ink
        """Whether a symbol stands for the background, so that spaces and empty cells are only layout."""

    def __missing__(self, cell: str) -> int:
        bare = cell.strip().strip('"').strip() if self.separator else cell
        self[cell] = self.get(bare, _pixel(bare))
        return self[cell]

    def pixels(self, path: PathLike, number: int, text: str) -> bytes:
        """A line's pixels, one in each byte."""
        if self.separator is not None:
            cells = text.split(self.separator)
        elif self.drawn:
            words = text.split()
            cells = list(words[0]) if len(words) == 1 and _pixel(words[0]) != _MINUS else words
        else:
            cells = list(text.rstrip().ljust(len(text)))
        row = bytes(map(self.__getitem__, cells))
        if _WRONG in row:
            cell = cells[row.index(_WRONG)]
            raise FileError(path, f"{(cell.strip() or cell)[:20]!r} is no pixel: {_HELP}", number)
        return row.rstrip(bytes([_EMPTY])) if self.drawn else row


def _read_grid(path: PathLike, encoding: str | None) -> tuple[Bitmap, list[str]]:
    """A text grid, and in words the lines that were no rows of it."""
    everything = list(enumerate(_files.read_text(path, encoding).removesuffix("\n").split("\n"), 1))
    lines = [line for line in everything if not line[1].startswith("```")]
    heading = itertools.takewhile(lambda line: not line[1].strip(_LAYOUT) or _is_title(line[1]), lines)
    last_title = max((number for number, text in heading if text.strip(_LAYOUT)), default=0)
    lines = [line for line in lines if line[0] > last_title]
    if len(lines) > MAX_PIXELS or sum(len(text) for _, text in lines) > 8 * MAX_PIXELS:
        raise FileError(path, f"the grid is past the limit of {MAX_PIXELS:,} cells")
    style = _GridStyle(lines)
    rows = (_drawn_rows if style.drawn else _blank_backed_rows)(path, lines, style)
    width = max(map(len, rows.values()), default=0)
    if not width:
        raise FileError(path, f"no grid was found: {_HELP}")
    if width * len(rows) > MAX_PIXELS:
        raise FileError(path, f"the grid is past the limit of {MAX_PIXELS:,} cells")
    padded = b"".join(row.ljust(width, bytes([_EMPTY])) for row in rows.values())
    grid = np.frombuffer(padded, np.uint8).reshape(-1, width)

    def refuse(cells: np.ndarray, cause: str) -> None:
        if cells.any():
            line = list(rows)[cells.any(axis=1).argmax()]
            raise FileError(path, f"{cause}; write ? for an unknown pixel", line)

    if style.drawn:
        grid = grid.compress((grid != _EMPTY).any(axis=0), axis=1)
        refuse(grid == _EMPTY, "a cell is empty")
    if (grid == _MINUS).any():
        refuse(grid == _OFF, "the grid mixes 0 and -1")
    others = [line for line in everything if line[0] not in rows]
    left_out = [f"line {number} ({text.strip()[:20]!r})" for number, text in others if text.strip(_LAYOUT)]
    if empty := len(others) - len(left_out):
        left_out.append(counted(empty, "empty line"))
    return Bitmap(grid == _ON, grid != _UNKNOWN), left_out


def _pixel(cell: str) -> int:
    try:
        return _NUMBERS.get(float(cell.replace("−", "-").replace(",", ".")), _WRONG)
    except ValueError:
        return _SYMBOLS.get(cell.lower(), _WRONG)


def _is_title(line: str) -> bool:
    """Whether a line is words, and no row with a slip in it."""
    cells = [cell for cell in re.split(r'[\t,;|"]', line) if cell.strip()]
    if 2 * sum(_pixel(cell.strip()) != _WRONG for cell in cells) >= len(cells):
        return False
    text = re.sub(r"(?i)true|false|\bnan\b|(?<=\d)e[+-]\d+|[\s,;|\"]", "", line)
    letters = len(re.findall(r"(?i)[^\W\d_xo]", text))
    return letters >= 2 and 4 * letters > len(text)


def _drawn_rows(path: PathLike, lines: list[Line], style: _GridStyle) -> dict[int, bytes]:
    """The rows by line number, where every pixel has a symbol."""
    rows = {number: row for number, text in lines if (row := style.pixels(path, number, text))}
    for (above, expected), (number, cells) in itertools.pairwise(rows.items()):
        if len(cells) != len(expected):
            cause = f"this row has {len(cells)} pixels, but line {above} has {len(expected)}"
            raise FileError(path, cause, number)
    return rows


def _blank_backed_rows(path: PathLike, lines: list[Line], style: _GridStyle) -> dict[int, bytes]:
    """The rows by line number, where the background is blank.

    Spaces after the last mark are pixels if they bring all rows to one width. A blank line above or below
    the marks is a row if it spans the picture.
    """
    if style.separator is not None:  # a blank row has its separators
        lines = [(number, text) for number, text in lines if text.strip() or style.separator in text]
    rows = {number: style.pixels(path, number, text) for number, text in lines if text}
    marked = {number: text for number, text in lines if text.strip()}
    if style.separator is None and len({len(text) for text in marked.values()}) > 1:
        width = max(len(text.rstrip()) for text in marked.values())
    else:
        width = max((len(rows[number]) for number in marked), default=0)
    spanning = [number for number, cells in rows.items() if number in marked or len(cells) >= width]
    if not spanning:
        return {}
    return {k: rows.get(k, b"")[:width] for k, _ in lines if spanning[0] <= k <= spanning[-1]}


def format_grid(ink: np.ndarray) -> str:
    """A picture as rows of # and ., without a final line end."""
    return "\n".join(row.tobytes().decode() for row in np.where(ink, b"#", b"."))


def write_bitmap(path: PathLike, pattern: Any) -> None:
    """Write a pattern with its positive entries black: an image, a table of 0 and 1, or a .txt grid."""
    _files.check_bitmap_name(path)
    ink, suffix = np.asarray(pattern) > 0, Path(path).suffix.lower()
    if ink.ndim != 2:
        raise ValueError(f"expected a pattern of rows and columns, got shape {ink.shape}")
    with _files.replacing(path) as temporary:
        if suffix in IMAGE_FORMATS:
            options = {"lossless": True} if suffix == ".webp" else {}
            Image.fromarray(~ink).save(temporary, IMAGE_FORMATS[suffix], **options)
        elif suffix in SEPARATORS:
            np.savetxt(temporary, ink, "%d", SEPARATORS[suffix])
        else:
            temporary.write_text(format_grid(ink) + "\n", encoding="utf-8")
