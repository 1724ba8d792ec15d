"""One suite for two back ends: torch on CUDA, and the double in the processes that test_double.py starts."""

import os
from contextlib import ExitStack

import pytest

import tensorhold as ps

# As in cuda_rig.cu: streams that share a hardware queue would wait for each other, and so would a kernel's
# loading. CUDA reads these when it starts, which no test has made it do yet.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
os.environ.setdefault("CUDA_MODULE_LOADING", "EAGER")


@pytest.fixture(scope="session")
def rig(double_library):
    if os.environ.get("TENSORHOLD_TEST_DOUBLE"):
        from device.double_rig import DoubleRig

        return DoubleRig(double_library)
    if ps.device_count() == 0:
        pytest.skip("CUDA: there is no GPU; test_double.py runs what it can against the double")
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("CUDA: this torch cannot use the GPU")
    from device.cuda_rig import CudaRig

    return CudaRig()


@pytest.fixture(scope="session")
def torch(rig):
    return rig.torch


@pytest.fixture(scope="module")
def cluster(rig):
    """Two psd processes with a GPU."""
    with ps.local_cluster(owners=2, args=[*rig.psd_flags, "--devices", "cuda:0"]) as started:
        yield started


@pytest.fixture
def client(cluster):
    with ps.connect(cluster.address, timeout=30) as connected:
        yield connected
        for each in connected.objects():
            connected.drop(each.name)


@pytest.fixture
def serving(rig):
    """serving(name=function, ...) starts ps-0 in this process, with a GPU, and gives a client of it."""
    with ExitStack() as stack:

        def start(**functions):
            server = stack.enter_context(ps.serve(functions=functions, devices=["cuda:0"]))
            return stack.enter_context(ps.connect(server.address, timeout=30))

        yield start
