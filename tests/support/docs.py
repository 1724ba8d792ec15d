"""The snippets of the README and the guides, and a place to run them."""

import functools
import re
import shutil
from pathlib import Path

import pytest
from support.programs import run

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")

# Its own loopback has the documented ports free, and whatever it starts ends with it.
ISOLATED = ("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child")


def snippets(page, language, section=None):
    """In their order. A section ends at the next heading of any level."""
    text = (ROOT / page if page == "README.md" else ROOT / "docs" / page).read_text()
    if section is not None:
        text = re.split(r"(?m)^##+ ", re.split(rf"(?m)^##+ {re.escape(section)}\n", text)[1])[0]
    found = [code for kind, code in FENCE.findall(text) if kind == language]
    assert found, f"{page} has no {language}"
    return found


@functools.cache
def _can_isolate():
    return shutil.which("unshare") is not None and run(*ISOLATED, "true").returncode == 0


def isolated_shell(script, path, cwd, **variables):
    """What a bash script printed. It must succeed. `path` has folders to look for programs in first."""
    if not _can_isolate():
        pytest.skip("this user cannot make a network namespace")
    setup = f'PATH="{":".join(map(str, path))}:$PATH:/usr/sbin:/sbin"; ip link set lo up'
    finished = run(*ISOLATED, "bash", "-ec", f"{setup}\n{script}", cwd=cwd, variables=variables, timeout=300)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def runbook_functions():
    parts = (snippets("operations.md", "sh", section) for section in ("Runbooks", "Keeping trainers out"))
    return "".join(block for (block,) in parts)
