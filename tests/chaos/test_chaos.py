"""The short form of `./dev chaos`, on loopback, and the proof that its judge can find fault."""

import contextlib
import os
import random

import numpy as np
import pytest

from chaos.ledger import OWNERS, Call
from chaos.networks import Loopback
from chaos.scenario import play
from chaos.verdict import complaints


def test_counts_stay_within_the_outcomes_and_nothing_leaks(build_dir, tmp_path):
    seed = int(os.environ.get("TENSORHOLD_TEST_SEED", random.randrange(2**32)))
    print(f"TENSORHOLD_TEST_SEED={seed}; the logs are in {tmp_path}")
    with contextlib.ExitStack() as stack:
        report = play(build_dir / "bin", Loopback(OWNERS, stack), tmp_path, seconds=9, seed=seed)
    print(report)
    assert not report.complaints


# A story is pushes, each with what the client heard of ps-0, and its count there in the end.
@pytest.mark.parametrize(
    ("kind", "story", "complaint"),
    [
        ("table", [("ran", 1), ("unknown", 0), ("unknown", 1), ("not_run", 0)], None),
        ("table", [("unknown", 2)], "applied 2.0 times"),
        ("table", [("not_run", 1)], "applied 1.0 times"),
        ("table", [("ran", 0)], "ps-0 lost"),
        ("table", [("RolledBack", 0)], "no fault explains"),
        ("set", [("unknown", 1)], "only some owners"),
    ],
)
def test_the_judge(kind, story, complaint):
    cells = {(each, owner): np.zeros((1, 8)) for each in ("table", "set") for owner in OWNERS}
    calls = []
    for cell, (heard, count) in enumerate(story):
        error = heard if heard[0].isupper() else None
        outcomes = dict.fromkeys(OWNERS, "not_run") | {"ps-0": "not_run" if error else heard}
        calls.append(Call(1, kind, cell, cell, cell + 0.5, outcomes, error, "ps-0"))
        cells[kind, "ps-0"][0, cell] = count

    found = list(complaints(calls, cells))
    assert [complaint in each for each in found] == [True] if complaint else not found, found
