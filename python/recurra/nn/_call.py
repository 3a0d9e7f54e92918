"""One call of a layer, in the form that the engine, autograd and vmap share.

A call is a `Call` and a flat tuple of operands, since autograd sees only tensors that are arguments themselves:

    x, h0, c0, lengths, resets, key, *weights

x is [T, B, I], or [R, I] when packed, and resets lack its last axis. The five after x may be None. Operands have been
checked, and may have any strides. The outputs are y, hn, cn and cell_states, of which the last two may be None.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from recurra import _core
from recurra._cells import GATES

Operands = Sequence[Any]
Tensors = tuple[Tensor | None, ...]

# What a layer is: the first nine fields of `Settings`. A plain tuple, since each call builds one.
Stack = tuple[str, int, int, int, int, str, bool, float, float | None]
# What PyTorch and `recurra.backend` say at the moment: the last three.
Ambient = tuple[bool, int, str]
Shapes = dict[str, tuple[int, ...]]

KEY = 5
FIRST_WEIGHT = 6


class Settings(NamedTuple):
    """All that a plan depends on, but for the input's shape, type and device."""

    cell: str
    input: int
    hidden: int
    projection: int
    layers: int
    direction: str
    bias: bool
    dropout: float
    cell_clip: float | None
    resets: bool
    tf32: bool
    threads: int
    backend: str

    @property
    def directions(self) -> int:
        return 2 if self.direction == "both" else 1

    @property
    def state_width(self) -> int:
        return self.projection or self.hidden

    @property
    def weights_each(self) -> int:
        """Of one layer in one direction."""
        return 2 + 2 * self.bias + (self.projection > 0)

    def weight_shapes(self) -> Shapes:
        """By PyTorch's names, in its order."""
        rows = GATES[self.cell] * self.hidden
        shapes: Shapes = {}
        for layer in range(self.layers):
            width = self.directions * self.state_width if layer else self.input
            group: Shapes = {"weight_ih": (rows, width), "weight_hh": (rows, self.state_width)}
            if self.bias:
                group |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            if self.projection:
                group |= {"weight_hr": (self.projection, self.hidden)}
            for suffix in ("", "_reverse")[: self.directions]:
                shapes |= {f"{kind}_l{layer}{suffix}": shape for kind, shape in group.items()}
        return shapes


class Call(NamedTuple):
    settings: Settings
    packed: _core.Batch | None
    cell_states: bool
