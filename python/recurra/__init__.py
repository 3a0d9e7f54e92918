"""Recurrent networks on resident GPU kernels and vectorised CPU code."""

import importlib
from typing import TYPE_CHECKING

from recurra._backend import backend

__all__ = ["Model", "accelerate", "backend", "explain", "install", "nn", "restore", "uninstall"]

if TYPE_CHECKING:
    from recurra import nn
    from recurra.model import Model
    from recurra.nn._convert import accelerate, restore
    from recurra.nn._explain import explain
    from recurra.nn._install import install, uninstall
else:
    # These need PyTorch or the engine, so they are imported at first use.
    _HOMES = {
        "Model": "recurra.model",
        "accelerate": "recurra.nn._convert",
        "restore": "recurra.nn._convert",
        "explain": "recurra.nn._explain",
        "install": "recurra.nn._install",
        "uninstall": "recurra.nn._install",
    }

    def __getattr__(name: str) -> object:
        if name == "nn":
            return importlib.import_module("recurra.nn")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'recurra' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
