"""Errors as a torch RPC program expects them: a function's own exception, or else a RuntimeError."""

import traceback
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from .. import _errors as sdk
from ._names import find_loaded


class Timeout(sdk.Timeout, RuntimeError): ...


class Unavailable(sdk.Unavailable, RuntimeError): ...


class InvalidArgument(sdk.InvalidArgument, RuntimeError): ...


class NotFound(sdk.NotFound, RuntimeError): ...


class Conflict(sdk.Conflict, RuntimeError): ...


class Expired(sdk.Expired, RuntimeError): ...


class OwnerLost(sdk.OwnerLost, RuntimeError): ...


class RemoteError(sdk.RemoteError, RuntimeError): ...


class ResourceExhausted(sdk.ResourceExhausted, RuntimeError): ...


class PermissionDenied(sdk.PermissionDenied, RuntimeError): ...


class Closed(sdk.Closed, RuntimeError): ...


_TWINS: dict[type, type[sdk.Error]] = {
    twin.__bases__[0]: twin
    for twin in (
        *(Timeout, Unavailable, InvalidArgument, NotFound, Conflict, Expired, OwnerLost, RemoteError),
        *(ResourceExhausted, PermissionDenied, Closed),
    )
}
_PLAIN = (type(None), bool, float, str, bytes)


def twin_of(error: BaseException) -> BaseException:
    """For an error of the SDK, one that is also a RuntimeError."""
    cls = next((_TWINS[base] for base in type(error).__mro__ if base in _TWINS), None)
    if cls is None or isinstance(error, RuntimeError):
        return error
    twin = cls(str(error))
    vars(twin).update(vars(error))
    return twin


class Failure(NamedTuple):
    """An exception as plain data. It holds no frame, and each reader gets an exception of its own."""

    name: str
    text: str
    args: list[Any]
    fields: dict[str, Any]
    note: str

    @classmethod
    def of(cls, error: BaseException, worker: str | None = None) -> "Failure":
        """With the traceback, if it is to travel from `worker`."""
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        described = traceback.TracebackException(type(error), error, frames)
        if worker is None:
            note = "\n".join(map(str, getattr(error, "__notes__", ())))
        else:
            note = f"\nOn {worker}:\n{''.join(described.format()).rstrip()}"
        text = _sendable(str(described))
        args = list(error.args)
        if isinstance(error, OSError) and error.filename is not None:  # which its args leave out
            args = [error.errno, error.strerror, error.filename, None, error.filename2]
        return cls(
            f"{type(error).__module__}:{type(error).__qualname__}",
            text,
            args if all(map(_is_plain, args)) else [text],
            {key: value for key, value in vars(error).items() if _is_plain(value)},
            _sendable(note),
        )

    def exception(self) -> Exception:
        error = self._rebuilt()
        if error is None:
            error = RemoteError(f"{self.name}: {self.text}", outcome="ran")
            error.type, error.text, error.traceback = self.name, self.text, self.note
        if self.note:
            error.add_note(self.note)
        return error

    def throw(self) -> NoReturn:
        raise self.exception()

    def _rebuilt(self) -> Exception | None:
        """Of the same class, if that is loaded here. No constructor of a Python class runs for a peer."""
        with suppress(Exception):
            cls = find_loaded(self.name)
            if isinstance(cls, type) and issubclass(cls, Exception):
                builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
                for args in (self.args, [self.text]):
                    error: Exception = builtin.__new__(cls, *args)
                    builtin.__init__(error, *args)
                    vars(error).update(self.fields)
                    if str(error) == self.text:
                        return error
                return error if builtin is KeyError else None  # which only puts the text in quotes
        return None


def _sendable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is str:
        return _sendable(value) == value
    return type(value) in _PLAIN or (type(value) is int and value.bit_length() < 64)
