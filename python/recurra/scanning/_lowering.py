"""The primitive operations on varying tensors. Each takes what PyTorch computed, and gives its references."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.scanning._elements import Integers
from recurra.scanning._elementwise import truth
from recurra.scanning._tape import Slot, mapped, tensors_in
from recurra.scanning._tensors import Tensors
from recurra.scanning._terms import Term
from recurra.scanning._unfit import Unfit


class Matrix(NamedTuple):
    """Where a matrix comes from: some rows of a fixed tensor, or of one in a stack of them."""

    slot: Slot
    head: int | None
    transposed: bool
    first: int
    last: int
    differentiable: bool
    is_narrow: bool  # of 16 bits


class Draw(NamedTuple):
    normal: bool
    is_shared: bool  # by the sequences


class Lowering:
    def __init__(self, tensors: Tensors, narrowest: torch.dtype | None) -> None:
        self._tensors, self._elements, self._graph = tensors, tensors.elements, tensors.elements.graph
        self._narrowest = narrowest  # a cast to less would round; None under autocast, where that is not the aim

    def elementwise(self, formula: Callable[..., Term], arguments: Any, keywords: Any, result: Tensor) -> Integers:
        operands = tensors_in([arguments, keywords])
        references = [np.broadcast_to(self._tensors.read(each), result.shape) for each in operands]
        order, is_shared = self._elements.order_of(references)
        terms = iter([self._term(each.ravel()[order]) for each in references])
        arguments, keywords = mapped([arguments, keywords], Tensor, lambda _: next(terms))
        if not result.is_floating_point() and result.dtype != torch.bool:
            raise Unfit("it computes with integers")
        term = formula(*arguments, **keywords)
        term = truth(term) if result.dtype == torch.bool else term
        return self._elements.placed(term, order, is_shared).reshape(result.shape)

    def cast(self, source: Tensor, result: Tensor) -> Integers:
        narrows = self._narrowest is not None and result.dtype.itemsize < self._narrowest.itemsize
        if result.dtype != source.dtype and source.is_floating_point() and result.is_floating_point() and narrows:
            raise Unfit(f"it rounds to {result.dtype}")
        if source.dtype in (result.dtype, torch.bool) or result.is_floating_point():
            return np.broadcast_to(self._tensors.read(source), result.shape)
        return self.elementwise(truth, [source], {}, result)

    def moved(self, function: Callable[..., Tensor], arguments: Any, keywords: Any) -> Integers:
        """For an operation that only copies elements."""
        given = mapped([arguments, keywords], Tensor, lambda each: torch.from_numpy(self._tensors.read(each).copy()))
        return function(*given[0], **given[1]).numpy()

    def padded(self, x: Tensor, pad: Sequence[int], value: float = 0) -> Integers:
        filler = int(self._elements.shared(self._graph.constant(value))[0])
        return self.moved(torch.constant_pad_nd, [x, pad, filler], {})

    def constant(self, like: Tensor, number: float) -> Integers:
        """It keeps the sequences of a varying tensor."""
        first = self._elements.shared(self._graph.constant(number))[0]
        return np.asarray(first + self._tensors.read(like) % (self._elements.batch + 1))

    def drawn(self, like: Tensor | None, shape: Sequence[int], normal: bool) -> Integers:
        size, batch = int(np.prod(shape)), self._elements.batch
        order, is_shared = np.arange(size, dtype=np.int64)[None], True
        if like is not None and self._tensors.varies(like):
            order, is_shared = self._elements.order_of([self._tensors.read(like)])
        if is_shared and len(shape) > 1 and shape[0] == batch:
            order, is_shared, self._elements.depends_on_batch = order.reshape(batch, -1), False, True
        term = self._graph.new("input", order.shape[1], (), Draw(normal, is_shared))
        return self._elements.placed(term, order, is_shared).reshape(shape)

    def reduced(self, op: str, x: Tensor, dim: Sequence[int] | None, result: Tensor) -> Integers:
        if not result.is_floating_point():
            raise Unfit("it computes with integers")
        axes = list(dim or range(x.dim()))
        references = np.moveaxis(self._tensors.read(x), axes, range(-len(axes), 0))
        references = references.reshape(*references.shape[: -len(axes)], -1)
        order, is_shared, columns = self._vectors(references)
        if len(columns) <= columns.shape[1]:
            term = self._graph.concat([self._graph.add(op, 1, (self._elements.term(each),)) for each in columns])
        else:
            combine = operator.add if op == "sum" else lambda a, b: a("maximum", b).detached()
            term = functools.reduce(combine, map(self._elements.term, columns.T))
        return self._elements.placed(term, order, is_shared).reshape(result.shape)

    def product(self, left: Tensor, right: Tensor) -> Integers:
        """Of two matrices, or of two stacks of them."""
        transposed = self._tensors.varies(right)
        if transposed and self._tensors.varies(left):
            raise Unfit("both sides of its matrix product vary, as in attention")
        varying, fixed = (right, left) if transposed else (left, right)
        references = self._tensors.read(varying)
        references = references.swapaxes(-1, -2) if transposed else references
        order, is_shared, columns = self._vectors(references)
        heads = order // references.shape[-2] * (fixed.dim() == 3 and fixed.stride(0) != 0)
        if (heads != heads[0]).any():
            raise Unfit("each of its sequences has a matrix of its own")
        width = fixed.shape[-2 if transposed else -1]
        result = np.empty((order.size, width), np.int64)
        for places, head, vector in zip(order.T, heads[0].tolist(), columns, strict=True):
            parts = []
            for run in self._elements.split_by_recurrence(vector):
                differentiable = self._tensors.is_differentiable(fixed)
                which = head if fixed.dim() == 3 else None
                place = self._tensors.use(fixed), which, transposed, run.start, run.stop
                source = Matrix(*place, differentiable, fixed.dtype.itemsize == 2)
                matrix = self._graph.add("matrix", width, (), source, differentiable)
                parts.append(self._graph.add("product", width, (self._elements.term(vector[run]), matrix)))
            term = functools.reduce(operator.add, sorted(parts, key=lambda part: part.recurrent))
            result[places] = self._elements.shared(term) if is_shared else self._elements.by_sequence(term)
        result = result.reshape(*references.shape[:-1], width)
        return result.swapaxes(-1, -2) if transposed else result

    def lookup(self, table: Tensor, indices: Tensor, padding: int = -1, *options: bool) -> Integers:
        if any(options) or self._tensors.varies(table):
            raise Unfit("its embedding is sparse, scales its gradient, or has a table that varies")
        references = self._tensors.read(indices)
        order, is_shared = self._elements.order_of([references])
        differentiable, width = self._tensors.is_differentiable(table), table.shape[1]
        source = Matrix(self._tensors.use(table), None, False, 0, len(table), differentiable, table.dtype.itemsize == 2)
        operands = self._term(references.ravel()[order]), self._graph.add("matrix", width, (), source, differentiable)
        term = self._graph.add("lookup", order.shape[1] * width, operands, padding)
        wide = (order[..., None] * width + np.arange(width)).reshape(len(order), -1)
        return self._elements.placed(term, wide, is_shared).reshape(*indices.shape, width)

    def _term(self, by_sequence: Integers) -> Term:
        return self._elements.term(self._elements.columns(by_sequence))

    def _vectors(self, references: Integers) -> tuple[Integers, bool, Integers]:
        """The order of the vectors along the last axis, and the columns of each of one sequence's."""
        order, is_shared = self._elements.order_of([references], 1)
        depth = references.shape[-1]
        columns = self._elements.columns(references.reshape(-1, depth)[order].reshape(len(order), -1))
        return order, is_shared, columns.reshape(-1, depth)
