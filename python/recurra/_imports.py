"""Acting on a module that is slow to import, if and when the program imports it.

`recurra run` loads this file by its path into whatever Python starts, so it needs nothing else of Recurra's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# By the module that it adapts: one with `install` and `uninstall`.
ADAPTERS = {
    "torch": "recurra.nn._install",
    "flax": "recurra._flax._linen",
    "flax.nnx": "recurra._flax._nnx",
    "keras": "recurra._keras._hook",
}


class _Finder:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name, self.action = name, action
        self._asking = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Another finder like this one asks all the others too.
        if name != self.name or self._asking:
            return None
        self._asking = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._asking = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                # A loader may serve other modules too, as that of a zip file does.
                if module.__name__ == name:
                    self.action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[], None]) -> None:
    """Call `action` as soon as the module has been imported, which may be now."""
    if sys.modules.get(name) is not None:  # None is how a program hides a module
        action()
    elif not any(isinstance(each, _Finder) and (each.name, each.action) == (name, action) for each in sys.meta_path):
        # A new list, since an import that is under way may be walking through the old one.
        sys.meta_path = [_Finder(name, action), *sys.meta_path]
