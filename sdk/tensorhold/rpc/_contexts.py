"""The forward half of distributed autograd: contexts, and the nodes that stand for messages in their graphs.

Tensors that need gradients and travel in one message make a link. It has a Send node on the sender, whose
inputs they are, and a Receive node on the receiver, whose outputs they become. _backward.py is the other
half.
"""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from . import _state
from ._errors import InvalidArgument, NotFound, OwnerLost, Unavailable
from ._group import Peer
from ._policy import service

_RANK_SHIFT = 48  # as in torch, an id starts with its creator's rank
_CHECK_EVERY = 1.0  # seconds

current: ContextVar[Context | None] = ContextVar("tensorhold.rpc.context", default=None)

# An input of every Receive node, which makes its outputs need gradients.
ANCHOR = torch.empty(0, requires_grad=True)


class _Running(threading.local):
    backward_pass: Any = None


running = _Running()
_link_numbers = itertools.count(1)


class Send(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, link: int, *tensors: torch.Tensor) -> torch.Tensor:
        node.link, node.devices = link, [tensor.device for tensor in tensors]
        return torch.empty(())

    @staticmethod
    def backward(node: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grads = running.backward_pass.await_gradients(node.link)
        return None, *(
            grad if grad is None else grad.to(to) for grad, to in zip(grads, node.devices, strict=True)
        )


class Receive(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, _: torch.Tensor, source: tuple[int, Peer, int], tensors: list[torch.Tensor]
    ) -> Any:
        node.context_id, node.sender, node.link = source
        node.set_materialize_grads(False)
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(node: Any, *grads: torch.Tensor | None) -> tuple[None, None, None]:
        if running.backward_pass is None:
            raise InvalidArgument(
                f"this graph goes on to the worker {node.sender.info.name}: call rpc.autograd.backward() "
                "inside the context, or detach() what arrived"
            )
        running.backward_pass.send_gradients(node.sender, node.link, grads)
        return None, None, None


class Context:
    """One worker's share of a forward pass and its gradients."""

    def __init__(self, context_id: int) -> None:
        self.id = context_id
        self.sends: dict[int, torch.Tensor] = {}  # the Send nodes' outputs, by link
        self._receives: list[Any] = []  # the Receive nodes
        self.callees: set[Peer] = set()
        self.gradients: dict[torch.Tensor, torch.Tensor] = {}
        self.passes: dict[int, Any] = {}
        self.lock = threading.Lock()  # for adding to the gradients
        self.next_check = time.monotonic() + _CHECK_EVERY

    def link_sent(self, tensors: list[torch.Tensor]) -> int | None:
        """Gives the number of the link, if any of the tensors needs a gradient."""
        wanting = [tensor for tensor in tensors if tensor.requires_grad]
        if not wanting or torch.is_inference_mode_enabled():
            return None
        link = next(_link_numbers)
        with torch.enable_grad():
            self.sends[link] = Send.apply(link, *wanting)
        return link

    def link_received(
        self, sender: Peer, link: int | None, tensors: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        """The same tensors, with a Receive node behind those that need gradients."""
        if link is None:
            return tensors
        wanting = [tensor for tensor in tensors if tensor.requires_grad]
        with torch.enable_grad():
            outputs = Receive.apply(ANCHOR, (self.id, sender, link), wanting)
        self._receives.append(outputs[0].grad_fn)
        linked = iter(outputs)
        return [next(linked) if tensor.requires_grad else tensor for tensor in tensors]

    # Torch's private methods, for programs that look into a context.

    def _context_id(self) -> int:
        return self.id

    def _known_worker_ids(self) -> set[int]:
        return {peer.info.id for peer in self.callees}

    def _send_functions(self) -> dict[int, Any]:
        return {link: output.grad_fn for link, output in self.sends.items()}

    def _recv_functions(self) -> dict[int, Any]:
        return dict(enumerate(self._receives))


class Visit(NamedTuple):
    """One call in a context. If it is made under no_grad(), no gradient passes through it either way."""

    context: Context
    is_recorded: bool

    def leave(self, callee: Peer, tensors: list[torch.Tensor]) -> int | None:
        self.context.callees.add(callee)
        return self.context.link_sent(tensors) if self.is_recorded else None

    def come_back(self, callee: Peer, link: int | None, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        if self.is_recorded:
            return self.context.link_received(callee, link, tensors)
        return [each if isinstance(each, torch.nn.Parameter) else each.detach() for each in tensors]


class Contexts:
    """The contexts that a worker takes part in. Thread-safe."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._ids = itertools.count(rank << _RANK_SHIFT | secrets.randbits(_RANK_SHIFT - 1))
        self.live: dict[int, Context] = {}

        # A pass keeps a thread while it waits, so it must take none from the calls that bring its gradients.
        self.threads = ThreadPoolExecutor(max_workers=1 << 16, thread_name_prefix="tensorhold-backward")

    def create(self) -> Context:
        return self.join(next(self._ids))

    def join(self, context_id: int) -> Context:
        return self.live.get(context_id) or self.live.setdefault(context_id, Context(context_id))

    def find(self, context_id: int) -> Context:
        if not isinstance(context_id, int):
            raise TypeError(f"a context is given by its id, an int, and not by {context_id!r}")
        try:
            return self.live[context_id]
        except KeyError:
            raise NotFound(
                f"this worker has no autograd context {context_id}: its `with` block has ended, its creator "
                "has died, or none of its calls came here"
            ) from None

    def release(self, context_id: int) -> None:
        """Here, and on every worker that this one has called in it."""
        context = self.live.pop(context_id, None)
        if context is None:
            return
        for backward_pass in list(context.passes.values()):
            backward_pass.abort("its context has ended")
        agent = _state.agent
        for peer in list(context.callees) if agent is not None else ():
            if peer.info.id not in (self._rank, context_id >> _RANK_SHIFT):
                agent.tell(peer, _release, context_id)  # type: ignore[union-attr]

    def check_creators(self) -> None:
        """Releases what a creator has not, because it died or because a late call made the context anew."""
        agent, now = _state.current(), time.monotonic()
        due: dict[int, list[int]] = defaultdict(list)
        for context in list(self.live.values()):
            if now >= context.next_check and context.id >> _RANK_SHIFT != self._rank:
                context.next_check = now + _CHECK_EVERY
                due[context.id >> _RANK_SHIFT].append(context.id)
        for rank, ids in due.items():
            asked = agent.tell(agent.group.peer(rank), _ended_among, ids)
            asked.add_done_callback(lambda answer, ids=ids: self._release_ended(ids, answer))

    def _release_ended(self, ids: list[int], answer: Any) -> None:
        try:
            ids = answer.wait()
        except RuntimeError as error:
            if not isinstance(error, OwnerLost | Unavailable):  # the creator is only slow
                return
        for context_id in ids:
            self.release(context_id)


@service
def _release(context_id: int) -> None:
    _state.current().contexts.release(context_id)


@service
def _ended_among(ids: list[int]) -> list[int]:
    live = _state.current().contexts.live
    return [context_id for context_id in ids if context_id not in live]
