"""The guides' Python snippets that need a GPU."""

import numpy as np
import pytest
from support.docs import snippets

import tensorhold as ps


def test_the_guide_to_cuda(rig, torch, monkeypatch):
    if rig.is_double:
        start = ps.local_cluster
        monkeypatch.setattr(ps, "local_cluster", lambda args: start(args=[*rig.psd_flags[:2], *args]))
        monkeypatch.setattr(torch, "zeros", lambda size, device: rig.full(0, (size,)), raising=False)
        monkeypatch.setattr(torch, "ones_like", lambda other: rig.full(1, (other.count,)), raising=False)
    scope = {}
    exec("\n".join(snippets("cuda.md", "python")), scope)
    assert scope["on_host"] == pytest.approx(np.full(1024, -1e-3))
    assert rig.read(scope["on_gpu"]).tolist() == scope["on_host"].tolist()
    assert scope["total"] == pytest.approx(-1.024)


def test_the_python_reference(rig, torch, client):
    scope = {"ps": ps, "torch": torch, "client": client, "ref": client.put(np.arange(3, dtype=np.float32))}
    scope |= {"weights": rig.full(0), "gradients": rig.full(1), "side": torch.cuda.current_stream(0)}
    exec("\n".join(snippets("python.md", "py")), scope)
    assert rig.read(scope["weights"]) == pytest.approx(np.full(1000, -1e-3))
    assert rig.read(scope["tensor"]).tolist() == [0, 1, 2]
