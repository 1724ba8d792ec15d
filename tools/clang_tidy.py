"""clang-tidy in parallel, remembering passes by content.

Most of the time goes to headers, so the sources of one target that share their flags are checked as one
file. A pass is filed under a hash of the tool's version, its settings, the flags and every file that the
preprocessor reads. The checkout's place is left out, so that a fresh clone finds it too.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

TIDY = "clang-tidy-19"
COMPILER = "clang++-19"  # comes with clang-tidy, and picks the same headers
ROOT = Path(__file__).resolve().parent.parent

# For programs that are built against the installed headers, and so have no entry in the build.
STANDALONE_FLAGS = ["-std=c++20", f"-I{ROOT}/include"]


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


@cache
def content_hash(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def parsing_flags(command: str) -> list[str]:
    """The part of a g++ command that bears on what the code means. Warnings are g++'s job."""
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word in ("-isystem", "-include"):
            flags += [word, next(words)]
        elif word.startswith(("-I", "-D", "-U", "-std=", "-m", "-O")):
            flags.append(word)
    return flags


def sources_of(unit: Path) -> list[Path]:
    """The files that one compiler run takes in: CMake joins a target's sources in a file of includes."""
    if unit.parent.name != "Unity":
        return [unit.resolve()]
    return [Path(path).resolve() for path in re.findall(r'#include "(.+)"', unit.read_text())]


class ClangTidy:
    def __init__(self, build: Path, passes: Path) -> None:
        self._build = build
        self._passes = passes
        entries = json.loads((build / "compile_commands.json").read_text())
        self._commands = {
            source: entry["command"] for entry in entries for source in sources_of(Path(entry["file"]))
        }
        self._settings = [run(TIDY, "--version").stdout.split("\n")[0], content_hash(ROOT / ".clang-tidy")]

    def check(self, sources: list[Path]) -> bool:
        """Prints what it finds in the sources and in the project's headers that they include."""
        self._generate_headers()
        self._passes.mkdir(parents=True, exist_ok=True)
        groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for source in map(Path.resolve, sources):
            if command := self._commands.get(source):
                (target,) = re.findall(r" -o (\S+?\.dir)/", command)
                groups[target, *parsing_flags(command)].append(source)
            elif source.parent.name == "cuda":
                print(
                    f"{source.relative_to(ROOT)}: not checked, since this build is without CUDA", flush=True
                )
            else:
                groups[str(source), *STANDALONE_FLAGS].append(source)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(self._check_together, groups.values(), (key[1:] for key in groups)))
        return all(results)

    def _generate_headers(self) -> None:
        lines = run("ninja", "-C", self._build, "-t", "targets", "all").stdout.splitlines()
        targets = (line.partition(":")[0] for line in lines)
        if headers := [target for target in targets if target.endswith(".capnp.h")]:
            subprocess.run(["ninja", "-C", self._build, *headers], check=True, stdout=subprocess.DEVNULL)

    def _check_together(self, sources: list[Path], flags: tuple[str, ...]) -> bool:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=self._build) as whole:
            whole.writelines(f'#include "{source}"  // NOLINT(*-suspicious-include)\n' for source in sources)
            whole.flush()
            return self._check_one(whole.name, [*flags, "-w", "-include", f"{ROOT}/tools/capnp_fix.h"])

    def _check_one(self, source: str, flags: list[str]) -> bool:
        listing = run(COMPILER, *flags, "-M", "-MT", "inputs", source)
        if listing.returncode != 0:
            print(listing.stderr, end="", flush=True)
            return False

        inputs = [path for path in shlex.split(listing.stdout.replace("\\\n", " "))[1:] if path != source]
        facts = [*self._settings, *flags, *(f"{path} {content_hash(path)}" for path in inputs)]
        mark = self._passes / hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()
        if mark.exists():
            return True

        result = run(TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", source, "--", *flags)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        mark.touch()
        return True
