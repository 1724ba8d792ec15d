"""Another Python process, for a test to steer, pause and kill."""

import ast
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from support.waiting import wait_until


class Peer:
    """An interpreter that has `ps` and `np`, and keeps its variables from one piece of code to the next."""

    def __init__(self):
        command = [sys.executable, "-m", __name__]
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables)
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def start(self, source, **variables):
        """Starts `source`. The variables, and the value of its last line, must be literals."""
        print(repr((textwrap.dedent(source), variables)), file=self._process.stdin, flush=True)

    def result(self):
        line = self._process.stdout.readline()
        assert line, f"the peer exited with {self._process.wait()}; its traceback is in the captured stderr"
        return ast.literal_eval(line)

    def run(self, source, **variables):
        self.start(source, **variables)
        return self.result()

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def paused(pid):
    """Keeps every thread of a process stopped for the block."""

    def states():
        tasks = Path(f"/proc/{pid}/task").glob("*/stat")
        return {task.read_text().rpartition(")")[2].split()[0] for task in tasks}

    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: states() == {"T"})
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def _obey():
    scope = {}
    exec("import numpy as np, tensorhold as ps", scope)
    for line in sys.stdin:
        source, variables = ast.literal_eval(line)
        scope.update(variables)
        program = ast.parse(source)
        last = program.body.pop().value if isinstance(program.body[-1], ast.Expr) else None
        exec(compile(program, "peer", "exec"), scope)
        print(repr(last and eval(compile(ast.Expression(last), "peer", "eval"), scope)), flush=True)


if __name__ == "__main__":
    _obey()
