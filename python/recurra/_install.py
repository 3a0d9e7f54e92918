"""`recurra.install`. It imports no framework: each adapter is loaded once the program has imported what it adapts."""

import functools
import importlib
import sys
import warnings

from recurra import _versions
from recurra._imports import ADAPTERS, after_import

_wanted = False


@functools.cache
def _warn_once(package: str, why: str) -> None:
    warnings.warn(f"{package} keeps its own recurrent layers: {why}", RuntimeWarning, stacklevel=1)


def adapt(framework: str) -> None:
    """Install for one of `ADAPTERS`, which has been imported."""
    package = framework.partition(".")[0]
    if why := _versions.obstacle(package):
        _warn_once(package, why)
    else:
        importlib.import_module(ADAPTERS[framework]).install()


def _adapt_if_wanted(framework: str) -> None:
    if _wanted:
        adapt(framework)


# Made once, since `after_import` knows an action by its identity.
_ACTIONS = {framework: functools.partial(_adapt_if_wanted, framework) for framework in ADAPTERS}


def install() -> None:
    """Run the recurrent layers of PyTorch, Flax and Keras on Recurra, whether they are imported before or after.

    That holds for the whole process. What Recurra lacks stays with the framework, and `recurra.report` lists it.
    A second call does nothing.
    """
    global _wanted
    _wanted = True
    for framework, action in _ACTIONS.items():
        after_import(framework, action)


def uninstall() -> None:
    """Undo `install`. Recurra's own layers stay on Recurra."""
    global _wanted
    _wanted = False
    for adapter in ADAPTERS.values():
        if adapter in sys.modules:
            importlib.import_module(adapter).uninstall()
