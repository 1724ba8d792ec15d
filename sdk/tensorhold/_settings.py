"""The settings of a connection, which outlast it in a pickle or a forked child."""

from typing import NamedTuple

from . import _core, _process


class Settings(NamedTuple):
    """What it takes to connect again."""

    address: str | None
    name: str | None
    timeout: float
    lease_ttl: float
    key_file: str | None = None
    warns: bool = False
    shared_memory: bool = True
    give_up_after: float | None = None
    tensors: str = "numpy"

    def open(self) -> _core.Client:
        _process.watch_exit()
        return _core.connect(*self[:-1])  # the binding always gives NumPy's arrays
