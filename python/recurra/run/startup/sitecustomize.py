"""Python imports this as it starts, since `recurra run` puts this folder on PYTHONPATH.

It waits for the program to import a framework, since a program may first set variables such as OMP_NUM_THREADS. The
Python may be one of another environment, and lack Recurra.
"""

import atexit
import functools
import importlib.util
import os
import sys

_FOLDER = os.path.dirname(__file__)


@functools.cache
def _has_recurra() -> bool:
    found = importlib.util.find_spec("recurra") is not None
    if not found:
        print(f"recurra run: {sys.executable} lacks Recurra, so it keeps its framework's layers", file=sys.stderr)
    return found


def _begin(framework: str) -> None:
    if _has_recurra():
        from recurra.run._process import begin

        begin(framework)


def _wait_for_frameworks() -> None:
    spec = importlib.util.spec_from_file_location("_imports", os.path.join(_FOLDER, "..", "..", "_imports.py"))
    if spec is not None and spec.loader is not None:
        imports = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(imports)
        for framework in (*imports.ADAPTERS, "jax"):  # JAX has no layers to replace, but recurra.jax reports
            imports.after_import(framework, functools.partial(_begin, framework))


def _report_without_framework(process: int) -> None:
    if os.getpid() == process and not sys.modules.keys() & {"torch", "jax", "keras"}:
        print(f"recurra run: process {process} never imported PyTorch, JAX or Keras", file=sys.stderr)


_wait_for_frameworks()
if os.environ.get("RECURRA_RUN_REPORT") == str(os.getpid()):
    atexit.register(_report_without_framework, os.getpid())

# Give the name back. If the program has no sitecustomize, `site` expects the ImportError.
sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
del sys.modules[__name__]
importlib.import_module(__name__)
