"""The modules. Forward pulls the rows, and backward only keeps their gradients for the step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import torch

from .._client import Client
from .._errors import InvalidArgument
from .._optimizers import Optimizer as Rule
from .._table import Table
from ._inputs import Input, bag_input, is_keyed_jagged, split_keyed_jagged, to_ids
from ._lookup import LookupModule
from ._pretrained import pretrained_table
from ._table_module import TableModule, tie_rows


class _Single(TableModule):
    @classmethod
    def from_pretrained(
        cls,
        client: Client,
        name: str,
        weight: Any,
        freeze: bool = True,
        *,
        optimizer: Rule | None = None,
        **options: Any,
    ) -> Self:
        """A module on the table `name`, in which row i of `weight` is that of id i, and other ids are zeros.

        Every trainer makes the same call. Rows that the table has trained since then stay.

        Args:
            optimizer: The table's. It needs one to train, now or after a later `requires_grad_()`.
            options: The module's. As in torch, a negative `padding_idx` counts from the end.
        """
        if not freeze and optimizer is None:
            raise InvalidArgument(
                "a table that trains needs a rule: pass one, such as optimizer=ps.Adagrad()"
            )
        weight = torch.as_tensor(weight)
        table = pretrained_table(client, name, weight, optimizer)
        if (options.get("padding_idx") or 0) < 0:
            options["padding_idx"] += len(weight)
        module = cls(table, **{"device": weight.device, "dtype": weight.dtype, **options})
        module.weight.requires_grad_(not freeze).stores_padding = True
        return module

    def prefetch(self, input: torch.Tensor) -> None:
        """Starts pulling for a later forward pass over equal ids, which then misses the steps in between."""
        self._prefetch([Input(self, to_ids(input))])


class Embedding(_Single):
    """As torch.nn.Embedding, over any int64 ids.

    Args:
        padding_idx: An id that reads as zeros and is never stored. It may be negative, as any id.
        sparse: Accepted. A table's gradients are always sparse.
        device, dtype: Those of the output. `to()` changes them.
    """

    def __init__(
        self,
        table: Table,
        padding_idx: int | None = None,
        *,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(table, padding_idx, max_norm, norm_type, scale_grad_by_freq, device, dtype)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._look_up([Input(self, to_ids(input))], [0])[0]


class EmbeddingBag(_Single):
    """As torch.nn.EmbeddingBag, over any int64 ids.

    Args:
        mode: "sum", "mean" or "max".
        padding_idx: An id that is left out of its bag and never stored. It may be negative, as any id.
        sparse: Accepted. A table's gradients are always sparse.
        device, dtype: Those of the output. `to()` changes them.
    """

    def __init__(
        self,
        table: Table,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(table, padding_idx, max_norm, norm_type, scale_grad_by_freq, device, dtype)
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return self._look_up([bag_input(self, input, offsets, per_sample_weights)], [0])[0]


class EmbeddingBagCollection(LookupModule):
    """An EmbeddingBag for each feature, with one request to each owner for all of them.

    Forward takes `{feature: input}`, for any of the features, and gives `{feature: pooled rows}`. An input is
    a tensor of ids, or the arguments of an EmbeddingBag as a tuple: `(ids, offsets, per_sample_weights)`.
    It also takes TorchRec's KeyedJaggedTensor, and then skips the keys that are not features.

    Args:
        tables: `{feature: table}`, or a list of tables whose names are the features. Features may share a
            table. An EmbeddingBag in a table's place brings its own options.
        mode, options: Those of EmbeddingBag.
    """

    def __init__(
        self,
        tables: Mapping[str, Table | EmbeddingBag] | Iterable[Table | EmbeddingBag],
        mode: str = "mean",
        **options: Any,
    ) -> None:
        super().__init__()
        given = tables.values() if isinstance(tables, Mapping) else tables
        # A list, since a ModuleDict refuses names such as "user.id" and "items".
        self.bags = torch.nn.ModuleList(
            each if isinstance(each, EmbeddingBag) else EmbeddingBag(each, mode, **options) for each in given
        )
        self.features = list(tables) if isinstance(tables, Mapping) else [bag.table.name for bag in self.bags]
        self._places = {feature: place for place, feature in enumerate(self.features)}
        if len(self._places) < len(self.features):
            raise InvalidArgument(
                "a table is listed twice: name the features that share it, {feature: table}"
            )
        if any(type(bag).forward is not EmbeddingBag.forward for bag in self.bags):
            raise InvalidArgument(
                "a collection never calls its bags, so it would skip this forward(): use a ModuleList"
            )
        tie_rows(self)

    def forward(self, inputs: Any) -> dict[str, torch.Tensor]:
        given = self._inputs(inputs)
        pooled = self._look_up(list(given.values()), [self._places[feature] for feature in given])
        return dict(zip(given, pooled, strict=True))

    def prefetch(self, inputs: Any) -> None:
        """Starts pulling for a later forward pass over equal ids, which then misses the steps in between."""
        self._prefetch(list(self._inputs(inputs).values()))

    def _members(self) -> Sequence[EmbeddingBag]:
        return list(self.bags)

    def _inputs(self, inputs: Any) -> dict[str, Input]:
        bags, checked = self._members(), {}
        if not isinstance(inputs, Mapping):
            if not is_keyed_jagged(inputs):
                raise InvalidArgument(
                    "a collection takes {feature: ids} or a KeyedJaggedTensor, "
                    f"not a {type(inputs).__name__}"
                )
            inputs = {
                key: (ids, offsets if bags[self._places[key]].include_last_offset else offsets[:-1], weights)
                for key, (ids, offsets, weights) in split_keyed_jagged(inputs).items()
                if key in self._places
            }
        for feature, given in inputs.items():
            if feature not in self._places:
                raise InvalidArgument(f"there is no feature {feature!r} among {self.features}")
            bag = bags[self._places[feature]]
            checked[feature] = bag_input(bag, *_as_arguments(bag, given))
        return checked


def _as_arguments(bag: EmbeddingBag, given: Any) -> Sequence[Any]:
    if isinstance(given, torch.Tensor):
        return (given,)
    if hasattr(given, "weights_or_none"):  # a JaggedTensor, as from a KeyedJaggedTensor's to_dict()
        offsets = given.offsets()
        return given.values(), offsets if bag.include_last_offset else offsets[:-1], given.weights_or_none()
    # A DataLoader turns tuples into lists.
    several = isinstance(given, (tuple, list)) and given and isinstance(given[0], torch.Tensor)
    return given if several else (given,)
