"""From "memory is growing" to its causes, with the commands of docs/operations.md."""

import os
import re
import sys

import numpy as np
import pytest
from support.docs import snippets
from support.programs import run
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20


def test_three_commands_find_the_line_and_the_abandoned_table(psctl, cluster):
    variables = {"PATH": f"{psctl.parent}:{os.environ['PATH']}", "TENSORHOLD_ADDR": cluster.address}

    def shell(commands):
        result = run("bash", "-ec", commands, variables=variables)
        assert result.returncode == 0, result.stderr
        return [re.split(r"  +", line) for line in result.stdout.splitlines()]

    with ps.connect(cluster.address, name="sweep-3") as gone:
        gone.table("users-trial", dim=64, init=ps.Zeros(), optimizer=ps.SGD()).pull(np.arange(10_000))
    with (
        ps.connect(cluster.address, name="trainer") as trainer,
        ps.connect(cluster.address, name="rollout-7") as leaker,
    ):
        for name in ("users", "items", "ads"):
            trainer.table(name, dim=64, init=ps.Zeros(), optimizer=ps.SGD()).pull(np.arange(20_000))
        in_use = trainer.put(np.zeros(2 * MIB, np.uint8))
        leaked, line = [leaker.put(np.zeros(MIB, np.uint8)) for _ in range(20)], sys._getframe().f_lineno
        leaker.flush()
        trainer.flush()

        diagnosis, cure = snippets("operations.md", "sh", "Memory is growing")
        (heading, *members), (_, culprit, *_), (_, abandoned, *_) = map(shell, diagnosis.splitlines())
        assert sorted(row[heading.index("REF-SIZE")] for row in members) == ["10.0 MiB", "12.0 MiB"]
        assert (culprit[0], culprit[3], culprit[-1]) == (f"{__file__}:{line}", "20.0 MiB", "rollout-7")
        assert (abandoned[0], abandoned[7]) == ("users-trial", "sweep-3")

        assert str(os.getpid()) in shell(cure)[1]
        wait_until(lambda: sum(trainer.debug_info(o.name)["owned_bytes"] for o in cluster.owners) == 2 * MIB)
        assert {each.name for each in trainer.objects()} == {"users", "items", "ads"}
        assert in_use.to_here().size == 2 * MIB
        with pytest.raises(ps.Expired):
            leaked[0].to_here()
