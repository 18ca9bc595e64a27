"""How a model package tells `io.save` and `io.load` about its types."""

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
    new field needs a default, which older files then get. Importing the package that the kind starts with
    must define the class. Modules and dataclasses are restored field by field, without their `__init__`,
    converters or checks.
    """
    if kind.partition(".")[0] not in PACKAGES:
        raise ValueError(f"a kind must start with one of {PACKAGES}, got {kind!r}")

    def declare(cls: _Class) -> _Class:
        if CLASSES.get(kind, cls).__qualname__ != cls.__qualname__:
            raise ValueError(f"{kind!r} already names {CLASSES[kind].__qualname__}")
        CLASSES[kind], KINDS[cls] = cls, kind
        return cls

    return declare
