"""The tensors of a step that is being traced. Each is *fixed*, and on the tape, or varies from step to step."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.scanning._elements import UNSET, Elements, Integers
from recurra.scanning._tape import Entry, Slot, mapped, tensors_in
from recurra.scanning._unfit import Unfit


def _key(tensor: Tensor) -> int:
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided or tensor.is_meta:
        raise Unfit("it uses a tensor that is not a plain one")
    return int(tensor.untyped_storage()._cdata)


class Mark(NamedTuple):
    entries: int
    slots: int


class Tensors:
    def __init__(self, elements: Elements, reached: Sequence[Tensor], device: torch.device) -> None:
        self.elements, self.device = elements, device
        self.entries: list[Entry] = []
        self.results: list[list[Tensor]] = []  # of each entry
        self.tracks_gradients = torch.is_grad_enabled()  # not within a custom backward
        self.has_doubles = False  # among those that vary
        self._known = list(reached)  # by slot
        self._slots = {id(tensor): number for number, tensor in enumerate(reached)}
        self._kept: dict[int, Tensor] = {}  # all that the step makes, so that no other takes the identity of one
        self._stops_gradient: dict[int, bool] = {}  # where a tensor's `requires_grad` does not tell
        # By storage.
        self._references: dict[int, Integers] = {}
        self._fills: dict[int, float | None] = {}  # of a fixed one that is all one number, or None if it is unwritten
        self._final: set[int] = set()  # may not be written
        self._own: set[int] = set()  # made by the step

    def varies(self, tensor: Tensor) -> bool:
        return _key(tensor) in self._references

    def shares_storage(self, tensor: Tensor, others: Sequence[Tensor]) -> bool:
        return _key(tensor) in map(_key, others)

    def slot(self, tensor: Tensor) -> Slot:
        if id(tensor) not in self._slots:
            raise Unfit("it uses a tensor that comes from neither its arguments nor what scan watches")
        return Slot(self._slots[id(tensor)])

    def use(self, tensor: Tensor) -> Slot:
        """A fixed tensor becomes an operand of the program, which will see it as the whole tape leaves it."""
        if tensor.is_complex() or self._fills.get(_key(tensor), 0) is None:
            raise Unfit("it reads a tensor that is complex, or that no PyTorch operation has written")
        self._final.add(_key(tensor))
        return self.slot(tensor)

    def record(self, function: Callable[..., Any], arguments: Any, keywords: dict[str, Any], results: Any) -> None:
        arguments, keywords = mapped([arguments, keywords], Tensor, self.slot)
        records_gradients = torch.is_grad_enabled() or not self.tracks_gradients
        self.entries.append(Entry(function, arguments, keywords, records_gradients))
        self.results.append(tensors_in(results))
        self.note_fixed(results)

    def note_fixed(self, results: Any) -> None:
        self.keep(results)
        for tensor in tensors_in(results):
            self._slots[id(tensor)] = len(self._known)
            self._known.append(tensor)

    def note_made(self, results: Any) -> None:
        self._own.update(map(_key, tensors_in(results)))

    def note_fill(self, tensor: Tensor, number: float | None) -> None:
        self._fills[_key(tensor)] = number

    def before_fixed_write(self, tensor: Tensor) -> None:
        self._check_writable(tensor)
        self._fills.pop(_key(tensor), None)

    def mark(self) -> Mark:
        return Mark(len(self.entries), len(self._known))

    def rewind(self, mark: Mark) -> list[Entry]:
        """Take the entries since `mark` off the tape."""
        taken = self.entries[mark.entries :]
        del self.entries[mark.entries :], self.results[mark.entries :], self._known[mark.slots :]
        self._slots = {id(tensor): number for number, tensor in enumerate(self._known)}
        return taken

    def in_slot(self, number: int) -> Tensor:
        return self._known[number]

    def keep(self, results: Any) -> None:
        self._kept.update((id(tensor), tensor) for tensor in tensors_in(results))

    def is_own(self, tensor: Tensor) -> bool:
        """Whether the step made it."""
        return id(tensor) in self._kept

    def made_by(self, node: Any, number: int) -> Tensor:
        """The tensor at the end of an edge of autograd's graph."""
        for tensor in (*self._known, *self._kept.values()):
            if (tensor.grad_fn is node and tensor.output_nr == number) or tensor is getattr(node, "variable", None):
                return tensor
        raise Unfit("an argument of its autograd function has been changed in place")

    def stops_gradient(self, tensor: Tensor) -> bool:
        stops = self._stops_gradient.get(id(tensor), not tensor.requires_grad)
        return self.tracks_gradients and (stops or not torch.is_grad_enabled())

    def set_stops_gradient(self, tensor: Tensor, stops: bool | None) -> None:
        self.keep(tensor)
        if stops is None:
            self._stops_gradient.pop(id(tensor), None)
        else:
            self._stops_gradient[id(tensor)] = stops

    def is_differentiable(self, tensor: Tensor) -> bool:
        """Of a fixed tensor."""
        return tensor.is_floating_point() and not self.stops_gradient(tensor)

    def read(self, tensor: Tensor) -> Integers:
        """Its references, as the operation in progress sees them."""
        if self.varies(tensor):
            references = self._view(tensor).copy()
            return self.elements.detached(references) if self.stops_gradient(tensor) else references
        graph, shape = self.elements.graph, tuple(tensor.shape)
        if (fill := self._fills.get(_key(tensor))) is not None or tensor.numel() == 0:
            return np.full(shape, self.elements.shared(graph.constant(fill or 0))[0])
        # What was expanded stays one number, so that expanding to the batch does not tie the program to its size.
        compact = tuple(1 if stride == 0 else size for size, stride in zip(shape, tensor.stride(), strict=True))
        differentiable = self.is_differentiable(tensor)
        source = self.use(tensor), compact, differentiable
        term = graph.add("parameter", int(np.prod(compact)), (), source, differentiable)
        return np.broadcast_to(self.elements.shared(term).reshape(compact), shape)

    def bind(self, tensor: Tensor, references: Integers | int, final: bool = False) -> None:
        """Give a new tensor its references."""
        self._start_varying(tensor, UNSET)
        self._view(tensor)[...] = references
        (self._final if final else self._own).add(_key(tensor))

    def rebind(self, tensor: Tensor, references: Integers) -> None:
        self._view(tensor)[...] = references

    def write(self, tensor: Tensor, references: Integers) -> None:
        self._check_writable(tensor)
        if not self.varies(tensor):
            key = _key(tensor)
            if key not in self._fills:
                raise Unfit("it writes a step's values into a tensor that was made from parameters")
            fill = self._fills.pop(key)
            constant = UNSET if fill is None else self.elements.shared(self.elements.graph.constant(fill))[0]
            self._start_varying(tensor, constant)
        if self.stops_gradient(tensor) and self.elements.is_differentiable(self._view(tensor)):
            raise Unfit("it changes a tensor in place without autograd's knowledge")
        self._view(tensor)[...] = references

    @contextlib.contextmanager
    def in_backward(self) -> Iterator[None]:
        """A backward runs after the step, so it may change only what it makes."""
        before = self.tracks_gradients, self._own
        self.tracks_gradients, self._own = False, set()
        try:
            yield
        finally:
            self.tracks_gradients, self._own = before

    def _check_writable(self, tensor: Tensor) -> None:
        if _key(tensor) in self._final or _key(tensor) not in self._own:
            raise Unfit("it changes an argument, a parameter or a buffer in place")

    def _start_varying(self, tensor: Tensor, reference: int) -> None:
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        self._references[_key(tensor)] = np.full(size, reference, np.int64)
        self.keep(tensor)
        self.has_doubles |= tensor.dtype is torch.float64

    def _view(self, tensor: Tensor) -> Integers:
        references = self._references[_key(tensor)][int(tensor.storage_offset()) :]
        strides = [stride * references.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(references, tuple(tensor.shape), strides)
