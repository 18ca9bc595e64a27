"""Pictures for `store` and `recall`: reading them, choosing a rule, and judging a match. It imports JAX."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxneuro import io, memory
from jaxneuro._units import counted, listed, printable

_MOST_LISTED = 4
_MOST_PIXELS = 2**27
_PROJECTION_LOAD = 0.2  # beyond it, the projection rule's basins shrink to a few pixels
_TRIAL_NOISE, _TRIAL_PASS, _TRIAL_PROBES, _TRIAL_PIXELS = 0.1, 0.99, 256, 2**22
_CHANCE = 0.02  # the most that random pixels may have of passing for a stored picture


class Pictures:
    """Reads pictures at one size, or each at its own. `str` says in one line how they were read."""

    def __init__(self, shape: tuple[int, int] | None, encoding: str) -> None:
        self._shape, self._encoding = shape, encoding
        self._readings: list[dict[str, Any]] = []

    def _read(self, path: Path) -> io.Bitmap:
        def keep(reading: dict[str, Any]) -> None:
            self._readings.append({"file": str(path), **reading})

        return io.read_bitmap(path, self._shape, encoding=self._encoding, explain=keep)

    def read_all(self, paths: list[Path]) -> np.ndarray:
        """Pictures to be stored."""
        patterns: list[np.ndarray] = []
        for path in paths:
            ink, known = self._read(path)
            if not known.all():
                raise io.FileError(path, "a picture to be stored cannot have unknown pixels (?)")
            if patterns and ink.shape != patterns[0].shape:
                own, first = (f"{picture.shape[1]}x{picture.shape[0]}" for picture in (ink, patterns[0]))
                raise io.FileError(path, f"{own} pixels, but {paths[0]} has {first}; --size scales all")
            if len(paths) * ink.size > _MOST_PIXELS:
                limit = f"the limit of {_MOST_PIXELS:,} pixels in all"
                raise ValueError(f"the pictures are past {limit}; use --size")
            patterns.append(ink)
        return np.stack(patterns)

    def read_for(self, mem: memory.Memory, path: Path) -> io.Bitmap:
        """A picture in the memory's shape; a memory of flat patterns takes any with as many pixels."""
        ink, known = self._read(path)
        if ink.shape != mem.shape and (ink.size,) != mem.shape:
            own, held = ("{1}x{0}".format(*(1, *shape)[-2:]) for shape in (ink.shape, mem.shape))
            raise io.FileError(path, f"{own} pixels, but the memory holds {held}; --resize scales it")
        return io.Bitmap(ink.reshape(mem.shape), known.reshape(mem.shape))

    def as_json(self) -> dict[str, Any]:
        return {"files": self._readings, "summary": str(self)}

    def __str__(self) -> str:
        kinds = Counter((each["kind"], each["width"], each["height"], each["ink"]) for each in self._readings)
        parts = [
            f"{counted(count, kind)} of {width}x{height} with {ink} as ink"
            for (kind, width, height, ink), count in kinds.items()
        ]
        line = f"Read {listed(parts, _MOST_LISTED, None)}"
        if self._shape is not None:
            line += f", scaled to {self._shape[1]}x{self._shape[0]}"
        if omitted := [f"{part} of {each['file']}" for each in self._readings for part in each["left_out"]]:
            line += f"; left out {listed(omitted, _MOST_LISTED, None)}"
        return printable(line)


def store_by_trial(patterns: np.ndarray, names: list[str], key: Any) -> memory.Memory:
    """Pairwise weights, which make a circuit and tell inverses, if they recall well; or a dense memory."""
    dense = memory.store(patterns, "exponential", sharp=True, names=names)
    if dense.count > _PROJECTION_LOAD * dense.size:
        return dense
    pairwise = memory.store(patterns, "projection", names=names)
    count = min(_TRIAL_PROBES, max(_TRIAL_PIXELS // dense.size, 1))
    clean = patterns[np.arange(count) * len(patterns) // count]
    result = memory.recall(pairwise, memory.corrupt(key, clean, probability=_TRIAL_NOISE))
    recalled = (np.asarray(result.state) == clean).all(axis=(1, 2)).mean()
    return pairwise if recalled >= _TRIAL_PASS else dense


def report(mem: memory.Memory, result: memory.Recall, probe: np.ndarray, known: np.ndarray) -> dict[str, Any]:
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


def _resembles(probe: np.ndarray, picture: np.ndarray, stored: int) -> bool:
    """Whether the known pixels of a probe are a damaged copy of one picture among so many `stored`.

    They are if few differ beside the picture's ink and its background, or if the probe's ink, strewn at
    random, would hardly ever cover as much of any picture's: Fisher's exact test, with Bonferroni's bound.
    Counting equal pixels would not do, since a blank page has most of them in common with a line drawing.
    """
    size, ink, distance = picture.size, int(picture.sum()), int((probe != picture).sum())
    if 3 * distance <= min(ink, size - ink):
        return True
    chance = _p_value(size, ink, int(probe.sum()), int((probe & picture).sum()))
    return stored * chance <= min(_CHANCE, 1 / size)


def _p_value(size: int, ink: int, strewn: int, hits: int) -> float:
    """The chance that so much ink, strewn at random, has at least this many hits on a picture's."""
    from scipy import special  # scipy.stats takes as long to import as the rest of the command

    def log_choose(n: int, k: Any) -> Any:
        return -np.log(n + 1) - special.betaln(n - k + 1, k + 1)

    if ink in (0, size):  # every arrangement covers a plain picture alike, so toss a coin for each pixel
        return float(special.bdtr(abs(ink - strewn), size, 0.5))
    more = np.arange(hits, min(ink, strewn) + 1)
    ways = log_choose(ink, more) + log_choose(size - ink, strewn - more)
    return float(np.exp(ways - log_choose(size, strewn)).sum())
