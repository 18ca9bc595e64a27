"""Saved networks: one safetensors file of named arrays, with the structure as JSON in its metadata."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from jaxneuro import _saveable
from jaxneuro._files import FileError, PathLike, blamed_on, check_network_name, replacing

VERSION = 1
_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_NO_TEMPLATE: Any = object()


def save(path: PathLike, network: Any) -> None:
    """Write any of jaxneuro's networks, or a pytree, to one safetensors file, replacing it atomically.

    A network that holds a function, or an amplifier, schedule or operator of your own, raises a
    `ValueError` that names it.
    """
    check_network_name(path)
    arrays: dict[str, np.ndarray] = {}
    description = _encode(network, arrays)
    for name, values in arrays.items():
        if values.dtype.name not in _DTYPES:
            raise ValueError(f"cannot save the {values.dtype} array at {name}: the format has no such type")
    metadata = {
        "format": "jaxneuro",
        "version": str(VERSION),
        "kind": description.get("kind", "pytree") if isinstance(description, dict) else "pytree",
        "structure": json.dumps(description),
    }
    content = safetensors.numpy.save(arrays, metadata | {"checksum": _checksum(metadata, arrays)})
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def load(path: PathLike, like: Any = None) -> Any:
    """Read what `save` wrote, exactly. No code from the file is run.

    Args:
        like: a pytree of the same structure and shapes. It is needed when the file holds types of your
            own, and supplies those types and any functions in them.

    A 64-bit JAX array comes back as a NumPy array while JAX is in 32-bit mode, so that nothing is rounded.
    A damaged, foreign or newer file raises `FileError`.
    """
    try:
        open(path, "rb").close()  # safetensors does not say why a file cannot be opened
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if metadata["checksum"] != _checksum(metadata, arrays):
            raise FileError(path, "the file is damaged: its checksum does not match")
        with blamed_on(path):
            description = json.loads(metadata["structure"])
            return _decode(description, arrays, _NO_TEMPLATE if like is None else like)
    except OSError as error:
        raise FileError(path, error.strerror or error) from None
    except safetensors.SafetensorError as error:
        raise FileError(path, f"damaged, or not a saved network ({error})") from None
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(path, f"the file is damaged: its description is incomplete ({error})") from None


def _check_version(path: PathLike, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "jaxneuro":
        raise FileError(path, "damaged, or a safetensors file that jaxneuro did not save")
    version = metadata["version"]
    if version.isdecimal() and int(version[:9]) > VERSION:
        cause = f"saved in the newer format version {version[:9]}; this jaxneuro reads {VERSION}"
        raise FileError(path, f"{cause}: upgrade it")
    if version != str(VERSION):
        raise FileError(path, f"the file is damaged: {version[:20]!r} is no format version")


def _checksum(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    names = sorted(arrays)
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    header = [metadata["version"], metadata["kind"], metadata["structure"], layout]
    digest = hashlib.sha256(json.dumps(header).encode())
    for name in names:
        values = arrays[name].reshape(-1)
        digest.update(values.astype(values.dtype.newbyteorder("<"), copy=False).view(np.uint8).data)
    return digest.hexdigest()


def _encode(node: Any, arrays: dict[str, np.ndarray], where: str = "root", owner: str | None = None) -> Any:
    """Describe `node` in JSON, and add its arrays to `arrays`.

    `owner` is the nearest enclosing object: "declared" by a model package, or the user's "own".
    """

    def part(name: object, child: Any, owner: str | None = owner) -> Any:
        return _encode(child, arrays, f"{where}.{name}", owner)

    def tensor(values: Any) -> str:
        name = where if where not in arrays else f"{where}#{len(arrays)}"
        arrays[name] = np.asarray(values, order="C")  # safetensors would scramble any other layout
        return name

    cls = type(node)
    if node is None or cls in (bool, int) or isinstance(node, str):
        return node
    if cls is float:
        return {"float": repr(node)}
    if isinstance(node, jax.Array):
        if jnp.issubdtype(node.dtype, jax.dtypes.prng_key):
            return {"key": tensor(jax.random.key_data(node)), "impl": str(jax.random.key_impl(node))}
        return {"jax": tensor(node)}
    if isinstance(node, np.ndarray | np.generic):
        return {"numpy" if isinstance(node, np.ndarray) else "scalar": tensor(node)}
    if cls in (list, tuple):
        return {cls.__name__: [part(index, child) for index, child in enumerate(node)]}
    if cls is dict:
        return {"dict": [[part("key", key, None), part(key, child)] for key, child in node.items()]}
    fields = _fields(node)
    if fields is not None and cls in _saveable.KINDS:
        parts = {name: part(name, child, "declared") for name, child in fields.items()}
        return {"kind": _saveable.KINDS[cls], "fields": parts}
    if owner == "own" and fields is None:
        return {"template": _name(node)}
    is_function = isinstance(node, jax.tree_util.Partial) and owner is None
    if owner == "declared" or fields is None or is_function:
        raise ValueError(
            f"cannot save {_name(node)!r} at {where}: a file holds numbers and jaxneuro's named parts, "
            "never code"
        )
    return {"own": cls.__name__, "fields": {name: part(name, child, "own") for name, child in fields.items()}}


def _decode(node: Any, arrays: Mapping[str, np.ndarray], like: Any, where: str = "root") -> Any:
    """Rebuild what `_encode` described. The user's own types, and their functions, come from `like`."""

    def parts(saved: dict[Any, Any], wanted: dict[Any, Any] | None) -> dict[Any, Any]:
        if wanted is None:
            wanted = dict.fromkeys(saved, _NO_TEMPLATE)
        elif saved.keys() != wanted.keys():
            raise ValueError(f"{where} has the parts {list(saved)} in the file, but {list(wanted)} in like=")
        return {name: _decode(saved[name], arrays, wanted[name], f"{where}.{name}") for name in saved}

    def check_type(cls: type) -> bool:
        if like is not _NO_TEMPLATE and type(like) is not cls:
            raise ValueError(f"{where} is a {cls.__name__} in the file, but a {type(like).__name__} in like=")
        return like is not _NO_TEMPLATE

    wanted: Any
    match node:
        case None | bool() | int() | str():
            return node
        case {"float": text}:
            return float(text)
        case {"key": name, "impl": impl}:
            return jax.random.wrap_key_data(jnp.asarray(arrays[name]), impl=impl)
        case {"jax": name} | {"numpy": name} | {"scalar": name}:
            values = arrays[name]
            if getattr(like, "shape", values.shape) != values.shape:
                raise ValueError(f"{where} has shape {values.shape} in the file, but {like.shape} in like=")
            if "jax" in node and jax.dtypes.canonicalize_dtype(values.dtype) == values.dtype:
                return jnp.asarray(values)
            return values[()] if "scalar" in node else values
        case {"list": items} | {"tuple": items}:
            sequence = list if "list" in node else tuple
            wanted = dict(enumerate(like)) if check_type(sequence) else None
            return sequence(parts(dict(enumerate(items)), wanted).values())
        case {"dict": pairs}:
            saved = {_decode(key, arrays, _NO_TEMPLATE): child for key, child in pairs}
            return parts(saved, like if check_type(dict) else None)
        case {"kind": kind, "fields": saved}:
            if (cls := _saveable.class_of(kind)) is None:
                raise ValueError(f"it holds a {kind!r}, which this version does not know; upgrade jaxneuro")
            names = _field_names(cls) or []
            later = {name: value for name, value in _defaults(cls).items() if name not in saved}
            if {*saved, *later} != set(names):
                raise ValueError(f"its {kind} has the fields {list(saved)}, not {names}; upgrade jaxneuro")
            wanted = {name: getattr(like, name) for name in saved} if check_type(cls) else None
            fields = later | parts(saved, wanted)
            return _build(cls, {name: fields[name] for name in names})
        case {"own": name} if like is _NO_TEMPLATE:
            raise ValueError(
                f"it holds a {name}, which is no type of jaxneuro's: pass like=, one of that type"
            )
        case {"own": _, "fields": saved}:
            wanted = _fields(like) or {}
            fields = parts(saved, wanted)
            if _field_names(type(like)) is None:
                return _one_level(like)[1].unflatten([fields[name] for name in wanted])
            return _build(type(like), {name: fields[name] for name in wanted})
        case {"template": _}:
            return like
    raise ValueError(f"{where} is of a sort that this version does not know; upgrade jaxneuro")


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _field_names(cls: Any) -> list[str] | None:
    if _is_named_tuple(cls):
        return list(cls._fields)
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else None


def _defaults(cls: Any) -> dict[str, Any]:
    """The values of fields that a file may lack, having been saved before they were added."""
    if _is_named_tuple(cls):
        return cls._field_defaults
    return {
        field.name: field.metadata.get("converter", lambda value: value)(field.default)
        for field in dataclasses.fields(cls)
        if field.default is not dataclasses.MISSING
    }


def _one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    return jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)


def _fields(node: Any) -> dict[str, Any] | None:
    """The named parts of a module, dataclass, named tuple or registered pytree node; None for a leaf."""
    if (names := _field_names(type(node))) is not None:
        return {name: getattr(node, name) for name in names}
    if jax.tree_util.all_leaves([node]):
        return None
    return {jax.tree_util.keystr(path, simple=True): child for path, child in _one_level(node)[0]}


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    if _is_named_tuple(cls):
        return cls._make(fields.values())
    # As pytree unflattening does: a converter would round, and a check would refuse a batch or a gradient.
    node = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(node, name, value)
    return node


def _name(node: Any) -> str:
    """What the user calls a function or an object, even one that a module of ours has wrapped."""
    if type(node).__module__.startswith("jaxneuro.") and hasattr(node, "function"):
        return _name(node.function)
    if isinstance(node, jax.tree_util.Partial):
        return _name(node.func)
    return getattr(node, "__qualname__", type(node).__qualname__)
