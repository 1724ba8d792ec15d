"""`cmake --install`, and the example plugin built against what it installs."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.docs import ROOT, snippets
from support.programs import FREE_PORTS, Daemon, run

import tensorhold as ps


def succeed(*command, **options):
    result = run(*command, timeout=500, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """An installation that was moved afterwards, so that no absolute path in it can work."""
    folder = tmp_path_factory.mktemp("install")
    (folder / "build").mkdir()
    (folder / "build" / "release").symlink_to(build_dir)
    succeed("bash", "-ec", *snippets("cpp.md", "sh"), cwd=folder, variables={"HOME": str(folder)})
    return (folder / "tensorhold").rename(folder / "moved here")


def build(folder, prefix):
    warnings = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror -Wno-missing-field-initializers"
    succeed(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        folder,
        "-B",
        folder / "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        warnings,
    )
    succeed("cmake", "--build", folder / "build")
    return folder / "build"


@pytest.fixture(scope="module")
def plugin(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(ROOT / "sdk" / "examples" / "plugin", folder / "source")
    (registration,) = snippets("references.md", "cpp")
    assert registration in (folder / "source" / "statistics.cpp").read_text()
    return build(folder / "source", prefix) / "libstatistics.so"


@pytest.fixture(scope="module")
def daemon(prefix, plugin):
    with Daemon(prefix / "bin" / "psd", *FREE_PORTS, "--plugin", plugin.name, cwd=plugin.parent) as started:
        yield started
        assert started.stop() == 0


@pytest.mark.parametrize("program", ["psd", "psctl"])
def test_programs_load_the_libraries_beside_them(prefix, program):
    found = re.findall(r"libtensorhold_\w+\.so => (.*) \(0x", succeed("ldd", prefix / "bin" / program))
    assert found
    assert all(Path(path).resolve().is_relative_to(prefix.resolve()) for path in found)


def test_public_headers_include_only_each_other_and_the_standard_library(prefix):
    headers = list((prefix / "include" / "tensorhold").iterdir())
    assert {h.name for h in headers} == {h.name for h in (ROOT / "include" / "tensorhold").iterdir()}
    for header in headers:
        for included in re.findall(r"^#include (\S+)", header.read_text(), re.MULTILINE):
            assert re.fullmatch(r'<\w+>|"tensorhold/\w+\.h"', included), f"{header.name} includes {included}"


def test_the_guides_project_finds_the_package_and_trains(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(*snippets("cpp.md", "cmake"))
    (tmp_path / "main.cpp").write_text(*snippets("cpp.md", "cpp"))
    assert succeed(build(tmp_path, prefix) / "app") == "-0.5\n3\n-0.5\n"


def test_the_guides_snippets_for_gpus_run_on_the_double(prefix, double_library, tmp_path):
    training, kernels = snippets("cuda.md", "cpp")
    source = Path(__file__).with_name("cuda_guide.cpp.in").read_text()
    (tmp_path / "main.cpp").write_text(source.replace("@TRAINING@", training).replace("@KERNELS@", kernels))
    (project,) = snippets("cpp.md", "cmake")
    (tmp_path / "CMakeLists.txt").write_text(
        f'{project}target_link_libraries(app PRIVATE tensorhold::owner "{double_library}")'
    )
    assert succeed(build(tmp_path, prefix) / "app") == "-0.001 42\n"


def test_the_plugins_function_runs(daemon):
    x = np.random.default_rng(0).normal(size=100)
    with ps.connect(daemon.address) as client, client.put(x) as ref:
        assert client.call("ps-0", "norm", ref) == pytest.approx(np.linalg.norm(x))
        assert client.call("ps-0", "norm", x, kwargs={"p": 1.0}) == pytest.approx(np.linalg.norm(x, 1))


def test_the_plugins_class_keeps_its_state(daemon):
    with ps.connect(daemon.address) as client:
        with client.remote("ps-0", "MovingAverage", 0.75) as average:
            assert average.call("value") is None
            average.call("add", 8.0)
            average.call("add", 4.0)
            assert average.call("value") == 7.0
        with client.remote("ps-0", "MovingAverage", 2.0) as bad, pytest.raises(ps.RemoteError, match="decay"):
            bad.call("value")


def test_psctl_lists_the_plugins_signatures(prefix, daemon):
    rows = json.loads(succeed(prefix / "bin" / "psctl", "--addr", daemon.address, "functions", "-o", "json"))
    assert {row["name"] for row in rows} >= {
        "norm",
        "MovingAverage",
        "MovingAverage.add",
        "MovingAverage.value",
    }


def test_a_function_that_two_plugins_register_is_named(prefix, plugin, tmp_path):
    twin = shutil.copy(plugin, tmp_path)
    result = run(prefix / "bin" / "psd", *FREE_PORTS, "--plugin", plugin, "--plugin", twin)
    assert result.returncode == 2
    assert "'norm'" in result.stderr
