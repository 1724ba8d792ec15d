"""python -m tensorhold.rpc SCRIPT [ARGUMENT...]: runs a torch.distributed.rpc program on Tensorhold."""

import argparse
import runpy
import sys
from pathlib import Path

from . import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tensorhold.rpc",
        description="Runs a torch.distributed.rpc program, unchanged, on Tensorhold.",
    )
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.is_file():
        parser.error(f"there is no file {script}")
    install()
    del sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)  # as `python SCRIPT` has it
    runpy.run_path(str(script.absolute()), run_name="__main__")


if __name__ == "__main__":
    main()
