"""The short form of `./dev chaos`, on loopback, and the proof that its judge can find fault."""

import contextlib
import os
import random

import numpy as np
import pytest

from chaos.ledger import OWNERS, Call
from chaos.networks import Loopback
from chaos.scenario import play
from chaos.verdict import Crash, complaints


def test_counts_stay_within_the_outcomes_and_nothing_leaks(build_dir, tmp_path):
    seed = int(os.environ.get("TENSORHOLD_TEST_SEED", random.randrange(2**32)))
    print(f"TENSORHOLD_TEST_SEED={seed}; the logs are in {tmp_path}")
    with contextlib.ExitStack() as stack:
        report = play(build_dir / "bin", Loopback(OWNERS, stack), tmp_path, seconds=9, seed=seed)
    print(report)
    assert not report.complaints


CRASH = Crash("ps-0", saved=10, alive=20, dead=21)


# A story is pushes, each with its time, what the client heard of ps-0, and its count there in the end.
@pytest.mark.parametrize(
    ("story", "complaint"),
    [
        ([(1, "ran", 1), (11, "ran", 1), (12, "ran", 0), (22, "RolledBack", 0), (23, "ran", 1)], None),
        ([(1, "unknown", 0), (2, "unknown", 1), (3, "not_run", 0)], None),
        ([(1, "unknown", 2)], "applied 2.0 times"),
        ([(1, "not_run", 1)], "applied 1.0 times"),
        ([(9, "ran", 0)], "no crash explains"),
        ([(22, "ran", 0)], "no crash explains"),
        ([(11, "ran", 0), (12, "ran", 1)], "lost the earlier"),
        ([(1, "ran", 1), (22, "ran", 1)], "nobody was told"),
        ([(1, "RolledBack", 0)], "no untold crash"),
        ([(22, "RolledBack", 0), (23, "RolledBack", 0)], "no untold crash"),
        ([(1, "NotFound", 0)], "no fault explains"),
    ],
)
def test_the_judge(story, complaint):
    cells = {(kind, owner): np.zeros((1, 8)) for kind in ("table", "set") for owner in OWNERS}
    calls = []
    for cell, (time, heard, count) in enumerate(story):
        error = heard if heard[0].isupper() else None
        outcomes = dict.fromkeys(OWNERS, "not_run") | {"ps-0": "not_run" if error else heard}
        calls.append(Call(1, "table", cell, time, time + 0.5, outcomes, error, "ps-0"))
        cells["table", "ps-0"][0, cell] = count

    found = list(complaints(calls, cells, [CRASH]))
    assert [complaint in each for each in found] == [True] if complaint else not found, found
