"""Packs the GPU tests and the benchmark into one folder. `./dev gpu-bundle` builds them first.

The folder is laid out like a build folder, so the tests and the package find the programs as they always do.
"""

import argparse
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAX_BYTES = 60 << 20

PROGRAMS = ("psd", "psctl", "device_test", "gpu_bench")
LIBRARIES = ("client", "owner", "double")
SOURCES = (
    "pyproject.toml",  # for pytest's settings
    "docs/*.md",  # the tests run their snippets
    "tests/conftest.py",
    "tests/support/*.py",
    "tests/device/**/*.py",
    "tests/bench/*.py",
)

GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|util))\.so\.")

# A process keeps the first copy of these that it loads, and torch may need a newer one than ours. So they lie
# off the search path, and the run script adds them only where the machine's are too old.
CXX_RUNTIME = re.compile(r"lib(stdc\+\+|gcc_s)\.so\.")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, target: Path) -> Path:
    """Follows links, since not every way to another machine keeps them."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return target


def needs_of(binary: Path) -> dict[str, Path]:
    """The libraries that load with it, directly or not, without glibc's."""
    listed = output_of("ldd", binary)
    if "not found" in listed:
        sys.exit(f"{binary} lacks a library:\n{listed}")
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", listed, re.MULTILINE)
    return {name: Path(path) for name, path in found if not GLIBC.match(name)}


def add_binaries(bundle: Path, build: Path, abi3: Path) -> None:
    extension = Path("python/tensorhold/_core.abi3.so")
    if not (abi3 / extension).is_file():
        sys.exit(f"there is no {abi3 / extension}: it must be built with Python 3.12")
    built = [*(f"bin/{name}" for name in PROGRAMS), *(f"lib/libtensorhold_{name}.so" for name in LIBRARIES)]
    ours = {bundle / path: build / path for path in built} | {bundle / extension: abi3 / extension}
    theirs = {
        bundle / ("lib/fallback" if CXX_RUNTIME.match(name) else "lib") / name: path
        for binary in ours.values()
        for name, path in needs_of(binary).items()
    }
    for target, source in (theirs | ours).items():
        output_of("strip", "--strip-unneeded", copy(source, target))
    for binary in ours:
        # Unlike a RUNPATH, an RPATH also serves the libraries' own needs, and comes before $LD_LIBRARY_PATH.
        to_libraries = os.path.relpath(bundle / "lib", binary.parent)
        output_of("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{to_libraries}", binary)
    for binary in ours:
        for name, path in needs_of(binary).items():
            if not CXX_RUNTIME.match(name) and not path.resolve().is_relative_to(bundle):
                sys.exit(f"{binary} still takes {name} from {path}")


def add_sources(bundle: Path) -> None:
    for source in (ROOT / "sdk/tensorhold").rglob("*.py"):
        copy(source, bundle / "python" / source.relative_to(ROOT / "sdk"))
    for pattern in SOURCES:
        for source in ROOT.glob(pattern):
            copy(source, bundle / source.relative_to(ROOT))
    copy(Path(__file__).with_name("run.py"), bundle / "run").chmod(0o755)


def add_packages(site: Path) -> None:
    """In the versions that the tests run with here. NumPy is left to the machine, as torch is."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    pip += ["--root-user-action=ignore", "--python-version=3.12", "--only-binary=:all:", f"--target={site}"]

    def pinned(name: str) -> str:
        return f"{name}=={importlib.metadata.version(name)}"

    output_of(*pip, pinned("pytest"), pinned("pytest-timeout"))
    output_of(*pip, "--no-deps", pinned("ml_dtypes"))
    shutil.rmtree(site / "bin")  # its scripts name this machine's interpreter
    for extension in site.rglob("*.so"):
        output_of("strip", "--strip-unneeded", extension)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-bundle", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the finished build")
    parser.add_argument(
        "--abi3", type=Path, required=True, help="the build folder of the wheel for Python 3.12"
    )
    parser.add_argument("bundle", type=Path, help="the folder to make; an earlier bundle there is replaced")
    args = parser.parse_args()

    bundle = args.bundle.resolve()
    if (bundle / "run").is_file():
        shutil.rmtree(bundle)
    if bundle.exists():
        parser.error(f"{bundle} exists, and is no bundle")
    add_sources(bundle)
    add_binaries(bundle, args.build, args.abi3)
    add_packages(bundle / "site")

    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    if size >= MAX_BYTES:
        sys.exit(f"{args.bundle} takes {size / 2**20:.1f} MiB, and must stay under {MAX_BYTES >> 20}")
    print(f"{args.bundle} takes {size / 2**20:.1f} MiB. Copy it to a machine with a GPU, and start its ./run")


if __name__ == "__main__":
    main()
