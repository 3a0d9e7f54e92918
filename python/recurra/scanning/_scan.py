"""`recurra.scan`: the arguments, and the choice between a program and the loop."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra._report import Kind, Run, listening
from recurra._terminal import printable
from recurra.nn import _events
from recurra.nn._tracers import is_exporting, is_transformed, outside_dynamo
from recurra.scanning import _nests, _passes
from recurra.scanning._cache import program_of
from recurra.scanning._program import Program
from recurra.scanning._steps import Steps
from recurra.scanning._trace import Form, Signature
from recurra.scanning._unfit import Unfit

Cell = Callable[[Any, Any], Any]
_warned: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class Arguments(NamedTuple):
    xs: Sequence[Tensor]  # with the steps first
    xs_outline: _nests.Outline
    state: Sequence[Tensor]
    state_outline: _nests.Outline
    steps: Steps
    batch_first: bool


def scan(
    cell: Cell,
    xs: Any,
    state: Any,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    resets: Tensor | None = None,
    reverse: bool = False,
    batch_first: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Call `cell(x, state)` for each step of `xs`, and return the stacked outputs and the last state.

    `xs`, `state` and the output are tensors or tuples of them. The cell returns its new state, whose first tensor is
    then the output, or `(output, state)`. `lengths` and `resets` are as for the layers. A cell that Recurra cannot run
    is stepped from Python with a warning, or with `strict` raises NotImplementedError.
    """
    if is_exporting():
        from recurra.scanning._export import Watched  # it imports Dynamo, which takes seconds

        given, watched = arguments_of(cell, xs, state, lengths, resets, reverse, batch_first, True), Watched(cell)
        return _loop(watched, given, watched.loop)
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break(msg="recurra.scan runs on its own kernels, between two graphs; use fullgraph=False")
    results: tuple[Any, Any] = _scan(cell, xs, state, lengths, resets, reverse, batch_first, strict)
    return results


def arguments_of(
    cell: Cell, xs: Any, state: Any, lengths: Any, resets: Any, reverse: bool, batch_first: bool, traced: bool
) -> Arguments:
    if not callable(cell):
        raise TypeError(f"cell must be a module or a function, not {type(cell).__name__}")
    (inputs, xs_outline), (states, state_outline) = _nests.flatten(xs, "xs"), _nests.flatten(state, "state")
    if not inputs or any(x.dim() <= bool(batch_first) for x in inputs):
        raise ValueError(f"xs must hold tensors with the steps as their {'second' if batch_first else 'first'} axis")
    inputs = [x.transpose(0, 1) for x in inputs] if batch_first else inputs
    if any(x.shape[0] != inputs[0].shape[0] for x in inputs):
        raise ValueError(f"the tensors of xs have {', '.join(str(len(x)) for x in inputs)} steps; they must agree")
    steps = Steps.checked(inputs[0], lengths, resets, reverse, batch_first, traced)
    return Arguments(inputs, xs_outline, states, state_outline, steps, batch_first)


def why_pytorch_must_see_the_steps() -> str | None:
    if is_transformed():
        return "torch.func and forward mode have rules for PyTorch's operations"
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return "a tracer or a dispatch mode is recording PyTorch's operations"
    return None


def find_program(cell: Cell, given: Arguments) -> tuple[Program, Sequence[Tensor]]:
    """With the tensors that the cell can reach. Raises Unfit, or whatever the cell raised."""
    tensors, batch = [*given.xs, *given.state], given.steps.batch
    device = tensors[0].device
    if device.type not in ("cpu", "cuda") or any(each.device != device for each in tensors):
        raise Unfit("its arguments are not all on the CPU, or all on one NVIDIA or AMD GPU")
    if any(type(each) not in (Tensor, torch.nn.Parameter) or each.layout is not torch.strided for each in tensors):
        raise Unfit("its arguments are not plain tensors")
    if (
        batch == 0
        or any(x.shape[1:2] != (batch,) for x in given.xs)
        or any(s.shape[:1] != (batch,) for s in given.state)
    ):
        raise Unfit("its states and the steps of its inputs do not all have the batch as their first axis")
    forms = [
        tuple(Form(tuple(t.shape[skip:]), t.dtype) for t in each) for each, skip in ((given.xs, 2), (given.state, 1))
    ]
    signature = Signature(forms[0], given.xs_outline, forms[1], given.state_outline, device)
    program, survey = program_of(cell, signature, batch, given.steps.resets is not None)
    return program, survey.tensors


def name_of(cell: Cell) -> str:
    owner = getattr(cell, "__self__", cell)
    return f"scan({printable(str(getattr(owner, '__name__', type(owner).__name__)))})"


@outside_dynamo
def _scan(
    cell: Cell, xs: Any, state: Any, lengths: Any, resets: Any, reverse: bool, batch_first: bool, strict: bool
) -> Any:
    why = why_pytorch_must_see_the_steps()
    given = arguments_of(cell, xs, state, lengths, resets, reverse, batch_first, why is not None)
    is_news = False
    if why is None:
        try:
            program, reached = find_program(cell, given)
        except Unfit as unfit:
            why = str(unfit)
        except Exception as error:  # if the fault is the cell's, the loop raises it again
            why = f"tracing it raised {error!r}"
            if strict:
                _loop(cell, given)
        else:
            return _run(cell, program, reached, given)
        if strict:
            raise NotImplementedError(f"Recurra cannot run {name_of(cell)}: {why}")
        is_news = _is_news(cell, why)
    results = _loop(cell, given)
    if listening:
        _events.left(name_of(cell), why)
    if is_news:
        warnings.warn(f"{name_of(cell)} runs as a Python loop, at PyTorch's speed: {why}", stacklevel=4)
    return results


def _is_news(cell: Cell, why: str) -> bool:
    owner = getattr(cell, "__self__", cell)
    try:
        before, _warned[owner] = _warned.get(owner), why
    except TypeError:  # it has no weak references
        return True
    return before != why


def _arranged(given: Arguments, ys: Sequence[Tensor], outline: _nests.Outline) -> Any:
    return _nests.rebuild([y.transpose(0, 1) if given.batch_first and y.dim() > 1 else y for y in ys], outline)


def _loop(cell: Cell, given: Arguments, loop: Callable[..., Any] = Steps.loop) -> tuple[Any, Any]:
    outlines = [None, given.state_outline]  # of the latest output and state

    def step(x: Sequence[Tensor], state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = cell(_nests.rebuild(x, given.xs_outline), _nests.rebuild(state, outlines[1]))
        output, new_state = _nests.split_result(result, given.state_outline)
        outputs, outlines[0] = _nests.flatten(output, "the cell's output")
        states, outlines[1] = _nests.flatten(new_state, "the cell's state")
        return outputs, states

    ys, state = loop(given.steps, step, given.steps.without_padding(given.xs), given.state)
    return _arranged(given, ys, outlines[0]), _nests.rebuild(state, outlines[1])


def _run(cell: Cell, program: Program, reached: Sequence[Tensor], given: Arguments) -> tuple[Any, Any]:
    trace, steps = program.trace, given.steps
    with _passes.without_autocast(program.device):
        sources = program.read_sources(
            steps.without_padding(given.xs) if program.hoisted else given.xs, given.state, reached
        )
        computed, passes = _passes.run(program, steps, sources)
    results = iter(computed)
    ys = [_as(next(results), (steps.count, steps.batch, *form.shape), form.dtype) for _, form in trace.outputs]
    state = [
        old if new is None else _as(next(results), old.shape, new.form.dtype)
        for old, new in zip(given.state, trace.next_states, strict=True)
    ]
    ys = [y if term.differentiable else y.detach() for y, (term, _) in zip(ys, trace.outputs, strict=True)]
    if listening:
        _events.ran(_run_of(cell, passes, steps))
    return _arranged(given, ys, trace.outputs_outline), _nests.rebuild(state, trace.next_outline)


def _as(result: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    result = result if result.shape == shape else result.view(shape)
    return result if result.dtype is dtype else result.to(dtype)


def _run_of(cell: Cell, passes: _passes.Passes, steps: Steps) -> Run:
    program, kernel = passes.program, passes.forward.kernel
    types = [dtype for leaf, dtype in zip(program.leaves, passes.leaf_types, strict=True) if leaf.kind == "matrix"]
    dtype = max(types, key=lambda each: each.itemsize, default=program.saved_type)
    precision = "tf32" if passes.target.tf32 and dtype is torch.float32 else str(dtype).removeprefix("torch.")
    kind = Kind(name_of(cell), str(program.device), precision, "train" if passes.training else "infer")
    return Run(kind, steps.count, steps.batch, (kernel.name,), kernel.made_at, kernel.seconds)
