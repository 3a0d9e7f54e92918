"""Mapping a call over an axis: by folding that axis into the batch, or else one call an index.

Folding makes copy v of sequence b sequence `b * size + v`, which keeps a packed batch sorted by length.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._functorch import is_legacy_batchedtensor

from recurra import _core
from recurra.nn._call import FIRST_WEIGHT, KEY, Call, Operands, Tensors

Axes = Sequence[int | None]


def can_fold(operands: Operands, axes: Axes, needs: Sequence[bool] = ()) -> bool:
    """One batch shares its weights and sums their gradients, and a dropout mask depends on the place in it."""
    return operands[KEY] is None and all(axis is None for axis in axes[FIRST_WEIGHT:]) and not any(needs[FIRST_WEIGHT:])


def fold_call(call: Call, size: int) -> Call:
    if call.packed is None:
        return call
    batch_sizes = [(end - start) * size for start, end in itertools.pairwise(call.packed.offsets())]
    return call._replace(packed=_core.Batch.packed(batch_sizes, call.packed.rows * size))


def fold(tensors: Operands, axes: Axes, size: int, sequence_axis: int = -2) -> list[Any]:
    folded: list[Any] = []
    for tensor, axis in zip(tensors, axes, strict=True):
        if tensor is None:
            folded.append(None)
            continue
        copies = tensor.expand(size, *tensor.shape) if axis is None else tensor
        folded.append(copies.movedim(axis or 0, sequence_axis).flatten(sequence_axis - 1, sequence_axis))
    return folded


def fold_operands(operands: Operands, axes: Axes, size: int) -> list[Any]:
    x_and_states = fold(operands[:3], axes[:3], size)
    lengths_and_resets = fold(operands[3:KEY], axes[3:KEY], size, sequence_axis=-1)
    return [*x_and_states, *lengths_and_resets, *operands[KEY:]]


def unfold(tensors: Tensors, size: int) -> Tensors:
    return tuple(
        None if tensor is None else torch.unflatten(tensor, -2, (-1, size)).movedim(-2, 0) for tensor in tensors
    )


def select(tensors: Operands, axes: Axes, index: int) -> list[Any]:
    return [tensor if axis is None else tensor.select(axis, index) for tensor, axis in zip(tensors, axes, strict=True)]


def stack(results: Sequence[Tensors]) -> Tensors:
    return tuple(None if parts[0] is None else torch.stack(parts) for parts in zip(*results, strict=True))


def with_axes(tensors: Tensors) -> tuple[Tensors, tuple[int | None, ...]]:
    return tensors, tuple(None if tensor is None else 0 for tensor in tensors)


def is_batched_gradient(gradient: torch.Tensor | None) -> bool:
    return gradient is not None and is_legacy_batchedtensor(gradient)


def over_batched_gradients(pull_back: Callable[[Tensors], Tensors], gradients: Tensors) -> Tensors:
    """Serve `autograd.grad(is_grads_batched=True)`, whose older vmap asks a Function for no rule."""
    batched = [*map(is_batched_gradient, gradients)]
    if not any(batched):
        return pull_back(gradients)
    # Backward may run on a thread that does not know the depth of that vmap; autograd's own is the outermost.
    level = 1
    plain = [torch._remove_batch_dim(g, level, 0, 0) if flag else g for g, flag in zip(gradients, batched, strict=True)]  # type: ignore[arg-type]
    axes = [0 if flag else None for flag in batched]
    size = len(plain[batched.index(True)])  # type: ignore[arg-type]
    results = stack([pull_back(tuple(select(plain, axes, index))) for index in range(size)])
    return tuple(None if result is None else torch._add_batch_dim(result, 0, level) for result in results)
