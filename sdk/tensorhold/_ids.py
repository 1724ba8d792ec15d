"""Ids for things that are named by strings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import InvalidArgument


def hash_ids(strings: Any) -> NDArray[np.int64]:
    """An int64 id for each string, the same on every machine and in every release: the XXH3 of its UTF-8.

    `strings` is a str, a list or nested lists of them, or an array or a column of them. The result has its
    shape. Bytes are hashed as they are.
    """
    given = np.asarray(strings, dtype=object)
    ids: NDArray[np.int64] = _core.hash_ids([_encoded(each) for each in given.flat])
    return ids.reshape(given.shape)


def _encoded(string: object) -> bytes:
    if isinstance(string, bytes):
        return bytes(string)
    if not isinstance(string, str):
        raise InvalidArgument(
            f"hash_ids() takes strings, in lists of equal length, and not this {type(string).__name__}"
        )
    try:
        return string.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"{string!r:.100} has no UTF-8, since it holds a lone surrogate") from None
