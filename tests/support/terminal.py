"""A program on a pseudo-terminal, and the screen that a terminal emulator makes of its output."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pyte
from support.counts import PATIENCE
from support.programs import environment
from support.waiting import wait_until


class Terminal:
    """Runs from `with` to the end of the block. `written` has the program's bytes."""

    def __init__(self, *command, variables=None, cwd=None):
        self._outer, self._inner = pty.openpty()
        self.screen = pyte.Screen(1, 1)
        self._stream = pyte.ByteStream(self.screen)
        self.written = b""
        self.resize(140, 30)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            env=environment({"TERM": "xterm", "NO_COLOR": "", "LC_ALL": "C.UTF-8"} | (variables or {})),
            cwd=cwd,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._inner),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._outer)
        os.close(self._inner)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._outer, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._outer, keys.encode())

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._outer)[3] & termios.ECHO)

    def text(self):
        with contextlib.suppress(OSError):  # the program has hung up
            while select.select([self._outer], [], [], 0)[0] and (more := os.read(self._outer, 1 << 16)):
                self.written += more
                self._stream.feed(more)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def await_text(self, condition):
        try:
            return wait_until(lambda: condition(self.text()), PATIENCE)
        except AssertionError:
            raise AssertionError(f"the screen still shows:\n{self.text()}") from None

    def await_end(self):
        self.await_text(lambda _: self.process.poll() is not None)
        self.text()
        return self.process.returncode

    def look_of(self, word):
        """The emulator's record of the word's first character, with its `fg` and `bold`."""
        lines = self.text().splitlines()
        y = next(y for y, line in enumerate(lines) if word in line)
        return self.screen.buffer[y][lines[y].index(word)]
