"""The example and the guides' snippets, run as their readers would."""

import ast
import re
import sys
from pathlib import Path

import pytest
from support.programs import run

ROOT = Path(__file__).resolve().parents[2]


def python(*arguments, **options):
    finished = run(sys.executable, *arguments, timeout=300, **options)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def snippets_of(page):
    return "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / page).read_text()))


def test_the_batch_update_server_fits_its_model():
    printed = python(ROOT / "sdk/examples/batch_update_server.py")
    assert ast.literal_eval(printed.partition(": ")[2]) == pytest.approx([2, -3, 0.5], abs=0.01)


def test_the_guide_to_references_runs(tmp_path):
    assert "HeldAtClose" in python("-c", snippets_of("references.md"), cwd=tmp_path)
    assert (tmp_path / "trace.json").exists()


def test_the_guide_from_torch_rpc_runs():
    pytest.importorskip("torch", reason="the snippet in docs/from-torch-rpc.md needs torch")
    python("-c", snippets_of("from-torch-rpc.md"))
