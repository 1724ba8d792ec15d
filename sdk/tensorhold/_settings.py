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
    owners: tuple[str, ...] = ()  # of a replicated cluster, as last known, since those at `address` may go

    def open(self) -> _core.Client:
        _process.watch_exit()
        address = ",".join([self.address or "", *self.owners]) if self.owners else self.address
        return _core.connect(address, *self[1:-2])  # the binding always gives NumPy's arrays
