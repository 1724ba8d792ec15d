"""The pages as a whole: no snippet goes unrun, and no link leads nowhere."""

import re

import pytest
from support.docs import FENCE, PAGES, ROOT, snippets

PYTHON = "tests/docs/test_python_snippets.py"
SHELL = "tests/docs/test_shell_snippets.py"
INSTALLED = "tests/install/test_installed_package.py"
ON_RPC = "tests/rpc/test_guide.py"
ON_GPUS = "tests/device/test_guide.py"
TUTORIAL = "tests/docs/test_tutorial.py"

# Who runs each snippet of a page, in their order. A list of one stands for all of that language.
RUN_BY = {
    "README.md": {"sh": [".ci/run"], "python": [PYTHON]},
    "checkpoints.md": {"sh": [SHELL], "python": [PYTHON]},
    "cpp.md": {"sh": [INSTALLED], "cmake": [INSTALLED], "cpp": [INSTALLED]},
    "cuda.md": {
        "sh": [SHELL, None],
        "python": [ON_GPUS],
        "cpp": [INSTALLED],
    },  # None starts the tests on a GPU
    "deployment.md": {
        "sh": [
            f"tests/deploy/test_{name}.py" for name in ("packages", "containers", "manifests", "manifests")
        ]
    },
    "from-torch-rpc.md": {"python": [ON_RPC], "sh": [ON_RPC]},
    "operations.md": {
        "sh": 2 * ["tests/ops/test_growing_memory.py"] + 18 * ["tests/ops/test_runbooks.py"],
        "python": [PYTHON],
    },
    "psctl.md": {"sh": [SHELL]},
    "psd.md": {"sh": [SHELL], "toml": [SHELL]},
    "python.md": {"python": [PYTHON], "py": [ON_GPUS]},
    "references.md": {"python": [PYTHON], "cpp": [INSTALLED]},
    "replicas.md": {"python": [PYTHON]},
    "serving.md": {"sh": [SHELL], "python": [PYTHON]},
    "security.md": {"sh": [SHELL]},
    "torch.md": {"python": [PYTHON], "py": [PYTHON]},
    "tutorial.md": {"sh": [".ci/run", *17 * [TUTORIAL]], "python": [TUTORIAL]},
} | {
    f"{name}.md": {"python": [PYTHON]}
    for name in (
        "formats",
        "journal",
        "parameters",
        "publishing",
        "rounds",
        "shared-memory",
        "tables",
    )
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_snippet_has_a_test(page):
    """A block without a language is output, or a picture."""
    runners = RUN_BY.get(page.name, {})
    assert {language for language, _ in FENCE.findall(page.read_text())} - {""} == set(runners)
    for language, tests in runners.items():
        assert len(tests) in (1, len(snippets(page.name, language)))
        for test in set(tests) - {None, ".ci/run"}:
            assert f'"{page.name}"' in (ROOT / test).read_text(), test


def test_ci_runs_the_commands_that_install_for_the_tutorial():
    script = (ROOT / ".ci" / "run").read_text()
    stages = [f"./dev {stage} " for stage in re.findall(r"(?m)^(?:[^#\n]* )?stage (.+)$", script)]
    for line in snippets("tutorial.md", "sh")[0].splitlines():
        assert any(stage.startswith(f"{line} ") for stage in stages), line


def test_ci_runs_the_commands_of_the_readme():
    (block,) = snippets("README.md", "sh")
    stages = re.findall(r"(?m)^ +stage (\S+)$", (ROOT / ".ci" / "run").read_text())
    assert {line.partition("#")[0].strip() for line in block.splitlines()} <= {f"./dev {s}" for s in stages}


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", prose(PAGES[0]))) == {page.name for page in PAGES[1:]}
