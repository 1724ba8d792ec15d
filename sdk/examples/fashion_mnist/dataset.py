"""Zalando's Fashion-MNIST, from Debian's dataset-fashion-mnist or from $FASHION_MNIST_DIR."""

import gzip
import os
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
PIXELS = 28 * 28
CLASSES = 10

Bytes = NDArray[np.uint8]


def load(part: Literal["train", "t10k"]) -> tuple[Bytes, Bytes]:
    """The images, one to a row, and their labels."""
    images = _read(f"{part}-images-idx3-ubyte.gz", header_size=16)
    labels = _read(f"{part}-labels-idx1-ubyte.gz", header_size=8)
    return images.reshape(len(labels), PIXELS), labels


def _read(name: str, header_size: int) -> Bytes:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header_size)
