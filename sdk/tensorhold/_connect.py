"""The way into a cluster."""

import os
from typing import Literal

from ._client import Client
from ._errors import InvalidArgument
from ._paths import Path, absolute
from ._settings import Settings
from ._torch_arrival import arrival_of


def connect(
    address: str | None = None,
    *,
    name: str | None = None,
    timeout: float = 60,
    lease_ttl: float = 10,
    key_file: Path | None = None,
    shared_memory: bool = True,
    on_rollback: Literal["raise", "warn"] = "raise",
    tensors: Literal["numpy", "torch"] = "numpy",
    give_up_after: float | None = None,
) -> Client:
    """Connects to a cluster. Raises Unavailable if no member answers within `timeout`.

    Args:
        address: "host:port" of any member, or a comma list. Default: $TENSORHOLD_ADDR, then 127.0.0.1:7420.
        name: How `psctl` shows this client. Default: the program and its pid.
        timeout: Seconds for connecting, and for every call that gives none. `math.inf` is no limit.
        lease_ttl: Seconds after this process's death in which the owners free what it held.
        key_file: From `psctl keygen`. Default: $TENSORHOLD_KEY_FILE, or none. A wrong or missing key raises
            PermissionDenied at once.
        shared_memory: Whether to talk through it with owners on this host.
        on_rollback: After an owner's crash, one call raises RolledBack, or gives a RollbackWarning.
        tensors: What tensors arrive as, through this client and all its handles.
        give_up_after: Seconds without any answer from an owner after which calls to it raise Unavailable,
            whatever their timeouts. An owner that is only busy still answers. Default: never.
    """
    if on_rollback not in ("raise", "warn"):
        raise InvalidArgument(f'on_rollback must be "raise" or "warn", not {on_rollback!r}')
    arrival_of(tensors)  # refuses a wrong one before anything is opened
    if key_file is None:
        key_file = os.environ.get("TENSORHOLD_KEY_FILE") or None
    settings = Settings(
        address,
        name,
        timeout,
        lease_ttl,
        absolute(key_file, "key_file"),
        on_rollback == "warn",
        bool(shared_memory),
        give_up_after,
        tensors,
    )
    handle = settings.open()
    if not address:  # a copy must reach this cluster, whatever its environment says
        settings = settings._replace(address=",".join(address for _, address in handle.members()))
    return Client(settings, handle)
