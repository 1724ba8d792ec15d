"""Tables as torch modules, and an optimizer that pushes their gradients and those of a parameter set.

import tensorhold.torch as pst

model = torch.nn.Sequential(pst.EmbeddingBag(table), torch.nn.Linear(table.dim, 1))
dense = pst.parameter_set(client, "dense", model, optimizer=ps.Adam())
optimizer = pst.Optimizer(model, dense)

for ids, labels in batches:
    optimizer.zero_grad()
    loss(model(ids), labels).backward()
    optimizer.step()
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "tensorhold.torch needs PyTorch, which is optional: pip install 'tensorhold[torch]'", name="torch"
    ) from None

from . import _loads, _neighbours, _schedulers
from ._contents import set_capture_limit
from ._dense import parameter_set
from ._modules import Embedding, EmbeddingBag, EmbeddingBagCollection
from ._names import dense_parameters, dense_state
from ._optimizer import Optimizer
from ._saving import load, save, to_local

_loads.watch_loads()
_neighbours.install()
_schedulers.watch_loads()

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Optimizer",
    "dense_parameters",
    "dense_state",
    "load",
    "parameter_set",
    "save",
    "set_capture_limit",
    "to_local",
]
