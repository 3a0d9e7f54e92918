"""Which kernel each layer and pass gets."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra.nn import _engine
from recurra.nn._arguments import prepare
from recurra.nn._autograd import records_gradients
from recurra.nn._layers import _Layer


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
    """Say which kernel each layer and pass of `layer(input)` gets, and why. Runs nothing, but may compile."""
    if not isinstance(layer, _Layer):
        raise TypeError(
            f"layer must be a recurra.nn.LSTM, GRU or RNN, not {type(layer).__module__}.{type(layer).__name__}; "
            "recurra.accelerate converts torch.nn's"
        )
    call, operands = prepare(layer, input, None, None, None, False)

    def choices(training: bool) -> list[Choice]:
        plan = _engine.plan(call, operands[0], None, training)[0].plan
        if plan is None:
            raise ValueError("no kernel runs on the meta device; move the layer and its input to a real one")
        return [Choice(*row) for row in plan.explain()]

    # An inference call has a plan of its own, whose forward choices replace those for training.
    found = choices(True) if records_gradients(operands) else choices(True) + choices(False)
    return Explanation({(choice.layer, choice.pass_): choice for choice in found}.values())
