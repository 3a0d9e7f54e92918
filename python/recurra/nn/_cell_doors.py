"""The doors of PyTorch's operators for LSTMCell, GRUCell and RNNCell.

What becomes of a call is decided once for tensors of one kind, and then found again behind one of Dynamo's guards.
That compares types, shapes, strides and dispatch keys, autocast's among them, in a single call.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from recurra._cells import GATES
from recurra._report import listening
from recurra.nn import _ambient, _events
from recurra.nn._arguments import settings_of
from recurra.nn._autograd import records_gradients
from recurra.nn._call import Ambient, Stack
from recurra.nn._obstacles import cell_obstacle, size_obstacle
from recurra.nn._step import Step
from recurra.nn._tracers import frame_callback, is_exporting, is_recorded, is_transformed, outside_dynamo

CELLS = {"lstm_cell": "lstm", "gru_cell": "gru", "rnn_tanh_cell": "tanh", "rnn_relu_cell": "relu"}

_MOST_SHAPES, _MOST_KINDS = 1024, 8  # of calls that are remembered, and of those with one shape
_ODD_SHAPES = "its shapes are empty, or not those of a plain cell"
_TensorGuards = torch._C._dynamo.guards.TensorGuards
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

_Way = Callable[[Sequence[Any]], Any]


def tensors_of(cell: str, x: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> tuple[Any, ...]:
    states = hx if cell == "lstm" else (hx,)
    return (x, *states, w_ih, w_hh) if b_ih is None and b_hh is None else (x, *states, w_ih, w_hh, b_ih, b_hh)


def _stack_of(cell: str, tensors: Sequence[Any]) -> Stack:
    x, h, *others = tensors
    return cell, x.shape[-1], h.shape[-1], 0, 1, "forward", len(others) > 3, 0.0, None


def decide(cell: str, tensors: Sequence[Any], ambient: Ambient) -> Step | str:
    """The step that computes a call, or why PyTorch should."""
    x, h = tensors[:2]
    if any(tensor is None for tensor in tensors):
        return "it has one bias of the two"
    if why := cell_obstacle(tensors):
        return why
    if x.dim() != 2 or h.dim() != 2 or h.numel() == 0:
        return _ODD_SHAPES
    stack = _, inputs, hidden, *_ = _stack_of(cell, tensors)
    rows, states = GATES[cell] * hidden, [(len(x), hidden)] * (2 if cell == "lstm" else 1)
    shapes = (len(x), inputs), *states, (rows, inputs), (rows, hidden), (rows,), (rows,)
    if any(tensor.shape != shape for tensor, shape in zip(tensors, shapes, strict=False)):
        return _ODD_SHAPES
    settings = settings_of(stack, False, ambient, x.dtype, x.device)
    return size_obstacle(settings, x, records_gradients(tensors)) or Step(settings, tensors)


class Doors:
    """Those of one operator."""

    def __init__(self, name: str) -> None:
        self._cell = CELLS[name]
        self._function = getattr(torch._C._VariableFunctions, name)
        self._composite = functools.partial(getattr(torch.ops.aten, name).default._op_dk, _COMPOSITE)
        self._known: dict[Any, list[tuple[Callable[..., bool], _Way]]] = {}

    def python(self) -> Callable[..., Any]:
        """Whatever is out of the ordinary goes on to the dispatcher, and comes back through the other door."""
        stock, cell, serve = self._function, self._cell, self._serve

        def door(input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
            watched = is_dynamo_compiling() or frame_callback() or _is_tracing() or _len_torch_dispatch_stack()
            if not watched and (cell != "lstm" or (isinstance(hx, (tuple, list)) and len(hx) == 2)):
                tensors = tensors_of(cell, input, hx, w_ih, w_hh, b_ih, b_hh)
                if isinstance(input, Tensor) and isinstance(tensors[1], Tensor) and not has_torch_function(tensors):
                    return serve(tensors)
            return stock(input, hx, w_ih, w_hh, b_ih, b_hh)

        return door

    @outside_dynamo
    def dispatcher(
        self, _keys: Any, x: Tensor, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
    ) -> Any:
        tensors = tensors_of(self._cell, x, hx, w_ih, w_hh, b_ih, b_hh)
        recorded = is_recorded()
        if _is_tracing() or (recorded and is_exporting()) or (self._cell == "lstm" and len(hx) != 2):
            return self._composite(x, hx, w_ih, w_hh, b_ih, b_hh)
        if recorded:
            return self._leave("it is part of a compiled graph, which fuses it with its neighbours", tensors)
        return self._serve(tensors)

    def forget(self) -> None:
        self._known.clear()

    def _serve(self, tensors: tuple[Any, ...]) -> Any:
        x, h = tensors[0], tensors[1]
        ambient = _ambient.read(True)
        key = x.shape, h.shape, len(tensors), is_grad_enabled(), forward_ad._current_level, ambient
        for guard, way in self._known.get(key, ()):
            if guard(*tensors):
                return way(tensors)
        return self._serve_anew(key, tensors, ambient)

    def _serve_anew(self, key: Any, tensors: tuple[Any, ...], ambient: Ambient) -> Any:
        if is_transformed():
            return self._leave("torch.func and forward mode have rules for PyTorch's operations", tensors)
        can_be_guarded = all(getattr(tensor, "layout", None) is torch.strided for tensor in tensors)
        if can_be_guarded and len(set(identities := [*map(id, tensors)])) < len(tensors):
            # A guard refuses a tensor that comes twice, as the zeros of an LSTMCell's first step do.
            return self._serve(tuple([t[...] if id(t) in identities[:i] else t for i, t in enumerate(tensors)]))
        first_bias = 5 if self._cell == "lstm" else 4
        if not all(isinstance(t, Tensor) or (t is None and i >= first_bias) for i, t in enumerate(tensors)):
            return self._call(self._function, tensors)  # which names the mistake
        way: _Way
        if not tensors[0].is_cpu and (not tensors[0].is_cuda or torch.is_autocast_enabled("cuda")):
            # Another device may have a kernel of its own. Autocast casts, and comes to the other door.
            way = functools.partial(self._call, self._function)
        else:
            found = decide(self._cell, tensors, ambient)
            way = found.run if isinstance(found, Step) else functools.partial(self._leave, found)
        if can_be_guarded:
            self._remember(key, tensors, way)
        return way(tensors)

    def _remember(self, key: Any, tensors: tuple[Any, ...], way: _Way) -> None:
        guard = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        if len(self._known) > _MOST_SHAPES:
            self.forget()
        self._known[key] = [(guard, way), *self._known.get(key, ())][:_MOST_KINDS]

    def _call(self, function: Callable[..., Any], tensors: Sequence[Any]) -> Any:
        x, h, *others = tensors
        return function(x, (h, others[0]), *others[1:]) if self._cell == "lstm" else function(x, h, *others)

    def _leave(self, why: str, tensors: Sequence[Any]) -> Any:
        results = self._call(self._composite, tensors)
        if listening:
            _events.left(_events.title_of(_stack_of(self._cell, tensors), True), why, single_step=True)
        return results
