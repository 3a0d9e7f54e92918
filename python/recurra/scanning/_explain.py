"""What `scan` would do with a cell."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.nn._autograd import records_gradients
from recurra.nn._explain import Choice, Explanation
from recurra.scanning._passes import Passes, passes_of, without_autocast
from recurra.scanning._program import Program
from recurra.scanning._scan import Arguments, Cell, arguments_of, find_program, why_pytorch_must_see_the_steps
from recurra.scanning._terms import Term
from recurra.scanning._unfit import Unfit


def explain_cell(
    cell: Cell,
    xs: Any,
    state: Any,
    *,
    lengths: Any = None,
    resets: Any = None,
    reverse: bool = False,
    batch_first: bool = False,
    strict: bool = False,
) -> Explanation:
    why = why_pytorch_must_see_the_steps()
    given = arguments_of(cell, xs, state, lengths, resets, reverse, batch_first, why is not None)
    try:
        if why is not None:
            raise Unfit(why)
        program, reached = find_program(cell, given)
    except Unfit as unfit:
        if strict and why is None:
            raise NotImplementedError(f"Recurra cannot run this cell: {unfit}") from None
        return Explanation([Choice(0, "forward", "pytorch", str(unfit))])
    passes = _passes_of(program, given, reached)
    forward = passes.forward.kernel
    choices = [Choice(0, "forward", forward.name, "; ".join([*_parts(program), forward.explain(given.steps)]))]
    if passes.training:
        wanted = tuple(leaf.term is not None and leaf.term.differentiable for leaf in program.leaves)
        backward = passes.backward((True,) * len(program.result_types), wanted).launch.kernel
        choices.append(Choice(0, "backward", backward.name, backward.explain(given.steps)))
    return Explanation(choices)


def _passes_of(program: Program, given: Arguments, reached: Sequence[Tensor]) -> Passes:
    """Its first step is hoisted, for the types of the leaves."""
    steps, gpus = given.steps, [program.device] * (program.device.type != "cpu")
    with torch.no_grad(), torch.random.fork_rng(gpus), without_autocast(program.device):
        sources = program.read_sources([x[:1] for x in given.xs], given.state, reached)
        leaves = program.hoist(sources, steps.resets)
    return passes_of(program, leaves, steps.batch, records_gradients([*given.xs, *given.state, *reached]))


def _title(term: Term) -> str:
    return f"product {term.operands[0].width} x {term.width}" if term.op == "product" else term.op


def _counted(terms: list[Term]) -> str:
    return ", ".join(title + f" ({count} times)" * (count > 1) for title, count in Counter(map(_title, terms)).items())


def _parts(program: Program) -> list[str]:
    constants = [f"state {index}" for index, new in enumerate(program.trace.next_states) if new is None]
    draws = sum(term.op == "input" and not isinstance(term.detail, int) for term in program.sources)
    parts = {
        "hoisted": ", ".join(filter(None, [_counted(program.hoisted), f"{draws} random draws" * (draws > 0)]))
        or "nothing",
        "constant": ", ".join(constants),
        "at each step": _counted(program.products),
    }
    return [f"{title}: {text}" for title, text in parts.items() if text]
