"""Keras on PyTorch, by way of PyTorch's adapter."""

from collections.abc import Sequence
from typing import Any

import torch
from keras import ops

from recurra._keras._backend import Backend, Direction, Tensor, Weights
from recurra._stock import Variant, formula_of
from recurra.nn import _route
from recurra.nn._engine import DATA_TYPES
from recurra.nn._formulas import FUNCTIONS
from recurra.nn._tracers import is_exporting
from recurra.scanning._scan import scan


def _device() -> str:
    """Keras moves every operand to one device."""
    kind: str = ops.zeros(()).device.type
    return kind


class Torch(Backend):
    def is_symbolic(self) -> bool:
        return _device() == "meta"

    def device_obstacle(self) -> str | None:
        kind = _device()
        return None if kind in ("cpu", "cuda") else f"Recurra runs only on a CPU or a GPU, and this is a {kind} device"

    def is_on_gpu(self) -> bool:
        return _device() == "cuda"

    def obstacle(self, dtype: str) -> str | None:
        if why := self.device_obstacle():
            return why
        if is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return "an exported model must run without Recurra"
        if dtype == "float64" and ops.convert_to_tensor(torch.zeros((), dtype=torch.float64)).dtype != torch.float64:
            return "it is float64, which Keras's operations narrow to float32"
        return None if getattr(torch, dtype) in DATA_TYPES else f"Recurra has no kernels for {dtype}"

    def has_hooks(self, cell: Any) -> bool:
        return bool(cell._forward_pre_hooks or cell._forward_hooks or cell._backward_pre_hooks or cell._backward_hooks)

    def joins_directions(self) -> bool:
        return self.is_on_gpu()

    def run(
        self, kind: str, directions: Sequence[Direction], x: Tensor, lengths: Tensor, as_cudnn: bool
    ) -> list[list[Tensor]]:
        weights, states = zip(*directions, strict=True)
        direction = "both" if len(directions) == 2 else "forward"
        stack = kind, x.shape[-1], states[0][0].shape[-1], 0, 1, direction, "bias_ih" in weights[0], 0.0, None
        # Copies, since a stateful layer overwrites its states before the backward pass reads them.
        stacked = [torch.stack(each) for each in zip(*states, strict=True)]
        hx, flat = stacked if kind == "lstm" else stacked[0], [each for own in weights for each in own.values()]
        y, *last = _route.run(stack, False, x, hx, lengths, None, flat, False, for_cell=not as_cudnn)
        ys = y.chunk(2, -1) if len(directions) == 2 else [y]
        return [[y, *(state[index] for state in last[: len(stacked)])] for index, y in enumerate(ys)]

    def run_variant(
        self, variant: Variant, weights: Weights, terms: Tensor, states: Sequence[Tensor], lengths: Tensor
    ) -> list[Tensor]:
        count, weight, bias = len(states), weights["weight_hh"], weights.get("bias_hh")

        def cell(x: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
            leaves = variant.leaves(x, state[:count], weight, bias, state[-1])
            y, *next_states = formula_of(variant).evaluate(FUNCTIONS, leaves)
            return y, (*next_states, *state[count:])

        cell.__name__ = variant.title()
        y, last = scan(cell, terms, (*states, *[weights.get("masks")] * variant.masked), lengths=lengths)
        return [y, *last[:count]]
