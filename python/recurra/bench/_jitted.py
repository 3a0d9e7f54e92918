"""A row's inputs, and a model of JAX compiled for one of its passes."""

import concurrent.futures
import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from recurra.bench._suite import Row

Call = Callable[[], list[Any]]
Apply = Callable[[Any, Any, Any, Any], Any]  # from the parameters, x, the states and the lengths, to y


class Inputs:
    """With the batch first. The states are arguments too, or XLA would drop a single step's product with zeros."""

    _compilers = concurrent.futures.ThreadPoolExecutor()
    _compiling: ClassVar[list[concurrent.futures.Future[Any]]] = []

    def __init__(self, row: Row, training: bool) -> None:
        self.row, self.dtype, self._training, self._seeds = row, row.dtype, training, itertools.count()
        self._options: dict[str, int] = {}  # of the compiler
        self.x = self.drawn((row.batch, row.steps, row.input), 1)
        self._output_gradient = self.drawn((row.batch, row.steps, row.directions * row.hidden), 1)
        self.lengths = jnp.array(row.lengths()) if row.packed else None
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
        key = jax.random.key(next(self._seeds), impl="rbg")
        return jax.random.uniform(key, shape, jnp.float32, -bound, bound).astype(self.row.dtype)

    @staticmethod
    def error(actual: Sequence[Any], expected: Sequence[Any]) -> float | None:
        """The largest relative one, or None if it is not finite."""
        errors = [float(each) for each in jax.jit(_errors)(actual, expected)]
        return max(errors) if all(map(math.isfinite, errors)) else None

    def call(self) -> Call:
        raise NotImplementedError

    def exact_call(self) -> Call:
        """The framework's own, in true float32, on the same rounded numbers."""
        wide = copy.copy(self)
        wide.dtype, wide._options = "float32", {"xla_gpu_autotune_level": 0}  # it is not timed
        with jax.default_matmul_precision("highest"):
            return wide.call()

    @classmethod
    def finish_compiling(cls) -> None:
        concurrent.futures.wait(cls._compiling)
        cls._compiling.clear()

    def compiled(self, apply: Apply, parameters: Any) -> Call:
        """It stays as it is traced now, whatever is installed later."""

        def run(parameters: Any, x: Any, states: Any, lengths: Any, output_gradient: Any) -> Any:
            if not self._training:
                return [apply(parameters, x, states, lengths)]
            y, pull_back = jax.vjp(lambda parameters, x: apply(parameters, x, states, lengths), parameters, x)
            return [y, *jax.tree.leaves(pull_back(output_gradient))]

        arguments = parameters, self.x, self.states, self.lengths, self._output_gradient
        arguments = jax.tree.map(lambda each: each if each is self.lengths else each.astype(self.dtype), arguments)
        compiling = self._compilers.submit(jax.jit(run).lower(*arguments).compile, self._options)
        self._compiling.append(compiling)
        return lambda: jax.block_until_ready(compiling.result()(*arguments))


def _errors(actual: Sequence[Any], expected: Sequence[Any]) -> list[Any]:
    pairs = [(a.astype(b.dtype), b) for a, b in zip(actual, expected, strict=True)]
    return [jnp.sqrt(jnp.square(a - b).sum() / jnp.maximum(jnp.square(b).sum(), 1e-30)) for a, b in pairs]
