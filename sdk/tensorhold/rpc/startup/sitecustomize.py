"""Python runs this at its start in the children of a process that has called tensorhold.rpc.install().

It imports nothing heavy. Once the child has imported torch, it imports tensorhold.rpc, which installs itself.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


class _AfterTorch:
    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if (
            spec is not None
            and spec.loader is not None
            and importlib.util.find_spec("tensorhold") is not None
        ):
            import_torch = spec.loader.exec_module

            def import_both(module: ModuleType) -> None:
                import_torch(module)
                importlib.import_module("tensorhold.rpc")

            spec.loader.exec_module = import_both
        return spec


def _run_the_hidden_one() -> None:
    """Python runs only the first sitecustomize on its path."""
    rest = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorch())
_run_the_hidden_one()
