"""Running psd and psctl as their users do."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import urllib.request

from support.waiting import wait_until

FREE_PORTS = ("--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")


def environment(variables=None):
    """This process's variables, without the settings of whoever runs the tests."""
    return {k: v for k, v in os.environ.items() if not k.startswith("TENSORHOLD_")} | (variables or {})


def run(*command, variables=None, **options):
    """Runs it in a folder of its own, since a psd locks a data directory there."""
    with tempfile.TemporaryDirectory() as folder:
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "timeout": 60,
            "cwd": folder,
        }
        return subprocess.run(command, env=environment(variables), encoding="utf-8", **(defaults | options))


def http_get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as response:
        return response.read().decode()


def metric(url, sample):
    """The value of one sample, such as 'tensorhold_leases', or None if the page has none."""
    found = re.search(rf"^{re.escape(sample)} (\S+)$", http_get(url), re.MULTILINE)
    return float(found[1]) if found else None


@contextlib.contextmanager
def reserved_address(listening=False):
    """A loopback address that nobody else is given. Unless it is `listening`, psd can still bind it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        if listening:
            holder.listen()
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def has_ended(pid):
    """Also true of a process that its new parent has not reaped."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


class Daemon:
    """A psd that logs at level info. It serves within a `with` block, in a folder of its own."""

    def __init__(self, *command, variables=None, cwd=None):
        self._command = command
        self._options = {"env": environment(variables), "cwd": cwd}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile("ab+"))
            self._options["cwd"] = self._options["cwd"] or stack.enter_context(tempfile.TemporaryDirectory())
            self.process = stack.enter_context(
                subprocess.Popen(self._command, stderr=self._log, **self._options)
            )
            stack.callback(self.process.kill)
            self.address = self.await_log(r"serves on (\S+): ")[1]
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    @property
    def metrics_url(self):
        return self.await_log(r"(http://\S+/metrics)")[1]

    def await_log(self, pattern):
        wait_until(lambda: self.process.poll() is not None or re.search(pattern, self.log), timeout=30)
        found = re.search(pattern, self.log)
        assert found, f"psd exited with {self.process.returncode}:\n{self.log}"
        return found

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=30)
