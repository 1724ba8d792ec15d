"""Trains a click model on made-up data, to give a cluster something to do. Several copies may run at once.

The cluster is at $TENSORHOLD_ADDR, and its key in $TENSORHOLD_KEY_FILE. Owners may restart meanwhile.
"""

import argparse
import itertools
import signal
import sys
import time

import numpy as np

import tensorhold as ps

FEATURES = 8  # ids in one example
DIM = 16
BATCH = 256
REPORT_EVERY = 100  # steps


class ClickModel:
    """Logistic regression on the sum of an example's embeddings."""

    def __init__(self, client: ps.Client) -> None:
        self.features = client.table(
            "features", dim=DIM, init=ps.Normal(std=0.01), optimizer=ps.Adagrad(lr=0.05), max_rows=1_000_000
        )
        self.head = client.parameters("head", np.full(DIM, 0.25, np.float32), optimizer=ps.Adam(lr=1e-3))
        self.random = np.random.default_rng()

    def step(self) -> float:
        """Gives the loss of one batch. Odd ids make a click likelier, and even ones less so."""
        ids = self.random.zipf(1.2, (BATCH, FEATURES))
        clicked = self.random.logistic(size=BATCH) < (2 * (ids % 2) - 1).sum(axis=1)
        weights, pooled = self.head.pull(), self.features.pull(ids).sum(axis=1)
        logits = pooled @ weights
        error = ((1 + np.tanh(logits / 2)) / 2 - clicked).astype(np.float32) / BATCH
        self.head.push(error @ pooled)
        self.features.push(ids, np.broadcast_to(error[:, None, None] * weights, (*ids.shape, DIM)))
        return float(np.mean(np.logaddexp(0, logits) - clicked * logits))


def train(client: ps.Client, steps: int | None, pause: float) -> None:
    model = ClickModel(client)
    losses = []
    for step in itertools.islice(itertools.count(1), steps):
        try:
            losses.append(model.step())
        except (ps.Unavailable, ps.Timeout, ps.RolledBack, ps.OwnerLost, ps.NotFound) as error:
            print(f"step {step} is lost: {error}", file=sys.stderr)
            time.sleep(1)
            model = ClickModel(client)  # which fails for good if the cluster is gone
        if losses and (step % REPORT_EVERY == 0 or step == steps):
            print(f"step {step}: loss {np.mean(losses):.3f}", flush=True)
            losses.clear()
        time.sleep(pause)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until it is stopped")
    parser.add_argument("--pause", type=float, default=0.02, help="seconds between steps (default: 0.02)")
    parser.add_argument("--metrics-listen", metavar="HOST:PORT", help="for this client's own metrics")
    args = parser.parse_args()
    if args.pause < 0 or (args.steps is not None and args.steps < 1):
        parser.error("--steps must be at least 1, and --pause at least 0")

    for stop in (signal.SIGTERM, signal.SIGINT):  # a container's first process has no default for them
        signal.signal(stop, lambda *_: sys.exit())
    try:
        with ps.connect() as client:
            if args.metrics_listen:
                client.serve_metrics(args.metrics_listen)
            train(client, args.steps, args.pause)
    except ps.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
