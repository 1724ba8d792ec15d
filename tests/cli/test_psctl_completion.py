"""The Tab key, in real shells."""

import os
import shutil

import numpy as np
import pytest
from support.terminal import Terminal

SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], "source <(psctl completion bash)"),
    "zsh": (["zsh", "-f"], "autoload compinit; compinit -u -D; source <(psctl completion zsh)"),
}
HOSTILE = "odd $(touch hacked) it's:1"


@pytest.fixture(params=SHELLS)
def completed(request, psctl, tmp_path):
    """completed(keys) gives the words that psctl would get after them."""
    command, setup = SHELLS[request.param]
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    variables = {"PATH": f"{psctl.parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "INPUTRC": os.devnull}
    with Terminal(*command, variables=variables, cwd=tmp_path) as terminal:
        marks = iter(range(1000))

        def await_prompt(keys):
            mark = next(marks)
            terminal.type(f"{keys}; PS1=prompt-$(({mark}))'> '\n")
            terminal.await_text(lambda text: text.endswith(f"prompt-{mark}>"))

        def complete(keys):
            await_prompt(f"psctl {keys}\x01printf '%s\\n' >.words \x05")
            return (tmp_path / ".words").read_text().splitlines()[1:]

        await_prompt(f"bindkey -e; {setup}" if request.param == "zsh" else setup)
        yield complete


def test_commands_flags_choices_and_files(completed, tmp_path):
    (tmp_path / "weights.npy").touch()
    assert completed("sta\t--outp\tj\t") == ["status", "--output", "json"]
    assert completed("status\t--wh\t") == ["status", "--where"]
    assert completed("-o json checkp\tver\twei\t") == ["-o", "json", "checkpoint", "verify", "weights.npy"]
    assert completed("refs --by h\t") == ["refs", "--by", "holder"]
    assert completed("completion z\t") == ["completion", "zsh"]


def test_names_come_from_the_cluster_and_stay_one_word(completed, cluster, alice, tmp_path):
    for name in ("users", HOSTILE):
        alice.parameters(name, np.zeros(1))
    at = f"--addr {cluster.address}"
    assert completed(f"{at} rm -y us\tod\t")[-2:] == ["users", HOSTILE]
    assert completed(f"{at} leases revoke al\t")[-1] == "alice"
    assert not (tmp_path / "hacked").exists()
