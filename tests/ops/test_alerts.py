"""ops/prometheus, by promtool and against the docs."""

import re

import pytest
import yaml
from support.docs import ROOT
from support.programs import run

FOLDER = ROOT / "ops" / "prometheus"
GROUPS = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}


@pytest.mark.parametrize(
    "words",
    [
        "check config --lint-fatal prometheus.yml",
        "test rules alerts_test.yml",
        "test rules replica_alerts_test.yml",
    ],
)
def test_promtool_is_content(needs_prometheus, words):
    result = run("promtool", *words.split(), cwd=FOLDER)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_is_content_with_the_scraping_of_pods(needs_prometheus, tmp_path):
    """But for their discovery, which Debian's Prometheus is built without."""
    config = yaml.safe_load((FOLDER / "kubernetes.yml").read_text())
    config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
    del config["scrape_configs"][0]["kubernetes_sd_configs"]
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
    result = run("promtool", "check", "config", "--lint-fatal", tmp_path / "config.yml")
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_tested_both_firing_and_silent():
    stories = [
        each for path in FOLDER.glob("*_test.yml") for each in yaml.safe_load(path.read_text())["tests"]
    ]
    cases = {
        (case["alertname"], "exp_alerts" in case) for story in stories for case in story["alert_rule_test"]
    }
    assert cases == {(name, fires) for name in ALERTS for fires in (False, True)}


def test_each_alert_has_its_entry_in_the_docs():
    entries = re.findall(r"(?m)^### (Tensorhold\w+)$", (ROOT / "docs" / "operations.md").read_text())
    assert entries == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/operations.md#{name.lower()}"
