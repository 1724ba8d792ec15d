"""The processes, and what can befall them. Each fault is a context manager, and heals at the block's end."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

from support.counts import PATIENCE
from support.peer import paused
from support.programs import Daemon, environment
from support.waiting import wait_until


class Owner:
    """`may_start` is a lock that it holds while it starts."""

    def __init__(self, name, psd, network, folder, flags, may_start=None):
        self.name = name
        self._data_dir = folder / name
        self._may_start = may_start or contextlib.nullcontext()
        self._log = folder / f"{name}.log"
        self._log.touch()
        self._command = [
            *(*network.prefix(name), psd, "--name", name, *network.flags(name), *flags),
            *("--key-file", folder / "keys/owner.key", "--authorized-keys", folder / "keys/authorized_keys"),
            *("--data-dir", self._data_dir, "--keep-checkpoints", "2", "--parent-pid", str(os.getpid())),
        ]
        self._running = contextlib.ExitStack()

    def start(self):
        with self._may_start:
            self._daemon = self._running.enter_context(Daemon(*self._command))
        self._running.callback(self._keep_log)

    def end(self):
        self._running.close()

    def wipe(self):
        shutil.rmtree(self._data_dir)

    def errors(self):
        """Of the runs that have ended."""
        return re.findall(r"^.*(?:\berror\b|damage).*$", self._log.read_text(), re.MULTILINE)

    def pause(self):
        self._require_alive()
        return paused(self._daemon.process.pid)

    @contextlib.contextmanager
    def kill(self):
        self._require_alive()
        self.end()
        yield
        self.start()

    @contextlib.contextmanager
    def restart(self):
        self.stop()
        yield
        self.start()

    def stop(self):
        assert self._daemon.stop() == 0, f"{self.name} did not stop cleanly:\n{self._daemon.log[-2000:]}"
        self.end()

    def _require_alive(self):
        assert self._daemon.process.poll() is None, (
            f"{self.name} ended by itself:\n{self._daemon.log[-2000:]}"
        )

    def _keep_log(self):
        with self._log.open("a") as log:
            log.write(self._daemon.log)


class Worker:
    """Runs `module`, whose main() gets the name, the folder, the life, a seed and `settings`."""

    def __init__(self, name, module, network, folder, seed, **settings):
        self.name = name
        self._log = folder / f"{name}.log"
        self._command = [*network.prefix(name), sys.executable, "-m", module]
        self._settings = {"name": name, "folder": str(folder)} | settings
        self._seed = seed
        self._life = 0
        self._process = None

    def start(self):
        self._life += 1
        settings = json.dumps(self._settings | {"life": self._life, "seed": self._seed + 2 * self._life})
        variables = environment({"OPENBLAS_NUM_THREADS": "1"})
        with self._log.open("a") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [*self._command, settings], stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables
            )

    def end(self):
        if self._process is not None:
            with self._process:
                self._process.kill()

    def pause(self):
        self._require_alive()
        return paused(self._process.pid)

    @contextlib.contextmanager
    def kill(self):
        self._require_alive()
        self.end()
        yield
        self.start()

    def tell_healed(self):
        self._require_alive()
        os.write(self._process.stdin.fileno(), b"healed\n")

    def await_word(self, word):
        def said():
            self._require_alive()
            return word in self._output().splitlines()

        try:
            wait_until(said, 2 * PATIENCE)
        except AssertionError as error:
            raise AssertionError(f"{self.name} never said '{word}': {error}") from None

    def _output(self):
        return self._log.read_bytes()[self._log_start :].decode()

    def _require_alive(self):
        assert self._process.poll() is None, f"{self.name} ended by itself:\n{self._output()}"


@contextlib.contextmanager
def working(workers, stack):
    """They count throughout the block. After it they are done, and stay connected until `stack` ends them."""
    for worker in workers:
        stack.callback(worker.end)
        worker.start()
    for worker in workers:
        worker.await_word("counting")
    yield
    for worker in workers:
        worker.tell_healed()
    for worker in workers:
        worker.await_word("done")
