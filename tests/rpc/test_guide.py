"""Every recipe of the migration page, run as it stands."""

import sys
from pathlib import Path

import pytest
from support.docs import isolated_shell, snippets

pytest.importorskip("torch", reason="tensorhold.rpc needs torch")

PAGE = "from-torch-rpc.md"
START = '\nif __name__ == "__main__":'


def test_the_program_runs_with_every_recipe_and_its_commands_do(tmp_path, psctl):
    program, *recipes = snippets(PAGE, "python")
    definitions, start = program.split(START)
    (tmp_path / "train.py").write_text(
        "\n".join(
            [
                "trainers = []",
                *(f"{part}\ntrainers.append(trainer)" for part in (definitions, *recipes)),
                "def trainer():\n    for each in trainers:\n        each()\n    print(len(trainers), 'ran')",
                START + start,
            ]
        )
    )
    (tmp_path / "old.py").write_text(program.replace("import tensorhold.rpc", "import torch.distributed.rpc"))
    commands = "".join(snippets(PAGE, "sh"))
    printed = isolated_shell(commands, [psctl.parent, Path(sys.executable).parent], tmp_path)
    assert printed.count("tensor([2., 2.])") == 2 and f"{1 + len(recipes)} ran" in printed
