"""What a step does with tensors that never reaches the dispatcher."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.scanning._composites import STOCK_CELLS
from recurra.scanning._tape import tensors_in
from recurra.scanning._tensors import Tensors
from recurra.scanning._unfit import Unfit

_READS_NUMBERS = ("tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__", "data_ptr", "untyped_storage")
_READS_LISTS = ("tensor", "as_tensor", "new_tensor")
_READS_SHAPE = ("size", "shape", "numel", "nelement", "__len__", "__iter__", "stride", "storage_offset")
_AUTOGRAD = ("register_hook", "retain_grad", "backward", "grad", "requires_grad_", "requires_grad", "grad_fn")
_LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def reading_numbers() -> Unfit:
    return Unfit("it takes a tensor's numbers into Python, or lets them decide a shape")


class PythonSide(TorchFunctionMode):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors, self._elements = tensors, tensors.elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if name in _READS_NUMBERS or (
            name in _READS_LISTS and tensors_in([a for a in args if type(a) in (list, tuple)])
        ):
            raise reading_numbers()
        if name in _LAYERS:
            raise Unfit("it calls a whole recurrent layer, where a cell would fit")
        with torch._C.DisableTorchFunction():
            varies = any(map(self._tensors.varies, tensors_in([args, kwargs])))
        if name == "__set__" or (name in _AUTOGRAD and (varies or not name.startswith("requires_grad"))):
            raise Unfit("it sets a tensor's hook or attribute, or asks autograd itself")
        result = STOCK_CELLS.get(func, func)(*args, **kwargs or {})
        with torch._C.DisableTorchFunction():
            if varies and self._may_tell_batch(name, args, result):
                self._elements.depends_on_batch = True
        return result

    def _may_tell_batch(self, name: str, args: Any, result: Any) -> bool:
        is_batch = self._elements.may_be_batch
        if name in _READS_SHAPE:
            return name not in ("size", "__len__") or not isinstance(result, int) or is_batch(result)
        if name in ("__getitem__", "__setitem__"):
            return any(map(is_batch, _sliced_sizes(args[0], args[1])))
        # As with `bias.expand_as(h)`.
        return any(not self._tensors.varies(each) and any(map(is_batch, each.shape)) for each in tensors_in(result))


def _sliced_sizes(tensor: Tensor, index: Any) -> list[int]:
    """Of the axes that get a bound. PyTorch drops one that lies beyond its axis."""
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    gap = next((place for place, item in enumerate(items) if item is ...), len(items))
    axes = [place if place < gap else place - len(items) for place in range(len(items))]
    return [
        tensor.shape[axis]
        for axis, item in zip(axes, items, strict=True)
        if isinstance(item, slice) and item != slice(None)
    ]
