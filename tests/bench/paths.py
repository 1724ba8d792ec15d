"""The two ways to an owner on this host, and the proof that a sample took the one that it names."""

import json
import os
import re
import socket
import struct
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from measure import output_of

import tensorhold as ps

TCP, ONE_HOST = "TCP", "one host"
TCP_INFO_BYTES = struct.Struct("120xQQ")  # tcpi_bytes_acked and tcpi_bytes_received of Linux's tcp_info


def metric_of(owner, name):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        owner.metrics_url, timeout=30
    ) as page:
        return float(re.search(rf"^tensorhold_{name}\S* (\S+)$", page.read().decode(), re.M)[1])


def shared_bytes(cluster):
    return sum(metric_of(owner, "shared_bytes_total") for owner in cluster.owners)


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

    def wire_bytes(self):
        """All that this process's TCP connections to the owners have carried, as the kernel counts it."""
        ports = {int(owner.address.rpartition(":")[2]) for owner in self.cluster.owners}
        total = 0
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                    continue
                with socket.socket(fileno=os.dup(descriptor)) as link:
                    if link.proto == socket.IPPROTO_TCP and link.getpeername()[1] in ports:
                        info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_BYTES.size)
                        total += sum(TCP_INFO_BYTES.unpack(info))
        return total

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
