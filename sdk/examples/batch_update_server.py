"""A parameter server that takes one step for each batch of gradients, one from every trainer.

Run it without arguments: it serves a linear model, and starts trainer processes that fit it.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from numpy.typing import NDArray

import tensorhold as ps

Vector = NDArray[np.float64]

TRAINERS = 3
STEPS = 50
TRUE_WEIGHTS = np.array([2.0, -3.0, 0.5])


class BatchUpdateServer:
    """Calls on one instance run one at a time, so it needs no lock."""

    def __init__(self, weights: Vector, batch_size: int, lr: float) -> None:
        self._weights = weights.copy()
        self._batch_size = batch_size
        self._lr = lr
        self._gradients: list[Vector] = []
        self._updated: ps.Future[Vector] = ps.Future()

    def weights(self) -> Vector:
        return self._weights

    def update(self, gradient: Vector) -> ps.Future[Vector]:
        """Answers with the new weights once the batch is full. Until then no thread waits."""
        if gradient.shape != self._weights.shape or not np.isfinite(gradient).all():
            raise ValueError(f"a gradient must be finite, and of shape {self._weights.shape}")
        updated = self._updated
        self._gradients.append(gradient)
        if len(self._gradients) == self._batch_size:
            self._weights = self._weights - self._lr * np.mean(self._gradients, axis=0)
            self._gradients, self._updated = [], ps.Future()
            updated.set_result(self._weights)
        return updated


def train(address: str, ticket: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with ps.connect(address, name=f"trainer-{seed}") as client, client.adopt(ticket) as model:
        weights = model.call("weights")
        for _ in range(STEPS):
            inputs = rng.standard_normal((32, len(weights)))
            errors = inputs @ weights - inputs @ TRUE_WEIGHTS
            weights = model.call("update", inputs.T @ errors / len(inputs))


def main() -> None:
    with (
        ps.serve(functions={"BatchUpdateServer": BatchUpdateServer}) as server,
        server.client.remote(
            server.name, "BatchUpdateServer", np.zeros_like(TRUE_WEIGHTS), TRAINERS, 0.2
        ) as model,
        ProcessPoolExecutor(TRAINERS, multiprocessing.get_context("spawn")) as trainers,
    ):
        ticket = model.share(uses=TRAINERS)
        for trainer in [trainers.submit(train, server.address, ticket, seed) for seed in range(TRAINERS)]:
            trainer.result()
        print(f"weights after {STEPS} steps: {model.call('weights').round(3).tolist()}")


if __name__ == "__main__":
    main()
