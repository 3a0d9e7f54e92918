"""One step of a cell on the engine. All that can be worked out beforehand is, since host time is all that it costs.

A step's tensors are x [B, I], its states [B, H], and its weights.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.nn import _autograd, _engine, _events
from recurra.nn._call import FIRST_WEIGHT, Call, Settings, Tensors
from recurra.nn._tracers import outside_dynamo

_address_of = Tensor.data_ptr


class Step:
    """Serves calls whose tensors have the types, shapes and strides of the first one's. Returns h, or (h, c)."""

    def __init__(self, settings: Settings, tensors: Sequence[Tensor]) -> None:
        x = tensors[0]
        self.call = Call(settings, None, False)
        self.first_weight = 3 if settings.cell == "lstm" else 2
        self.absent = (None,) * (FIRST_WEIGHT - self.first_weight)
        training = _autograd.records_gradients(tensors)
        self.planned = _engine.plan(self.call, x, None, training)[0]
        self._itemsize = x.itemsize
        in_place = all(map(_engine.is_dense, tensors))
        self.run = self._train if training else self._infer_in_place if in_place else self._infer

    def operands(self, tensors: Sequence[Any]) -> list[Any]:
        return [*tensors[: self.first_weight], *self.absent, *tensors[self.first_weight :]]

    def _train(self, tensors: Sequence[Tensor]) -> Any:
        return _apply(self, *tensors)

    def _infer(self, tensors: Sequence[Tensor]) -> Any:
        h, _, c, _, _ = _engine.run_forward(self.planned, self.planned.dense, self.operands(tensors), False, None)
        return h if c is None else (h, c)

    def _infer_in_place(self, tensors: Sequence[Tensor]) -> Any:
        """As `_infer`, without its copies and its second h."""
        at = [*map(_address_of, tensors)]
        if math.gcd(*at) % self._itemsize:
            return self._infer(tensors)
        (planned, stream), x, is_lstm = self.planned.on_current_stream(), tensors[0], self.first_weight == 3
        empty = planned.allocator(x)
        h = empty(*planned.y)
        c = empty(*planned.y) if is_lstm else None
        workspace = empty((planned.forward_elements,), (1,), x.dtype) if planned.forward_elements else None
        _events.forward(planned)
        _engine.with_room(
            _events.named("recurra::rnn", planned.plan.forward),  # type: ignore[union-attr]
            planned.dense,
            stream,
            0 if workspace is None else workspace.data_ptr(),
            at[self.first_weight :],
            (at[0], at[1], at[2] if is_lstm else 0, 0, 0),
            h.data_ptr(),
            0,
            0 if c is None else c.data_ptr(),
            0,
            0,
        )
        return h if c is None else (h, c)


class _Cell(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, *tensors: Tensor) -> Any:
        # Backward reads y, and the caller gets its twin h: PyTorch lets a cell's result be overwritten.
        y, h, c, _, reserve = _engine.run_forward(step.planned, step.planned.dense, step.operands(tensors), False, None)
        ctx.step = step
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(y, reserve, *tensors)
        return h if c is None else (h, c)

    @staticmethod
    @outside_dynamo
    def backward(ctx: Any, dh: Tensor | None, dc: Tensor | None = None) -> Tensors:
        y, reserve, *tensors = ctx.saved_tensors
        step = ctx.step
        operands, needs = step.operands(tensors), step.operands(ctx.needs_input_grad[1:])
        gradients = None, dh, dc, None
        if _autograd.is_plain_backward((dh, dc)):
            results = _engine.run_backward(step.planned, step.planned.dense, needs, y, reserve, gradients, operands)
        else:
            results = _as_a_layer(step.call, needs, gradients, operands)
        return None, *results[: step.first_weight], *results[FIRST_WEIGHT:]


def _as_a_layer(call: Call, needs: Sequence[bool], gradients: Tensors, operands: list[Any]) -> Tensors:
    """A layer's backward serves all that autograd can ask. It wants an axis of steps, and one of layers."""

    def widened(tensors: Sequence[Tensor | None]) -> Tensors:
        return tuple(None if tensor is None else tensor.unsqueeze(0) for tensor in tensors)

    operands = [*widened(operands[:FIRST_WEIGHT]), *operands[FIRST_WEIGHT:]]
    results = _autograd.pull_back(call, needs, None, None, widened(gradients), operands, False)
    narrowed = (None if result is None else result.squeeze(0) for result in results[:FIRST_WEIGHT])
    return *narrowed, *results[FIRST_WEIGHT:]


# Function.apply itself first looks for torch.func's transforms, under which no step runs.
_apply = super(torch.autograd.Function, _Cell).apply
