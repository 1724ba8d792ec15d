"""The two ways to an owner on this host, and the proof that a sample took the one that it names."""

import json
import re
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

from measure import output_of

import tensorhold as ps

TCP, ONE_HOST = "TCP", "one host"


def shared_bytes(cluster):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    total = 0
    for owner in cluster.owners:
        with opener.open(owner.metrics_url, timeout=30) as page:
            total += float(re.search(rb"^tensorhold_shared_bytes_total\S* (\S+)$", page.read(), re.M)[1])
    return total


def checked(cluster, path, sampler, payload=1):
    """Over TCP nothing may go through shared memory during a sample; on one host, `payload` bytes must."""

    def sample():
        before = shared_bytes(cluster)
        value = sampler()
        moved = shared_bytes(cluster) - before
        took_it = moved == 0 if path == TCP else moved >= payload
        assert took_it, f"a sample named '{path}' moved {moved:,.0f} bytes through shared memory"
        return value

    return sample


@dataclass
class Path:
    name: str
    cluster: ps.LocalCluster
    client: ps.Client

    def checked(self, sampler, payload=1):
        return checked(self.cluster, self.name, sampler, payload)

    def require_link(self):
        """The client's messages must be taking this path, as the owner sees it."""
        rows = json.loads(output_of("psctl", "leases", "--addr", self.cluster.address, "-o", "json"))
        links = {row["link"] for row in rows if row["holder"] == f"bench, {self.name}"}
        assert links == {"tcp" if self.name == TCP else "shm"}, f"the path '{self.name}' has the link {links}"


@contextmanager
def both_paths():
    """A fresh psd, and a Path to it under each of TCP and ONE_HOST."""
    with (
        ps.local_cluster() as cluster,
        ps.connect(cluster.address, name=f"bench, {TCP}", shared_memory=False) as far,
        ps.connect(cluster.address, name=f"bench, {ONE_HOST}") as near,
    ):
        yield {TCP: Path(TCP, cluster, far), ONE_HOST: Path(ONE_HOST, cluster, near)}
