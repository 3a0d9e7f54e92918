"""Which kernel each layer and pass gets."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra._report import table
from recurra.nn import _ambient, _cell_doors, _engine
from recurra.nn._arguments import autocast, prepare
from recurra.nn._autograd import records_gradients
from recurra.nn._install import is_installed
from recurra.nn._layers import _Layer, stack_of, weights_of
from recurra.nn._obstacles import input_obstacle, memory_obstacle

_LAYERS = (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN)
_CELLS = {torch.nn.LSTMCell: "lstm", torch.nn.GRUCell: "gru", torch.nn.RNNCell: None}


class Choice(NamedTuple):
    layer: int
    pass_: str  # "forward" or "backward"
    kernel: str  # a GPU strategy, a CPU instruction set, or "pytorch"
    reason: str


class Explanation(tuple[Choice, ...]):
    """Choices by layer, then pass. Prints as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        return table(("layer", "pass", "kernel", "reason"), *([*map(str, choice)] for choice in self))


def explain(layer: Any = None, input: Any = None, state: Any = None, **keywords: Any) -> Explanation:
    """Say which kernel each layer and pass of `layer(input)` gets, and why. Runs nothing, but may compile.

    `layer` is one of Recurra's or, under `install`, one of PyTorch's layers or cells. A call that records no
    gradients, as under `torch.no_grad()`, has no backward pass.

    With a state, it takes the arguments of `scan`, and says also what is hoisted out of the cell's step.
    """
    if state is not None:
        from recurra.scanning._explain import explain_cell

        return explain_cell(keywords.pop("cell", layer), keywords.pop("xs", input), state, **keywords)
    if keywords:
        raise TypeError(f"{', '.join(keywords)} would be for a cell, which needs its state too")
    if not (isinstance(layer, _Layer) or (is_installed() and isinstance(layer, (*_LAYERS, *_CELLS)))):
        raise TypeError(
            f"layer must be a recurra.nn.LSTM, GRU or RNN, not {type(layer).__module__}.{type(layer).__name__}; "
            "recurra.accelerate converts torch.nn's, and under recurra.install() they and their cells count too"
        )
    is_cell = isinstance(layer, torch.nn.RNNCellBase)
    found, tensors = _plan_cell(layer, input) if is_cell else _plan_layer(layer, input)
    if isinstance(found, str):
        passes = ("forward", "backward")[: 1 + records_gradients(tensors)]
        layers = range(getattr(layer, "num_layers", 1))
        return Explanation(Choice(index, pass_, "pytorch", found) for index in layers for pass_ in passes)
    if found.plan is None:
        raise ValueError("no kernel runs on the meta device; move the layer and its input to a real one")
    return Explanation(Choice(*row) for row in found.plan.explain())


def _plan_layer(layer: Any, source: Any) -> tuple[_engine.Planned | str, list[Any]]:
    """Return the plan, or why the call is PyTorch's; and its tensors."""
    x, weights = source.data if isinstance(source, PackedSequence) else source, weights_of(layer)
    if not isinstance(layer, _Layer) and isinstance(x, Tensor):
        why = input_obstacle(x) or memory_obstacle([x, *weights])
        if why is not None:
            return why, [x, *weights]
    stack, ambient = stack_of(layer), _ambient.read()
    call, operands = prepare(stack, layer.batch_first, ambient, source, None, None, None, None, weights, False)
    return _engine.plan(call, operands[0], None, records_gradients(operands))[0], operands


def _plan_cell(layer: Any, x: Any) -> tuple[_engine.Planned | str, list[Any]]:
    if not isinstance(x, Tensor):
        raise TypeError(f"a cell's input must be a tensor, not {type(x).__name__}")
    if x.dim() not in (1, 2) or x.shape[-1] != layer.input_size:
        raise RuntimeError(f"input has shape {tuple(x.shape)}; this cell needs (batch, {layer.input_size})")
    cell = next(name for cls, name in _CELLS.items() if isinstance(layer, cls)) or layer.nonlinearity
    x = torch.atleast_2d(x)
    h = x.new_empty(len(x), layer.hidden_size)
    weights = layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh
    tensors = list(_cell_doors.tensors_of(cell, x, (h, h) if cell == "lstm" else h, *weights))
    if x.is_cuda:
        tensors = list(autocast(x, tensors[1:]))
    found = _cell_doors.decide(cell, tensors, _ambient.read(True))
    return found if isinstance(found, str) else found.planned, tensors
