"""From training to serving: one cluster learns WordNet's "is a" links, while another answers queries.

    python wordnet_serving.py [--root WORD] [--ask WORD] [--epochs N] [--dtype bfloat16]

The model and its data are those of wordnet_links.py. WordNet 3.0 is by Princeton University (copyright 2006,
under the WordNet licence).
"""

import argparse
from concurrent.futures import ThreadPoolExecutor, wait

import torch
from wordnet_links import DIM, FOLDER, HELD_OUT, INIT_STD, LR, LinkModel, evaluate, load_links, train

import tensorhold as ps
import tensorhold.torch as pst

TABLES = ("narrow", "broad")
ROUND_SECONDS = 1


def load_words() -> dict[int, str]:
    """The first word for each meaning."""
    lines = (line.split() for line in (FOLDER / "data.noun").read_text().splitlines() if line[0] != " ")
    return {int(fields[0]): fields[4] for fields in lines}


def model_on(client: ps.Client) -> LinkModel:
    return LinkModel(*(pst.Embedding(client.table(name)) for name in TABLES))


def best_guesses(served: LinkModel, meaning: int, candidates: torch.Tensor) -> list[int]:
    """The three candidates that `meaning` most likely is a kind of."""
    with torch.no_grad():
        scores = served.broad(candidates) @ served.narrow(torch.tensor(meaning))
    best: list[int] = candidates[scores.topk(3).indices].tolist()
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains on WordNet, and serves from a mirror meanwhile.")
    parser.add_argument("--root", default="entity", help="use only the nouns below this one (default: all)")
    parser.add_argument("--ask", default="beagle", help="the noun to ask about")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="bfloat16")
    args = parser.parse_args()
    torch.set_num_threads(1)  # the owners share this machine

    links, words = load_links(args.root), load_words()
    asked = next((each for each in links[:, 0].unique().tolist() if words[each] == args.ask), None)
    if asked is None:
        raise SystemExit(f"WordNet has no noun {args.ask!r} below {args.root!r}")
    candidates = links[:, 1].unique()

    with (
        ps.local_cluster(owners=2) as training_cluster,
        ps.local_cluster(owners=1) as serving_cluster,
        ps.connect(training_cluster.address) as training,
        ps.connect(serving_cluster.address) as serving,
        ThreadPoolExecutor() as background,
    ):
        for name in TABLES:
            training.table(
                name, DIM, init=ps.Normal(std=INIT_STD), optimizer=ps.Adagrad(lr=LR), dtype=args.dtype
            )
        # In production this is `psctl mirror narrow broad --to SERVING`, in a process of its own.
        mirrors = [ps.Mirror(training, serving, name) for name in TABLES]
        for mirror in mirrors:
            mirror.sync()
        served = model_on(serving).eval()

        model = model_on(training)
        trained = background.submit(train, model, pst.Optimizer(model), links[HELD_OUT:], args.epochs)
        is_last_round = False
        while not is_last_round:
            is_last_round = bool(wait([trained], ROUND_SECONDS).done)
            rows = sum(mirror.sync().rows for mirror in mirrors)
            guesses = ", ".join(words[each] for each in best_guesses(served, asked, candidates))
            print(f"Mirrored {rows:,} rows. A {args.ask} is a kind of: {guesses}")
        trained.result()
        mrr, hits = evaluate(served, links[:HELD_OUT], links)
    print(f"Served on {HELD_OUT:,} held-out links: MRR {mrr:.4f}, hits@10 {hits:.3f}")


if __name__ == "__main__":
    main()
