"""The programs that come with the package, and their entry points."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _core
from ._errors import NotFound


def program_path(name: str) -> Path:
    """Where "psd" or "psctl" is: inside an installed package, or in the build folder that holds this one."""
    package = Path(_core.__file__).resolve().parent
    for folder in (package / "bin", package.parent.parent / "bin"):
        if (folder / name).is_file():
            return folder / name
    raise NotFound(f"the program {name!r} is missing from {package}: build or install Tensorhold again")


def psd() -> NoReturn:
    _become("psd")


def psctl() -> NoReturn:
    _become("psctl")


def _become(name: str) -> NoReturn:
    # Python ignores these, and a program inherits that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    path = str(program_path(name))
    os.execv(path, [path, *sys.argv[1:]])
