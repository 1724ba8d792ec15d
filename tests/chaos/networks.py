"""The two networks that the chaos runs on. Each fault is a context manager, and heals at the block's end."""

import contextlib
import subprocess
import threading

from support.programs import reserved_address
from support.proxy import Proxy

_ONE_WAY = ((True, False), (False, True))  # whether what comes in is lost, and what goes out


def _run(command, script):
    subprocess.run(command, input=script, text=True, check=True)


class Namespaces:
    """A network namespace for each node, on a bridge in this process's, which must be a fresh one.

    This process reaches every node at all times.
    """

    _HERE = "10.0.0.254"

    def __init__(self, nodes):
        if subprocess.check_output(["ip", "link", "show", "up"]):
            raise RuntimeError("this network namespace is in use: it has links that are up")
        self.victims = list(nodes)
        self._hosts = {node: f"10.0.0.{number}" for number, node in enumerate(nodes, 1)}

        outer = ["link set lo up", "link add hub up type bridge", f"address add {self._HERE}/24 dev hub"]
        for node in nodes:
            outer += [
                f"netns add {node}",
                f"link add name {node} up master hub type veth peer eth0 netns {node}",
            ]
        _run(["ip", "-batch", "-"], "\n".join(outer))
        for node, host in self._hosts.items():
            # Without offloads a packet is 1,500 bytes, and not up to 64 KiB that are lost or kept together.
            inner = ["link set lo up", "link set eth0 up gso_max_segs 1", f"address add {host}/24 dev eth0"]
            _run(["ip", "-netns", node, "-batch", "-"], "\n".join(inner))

    def prefix(self, node):
        return ["ip", "netns", "exec", node]

    def host(self, node):
        return self._hosts[node]

    def address(self, owner):
        return f"{self._hosts[owner]}:7420"

    def flags(self, owner):
        return ["--listen", self.address(owner), "--metrics-listen", f"{self._hosts[owner]}:9420"]

    def partition(self, node, rng):
        """From some or all of the others, in one direction or both."""
        others = [other for other in self._hosts if other != node]
        some = rng.sample(others, rng.choice([len(others), rng.randint(1, len(others))]))
        return self.cut(node, some, *rng.choice([(True, True), *_ONE_WAY]))

    def one_way_partition(self, node, rng):
        return self.cut(node, [other for other in self._hosts if other != node], *rng.choice(_ONE_WAY))

    def cut(self, node, others, incoming=True, outgoing=True):
        hosts = ", ".join(map(self.host, others))
        return self._filtered(
            node, f"ip saddr {{ {hosts} }} drop" * incoming, f"ip daddr {{ {hosts} }} drop" * outgoing
        )

    def loss(self, node, rng):
        chance = f"numgen random mod 100 < {rng.choice([2, 10, 30])} drop"
        return self._filtered(
            node, f"ip saddr != {self._HERE} {chance}", f"ip daddr != {self._HERE} {chance}"
        )

    @contextlib.contextmanager
    def _filtered(self, node, incoming, outgoing):
        """What a node sends is dropped where it arrives: TCP is told of a drop on its own side."""
        rules = dict.fromkeys(self._hosts, "")
        if outgoing:
            rules = dict.fromkeys(self._hosts, f"ip saddr {self._hosts[node]} {outgoing}")
        rules[node] = incoming
        table = f"table ip {node}"
        chain = "chain input { type filter hook input priority 0; %s; }"
        with contextlib.ExitStack() as healing:
            for where, rule in rules.items():
                if rule:
                    nft = [*self.prefix(where), "nft", "-f", "-"]
                    _run(nft, f"{table} {{\n{chain % rule}\n}}\n")
                    healing.callback(_run, nft, f"delete {table}\n")
            yield


class Loopback:
    """A proxy before each owner, through which clients and the other owners reach it."""

    def __init__(self, owners, stack):
        self.victims = list(owners)
        self._listening = {owner: stack.enter_context(reserved_address()) for owner in owners}
        self._proxies = {owner: stack.enter_context(Proxy(self._listening[owner])) for owner in owners}

    def prefix(self, node):
        return []

    def address(self, owner):
        return self._proxies[owner].address

    def flags(self, owner):
        return ["--listen", self._listening[owner], "--metrics-listen", "127.0.0.1:0"]

    @contextlib.contextmanager
    def partition(self, owner, rng):
        proxy, loses = self._proxies[owner], rng.random() < 0.5
        proxy.hold()
        try:
            yield
        finally:
            if loses:
                proxy.cut()
            proxy.release()

    @contextlib.contextmanager
    def loss(self, owner, rng):
        """An encrypted stream cannot lose single messages, so it loses all that is on its way, repeatedly."""
        healed, period = threading.Event(), rng.uniform(0.1, 0.5)

        def cut():
            while not healed.wait(period):
                self._proxies[owner].cut()

        cutter = threading.Thread(target=cut)
        cutter.start()
        try:
            yield
        finally:
            healed.set()
            cutter.join()
