"""The guides' snippets, run as their readers would."""

import pytest
from support.docs import ROOT, snippets
from support.scripts import python


def snippets_of(page):
    return "\n".join(snippets(page, "python"))


def test_the_readme_prints_what_it_says():
    assert python("-c", snippets_of("README.md")) == "[-0.5 -0.5 -0.5 -0.5]\n2\n"


def test_the_python_reference_prints_what_it_says(tmp_path):
    first, served, profiled = snippets("python.md", "python")
    model = "server = ps.serve(); model = server.client.parameters('w', np.zeros(1))"
    assert python("-c", "\n".join([first, served, model, profiled]), cwd=tmp_path) == "[2. 2. 2.]\n15\n"
    assert "pull" in (tmp_path / "trace.json").read_text()


def test_the_guide_to_references_runs(tmp_path):
    assert "HeldAtClose" in python("-c", snippets_of("references.md"), cwd=tmp_path)
    assert (tmp_path / "trace.json").exists()


@pytest.mark.parametrize(
    "page", ["parameters.md", "tables.md", "rounds.md", "publishing.md", "shared-memory.md", "operations.md"]
)
def test_what_a_guide_asserts_is_true(page):
    python("-c", snippets_of(page))


def test_the_guide_to_replicas_runs_and_the_owners_tell_of_the_failover():
    warnings = r"(?s)(?=.*ps-0 has gone silent)(?=.*took over partition)(\S+ warning [^\n]*\n)+"
    python("-c", snippets_of("replicas.md"), stderr=warnings)


def test_the_guide_to_pytorch_runs(tmp_path):
    pytest.importorskip("torch", reason="the snippets in docs/torch.md need torch")
    assert "160 rows" in python("-c", snippets_of("torch.md"), cwd=tmp_path)


def test_the_loop_with_ddp_trains_both_parts(tmp_path):
    pytest.importorskip("torch", reason="the snippets in docs/torch.md need torch")
    before = """
import torch, tensorhold as ps, tensorhold.torch as pst
from torch.nn.parallel import DistributedDataParallel
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
server = ps.serve()
table = server.client.table("t", dim=2, init=ps.Zeros(), optimizer=ps.SGD(lr=1))
layer = torch.nn.Linear(2, 1)
bias = layer.bias.item()
model = torch.nn.Sequential(pst.Embedding(table), layer)
batches = [torch.tensor([7])] * 3
"""
    after = """
assert table.pull([7]).any() and layer.bias.item() < bias
torch.distributed.destroy_process_group()
"""
    (loop,) = snippets("torch.md", "py")
    python(
        "-c",
        before + loop + after,
        cwd=tmp_path,
        variables={"GLOO_SOCKET_IFNAME": "lo"},
        stderr=r"(.Gloo.*\n)*",
    )


@pytest.mark.parametrize("page", ["checkpoints.md", "journal.md"])
def test_the_guides_to_stored_data_run(tmp_path, page):
    python("-c", snippets_of(page), cwd=tmp_path, stderr=r"(.* warning .*rolled back.*\n)*")


def test_the_reader_in_the_page_on_formats_runs():
    python("-c", snippets_of("formats.md"), cwd=ROOT)


def test_the_guide_to_serving_runs():
    python("-c", snippets_of("serving.md"))
