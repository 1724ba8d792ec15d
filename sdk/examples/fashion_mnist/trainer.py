"""One trainer: python trainer.py ADDRESS NAME SHARD. It may join or die at any time."""

import sys
from collections.abc import Generator
from contextlib import closing

import dataset
import mlp
import numpy as np

import tensorhold as ps

MODEL = "mlp"
SHARDS = 3
BLOCKS_PER_SHARD = 10
BATCH = 100
STEPS = 12_000  # of all trainers together: 20 epochs
LEASE_TTL = 2.0  # seconds; the default is 10


def learning_rate(step: int) -> float:
    return 1e-3 if step < 0.6 * STEPS else 3e-4 if step < 0.85 * STEPS else 1e-4


def upload_shard(client: ps.Client, shard: int) -> list[ps.RRef]:
    """Keeps this trainer's share of the data on the owners, for as long as the references live."""
    images, labels = dataset.load("train")
    blocks = np.array_split(np.arange(shard, len(labels), SHARDS), BLOCKS_PER_SHARD)
    return [client.put((images[rows], labels[rows])) for rows in blocks]


def batches(client: ps.Client, shard: int) -> Generator[tuple[dataset.Bytes, dataset.Bytes], None, None]:
    rng = np.random.default_rng(shard)
    while True:
        blocks = []
        try:
            blocks = upload_shard(client, shard)
            while True:
                for index in rng.permutation(len(blocks)):
                    images, labels = blocks[index].to_here()
                    for rows in rng.permutation(len(labels)).reshape(-1, BATCH):
                        yield images[rows], labels[rows]
        except ps.OwnerLost:
            continue  # references, unlike the model, do not outlast their owner
        finally:
            for block in blocks:
                block.release()


def train(client: ps.Client, shard: int) -> None:
    model = client.parameters(MODEL)  # the name alone opens the set as it is now
    weights = model.pull()
    lr = None
    with closing(batches(client, shard)) as data:
        for images, labels in data:
            if model.version >= STEPS:
                break
            if lr != learning_rate(model.version):
                lr = learning_rate(model.version)
                model.configure(lr=lr)
            # One round trip: the owners take an Adam step and send back the new weights.
            model.push_pull(mlp.gradients(weights, images, labels), out=weights)
            print(f"step {model.version}", flush=True)


def main(address: str, name: str, shard: str) -> None:
    with ps.connect(address, name=name, lease_ttl=LEASE_TTL, timeout=20) as client:
        train(client, int(shard))


if __name__ == "__main__":
    main(*sys.argv[1:])
