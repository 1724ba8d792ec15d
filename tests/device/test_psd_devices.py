"""The settings and metrics of a real psd, with the double as its GPUs; and a process that has none."""

import re
import shutil

import numpy as np
import pytest
from support.peer import Peer
from support.programs import FREE_PORTS, Daemon, http_get, metric, run
from support.scripts import python
from support.waiting import wait_until

import tensorhold as ps

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
WHY_NONE = r"device 'cuda:0' is not available: .*(driver|toolkit|GPU|device)"


@pytest.fixture
def command(psd, double_library):
    return psd, *FREE_PORTS, "--plugin", double_library


def on(device, name, labels=""):
    return f'tensorhold_{name}{{device="cuda:{device}"{labels}}}'


def test_without_a_gpu_psd_refuses_to_start_and_says_why(psd):
    finished = run(psd, *FREE_PORTS, "--devices", "cuda:0", variables=NO_GPU)
    assert finished.returncode != 0
    assert re.search(WHY_NONE, finished.stderr)


def test_without_a_gpu_python_says_why():
    source = """
import numpy as np, tensorhold as ps
class Elsewhere:
    __dlpack__ = None
    def __dlpack_device__(self): return 2, 0
assert ps.device_count() == 0
with ps.serve() as server:
    ref = server.client.put(np.ones(2))
    server.client.flush()
    for ask in (lambda: ps.serve(devices=["cuda:0"]), lambda: ref.to_here(device="cuda"),
                lambda: server.client.put(Elsewhere())):
        try:
            ask()
        except ps.InvalidArgument as error:
            print(error)
    future = ps.Future()
    future.set_result([Elsewhere()])
    assert len(future.result()) == 1
"""
    assert len(re.findall(WHY_NONE, python("-c", source, variables=NO_GPU))) == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"devices": ["gpu"]}, "'gpu' is not a device"),
        ({"devices": 0}, "'0' is not a device"),
        ({"max_device_memory": -1}, "max_device_memory must be a number of bytes"),
        ({"max_device_memory": 1.5}, "max_device_memory must be an int"),
        ({"max_device_memory": "lots"}, "'lots' is not a size"),
    ],
)
def test_serve_refuses_bad_settings(options, complaint):
    with pytest.raises(ps.InvalidArgument, match=complaint):
        ps.serve(**options)


@pytest.mark.parametrize(
    ("flags", "variables", "config"),
    [
        (["--devices", "cuda:0,cuda:1", "--max-device-memory", "2MiB"], {}, 'devices = "cuda:7"'),
        ([], {"TENSORHOLD_DEVICES": "cuda:0,cuda:1", "TENSORHOLD_MAX_DEVICE_MEMORY": "2 MiB"}, ""),
        ([], {}, 'devices = ["cuda:0", "cuda:1"]\nmax_device_memory = 2097152'),
        ([], {}, 'devices = "cuda:0,cuda:1"\nmax-device-memory = "2MiB"'),
    ],
    ids=["flags", "variables", "toml-array", "toml-text"],
)
def test_settings_from_each_source(command, tmp_path, flags, variables, config):
    (tmp_path / "psd.toml").write_text(config)
    with Daemon(*command, "--config", tmp_path / "psd.toml", *flags, variables=variables) as daemon:
        for device in (0, 1):
            assert metric(daemon.metrics_url, on(device, "memory_limit_bytes")) == 2 << 20


@pytest.mark.parametrize(
    ("flags", "variables", "config", "complaint"),
    [
        (["--devices", "gpu0"], {}, "", "--devices.*'gpu0' is not a device"),
        (["--devices", "cuda:2"], {}, "", "'cuda:2' is not available: this process sees only 2 GPUs"),
        (["--max-device-memory", "lots"], {}, "", "--max-device-memory.*'lots' is not a size"),
        ([], {"TENSORHOLD_DEVICES": "cuda:-1"}, "", "TENSORHOLD_DEVICES.*'cuda:-1' is not a device"),
        (
            [],
            {"TENSORHOLD_MAX_DEVICE_MEMORY": "1XB"},
            "",
            "TENSORHOLD_MAX_DEVICE_MEMORY.*'1XB' is not a size",
        ),
        ([], {}, "devices = [0]", "psd.toml.*devices.*text in quotes"),
        ([], {}, "max_device_memory = -1", "psd.toml.*'-1' is not a size"),
    ],
)
def test_a_bad_setting_is_refused_with_its_source(command, tmp_path, flags, variables, config, complaint):
    (tmp_path / "psd.toml").write_text(config)
    finished = run(*command, "--config", tmp_path / "psd.toml", *flags, variables=variables)
    assert finished.returncode != 0
    assert re.search(complaint, finished.stderr), finished.stderr


@pytest.fixture
def daemon(command):
    with Daemon(*command, "--devices=cuda:0", "--max-device-memory=1MiB") as started:
        yield started


def test_memory_is_counted_limited_and_given_back(daemon):
    def in_use():
        return metric(daemon.metrics_url, on(0, "memory_bytes", ',kind="tensors"'))

    large = np.ones(600_000, np.uint8)
    with ps.connect(daemon.address) as client:
        assert in_use() == 0
        first = client.put(large, device="cuda:0")
        assert first.to_here().all()
        assert in_use() == large.nbytes
        with pytest.raises(ps.ResourceExhausted, match="cuda:0"):
            client.put(large, device="cuda:0").to_here()
        first.release()
        wait_until(lambda: in_use() == 0)
        assert client.put(large, device="cuda:0").to_here().all()


def test_a_fault_on_an_owner_is_told_once_by_flush_and_for_good_by_psctl(double_library, psctl):
    with Peer() as owner:
        address, metrics_url = owner.run(
            """
            import ctypes
            double = ctypes.CDLL(library)
            server = ps.serve(devices="cuda:0", metrics_listen="127.0.0.1:0")
            server.address, server.metrics_url
            """,
            library=str(double_library),
        )
        with ps.connect(address) as client, ps.connect(address) as reader:
            client.parameters("w", np.ones(9), optimizer=ps.Sum(), device="cuda:0").push(np.ones(9))
            reader.parameters("w")
            client.flush()
            assert metric(metrics_url, on(0, "device_failed")) == 0
            owner.run("double.double_fail(0, None); double.double_settle(); None")
            for each in (reader, client):
                with pytest.raises(ps.Unavailable, match="on ps-0: device 'cuda:0' has failed"):
                    each.flush()
                each.flush()
        assert metric(metrics_url, on(0, "device_failed")) == 1
        status = run(psctl, "--addr", address, "status")
        assert status.returncode == 3
        assert "degraded" in status.stdout
        assert "'cuda:0' has failed" in status.stderr


def test_waits_and_the_cache_are_counted(daemon):
    with ps.connect(daemon.address) as client:
        ref = client.put(np.full(8, 2, np.float32), device="cuda:0")
        for _ in range(3):
            assert client.call("ps-0", "mul", np.full(8, 3, np.float32), ref).tolist() == [6] * 8
    url = daemon.metrics_url
    assert metric(url, on(0, "stream_waits_total")) > 0
    assert metric(url, on(0, "constant_cache_hits_total")) == 2
    assert metric(url, on(0, "constant_cache_misses_total")) == 1
    if shutil.which("promtool") is not None:  # a bare GPU machine has none
        result = run("promtool", "check", "metrics", input=http_get(url), stdin=None)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
