"""Runs the suite against the double, which cannot be unloaded, in processes of its own."""

import sys
from pathlib import Path

import pytest
from support.programs import run


@pytest.mark.parametrize(
    "name",
    ["test_tensors.py", "test_ordering.py", "test_serving.py", "test_results_as_torch.py", "test_guide.py"],
)
def test_against_the_double(name, build_dir):
    variables = {"TENSORHOLD_TEST_DOUBLE": "1", "TENSORHOLD_BUILD_DIR": str(build_dir)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name(name)]
    finished = run(*command, variables=variables, timeout=300)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "skipped" not in finished.stdout
    assert finished.stderr == ""
