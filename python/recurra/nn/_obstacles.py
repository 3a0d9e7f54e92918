"""Why `install` leaves a call to PyTorch. Each function gives the reason as a report prints it, or None."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra._cells import GATES
from recurra.nn._call import Settings
from recurra.nn._engine import DATA_TYPES

_WRAPPERS = torch._C.DispatchKeySet(torch._C.DispatchKey.Python).add(torch._C.DispatchKey.Functionalize).raw_repr()


class _Size(NamedTuple):
    weight_bytes: int
    work: int  # those bytes times the batch
    batch: int


# The largest steps of a cell on which the engine is no slower than PyTorch, by device and by whether they train.
# docs/benchmark.md says how to find them again.
_LARGEST = {
    ("cuda", False): _Size(2**24, 2**29, 2**10),
    ("cuda", True): _Size(2**24, 2**31, 2**10),
    ("cpu", False): _Size(2**25, 2**25, 2**31),
    ("cpu", True): _Size(2**22, 2**25, 2**31),
}


def input_obstacle(x: Tensor) -> str | None:
    if not (x.is_cpu or x.is_cuda):
        return f"Recurra has no kernels for {x.device.type} devices"
    return None if x.dtype in DATA_TYPES else f"Recurra has no kernels for {x.dtype}"


def memory_obstacle(tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        if torch._C._dispatch_keys(tensor).raw_repr() & _WRAPPERS:
            return f"a {type(tensor).__name__} wraps other tensors"
    return None


def cell_obstacle(tensors: Sequence[Tensor]) -> str | None:
    x = tensors[0]
    if why := input_obstacle(x) or memory_obstacle(tensors):
        return why
    if layouts := {tensor.layout for tensor in tensors} - {torch.strided}:
        return f"a tensor's layout is {layouts.pop()}"
    if x.is_cpu and x.dtype is not torch.float64 and torch.is_autocast_enabled("cpu"):
        return "autocast on a CPU rounds a cell's products, and not its state"
    if any(tensor.dtype is not x.dtype or tensor.device != x.device for tensor in tensors):
        return "its tensors differ in type or device"
    return None


def size_obstacle(settings: Settings, x: Tensor, training: bool) -> str | None:
    """Of a cell. A forced back end takes every size."""
    weight_bytes = GATES[settings.cell] * settings.hidden * (settings.input + settings.hidden) * x.itemsize
    size = _Size(weight_bytes, weight_bytes * len(x), len(x))
    if settings.backend == "auto" and any(map(operator.gt, size, _LARGEST[x.device.type, training])):
        return "a step this large is all matrix products, and PyTorch's are as quick"
    return None
