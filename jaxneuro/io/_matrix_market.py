"""Matrix Market files. SciPy's reader takes 1,5 for 1, and allocates whatever the header announces."""

import re

import numpy as np
import scipy.sparse

from jaxneuro._files import FileError, PathLike
from jaxneuro.io._reading import Reading
from jaxneuro.io._triples import Counted, Triples, line_at, without

_BANNER = re.compile(r"%%?MatrixMarket\b(.*)", re.IGNORECASE)
_WORDS = (
    ("matrix",),
    ("coordinate", "array"),
    ("real", "double", "integer", "unsigned-integer", "pattern"),
    ("general", "symmetric", "skew-symmetric"),
)


def is_matrix_market(text: str) -> bool:
    return _BANNER.search(text, 0, 2000) is not None


def mirrored(triples: Triples, pairs: np.ndarray, size: int, sign: int = 1) -> scipy.sparse.csr_array:
    """The matrix of which the entries are one triangle, and `sign` times them the other."""
    keys = pairs.astype(np.int64) @ np.array([[size, 1], [1, size]])
    if (twice := (pairs[:, 0] > pairs[:, 1]) & np.isin(keys[:, 1], keys[:, 0])).any():
        entry = int(twice.argmax())
        i, j = pairs[entry] + 1
        raise triples.error(entry, f"this format lists one triangle, but both {i} {j} and {j} {i} are given")
    listed = scipy.sparse.csr_array((triples.values, pairs.T), shape=(size, size))
    return listed + sign * (listed.T - scipy.sparse.diags_array(listed.diagonal()))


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
    body = "\n" * (line_at(text, banner.end()) - 1) + without("%", text[banner.end() :])
    file = Counted(path, body, "rows columns entries" if layout == "coordinate" else "rows columns", ".")
    size, columns, *count = file.counts
    if size != columns:
        raise FileError(path, f"the matrix must be square, got {size:,} by {columns:,}", file.line)
    if layout == "coordinate":
        triples = file.entries(count[0], (2 if field == "pattern" else 3,))
        pairs = triples.pairs(1, size)
    else:
        skew = symmetry == "skew-symmetric"  # its diagonal is not listed
        triples = file.entries(
            size * size if symmetry == "general" else size * (size + 1) // 2 - skew * size, (1,)
        )
        places = (
            np.divmod(np.arange(size * size), size) if symmetry == "general" else np.triu_indices(size, skew)
        )
        pairs = np.column_stack(places[::-1])
        triples = triples._replace(numbers=np.column_stack([pairs, triples.numbers]))
    reading = Reading(f"a {symmetry} Matrix Market file", len(pairs))
    if symmetry == "general":
        return scipy.sparse.csr_array((triples.values, pairs.T), shape=(size, size)), reading
    return mirrored(triples, pairs, size, 1 if symmetry == "symmetric" else -1), reading
