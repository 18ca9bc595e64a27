"""Fashion-MNIST: Debian's package dataset-fashion-mnist, or its four files in the folder $FASHION_MNIST."""

import gzip
import os
from pathlib import Path
from typing import Literal

import numpy as np

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def fashion_mnist(part: Literal["train", "t10k"] = "train") -> tuple[np.ndarray, np.ndarray]:
    """The images, as rows of 784 bytes, and their labels: 60,000 to train on, or 10,000 to test."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)

    return read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784), read(f"{part}-labels-idx1-ubyte.gz", 8)
