"""Python imports this as it starts, since `recurra run` puts this folder on PYTHONPATH.

It waits for the program to import PyTorch, since a program may first set variables such as OMP_NUM_THREADS.
"""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def _install() -> None:
    if importlib.util.find_spec("recurra") is None:  # a child process, in another environment
        print(f"recurra run: {sys.executable} lacks Recurra, so it keeps PyTorch's layers", file=sys.stderr)
        return
    import recurra

    recurra.install()


class _TorchFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                _install()

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


def _run_hidden_namesake() -> None:
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != os.path.dirname(__file__)])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _TorchFinder())
_run_hidden_namesake()
