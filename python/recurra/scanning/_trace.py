"""One call of the user's step, on stand-ins for its arguments, which gives its graph."""

import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules import module as modules

from recurra.nn import _tracers
from recurra.scanning import _nests, _tape
from recurra.scanning._elements import Elements
from recurra.scanning._elementwise import clamp_has_slope_at_bound
from recurra.scanning._lowering import Lowering
from recurra.scanning._python_side import PythonSide
from recurra.scanning._recorder import Recorder
from recurra.scanning._tape import Entry
from recurra.scanning._tensors import Tensors
from recurra.scanning._terms import Graph, Term
from recurra.scanning._unfit import Unfit

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_stance_lock = threading.RLock()  # threads that restored it out of turn would leave compiling off
_hooks_of = operator.attrgetter(*_HOOKS)


class Form(NamedTuple):
    """Of a tensor, in one step of one sequence."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class Signature(NamedTuple):
    xs: tuple[Form, ...]
    xs_outline: _nests.Outline
    state: tuple[Form, ...]
    state_outline: _nests.Outline
    device: torch.device


class Result(NamedTuple):
    term: Term
    form: Form


class Trace(NamedTuple):
    signature: Signature
    graph: Graph
    tape: list[Entry]
    states: list[Term]
    outputs: list[Result]
    outputs_outline: _nests.Outline
    next_states: list[Result | None]  # None for a constant of the sequence
    next_outline: _nests.Outline
    real: torch.dtype  # of the engine's arithmetic
    batch: int | None  # the only size that it holds for


def has_hooks(module: torch.nn.Module) -> bool:
    return any(_hooks_of(module))


def has_global_hooks() -> bool:
    return any(hook is not _refuse_hooks for name in _HOOKS for hook in getattr(modules, "_global" + name).values())


def _refuse_hooks(module: torch.nn.Module, _arguments: Any) -> None:
    if not _tracers.is_tracing_a_cell():
        return
    if has_hooks(module):
        raise Unfit(f"its {type(module).__name__} has a hook")
    if any(cls.__module__.startswith(("torch.distributed", "torch.nn.parallel")) for cls in type(module).__mro__):
        raise Unfit(f"its {type(module).__name__} must see each call; wrap the module that calls scan instead")


@contextlib.contextmanager
def _watching(kind: str) -> Iterator[None]:
    if has_global_hooks():
        raise Unfit("a hook is registered for all modules")
    saved: list[Tensor] = []

    def pack(tensor: Tensor) -> int:
        saved.append(tensor)
        return len(saved) - 1

    def break_cycles() -> None:
        saved[:] = map(torch.detach, saved)

    with contextlib.ExitStack() as stack:
        stack.callback(break_cycles)
        stack.enter_context(_tracers.tracing_a_cell())
        stack.enter_context(modules.register_module_forward_pre_hook(_refuse_hooks))
        stack.enter_context(torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False))
        # A checkpoint counts the tensors that are saved, and its second run will not trace.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(pack, saved.__getitem__))
        if "torch._dynamo" in sys.modules:  # a part of the cell may be compiled
            stack.enter_context(_stance_lock)
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def trace(cell: Callable[..., Any], signature: Signature, reached: Sequence[Tensor], batch: int) -> Trace:
    recording, kind = torch.is_grad_enabled(), signature.device.type
    with torch.inference_mode(False), torch.set_grad_enabled(recording):
        elements = Elements(Graph(), batch)
        tensors = Tensors(elements, reached, signature.device)
        xs, _ = _stand_ins(tensors, "input", signature.xs)
        state, states = _stand_ins(tensors, "state", signature.state)
        floats = [form.dtype for form in signature.state + signature.xs if form.dtype.is_floating_point]
        narrowest = min(floats, key=lambda dtype: dtype.itemsize, default=torch.float32)
        recorder = Recorder(tensors, Lowering(tensors, None if torch.is_autocast_enabled(kind) else narrowest))
        with _watching(kind):
            clamp_has_slope_at_bound()
            with PythonSide(tensors), recorder:
                result = cell(_nests.rebuild(xs, signature.xs_outline), _nests.rebuild(state, signature.state_outline))
            output, new_state = _nests.split_result(result, signature.state_outline)
            outputs, outputs_outline = _nests.flatten(output, "the cell's output")
            news, next_outline = _nests.flatten(new_state, "the cell's state")
            outputs, news = _tape.mapped([outputs, news], Tensor, recorder.custom.settled)
        for old, new in zip(state, news, strict=True):
            if new.shape != old.shape or (
                new.dtype != old.dtype and not (new.dtype.is_floating_point and old.dtype.is_floating_point)
            ):
                raise Unfit(f"a state of {tuple(old.shape[1:])} {old.dtype} becomes {tuple(new.shape[1:])} {new.dtype}")
        results = [_result(tensors, each) for each in outputs]
        next_states = [None if new is old else _result(tensors, new) for old, new in zip(state, news, strict=True)]
    real = torch.float64 if tensors.has_doubles else torch.float32
    only = batch if elements.depends_on_batch else None
    ends = results, outputs_outline, next_states, next_outline
    return Trace(signature, elements.graph, tensors.entries, states, *ends, real, only)


def _stand_ins(tensors: Tensors, op: str, forms: Sequence[Form]) -> tuple[list[Tensor], list[Term]]:
    elements, made, terms = tensors.elements, [], []
    for index, (shape, dtype) in enumerate(forms):
        if dtype.is_complex:
            raise Unfit("its arguments are complex")
        differentiable = dtype.is_floating_point and torch.is_grad_enabled()
        tensor = torch.zeros(
            elements.batch, *shape, dtype=dtype, device=tensors.device, requires_grad=differentiable
        ).clone()
        terms.append(elements.graph.new(op, int(np.prod(shape)), (), index, differentiable))
        tensors.bind(tensor, elements.by_sequence(terms[-1]).reshape(tensor.shape), final=True)
        made.append(tensor)
    return made, terms


def _result(tensors: Tensors, tensor: Tensor) -> Result:
    elements = tensors.elements
    if not tensor.is_floating_point() and tensor.dtype != torch.bool:
        raise Unfit("it returns integers")
    if tensor.device != tensors.device:
        raise Unfit(f"it returns a tensor on {tensor.device}")
    if tensor.dim() == 0 or len(tensor) != elements.batch:
        raise Unfit("it returns a tensor whose first axis is not the batch")
    references = tensors.read(tensor).reshape(elements.batch, -1)
    if not tensors.varies(tensor) or (references % (elements.batch + 1) == 0).all():
        elements.depends_on_batch = True
    numbered = np.broadcast_to(np.arange(1, elements.batch + 1)[:, None], references.shape)
    elements.order_of([references, numbered])
    return Result(elements.term(elements.columns(references)), Form(tuple(tensor.shape[1:]), tensor.dtype))
