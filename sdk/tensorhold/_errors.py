"""The errors, sorted by what the caller does next."""

import threading
from collections.abc import Mapping

from . import _process


class Error(Exception):
    """The base of Tensorhold's errors.

    Attributes:
        owner: The owner that was involved, or None.
        outcome: What became of the request: "not_run", "ran", "unknown", or "partial" when owners differ.
        outcomes: The outcome by owner, when the request went to several.
    """

    def __init__(
        self,
        message: str = "",
        *,
        owner: str | None = None,
        outcome: str = "not_run",
        outcomes: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.owner = owner
        self.outcome = outcome
        self.outcomes = dict(outcomes or {})


class Timeout(Error, TimeoutError):
    """The deadline passed while the owner was there."""


class Unavailable(Error, ConnectionError):
    """The deadline passed while the owner could not be reached."""


class InvalidArgument(Error, ValueError):
    """The request is wrong as it stands."""


class NotFound(Error):
    """There is no such member, function, method or name."""


class Conflict(Error):
    """The request contradicts what exists."""


class Stale(Error):
    """The round closed without this push."""


class Expired(Error):
    """The lease or ticket ended, or the object was freed."""


class OwnerLost(Error):
    """The owner restarted, and the reference or request died with it."""


class RolledBack(Error):
    """The cluster has gone back to an earlier state. Raised once for each owner that has lost changes."""


class RemoteError(Error):
    """The function threw.

    Attributes:
        type: The name of the exception's class.
        text: Its message.
        traceback: Where it came from on the owner.
    """

    type = ""
    text = ""
    traceback = ""


class ResourceExhausted(Error):
    """A limit was reached."""


class PermissionDenied(Error):
    """The caller may not do this."""


class Closed(Error):
    """It was used after its close or release, or in a process that only inherited it."""


class RollbackWarning(RuntimeWarning):
    """What `on_rollback="warn"` gives in place of RolledBack."""


class PastLimitError(ResourceExhausted, InvalidArgument):
    """An argument that no owner could take, such as a name that is too long. It is caught as either."""


_BY_CODE = {error.__name__: error for error in Error.__subclasses__()}

# Tracebacks and pickles then name them as users do.
for _error in (Error, RollbackWarning, *_BY_CODE.values()):
    _error.__module__ = "tensorhold"

_BY_CODE["PastLimit"] = PastLimitError


def from_native(
    code: str, message: str, owner: str, outcome: str, outcomes: dict[str, str], thrown: tuple[str, str, str]
) -> BaseException:
    """The exception for an error of the C++ client."""
    if code == "Closed" and _process.state.exiting and threading.current_thread().daemon:
        return SystemExit()  # we closed the client under this thread, which should end without a traceback
    error = _BY_CODE[code](message, owner=owner or None, outcome=outcome, outcomes=outcomes)
    if isinstance(error, RemoteError):
        error.type, error.text, error.traceback = thrown
        if error.traceback:
            error.add_note(f"\nOn {owner or 'the owner'}:\n{error.traceback.rstrip()}")
    return error
