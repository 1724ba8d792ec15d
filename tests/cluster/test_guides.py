"""The guides' snippets, run as their readers would."""

import re
from pathlib import Path

import pytest
from support.scripts import python

ROOT = Path(__file__).resolve().parents[2]


def snippets_of(page):
    snippets = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / page).read_text())
    assert snippets, f"docs/{page} has no Python"
    return "\n".join(snippets)


def test_the_guide_to_references_runs(tmp_path):
    assert "HeldAtClose" in python("-c", snippets_of("references.md"), cwd=tmp_path)
    assert (tmp_path / "trace.json").exists()


def test_the_guide_from_torch_rpc_runs():
    pytest.importorskip("torch", reason="the snippet in docs/from-torch-rpc.md needs torch")
    python("-c", snippets_of("from-torch-rpc.md"))


@pytest.mark.parametrize(
    "page", ["parameters.md", "tables.md", "rounds.md", "publishing.md", "shared-memory.md"]
)
def test_what_a_guide_asserts_is_true(page):
    python("-c", snippets_of(page))


def test_the_guide_to_pytorch_runs():
    pytest.importorskip("torch", reason="the snippets in docs/torch.md need torch")
    assert "160 rows" in python("-c", snippets_of("torch.md"))


def test_the_guide_to_checkpoints_runs(tmp_path):
    python("-c", snippets_of("checkpoints.md"), cwd=tmp_path, stderr=r"(.* warning .*rolled back.*\n)*")


def test_the_reader_in_the_page_on_formats_runs():
    python("-c", snippets_of("formats.md"), cwd=ROOT)
