"""Starts, pauses and ends the peers: torch RPC, Ray and Redis.

A peer starts at its first sample and serves the whole run. Between its samples all its processes are
stopped, because they poll while they are idle, and would slow whatever is measured next.
"""

import importlib.metadata
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from measure import CACHE, Skipped, cached_package

# The peers run what they are sent, so each gets a network with only loopback. The PID namespace and
# the two signals see to it that no process of theirs outlives this one, even if it is killed.
NAMESPACES = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"),
]
SETTINGS = {
    "TP_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "OMP_NUM_THREADS": "1",  # peer_store.py raises it where more are faster
    "THP_MEM_ALLOC_ENABLE": "1",  # torch's large tensors in huge pages, as Tensorhold's are
}
PATIENCE = 180  # seconds, beyond those of the sample
RAY_FOLDER, REDIS_FOLDER = cached_package("ray"), cached_package("redis")
REDIS_SERVER = shutil.which("redis-server") or shutil.which(CACHE / "redis" / "redis-server")


def version(package):
    """None if it is not installed."""
    found = importlib.metadata.distributions(
        name=package, path=[str(RAY_FOLDER), str(REDIS_FOLDER), *sys.path]
    )
    return next((distribution.version for distribution in found), None)


@cache
def can_isolate():
    has_tools = shutil.which("setpriv") and shutil.which("unshare")
    return has_tools and subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode == 0


def family(pid):
    """That process and its descendants."""
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    members = [pid]
    for member in members:
        members.extend(children.get(member, ()))
    return members


def torch_lacks():
    return None if version("torch") else "'./dev setup --torch' installs it"


def ray_lacks():
    if not (version("ray") and version("torch")):
        return "'./dev setup --ray' installs it"
    return None if can_isolate() else "Ray runs only in namespaces of its own, and none can be made here"


def redis_lacks():
    has_all = REDIS_SERVER and version("redis") and version("hiredis")
    return None if has_all else "'./dev setup --redis' installs it"


class Peer:
    """`lacks()` says why it cannot run here, or gives None. `packages` is a folder for its Python path."""

    def __init__(self, name, lacks, program, *arguments, packages=None):
        self.name = name
        self._lacks = lacks
        self._packages = packages
        self._command = [sys.executable, Path(__file__).with_name(program), *arguments]
        self._process = None

    def time(self, workload, effort):
        """The median seconds of one call. peer_workloads.py names the workloads."""
        return self._sample(workload, "time", effort)

    def rate(self, workload, effort):
        """Calls a second."""
        return self._sample(workload, "rate", effort)

    def rate_in_flight(self, effort):
        return self._sample("small pull", "in flight", effort)

    def end(self):
        if self._process is None:
            return
        self._signal(signal.SIGCONT)
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.communicate("\n", timeout=10)
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._process = None
        self._folder.cleanup()

    def _sample(self, workload, measure, effort):
        self._require(effort)
        if self._process is None:
            self._start()
        self._signal(signal.SIGCONT)
        answer = ""
        with suppress(BrokenPipeError):
            print(json.dumps([workload, measure, effort.seconds]), file=self._process.stdin, flush=True)
            if select.select([self._process.stdout], [], [], 4 * effort.seconds + PATIENCE)[0]:
                answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.name} gave no answer for '{workload}':\n{self._log.read_text()}")
        self._signal(signal.SIGSTOP)
        return float(answer)

    def _require(self, effort):
        if not effort.peers:
            raise Skipped("--no-peers")
        if reason := self._lacks():
            raise Skipped(reason)

    def _start(self):
        self._folder = tempfile.TemporaryDirectory(prefix="peer", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name) / "log"
        environment = os.environ | SETTINGS
        if self._packages:  # Ray's workers must find them too, and the class of the actor
            environment["PYTHONPATH"] = f"{self._packages}:{Path(__file__).resolve().parent}"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*(NAMESPACES if can_isolate() else ()), *self._command, self._folder.name],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # Ctrl-C is for this process, which then ends the peer
            )

    def _signal(self, number):
        if self._process.poll() is None:  # or its id may be another process's by now
            for pid in family(self._process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)


TORCH_TCP = Peer("torch RPC (TCP)", torch_lacks, "torch_peer.py", "tcp")
TORCH = Peer("torch RPC (one host)", torch_lacks, "torch_peer.py", "default")
RAY = Peer("Ray", ray_lacks, "ray_peer.py", packages=RAY_FOLDER)
REDIS = Peer("Redis", redis_lacks, "redis_peer.py", REDIS_SERVER, packages=REDIS_FOLDER)  # for tables only
PROGRAM_ON_TORCH = Peer("torch.distributed.rpc", torch_lacks, "rpc_program.py", "torch")
PROGRAM_ON_TENSORHOLD = Peer("tensorhold.rpc", torch_lacks, "rpc_program.py", "tensorhold")
ALL = (TORCH_TCP, TORCH, RAY, REDIS)


def end_all():
    for peer in ALL:
        peer.end()
