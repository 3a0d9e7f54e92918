"""Single steps of inference on a CPU, which are mostly Python.

Once a call has passed the usual checks, one of Dynamo's guards finds later calls with the same types, shapes, strides
and dispatch keys, and those go straight to the engine. Addresses are still read on every call.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from recurra.nn import _autograd, _engine, _events
from recurra.nn._call import FIRST_WEIGHT, Ambient, Call, Operands, Stack
from recurra.nn._guard import Guard

_MOST = 256
_address_of = Tensor.data_ptr
_known: dict[Any, tuple[Callable[..., bool], _engine.Planned, int]] = {}  # with the number of tensors


def key_of(stack: Stack, batch_first: bool, ambient: Ambient, x: Any) -> Any:
    """All that a guard does not see. None if x is not one step on a CPU."""
    if type(x) is Tensor and x.is_cpu and len(shape := x.shape) == 3 and shape[1 if batch_first else 0] == 1:
        return stack, batch_first, ambient, shape, is_grad_enabled(), forward_ad._current_level
    return None


def _tensors_of(x: Tensor, h0: Any, c0: Any, weights: Operands) -> tuple[Any, ...]:
    return (x, h0, *weights) if c0 is None else (x, h0, c0, *weights)


def run(key: Any, x: Tensor, h0: Tensor, c0: Tensor | None, weights: Operands) -> tuple[Any, ...] | None:
    """Return the four outputs, or None if the call must go the usual way."""
    known, tensors = _known.get(key), _tensors_of(x, h0, c0, weights)
    if known is None or len(tensors) != known[2] or not known[0](*tensors):
        return None
    planned, at = known[1], [*map(_address_of, tensors)]
    if not all(at) or math.gcd(*at) % planned.dtype.itemsize:
        return None
    empty = planned.allocator(x)
    y, hn = empty(*planned.y), empty(*planned.hn)
    cn = None if planned.cn is None else empty(*planned.cn)
    _events.forward(planned)
    _events.named("recurra::rnn", planned.plan.forward)(  # type: ignore[union-attr]
        planned.dense,
        0,
        0,
        at[-len(weights) :],
        (at[0], at[1], 0 if cn is None else at[2], 0, 0),
        y.data_ptr(),
        hn.data_ptr(),
        0 if cn is None else cn.data_ptr(),
        0,
        0,
    )
    return y.transpose(0, 1) if key[1] else y, hn, cn, None


def remember(key: Any, x: Tensor, call: Call, operands: Operands) -> None:
    """`call` and `operands` are what the checks made of x."""
    tensors = _tensors_of(x, operands[1], operands[2], operands[FIRST_WEIGHT:])
    if call.settings.dropout or _autograd.records_gradients(tensors) or torch._C._is_any_autocast_enabled():
        return
    guard = Guard()
    if guard.learn(tensors) and all(map(_engine.is_dense, tensors)):
        if len(_known) >= _MOST:
            _known.clear()
        _known[key] = guard.accepts, _engine.plan(call, operands[0], None, False)[0], len(tensors)
