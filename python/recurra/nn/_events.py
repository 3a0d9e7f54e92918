"""The engine's work is no PyTorch operation, so this makes it known: to reports, the profiler and FLOP counters."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch._C import _len_torch_dispatch_stack
from torch._C._autograd import _profiler_enabled

from recurra import _cells
from recurra._imports import after_import
from recurra._report import Kind, Run, listening, note_run
from recurra.nn import _flops
from recurra.nn._call import Stack

if TYPE_CHECKING:
    from recurra.nn._engine import Planned

Launch = TypeVar("Launch", bound=Callable[..., None])

_numbers = itertools.count(1)
last_noted = 0  # changes whenever the reports hear of a call


def title_of(stack: Stack, is_cell: bool) -> str:
    return _cells.title_of(*stack[:6], is_cell)


@functools.lru_cache(maxsize=64)
def _run_of(planned: "Planned") -> Run:
    assert planned.plan is not None
    settings = planned.settings
    kind = Kind(
        title_of(settings[:9], planned.kind == "cell"),
        str(planned.device),
        "tf32" if settings.tf32 else str(planned.dtype).removeprefix("torch."),
        "train" if planned.training else "infer",
    )
    kernels = tuple(dict.fromkeys(kernel for _, _, kernel, _ in planned.plan.explain()))
    return Run(kind, planned.dense.steps, planned.dense.size, kernels, planned.made_at, planned.seconds)


def forward(planned: "Planned") -> None:
    if listening and planned.plan is not None:
        ran(_run_of(planned))
    if _len_torch_dispatch_stack():
        torch.ops.recurra.products(_flops.forward(planned.settings, planned.rows))


def ran(run: Run) -> None:
    global last_noted
    last_noted = next(_numbers)
    note_run(run)


def backward(planned: "Planned", needs: Sequence[bool]) -> None:
    if _len_torch_dispatch_stack():
        torch.ops.recurra.products(_flops.backward(planned.settings, planned.rows, planned.dense.size, needs))


def left(layer: str, why: str, single_step: bool = False) -> None:
    """PyTorch has computed a call."""
    global last_noted
    last_noted = next(_numbers)
    for report in tuple(listening):
        report._note_left(layer, why, single_step)


def named(name: str, launch: Launch) -> Launch:
    """`launch`, as an event of that name if a profile is being taken."""
    if not _profiler_enabled():
        return launch

    def recorded(*arguments: Any) -> None:
        with torch._C._profiler._RecordFunctionFast(name):
            launch(*arguments)

    return cast(Launch, recorded)


def count_as(operator: Any, formula: Callable[..., int]) -> None:
    """Give FLOP counters the formula of an operator. It gets shapes in place of tensors."""

    def register() -> None:
        from torch.utils.flop_counter import register_flop_formula

        register_flop_formula(operator)(lambda *arguments, out_shape: formula(*arguments))

    after_import("torch.utils.flop_counter", register)


# A counter sees operators alone. This one does nothing, and stands for the products of a pass.
_LIBRARY = torch.library.Library("recurra", "FRAGMENT")
_LIBRARY.define("products(int flops) -> ()")
_LIBRARY.impl("products", lambda _flops: None, "CompositeExplicitAutograd")
count_as(torch.ops.recurra.products, int)
