"""What Kubernetes and name servers do to owners."""

import sys
from pathlib import Path

import pytest
from support.docs import isolated_shell


@pytest.mark.parametrize("how", ["stops", "vanishes"])
@pytest.mark.parametrize("kind", ["static", "replicated"])
def test_owners_start_in_any_order_and_follow_a_peer_to_another_address(build_dir, tmp_path, kind, how):
    script = Path(__file__).with_name("moving_owners.py")
    path = [build_dir / "bin", Path(sys.executable).parent]
    assert isolated_shell(f"python '{script}' {kind} {how}; exit", path, tmp_path) == "reached\n"


@pytest.mark.parametrize("story", ["every_number", "listening", "silence", "swapping"])
def test_host_names(build_dir, tmp_path, story):
    script = Path(__file__).with_name("named_owners.py")
    path = [build_dir / "bin", Path(sys.executable).parent]
    assert isolated_shell(f"python '{script}' {story}; exit", path, tmp_path) == "passed\n"
