"""An optimizer for parameters on several workers."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from . import _state
from ._errors import InvalidArgument
from ._futures import wait_all
from ._group import Peer
from ._policy import service
from ._rref import RRef

# Optimizers read `.grad`, and those of several trainers may share parameters.
_stepping = threading.Lock()


class DistributedOptimizer:
    """Runs an `optimizer_class(parameters, *args, **kwargs)` on each worker that owns some of `params_rref`.

    Steps on one worker run one at a time. They do not wait for other trainers' forward or backward passes.
    """

    def __init__(
        self, optimizer_class: type, params_rref: Iterable[RRef[Any]], *args: Any, **kwargs: Any
    ) -> None:
        by_owner: dict[Peer, list[RRef[Any]]] = defaultdict(list)
        for rref in params_rref:
            if not isinstance(rref, RRef):
                raise InvalidArgument(
                    f"it takes RRefs, and got a {type(rref).__name__}: write RRef(parameter)"
                )
            by_owner[rref._owner].append(rref)
        agent = _state.current()
        self.remote_optimizers: list[RRef[Any]] = wait_all(
            agent.tell(owner, _make, optimizer_class, rrefs, args, kwargs)
            for owner, rrefs in by_owner.items()
        )

    def step(self, context_id: int) -> None:
        """Steps every parameter that has a gradient in that context, and waits for all workers."""
        agent = _state.current()
        agent.contexts.find(context_id)
        steps = [agent.tell(rref._owner, _step, rref, context_id) for rref in self.remote_optimizers]
        torch.futures.collect_all(steps).wait()  # also after a failure, since the context must outlast them


@service
def _make(optimizer_class: Any, rrefs: list[RRef[Any]], args: Any, kwargs: Any) -> RRef[Any]:
    return RRef(optimizer_class([rref.local_value() for rref in rrefs], *args, **kwargs))


@service
def _step(rref: RRef[Any], context_id: int) -> None:
    context = _state.current().contexts.live.get(context_id)
    if context is None:  # the forward pass did not come here
        return
    optimizer = rref.local_value()
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    with _stepping:
        earlier = [parameter.grad for parameter in parameters]
        try:
            for parameter in parameters:
                parameter.grad = context.gradients.get(parameter)
            optimizer.step()
        finally:
            for parameter, grad in zip(parameters, earlier, strict=True):
                parameter.grad = grad
