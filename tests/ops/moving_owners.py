"""Owners that are known by name, as pods are. test_addresses.py runs this in namespaces of its own."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
from support.etcd import etcd_on_loopback
from support.partitions import await_dropped, await_ok
from support.programs import Daemon

import tensorhold as ps

HOSTS = Path("hosts")
hosts = {"etcd": "127.0.0.1"}


def ip(*words):
    subprocess.run(["ip", "address", *words, "dev", "lo"], check=True)


def start(stack, name, host, etcd=None):
    ip("add", f"{host}/32")
    hosts[name] = host
    HOSTS.write_text("".join(f"{number} {known}\n" for known, number in hosts.items()))
    flags = ["--name", name, "--listen", f"{host}:7420", "--metrics-listen=off"]
    flags += ["--data-dir", Path(name).resolve()]
    if etcd:
        flags += ["--etcd", etcd.urls.replace("127.0.0.1", "etcd"), "--cluster=main", "--partitions=2"]
        flags += ["--advertise", f"{name}:7420", "--host", name]
    else:
        flags += ["--members=ps-0=ps-0:7420,ps-1=ps-1:7420"]
    return stack.enter_context(Daemon("psd", *flags, "--insecure"))


def assert_ps_0_reaches_ps_1(client):
    with client.put(np.ones(1), on="ps-1") as there:
        assert client.call("ps-0", "add", there, np.ones(1)) == 2


def take_away(daemon, host, how):
    if how == "stops":
        assert daemon.stop() == 0
        ip("del", f"{host}/32")
    else:
        ip("del", f"{host}/32")  # first, so that nobody hears the connections close
        daemon.process.kill()
        daemon.process.wait()


def static(stack, how):
    start(stack, "ps-0", "10.0.0.1")  # while its peer's name does not resolve
    client = stack.enter_context(ps.connect("ps-0:7420", shared_memory=False, on_rollback="warn"))
    early = client.call_async("ps-1", "identity", 7)
    mover = start(stack, "ps-1", "10.0.0.2")
    assert early.result() == 7
    total = client.parameters("total", np.zeros(1 << 18), optimizer=ps.Sum())
    total.push(np.ones(1 << 18))
    assert_ps_0_reaches_ps_1(client)

    if how == "vanishes":
        client.checkpoint()
    take_away(mover, "10.0.0.2", how)
    start(stack, "ps-1", "10.0.0.3")
    assert (total.pull() == 1).all()
    assert_ps_0_reaches_ps_1(client)


def replicated(stack, how):
    etcd = stack.enter_context(etcd_on_loopback(Path.cwd()))
    stayer = start(stack, "ps-0", "10.0.0.1", etcd)
    mover = start(stack, "ps-1", "10.0.0.2", etcd)
    client = stack.enter_context(ps.connect("ps-0:7420", shared_memory=False))
    await_ok(client, ["ps-0", "ps-1"])
    total = client.parameters("total", np.zeros(1 << 18), optimizer=ps.Sum())

    take_away(mover, "10.0.0.2", how)
    total.push(np.ones(1 << 18))
    await_dropped(client, "ps-1")
    start(stack, "ps-1", "10.0.0.3", etcd)
    await_ok(client, ["ps-0", "ps-1"])
    take_away(stayer, "10.0.0.1", "stops")
    assert (total.pull() == 1).all()


def main(kind, how):
    assert Path("/proc/1/comm").read_text() == "bash\n", "this must have namespaces of its own"
    HOSTS.touch()
    Path("nsswitch.conf").write_text("hosts: files\n")
    for name in ("hosts", "nsswitch.conf"):
        subprocess.run(["mount", "--bind", name, f"/etc/{name}"], check=True)
    with contextlib.ExitStack() as stack:
        globals()[kind](stack, how)
    print("reached")


if __name__ == "__main__":
    main(*sys.argv[1:])
