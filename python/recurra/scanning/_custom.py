"""Users' own autograd functions.

No mode of PyTorch's sees their calls. Their forward is traced as any code is, with no gradient. When a result is first
used, its `grad_fn` gives it away, and the backward is traced then.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from recurra.scanning._elements import Integers
from recurra.scanning._tape import Entry, Slot, mapped, replay, tensors_in
from recurra.scanning._tensors import Mark, Tensors
from recurra.scanning._terms import Term
from recurra.scanning._unfit import Unfit

# For each operation, whether it is linear in the tensors at these places.
_LINEAR: dict[str, Callable[[list[int]], bool]] = {
    **dict.fromkeys(("neg", "clone", "sum", "mean", "_to_copy", "_unsafe_view"), lambda _: True),
    **dict.fromkeys(("add", "sub"), lambda places: len(places) == 2),
    **dict.fromkeys(("mul", "mm", "bmm"), lambda places: len(places) == 1),
    **dict.fromkeys(("div", "masked_fill", "index_put"), lambda places: places == [0]),
    "where": lambda places: 0 not in places,
}


class CustomGradients:
    def __init__(self, tensors: Tensors, traced: Callable[..., Any]) -> None:
        self._tensors, self._elements, self._traced = tensors, tensors.elements, traced
        self._settled: dict[Any, tuple[Tensor, Tensor]] = {}  # by grad_fn

    def settled(self, tensor: Tensor) -> Tensor:
        """The tensor to use in its place, which may be itself."""
        node: Any = tensor.grad_fn
        if node in self._settled and self._settled[node][0] is tensor:
            return self._settled[node][1]
        if not (
            self._tensors.tracks_gradients and isinstance(node, BackwardCFunction) and self._tensors.is_own(tensor)
        ):
            return tensor
        if node not in self._settled:
            self._tensors.set_stops_gradient(tensor, None)
            settle = self._settle_varying if self._tensors.varies(tensor) else self._settle_fixed
            with torch.enable_grad():
                self._settled[node] = tensor, settle(tensor, self._arguments_of(node))
        if self._settled[node][0] is not tensor:
            raise Unfit("its autograd function has several results that take a gradient")
        return self._settled[node][1]

    def _arguments_of(self, node: Any) -> list[Tensor]:
        """Those that take a gradient."""
        edges = [(source, number) for source, number in node.next_functions if source is not None]
        return [self.settled(self._tensors.made_by(*edge)) for edge in edges]

    def _backward(
        self, output: Tensor, gradient: Tensor, prepare_zeros: Callable[[Tensor], None]
    ) -> list[Tensor | None]:
        """Trace it, and return what it gives the arguments that take a gradient."""
        node: Any = output.grad_fn
        gradients = [torch.zeros(each.shape, dtype=each.dtype, device=output.device) for each in node._input_metadata]
        for zeros in gradients:
            prepare_zeros(zeros)
        gradients[output.output_nr] = gradient
        with torch.no_grad():
            given = self._traced(node.apply, gradients)
        listed = given if isinstance(given, tuple) else (given,)
        return [each for each, needed in zip(listed, node.needs_input_grad, strict=False) if needed]

    def _settle_varying(self, output: Tensor, arguments: Sequence[Tensor]) -> Tensor:
        tensors, elements, graph = self._tensors, self._elements, self._elements.graph
        references = tensors.read(output)
        order, is_shared = elements.order_of([references])
        if is_shared:
            raise Unfit("its autograd function gives all sequences one result")

        def placed(term: Term) -> Integers:
            return elements.placed(term, order, False).reshape(output.shape)

        plain = elements.term(elements.columns(references.ravel()[order])).detached()
        value, incoming = graph.new("copy", plain.width, (plain,)), graph.new("incoming", plain.width)
        result = output
        if output._is_view() or tensors.shares_storage(output, arguments):
            result = torch.empty_like(output)
            tensors.bind(result, placed(value), final=True)
        tensors.rebind(result, placed(value))
        with tensors.in_backward():
            gradient, zero = torch.zeros_like(output), elements.shared(graph.constant(0))[0]
            tensors.bind(gradient, placed(incoming))
            given = self._backward(output, gradient, lambda zeros: tensors.bind(zeros, zero))
            slopes = [None if each is None else tensors.read(each) for each in given]
        if any(term.op == "input" for term in graph.terms[incoming.number :]):
            raise Unfit("its autograd function draws random numbers in backward")
        pairs = [
            (tensors.read(each), slope) for each, slope in zip(arguments, slopes, strict=True) if slope is not None
        ]
        rules = [term for pair in pairs for term in self._rule(*pair)]
        tensors.rebind(result, placed(graph.new("custom", value.width, (value, incoming, *rules))))
        if result is not output:
            tensors.set_stops_gradient(result, False)
        return result

    def _rule(self, argument: Integers, gradient: Integers) -> list[Term]:
        """An argument, and its gradient. Autograd would sum one that is too large, and so does a broadcast."""
        both = np.broadcast_arrays(argument, gradient)
        order, is_shared = self._elements.order_of(both)
        if is_shared:
            raise Unfit("its autograd function gives a parameter a gradient that does not come from each sequence")
        return [self._elements.term(self._elements.columns(each.ravel()[order])) for each in both]

    def _settle_fixed(self, output: Tensor, arguments: Sequence[Tensor]) -> Tensor:
        tensors = self._tensors
        if any(map(tensors.varies, arguments)):
            raise Unfit("its autograd function's result does not depend on its arguments")
        mark, gradient = tensors.mark(), torch.zeros_like(output)
        with tensors.in_backward():
            tensors.note_fixed(gradient)
            tensors.note_made(gradient)
            given = self._backward(output, gradient, lambda zeros: tensors.record(zeros.clone, (), {}, zeros))
        slots = mapped(given, Tensor, tensors.slot)
        if any(each is not None and each.any() for each in given) or not _is_linear(tensors, mark):
            raise Unfit("the backward of its autograd function on parameters is not linear, so steps cannot share it")
        entries = tensors.rewind(mark)
        named: list[Slot] = []
        mapped([[entry.arguments, entry.keywords] for entry in entries] + slots, Slot, named.append)
        read = sorted({slot.number for slot in named if slot.number < mark.slots})
        backward = functools.partial(_replay_backward, entries, mark.slots, read, slots)
        tensors.record(
            _Replayed.apply, (backward, len(arguments), output, *arguments, *map(tensors.in_slot, read)), {}, output
        )
        return output


def _is_linear(tensors: Tensors, mark: Mark) -> bool:
    """Whether the entries since `mark` do no more than scale, move and add the gradient, which is in its first slot."""
    carriers = [tensors.in_slot(mark.slots)]
    for entry, results in zip(tensors.entries[mark.entries :], tensors.results[mark.entries :], strict=True):
        operands = tensors_in(
            mapped([entry.arguments, entry.keywords], Slot, lambda slot: tensors.in_slot(slot.number))
        )
        places = [place for place, each in enumerate(operands) if tensors.shares_storage(each, carriers)]
        name = getattr(entry.function, "__name__", "").partition(".")[0].removesuffix("_")
        if places and not (getattr(entry.function, "is_view", False) or _LINEAR.get(name, lambda _: False)(places)):
            return False
        carriers += results if places else []
    return True


def _replay_backward(
    entries: Sequence[Entry], count: int, read: Sequence[int], results: Any, saved: Sequence[Tensor], gradient: Tensor
) -> Any:
    known = dict(zip(read, saved, strict=True))
    slots = replay(entries, [*(known.get(number, gradient) for number in range(count)), gradient.clone()])
    return mapped(results, Slot, lambda slot: slots[slot.number])


class _Replayed(torch.autograd.Function):
    """A value from the tape, with a function's backward."""

    @staticmethod
    def forward(ctx: Any, backward: Callable[..., Any], arguments: int, value: Tensor, *others: Tensor) -> Tensor:
        result = value.clone()
        ctx.replay = backward
        ctx.save_for_backward(*(result if each is value else each for each in others[arguments:]))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Sequence[Tensor | None]:
        saved = ctx.saved_tensors
        return None, None, None, *ctx.replay(saved, gradient), *[None] * len(saved)
