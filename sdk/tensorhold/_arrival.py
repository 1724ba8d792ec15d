"""The form in which results reach the program. See also _torch_arrival.py."""

from typing import Any

from . import _core
from ._future import Future
from ._request import RequestFuture


class Arrival:
    """Gives results as the binding makes them, with NumPy's arrays. An `out` is always given as it is."""

    def now(self, result: Any, out: object = None) -> Any:
        return result

    def later(self, operation: _core.Operation, out: object = None) -> Future[Any]:
        return RequestFuture(operation)


NUMPY = Arrival()
