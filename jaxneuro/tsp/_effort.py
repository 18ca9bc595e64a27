"""How long a search runs by default, and how many tours it works on."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxneuro import restarts as driver
from jaxneuro._arrays import whole
from jaxneuro.tsp._windows import STOPS

BANK = 64
"""Windows that are settled at once: enough to fill a CPU's vectors, and few enough for its cache."""

# An island of `solve` settles many windows for each stop or, if that is less, fewer and a fixed number.
_MANY, _FEWER, _FIXED = 150, 15, 150_000
_ROUNDS_A_SECOND = 160  # a rough rate, used only to size the population for a time budget
_WINDOWS_A_MEMBER = 18  # for each stop; `benchmarks/tune_tsp_search.py --population` tries half and twice
_MOST_MEMBERS = 32  # of an island with one `BANK`
_UNLIMITED = 2**60


def kernel_windows(stops: Any) -> Any:
    """The default effort of `search`, which is meant for many small maps."""
    return jnp.clip(stops * (stops / 16), 2 * BANK, 20 * stops + 2 * BANK).astype(int)


class Effort(NamedTuple):
    """The size of a run of `solve`."""

    restarts: int
    chunk: int
    """The restarts of an island."""
    bank: int
    windows: int

    @property
    def islands(self) -> int:
        return -(-self.restarts // self.chunk)

    @classmethod
    def of(
        cls, stops: int, restarts: int | None, windows: int | None, seconds: float | None, chunk: int | None
    ) -> "Effort":
        """Fill in what is not given. By default, each island takes as many rounds on any machine."""
        bank = driver.chunk_size(STOPS**2, least=BANK)
        most_members = max(1, _MOST_MEMBERS * bank // BANK)
        if windows is not None:
            an_island = whole(windows, "windows", 0) / driver.lanes()
        elif seconds is not None:
            an_island = seconds * _ROUNDS_A_SECOND * bank
        else:
            an_island = min(_MANY * stops, _FIXED + _FEWER * stops) * bank / BANK

        if restarts is not None:
            restarts = whole(restarts, "restarts", 1)
        if chunk is not None:
            chunk = whole(chunk, "chunk", 1)
        elif restarts is not None:
            islands = max(2, -(-restarts // most_members))
            chunk = -(-restarts // islands)
        else:
            chunk = 1 << int(np.log2(np.clip(an_island / (_WINDOWS_A_MEMBER * stops), 1, most_members)))
        restarts = restarts or chunk * driver.lanes()

        if windows is None:
            windows = _UNLIMITED if seconds is not None else int(an_island) * -(-restarts // chunk)
        return cls(restarts, chunk, bank, windows)
