"""One of Dynamo's guards checks a list of tensors several times as fast as Python can."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.nn._tracers import is_recorded, is_transformed

_TensorGuards = torch._C._dynamo.guards.TensorGuards


def _refuse(*_tensors: Any) -> bool:
    return False


class Guard:
    """Accepts tensors with the types, devices, shapes, strides and dispatch keys of the first list that it learned."""

    def __init__(self) -> None:
        self.accepts: Callable[..., bool] = _refuse  # takes as many arguments as that list had

    def learn(self, tensors: Sequence[Any]) -> bool:
        """Return whether it did. It learns only plain tensors, and none that comes twice."""
        if self.accepts is not _refuse or is_transformed() or is_recorded():
            return False
        plain = all(type(each) in (Tensor, torch.nn.Parameter) and each.layout is torch.strided for each in tensors)
        if not plain or len({*map(id, tensors)}) != len(tensors):
            return False
        self.accepts = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        return True
