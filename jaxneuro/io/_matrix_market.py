"""Matrix Market files. SciPy's reader takes 1,5 for 1, and allocates whatever the header announces."""

import re

import numpy as np
import scipy.sparse

from jaxneuro._files import FileError, PathLike
from jaxneuro.io._reading import Reading
from jaxneuro.io._records import line_at
from jaxneuro.io._triples import Counted, Triples, from_position, without

_BANNER = re.compile(r"%%?MatrixMarket\b(.*)", re.IGNORECASE)
_MIRRORS = {"general": 0, "symmetric": 1, "skew-symmetric": -1}
_WORDS = (
    ("matrix",),
    ("coordinate", "array"),
    ("real", "double", "integer", "unsigned-integer", "pattern"),
    tuple(_MIRRORS),
)


def is_matrix_market(text: str) -> bool:
    return _BANNER.search(text, 0, 2000) is not None


def parse_matrix_market(path: PathLike, text: str) -> tuple[scipy.sparse.csr_array, Reading]:
    """The square matrix that the file defines; a symmetric file stands for both triangles."""
    if (banner := _BANNER.search(text, 0, 2000)) is None:
        raise FileError(path, "the line '%%MatrixMarket matrix ...' is missing", 1)
    words = re.findall(r"[\w-]+", banner[1].lower())
    for word, allowed in zip([*words, *["nothing"] * 4], _WORDS, strict=False):
        if word not in allowed:
            cause = f"expected {' or '.join(allowed)} in the banner, got {word[:40]}"
            raise FileError(path, cause, line_at(text, banner.start()))
    _, layout, field, symmetry = words[:4]
    body = without("%", from_position(text, banner.end()))
    file = Counted(path, body, "rows columns entries" if layout == "coordinate" else "rows columns", ".")
    size, columns, *count = file.counts
    if size != columns:
        raise FileError(path, f"the matrix must be square, got {size:,} by {columns:,}", file.line)
    if layout == "coordinate":
        triples = file.entries(count[0], (2 if field == "pattern" else 3,))
        pairs = triples.pairs(1, size)
    else:
        triples, pairs = _array(file, size, symmetry)
    reading = Reading(f"a {symmetry} Matrix Market file", len(pairs))
    return triples.matrix(pairs, size, _MIRRORS[symmetry]), reading


def _array(file: Counted, size: int, symmetry: str) -> tuple[Triples, np.ndarray]:
    """The entries of a dense matrix, or of its lower triangle, which are listed column by column."""
    if symmetry == "general":
        values = file.entries(size * size, (1,))
        columns, rows = np.divmod(np.arange(size * size), size)
    else:
        skew = symmetry == "skew-symmetric"  # its diagonal is not listed
        values = file.entries(size * (size + 1) // 2 - skew * size, (1,))
        columns, rows = np.triu_indices(size, skew)
    pairs = np.column_stack([rows, columns])
    return values._replace(numbers=np.column_stack([pairs + 1, values.numbers])), pairs
