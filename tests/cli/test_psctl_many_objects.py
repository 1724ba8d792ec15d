"""More objects than one page of a report holds."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.programs import metric, run
from support.terminal import Terminal

import tensorhold as ps

# An owner's page has 500 names. Those that start alike and the longest ones lie around the pages' ends.
NAMES = sorted([f"s{n}" for n in range(1300)] + [f"s{n}".ljust(1024, "x") for n in range(0, 1300, 13)])
SPREAD = ["a-table", "s5-table", "z-table"]


@pytest.fixture(scope="module")
def cluster():
    with ps.local_cluster(owners=2) as started, ps.connect(started.address) as client:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: client.parameters(name, np.zeros(1)).name, NAMES))
        for name in SPREAD:
            client.table(name, 1, init=ps.Zeros())
        yield started


def reports_given(cluster):
    sample = 'tensorhold_requests_total{method="inspect",code="OK"}'
    return metric(cluster.owners[0].metrics_url, sample) or 0


def test_each_is_listed_once_and_whole(ctl, cluster, alice):
    expected = [(name, "ready") for name in sorted(NAMES + SPREAD)]
    assert [(each.name, each.state) for each in alice.objects()] == expected
    before = reports_given(cluster)
    assert [(row["name"], row["state"]) for row in ctl.json("ls")] == expected
    assert reports_given(cluster) - before > 1


def test_commands_on_one_name_ask_once(ctl, cluster, alice):
    alice.parameters("one", np.zeros(1), optimizer=ps.SGD(lr=1))
    for words in ("describe one", "alter one lr=2", "rm one --yes"):
        before = reports_given(cluster)
        ctl(*words.split())
        assert reports_given(cluster) - before == 1
    assert "did you mean 'z-table'?" in ctl("describe", "z-tabel", status=1).stderr


def test_completion_offers_all_with_the_prefix(psctl, cluster):
    offered = run(psctl, "__complete", "zsh", f"psctl --addr {cluster.address} rm s129").stdout.split()
    assert offered == [name for name in NAMES if name.startswith("s129")]


def test_top_shows_the_largest(ctl):
    with Terminal(*ctl.command, "top", "--interval=1h") as terminal:
        terminal.await_text(lambda text: re.search(r"NAME.*\n(\S+-table .*\n){3}s\d", text))
