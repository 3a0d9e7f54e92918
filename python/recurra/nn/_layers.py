"""LSTM, GRU and RNN: torch.nn's classes, with their forward replaced."""

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from recurra.nn import _route
from recurra.nn._call import Stack

Lengths = Tensor | Sequence[int]

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}
_NO_TORCHSCRIPT = (
    "TorchScript takes only PyTorch's own recurrent layers; call recurra.restore(model) first, "
    "and recurra.install() to run the result on Recurra"
)


def options_of(layer: torch.nn.RNNBase) -> tuple[bool, float | None]:
    """Return `reverse` and `cell_clip`."""
    if not isinstance(layer, _Layer) or layer._recurra_foreign_options:
        return False, None
    return layer.reverse, layer.cell_clip if isinstance(layer, LSTM) else None


def _direction_of(bidirectional: bool, reverse: bool) -> str:
    if bidirectional and reverse:
        raise ValueError("reverse=True is for one-way layers, and this one has bidirectional=True; drop one of them")
    return "both" if bidirectional else "reverse" if reverse else "forward"


def stack_of(layer: torch.nn.RNNBase) -> Stack:
    """In Python's own types. NumPy's would be keys of the same caches, and no operator or binding takes them."""
    reverse, cell_clip = options_of(layer)
    layers = int(layer.num_layers)
    return (
        _CELLS[layer.mode],
        int(layer.input_size),
        int(layer.hidden_size),
        int(layer.proj_size),
        layers,
        _direction_of(layer.bidirectional, reverse),
        bool(layer.bias),
        float(layer.dropout) if layers > 1 and layer.training else 0.0,
        None if cell_clip is None else float(cell_clip),
    )


def weights_of(layer: torch.nn.RNNBase) -> list[Any]:
    """By name, and once: parametrizations, pruning and weight drop put a new tensor there for each call."""
    if is_dynamo_compiling():
        return [getattr(layer, name) for name in layer._flat_weights_names]
    # getattr reaches a parameter only after a slow miss.
    attributes, parameters = layer.__dict__, layer._parameters
    return [
        parameters[name] if name in parameters and name not in attributes else getattr(layer, name)
        for name in layer._flat_weights_names
    ]


def _run(layer: "_Layer", source: Any, hx: Any, lengths: Any, resets: Any, cell_states: bool) -> Any:
    if not is_dynamo_compiling() and torch._C._is_tracing():
        return _run_for_torchscript(layer, source, hx, lengths is None and resets is None and not cell_states)
    stack, batch_first, cell_states = stack_of(layer), bool(layer.batch_first), bool(cell_states)
    y, hn, cn, cells = _route.run(stack, batch_first, source, hx, lengths, resets, weights_of(layer), cell_states)
    if cn is None:
        return y, hn
    return (y, (hn, cn), cells) if cell_states else (y, (hn, cn))


def _run_for_torchscript(layer: "_Layer", source: Any, hx: Any, plain_call: bool) -> Any:
    """The older ONNX exporter translates only PyTorch's own operator."""
    if not torch.onnx.is_in_onnx_export():
        raise NotImplementedError(_NO_TORCHSCRIPT)
    if not plain_call or options_of(layer) != (False, None):
        raise NotImplementedError("the ONNX exporter takes Recurra's extra keywords only with dynamo=True")
    if layer.proj_size and isinstance(source, Tensor):
        y, hn, cn, _ = _route.run_traced_projection(stack_of(layer), layer.batch_first, source, hx, weights_of(layer))
        return y, (hn, cn)
    return super(_Layer, layer).forward(source, hx)


class _Layer(torch.nn.RNNBase):
    """What the three layers share. It precedes torch.nn's class among their bases."""

    reverse: bool = False
    # Set on a converted layer whose `reverse` or `cell_clip` is its user's own attribute, with a meaning of its own.
    _recurra_foreign_options = False

    def __init__(self, input_size: int, *args: Any, reverse: bool = False, **kwargs: Any) -> None:
        if not isinstance(reverse, (bool, np.bool_)):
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
        _direction_of(self.bidirectional, reverse)
        self.reverse = bool(reverse)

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

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(_NO_TORCHSCRIPT)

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
