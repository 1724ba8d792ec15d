"""The backward half of distributed autograd. See _contexts.py for links.

Note [One pass]
The worker that starts a pass first finds the links that lead to its roots: each worker walks its own graph,
and names the links that it meets. So a result that was never used holds up nothing.

Then every worker runs torch's engine once, from all its Send nodes, so that each node runs once. A Send node
waits for its gradients, which the peer's Receive node sends. To rule out a deadlock, the engine uses one
thread, and runs a Send node only when nothing else is ready, the newest first. A worker then waits only for a
Receive node that is newer than its Send node, and that node waits only for still newer Send nodes.
"""

from __future__ import annotations

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.futures import Future

from . import _state
from ._contexts import ANCHOR, Context, Receive, Send, running
from ._errors import Failure, InvalidArgument, RemoteError
from ._futures import fail
from ._gradients import Collector
from ._group import Peer
from ._policy import service
from .functions import async_execution

# The engine runs the ready node with the highest number. A Send node gets its link's number, and every other
# node a number above this one.
_ABOVE_LINKS = 1 << 56

_Links = dict[int, list[int]]  # by the sender's rank


class Pass:
    """One worker's share of one backward pass."""

    def __init__(self, context: Context, pass_id: int) -> None:
        self.context, self.id = context, pass_id
        self._roots: list[torch.Tensor] = []
        self._nodes: set[Any] = set()
        self._collector = Collector(context)
        self._arrived: dict[int, Sequence[torch.Tensor | None]] = {}
        self._problem: str | None = None
        self._unfinished = 0  # of the calls that it follows
        self._changed = threading.Condition()
        context.passes[pass_id] = self

    def add_roots(self, roots: Iterable[torch.Tensor]) -> _Links:
        """Walks the graph behind them, and gives the links that it has not met before."""
        links: _Links = defaultdict(list)
        unwalked = []
        for root in roots:
            self._roots.append(root)
            unwalked.append(root.grad_fn)
        while unwalked:
            node = unwalked.pop()
            if node is None or node in self._nodes:
                continue
            self._nodes.add(node)
            if isinstance(node, torch._C._functions.AccumulateGrad):
                self._collector.watch(node)
                continue
            function = getattr(node, "_forward_cls", None)
            node._set_sequence_nr(node.link if function is Send else node._sequence_nr() | _ABOVE_LINKS)
            if function is not Receive:
                unwalked += [behind for behind, _ in node.next_functions]
            elif node.context_id == self.context.id:
                links[node.sender.info.id].append(node.link)
            else:
                raise InvalidArgument(
                    f"the graph has a tensor that came from {node.sender.info.name} in another autograd "
                    "context: detach() what you keep from one context to the next"
                )
        return dict(links)

    def run(self, retain_graph: bool) -> None:
        outer, running.backward_pass = running.backward_pass, self
        try:
            with torch.autograd.set_multithreading_enabled(False), self._collector as leaves:
                torch.autograd.backward(self._roots, retain_graph=retain_graph, inputs=[ANCHOR, *leaves])
        finally:
            running.backward_pass = outer
            self.close()

    def close(self) -> None:
        self.context.passes.pop(self.id, None)
        self._roots, self._nodes = [], set()

    def abort(self, problem: str) -> None:
        with self._changed:
            self._problem = self._problem or problem
            self._changed.notify_all()

    def follow(self, worker: Peer, call: Future) -> None:
        """The pass fails if that call does."""

        def finish(done: Future) -> None:
            try:
                done.wait()
            except Exception as error:
                self.abort(
                    "\n".join([f"it failed on {worker.info.name}: {error}", *getattr(error, "__notes__", ())])
                )
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()

        with self._changed:
            self._unfinished += 1
        call.add_done_callback(finish)

    def send_gradients(self, sender: Peer, link: int, grads: Sequence[torch.Tensor | None]) -> None:
        sent = _state.current().tell(sender, _take_gradients, self.context.id, self.id, link, list(grads))
        self.follow(sender, sent)

    def take_gradients(self, link: int, grads: Sequence[torch.Tensor | None]) -> None:
        with self._changed:
            self._arrived[link] = grads
            self._changed.notify_all()

    def await_gradients(self, link: int) -> Sequence[torch.Tensor | None]:
        with self._changed:
            self._changed.wait_for(lambda: link in self._arrived or self._problem)
            self._require_no_problem()
            return self._arrived.pop(link)

    def await_followed(self) -> None:
        """Raises as soon as one has failed."""
        with self._changed:
            self._changed.wait_for(lambda: self._unfinished == 0 or self._problem)
            self._require_no_problem()

    def _require_no_problem(self) -> None:
        if self._problem:
            raise RemoteError(f"the backward pass cannot go on: {self._problem}", outcome="unknown")


def backward(context: Context, roots: Sequence[torch.Tensor], retain_graph: bool) -> None:
    """See Note [One pass]."""
    agent = _state.current()
    own = Pass(context, secrets.randbits(63))
    workers: set[Peer] = set()
    try:
        links = own.add_roots(roots)
        while links:
            rank, numbers = links.popitem()
            peer = agent.group.peer(rank)
            if peer is agent.group.own:
                found = _follow_links(context.id, own.id, numbers)
            else:
                workers.add(peer)
                found = agent.ask(peer, _follow_links, context.id, own.id, numbers)
            for sender, more in found.items():
                links.setdefault(sender, []).extend(more)
        for peer in workers:
            own.follow(peer, agent.tell(peer, _run, context.id, own.id, retain_graph))
        own.run(retain_graph)
        own.await_followed()
    except BaseException:
        own.close()
        for peer in workers:
            agent.tell(peer, _abort, context.id, own.id)
        raise


def _find_pass(context_id: int, pass_id: int) -> Pass | None:
    context = _state.current().contexts.live.get(context_id)
    return None if context is None else context.passes.get(pass_id)


@service
def _follow_links(context_id: int, pass_id: int, links: list[int]) -> _Links:
    context = _state.current().contexts.find(context_id)
    share = context.passes.get(pass_id) or Pass(context, pass_id)
    return share.add_roots(context.sends[link] for link in links)


@service
@async_execution
def _run(context_id: int, pass_id: int, retain_graph: bool) -> Future:
    share, finished = _state.current().contexts.find(context_id).passes[pass_id], Future()

    def run() -> None:
        try:
            share.run(retain_graph)
        except BaseException as error:
            fail(finished, Failure.of(error, _state.current().info.name))
        else:
            finished.set_result(None)

    _state.current().contexts.threads.submit(run)
    return finished


@service
def _take_gradients(context_id: int, pass_id: int, link: int, grads: list[torch.Tensor | None]) -> None:
    if (share := _find_pass(context_id, pass_id)) is not None:
        share.take_gradients(link, grads)


@service
def _abort(context_id: int, pass_id: int) -> None:
    if (share := _find_pass(context_id, pass_id)) is not None:
        share.abort("it has failed on another worker")
        share.context.passes.pop(pass_id, None)
