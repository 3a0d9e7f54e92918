"""Routing PyTorch's own recurrent operators to Recurra. Each has two doors.

TorchScript, exported programs and `torch.lstm` come through the dispatcher. torch.nn's modules call `torch._VF`, which
is replaced too: that door is quicker, and there Dynamo sees our operator, and so keeps its graphs and caches apart
from PyTorch's.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from recurra._imports import after_import
from recurra.nn import _cell_doors, _layer_doors, _route

_CELL_DOORS = {name: _cell_doors.Doors(name) for name in _cell_doors.CELLS}
_PYTHON_DOORS: dict[str, Callable[..., Any]] = {
    **{name: _layer_doors.python_door(name) for name in _layer_doors.CELLS},
    **{name: doors.python() for name, doors in _CELL_DOORS.items()},
    "_pad_packed_sequence": _layer_doors.pad_packed_sequence,
}
_LOWERING_DOORS = {
    (operator, key): _layer_doors.lowering_door(operator, key)
    for name in _layer_doors.CELLS
    for operator in [getattr(torch.ops.aten, name).input]
    for key in (torch._C.DispatchKey.AutogradCPU, torch._C.DispatchKey.AutogradCUDA)
}
_STOCK_FLATTEN = torch.nn.RNNBase.flatten_parameters

_lock = threading.Lock()
_library: torch.library.Library | None = None


def is_installed() -> bool:
    return _library is not None


def _leave_weights_in_place(self: torch.nn.RNNBase) -> None:
    """Moving them into cuDNN's buffer would part them from FSDP's memory, and break a compiled graph."""


def _tell_dynamo() -> None:
    """Dynamo takes as long to import as PyTorch, so a program that never compiles must not get it from us."""
    config: Any = sys.modules["torch._dynamo.config"]
    # Only the default reaches other threads. An assigned value hides it, and torch.export leaves one behind.
    config._config["allow_rnn"].default = config.allow_rnn = is_installed()


def _for_our_devices(operator: Any, door: Callable[..., Any]) -> Callable[..., Any]:
    def select(keyset: torch._C.DispatchKeySet, x: torch.Tensor, *arguments: Any) -> Any:
        if x.is_cpu or x.is_cuda:
            return door(keyset, x, *arguments)
        return operator.redispatch(keyset.remove(torch._C.DispatchKey.BackendSelect), x, *arguments)

    return select


def _open_dispatcher_doors() -> torch.library.Library:
    # A door keeps the kernel that it replaces, so all are made before any is registered.
    doors = {getattr(torch.ops.aten, name).default: each.dispatcher for name, each in _CELL_DOORS.items()}
    before_transforms = {}
    for name, cell in _layer_doors.CELLS.items():
        packet = getattr(torch.ops.aten, name)
        for operator in (packet.input, packet.data):
            doors[operator] = _layer_doors.dispatcher_door(operator, cell, "CPU")
            before_transforms[operator] = _layer_doors.dispatcher_door(operator, cell, _route.TRANSFORMS_KEY)
    library = torch.library.Library("aten", "IMPL")
    for operator, door in doors.items():
        library.impl(operator, door, "AutogradCPU", with_keyset=True)
        library.impl(operator, door, "AutogradCUDA", with_keyset=True)
        # Inference mode skips those keys. With a kernel for a device's own key, no export would decompose the operator.
        library.impl(operator, _for_our_devices(operator, door), "BackendSelect", with_keyset=True)
    for operator, door in before_transforms.items():  # torch.func must find us before it starts to unwrap tensors
        library.impl(operator, door, _route.TRANSFORMS_KEY, with_keyset=True)
    return library


def install() -> None:
    """Run torch.nn's LSTM, GRU, RNN and their cells on Recurra, in TorchScript too, and let torch.compile in.

    That holds for the whole process. Types and devices that Recurra lacks stay with PyTorch, and `recurra.report`
    lists them. A second call does nothing.
    """
    global _library
    with _lock:
        if _library is not None:
            return
        _library = _open_dispatcher_doors()
        for name, door in _PYTHON_DOORS.items():
            torch.jit._builtins._register_builtin(door, f"aten::{name}")  # what torch.jit.script makes of it
        vars(torch._VF).update(_PYTHON_DOORS)
        for (operator, key), door in _LOWERING_DOORS.items():
            operator.py_impl(key)(door)
        torch.nn.RNNBase.flatten_parameters = _leave_weights_in_place  # type: ignore[method-assign]
        after_import("torch._dynamo.config", _tell_dynamo)


def uninstall() -> None:
    """Undo `install`. Recurra's own layers stay on Recurra."""
    global _library
    with _lock:
        if _library is None:
            return
        torch.nn.RNNBase.flatten_parameters = _STOCK_FLATTEN  # type: ignore[method-assign]
        for name in _PYTHON_DOORS:
            delattr(torch._VF, name)
        for operator, key in _LOWERING_DOORS:
            del operator.py_kernels[key]
            operator._dispatch_cache.clear()
        for doors in _CELL_DOORS.values():
            doors.forget()
        _library._destroy()
        _library = None
        after_import("torch._dynamo.config", _tell_dynamo)
