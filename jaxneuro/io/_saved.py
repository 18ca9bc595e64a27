"""Saved networks: one safetensors file, with its structure in the metadata."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxneuro._files import FileError, PathLike, blamed_on, check_network_name, replacing
from jaxneuro.io._structure import decode, encode, kind_of

VERSION = 1
_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def _checksum(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    names = sorted(arrays)
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    header = [metadata["version"], metadata["kind"], metadata["structure"], layout]
    digest = hashlib.sha256(json.dumps(header).encode())
    for name in names:
        values = arrays[name].reshape(-1)
        digest.update(values.astype(values.dtype.newbyteorder("<"), copy=False).view(np.uint8).data)
    return digest.hexdigest()


def save(path: PathLike, network: Any) -> None:
    """Write any of jaxneuro's networks, or a pytree, to one safetensors file, replacing it atomically.

    A network that holds a function, or an amplifier, schedule or operator of your own, raises a
    `ValueError` that names it.
    """
    check_network_name(path)
    arrays: dict[str, np.ndarray] = {}
    description = encode(network, arrays)
    for name, values in arrays.items():
        if values.dtype.name not in _DTYPES:
            raise ValueError(f"cannot save the {values.dtype} array at {name}: the format has no such type")
    metadata = {
        "format": "jaxneuro",
        "version": str(VERSION),
        "kind": kind_of(description),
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
            return decode(json.loads(metadata["structure"]), arrays, like)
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
    if version != str(VERSION):
        if version.isdecimal() and int(version[:9]) > VERSION:
            cause = (
                f"saved in the newer format version {version[:9]}; this jaxneuro reads {VERSION}: upgrade it"
            )
            raise FileError(path, cause)
        raise FileError(path, f"the file is damaged: {version[:20]!r} is no format version")
