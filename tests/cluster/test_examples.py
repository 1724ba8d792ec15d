"""The programs in sdk/examples, run as their readers would."""

import ast
import importlib
import math
import re
import signal
from pathlib import Path

import pytest
from support.programs import run
from support.scripts import python

import tensorhold as ps

EXAMPLES = Path(__file__).resolve().parents[2] / "sdk" / "examples"


def test_the_batch_update_server_fits_its_model():
    printed = python(EXAMPLES / "batch_update_server.py")
    assert ast.literal_eval(printed.partition(": ")[2]) == pytest.approx([2, -3, 0.5], abs=0.01)


def test_link_prediction_is_as_good_with_tables_as_with_local_embeddings(client, monkeypatch):
    torch = pytest.importorskip("torch", reason="sdk/examples/wordnet_links.py needs torch")
    root, epochs = "animal", 8
    printed = python(EXAMPLES / "wordnet_links.py", "--root", root, "--epochs", str(epochs))
    mrr, hits = map(float, re.search(r"MRR (\S+), hits@10 (\S+)", printed).groups())

    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("wordnet_links")
    links = example.load_links(root)
    held_out, seen = links[: example.HELD_OUT], links[example.HELD_OUT :]
    meanings = links.unique()

    class Local(torch.nn.Embedding):
        def __init__(self, weights):
            super().__init__(*weights.shape, sparse=True, _weight=weights)

        def forward(self, ids):
            return super().forward(torch.searchsorted(meanings, ids.contiguous()))

    def first_rows(name):
        """A table's first values depend only on its name, its initializer and the ids."""
        table = client.table(name, example.DIM, init=ps.Normal(std=example.INIT_STD))
        return torch.from_numpy(table.pull(meanings))

    local = example.LinkModel(Local(first_rows("narrow")), Local(first_rows("broad")))
    with torch.sparse.check_sparse_tensor_invariants(False):
        example.train(local, torch.optim.Adagrad(local.parameters(), lr=example.LR), seen, epochs)
    assert (mrr, hits) == pytest.approx(example.evaluate(local, held_out, links), abs=0.01)

    # Far harder to beat than chance: always guessing the meanings that most links lead to.
    popularity = torch.searchsorted(meanings, seen[:, 1].contiguous()).bincount(minlength=len(meanings))
    guess = example.LinkModel(Local(torch.ones(len(meanings), 1)), Local(popularity[:, None].float()))
    guess_mrr, guess_hits = example.evaluate(guess, held_out, links)
    assert mrr > guess_mrr + 0.2
    assert hits > guess_hits + 0.2


def test_elastic_training_goes_on_without_a_killed_worker_and_takes_a_new_one():
    printed = python(EXAMPLES / "elastic_training.py", stderr=r".*the lease of 'worker-1' .* expired.*\n")
    rounds, stages, weights = zip(*re.findall(r"Round (\d+), with (.*): weights (.*)", printed), strict=True)
    assert stages == ("three workers", "worker-1 killed", "worker-3 in its place")
    assert 30 <= int(rounds[0]) <= int(rounds[1]) - 30 < int(rounds[2]) - 30
    assert ast.literal_eval(weights[-1]) == pytest.approx([2, -3, 0.5], abs=0.01)
    assert f"Exit statuses: {[0, -signal.SIGKILL, 0, 0]}" in printed


def test_readers_follow_a_publisher_and_leave_no_old_version_behind():
    printed = python(EXAMPLES / "rollout_weights.py", stderr=r".*the lease of 'reader-1' .* expired.*\n")
    seen = {
        name: ast.literal_eval(text) for name, text in re.findall(r"(\S+) ran on versions (\[.*?\])", printed)
    }
    assert sorted(seen) == ["reader-0", "reader-2", "reader-3"]
    for versions in seen.values():
        assert len(versions) == 5
        assert versions == sorted(set(versions))
    killed_with = int(re.search(r"reader-1 is killed while it holds version (\d+)", printed)[1])
    last = int(re.search(r"The learner left after version (\d+)", printed)[1])
    assert killed_with < last
    assert f"The owner keeps version {last}, and 0 older ones" in printed


def test_the_load_generator_learns(cluster):
    variables = {"TENSORHOLD_ADDR": cluster.address}
    printed = python(EXAMPLES / "load_generator.py", "--steps=300", "--pause=0", variables=variables)
    first, _, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first < math.log(2)


def test_the_click_model_in_cpp_finds_its_weights(build_dir):
    finished = run(build_dir / "bin" / "click_model")
    assert (finished.returncode, finished.stderr) == (0, "")
    lines = [line.split(": ") for line in finished.stdout.splitlines()]
    assert [float(value) for key, value in lines if key == "last loss"] == pytest.approx([0] * 3, abs=0.01)
    printed = dict(lines)
    assert list(map(float, printed["weights"].split())) == pytest.approx([2, -3], abs=0.01)
    assert (printed["rounds"], printed["rows"]) == ("300", "100")


def test_a_mirror_of_bfloat16_rows_answers_within_a_percent_of_float32():
    pytest.importorskip("torch", reason="sdk/examples/wordnet_serving.py needs torch")
    above_beagle = {
        "hound",
        "hunting_dog",
        "dog",
        "domestic_animal",
        "canine",
        "carnivore",
        "placental",
        "mammal",
    }
    quality = {}
    for dtype in ("float32", "bfloat16"):
        printed = python(
            EXAMPLES / "wordnet_serving.py", "--root", "animal", "--epochs", "8", "--dtype", dtype
        )
        quality[dtype] = float(re.search(r"MRR (\S+),", printed)[1])
        assert set(re.findall(r"kind of: (.*)", printed)[-1].split(", ")) <= above_beagle
    assert quality["float32"] > 0.5
    assert quality["bfloat16"] >= 0.99 * quality["float32"]
