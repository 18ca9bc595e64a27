"""The compiled kernels that commands keep between runs."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


@contextlib.contextmanager
def compilations() -> Iterator[None]:
    """Keep compiled kernels in the user's cache folder, unless JAX has been told where to keep them.

    JAX writes an entry in place and never replaces it, so one that a full disk or a killed process cut short
    would be compiled anew for ever. JAX's warning names the kernel, whose entries are then deleted in time
    for it to write a whole one.
    """
    import jax
    import platformdirs

    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if folder is None:
        with contextlib.suppress(OSError):
            own = platformdirs.user_cache_path("jaxneuro")
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", folder := str(own))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def heal(message: Any, *details: Any) -> None:
        if not folder or (trouble := re.match(_TROUBLE, str(message))) is None:
            return show(message, *details)
        with contextlib.suppress(OSError):
            for entry in Path(folder).glob(f"{glob.escape(trouble[2])}-*-cache"):
                entry.unlink(missing_ok=True)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _TROUBLE)
        warnings.showwarning = heal  # type: ignore[assignment]
        yield
