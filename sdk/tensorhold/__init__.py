"""Tensorhold, a cluster parameter server with crash-safe remote references.

    import tensorhold as ps

    with ps.local_cluster(owners=2) as cluster, ps.connect(cluster.address) as client:
        model = client.parameters("mlp", {"w": w0, "b": b0}, optimizer=ps.Adam(lr=1e-3))
        weights = model.pull()
        model.push({"w": grad_w, "b": grad_b})

Every call that waits takes `timeout=` in seconds and releases the GIL.
"""

from . import _arrays, _core, _devices, _errors, _optimizers, _process
from ._batches import Changes, RowStates
from ._client import Client, HeldAtClose, ObjectInfo
from ._cluster import LocalCluster, LocalOwner, local_cluster
from ._connect import connect
from ._consistency import Async, Bounded, Sync
from ._devices import DeviceArray, device_count
from ._errors import (
    Closed,
    Conflict,
    Error,
    Expired,
    InvalidArgument,
    NotFound,
    OwnerLost,
    PermissionDenied,
    RemoteError,
    ResourceExhausted,
    RollbackWarning,
    RolledBack,
    Stale,
    Timeout,
    Unavailable,
)
from ._future import Future, wait_all
from ._ids import hash_ids
from ._initializers import Constant, Normal, Uniform, Zeros
from ._membership import Member, PartitionInfo
from ._mirror import Mirror, Synced
from ._observe import Event, Observer, Profile, observe, profile
from ._optimizers import *  # noqa: F403
from ._parameters import ParameterSet, Standing
from ._pieces import Piece
from ._rref import RRef
from ._server import Server, serve
from ._snapshot import Snapshot
from ._table import Table
from ._versions import Versions

__version__ = _core.VERSION

__all__ = [
    "Async",
    "Bounded",
    "Changes",
    "Client",
    "Closed",
    "Conflict",
    "Constant",
    "DeviceArray",
    "Error",
    "Event",
    "Expired",
    "Future",
    "HeldAtClose",
    "InvalidArgument",
    "LocalCluster",
    "LocalOwner",
    "Member",
    "Mirror",
    "Normal",
    "NotFound",
    "ObjectInfo",
    "Observer",
    "OwnerLost",
    "ParameterSet",
    "PartitionInfo",
    "PermissionDenied",
    "Piece",
    "Profile",
    "RRef",
    "RemoteError",
    "ResourceExhausted",
    "RollbackWarning",
    "RolledBack",
    "RowStates",
    "Server",
    "Snapshot",
    "Stale",
    "Standing",
    "Sync",
    "Synced",
    "Table",
    "Timeout",
    "Unavailable",
    "Uniform",
    "Versions",
    "Zeros",
    "connect",
    "device_count",
    "hash_ids",
    "local_cluster",
    "observe",
    "profile",
    "serve",
    "wait_all",
]
__all__ += _optimizers.__all__

_core.attach(
    _errors.from_native,
    RRef,
    DeviceArray,
    _arrays.expose,
    _devices.current_stream,
    _process.start_thread,
    _process.call_context,
    RollbackWarning,
)
