"""A row's inputs, and a model of JAX compiled for one of its passes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from recurra.bench._suite import Row

Call = Callable[[], list[Any]]
Apply = Callable[[Any, Any, Any, Any], Any]  # from the parameters, x, the states and the lengths, to y


class Inputs:
    """With the batch first. The states are arguments too, or XLA would drop a single step's product with zeros."""

    def __init__(self, row: Row, training: bool) -> None:
        self.row, self._training, self._random = row, training, np.random.default_rng(0)
        self.x = self.drawn((row.batch, row.steps, row.input), 1)
        self._output_gradient = self.drawn((row.batch, row.steps, row.directions * row.hidden), 1)
        self.lengths = jax.numpy.array(row.lengths()) if row.packed else None
        # By layer, direction and part.
        self.states = [
            [
                [self.drawn((row.batch, row.hidden), 1) for _ in range(1 + (row.cell == "lstm"))]
                for _ in range(row.directions)
            ]
            for _ in range(row.layers)
        ]

    def drawn(self, shape: tuple[int, ...], bound: float | None = None) -> Any:
        """By default, as PyTorch draws a weight."""
        bound = bound or self.row.hidden**-0.5
        return jax.numpy.array(self._random.uniform(-bound, bound, shape), np.float32)

    def compiled(self, apply: Apply, parameters: Any) -> Call:
        """It stays as it is traced now, whatever is installed later."""

        def run(parameters: Any, x: Any, states: Any, lengths: Any, output_gradient: Any) -> Any:
            if not self._training:
                return [apply(parameters, x, states, lengths)]
            y, pull_back = jax.vjp(lambda parameters, x: apply(parameters, x, states, lengths), parameters, x)
            return [y, *jax.tree.leaves(pull_back(output_gradient))]

        arguments = parameters, self.x, self.states, self.lengths, self._output_gradient
        function = jax.jit(run).lower(*arguments).compile()
        return lambda: jax.block_until_ready(function(*arguments))
