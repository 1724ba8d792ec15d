"""An owner inside this process."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

from . import _core, _process, _served
from ._client import Client
from ._errors import InvalidArgument
from ._hosting import Upkeep, size_of
from ._observe import await_events
from ._paths import Path, absolute
from ._rref import RRef
from ._settings import Settings
from ._torch_arrival import arrival_of

_log = logging.getLogger("tensorhold.owner")
_JOURNAL_MODES = ("write", "sync", "off")
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


class _Default(int):
    """Tells a default from the same number given by the caller."""


_CHECKPOINT_EVERY, _KEEP_CHECKPOINTS = _Default(300), _Default(3)


class Server:
    """The owner from `serve`. It runs until `close`, or the end of a `with` block or of this process.

    Attributes:
        name: Its name in the cluster.
        address: "host:port", with the port that was bound.
        metrics_url: "http://host:port/metrics", or None.
        client: Its own client, through which its functions reach the cluster.
    """

    __slots__ = ("_handle", "_upkeep", "address", "client", "metrics_url", "name")

    def __init__(self, handle: _core.Server, settings: Settings) -> None:
        self._handle = handle
        self.name = handle.name()
        self.address = handle.address()
        self.metrics_url = handle.metrics_url() or None
        self.client = Client(settings, handle.client())
        self._upkeep = Upkeep(handle)
        _process.keep_running(self, lambda: self.close(timeout=_process.EXIT_GRACE))

    def host(self, obj: object) -> RRef:
        """A reference, held by `client`, to an object that exists in this process. Nothing is copied.

        Holders can call its public methods. If it is a value, such as a list or a tensor, they fetch a copy
        of its present contents instead.
        """
        arrival = self.client._arrival
        return RRef(self._handle.host(obj, _served.class_for(obj, arrival), size_of(obj)), arrival)

    def close(self, *, timeout: float = 5) -> None:
        """Refuses new requests, gives started ones up to `timeout`, and stops. Harmless to repeat.

        With a `data_dir` it takes a last checkpoint, and raises, once it has stopped, if that failed.
        """
        self._upkeep.stop()
        self._handle.close(timeout)
        _process.forget(self)
        await_events(_process.EXIT_GRACE)

    def reload_keys(self) -> None:
        """Reads `authorized_keys` again, as psd does at SIGHUP."""
        self._handle.reload_keys()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server {self.name} at {self.address}>"


def serve(
    name: str = "ps-0",
    *,
    listen: str = "127.0.0.1:0",
    members: str | Mapping[str, str] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    metrics_listen: str | None = None,
    threads: int | None = None,
    leak_after: float = 600,
    lease_ttl: float = 10,
    plugins: Iterable[str | os.PathLike[str]] = (),
    insecure: bool = False,
    devices: str | Iterable[object] = (),
    max_device_memory: int | str | None = None,
    data_dir: Path | None = None,
    journal: Literal["write", "sync", "off"] = "write",
    checkpoint_every: float | None = _CHECKPOINT_EVERY,
    keep_checkpoints: int = _KEEP_CHECKPOINTS,
    max_memory: int | str | None = None,
    key_file: Path | None = None,
    authorized_keys: Path | None = None,
    shared_memory: bool = True,
    tensors: Literal["numpy", "torch"] = "numpy",
    timeout: float = 60,
    give_up_after: float | None = None,
) -> Server:
    """Starts an owner inside this process: all that psd is, with Python functions and classes too.

    Functions run on a pool of threads, several at once, and may block or return a Future. Calls on one
    hosted object run one at a time. A reference arrives as an RRef, or as its value where the parameter's
    annotation can neither be nor hold an RRef. It logs to the "tensorhold.owner" logger.

    Args:
        name: Its name in the cluster.
        listen: "host:port"; port 0 takes a free one.
        members: The whole cluster, as {name: address} or "ps-0=HOST:PORT,ps-1=HOST:PORT". Default: itself.
        functions: What clients may call, by name, beside the built-in functions. A class is called through
            `remote()`, which gives a reference to the instance.
        metrics_listen: "host:port" for /metrics. Default: none.
        threads: Workers for C++ functions and large kernels. Default: one per core.
        leak_after: Seconds without use after which a reference is a leak suspect.
        lease_ttl: Seconds, for this owner's own leases on its peers.
        plugins: Shared libraries with more functions.
        insecure: Allows `listen` beyond loopback without keys. Anyone who reaches it can then do anything.
        devices: The GPUs that it may keep objects on, as a list or "cuda:0,cuda:1". Functions get the tensors
            of such objects as DeviceArrays.
        max_device_memory: Bytes, or a size such as "16GiB", for all of Tensorhold's tensors in this process
            on each of them. Default: no limit.
        data_dir: Where its journal and its checkpoints go. Default: everything is in memory.
        journal: With a `data_dir`: "write" loses nothing if this process is killed, "sync" nothing at a power
            cut either, and "off" all since the last checkpoint.
        checkpoint_every: Seconds from the end of one checkpoint to the next, or None for never.
        keep_checkpoints: How many to keep, beside the tagged ones.
        max_memory: Bytes, or a size, for its objects, requests and replies. Default: 90% of what there is.
        key_file: The owner.key from `psctl keygen`.
        authorized_keys: The list of keys that it lets in.
        shared_memory: Whether to talk through it with processes on this host.
        tensors: What tensors arrive as, in its functions and through its client.
        timeout: Seconds for every call through its client that gives none.
        give_up_after: For its client, as in `connect`.
    """
    arrival = arrival_of(tensors)
    if functions is None:
        functions = {}
    if not isinstance(functions, Mapping):
        raise InvalidArgument(
            f"functions must be a dict from names to functions or classes, not {functions!r}"
        )
    is_periodic = checkpoint_every is not _CHECKPOINT_EVERY and checkpoint_every not in (None, math.inf)
    if data_dir is None and (is_periodic or keep_checkpoints is not _KEEP_CHECKPOINTS):
        raise InvalidArgument(
            "checkpoint_every and keep_checkpoints need a data_dir; without one nothing is saved"
        )
    if journal not in _JOURNAL_MODES:
        raise InvalidArgument(f"journal must be 'write', 'sync' or 'off', not {journal!r}")
    if isinstance(members, Mapping):
        members = ",".join(f"{member}={address}" for member, address in members.items())
    if isinstance(plugins, Iterable) and not isinstance(plugins, str):
        plugins = [os.fspath(path) if isinstance(path, os.PathLike) else path for path in plugins]
    if isinstance(devices, str):
        devices = devices.replace(",", " ").split()
    listed = devices if isinstance(devices, Iterable) else [devices]  # a torch.device
    key_file = absolute(key_file, "key_file")
    settings = {
        "name": name,
        "listen": listen,
        "members": members,
        "metrics_listen": metrics_listen,
        "threads": threads or 0,
        "leak_after": leak_after,
        "lease_ttl": lease_ttl,
        "plugins": plugins,
        "insecure": insecure,
        "devices": [str(device) for device in listed],
        "max_device_memory": max_device_memory,
        "data_dir": absolute(data_dir, "data_dir"),
        "journal": _JOURNAL_MODES.index(journal),
        "checkpoint_every": checkpoint_every,
        "keep_checkpoints": keep_checkpoints,
        "max_memory": max_memory,
        "key_file": key_file,
        "timeout": timeout,
        "give_up_after": give_up_after,
        "shared_memory": bool(shared_memory),
        "authorized_keys": absolute(authorized_keys, "authorized_keys"),
    }
    boxed = {key: _served.box(key, target, arrival) for key, target in functions.items()}
    classes = {
        _served.hosted_class(target, arrival): None
        for target in functions.values()
        if isinstance(target, type)
    }
    _process.watch_exit()
    handle = _core.serve(settings, boxed, list(classes), _forward_log)
    own = Settings(
        handle.address(), None, timeout, lease_ttl, key_file, give_up_after=give_up_after, tensors=tensors
    )
    return Server(handle, own)


def _forward_log(level: int, line: str) -> None:
    _log.log(_LEVELS[level], "%s", line)
