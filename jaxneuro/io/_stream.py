"""Numbers with white space between them, in which line breaks mean nothing, as in TSPLIB and QAPLIB."""

import itertools
import math
import re
from typing import NamedTuple

import numpy as np

from jaxneuro._files import FileError, PathLike
from jaxneuro.io._numbers import no_number
from jaxneuro.io._records import line_at

_PIECE = re.compile(r"\S.{0,262144}\S*", re.DOTALL)  # text that is converted at one time
_WORD = re.compile(r"\S+")


def uncommented(text: str) -> str:
    return re.sub("#.*", "", text) if "#" in text else text


class Stream(NamedTuple):
    path: PathLike
    text: str
    line: int
    """The line of the file on which the text starts."""

    def numbers(self, most: int) -> np.ndarray:
        """All the numbers; or if there are more than `most`, only some more than that."""
        values, count = np.empty(min(most + 2**18, len(self.text) // 2 + 1)), 0
        for piece in _PIECE.finditer(self.text):
            try:
                found = np.loadtxt([piece[0].replace("\n", " ")], comments=None, ndmin=1)
            except ValueError:
                found = np.array([np.nan])
            if np.isnan(found).any():
                found = np.array([self._number(word) for word in _WORD.finditer(self.text, *piece.span())])
            values[count : count + len(found)] = found
            count += len(found)
            if count > most:
                break
        return values[:count]

    def _number(self, word: re.Match[str]) -> float:
        try:
            value = float(word[0].replace("−", "-"))
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise self.error_at(word.start(), no_number(word[0]))
        return value

    def error_at(self, position: int, cause: str) -> FileError:
        """An error that names the line of a place in the text."""
        return FileError(self.path, cause, self.line - 1 + line_at(self.text, position))

    def error(self, index: int, cause: str) -> FileError:
        """An error that names the line of one of the numbers."""
        return self.error_at(next(itertools.islice(_WORD.finditer(self.text), index, None)).start(), cause)
