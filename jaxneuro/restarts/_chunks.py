"""How many restarts run together on a device."""

from typing import NamedTuple

from jaxneuro import _devices

# For each platform: the numbers that a chunk's states should hold, and the most restarts in a chunk.
# A CPU core wants them in its cache. An accelerator wants enough to hide the cost of launching a kernel.
_CPU = (2**16, 256)
_ACCELERATOR = (2**26, 8192)
_BYTES_A_NUMBER = 256  # of memory: single precision, with room for a step's temporaries and a second chunk


class Device(NamedTuple):
    """What the choice of a chunk needs to know about a device."""

    platform: str
    """"cpu", "gpu" or "tpu"."""
    memory: float
    """In bytes."""

    @classmethod
    def present(cls) -> "Device":
        """The kind that restarts run on here."""
        return cls(_devices.devices()[0].platform, _devices.memory())


def chunk_size(numbers: int, most: int | None = None, *, least: int = 1, device: Device | None = None) -> int:
    """The restarts to run together, if the working state of each holds so many `numbers`.

    Args:
        most: a limit, such as the restarts that are wanted at all.
        least: the restarts that a kernel needs to fill a CPU's vectors. It yields to memory and to `most`.
        device: by default, the one that is present.

    Examples:
        >>> from jaxneuro import restarts
        >>> [restarts.chunk_size(2000, device=restarts.Device(kind, 16e9)) for kind in ("cpu", "gpu")]
        [32, 8192]
    """
    device = device or Device.present()
    wanted, limit = _CPU if device.platform == "cpu" else _ACCELERATOR
    numbers = max(numbers, 1)
    size = min(max(wanted // numbers, least), limit, device.memory / (_BYTES_A_NUMBER * numbers))
    power_of_two = 1 << max(0, int(size).bit_length() - 1)
    return power_of_two if most is None else max(1, min(power_of_two, most))


def lanes() -> int:
    """How many chunks can run at once: one on each device, or on each core of a lone CPU device."""
    found = _devices.devices()
    return _devices.cores() if [d.platform for d in found] == ["cpu"] else len(found)


def device_name() -> str:
    """The kind of device that results come from; one seed gives one result on each kind."""
    return str(_devices.devices()[0].device_kind)
