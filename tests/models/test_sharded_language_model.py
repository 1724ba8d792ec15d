"""The example that publishes a real model. It downloads distilgpt2, so `./dev test-models` runs it."""

import re
import sys
from pathlib import Path

from support.programs import run

EXAMPLE = Path(__file__).resolve().parents[2] / "sdk" / "examples" / "sharded_language_model.py"
MODEL_MB = 164  # in bfloat16, with the tied embedding once


def test_engines_with_other_layouts_follow_fsdp2_and_pull_only_the_changes():
    finished = run(sys.executable, EXAMPLE, variables={"GLOO_SOCKET_IFNAME": "lo"}, timeout=570)
    assert finished.returncode == 0, finished.stderr
    assert "lease of 'doomed-0'" in finished.stderr
    printed = finished.stdout
    runs = re.findall(r"(\S+) runs version (\d+), with a loss of (\S+)", printed)
    assert sorted(name for name, _, _ in runs) == 3 * ["columns"] + ["doomed"] + 3 * ["latecomer"]
    assert "doomed is killed" in printed

    # The engines start from random weights, whose loss is about 11.
    losses = [float(loss) for _, _, loss in sorted(runs, key=lambda each: int(each[1]))]
    assert losses[-1] < losses[0] < 7

    assert int(re.search(r"keep (\d+) MB", printed)[1]) == MODEL_MB
    whole, changes = map(int, re.search(r"(\d+) MB whole, and (\d+) MB as changes", printed).groups())
    first_pulls, later_pulls = 3, 5
    assert changes > 0
    assert whole + changes < (first_pulls + 0.25 * later_pulls) * MODEL_MB
