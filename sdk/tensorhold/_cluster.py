"""A cluster of real psd processes on this machine, for tests, demos and first steps."""

import threading
from collections.abc import Iterable
from typing import Self

from . import _core, _process
from ._paths import Path, absolute
from ._programs import program_path


class LocalOwner:
    """One psd process. It keeps its name and ports across restarts."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _core.LocalOwner) -> None:
        self._handle = handle

    @property
    def name(self) -> str:
        return self._handle.name()

    @property
    def address(self) -> str:
        return self._handle.address()

    @property
    def metrics_url(self) -> str:
        return self._handle.metrics_url()

    @property
    def pid(self) -> int | None:
        """None while it is not running, since 0 would make os.kill() signal the whole process group."""
        return self._handle.pid() or None

    def start(self) -> None:
        """Starts it again, and waits until it serves."""
        self._handle.start()

    def stop(self) -> int:
        """Sends SIGTERM and waits. Gives the exit status, or minus the signal."""
        return self._handle.stop()

    def kill(self) -> int:
        """Like `stop`, with SIGKILL."""
        return self._handle.kill()

    def __repr__(self) -> str:
        return f"<LocalOwner {self.name} at {self.address}>"


class LocalCluster:
    """From `local_cluster`. It runs until `stop`, or the end of a `with` block or of this process.

    Attributes:
        address: What `connect` takes.
        owners: ps-0, ps-1, ...
    """

    __slots__ = ("_adding", "_handle", "address", "owners")

    def __init__(self, handle: _core.LocalCluster, durable: bool = False) -> None:
        self._handle = handle
        self._adding = threading.Lock()
        self.address = handle.address()
        self.owners = [LocalOwner(owner) for owner in handle.owners()]
        _process.keep_running(self, self._save if durable else self._kill)

    def add_owner(self) -> LocalOwner:
        """Starts one more owner, and waits until it has joined. Its copies follow in the background.

        It is appended to `owners` and `address`, even if it does not come up.

        Raises:
            Conflict: The cluster was started without `copies`, so its members are fixed.
        """
        with self._adding:
            known = len(self._handle.owners())
            try:
                self._handle.add_owner()
            finally:
                self.owners += map(LocalOwner, self._handle.owners()[known:])
                self.address = self._handle.address()
            return self.owners[-1]

    def stop(self) -> None:
        """Stops every owner. Harmless to repeat.

        Raises:
            Unavailable: An owner with a data directory has ended without its last checkpoint.
        """
        self._handle.stop()
        _process.forget(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<LocalCluster at {self.address}>"

    def _save(self) -> None:
        for owner in self._handle.owners():
            owner.stop()
        self._handle.stop()

    def _kill(self) -> None:
        for owner in self._handle.owners():
            owner.kill()
        self._handle.stop()


def local_cluster(
    owners: int = 1,
    *,
    copies: int | None = None,
    data_dir: Path | None = None,
    args: Iterable[str] = (),
    timeout: float = 30,
) -> LocalCluster:
    """Starts `owners` psd processes on free loopback ports, and waits until they serve.

    Args:
        copies: Makes the cluster a replicated one, and waits until each partition has so many. It starts an
            `etcd` of its own from PATH. A cluster that starts again from a `data_dir` keeps the count it had.
        data_dir: Each owner keeps its checkpoints in the folder of its name there, and starts from them.
        args: More flags for every psd.
        timeout: Seconds for each start or stop. With a `data_dir` they get at least an hour.
    """
    return LocalCluster(
        _core.LocalCluster(
            owners, args, str(program_path("psd")), timeout, absolute(data_dir, "data_dir"), copies
        ),
        data_dir is not None,
    )
