"""The steps of a call, and the Python loop over them, which defines `scan`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Sequence[Tensor], Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]


def _across(mask: Tensor, tensor: Tensor) -> Tensor:
    """A mask of sequences, or of steps and sequences, to match the axes of a tensor that starts with those."""
    if tensor.dim() < mask.dim() or tensor.shape[mask.dim() - 1] not in (1, mask.shape[-1]):
        raise ValueError(
            f"a tensor has shape {tuple(tensor.shape)}; lengths and resets need the batch as its first axis"
        )
    return mask.reshape(*mask.shape, *[1] * (tensor.dim() - mask.dim()))


@dataclass(frozen=True)
class Steps:
    count: int
    batch: int
    lengths: Tensor | None
    resets: Tensor | None  # [T, B]: whether the step starts from zeros, in the order in which the steps are taken
    reverse: bool

    @classmethod
    def checked(cls, x: Tensor, lengths: Any, resets: Any, reverse: bool, batch_first: bool, traced: bool) -> "Steps":
        """`x` has its steps first. A tracer cannot look at the lengths."""
        count, batch = x.shape[0], x.shape[1] if x.dim() > 1 else 0
        if count == 0:
            raise ValueError("xs has no steps, so the outputs have no shape")
        if lengths is not None:
            if not isinstance(lengths, Tensor):
                lengths = torch.tensor([operator.index(each) for each in lengths], dtype=torch.int64, device="cpu")
            if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
                raise TypeError(f"lengths holds {lengths.dtype}; it must hold integers")
            if lengths.shape != (batch,):
                raise ValueError(f"lengths has shape {tuple(lengths.shape)}; a batch of {batch} needs ({batch},)")
            if (
                lengths.is_cpu
                and not traced
                and (wrong := [each for each in lengths.tolist() if not 0 <= each <= count])
            ):
                raise ValueError(f"lengths holds {wrong[0]}; each must be from 0 to {count}, the number of steps")
            lengths = lengths.to(x.device, torch.int64, copy=True)
        if resets is not None:
            if not isinstance(resets, Tensor) or resets.dtype != torch.bool:
                raise TypeError(f"resets must be a bool tensor, not {getattr(resets, 'dtype', type(resets).__name__)}")
            needed = (batch, count) if batch_first else (count, batch)
            if resets.shape != needed or resets.device != x.device:
                raise ValueError(f"resets is {tuple(resets.shape)} on {resets.device}; xs needs {needed} on {x.device}")
            resets = resets.t() if batch_first else resets
            resets = resets.clone() if lengths is None else resets & _alive(count, lengths)
            if reverse:  # a flag marks the boundary before its own step in time
                resets = torch.cat([resets[1:], torch.zeros_like(resets[:1])])
        return cls(count, batch, lengths, resets, bool(reverse))

    def without_padding(self, xs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Padding may hold NaN, and even zeros may give an infinite slope. It becomes a copy of a real step."""
        if self.lengths is None or self.batch == 0:
            return xs
        alive, longest = _alive(self.count, self.lengths), self.lengths.argmax()[None]
        real = [
            torch.where(self.lengths[longest] > 0, x[0].detach().index_select(0, longest), x.new_zeros(())) for x in xs
        ]
        return [torch.where(_across(alive, x), x, filler) for x, filler in zip(xs, real, strict=True)]

    def loop(
        self, step: Step, xs: Sequence[Tensor], state: Sequence[Tensor], constant: Sequence[bool] | None = None
    ) -> tuple[list[Tensor], Sequence[Tensor]]:
        """Unless it is told which states are constant, a call with resets learns that from one more step."""
        each_step = [x.unbind(0) for x in xs]
        order = range(self.count - 1, -1, -1) if self.reverse else range(self.count)
        alive = None if self.lengths is None else _alive(self.count, self.lengths)
        outputs: list[Any] = [None] * self.count
        for time in order:
            x = [each[time] for each in each_step]
            entering = state
            if self.resets is not None:
                if constant is None:
                    constant = [new is old for new, old in zip(step(x, state)[1], state, strict=True)]
                resets = self.resets[time]
                entering = [
                    old if kept else torch.where(_across(resets, old), old.new_zeros(()), old)
                    for old, kept in zip(state, constant, strict=True)
                ]
            ys, news = step(x, entering)
            if alive is not None:
                ys = [torch.where(_across(alive[time], y), y, y.new_zeros(())) for y in ys]
                news = [
                    new if new is old else torch.where(_across(alive[time], new), new, old)
                    for new, old in zip(news, state, strict=True)
                ]
            outputs[time], state = ys, news
        return [torch.stack(each) for each in zip(*outputs, strict=True)], state


def _alive(count: int, lengths: Tensor) -> Tensor:
    return torch.arange(count, device=lengths.device)[:, None] < lengths
