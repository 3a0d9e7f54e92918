"""From a PyTorch layer."""

import math

import torch

import recurra.nn
from recurra.model._layers import Array, Layers, as_weights
from recurra.nn._layers import options_of

_KINDS = (torch.nn.RNNBase, torch.nn.LSTMCell, torch.nn.GRUCell, torch.nn.RNNCell)


def read(layer: object) -> Layers:
    if not isinstance(layer, _KINDS):
        modules = layer.named_modules() if isinstance(layer, torch.nn.Module) else ()
        inside = ", ".join(repr(name) for name, module in modules if isinstance(module, _KINDS))
        raise TypeError(
            f"from_torch takes an LSTM, GRU or RNN, or a cell of one, not a {type(layer).__name__}"
            + (f"; pass one of its submodules: {inside}" if inside else "")
        )
    if isinstance(layer, torch.nn.RNNBase):
        cell = layer.mode.lower().removeprefix("rnn_")
        weights = {name: _weights(layer, name) for name in layer._flat_weights_names}
    else:
        cell = getattr(layer, "nonlinearity", "lstm" if isinstance(layer, torch.nn.LSTMCell) else "gru")
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if layer.bias else 2]
        weights = {f"{name}_l0": _weights(layer, name) for name in names}
    if not isinstance(layer, (recurra.nn.LSTM, recurra.nn.GRU, recurra.nn.RNN)):
        return Layers(cell, weights)
    reverse, cell_clip = options_of(layer)
    return Layers(cell, weights, reverse, math.inf if cell_clip is None else float(cell_clip))


def _weights(layer: torch.nn.Module, name: str) -> Array:
    """By attribute, so that a parametrized or pruned weight is the one that the layer would use."""
    tensor = getattr(layer, name)
    return as_weights(name, (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True))
