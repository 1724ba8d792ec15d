"""Paths that users give."""

import os

from ._errors import InvalidArgument

Path = str | os.PathLike[str]


def absolute(path: Path | None, what: str) -> str | None:
    """So that it names the same file in a process that has another working directory."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InvalidArgument(f"{what} must be a path, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))
