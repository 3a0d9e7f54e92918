"""The engine's two passes as PyTorch operators, which is what a compiled graph calls.

Both take a call's operands, and its settings as text. The lists that they return leave out what is absent.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra._stock import COUNTS
from recurra.nn import _engine, _events, _flops
from recurra.nn._arguments import check_operands
from recurra.nn._autograd import records_gradients
from recurra.nn._call import FIRST_WEIGHT, Call, Operands, Settings, Tensors
from recurra.nn._tracers import outside_dynamo

_SAVED = {name: counts.saved for name, counts in COUNTS.items()}  # values a unit
_OPERANDS = "Tensor x, Tensor? h0, Tensor? c0, Tensor? lengths, Tensor? resets, Tensor? key, Tensor[] weights"


def run(call: Call, operands: Operands) -> Tensors:
    """Record a forward pass, and return its four outputs."""
    x, h0, c0, lengths, resets, key, *weights = operands
    if lengths is not None:
        lengths = lengths.to(x.device)  # a CUDA graph would freeze what the host holds
    reserve_bytes = reserve_bound(call.settings, x) if records_gradients(operands) else None
    settings = json.dumps(call.settings)
    outputs = torch.ops.recurra.forward(
        x, h0, c0, lengths, resets, key, weights, settings, call.cell_states, reserve_bytes
    )
    return (*(outputs if reserve_bytes is None else outputs[:-1]), None, None)[:4]


def reserve_bound(settings: Settings, x: Tensor) -> int:
    """The size of a reserve, or a little more. A plan knows it exactly, but a graph needs a formula in T and B."""
    saved = (_SAVED[settings.cell] + (settings.projection > 0)) * settings.hidden
    saved_row = -(-saved * (max(x.itemsize, 4) if x.is_cpu else x.itemsize) // 16) * 16
    row = settings.layers * saved_row + (settings.layers - 1) * settings.state_width * x.itemsize
    return x.shape[0] * x.shape[1] * settings.directions * row + 1024 * (settings.layers + 1)


@functools.lru_cache(maxsize=256)
def _call_of(settings: str, cell_states: bool) -> Call:
    return Call(Settings(*json.loads(settings)), None, cell_states)


def _holds(reserve: Tensor, call: Call, operands: Operands) -> bool:
    """A graph may outlive the version that sized its reserve. If that is too small, backward repeats forward."""
    lengths = operands[3]
    planned, _ = _engine.plan(call, operands[0], None if lengths is None else lengths.contiguous(), True)
    return planned.reserve_bytes <= reserve.numel()


@outside_dynamo
def _forward(*arguments: Any) -> list[Tensor]:
    *operands, weights, settings, cell_states, reserve_bytes = arguments
    call, operands = _call_of(settings, cell_states), operands + weights
    check_operands(call, operands)
    reserve = None if reserve_bytes is None else operands[0].new_empty(reserve_bytes, dtype=torch.uint8)
    training = reserve is not None and _holds(reserve, call, operands)
    outputs = _engine.forward(call, operands, training, reserve if training else None)[:4]
    return [output for output in (*outputs, reserve) if output is not None]


def _forward_shapes(x: Tensor, *arguments: Any) -> list[Tensor]:
    *_, text, cell_states, reserve_bytes = arguments
    settings = _call_of(text, cell_states).settings
    steps, batch, _ = x.shape
    count, directions = settings.layers * settings.directions, settings.directions
    shapes = [(steps, batch, directions * settings.state_width), (count, batch, settings.state_width)]
    if settings.cell == "lstm":
        shapes.append((count, batch, settings.hidden))
    if cell_states:
        shapes.append((steps, batch, directions * settings.hidden))
    reserve = [] if reserve_bytes is None else [x.new_empty(reserve_bytes, dtype=torch.uint8)]
    return [x.new_empty(shape) for shape in shapes] + reserve


@outside_dynamo
def _backward(*arguments: Any) -> list[Tensor]:
    *operands, weights, settings, cell_states, y, reserve, dy, dhn, dcn, dcells, needs = arguments
    call, operands = _call_of(settings, cell_states), operands + weights
    if reserve is not None and not _holds(reserve, call, operands):
        reserve = None
    results = _engine.backward(call, needs, y, reserve, (dy, dhn, dcn, dcells), operands)
    return [result for result in results if result is not None]


def _backward_shapes(*arguments: Any) -> list[Tensor]:
    operands, needs = [*arguments[:FIRST_WEIGHT], *arguments[FIRST_WEIGHT]], arguments[-1]
    return [operand.new_empty(operand.shape) for operand, need in zip(operands, needs, strict=True) if need]


def _forward_flops(x: torch.Size, *arguments: Any) -> int:
    return _flops.forward(_call_of(*arguments[FIRST_WEIGHT : FIRST_WEIGHT + 2]).settings, x[0] * x[1])


def _backward_flops(x: torch.Size, *arguments: Any) -> int:
    settings = _call_of(*arguments[FIRST_WEIGHT : FIRST_WEIGHT + 2]).settings
    return _flops.backward(settings, x[0] * x[1], x[1], arguments[-1])


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *operands, weights, ctx.settings, ctx.cell_states, reserve_bytes = inputs
    ctx.has_reserve = reserve_bytes is not None
    ctx.needs = [operand is not None and operand.requires_grad for operand in (*operands, *weights)]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[0], output[-1] if ctx.has_reserve else None, *operands, *weights)


def _pull_back(ctx: Any, given: Sequence[Tensor | None]) -> tuple[Any, ...]:
    y, reserve, *operands = ctx.saved_tensors
    gradients = (*(given[:-1] if ctx.has_reserve else given), None, None)[:4]
    call = (*operands[:FIRST_WEIGHT], operands[FIRST_WEIGHT:], ctx.settings, ctx.cell_states)
    found = iter(torch.ops.recurra.backward(*call, y, reserve, *gradients, ctx.needs))
    results = [next(found) if need else None for need in ctx.needs]
    return *results[:FIRST_WEIGHT], results[FIRST_WEIGHT:], None, None, None


LIBRARY = torch.library.Library("recurra", "DEF")
LIBRARY.define(
    f"forward({_OPERANDS}, str settings, bool cell_states, SymInt? reserve_bytes) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
LIBRARY.define(
    f"backward({_OPERANDS}, str settings, bool cell_states, Tensor y, Tensor? reserve, "
    "Tensor? dy, Tensor? dhn, Tensor? dcn, Tensor? dcell_states, bool[] needs) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
LIBRARY.impl("forward", _forward, "CompositeExplicitAutograd")
LIBRARY.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("recurra::forward", _forward_shapes, lib=LIBRARY)
torch.library.register_fake("recurra::backward", _backward_shapes, lib=LIBRARY)
torch.library.register_autograd("recurra::forward", _pull_back, setup_context=_keep, lib=LIBRARY)
_events.count_as(torch.ops.recurra.forward, _forward_flops)
_events.count_as(torch.ops.recurra.backward, _backward_flops)
