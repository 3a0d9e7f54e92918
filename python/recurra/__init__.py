"""Recurrent networks on resident GPU kernels and vectorised CPU code."""

import importlib
from typing import TYPE_CHECKING

from recurra._backend import backend

__all__ = ["Model", "accelerate", "backend", "explain", "install", "nn", "report", "restore", "scan", "uninstall"]

if TYPE_CHECKING:
    from recurra import jax as jax
    from recurra import nn
    from recurra._install import install, uninstall
    from recurra._listen import report
    from recurra.model import Model
    from recurra.nn._convert import accelerate, restore
    from recurra.nn._explain import explain
    from recurra.scanning._scan import scan
else:
    # These need PyTorch or the engine, so they are imported at first use.
    _HOMES = {
        "Model": "recurra.model",
        "accelerate": "recurra.nn._convert",
        "restore": "recurra.nn._convert",
        "explain": "recurra.nn._explain",
        "install": "recurra._install",
        "uninstall": "recurra._install",
        "report": "recurra._listen",
        "scan": "recurra.scanning._scan",
    }

    def __getattr__(name: str) -> object:
        if name in ("nn", "jax"):
            return importlib.import_module(f"recurra.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'recurra' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
