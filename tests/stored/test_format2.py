"""Every release replays the first journals. make_format2.py tells how the values came about."""

import json
import shutil
from pathlib import Path

from support.programs import run
from support.tables import stored
from test_format1 import check_sets, check_tables

import tensorhold as ps

FORMAT2 = Path(__file__).with_name("format2")


def test_the_data_directories(tmp_path):
    copy = shutil.copytree(FORMAT2, tmp_path / "format2")
    with ps.local_cluster(owners=2, data_dir=copy) as cluster, ps.connect(cluster.address) as client:
        check_sets(client)
        check_tables(client)
        assert stored(client.table("early")) == {1: [2], 2: [2], 4: [1]}
        assert client.parameters("sync").push_pull(5.0) == 4  # with the 3 in the open round
        assert client.parameters("wide").pull(keys=["first", "last"]) == {"first": 1, "last": 2}
        assert "dropped" not in {each.name for each in client.objects()}


def test_the_checksums(psctl):
    verified = run(psctl, "checkpoint", "verify", FORMAT2, "-o", "json")
    assert [row["state"] for row in json.loads(verified.stdout)] == ["ok", "ok"]
