"""The wheel, and pip's build from git, each in an environment of its own, far from the checkout."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support.docs import ROOT, snippets
from support.programs import run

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


class Environment:
    def __init__(self, folder):
        self.folder = folder
        assert run(sys.executable, "-m", "venv", folder / "venv", timeout=300).returncode == 0

    def shell(self, commands, **variables):
        script = f"unset PYTHONPATH; source venv/bin/activate\n{commands}"
        result = run("bash", "-ec", script, cwd=self.folder, variables=variables, timeout=None)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def package(self):
        (found,) = self.folder.glob("venv/lib/python*/site-packages/tensorhold")
        return found

    def assert_trains(self):
        shutil.copy(ROOT / "sdk" / "examples" / "load_generator.py", self.folder)
        printed = self.shell('python -c "$TRAINING"', TRAINING=TRAINING)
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
    from_wheel.assert_trains()


def test_the_wheel_brings_its_libraries(from_wheel):
    package = from_wheel.package()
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
        'pip install --quiet "git+$URL"',
        URL=ROOT.as_uri(),
        CXX="c++",
        CMAKE_ARGS=f"-DTENSORHOLD_WERROR={werror}",
    )
    environment.assert_trains()
