"""A row as layers of Keras, on JAX."""

from typing import Any

import jax
from keras import layers

from recurra.bench._jitted import Call, Inputs
from recurra.bench._suite import Row


def _layer(row: Row, width: int, dtype: str) -> Any:
    kind = {"lstm": layers.LSTM, "gru": layers.GRU}.get(row.cell, layers.SimpleRNN)
    activation = "relu" if row.cell == "relu" else "tanh"
    # On a GPU, Keras gives an LSTM to JAX's cuDNN call, which raises for 16 bits.
    options = {"use_cudnn": False} if row.cell == "lstm" and dtype != "float32" else {}
    layer = kind(
        row.hidden,
        activation=activation,
        return_sequences=True,
        recurrent_initializer="zeros",
        kernel_initializer="zeros",
        dtype=dtype,
        **options,
    )
    layer = layer if row.directions == 1 else layers.Bidirectional(layer, dtype=dtype)
    layer.build((row.batch, row.steps, width))
    return layer


class Workload(Inputs):
    def __init__(self, row: Row, training: bool) -> None:
        super().__init__(row, training)
        self._parameters = [[self.drawn(each.shape) for each in layer.trainable_variables] for layer in self._stack()]

    def _stack(self) -> list[Any]:
        row = self.row
        return [
            _layer(row, row.directions * row.hidden if index else row.input, self.dtype) for index in range(row.layers)
        ]

    def call(self) -> Call:
        stack = self._stack()

        def apply(parameters: Any, x: Any, states: Any, lengths: Any) -> Any:
            mask = None if lengths is None else jax.numpy.arange(self.row.steps) < lengths[:, None]
            for layer, own, state in zip(stack, parameters, states, strict=True):
                seeds = [each.value for each in layer.non_trainable_variables]
                x, _ = layer.stateless_call(own, seeds, x, initial_state=jax.tree.leaves(state), mask=mask)
            return x

        return self.compiled(apply, self._parameters)

    def stock_calls(self) -> list[Call]:
        return [self.call()]
