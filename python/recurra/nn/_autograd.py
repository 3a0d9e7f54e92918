"""Autograd. Values and first derivatives come from the engine; all others from `_formulas`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as _transforms_active
from torch.autograd import forward_ad

from recurra.nn import _engine, _formulas, _vmap
from recurra.nn._call import Call, Operands, Tensors
from recurra.nn._tracers import is_transformed, outside_dynamo


def run(call: Call, operands: Operands) -> Tensors:
    """Return the four outputs, by the cheapest way that gives autograd all it may ask for."""
    outputs: Tensors
    if forward_ad._current_level >= 0 and (_transforms_active() or _has_tangent(operands)):
        return _formulas.forward(call, operands)
    if _transforms_active():
        outputs = _Transformable.apply(call, *operands)
    elif records_gradients(operands):
        outputs = _Eager.apply(call, *operands)
    else:
        outputs = _engine.forward(call, operands, False)
    return outputs[:4]


def records_gradients(operands: Operands) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*operands)


def _has_tangent(operands: Operands) -> bool:
    return any(operand is not None and forward_ad.unpack_dual(operand).tangent is not None for operand in operands)


def is_plain_backward(gradients: Tensors) -> bool:
    """Whether `pull_back` would do no more than call the engine."""
    return not (torch.is_grad_enabled() or is_transformed() or any(map(_vmap.is_batched_gradient, gradients)))


def pull_back(
    call: Call,
    needs: Sequence[bool],
    y: Tensor | None,
    reserve: Tensor | None,
    gradients: Tensors,
    operands: Operands,
    transformed: bool,
) -> Tensors:
    """Return a gradient for each operand that `needs` one. `transformed` says that forward ran under torch.func."""
    differentiable = transformed or torch.is_grad_enabled() or _transforms_active()

    def pull_back_one(gradients: Tensors) -> Tensors:
        if forward_ad._current_level >= 0 and (_transforms_active() or _has_tangent(gradients)):
            return _formulas.backward(call, needs, gradients, operands)
        if differentiable:
            output = None if y is None else y.detach()
            results: Tensors = _Backward.apply(call, needs, output, reserve, *gradients, *operands)
            return results
        return _engine.backward(call, needs, y, reserve, gradients, operands)

    return _vmap.over_batched_gradients(pull_back_one, gradients)


@outside_dynamo
def _pull_back(ctx: Any, gradients: Tensors, transformed: bool) -> Tensors:
    """The backward of a forward whose context saved y, the reserve and the operands."""
    y, reserve, *operands = ctx.saved_tensors
    needs = ctx.needs_input_grad[1:]
    if not transformed and is_plain_backward(gradients):
        return None, *_engine.backward(ctx.call, needs, y, reserve, gradients, operands)
    return None, *pull_back(ctx.call, needs, y, reserve, gradients, operands, transformed)


class _Eager(torch.autograd.Function):
    """For plain training: a forward that takes its context costs a third as much to call as `_Transformable`."""

    @staticmethod
    def forward(ctx: Any, call: Call, *operands: Any) -> Tensors:
        y, hn, cn, cells, reserve = _engine.forward(call, operands, True)
        ctx.call = call
        ctx.set_materialize_grads(False)
        # PyTorch lets a caller overwrite the output on a CPU, though not on a GPU.
        ctx.save_for_backward(y.clone() if y.is_cpu else y, reserve, *operands)
        return y, hn, cn, cells

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        return _pull_back(ctx, gradients, False)


class _Transformable(torch.autograd.Function):
    """For torch.func. The reserve is a fifth output, and None once vmap has rearranged the call."""

    @staticmethod
    def forward(call: Call, *operands: Any) -> Tensors:
        return _engine.forward(call, operands, True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.call = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[0], output[4], *inputs[1:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        return _pull_back(ctx, gradients[:4], True)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], call: Call, *operands: Any) -> tuple[Tensors, tuple[int | None, ...]]:
        size, axes = info.batch_size, in_dims[1:]
        if _vmap.can_fold(operands, axes):
            outputs = _vmap.unfold(run(_vmap.fold_call(call, size), _vmap.fold_operands(operands, axes, size)), size)
        else:
            outputs = _vmap.stack([run(call, _vmap.select(operands, axes, index)) for index in range(size)])
        return _vmap.with_axes((*outputs, None))


class _Backward(torch.autograd.Function):
    """The engine's backward, as a function of the four output gradients and the operands, for autograd to go on."""

    @staticmethod
    def forward(call: Call, needs: Sequence[bool], y: Tensor | None, reserve: Tensor | None, *tensors: Any) -> Tensors:
        return _engine.backward(call, needs, y, reserve, tensors[:4], tensors[4:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.call, ctx.needs = inputs[:2]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[4:])

    @staticmethod
    @outside_dynamo
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        def first_order(tensors: Operands) -> Tensors:
            return _formulas.backward(ctx.call, ctx.needs, tensors[:4], tensors[4:])

        second_order = _formulas.pull_back(first_order, ctx.saved_tensors, ctx.needs_input_grad[4:], gradients)
        return None, None, None, None, *second_order

    @staticmethod
    def vmap(
        info: Any,
        in_dims: Sequence[Any],
        call: Call,
        needs: Sequence[bool],
        y: Tensor | None,
        reserve: Tensor | None,
        *tensors: Any,
    ) -> tuple[Tensors, tuple[int | None, ...]]:
        size, axes = info.batch_size, in_dims[4:]
        if _vmap.can_fold(tensors[4:], axes[4:], needs):
            gradients = _vmap.fold(tensors[:4], axes[:4], size)
            operands = _vmap.fold_operands(tensors[4:], axes[4:], size)
            folded = _Backward.apply(_vmap.fold_call(call, size), needs, None, None, *gradients, *operands)
            return _vmap.with_axes(_vmap.unfold(folded, size))
        if reserve is None:
            y = None
        each = [_Backward.apply(call, needs, y, reserve, *_vmap.select(tensors, axes, index)) for index in range(size)]
        return _vmap.with_axes(_vmap.stack(each))
