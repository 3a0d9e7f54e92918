"""A program's two passes, under autograd."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from recurra.nn import _ambient
from recurra.nn._autograd import is_plain_backward, records_gradients
from recurra.nn._tracers import outside_dynamo
from recurra.scanning._evaluate import evaluate
from recurra.scanning._executable import Executable, Kernel, Optionals, Types
from recurra.scanning._program import Derivative, Program
from recurra.scanning._steps import Steps


class Call:
    """Finds the kernel of each pass."""

    def __init__(self, program: Program, steps: Steps, leaves: Sequence[Tensor], training: bool) -> None:
        self.program, self.steps, self.training = program, steps, training
        self.tf32 = program.device.type != "cpu" and _ambient.read(for_cell=True)[0]
        self.leaf_types = tuple(leaf.dtype for leaf in leaves)
        self.outputs = len(program.trace.outputs)
        self.executable = program.training[0] if training else program.inference
        self.saved = len(self.executable.output_widths) - self.outputs
        types = program.result_types
        self.result_types = (*types[: self.outputs], *[program.saved_type] * self.saved, *types[self.outputs :])
        self.forward = self.executable.kernel(self.leaf_types, self.result_types, steps.batch, self.tf32)
        if program.seconds:
            self.forward.seconds, program.seconds = self.forward.seconds + program.seconds, 0.0

    def backward(self, derivative: Derivative) -> tuple[Kernel, Types]:
        """With the types of its results. Sums over the steps are kept in full."""
        program, executable = self.program, derivative.executable
        asked: list[set[torch.dtype]] = [set() for _ in executable.output_widths + executable.state_widths]
        for leaf, *places in derivative.gradients:
            if program.leaves[leaf].kind in ("input", "matrix", "state"):
                for place in filter((-1).__lt__, places):
                    asked[place].add(self.leaf_types[leaf])
        results = tuple(types.pop() if len(types) == 1 else program.trace.real for types in asked)
        sums = [program.trace.real] * (len(executable.state_widths) - len(program.updates))
        leaves = (*self.leaf_types, *[program.saved_type] * self.saved, *program.result_types, *sums)
        return executable.kernel(leaves, results, self.steps.batch, self.tf32), results


def run(program: Program, steps: Steps, sources: Sequence[Tensor]) -> tuple[Sequence[Any], Call]:
    """The outputs, each [T, B, width], and then the states that change, each [1, B, width]."""
    leaves = program.hoist(sources, steps.resets)
    call = Call(program, steps, leaves, records_gradients(leaves))
    if call.training:
        return _Scan.apply(call, sources, *leaves), call
    results = _allocate(call.executable, steps, call.result_types, [], [])
    call.forward.run("recurra::scan", steps, steps.reverse, leaves, results)
    return results, call


def _allocate(
    executable: Executable, steps: Steps, types: Types, unwritten: Sequence[int], spare: list[Tensor], first: int = 0
) -> list[Tensor | None]:
    """An output from the `first` on takes the place of a `spare` input that is like it."""
    results: list[Tensor | None] = []
    for index, (shape, dtype) in enumerate(zip(executable.shapes(steps), types, strict=True)):
        fits = (
            at for at, each in enumerate(spare) if (each.shape, each.dtype) == (shape, dtype) and each.is_contiguous()
        )
        if index in unwritten:
            results.append(None)
        elif first <= index < len(executable.output_widths) and (at := next(fits, None)) is not None:
            results.append(spare.pop(at).detach())
        else:
            results.append(torch.empty(shape, dtype=dtype, device=executable.device))
    return results


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, sources: Sequence[Tensor], *leaves: Tensor) -> tuple[Tensor | None, ...]:
        is_read, outputs, steps = call.program.training[1], call.outputs, call.steps
        unread = [outputs + index for index, read in enumerate(is_read[len(leaves) :]) if not read]
        spare = [leaves[index] for index in call.program.spent if not is_read[index] and call.forward.works_in_place]
        results = _allocate(call.executable, steps, call.result_types, unread, spare, outputs)
        call.forward.run("recurra::scan", steps, steps.reverse, leaves, results)
        read = [leaf if needed else None for leaf, needed in zip(leaves, is_read, strict=False)]
        ctx.call, ctx.read = call, len(is_read)
        ctx.transposed = [leaf.dim() == 2 and leaf.stride(1) != 1 for leaf in leaves]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*read, *results[outputs : outputs + call.saved], *sources)
        return *results[:outputs], *results[outputs + call.saved :]

    @staticmethod
    @outside_dynamo
    def backward(ctx: Any, *seeds: Tensor | None) -> Optionals:
        call, saved, wanted = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[2:]
        with without_autocast(call.program.device):
            if not is_plain_backward(seeds):
                return None, None, *_differentiable_backward(call, saved[ctx.read :], seeds, wanted)
            derivative = call.program.derivative(tuple(seed is not None for seed in seeds), tuple(wanted))
            results = _backward_results(call, derivative, saved[: ctx.read], seeds)
            gradients: list[Tensor | None] = [None] * len(wanted)
            for leaf, place, left in derivative.gradients:
                gradient = results[place]  # autograd sums it to the leaf's shape
                if left >= 0:
                    a, b = (results[each].flatten(0, 1).to(call.leaf_types[leaf]) for each in (left, place))
                    gradient = (b.t() @ a).t() if ctx.transposed[leaf] else a.t() @ b
                gradients[leaf] = gradient if gradients[leaf] is None else gradients[leaf] + gradient
        return None, None, *gradients


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext()


def _backward_results(call: Call, derivative: Derivative, saved: Optionals, seeds: Optionals) -> list[Any]:
    """A factor that forward saved is not written again. Others overwrite what was saved, unless that is to be kept."""
    executable, steps, (kernel, types) = derivative.executable, call.steps, call.backward(derivative)
    own = range(len(call.leaf_types), len(saved))
    repeats = {place: leaf for place, leaf in enumerate(executable.repeated_leaves) if leaf in own}
    repeats = {place: leaf for place, leaf in repeats.items() if types[place] is call.program.saved_type}
    overwrites = kernel.works_in_place and not torch._C._autograd._get_current_graph_task_keep_graph()
    spare = [each for leaf in own if overwrites and leaf not in repeats.values() and (each := saved[leaf]) is not None]
    results = _allocate(executable, steps, types, list(repeats), spare)
    sums = [None] * (len(executable.state_widths) - len(call.program.updates))
    kernel.run("recurra::scan_backward", steps, not steps.reverse, [*saved, *seeds, *sums], results)
    return [saved[repeats[place]] if place in repeats else result for place, result in enumerate(results)]


def _differentiable_backward(
    call: Call, sources: Sequence[Tensor], seeds: Optionals, wanted: Sequence[bool]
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
            results = evaluate(
                outputs + [new for _, new in program.updates], values, program.trace.real, program.device
            )
            results = [each[0].to(program.trace.real).expand(steps.batch, -1).view(steps.batch, -1) for each in results]
            return results[: len(outputs)], results[len(outputs) :]

        xs = [given[term].expand(steps.count, steps.batch, -1) for term in inputs]
        ys, last = steps.loop(
            step, xs, [given[state][0].to(program.trace.real) for state in states], [False] * len(states)
        )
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
