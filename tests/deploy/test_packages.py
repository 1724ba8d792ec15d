"""The wheels, and pip's build from git, each in an environment of its own, far from the checkout."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.docs import ROOT, snippets
from support.programs import run
from virtual_environment import Environment

pytestmark = pytest.mark.timeout(3600)  # without a warm ccache, pip compiles everything

# What manylinux lets a wheel expect of the system.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+|atomic)\.so\.\d")

TRAINING = """
import os, subprocess, sys
import tensorhold as ps
assert ps.__file__.startswith(sys.prefix), ps.__file__
with ps.local_cluster(owners=2) as cluster:
    os.environ["TENSORHOLD_ADDR"] = cluster.address
    subprocess.run([sys.executable, "load_generator.py", "--steps=200", "--pause=0"], check=True)
    subprocess.run(["psctl", "ls"], check=True)
"""


def package_in(environment):
    (found,) = environment.folder.glob("venv/lib/python*/site-packages/tensorhold")
    return found


def assert_trains(environment):
    shutil.copy(ROOT / "sdk" / "examples" / "load_generator.py", environment.folder)
    printed = environment.shell('python -c "$TRAINING"', TRAINING=TRAINING)
    first, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first
    assert re.search(r"features +table +ready", printed)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel"))
    (block,) = snippets("deployment.md", "sh", "Python")
    building, installing = block.split("\n", 1)
    assert building == "./dev wheel"  # as ./dev test-packages has just done
    shutil.copytree(ROOT / "dist", environment.folder / "dist")
    assert re.search(r"^psctl \d", environment.shell(installing), re.MULTILINE)
    return environment


def test_the_wheel_trains(from_wheel):
    assert_trains(from_wheel)


def test_the_abi3_wheel_trains_under_a_later_python_than_built_it(tmp_path):
    (wheel,) = (ROOT / "dist").rglob("tensorhold-*-cp312-abi3-*.whl")
    environment = Environment(tmp_path, os.environ["PYTHON_3_14"])
    environment.shell('pip install --quiet --no-compile "$WHEEL"', WHEEL=str(wheel))
    assert_trains(environment)


@pytest.mark.skipif(platform.libc_ver() > ("glibc", "2.36"), reason="this system is newer than Debian 12")
def test_the_wheels_suit_the_glibc_of_ubuntu_22_04():
    wheels = list((ROOT / "dist").rglob("tensorhold-*.whl"))
    assert wheels
    for wheel in wheels:
        assert min(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name))) <= 35, wheel.name


def test_the_wheel_has_kernels_of_cuda_12_from_turing_on(from_wheel):
    library = package_in(from_wheel) / "lib" / "libtensorhold_client.so"
    machine_code = run("cuobjdump", "--list-elf", library).stdout
    assert set(re.findall(r"(sm_\d+)\.cubin", machine_code)) == {"sm_75", "sm_80", "sm_90"}
    ptx = run("cuobjdump", "--dump-ptx", library).stdout
    assert set(re.findall(r"(?m)^\.version (\d+)", ptx)) == {"8"}  # CUDA 13 writes PTX 9


def test_the_wheel_brings_its_libraries(from_wheel):
    package = package_in(from_wheel)
    for binary in [package / "bin" / "psd", package / "bin" / "psctl", *package.glob("_core.*.so")]:
        listing = run("ldd", binary).stdout
        assert "libzmq" in listing
        assert "not found" not in listing
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            assert Path(path).resolve().is_relative_to(package.parent) or SYSTEM_LIBRARIES.fullmatch(name), (
                name
            )


def test_a_type_checker_sees_the_wheels_types(from_wheel):
    (from_wheel.folder / "wrong.py").write_text("import tensorhold as ps\nps.connect().table(3)\n")
    python = from_wheel.folder / "venv" / "bin" / "python"
    checked = run(
        *(sys.executable, "-m", "mypy", "--python-executable", python, "wrong.py"),
        cwd=from_wheel.folder,
        variables={"PYTHONPATH": ""},
        timeout=300,
    )
    assert 'Argument 1 to "table" of "Client" has incompatible type "int"' in checked.stdout
    assert "Found 1 error" in checked.stdout


def test_pip_builds_the_last_commit_from_git(tmp_path, build_dir):
    # With the compiler and flags of the build, ccache has nearly every object.
    werror = re.search(r"TENSORHOLD_WERROR:BOOL=(\w+)", (build_dir / "CMakeCache.txt").read_text())[1]
    environment = Environment(tmp_path)
    environment.shell(
        'pip install --quiet --no-compile "git+$URL"',
        URL=ROOT.as_uri(),
        CXX="c++",
        CMAKE_ARGS=f"-DTENSORHOLD_WERROR={werror}",
    )
    assert_trains(environment)
