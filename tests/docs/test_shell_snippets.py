"""The guides' commands, with the ports and paths that they name."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.docs import isolated_shell, snippets


@pytest.fixture
def shell(build_dir, tmp_path):
    path = [build_dir / "bin", Path(sys.executable).parent]
    return lambda *parts, **variables: isolated_shell("\n".join(parts), path, tmp_path, **variables)


def states(printed):
    return {row["name"]: row["state"] for row in json.loads(printed)}


def test_two_owners_by_hand(shell):
    (start,) = snippets("psd.md", "sh")
    assert states(shell(start, "psctl status --timeout 60 -o json")) == {"ps-0": "up", "ps-1": "up"}


def test_the_toml_file(shell, tmp_path, double_library):
    (tmp_path / "psd.toml").write_text(*snippets("psd.md", "toml"))
    (tmp_path / "libstatistics.so").symlink_to(double_library)  # any plugin
    printed = shell(
        "psd --config psd.toml &",
        "psd --members ps-0=127.0.0.1:7420,ps-1=127.0.0.1:7421 --metrics-listen off &",
        "psctl status --timeout 60 -o json",
    )
    assert states(printed) == {"ps-0": "up", "ps-1": "up"}


def test_an_owner_with_gpus(shell, double_library):
    (start,) = snippets("cuda.md", "sh", "Owners")
    double = str(double_library)
    printed = shell(f"{start.strip()} &", "psctl status --timeout 60 -o json", TENSORHOLD_PLUGIN=double)
    assert [gpu["limit_bytes"] for gpu in json.loads(printed)[0]["devices"]] == [16 << 30] * 2


def test_setting_up_keys(shell, tmp_path):
    (tmp_path / "train.py").write_text("import tensorhold as ps; print(ps.connect().put('in').to_here())")
    assert shell(*snippets("security.md", "sh")).endswith("\nin\n")


def test_data_directories_and_a_backup(shell, tmp_path):
    starts, backup = snippets("checkpoints.md", "sh")
    one, two = (line.partition("#")[0] for line in starts.splitlines())
    np.save(tmp_path / "w.npy", np.arange(3.0))
    shell(
        f"{one} &",
        "psctl import w w.npy --timeout 60",
        f"{two} --port 7520 &",
        "psctl --addr 127.0.0.1:7520 status --timeout 60",
        backup,
        "psctl --addr 127.0.0.1:7520 export w back.npy",
    )
    assert np.load(tmp_path / "back.npy").tolist() == [0, 1, 2]
    assert (tmp_path / "state" / "owner.json").exists()
    assert (tmp_path / "data" / "ps-1" / "owner.json").exists()


def test_the_page_on_psctl(shell, tmp_path):
    ones = np.ones((4, 2), np.float32)
    safetensors.numpy.save_file(
        {"fc.bias": ones[0], "bn.running_mean": ones}, tmp_path / "resnet.safetensors"
    )
    safetensors.numpy.save_file({"wte.weight": ones, "other": ones[0]}, tmp_path / "gpt2.safetensors")
    np.save(tmp_path / "bias.npy", 5 * ones[0])
    (tmp_path / "make.py").write_text("""
import numpy as np, tensorhold as ps
with ps.connect() as client:
    client.table("users", dim=8, init=ps.Zeros(), optimizer=ps.Adagrad()).pull(np.arange(1000))
    client.parameters("model", np.zeros(2), optimizer=ps.Adam(), consistency=ps.Sync(2))
""")
    printed = shell(
        "psctl up --owners 2 &",
        "python make.py",
        *snippets("psctl.md", "sh"),
        "complete -p psctl",
        "psctl export resnet bias.npy --key fc.bias --yes",
    )
    assert "complete -F _psctl psctl" in printed
    assert np.load(tmp_path / "bias.npy").tolist() == [5, 5]


def test_the_guide_to_serving(shell, tmp_path):
    (tmp_path / "make.py").write_text("""
import tensorhold as ps
with ps.connect() as client:
    client.table("users", dim=8, init=ps.Zeros()).pull(range(1000))
""")
    shell(
        "psctl up >/dev/null &",
        "psctl up --port 7430 >/dev/null &",
        "python make.py",
        *snippets("serving.md", "sh"),
        "until psctl --addr 127.0.0.1:7430 export users copy.npy 2>/dev/null; do sleep 0.1; done",
        "psctl export served served.npy",
    )
    assert np.load(tmp_path / "copy.npy").shape == np.load(tmp_path / "served.npy").shape == (1000, 8)
