"""How a model package tells `io.save` and `io.load` about its types."""

import importlib
from collections.abc import Callable
from typing import TypeVar

PACKAGES = ("competitive", "dynamics", "feedforward", "hardware", "layered", "memory", "quadratic", "tsp")
"""The only modules that loading a file may import."""

CLASSES: dict[str, type] = {}
KINDS: dict[type, str] = {}

_Class = TypeVar("_Class", bound=type)


def saveable(kind: str) -> Callable[[_Class], _Class]:
    """Declare an `equinox.Module`, a dataclass or a `NamedTuple` under a name such as "dynamics.Network".

    The kind and the names of the fields are written to users' files, so neither may ever change, and a
    new field needs a default, which older files then get. Importing the public names of the package that the
    kind starts with must define the class. Modules and dataclasses are restored field by field, without their
    `__init__`, converters or checks.
    """
    if kind.partition(".")[0] not in PACKAGES:
        raise ValueError(f"a kind must start with one of {PACKAGES}, got {kind!r}")

    def declare(cls: _Class) -> _Class:
        if CLASSES.get(kind, cls).__qualname__ != cls.__qualname__:
            raise ValueError(f"{kind!r} already names {CLASSES[kind].__qualname__}")
        CLASSES[kind], KINDS[cls] = cls, kind
        return cls

    return declare


def class_of(kind: str) -> type | None:
    """The class that was declared under this name, for which its package may have to be imported."""
    package, _, likeliest = kind.partition(".")
    if package in PACKAGES:
        module = importlib.import_module(f"jaxneuro.{package}")
        for name in sorted(module.__all__, key=lambda name: name != likeliest):  # some packages are lazy
            if kind not in CLASSES:
                getattr(module, name)
    return CLASSES.get(kind)
