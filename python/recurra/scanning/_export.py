"""`scan` under torch.export: the step once, within PyTorch's scan operator.

The exporter traces the first step in line, as it would any code, so modules and closures need no care. That stretch of
its graph then becomes the operator's body. If it cannot, it stays as the first step of a loop that is written out.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.multiprocessing.reductions import StorageWeakRef

from recurra.nn._tracers import is_transformed
from recurra.scanning._effects import watched
from recurra.scanning._excerpt import Excerpt
from recurra.scanning._steps import Step, Steps

Results = tuple[list[Tensor], list[Tensor]]  # the outputs and the state


class Watched:
    """A cell that notes what its first call does besides computing."""

    def __init__(self, cell: Any) -> None:
        self._cell, self._is_watching, self.why = cell, False, ""

    def __call__(self, x: Any, state: Any) -> Any:
        if not self._is_watching:
            return self._cell(x, state)
        result, self.why = watched(self._cell, lambda: self._cell(x, state))
        self._is_watching = False
        return result

    def loop(
        self, steps: Steps, step: Step, xs: Sequence[Tensor], state: Sequence[Tensor]
    ) -> tuple[list[Tensor], Sequence[Tensor]]:
        """Like `steps.loop`, for a step that calls this cell."""
        if not torch.compiler.is_dynamo_compiling() and get_proxy_mode() is None:  # another thread is exporting
            return steps.loop(step, xs, state)
        x, entering = [each[-1 if steps.reverse else 0] for each in xs], [torch.ops.aten.alias(each) for each in state]
        self._is_watching = True
        ys, news = step(x, entering)
        constant = [new is old for new, old in zip(news, entering, strict=True)]
        why = self.why or _why_steps_differ(entering, news)
        if is_transformed():
            why = "it is called under torch.func or forward mode"
        if why:
            _say_it_is_written_out(xs[0], why)
            ys, last = steps.loop(_after((ys, news), step, steps, entering), xs, entering, constant)
        else:
            ys, last = _repeat(
                [*xs], [*state], steps.lengths, steps.resets, steps.reverse, constant, x, entering, ys, news
            )
        return ys, [old if kept and not why else new for old, new, kept in zip(state, last, constant, strict=True)]


def _why_steps_differ(state: Sequence[Tensor], news: Sequence[Tensor]) -> str:
    for old, new in zip(state, news, strict=True):
        if new.dtype != old.dtype:
            return f"a state of {old.dtype} becomes {new.dtype}"
        if new.shape != old.shape or new.device != old.device:
            return "a state changes its shape or its device"
    return ""


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _say_it_is_written_out(x: Tensor, why: str) -> None:
    if get_proxy_mode() is not None or isinstance(x.shape[0], torch.SymInt):
        warnings.warn(f"torch.export writes recurra.scan out step by step, for a fixed T: {why}", stacklevel=2)


def _after(first: Results, step: Step, steps: Steps, state: Sequence[Tensor]) -> Step:
    """The first step has been taken already, unless resets give it another state."""
    taken = [first] if steps.resets is None else []
    return lambda x, state: taken.pop() if taken else step(x, state)


# A strict export runs it in its second pass, which records as a non-strict one does.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _repeat(
    xs: list[Tensor],
    state: list[Tensor],
    lengths: Tensor | None,
    resets: Tensor | None,
    reverse: bool,
    constant: list[bool],
    x: list[Tensor],
    entering: list[Tensor],
    ys: list[Tensor],
    news: list[Tensor],
) -> tuple[list[Tensor], Sequence[Tensor]]:
    """For all steps, do what has made `ys` and `news` of `x` and `entering`."""
    mode, count = get_proxy_mode(), xs[0].shape[0]
    if mode is None:  # Dynamo is asking for shapes
        if not is_fake(xs[0]):
            raise RuntimeError("this graph of recurra.scan is unfinished; make it with torch.export.export")
        return [y.new_empty(count, *y.shape) for y in ys], [each.new_empty(each.shape) for each in news]
    steps = Steps(count, xs[0].shape[1] if xs[0].dim() > 1 else 0, lengths, resets, reverse)
    excerpt = Excerpt(mode.tracer, x + entering, ys + news)
    body, outputs = excerpt.as_module(), len(ys)

    def step(x: Sequence[Tensor], state: Sequence[Tensor], others: Sequence[Any] = excerpt.closed_over) -> Results:
        results = body(*x, *state, *others)
        return results[:outputs], results[outputs:]

    if why := excerpt.why_it_cannot_be_scanned():
        _say_it_is_written_out(xs[0], why)
        return steps.loop(_after((ys, news), step, steps, entering), xs, entering, constant)
    excerpt.erase()
    return _scanned(steps, step, xs, state, constant, excerpt.closed_over)


def _scanned(
    steps: Steps, step: Any, xs: list[Tensor], state: list[Tensor], constant: list[bool], others: list[Any]
) -> Results:
    """The operator takes (carry, a step of each sequence, what is fixed), and lets none of them share memory."""
    changing = [index for index, kept in enumerate(constant) if not kept]
    kept = [index for index, kept in enumerate(constant) if kept]
    flags = {} if steps.resets is None else {"resets": steps.resets}
    if steps.lengths is not None:
        flags["alive"] = torch.arange(steps.count, device=steps.lengths.device)[:, None] < steps.lengths
    carry = [_copy(state[index]) for index in changing] or [xs[0].new_zeros((), dtype=torch.float32)]

    def body(*arguments: Any) -> list[Tensor]:
        rest = iter(arguments)
        old, x, flag, constants = ([next(rest) for _ in each] for each in (carry, xs, flags, kept))
        named, fixed = dict(zip(flags, flag, strict=True)), [*rest]
        placed = dict(zip(changing, old, strict=False)) | dict(zip(kept, constants, strict=True))
        resets = named["resets"][None] if "resets" in named else None
        one = Steps(1, steps.batch, named["alive"].long() if "alive" in named else None, resets, False)
        ys, news = one.loop(
            lambda _, state: step(x, state, fixed), [], [placed[index] for index in sorted(placed)], constant
        )
        return [*map(_copy, [news[index] for index in changing] or old), *(_copy(y[0]) for y in ys)]

    sequences = [each.flip(0) if steps.reverse else each for each in (*xs, *flags.values())]
    results = scan_op(body, carry, sequences, _unshared([*(state[index] for index in kept), *others]))
    last = dict(zip(changing, results, strict=False))
    ys = [y.flip(0) if steps.reverse else y for y in results[len(carry) :]]
    return ys, [last.get(index, old) for index, old in enumerate(state)]


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _unshared(values: Sequence[Any]) -> tuple[Any, ...]:
    first: dict[StorageWeakRef, int] = {}
    return tuple(
        each.clone()
        if isinstance(each, Tensor) and first.setdefault(StorageWeakRef(each.untyped_storage()), index) != index
        else each
        for index, each in enumerate(values)
    )
