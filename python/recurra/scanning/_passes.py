"""A program's two passes, under autograd."""

import functools
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.nn._autograd import is_plain_backward, records_gradients
from recurra.nn._tracers import outside_dynamo
from recurra.scanning._evaluate import evaluate
from recurra.scanning._executable import Executable, Kernel, Optionals, Target, Types
from recurra.scanning._program import Program
from recurra.scanning._steps import Steps


class Pass:
    """A kernel, and where its results go."""

    def __init__(self, executable: Executable, kernel: Kernel, types: Types, unwritten: Collection[int]) -> None:
        self.kernel, self._device, self._outputs = kernel, executable.device, len(executable.output_widths)
        forms = zip(executable.output_widths + executable.state_widths, types, strict=True)
        self._forms = [None if place in unwritten else form for place, form in enumerate(forms)]

    def run(
        self, event: str, steps: Steps, reverse: bool, leaves: Sequence[Any], spare: Sequence[int] = (), first: int = 0
    ) -> list[Any]:
        """An output from the `first` on takes the place of a `spare` leaf that is like it."""
        results: list[Tensor | None] = []
        free = [leaf for leaf in spare if leaves[leaf].is_contiguous()]
        for place, form in enumerate(self._forms):
            if form is None:
                results.append(None)
                continue
            shape = steps.count if place < self._outputs else 1, steps.batch, form[0]
            for leaf in free if first <= place < self._outputs else ():
                is_alike = leaves[leaf].shape == shape and leaves[leaf].dtype is form[1]
                if is_alike and self.kernel.may_overwrite(leaf, place):
                    results.append(leaves[leaf].detach())
                    free.remove(leaf)
                    break
            else:
                results.append(torch.empty(shape, dtype=form[1], device=self._device))
        self.kernel.run(event, steps, reverse, leaves, results)
        return results


class Backward(NamedTuple):
    launch: Pass
    gradients: list[tuple[int, int, int]]  # as in src/cell/derive.hpp
    repeats: dict[int, list[int]]  # factors that are not written, being saved values side by side
    spare: list[int]  # leaves that nothing needs afterwards
    sums: list[None]


class Passes:
    """Of a program, for leaves of some types, a size of batch and a precision."""

    def __init__(self, program: Program, leaf_types: Types, training: bool, target: Target) -> None:
        self.program, self.leaf_types, self.training, self.target = program, leaf_types, training, target
        executable, self.is_read = program.training if training else (program.inference, [])
        self.outputs, types = len(program.trace.outputs), program.result_types
        self.saved = len(executable.output_widths) - self.outputs
        types = (*types[: self.outputs], *[program.saved_type] * self.saved, *types[self.outputs :])
        unread = [self.outputs + index for index, read in enumerate(self.is_read[len(leaf_types) :]) if not read]
        self.forward = Pass(executable, executable.kernel(leaf_types, types, target), types, unread)
        self.forward.kernel.seconds, program.seconds = self.forward.kernel.seconds + program.seconds, 0.0
        self.backward = functools.cache(self._backward)

    def _backward(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> Backward:
        program, (executable, gradients) = self.program, self.program.derivative(seeded, wanted)
        asked: list[set[torch.dtype]] = [set() for _ in executable.output_widths + executable.state_widths]
        whole = {place for _, place, _ in gradients}
        for leaf, place, left in gradients:
            if program.leaves[leaf].kind in ("input", "matrix", "state"):  # sums over the steps are kept in full
                for each in {place, left} - {-1}:
                    asked[each].add(self.leaf_types[leaf])
        results = tuple(types.pop() if len(types) == 1 else program.trace.real for types in asked)
        sums = len(executable.state_widths) - len(program.updates)
        leaves = (
            *self.leaf_types,
            *[program.saved_type] * self.saved,
            *program.result_types,
            *[program.trace.real] * sums,
        )

        own = range(len(self.leaf_types), len(self.is_read))
        repeated = enumerate(executable.program.repeated_leaves())
        repeats = {
            place: parts for place, parts in repeated if place not in whole and all(each in own for each in parts)
        }
        spare = [
            leaf
            for leaf in (*own, *program.spent)
            if self.is_read[leaf] and not any(leaf in parts for parts in repeats.values())
        ]
        launch = Pass(executable, executable.kernel(leaves, results, self.target), results, repeats)
        return Backward(launch, gradients, repeats, spare, [None] * sums)


_passes = functools.lru_cache(maxsize=1024)(Passes)


def passes_of(program: Program, leaves: Sequence[Tensor], batch: int, training: bool) -> Passes:
    return _passes(program, tuple([leaf.dtype for leaf in leaves]), training, Target.now(program.device, batch))


def run(program: Program, steps: Steps, sources: Sequence[Tensor]) -> tuple[Sequence[Any], Passes]:
    """The outputs, each [T, B, width], and then the states that change, each [1, B, width]."""
    leaves = program.hoist(sources, steps.resets)
    passes = passes_of(program, leaves, steps.batch, records_gradients(leaves))
    if passes.training:
        return _Scan.apply((passes, steps, sources), *leaves), passes
    return passes.forward.run("recurra::scan", steps, steps.reverse, leaves), passes


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext()


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Passes, Steps, Sequence[Tensor]], *leaves: Tensor) -> tuple[Tensor | None, ...]:
        passes, steps, sources = call
        is_read, outputs = passes.is_read, passes.outputs
        spare = [index for index in passes.program.spent if not is_read[index]]
        results = passes.forward.run("recurra::scan", steps, steps.reverse, leaves, spare, outputs)
        read = [leaf if needed else None for leaf, needed in zip(leaves, is_read, strict=False)]
        ctx.passes, ctx.steps = passes, steps
        ctx.transposed = [leaf.dim() == 2 and leaf.stride(1) != 1 for leaf in leaves]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*read, *results[outputs : outputs + passes.saved], *sources)
        return *results[:outputs], *results[outputs + passes.saved :]

    @staticmethod
    @outside_dynamo
    def backward(ctx: Any, *seeds: Tensor | None) -> Optionals:
        passes, steps, saved, wanted = ctx.passes, ctx.steps, ctx.saved_tensors, ctx.needs_input_grad[1:]
        read = len(passes.is_read)
        with without_autocast(passes.program.device):
            if not is_plain_backward(seeds):
                return None, *_differentiable_backward(passes.program, steps, saved[read:], seeds, wanted)
            backward = passes.backward(tuple([seed is not None for seed in seeds]), wanted)
            is_kept = torch._C._autograd._get_current_graph_task_keep_graph()
            spare = [] if is_kept else backward.spare
            leaves = [*saved[:read], *seeds, *backward.sums]
            results = backward.launch.run("recurra::scan_backward", steps, not steps.reverse, leaves, spare)
            gradients: list[Tensor | None] = [None] * len(wanted)
            for leaf, place, left in backward.gradients:
                gradient = results[place]  # autograd sums it to the leaf's shape
                if left >= 0:
                    parts = (
                        [saved[each] for each in backward.repeats[left]]
                        if left in backward.repeats
                        else [results[left]]
                    )
                    gradient = _matrix_gradient(parts, gradient, passes.leaf_types[leaf], ctx.transposed[leaf])
                gradients[leaf] = gradient if gradients[leaf] is None else gradients[leaf] + gradient
        return None, *gradients


def _matrix_gradient(lefts: Sequence[Tensor], right: Tensor, dtype: torch.dtype, transposed: bool) -> Tensor:
    """It lies in memory as its matrix does."""
    right, *lefts = ((each if each.dtype is dtype else each.to(dtype)).flatten(0, 1) for each in (right, *lefts))
    parts = [right.t().mm(left) if transposed else left.t().mm(right) for left in lefts]
    whole = parts[0] if len(parts) == 1 else torch.cat(parts, int(transposed))
    return whole.t() if transposed else whole


def _differentiable_backward(
    program: Program, steps: Steps, sources: Sequence[Tensor], seeds: Optionals, wanted: Sequence[bool]
) -> Optionals:
    """The program is run again in PyTorch's operations, with the same random numbers."""
    again = torch.is_grad_enabled()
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
