"""A place to follow the runbooks in: owners as a platform would run them, and a trainer that counts."""

import os
import shutil
import signal
import subprocess
import threading

import numpy as np
from support.counts import PATIENCE
from support.docs import runbook_functions
from support.keys import Keys
from support.programs import Daemon, environment, reserved_address
from support.waiting import wait_until

import tensorhold as ps

IDS = np.arange(200)

# A runbook's shell asks for each action on its stdout, and waits for a line on its stdin.
SITE_FUNCTIONS = """
for action in stop_owner start_owner send_keys; do eval "$action() { echo @ $action \\$1; read -r; }"; done
map_of() { cat "$DATA/$1/map.json"; }
sleep() { command sleep 0.1; }
"""


class Site:
    """Three owners with keys and disks. With an `etcd`, those that start from then on are replicated."""

    def __init__(self, psd, psctl, folder, stack, etcd=None):
        self._psd, self._psctl, self._stack, self.folder, self.etcd = psd, psctl, stack, folder, etcd
        self.keys = Keys(psctl, folder / "keys")
        self._addresses = {f"ps-{i}": stack.enter_context(reserved_address()) for i in range(5)}
        self.address = ",".join(list(self._addresses.values())[:3])
        self.daemons = {}
        self.after_start = lambda name: None
        self.configure(3)
        for name in self._members:
            self.start_owner(name)

    def configure(self, owners):
        self._members = dict(list(self._addresses.items())[:owners])
        self.data = self.folder / f"data-of-{owners}"

    def start_owner(self, name):
        shutil.copy(self.keys.authorized, self.folder / f"{name}.authorized")
        settings = {
            "name": name,
            "listen": self._addresses[name],
            "metrics-listen": "off",
            "data-dir": self.data / name,
            "key-file": self.keys["owner"],
            "authorized-keys": self.folder / f"{name}.authorized",
        }
        if self.etcd:
            settings |= {"etcd": self.etcd.urls, "cluster": "main", "host": name, "partitions": 4}
        else:
            settings["members"] = ",".join(map("=".join, self._members.items()))
        flags = [f"--{key}={value}" for key, value in settings.items()]
        self.daemons[name] = self._stack.enter_context(Daemon(self._psd, *flags))
        self.after_start(name)

    def stop_owner(self, name):
        assert self.daemons[name].stop() == 0

    def send_keys(self, name):
        shutil.copy(self.keys.authorized, self.folder / f"{name}.authorized")
        self.daemons[name].process.send_signal(signal.SIGHUP)

    def lose(self, *names):
        """Their machines burn down together."""
        for name in names:
            self.daemons[name].process.kill()
        for name in names:
            self.daemons[name].process.wait()
            shutil.rmtree(self.data / name)

    def follow(self, commands, status=0):
        variables = {
            "PATH": f"{self._psctl.parent}:{os.environ['PATH']}",
            "TENSORHOLD_ADDR": self.address,
            "TENSORHOLD_KEY_FILE": str(self.keys["admin"]),
            "ETCDCTL_ENDPOINTS": self.etcd.urls if self.etcd else "",
            "DATA": str(self.data),
        }
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": self.folder}
        script = SITE_FUNCTIONS + runbook_functions() + commands
        printed = ""
        with subprocess.Popen(["bash", "-c", script], env=environment(variables), **options) as shell:
            try:
                for line in shell.stdout:
                    printed += line
                    if line.startswith("@ "):
                        _, action, name = line.split()
                        getattr(self, action)(name)
                        print(file=shell.stdin, flush=True)
            except BaseException:
                shell.kill()  # or it would go on to wait for copies that never come
                raise
        assert shell.returncode == status, printed
        return printed

    def with_the_backup(self, commands):
        (backup,) = self.folder.glob("backup-*")
        return self.follow(f"backup={backup.name}\n{commands}")

    def connect(self, role, **options):
        return ps.connect(self.address, key_file=self.keys[role], **options)

    def counts(self):
        """Every value of the trainer's objects."""
        with self.connect("admin") as client:
            assert {each.state for each in client.objects()} == {"ready"}
            table, dense = open_objects(client)
            return np.concatenate([table.pull(IDS).ravel(), dense.pull()])

    def holders(self):
        """The owners that have a copy."""
        with self.connect("admin") as client:
            return {name for partition in client.partitions() for name in partition.copies}


def open_objects(client):
    table = client.table("rows", dim=1, init=ps.Zeros(), optimizer=ps.Sum())
    return table, client.parameters("dense", np.zeros(100_000, np.float32), optimizer=ps.Sum())


class Trainer(threading.Thread):
    """Adds 1 to everything at each step. After any error it starts over, as a restarted job would."""

    def __init__(self, site):
        super().__init__()
        self._site = site
        self._done = threading.Event()
        self.steps = 0
        self.half_done = 0
        self.errors = []

    def run(self):
        while not self._done.wait(0.02):
            try:
                with self._site.connect("worker", timeout=PATIENCE) as client:
                    self._train(*open_objects(client))
            except ps.Error as error:
                self.errors.append(error)

    def _train(self, table, dense):
        while not self._done.wait(0.002):
            self.half_done += 1
            table.push(IDS, np.ones((len(IDS), 1), np.float32))
            dense.push(np.ones(100_000, np.float32))
            self.half_done -= 1
            self.steps += 1

    def await_steps(self):
        goal = self.steps + 10
        wait_until(lambda: self.steps >= goal, PATIENCE)

    def await_refusals(self):
        """Three, so that it has had every chance to make its objects anew."""
        seen = len(self.errors)
        wait_until(lambda: sum(isinstance(e, ps.PermissionDenied) for e in self.errors[seen:]) >= 3, PATIENCE)

    def stop(self):
        self._done.set()
        self.join()
