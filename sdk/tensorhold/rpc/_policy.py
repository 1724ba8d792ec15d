"""What peers may name: the functions that they may call, and the classes whose instances they may send."""

import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any, TypeVar

import numpy as np
import torch

from ._errors import InvalidArgument, NotFound, PermissionDenied
from ._names import find_loaded, name_of, usual_name

_ENTRY = re.compile(r"[^\s:,*]+(\.\*|:[\w.]+)?")


def _names(**by_module: str) -> frozenset[str]:
    return frozenset(f"{module}:{name}" for module, names in by_module.items() for name in names.split())


# Peers may call the public methods of these, as of a list behind an RRef.
_CONTAINERS = _names(
    builtins="list tuple dict set frozenset", collections="OrderedDict defaultdict deque Counter"
)

# Peers may make and send these, and call none of their methods.
_DATA = _CONTAINERS | _names(
    builtins="bool int float complex str bytes bytearray range slice abs len max min sum",
    argparse="Namespace",
    datetime="date time datetime timedelta timezone",
    decimal="Decimal",
    fractions="Fraction",
    functools="partial",
    pathlib="PosixPath PurePosixPath",
    torch="Size device",
    types="SimpleNamespace",
)
_DATA |= {"torch.nn.modules.module:_IncompatibleKeys", "torch.nn.utils.rnn:PackedSequence"}

_OPERATOR_MODULES = {
    *(f"torch._C._{name}" for name in ("fft", "linalg", "nn", "sparse", "special")),
    *("torch.functional", "torch.nn.functional", "torch.nn.init"),
}
_TENSOR_CLASSES = (torch.Tensor, torch.Tensor.__base__)

# These reach files, shared memory or a compiler.
_REFUSED_IN_TORCH = {"from_file", "load", "save", "share_memory", "share_memory_", "compile"}

_PLAIN_SPECIAL_METHODS = {
    f"__{name}__"
    for name in (
        "call",
        "len",
        "contains",
        "getitem",
        "setitem",
        "delitem",
        "add",
        "sub",
        "mul",
        "truediv",
        "matmul",
    )
}


F = TypeVar("F", bound=Callable[..., Any])
_services: list[Callable[..., Any]] = []


def service(function: F) -> F:
    """Marks a function of this package that every peer may call."""
    _services.append(function)
    return function


def is_service(function: object) -> bool:
    return any(function is each for each in _services)


class Policy:
    """The defaults, with `allow` and $TENSORHOLD_RPC_ALLOW."""

    def __init__(self, allow: str | Iterable[str]) -> None:
        given = [allow] if isinstance(allow, str) else list(allow)
        if not all(isinstance(entry, str) for entry in given):
            raise InvalidArgument(f"allow takes names, such as ['my_package.*', 'time:sleep'], not {given!r}")
        listed = ",".join([*given, os.environ.get("TENSORHOLD_RPC_ALLOW", "")])
        self._entries = {entry.strip() for entry in listed.split(",")} - {""}
        for entry in self._entries:
            if not _ENTRY.fullmatch(entry):
                raise InvalidArgument(f"cannot allow {entry!r}: write module, package.* or module:name")
        self._script = _Script()
        self._found: dict[str, tuple[dict[str, Any], str, Any]] = {}  # by name: its globals, its key, itself
        self._check = lru_cache(maxsize=4096)(self._require)  # only passes are remembered

    def find(self, name: str) -> Any:
        """The function or class of that name, if peers may use it."""
        if (known := self._found.get(name)) is not None and known[0].get(known[1]) is known[2]:
            return known[2]
        target = find_loaded(name)
        if not callable(target):
            raise NotFound(
                f"there is no function or class {name} here; define or import it on every worker, "
                "since nothing is imported for a peer"
            )
        try:
            self._check(target)
        except TypeError:  # it has no hash
            self._require(target)
        module, _, path = name.partition(":")
        if "." not in path:
            self._found[name] = vars(sys.modules[module]), path, target
        return target

    def find_method(self, instance: Any, name: str) -> Any:
        """`instance.name`, if peers may call it. That depends on the class that defines it."""
        classes = instance.__mro__ if isinstance(instance, type) else type(instance).__mro__
        home = next((cls for cls in classes if name in vars(cls)), None)
        if home is not None:
            self._check(home, name)
            return getattr(instance, name)
        # An attribute of the instance, such as a layer, counts as what it is.
        if name.startswith("_"):
            raise PermissionDenied(f"{name!r} is private to this {type(instance).__name__}")
        attribute = getattr(instance, name)
        if name_of(attribute) is None:
            return self.find_method(attribute, "__call__")
        self._require(attribute)
        return attribute

    def _require(self, target: Any, method: str | None = None) -> None:
        # The name is the target's own, so that a module does not expose what it has imported.
        name = name_of(target)
        if name is None:
            raise PermissionDenied(f"a {type(target).__name__} is neither a function nor a class")
        whole = name if method is None else f"{name}.{method}"
        # An entry may give another name than the target's own, as "operator:add" does.
        if whole in self._entries or any(find_loaded(entry) is target for entry in self._entries):
            return
        module, _, path = whole.partition(":")
        if module.partition(".")[0] == "torch" and path.rpartition(".")[2] in _REFUSED_IN_TORCH:
            raise PermissionDenied(f"peers may not use {whole}, which reaches beyond tensors")
        if self._is_listed(module, path) or self._script.has(module) or _is_default(target, name, method):
            return
        raise PermissionDenied(
            f"peers may not use {whole} here; add {whole!r} or {module!r} to init_rpc(allow=...) or "
            "$TENSORHOLD_RPC_ALLOW on this worker"
        )

    def _is_listed(self, module: str, path: str) -> bool:
        packages = module.split(".")
        return (
            module in self._entries
            or f"{module}:{path.rpartition('.')[0]}" in self._entries
            or any(f"{'.'.join(packages[: depth + 1])}.*" in self._entries for depth in range(len(packages)))
        )


def _is_default(target: Any, name: str, method: str | None) -> bool:
    module, _, path = name.partition(":")
    if method is None and "." in path:  # a method, without its instance
        outer, _, method = name.rpartition(".")
        return _is_default(find_loaded(outer), outer, method)
    if method is not None:
        is_public = not method.startswith("_") or method in _PLAIN_SPECIAL_METHODS
        return is_public and (
            name in _CONTAINERS or target in _TENSOR_CLASSES or _is_torch_class(target, module)
        )
    if isinstance(target, type):
        is_exception = module == "builtins" and issubclass(target, Exception)
        is_result = module == "torch.return_types"  # of an operator, such as topk
        is_dtype = module == "numpy" and issubclass(target, np.number | np.bool_)
        return name in _DATA or is_exception or is_result or is_dtype or _is_torch_class(target, module)
    if name in _DATA or is_service(target):
        return True
    is_native = isinstance(target, BuiltinFunctionType) and hasattr(torch._C._VariableFunctions, path)
    return not path.startswith("_") and (module in _OPERATOR_MODULES or (module == "torch" and is_native))


def _is_torch_class(target: Any, module: str) -> bool:
    """Whether it is one of torch's own layers or optimizers."""
    return isinstance(target, type) and (
        (module.startswith("torch.nn.modules.") and issubclass(target, torch.nn.Module))
        or (module.startswith("torch.optim.") and issubclass(target, torch.optim.Optimizer))
    )


class _Script:
    """The main script, and the modules and packages in its folder."""

    def __init__(self) -> None:
        main = sys.modules["__main__"]
        file = getattr(main, "__file__", None)
        self._folder = Path(file).resolve().parent if file and Path(file).is_file() else None
        self._package = getattr(main, "__package__", None) or ""

        # Under a runner such as `python -m pdb`, the script's neighbours are the whole standard library.
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        self._is_a_library = self._folder in {Path(folder).resolve() for folder in libraries} or (
            self._package.partition(".")[0] in sys.stdlib_module_names
        )

    def has(self, module: str) -> bool:
        if self._is_a_library or module.partition(".")[0] in ("tensorhold", "torch"):
            return False
        if usual_name(module) == "__main__":
            return True
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        if self._folder is None or not file:
            return False
        # Its name must lead to its file, so that a virtual environment in the folder does not count.
        inside = module.removeprefix(f"{self._package}.") if self._package else module
        path = self._folder.joinpath(*inside.split("."))
        return Path(file).resolve() in (path.with_suffix(".py").resolve(), (path / "__init__.py").resolve())
