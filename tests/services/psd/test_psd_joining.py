"""Owners that must not join a replicated cluster, and what is left unchanged."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.etcd import etcd_on_loopback
from support.partitions import await_ok, await_partitions, member_names
from support.programs import FREE_PORTS, Daemon, http_get, run
from support.waiting import wait_until

import tensorhold as ps

KEY = "/tensorhold/main/map"


class Site:
    """An etcd, and owners whose data directories lie beside its own."""

    def __init__(self, psd, etcd, folder, stack):
        self.etcd, self.folder = etcd, folder
        self._psd, self._stack = psd, stack

    def start(self, name, *flags):
        """Returns once every partition has its copies."""
        daemon = self._stack.enter_context(Daemon(*self._command(name), *flags))
        with ps.connect(daemon.address) as client:
            owners = member_names(client)[:2]
            await_partitions(
                client, lambda seen: all(len(p.copies) == len(owners) for p in seen), "all serve"
            )
        return daemon

    def refusal(self, name, *flags):
        before = self.stored()
        result = run(*self._command(name), *flags)
        assert result.returncode in (1, 2), result.stderr
        assert self.stored() == before
        return result.stderr

    def stored(self):
        return self.etcdctl("get", "--prefix", "/tensorhold/")

    def etcdctl(self, *words, **options):
        result = run("etcdctl", "--endpoints", self.etcd.urls, *words, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _command(self, name):
        own = ("--name", name, "--host", name, "--data-dir", self.folder / name)
        return (self._psd, *FREE_PORTS, *own, "--etcd", self.etcd.urls, "--cluster=main", "--partitions=2")


@pytest.fixture
def site(psd, tmp_path):
    with etcd_on_loopback(tmp_path) as etcd, contextlib.ExitStack() as stack:
        yield Site(psd, etcd, tmp_path, stack)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_a_name_that_is_taken_is_refused(site):
    first = site.start("a")
    said = site.refusal("b", "--name=a")
    assert "'a'" in said
    assert first.address in said


def test_another_clusters_data_directory_is_refused(site):
    site.start("a")
    assert site.start("b", "--cluster=other").stop() == 0
    before = files_in(site.folder / "b")
    assert str(site.folder / "b") in site.refusal("b")
    assert files_in(site.folder / "b") == before


def test_an_owner_without_a_disk_is_refused_among_those_with_one(site, psd):
    site.start("a")
    result = run(psd, *FREE_PORTS, "--name=b", "--in-memory", "--etcd", site.etcd.urls, "--cluster=main")
    assert result.returncode in (1, 2)
    assert "data director" in result.stderr


def test_listening_everywhere_needs_an_address_to_advertise(site):
    assert "advertise" in site.refusal("a", "--listen=0.0.0.0:0", "--insecure")


@pytest.mark.parametrize("accident", ["wiped", "restored"])
def test_an_etcd_that_lost_the_map_changes_nothing_until_the_map_is_put_back(site, psctl, accident):
    data, snapshot = site.folder / "etcd", site.folder / "snapshot"
    first = site.start("a")
    if accident == "restored":
        with site.etcd.killed():
            shutil.copytree(data, snapshot)
    site.start("b")

    def map_errors():
        rows = json.loads(run(psctl, "--addr", first.address, "status", "-o", "json").stdout)
        return [row["map_error"] is not None for row in rows]

    with ps.connect(first.address) as client:
        counter = client.parameters("counter", np.zeros(1), optimizer=ps.Sum())
        before = await_ok(client, ["a", "b"])
        with site.etcd.killed():
            shutil.rmtree(data)
            if accident == "restored":
                snapshot.rename(data)
        lost = site.stored()
        wait_until(lambda: map_errors() == [True, True], PATIENCE)
        counter.push(np.ones(1))
        with pytest.raises(ps.Error):
            client.set_copies(1, timeout=3)
        shutil.copytree(site.folder / "b", site.folder / "b-again")
        assert KEY in site.refusal("b-again", "--name=b")
        assert [each.copies for each in client.partitions()] == [each.copies for each in before]
        assert site.stored() == lost

        maps = [(site.folder / name / "map.json").read_text() for name in "ab"]
        site.etcdctl("put", KEY, stdin=None, input=max(maps, key=lambda text: json.loads(text)["version"]))
        wait_until(lambda: map_errors() == [False, False], PATIENCE)
        site.start("c")
        wait_until(lambda: any("c" in each.copies for each in client.partitions()), PATIENCE)
        assert counter.pull() == [1]


def test_the_docs_list_the_metrics_that_only_a_replicated_owner_has(site, psd):
    def served(daemon):
        return set(re.findall(r"^# TYPE tensorhold_(\w+) (\w+)$", http_get(daemon.metrics_url), re.MULTILINE))

    docs = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text()
    section = docs.partition("## A replicated cluster")[2]
    with Daemon(psd, *FREE_PORTS) as static:
        added = served(site.start("a")) - served(static)
    assert added == set(re.findall(r"^\| `(\w+)[^|]*\| (\w+) \|", section, re.MULTILINE))
