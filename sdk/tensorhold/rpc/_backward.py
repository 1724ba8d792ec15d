"""The backward half of distributed autograd. See _contexts.py for links.

Note [One pass]
The worker that starts a pass first finds the links that lead to its roots: each worker walks its own graph,
and names the links that it meets. So a result that was never used holds up nothing.

Then every worker runs torch's engine once, from all its Send nodes, so that each node runs once. A Send node
waits for its gradients, which the peer's Receive node sends. To rule out a deadlock, the engine uses one
thread, and runs a Send node only when nothing else is ready, the newest first. A worker then waits only for a
Receive node that is newer than its Send node, and that node waits only for still newer Send nodes.

To save messages, the request that starts a worker brings its first gradients, and the reply takes its last.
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
_Gradients = dict[int, list[torch.Tensor | None]]  # by link


class Pass:
    """One worker's share of one backward pass."""

    def __init__(self, context: Context, pass_id: int, starter: int | None) -> None:
        self.context, self.id = context, pass_id
        self.workers: set[Peer] = set()  # the others; only the worker that starts the pass knows them
        self._starter = starter  # that worker's rank, or None if it is this one
        self._has_started_workers = self._retain_graph = False
        self._sends_left = 0
        self._senders_left: list[int] = []  # a rank for each Receive node that has not run
        self._for_the_reply: _Gradients = {}
        self._roots: list[torch.Tensor] = []
        self._nodes: set[Any] = set()
        self._collector = Collector(context)
        self._arrived: _Gradients = {}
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
            self._sends_left += function is Send
            if function is not Receive:
                unwalked += [behind for behind, _ in node.next_functions]
            elif node.context_id == self.context.id:
                links[node.sender.info.id].append(node.link)
                self._senders_left.append(node.sender.info.id)
            else:
                raise InvalidArgument(
                    f"the graph has a tensor that came from {node.sender.info.name} in another autograd "
                    "context: detach() what you keep from one context to the next"
                )
        return dict(links)

    def may_wait(self) -> bool:
        """Whether `run` needs more of other workers than what has arrived."""
        return len(self._arrived) < self._sends_left or self._senders_left not in ([], [self._starter])

    def run(self, retain_graph: bool) -> _Gradients:
        """Gives the gradients that the starter has not been sent."""
        outer, running.backward_pass, self._retain_graph = running.backward_pass, self, retain_graph
        try:
            with torch.autograd.set_multithreading_enabled(False), self._collector as leaves:
                torch.autograd.backward(self._roots, retain_graph=retain_graph, inputs=[ANCHOR, *leaves])
            self._start_workers({})
            with self._changed:
                self._changed.wait_for(lambda: self._unfinished == 0 or self._problem)
                self._require_no_problem()
            return self._for_the_reply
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

    def _follow(self, worker: Peer, call: Future) -> None:
        """The pass fails if that call does."""

        def finish(done: Future) -> None:
            try:
                self.take_gradients(done.wait() or {})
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

    def _start_workers(self, first: dict[Peer, _Gradients]) -> None:
        if not self._has_started_workers:
            self._has_started_workers = True
            for peer in self.workers:
                arguments = self.context.id, self.id, self._retain_graph, first.get(peer, {})
                self._follow(peer, _state.current().tell(peer, _run, *arguments))

    def send_gradients(self, sender: Peer, link: int, grads: Sequence[torch.Tensor | None]) -> None:
        gradients = {link: [grad if grad is None else grad.cpu() for grad in grads]}
        self._senders_left.remove(sender.info.id)
        if sender in self.workers and not self._has_started_workers:
            self._start_workers({sender: gradients})
        elif sender.info.id == self._starter and not self._senders_left and not self._sends_left:
            self._for_the_reply = gradients
        else:
            self._follow(
                sender, _state.current().tell(sender, _take_gradients, self.context.id, self.id, gradients)
            )

    def take_gradients(self, gradients: _Gradients) -> None:
        with self._changed:
            self._arrived |= gradients
            self._changed.notify_all()

    def await_gradients(self, link: int) -> Sequence[torch.Tensor | None]:
        self._start_workers({})
        with self._changed:
            self._changed.wait_for(lambda: link in self._arrived or self._problem)
            self._require_no_problem()
            self._sends_left -= 1
            return self._arrived.pop(link)

    def _require_no_problem(self) -> None:
        if self._problem:
            raise RemoteError(f"the backward pass cannot go on: {self._problem}", outcome="unknown")


def backward(context: Context, roots: Sequence[torch.Tensor], retain_graph: bool) -> None:
    """See Note [One pass]."""
    agent = _state.current()
    own = Pass(context, secrets.randbits(63), None)
    try:
        links = own.add_roots(roots)
        while links:
            rank, numbers = links.popitem()
            peer = agent.group.peer(rank)
            if peer is agent.group.own:
                found = own.add_roots(context.sends[link] for link in numbers)
            else:
                own.workers.add(peer)
                found = agent.ask(peer, _follow_links, context.id, own.id, agent.info.id, numbers)
            for sender, more in found.items():
                links.setdefault(sender, []).extend(more)
        own.run(retain_graph)
    except BaseException:
        own.close()
        for peer in own.workers:
            agent.tell(peer, _abort, context.id, own.id)
        raise


def _find_pass(context_id: int, pass_id: int) -> Pass | None:
    context = _state.current().contexts.live.get(context_id)
    return None if context is None else context.passes.get(pass_id)


@service
def _follow_links(context_id: int, pass_id: int, starter: int, links: list[int]) -> _Links:
    context = _state.current().contexts.find(context_id)
    share = context.passes.get(pass_id) or Pass(context, pass_id, starter)
    return share.add_roots(context.sends[link] for link in links)


@service
@async_execution
def _run(context_id: int, pass_id: int, retain_graph: bool, gradients: _Gradients) -> Future:
    contexts = _state.current().contexts
    share, finished = contexts.find(context_id).passes[pass_id], Future()
    share.take_gradients(gradients)

    def run() -> None:
        try:
            last = share.run(retain_graph)
        except BaseException as error:
            fail(finished, Failure.of(error, _state.current().info.name))
        else:
            finished.set_result(last)

    if share.may_wait():
        contexts.threads.submit(run)
    else:
        run()
    return finished


@service
def _take_gradients(context_id: int, pass_id: int, gradients: _Gradients) -> None:
    if (share := _find_pass(context_id, pass_id)) is not None:
        share.take_gradients(gradients)


@service
def _abort(context_id: int, pass_id: int) -> None:
    if (share := _find_pass(context_id, pass_id)) is not None:
        share.abort("it has failed on another worker")
        share.context.passes.pop(pass_id, None)
