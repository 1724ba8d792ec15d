"""The runbooks of docs/operations.md, word for word, on real owners while a trainer counts."""

import contextlib
import os
import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest
from support.counts import PATIENCE
from support.docs import runbook_functions, snippets
from support.keys import Keys
from support.programs import Daemon, environment, reserved_address
from support.waiting import wait_until

import tensorhold as ps

IDS = np.arange(200)

# A runbook's shell asks for each on its stdout, and waits for a line on its stdin.
SITE_FUNCTIONS = """
for action in stop_owner start_owner send_keys; do eval "$action() { echo @ $action \\$1; read -r; }"; done
"""


class Site:
    """Owners with keys and disks, as a platform would run them."""

    def __init__(self, psd, psctl, folder, stack):
        self._psd, self._psctl, self._stack, self.folder = psd, psctl, stack, folder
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
            "listen": self._members[name],
            "metrics-listen": "off",
            "members": ",".join(map("=".join, self._members.items())),
            "data-dir": self.data / name,
            "key-file": self.keys["owner"],
            "authorized-keys": self.folder / f"{name}.authorized",
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        self.daemons[name] = self._stack.enter_context(Daemon(self._psd, *flags))
        self.after_start(name)

    def stop_owner(self, name):
        assert self.daemons[name].stop() == 0

    def send_keys(self, name):
        shutil.copy(self.keys.authorized, self.folder / f"{name}.authorized")
        self.daemons[name].process.send_signal(signal.SIGHUP)

    def follow(self, commands, status=0):
        variables = {"PATH": f"{self._psctl.parent}:{os.environ['PATH']}", "TENSORHOLD_ADDR": self.address}
        variables["TENSORHOLD_KEY_FILE"] = str(self.keys["admin"])
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": self.folder}
        script = SITE_FUNCTIONS + runbook_functions() + commands
        printed = ""
        with subprocess.Popen(["bash", "-c", script], env=environment(variables), **options) as shell:
            self._stack.callback(shell.kill)
            for line in shell.stdout:
                printed += line
                if line.startswith("@ "):
                    _, action, name = line.split()
                    getattr(self, action)(name)
                    print(file=shell.stdin, flush=True)
        assert shell.returncode == status, printed
        return printed

    def with_the_backup(self, commands):
        (backup,) = self.folder.glob("backup-*")
        return self.follow(f"backup={backup.name}\n{commands}")

    def connect(self, role, **options):
        return ps.connect(self.address, key_file=self.keys[role], **options)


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


@pytest.fixture
def site(psd, psctl, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(psd, psctl, tmp_path, stack)


@pytest.fixture
def trainer(site):
    started = Trainer(site)
    started.start()
    try:
        started.await_steps()
        yield started
    finally:
        started.stop()


def final_counts(site, trainer):
    trainer.await_steps()
    trainer.stop()
    with site.connect("admin") as client:
        objects = {each.name: each for each in client.objects()}
        assert {each.state for each in objects.values()} == {"ready"}
        assert len(objects["rows"].owners) == len(client.members())  # the set is too small to cut into five
        table, dense = open_objects(client)
        return np.concatenate([table.pull(IDS).ravel(), dense.pull()])


def test_a_rolling_restart_under_training_loses_nothing(site, trainer):
    before = {daemon.process.pid for daemon in site.daemons.values()}
    site.after_start = lambda _: trainer.await_steps()
    site.follow(*snippets("operations.md", "sh", "A rolling restart"))
    assert before.isdisjoint(daemon.process.pid for daemon in site.daemons.values())
    assert set(final_counts(site, trainer)) == {trainer.steps}
    assert trainer.errors == []


def test_an_upgrade_with_all_owners_stopped_keeps_every_step(site, trainer):
    stopping, starting = snippets("operations.md", "sh", "Upgrading to a new protocol")
    trainer.stop()
    site.follow(stopping)
    assert [daemon.process.poll() for daemon in site.daemons.values()] == [0, 0, 0]
    site.follow(starting)
    with site.connect("worker") as client:
        table, dense = open_objects(client)
        assert {*table.pull(IDS).ravel(), *dense.pull()} == {trainer.steps}


def test_growing_from_three_to_five_owners_keeps_every_step(site, trainer):
    leaving, arriving = snippets("operations.md", "sh", "Growing from 3 to 5 owners")
    site.follow(leaving)
    site.configure(5)
    site.after_start = lambda name: name == "ps-4" and trainer.await_refusals()
    assert site.with_the_backup(arriving).count("restored") == 2
    counts = final_counts(site, trainer)
    assert len(site.daemons) == 5
    assert trainer.steps <= counts.min() <= counts.max() <= trainer.steps + trainer.half_done


def test_no_owner_is_stopped_if_the_backup_fails(site):
    (site.folder / "backup-today").write_text("in the way")
    leaving, _ = snippets("operations.md", "sh", "Growing from 3 to 5 owners")
    assert "stop_owner" not in site.follow("date() { echo today; }\n" + leaving, status=1)


def test_a_list_without_an_admin_is_never_sent(site):
    site.keys.authorized.write_text("")
    assert "send_keys" not in site.follow("shut_out ps-0; let_in ps-0", status=1)


def test_an_owner_whose_disk_is_gone_is_replaced_from_the_backup(site, trainer):
    backing_up, closing, replacing = snippets("operations.md", "sh", "Replacing an owner whose disk is gone")
    at_least = trainer.steps
    site.follow(backing_up)
    at_most = trainer.steps + 1
    trainer.await_steps()
    site.daemons["ps-1"].process.kill()
    site.daemons["ps-1"].process.wait()
    shutil.rmtree(site.data / "ps-1")

    at_the_restore = []
    site.after_start = lambda _: trainer.await_refusals() or at_the_restore.append(trainer.steps)
    site.follow(closing)
    printed = site.with_the_backup(replacing)
    assert printed.count("incomplete") == printed.count("restored") == 2
    assert printed.endswith("None of 2 matches.\n")
    counts = final_counts(site, trainer) - (trainer.steps - at_the_restore[0])
    assert at_least <= counts.min() <= counts.max() <= at_most + trainer.half_done
