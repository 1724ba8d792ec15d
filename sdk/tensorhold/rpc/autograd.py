"""Backward passes through calls, as in torch.distributed.autograd.

with autograd.context() as context_id:
    loss = rpc.rpc_sync("worker1", torch.mul, args=(a, b)).sum()
    autograd.backward(context_id, [loss])
    gradients = autograd.get_gradients(context_id)
"""

from collections.abc import Sequence

import torch

from . import _backward, _contexts, _state
from ._errors import Conflict, InvalidArgument, NotFound

__all__ = ["backward", "context", "get_gradients", "is_available"]


class context:  # noqa: N801
    """Records the calls of its `with` block for `backward`, and gives the context's id.

    Every worker frees its share when the block ends, or when this process dies.
    """

    def __enter__(self) -> int:
        if (outer := _contexts.current.get()) is not None:
            raise Conflict(f"autograd contexts do not nest, and this code runs in the context {outer.id}")
        self._contexts: _contexts.Contexts = _state.current().contexts
        self._context = created = self._contexts.create()
        self._token = _contexts.current.set(created)
        return int(created.id)

    def __exit__(self, *exception: object) -> None:
        _contexts.current.reset(self._token)
        self._contexts.release(self._context.id)
        del self._context


def backward(context_id: int, roots: Sequence[torch.Tensor], retain_graph: bool = False) -> None:
    """Runs one backward pass from the scalars `roots`, on all workers that had a part in them.

    The gradients add up in the context, on the worker that has each leaf, and not in `.grad`.
    """
    if not isinstance(roots, list | tuple) or not all(isinstance(root, torch.Tensor) for root in roots):
        raise TypeError("roots must be a list of tensors, such as [loss]")
    found = _state.current().contexts.find(context_id)
    if not roots:
        raise InvalidArgument("roots is empty: give the loss")
    for index, root in enumerate(roots):
        if root.grad_fn is None:
            raise InvalidArgument(f"roots[{index}] was not computed from tensors that need gradients")
        if root.numel() != 1:
            raise InvalidArgument(f"roots[{index}] has the shape {tuple(root.shape)}, and must be one number")
    _backward.backward(found, roots, retain_graph)


def get_gradients(context_id: int) -> dict[torch.Tensor, torch.Tensor]:
    """The gradients of this worker's leaves in that context, by leaf."""
    return dict(_state.current().contexts.find(context_id).gradients)


def is_available() -> bool:
    return True


# Torch's private functions that programs use.


def _get_debug_info() -> dict[str, int]:
    live = list(_state.current().contexts.live.values())
    return {
        "num_autograd_contexts": len(live),
        "num_current_backward_passes": sum(len(each.passes) for each in live),
    }


def _retrieve_context(context_id: int) -> _contexts.Context:
    return _state.current().contexts.find(context_id)  # type: ignore[no-any-return]


def _current_context() -> _contexts.Context:
    if (found := _contexts.current.get()) is None:
        raise NotFound("this code runs in no autograd context")
    return found
