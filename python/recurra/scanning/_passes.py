"""A program's two passes, under autograd."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra import _core
from recurra.nn._autograd import is_plain_backward, records_gradients
from recurra.nn._events import named
from recurra.nn._tracers import outside_dynamo
from recurra.scanning._evaluate import evaluate
from recurra.scanning._program import Executable, Program
from recurra.scanning._steps import Steps

Optionals = Sequence[Tensor | None]


class _Call(NamedTuple):
    program: Program
    steps: Steps
    batch: _core.Batch


def run(program: Program, steps: Steps, sources: Sequence[Tensor]) -> Sequence[Tensor]:
    """The outputs, each [T, B, width], and then the states that change, each [1, B, width]."""
    lengths = None if steps.lengths is None else steps.lengths.tolist()
    batch = _core.Batch.dense(steps.count, steps.batch) if lengths is None else _core.Batch.padded(steps.count, lengths)
    call, leaves = _Call(program, steps, batch), program.hoist(sources, steps.resets)
    if not records_gradients(leaves):
        return _launch("recurra::scan", call, program.inference, leaves, steps.reverse)  # type: ignore[return-value]
    results: Sequence[Tensor] = _Scan.apply(call, sources, *leaves)
    return results


def _addressed(tensor: Tensor | None) -> tuple[Tensor | None, tuple[int, int, int]]:
    """A tensor as the engine takes it, and a copy if that needed one."""
    if tensor is None:
        return None, (0, 0, 0)
    tensor = tensor.resolve_neg()
    if 1 not in tensor.stride()[-2 if tensor.dim() == 2 else -1 :] or tensor._is_zerotensor():
        tensor = torch.empty_like(tensor, memory_format=torch.contiguous_format).copy_(tensor)
    outer, inner = (
        stride if size > 1 or tensor.dim() == 2 else 0
        for size, stride in zip(tensor.shape[:2], tensor.stride(), strict=False)
    )
    return tensor, (tensor.data_ptr(), outer, inner)


def _launch(
    name: str, call: _Call, executable: Executable, leaves: Optionals, reverse: bool, needed: Sequence[bool] = ()
) -> list[Tensor | None]:
    """`needed` says which of the outputs to write, if not all."""
    held, operands = zip(*map(_addressed, leaves), strict=True) if leaves else ((), ())
    shapes = [(call.steps.count, call.steps.batch, width) for width in executable.output_widths]
    shapes += [(1, call.steps.batch, width) for width in executable.state_widths]
    results = [
        torch.empty(shape, dtype=call.program.trace.real, device="cpu")
        if index >= len(needed) or needed[index]
        else None
        for index, shape in enumerate(shapes)
    ]
    addresses = [0 if result is None else result.data_ptr() for result in results]
    named(name, executable.scan.run)(call.batch, reverse, torch.get_num_threads(), operands, addresses)
    del held
    return results


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, sources: Sequence[Tensor], *leaves: Tensor) -> tuple[Tensor | None, ...]:
        executable, is_read = call.program.training
        outputs, keeps = len(call.program.trace.outputs), is_read[len(leaves) :]
        results = _launch("recurra::scan", call, executable, leaves, call.steps.reverse, [True] * outputs + keeps)
        read = [leaf if needed else None for leaf, needed in zip(leaves, is_read, strict=False)]
        ctx.call, ctx.read = call, len(is_read)
        ctx.transposed = [leaf.dim() == 2 and leaf.stride(1) != 1 for leaf in leaves]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*read, *results[outputs : outputs + len(keeps)], *sources)
        return *results[:outputs], *results[outputs + len(keeps) :]

    @staticmethod
    @outside_dynamo
    def backward(ctx: Any, *seeds: Tensor | None) -> Optionals:
        call, saved, wanted = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[2:]
        with torch.autocast("cpu", enabled=False):
            if not is_plain_backward(seeds):
                return None, None, *_differentiable_backward(call, saved[ctx.read :], seeds, wanted)
            executable, places = call.program.derivative(tuple(seed is not None for seed in seeds), tuple(wanted))
            sums = [None] * (len(executable.state_widths) - len(call.program.updates))
            leaves = [*saved[: ctx.read], *seeds, *sums]
            results: list[Any] = _launch("recurra::scan_backward", call, executable, leaves, not call.steps.reverse)
            gradients: list[Tensor | None] = [None] * len(wanted)
            for leaf, place, left in places:
                gradient = results[place]  # autograd sums it to the leaf's shape
                if left >= 0:
                    a, b = results[left].flatten(0, 1), gradient.flatten(0, 1)
                    gradient = (b.t() @ a).t() if ctx.transposed[leaf] else a.t() @ b
                gradients[leaf] = gradient if gradients[leaf] is None else gradients[leaf] + gradient
        return None, None, *gradients


def _differentiable_backward(
    call: _Call, sources: Sequence[Tensor], seeds: Optionals, wanted: Sequence[bool]
) -> Optionals:
    """The program is run again in PyTorch's operations, with the same random numbers."""
    program, steps, again = call.program, call.steps, torch.is_grad_enabled()
    with torch.enable_grad():
        leaves = [leaf.view_as(leaf) for leaf in program.hoist(sources, steps.resets)]
        given = {
            leaf.term: tensor for leaf, tensor in zip(program.leaves, leaves, strict=True) if leaf.term is not None
        }
        inputs = [leaf.term for leaf in program.leaves if leaf.kind == "input" and leaf.term is not None]
        states, outputs = [state for state, _ in program.updates], [output.term for output in program.trace.outputs]

        def step(xs: Sequence[Tensor], state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            values = given | {term: tensor[None] for term, tensor in zip(inputs + states, [*xs, *state], strict=True)}
            results = evaluate(outputs + [new for _, new in program.updates], values, program.trace.real)
            results = [each[0].to(program.trace.real).expand(steps.batch, -1).view(steps.batch, -1) for each in results]
            return results[: len(outputs)], results[len(outputs) :]

        xs = [given[term].expand(steps.count, steps.batch, -1) for term in inputs]
        ys, last = steps.loop(step, xs, [given[state][0] for state in states], [False] * len(states))
        results = [*ys, *(state[None] for state in last)]
    pairs = [
        (result, seed) for result, seed in zip(results, seeds, strict=True) if seed is not None and result.requires_grad
    ]
    asked = [leaf for leaf, needed in zip(leaves, wanted, strict=True) if needed]
    if not pairs:
        return [None] * len(wanted)
    found = iter(
        torch.autograd.grad([r for r, _ in pairs], asked, [s for _, s in pairs], create_graph=again, allow_unused=True)
    )
    return [next(found) if needed else None for needed in wanted]
