"""File formats. Every reader raises `FileError`, which names the file, the line and the cause."""

import lazy_loader

# Each reader brings its libraries with it, so the names in __init__.pyi are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
