"""The dashboards and alerts, against a real Prometheus that watches a working cluster."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
import threading
import urllib.error
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
import yaml
from support.counts import LEASE, PATIENCE
from support.docs import ROOT
from support.partitions import await_ok
from support.peer import Peer
from support.programs import http_get, reserved_address, run
from support.waiting import wait_until

import tensorhold as ps

BOARDS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "dashboards").glob("*.json")}
ALERTS = ROOT / "ops" / "prometheus" / "alerts.yml"

# What Grafana would put in their place, the longest name first.
VARIABLES = {
    "$__rate_interval": "1m",
    "$__range_s": "600",
    "$__range": "10m",
    "$owner": ".+",
    "$job": "tensorhold",
}


def panels_of(board):
    return {panel["title"]: panel for panel in BOARDS[board]["panels"] if panel["type"] != "row"}


def queries(replicated):
    """The panels' expressions and alerts' selectors that need a replicated cluster, or else the rest.

    promtool's tests make their series up, so they would not notice a name that no owner serves.
    """
    found = []
    for board in BOARDS.values():
        for panel in board["panels"]:
            if panel["type"] == "row":
                row = panel["title"]
            elif (row == "Replicas") == replicated:
                found += [target["expr"] for target in panel["targets"]]
    for group in yaml.safe_load(ALERTS.read_text())["groups"]:
        if (group["name"] == "tensorhold-replicas") == replicated:
            # A rule may ask whether the cluster is replicated.
            rules = " ".join(rule["expr"].partition(" unless on (job) ")[0] for rule in group["rules"])
            found += re.findall(r"tensorhold_\w+(?:\{.*?\})?", rules)
    return found


def test_the_committed_json_is_current():
    pytest.importorskip("grafana_foundation_sdk")
    result = run(sys.executable, ROOT / "dashboards" / "generate.py", "--check")
    assert (result.returncode, result.stderr) == (0, "")
    assert set(BOARDS) == {"cluster", "references", "training"}


@pytest.mark.parametrize("board", BOARDS)
def test_panels_are_described_have_units_follow_the_variables_and_do_not_overlap(board):
    assert [each["name"] for each in BOARDS[board]["templating"]["list"]] == ["datasource", "job", "owner"]
    cells = []
    for panel in panels_of(board).values():
        assert panel["description"]
        assert panel["datasource"]["uid"] == "${datasource}"
        units = panel["fieldConfig"]
        assert units["defaults"].get("unit") or len(units["overrides"]) == len(panel["targets"])
        assert all('owner=~"$owner"' in target["expr"] for target in panel["targets"])
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert x + w <= 24
        cells += itertools.product(range(x, x + w), range(y, y + h))
    assert len(cells) == len(set(cells))


class Prometheus:
    def __init__(self, address):
        self._address = address

    def get(self, path, **arguments):
        return json.loads(http_get(f"http://{self._address}/api/v1/{path}?{urlencode(arguments)}"))["data"]

    def is_ready(self):
        with contextlib.suppress(urllib.error.URLError):
            return self.get("rules")["groups"]

    def ask(self, expression):
        """Each series' labels, with its `value`, unless that is NaN. An invalid query raises."""
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        found = self.get("query", query=expression)["result"]
        return [
            row["metric"] | {"value": float(row["value"][1])} for row in found if row["value"][1] != "NaN"
        ]

    def panel(self, board, title):
        return self.ask(panels_of(board)[title]["targets"][0]["expr"])

    def alerts(self):
        return {
            (each["labels"]["alertname"], each["labels"].get("owner"))
            for each in self.get("alerts")["alerts"]
        }


@pytest.fixture
def cluster(tmp_path, double_library):
    flags = ["--leak-after=200ms", "--log-level=error", "--plugin", str(double_library), "--devices=cuda:0"]
    with ps.local_cluster(owners=3, data_dir=tmp_path / "data", args=flags) as started:
        yield started


def list_owners(cluster, folder):
    """Writes the file of targets, as the shipped one would be for this cluster."""
    targets = [
        {"targets": [urlsplit(owner.metrics_url).netloc], "labels": {"owner": owner.name}}
        for owner in cluster.owners
    ]
    (folder / "owners.new").write_text(yaml.safe_dump(targets))
    (folder / "owners.new").replace(folder / "owners.yml")


@contextlib.contextmanager
def watching(cluster, client, folder):
    """A Prometheus with the shipped configuration, but for its addresses and intervals."""
    config = yaml.safe_load(ALERTS.with_name("prometheus.yml").read_text())
    config |= {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(ALERTS)],
    }
    _, clients = config["scrape_configs"]
    clients["static_configs"][0]["targets"] = [urlsplit(client.serve_metrics()).netloc]
    list_owners(cluster, folder)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with reserved_address() as address:
        command = ["prometheus", f"--web.listen-address={address}", "--log.level=error"]
        command += [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
        with subprocess.Popen(command) as process:
            try:
                server = Prometheus(address)
                wait_until(server.is_ready, PATIENCE)
                # A rate or an increase has no value before the second scrape.
                targets = len(cluster.owners) + 1
                wait_until(lambda: len(server.ask("sum_over_time(up[1m]) >= 2")) == targets, PATIENCE)
                yield server
            finally:
                process.kill()


@pytest.fixture
def prometheus(needs_prometheus, cluster, client, tmp_path):
    with watching(cluster, client, tmp_path) as server:
        yield server


@contextlib.contextmanager
def training(address):
    """A little of everything that the dashboards show, until the end of the block."""
    done = threading.Event()
    ones = np.ones(4, np.float32)

    def train(one, other):
        one.bind("config", one.put(ones))
        with ps.serve() as elsewhere:
            elsewhere.client.table("mirrored", dim=4, init=ps.Zeros())
            ps.Mirror(elsewhere.client, one, "mirrored").sync()
        table = one.table("users", dim=4, init=ps.Zeros(), optimizer=ps.Adagrad(), max_rows=300)
        rounds = [
            each.parameters("w", ones, optimizer=ps.SGD(), consistency=ps.Sync(2)) for each in (one, other)
        ]
        for step in itertools.takewhile(lambda _: not done.wait(0.02), itertools.count()):
            ids = np.arange(10) + 5 * step
            table.push(ids, table.pull(ids))
            waiting = rounds[0].push_pull_async(ones)
            one.objects()  # so that the first worker's pull has begun to wait
            rounds[1].push_pull(ones)
            waiting.result()
            one.publish("policy", ones)
            other.latest("policy").pull()
            with contextlib.suppress(ps.NotFound):
                one.call("ps-0", "missing")

    with ps.connect(address) as one, ps.connect(address) as other:
        trainer = threading.Thread(target=train, args=(one, other))
        trainer.start()
        try:
            yield
        finally:
            done.set()
            trainer.join()


def test_every_panel_has_data_and_the_leak_panels_follow_a_holder_that_is_killed(
    cluster, client, prometheus, tmp_path
):
    def figure(title):
        return prometheus.panel("references", title)[0]["value"]

    def culprits():
        rows = prometheus.panel("references", "Holders and lines")
        return {(row["line"], row["value"]) for row in rows if row["holder"] == "leaker"}

    with training(cluster.address), Peer() as leaker:
        client.checkpoint()
        assert (figure("Reclaimed"), figure("Leases expired"), culprits()) == (0, 0, set())
        leaker.run("client = ps.connect(at, name='leaker', lease_ttl=ttl)", at=cluster.address, ttl=LEASE)
        leaker.run("import os\nkept = [client.put(np.zeros(1 << 20, np.uint8)) for _ in range(6)]")
        wait_until(lambda: figure("Leak suspects") == 6 and culprits() == {("peer:2", 6 << 20)}, PATIENCE)

        leaker.kill()
        wait_until(lambda: figure("Leak suspects") == 0 and not culprits(), PATIENCE)
        wait_until(lambda: figure("Reclaimed") >= 6 << 20 and figure("Leases expired") >= 3, PATIENCE)
        reclaimed = {row["reason"]: row["value"] for row in prometheus.panel("references", "Reclaimed forks")}
        assert reclaimed["lease_expired"] > 0 == reclaimed["revoked"]

        assert [query for query in queries(replicated=False) if not prometheus.ask(query)] == []
        for board in BOARDS:
            for variable in BOARDS[board]["templating"]["list"][1:]:
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                choices = {row[label] for row in prometheus.ask(selector)}
                assert choices == ({"tensorhold"} if label == "job" else {"ps-0", "ps-1", "ps-2"})

    assert not {name for name, _ in prometheus.alerts()} - {"TensorholdLeasesExpiring"}
    cluster.owners[1].kill()
    wait_until(lambda: ("TensorholdOwnerDown", "ps-1") in prometheus.alerts(), PATIENCE)
    assert prometheus.panel("cluster", "Owners down")[0]["value"] == 1
    (tmp_path / "data" / "ps-1" / "progress").write_text("damaged")
    cluster.owners[1].start()
    wait_until(lambda: ("TensorholdRolledBack", "ps-1") in prometheus.alerts(), PATIENCE)
    assert prometheus.panel("cluster", "Rolled back")[0]["value"] == 1


def test_the_replicas_row_and_alerts_follow_an_owner_that_is_lost_and_one_that_is_added(
    needs_prometheus, tmp_path
):
    def partitions():
        return {
            row["state"]: row["value"] for row in prometheus.panel("cluster", "Partitions") if row["value"]
        }

    def alerts():
        """Without that of failovers, which outlasts the test."""
        return prometheus.alerts() - {("TensorholdFailoversRepeating", None)}

    with (
        ps.local_cluster(owners=2, copies=2, args=["--log-level=error"]) as cluster,
        ps.connect(cluster.address) as client,
    ):
        await_ok(client, ["ps-0", "ps-1"])
        client.table("users", dim=4, init=ps.Zeros(), optimizer=ps.Sum()).pull(np.arange(1000))
        with watching(cluster, client, tmp_path) as prometheus:
            assert [query for query in queries(replicated=True) if not prometheus.ask(query)] == []
            assert (partitions(), prometheus.alerts()) == ({"ok": 12}, set())
            assert prometheus.panel("training", "Rows")[0]["value"] == 1000  # however many copies there are

            cluster.owners[1].kill()
            lost = ("TensorholdReplicatedOwnerDown", "ps-1")
            wait_until(lambda: alerts() == {lost, ("TensorholdCopiesMissing", None)}, PATIENCE)
            wait_until(lambda: partitions() == {"degraded": 12}, PATIENCE)
            wait_until(lambda: ("TensorholdFailoversRepeating", None) in prometheus.alerts(), PATIENCE)

            cluster.add_owner()
            client.drain("ps-1")
            del cluster.owners[1]
            list_owners(cluster, tmp_path)
            wait_until(lambda: prometheus.ask('tensorhold_copies{owner="ps-2", role="head"} > 0'), PATIENCE)
            wait_until(lambda: partitions() == {"ok": 12} and not alerts(), PATIENCE)
            assert any(row["value"] > 0 for row in prometheus.panel("cluster", "Catch-up traffic"))
