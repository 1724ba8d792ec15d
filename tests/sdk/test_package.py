"""The package's surface: its stub, its exports and its programs."""

import ast
import graphlib
import re
import subprocess
from pathlib import Path

import pytest

import tensorhold as ps
from tensorhold import _core, _optimizers, _programs


def declared(body, prefix=""):
    """The stub's classes, and its functions with their numbers of arguments."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield node.name, None
            yield from declared(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, len(node.args.posonlyargs + node.args.args)


def bound(scope, prefix=""):
    """The same for the extension, from the signatures that nanobind keeps."""
    for name, member in vars(scope).items():
        if isinstance(member, type):
            yield name, None
            yield from bound(member, f"{name}.")
        elif hasattr(member, "__nb_signature__"):
            ((signature, _, _),) = member.__nb_signature__
            yield prefix + name, len(re.findall(r"\bself\b|\barg\d*:", signature))


def test_the_stub_matches_the_extension():
    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    assert dict(declared(stub.body)) == dict(bound(_core))


def test_every_export_is_listed_and_documented():
    assert {name for name in vars(ps) if not name.startswith("_")} - {"rpc", "torch"} == set(ps.__all__)
    assert [name for name in ps.__all__ if not getattr(ps, name).__doc__] == []
    assert Path(ps.__file__).with_name("py.typed").exists()


def test_every_optimizer_of_the_catalog_is_exported_with_the_same_defaults():
    for kind, defaults in _core.default_optimizers():
        assert getattr(ps, kind)() == _optimizers.from_native(kind, defaults)
        assert len(getattr(ps, kind)()._moment_names(True)) <= 3


def imports_of(path, package):
    """The package's files that `path` imports anywhere: in functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            start = path.parents[node.level - 1] if node.level else package.parent
            source = start.joinpath(*(node.module or "").split("."))
            named = [source / alias.name for alias in node.names]
            modules = [each if any(source.glob(f"{each.name}.py*")) else source for each in named]
        elif isinstance(node, ast.Import):
            modules = [package.parent.joinpath(*alias.name.split(".")) for alias in node.names]
        else:
            continue
        for module in modules:
            file = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
            if file.is_relative_to(package):
                yield file


def test_the_imports_have_no_circle():
    package = Path(ps.__file__).parent
    graph = {path: set(imports_of(path, package)) for path in package.rglob("*.py")}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # a CycleError names the circle
    assert order.index(package / "_named.py") < order.index(package / "_client.py")
    assert package / "_table.py" in graph[package / "torch" / "_rows.py"]


def test_importing_loads_no_framework_and_starts_no_thread(python):
    process = python(
        "import threading; print({'torch', 'asyncio'} & set(sys.modules), threading.active_count())"
    )
    assert process.communicate(timeout=60) == ("set() 1\n", "")


def test_without_torch_its_modules_say_what_to_install(python):
    process = python("sys.modules['torch'] = None; import tensorhold.torch")
    assert "ModuleNotFoundError: tensorhold.torch needs PyTorch" in process.communicate(timeout=60)[1]


@pytest.mark.parametrize("name", ["psd", "psctl"])
def test_the_entry_points_become_the_programs(python, build_dir, name):
    assert _programs.program_path(name) == build_dir / "bin" / name
    expected = subprocess.run(
        [build_dir / "bin" / name, "--version"], capture_output=True, text=True, check=True
    )
    process = python(f"from tensorhold._programs import {name}; {name}()", "--version")
    assert process.communicate(timeout=60) == (expected.stdout, "")
    assert ps.__version__ in expected.stdout


def test_a_local_owner_restarts_at_its_address(cluster, client):
    owner = cluster.owners[1]
    assert client.members() == [(each.name, each.address) for each in cluster.owners]
    assert (owner.kill(), owner.pid) == (-9, None)
    owner.start()
    assert client.call("ps-1", "identity", 1) == 1
    assert owner.stop() == 0


def test_a_local_cluster_passes_its_flags_on():
    with pytest.raises(ps.Error, match="--no-such-flag"):
        ps.local_cluster(args=["--no-such-flag"])
