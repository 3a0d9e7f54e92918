"""A row as a model of linen."""

from typing import Any

import jax
from flax import linen as nn

from recurra.bench._jitted import Call, Inputs
from recurra.bench._suite import Row


def _layer(row: Row, unroll: int) -> Any:
    def one_way() -> Any:
        if row.cell in ("tanh", "relu"):
            return nn.RNN(nn.SimpleCell(row.hidden, activation_fn=getattr(nn, row.cell)), unroll=unroll)
        return nn.RNN((nn.OptimizedLSTMCell if row.cell == "lstm" else nn.GRUCell)(row.hidden), unroll=unroll)

    return one_way() if row.directions == 1 else nn.Bidirectional(one_way(), one_way())


class Workload(Inputs):
    def __init__(self, row: Row, training: bool) -> None:
        super().__init__(row, training)
        widths = [row.input, *[row.directions * row.hidden] * (row.layers - 1)]
        inputs = [jax.ShapeDtypeStruct((1, 1, width), self.x.dtype) for width in widths]
        shapes = [jax.eval_shape(_layer(row, 1).init, jax.random.key(0), each) for each in inputs]
        self._parameters = jax.tree.map(lambda each: self.drawn(each.shape), shapes)

    def call(self, unroll: int = 1) -> Call:
        layer = _layer(self.row, unroll)

        def apply(parameters: Any, x: Any, states: Any, lengths: Any) -> Any:
            for own, state in zip(parameters, states, strict=True):
                carries = [tuple(parts) if len(parts) == 2 else parts[0] for parts in state]
                x = layer.apply(own, x, initial_carry=carries if len(carries) == 2 else carries[0], seq_lengths=lengths)
            return x

        return self.compiled(apply, self._parameters)

    def stock_calls(self) -> list[Call]:
        return [self.call(unroll) for unroll in (1, 8)]
