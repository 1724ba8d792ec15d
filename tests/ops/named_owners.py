"""Host names of several numbers, and of none. test_addresses.py runs this in namespaces of its own."""

import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from support.programs import Daemon

import tensorhold as ps

MEMBERS = "--members=ps-0=ps-0:7420,ps-1=ps-1:7420"


def name(**numbers):
    lines = [f"{number} {host.replace('_', '-')}\n" for host in numbers for number in numbers[host].split()]
    Path("hosts").write_text("".join(lines))


def owner(index, number):
    return Daemon("psd", f"--name=ps-{index}", f"--listen={number}:7420", "--metrics-listen=off", MEMBERS)


def silent_name_server():
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 53))
    server.settimeout(60)
    return server


def assert_ps_0_reaches_ps_1(client):
    with client.put(np.ones(1), on="ps-1") as there:
        assert client.call("ps-0", "sum", there) == 1


def every_number():
    name(ps_0="127.0.0.8 127.0.0.9 127.0.0.2", ps_1="127.0.0.9 ::1")
    with owner(0, "127.0.0.2"), owner(1, "[::1]"):
        for seed in ("ps-0:7420", "ps-1:7420"):
            with ps.connect(seed) as client:
                assert_ps_0_reaches_ps_1(client)


def listening():
    name(six="::1", partly_six="10.9.9.9 ::1", partly_four="10.9.9.9 127.0.0.2")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for host in ("six", "partly-six"):
        with (
            ps.serve(listen=f"{host}:7420", metrics_listen="partly-four:0") as server,
            ps.connect(f"{host}:7420") as client,
        ):
            assert server.address == "[::1]:7420"
            for url in (server.metrics_url, client.serve_metrics("partly-four:0")):
                assert b"tensorhold_" in direct.open(url).read()


def silence():
    name(ps_0="127.0.0.2", ps_1="127.0.0.3")
    with silent_name_server() as server, owner(0, "127.0.0.2"):
        with owner(1, "127.0.0.3"):
            client = ps.connect("absent:7420,ps-0:7420", lease_ttl=2)
            kept = client.put(7, on="ps-0")
            assert_ps_0_reaches_ps_1(client)
            name(ps_0="127.0.0.2")
        while b"ps-1" not in server.recv(512):
            pass
        for _ in range(30):
            assert kept.to_here(timeout=10) == 7
            time.sleep(0.1)
        with owner(1, "127.0.0.3"):  # its last number serves while the name server says nothing
            assert_ps_0_reaches_ps_1(client)
        with pytest.raises(ps.Unavailable, match="cannot resolve the host 'absent'"):
            ps.connect("absent:7420", timeout=0.2)
        client.close()


def swapping():
    name(ps_0="127.0.0.2", ps_1="127.0.0.3")
    with owner(0, "127.0.0.2"), owner(1, "127.0.0.3"):
        client = ps.connect("ps-0:7420")
        assert_ps_0_reaches_ps_1(client)
        client.flush()
    name(ps_0="127.0.0.3", ps_1="127.0.0.2")
    with owner(0, "127.0.0.3"), owner(1, "127.0.0.2"), client:
        assert all(client.debug_info(member.name) for member in client.members())
        assert_ps_0_reaches_ps_1(client)


def main(story):
    assert Path("/proc/1/comm").read_text() == "bash\n", "this must have namespaces of its own"
    Path("hosts").touch()
    Path("host.conf").write_text("multi on\n")
    Path("nsswitch.conf").write_text("hosts: files dns\n" if story == "silence" else "hosts: files\n")
    # One look-up then lasts longer than the test may, so whatever waits for one fails.
    Path("resolv.conf").write_text("nameserver 127.0.0.1\n" * 3 + "options timeout:30 attempts:5\n")
    for file in ("hosts", "host.conf", "nsswitch.conf", "resolv.conf"):
        subprocess.run(["mount", "--bind", file, f"/etc/{file}"], check=True)
    globals()[story]()
    print("passed")


if __name__ == "__main__":
    main(sys.argv[1])
