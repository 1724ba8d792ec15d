"""Fixtures for all Python tests, which use the build in $TENSORHOLD_BUILD_DIR, or build/release."""

import fcntl
import functools
import os
import signal
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
BUILD = (TESTS.parent / os.environ.get("TENSORHOLD_BUILD_DIR", "build/release")).resolve()

# Test modules import `tensorhold` and `support` at collection, and so do the processes that they start.
IMPORT_PATH = [str(BUILD / "python"), str(TESTS)]
sys.path[:0] = IMPORT_PATH
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*IMPORT_PATH, os.environ.get("PYTHONPATH")]))

# A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build_dir():
    if not BUILD.is_dir():
        pytest.fail(f"{BUILD} does not exist: run ./dev build, or set TENSORHOLD_BUILD_DIR", pytrace=False)
    return BUILD


@pytest.fixture(scope="session")
def psd(build_dir):
    return build_dir / "bin" / "psd"


@pytest.fixture(scope="session")
def psctl(build_dir):
    return build_dir / "bin" / "psctl"


@pytest.fixture(scope="session")
def double_library(build_dir):
    return build_dir / "lib" / "libtensorhold_double.so"


@pytest.fixture
def default_ports():
    """For a test that uses 7420 or 9420 outside a network namespace. Such tests take turns."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def cluster():
    """Two fresh owners, ps-0 and ps-1."""
    import tensorhold as ps

    with ps.local_cluster(owners=2) as started:
        yield started


@pytest.fixture
def client(cluster):
    import tensorhold as ps

    with ps.connect(cluster.address, timeout=20) as connected:
        yield connected


@pytest.fixture(params=["shared_memory", "tcp"])
def either_path(request, monkeypatch):
    """Runs a test twice: with large payloads in shared memory, and as between two hosts."""
    import tensorhold as ps

    if request.param == "tcp":
        monkeypatch.setattr(ps, "connect", functools.partial(ps.connect, shared_memory=False))
