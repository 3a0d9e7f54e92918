"""Which kernel each layer and pass gets."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra.nn import _ambient, _engine
from recurra.nn._arguments import prepare
from recurra.nn._autograd import records_gradients
from recurra.nn._layers import _Layer, stack_of, weights_of


class Choice(NamedTuple):
    layer: int
    pass_: str  # "forward" or "backward"
    kernel: str  # a GPU strategy or a CPU instruction set
    reason: str


class Explanation(tuple[Choice, ...]):
    """Choices by layer, then pass. Prints as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        rows = [("layer", "pass", "kernel", "reason"), *self]
        width = max(len(row[2]) for row in rows)
        return "\n".join(
            f"{layer:<5}  {pass_:<8}  {kernel:<{width}}  {reason}" for layer, pass_, kernel, reason in rows
        )


def explain(layer: torch.nn.RNNBase, input: Tensor | PackedSequence) -> Explanation:
    """Say which kernel each layer and pass of `layer(input)` gets, and why. Runs nothing, but may compile.

    A call that records no gradients, as under `torch.no_grad()`, has no backward pass.
    """
    if not isinstance(layer, _Layer):
        raise TypeError(
            f"layer must be a recurra.nn.LSTM, GRU or RNN, not {type(layer).__module__}.{type(layer).__name__}; "
            "recurra.accelerate converts torch.nn's"
        )
    stack, weights = stack_of(layer), weights_of(layer)
    call, operands = prepare(stack, layer.batch_first, _ambient.read(), input, None, None, None, None, weights, False)
    plan = _engine.plan(call, operands[0], None, records_gradients(operands))[0].plan
    if plan is None:
        raise ValueError("no kernel runs on the meta device; move the layer and its input to a real one")
    return Explanation(Choice(*row) for row in plan.explain())
