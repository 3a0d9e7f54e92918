"""LSTM, GRU and RNN: torch.nn's classes, with their forward replaced."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra.nn import _autograd
from recurra.nn._arguments import direction_of, options_of, permute_states, prepare
from recurra.nn._call import KEY
from recurra.nn._tracers import is_recorded, outside_dynamo

Lengths = Tensor | Sequence[int]


@outside_dynamo
def _run(layer: torch.nn.RNNBase, source: Any, hx: Any, lengths: Any, resets: Any, cell_states: bool) -> Any:
    if is_recorded():
        raise NotImplementedError("Recurra's layers cannot be traced or exported; call recurra.restore(model) first")
    call, operands = prepare(layer, source, hx, lengths, resets, cell_states)
    if call.settings.dropout:
        # One random operation, so that seeds, checkpoints and graph replays treat the masks as they do PyTorch's.
        operands[KEY] = torch.randint(2**63 - 1, (1,), device=operands[0].device)
    y: Any
    cells: Any
    y, hn, cn, cells = _autograd.run(call, operands)

    if call.packed is not None:
        y, cells = (None if data is None else PackedSequence(data, *source[1:]) for data in (y, cells))
        if source.unsorted_indices is not None:
            hn, cn = permute_states((hn, cn), source.unsorted_indices)
    elif source.dim() == 2:
        y, hn, cn, cells = (None if output is None else output.squeeze(1) for output in (y, hn, cn, cells))
    elif layer.batch_first:
        y, cells = y.transpose(0, 1), None if cells is None else cells.transpose(0, 1)
    if cn is None:
        return y, hn
    return (y, (hn, cn), cells) if cell_states else (y, (hn, cn))


class _Layer(torch.nn.RNNBase):
    """What the three layers share. It precedes torch.nn's class among their bases."""

    reverse: bool = False

    def __init__(self, input_size: int, *args: Any, reverse: bool = False, **kwargs: Any) -> None:
        if not isinstance(reverse, bool):
            raise TypeError(f"reverse must be a bool, not {type(reverse).__name__}")
        # Recent versions of PyTorch refuse to build a layer with no inputs, which the engine runs like any other.
        no_inputs = isinstance(input_size, int) and input_size == 0
        super().__init__(1 if no_inputs else input_size, *args, **kwargs)  # type: ignore[arg-type]
        if no_inputs:
            self.input_size = 0
            for name in self._flat_weights_names:
                if name.startswith("weight_ih_l0"):
                    weight = getattr(self, name)
                    setattr(self, name, torch.nn.Parameter(weight.new_empty(len(weight), 0)))
        direction_of(self.bidirectional, reverse)
        self.reverse = reverse

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Tensor | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Tensor | None = None,
    ) -> Any:
        """Return `(output, h_n)`, as torch.nn does.

        `lengths` gives each padded sequence's number of steps. `resets` is True where a new segment starts.
        """
        return _run(self, input, hx, lengths, resets, False)

    def flatten_parameters(self) -> None:
        """Do nothing: the engine reads each weight where it lies."""

    def _init_flat_weights(self) -> None:
        # The engine never reads this list. A parametrized weight in it must have no history, or deepcopy fails.
        with torch.no_grad():
            super()._init_flat_weights()

    def extra_repr(self) -> str:
        reverse, cell_clip = options_of(self)
        options = (", reverse=True" if reverse else "") + ("" if cell_clip is None else f", cell_clip={cell_clip}")
        return super().extra_repr() + options


class LSTM(_Layer, torch.nn.LSTM):
    """torch.nn.LSTM on Recurra's engine, with two more keywords.

    `reverse=True` runs a one-way layer backward in time. `cell_clip` bounds the magnitude of the cell state.
    """

    __module__ = "recurra.nn"  # what pickles name

    cell_clip: float | None = None

    def __init__(self, *args: Any, cell_clip: float | None = None, **kwargs: Any) -> None:
        if cell_clip is not None:
            if isinstance(cell_clip, bool) or not isinstance(cell_clip, numbers.Real):
                raise TypeError(f"cell_clip must be a number or None, not {type(cell_clip).__name__}")
            if not cell_clip > 0:
                raise ValueError(f"cell_clip is {cell_clip}; it must be above zero, or None for no clipping")
        super().__init__(*args, **kwargs)
        self.cell_clip = cell_clip

    def forward(  # type: ignore[override]
        self,
        input: Tensor | PackedSequence,
        hx: tuple[Tensor, Tensor] | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Tensor | None = None,
        cell_states: bool = False,
    ) -> Any:
        """Return `(output, (h_n, c_n))`, as torch.nn.LSTM does.

        `lengths` gives each padded sequence's number of steps. `resets` is True where a new segment starts.
        `cell_states=True` adds a third result: the last layer's cell state at every step, laid out like the output.
        """
        return _run(self, input, hx, lengths, resets, cell_states)


class GRU(_Layer, torch.nn.GRU):
    """torch.nn.GRU on Recurra's engine. `reverse=True` runs a one-way layer backward in time."""

    __module__ = "recurra.nn"


class RNN(_Layer, torch.nn.RNN):
    """torch.nn.RNN on Recurra's engine. `reverse=True` runs a one-way layer backward in time."""

    __module__ = "recurra.nn"
