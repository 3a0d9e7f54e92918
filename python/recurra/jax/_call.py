"""One pass of one layer, as a description and a flat list of named arrays. An absent array stands for zeros.

    x [T, *batch, I]    h, c [*batch, H]    lengths [*batch]    resets [T, *batch]    the four weights
    y, cells [T, *batch, H]    hn, cn [*batch, H]    reserve [T, *batch, bytes]

A name with a "d" in front is that array's tangent or gradient. There may be any number of batch axes, so `vmap` adds
one and reshapes nothing. Each row of the reserve stands alone, so it can be mapped and sharded as x is.

A variant has no input weights: its x is the input terms, and it may have masks [*batch, G * H].

A call of `both` directions shares x, lengths and resets. Its weights are stacked, and all else lies side by side.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from recurra._stock import Variant

Array = Any  # or its abstract value
Arrays = dict[str, Array]

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
INPUTS = ("x", "h", "c", "lengths", "resets", "masks", *WEIGHTS)
_BY_STEP = ("x", "resets", "y", "cells", "reserve")


class Call(NamedTuple):
    kind: str
    reverse: bool
    backend: str
    pass_: Literal["forward", "tangent", "backward"]
    operands: tuple[str, ...]
    results: tuple[str, ...]
    platform: str = "cpu"  # or "gpu": the one whose reserve it has
    tf32: bool = False
    variant: Variant | None = None
    both: bool = False

    @property
    def direction(self) -> str:
        return "both" if self.both else "reverse" if self.reverse else "forward"

    def named(self, operands: Sequence[Array]) -> Arrays:
        return dict(zip(self.operands, operands, strict=True))


def batch_axis(name: str) -> int | None:
    """The first of an array's batch axes."""
    stem = name.removeprefix("d")
    return None if stem in WEIGHTS else int(stem in _BY_STEP)


def by_axis(name: str, rank: int, batch: Sequence[Any]) -> list[Any]:
    """An entry for each axis of an array: those of `batch` for its batch axes, and None for the others."""
    first = batch_axis(name)
    start = [] if first is None else [*[None] * first, *batch]
    return start + [None] * (rank - len(start))
