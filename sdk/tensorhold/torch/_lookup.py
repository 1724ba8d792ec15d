"""The forward pass of a module or a collection: fused when it runs as it is, and operators when compiled."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch

from ._calls import eager
from ._gradients import Collect
from ._inputs import Input, no_graph
from ._pooling import pool_block, pool_one
from ._pull import Pulls, admit

_BY_KEY: WeakValueDictionary[int, LookupModule] = WeakValueDictionary()


class LookupModule(torch.nn.Module):
    """A module that looks up the inputs of its `_members` together."""

    def __init__(self) -> None:
        super().__init__()
        self._pulls = Pulls()
        self._enrol()

    def _members(self) -> Sequence[Any]:
        raise NotImplementedError

    def _enrol(self) -> None:
        """An operator takes no module. A tensor names it, so that modules can share a compiled graph."""
        self._key = torch.tensor(id(self), device="cpu")
        _BY_KEY[id(self)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._enrol()

    def __prepare_scriptable__(self) -> None:
        raise no_graph()

    @eager
    def _prefetch(self, inputs: Sequence[Input]) -> None:
        if served := [each for each in inputs if each.module._is_served]:
            with torch._C.DisableTorchFunctionSubclass():
                self._pulls.prefetch(served, self.training, torch.is_grad_enabled())

    def _look_up(self, inputs: Sequence[Input], places: Sequence[int]) -> list[torch.Tensor]:
        """An output for each input. `places` are those of their modules among the members."""
        served = [index for index, each in enumerate(inputs) if each.module._is_served]
        if len(served) < len(inputs):
            pulled = iter(self._look_up([inputs[i] for i in served], [places[i] for i in served]))
            return [
                next(pulled) if each.module._is_served else pool_one(each, each.module._rows_here(each.ids))
                for each in inputs
            ]
        if not inputs:
            return []
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            _refuse_graph()
        if not torch.compiler.is_compiling():
            return self._fused(inputs)
        ids, anchors = [each.ids for each in inputs], [each.module._anchor for each in inputs]
        rows = _pull(self._key, list(places), ids, anchors, torch.is_grad_enabled())
        return [pool_one(each, values) for each, values in zip(inputs, rows, strict=True)]

    @eager
    def _fused(self, inputs: Sequence[Input]) -> list[torch.Tensor]:
        if _is_transformed():
            raise no_graph()
        outputs: list[Any] = [None] * len(inputs)
        with torch._C.DisableTorchFunctionSubclass():
            for block in self._pulls.blocks(inputs, self.training, torch.is_grad_enabled()):
                own, values = [inputs[place] for place in block.places], block.values
                if block.learns:
                    values = Collect.apply(values, block.ids, block.sizes, len(own) > 1, *block.tables)
                    if not self.training:
                        values.register_hook(block.admit)
                if own[0].module.mode is None:
                    pooled: Sequence[torch.Tensor] = [pool_one(own[0], block.spread(values))]
                else:
                    pooled = pool_block(block, own, values)
                for place, output in zip(block.places, pooled, strict=True):
                    outputs[place] = output
        return outputs


def _is_transformed() -> bool:
    """Whether torch.func, make_fx or fake tensors are at work, none of which a pull can serve."""
    keys = torch._C._TorchDispatchModeKey
    modes = (torch._C._get_dispatch_mode(key) for key in (keys.PROXY, keys.FAKE))
    return torch._C._are_functorch_transforms_active() or any(mode is not None for mode in modes)


def _refuse_graph() -> None:
    raise no_graph()


torch.compiler.assume_constant_result(_refuse_graph)  # so that a strict export runs it, and has its error


# The graph knows a table only by its module's anchor: one row of the table's dtype and device. Since the
# anchor gets a gradient, the compiler keeps the operator that collects the real ones. Inductor would drop
# that operator if the anchor were empty, and would merge two equal calls if they had no serial number.

_SERIALS = count()


def _pull_rows(
    key: torch.Tensor, places: list[int], ids: list[torch.Tensor], anchors: list[torch.Tensor], grad: bool
) -> list[torch.Tensor]:
    module = _BY_KEY[int(key)]
    members = module._members()
    inputs = [Input(members[place], each) for place, each in zip(places, ids, strict=True)]
    rows: dict[int, torch.Tensor] = {}
    with torch._C.DisableTorchFunctionSubclass():
        for block in module._pulls.blocks(inputs, module.training, grad):
            shares = block.spread(block.values).split(block.given_sizes)
            rows |= {place: share.clone() for place, share in zip(block.places, shares, strict=True)}
    return [rows[place] for place in range(len(inputs))]


def _collect_gradients(
    key: torch.Tensor, places: list[int], ids: list[torch.Tensor], gradients: list[torch.Tensor], serial: int
) -> list[torch.Tensor]:
    caller = _BY_KEY[int(key)]
    members = caller._members()
    for place, given, gradient in zip(places, ids, gradients, strict=True):
        module, flat = members[place], given.reshape(-1)
        kept = (
            torch.ones_like(flat, dtype=torch.bool)
            if module.padding_idx is None
            else flat != module.padding_idx
        )
        # A compiled backward pass computes every gradient, also those that inputs= leaves out.
        wanted = module.weight.requires_grad and torch._C._will_engine_execute_node(module._anchor.grad_fn)
        if wanted and kept.any():
            module.weight.gradients.add(flat[kept], gradient[kept.to(gradient.device)])
            if not caller.training:
                admit(module.weight, flat[kept])
    return _for_anchors(key, places, ids, gradients, serial)


def _for_anchors(key: Any, places: Any, ids: Any, gradients: Any, serial: int) -> list[torch.Tensor]:
    return [each.new_zeros((1, each.shape[1])) for each in gradients]


def _room_for_rows(key: Any, places: Any, ids: Any, anchors: Any, grad: bool) -> list[torch.Tensor]:
    return [
        anchor.new_empty((each.numel(), anchor.shape[1])) for each, anchor in zip(ids, anchors, strict=True)
    ]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    key, ctx.places, ids, *_ = inputs
    ctx.save_for_backward(key, *ids)


def _backward(ctx: Any, gradients: list[torch.Tensor]) -> tuple[Any, ...]:
    key, *ids = ctx.saved_tensors
    return None, None, [None] * len(ids), _collect(key, ctx.places, ids, gradients, next(_SERIALS)), None


_pull = torch.library.custom_op("tensorhold::pull_rows", _pull_rows, mutates_args=())
_pull.register_fake(_room_for_rows)
_pull.register_autograd(_backward, setup_context=_remember)
_collect = torch.library.custom_op("tensorhold::collect_gradients", _collect_gradients, mutates_args=())
_collect.register_fake(_for_anchors)
