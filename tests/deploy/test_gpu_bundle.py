"""The packed GPU bundle, far from the checkout, under a Python that has only NumPy."""

import os
import shutil

from support.docs import ROOT
from virtual_environment import Environment


def test_the_bundle_runs_and_leaves_only_its_results(tmp_path):
    shutil.copytree(ROOT / "build" / "gpu-bundle", tmp_path / "gpu-bundle")
    environment = Environment(tmp_path, os.environ["PYTHON_3_12"])
    environment.shell("pip install --quiet --no-compile numpy")

    # CTest has just run the part `double`, with the same program.
    command = "gpu-bundle/run cuda python bench sanitizer || { grep -v SKIPPED out/log.txt; exit 1; }"
    environment.shell(command, OUT="out")

    assert {path.name for path in (tmp_path / "out").iterdir()} == {"bench.json", "log.txt", "summary.txt"}
    results = [line.split("\t") for line in (tmp_path / "out" / "summary.txt").read_text().splitlines()]
    assert any(result[:2] == ["python", "passed"] and "test_guide" in result[2] for result in results)
