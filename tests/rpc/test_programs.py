"""Whole programs that import torch's names, and a share of torch's own tests."""

import socket
import sys
from pathlib import Path

import pytest
from support.docs import ROOT, isolated_shell
from support.scripts import python

from .torch_suite_differences import REASON_OF, TORCH_VERSION

torch = pytest.importorskip("torch", reason="tensorhold.rpc needs torch")

PROGRAM = """
import multiprocessing, sys
import torch
from torch.distributed import rpc
from torch.distributed.rpc import RRef

import neighbour
from vendored import Stranger


def double(rref):
    return rref.to_here() * 2


def work(rank):
    rpc.init_rpc(f"stage:{rank}", rank=rank, world_size=2)
    if rank == 0:
        print(RRef.__module__, sys.argv[1:], rpc.rpc_sync("stage:1", double, args=(RRef(2),)))
        print(rpc.rpc_sync("stage:1", neighbour.library_of, args=(RRef(0),)))
        try:
            rpc.rpc_sync("stage:1", Stranger)
        except RuntimeError as error:
            print(type(error).__name__)
    rpc.shutdown()


if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work, args=(1,))
    child.start()
    work(0)
    child.join()
    sys.exit(child.exitcode)
"""
NEIGHBOUR = """
import pathlib, sys
from torch.distributed.rpc import RRef

sys.path.append(str(pathlib.Path(__file__).with_name("venv")))


def library_of(rref):
    return isinstance(rref, RRef) and RRef.__module__
"""


def test_a_torch_program_runs_unchanged_with_its_children_and_its_folder(tmp_path):
    (tmp_path / "venv").mkdir()
    (tmp_path / "venv" / "vendored.py").write_text("class Stranger: ...")
    (tmp_path / "neighbour.py").write_text(NEIGHBOUR)
    (tmp_path / "program.py").write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as free:
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    printed = python(
        *("-m", "tensorhold.rpc", tmp_path / "program.py", "--help"),
        variables=master,
        stderr=r"(?s).*vendored:Stranger.*",
    )
    assert printed == "tensorhold.rpc._rref ['--help'] 4\ntensorhold.rpc._rref\nPermissionDenied\n"


ACROSS_MACHINES = """
import sys, torch
from tensorhold import rpc

rank = int(sys.argv[1])
try:
    rpc.init_rpc(f"w{rank}", rank=rank, world_size=2)
except RuntimeError as error:
    print(type(error).__name__, flush=True)
meeting = rpc.TensorPipeRpcBackendOptions(init_method="tcp://10.1.0.1:29501")
rpc.init_rpc(f"w{rank}", rank=rank, world_size=2, rpc_backend_options=meeting, key_file="keys/owner.key")
total = rpc.remote(1 - rank, torch.sum, args=(torch.ones(1 << 20),)).to_here()
print(rpc.get_server().address.partition(":")[0], total.item(), flush=True)
rpc.shutdown()
"""
TWO_NETWORKS = """
psctl keygen keys >/dev/null
unshare --net sleep 200 &
other=$!
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
ip link add near type veth peer name far netns $other
ip address add 10.1.0.1/24 dev near && ip link set near up
nsenter --target $other --net sh -c 'ip address add 10.1.0.2/24 dev far && ip link set far up'
nsenter --target $other --net ip link set lo up
export MASTER_ADDR=10.1.0.1 MASTER_PORT=29500
nsenter --target $other --net python program.py 1 >far.txt &
python program.py 0
wait $!
cat far.txt
"""


def test_across_machines_workers_are_refused_without_keys_and_work_with_them(tmp_path, psctl):
    (tmp_path / "program.py").write_text(ACROSS_MACHINES)
    printed = isolated_shell(TWO_NETWORKS, [psctl.parent, Path(sys.executable).parent], tmp_path)
    assert printed == "PermissionDenied\n10.1.0.1 1048576.0\nPermissionDenied\n10.1.0.2 1048576.0\n"


def test_a_share_of_torchs_own_tests():
    pytest.importorskip("expecttest", reason="torch's tests import it")
    if not torch.__version__.startswith(f"{TORCH_VERSION}."):
        pytest.skip(f"the differences are listed for torch {TORCH_VERSION}")
    printed = python(Path(__file__).with_name("torch_suite.py"), "--quick", stderr=r"(?s).*")
    assert "rpc_test: " in printed and "dist_autograd_test: " in printed


def test_the_migration_page_counts_the_differences():
    rows = (ROOT / "docs" / "from-torch-rpc.md").read_text().splitlines()
    for reason in set(REASON_OF.values()):
        suites = [name.partition(".")[0] for name, listed in REASON_OF.items() if listed == reason]
        counts = " | ".join(str(suites.count(suite) or "") for suite in ("rpc_test", "dist_autograd_test"))
        assert f"| {reason} | {counts} |".replace("|  |", "| |") in "\n".join(rows), reason
