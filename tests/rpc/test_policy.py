"""What a worker lets its peers call and send."""

import fractions
import operator
import os
import string
import sys
from os import getcwd  # noqa: F401  (a peer must not reach it through this module)

import numpy as np
import pytest
from support.keys import Keys
from support.programs import run

import tensorhold as ps

from .jobs import job, join, processes, rpc

torch = pytest.importorskip("torch")

from tensorhold.rpc._policy import Policy  # noqa: E402
from tensorhold.rpc._rref import MethodBehind  # noqa: E402


class Template(string.Template):
    def own(self):
        return "own"


def identity(value):
    return value


def is_imported(module):
    return module in sys.modules


def unlisted_result():
    return string.Template("a")


@job()
def test_a_function_or_class_of_another_module_is_refused_wherever_it_appears():
    for func, *args in (
        (os.getcwd,),
        (identity, os.getcwd),
        (identity, [string.Template("a")]),
        (unlisted_result,),
    ):
        with pytest.raises(ps.PermissionDenied, match=r"(getcwd|Template).*allow"):
            rpc.rpc_sync("w1", func, args=args)
    with pytest.raises(ps.PermissionDenied, match="getcwd"):
        rpc.remote("w1", os.getcwd).to_here()


@job()
def test_nothing_is_imported_for_a_peer():
    import tabnanny

    with pytest.raises(ps.NotFound, match="tabnanny:Whitespace"):
        rpc.rpc_sync("w1", tabnanny.Whitespace)
    assert not rpc.rpc_sync("w1", is_imported, args=("tabnanny",))


@job()
def test_a_method_must_come_from_an_allowed_class():
    template = rpc.remote("w1", Template, args=("a",))
    assert template.rpc_sync().own() == "own"
    tensor, array = rpc.remote("w1", torch.ones, args=(2,)), rpc.remote("w1", identity, args=(np.ones(2),))
    assert tensor.rpc_sync().sum() == 2
    for rref, method in (
        *((template, "substitute"), (template, "__getattribute__"), (template, "__reduce__")),
        *((tensor, "share_memory_"), (tensor, "__reduce_ex__"), (array, "tofile")),
        (rpc.remote("w1", identity, args=(fractions.Fraction(1),)), "limit_denominator"),
    ):
        with pytest.raises(ps.PermissionDenied, match=method):
            rpc.rpc_sync("w1", MethodBehind(rref, method))  # a proxy has some of these names itself


@pytest.mark.parametrize(
    "name",
    [
        *("torch:from_file", "torch:load", "torch:save", "torch:compile", "torch:_unsafe_index"),
        *("torch.hub:load", "torch:Tensor.share_memory_", "torch.nn:Module.compile", "torch.nn:DataParallel"),
        *(["torch.jit:load"] if hasattr(torch.jit, "load") else []),
        *(
            "builtins:eval",
            "builtins:getattr",
            "builtins:open",
            "builtins:type",
            "pathlib:PosixPath.read_text",
        ),
        *(
            "tensorhold.rpc:init_rpc",
            "tensorhold:connect",
            f"{__name__}:getcwd",
            f"{__name__}:Template.substitute",
        ),
    ],
)
def test_the_defaults_and_an_allowed_module_do_not_reach(name):
    with pytest.raises(ps.PermissionDenied):
        Policy([__name__]).find(name)


@pytest.mark.parametrize("name", ["os.getcwd", "identity.__globals__", "Template.__init__.__class__"])
def test_a_name_does_not_lead_through_modules_or_functions(name):
    with pytest.raises(ps.NotFound):
        Policy([__name__]).find(f"{__name__}:{name}")


def test_entries_add_to_the_defaults(monkeypatch):
    monkeypatch.setenv("TENSORHOLD_RPC_ALLOW", "operator:add, string:Template")
    policy = Policy(["torch.*"])
    assert policy.find("_operator:add") is operator.add and policy.find("torch:add") is torch.add
    assert policy.find_method(string.Template("a"), "substitute")() == "a"
    for name in ("_operator:mul", "string:capwords", "torch:from_file", "torch:load"):
        with pytest.raises(ps.PermissionDenied):
            policy.find(name)
    for wrong in (["*"], ["a b"], ["a:"], [os]):
        with pytest.raises(ps.InvalidArgument, match="allow"):
            Policy(wrong)


def with_keys(store, key_file, psctl):
    join("w0", 0, 1, store, key_file=key_file, host="127.0.0.1")
    address = rpc.get_server().address
    assert rpc.rpc_sync("w0", identity, args=(1,)) == 1
    with pytest.raises(ps.PermissionDenied):
        ps.connect(address)
    assert (
        run(psctl, "--addr", address, "--key-file", key_file.with_name("admin.key"), "status").returncode == 0
    )
    rpc.shutdown()


def without_keys(store, *_):
    with pytest.raises(ps.PermissionDenied, match="key"):
        join("w0", 0, 1, store, host="0.0.0.0")
    join("w0", 0, 1, f"{store}2")
    assert rpc.get_server().address.startswith("127.0.0.1:")
    rpc.shutdown()


@pytest.mark.parametrize("worker", [with_keys, without_keys])
def test_beyond_loopback_a_worker_needs_keys_and_then_checks_them(worker, psctl, tmp_path):
    keys = Keys(psctl, tmp_path / "keys")
    process = processes.Process(target=worker, args=(tmp_path / "store", keys["owner"], psctl))
    process.start()
    process.join()
    assert process.exitcode == 0
