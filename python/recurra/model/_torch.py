"""From a PyTorch layer."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import recurra.nn
from recurra.model._layers import Array, Layers, as_weights
from recurra.model._state_dict import QUANTIZED_BY_PYTORCH
from recurra.model._warn import warn
from recurra.nn._layers import options_of

_KINDS = (torch.nn.RNNBase, torch.nn.LSTMCell, torch.nn.GRUCell, torch.nn.RNNCell)
_OURS = (recurra.nn.LSTM, recurra.nn.GRU, recurra.nn.RNN)
_STOCK = (*_OURS, torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN, *_KINDS)
_OPERATORS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def read(layer: object) -> Layers:
    if not isinstance(layer, _KINDS):
        raise TypeError(_refusal(layer))
    if isinstance(layer, torch.nn.RNNBase):
        cell, names, suffix = layer.mode.lower().removeprefix("rnn_"), layer._flat_weights_names, ""
    else:
        cell = getattr(layer, "nonlinearity", "lstm" if isinstance(layer, torch.nn.LSTMCell) else "gru")
        names, suffix = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"][: 4 if layer.bias else 2], "_l0"
    weights = {name + suffix: values for name, values in _next_weights(layer, names).items()}
    reverse, cell_clip = options_of(layer) if isinstance(layer, _OURS) else (False, None)
    clip = math.inf if cell_clip is None else float(cell_clip)
    return Layers(cell, weights, reverse, clip, batch_first=bool(getattr(layer, "batch_first", False)))


def _refusal(source: object) -> str:
    modules = dict(source.named_modules()) if isinstance(source, torch.nn.Module) else {}
    inside = ", ".join(repr(name) for name, module in modules.items() if isinstance(module, _KINDS))
    for name, module in modules.items():
        kind = type(module)
        if not inside and ".quantiz" in kind.__module__ and kind.__name__.startswith(("LSTM", "GRU", "RNN")):
            return f"the {kind.__name__}{f' {name!r}' * bool(name)} {QUANTIZED_BY_PYTORCH}"
    given = f"{type(source).__module__}.{type(source).__qualname__}".removeprefix("builtins.")
    cure = f"; pass one of its submodules: {inside}" if inside else ""
    return f"from_torch takes PyTorch's LSTM, GRU or RNN, a cell of one, or a state dict, not a {given}{cure}"


def _next_weights(layer: Any, names: Sequence[str]) -> dict[str, Array]:
    """What the layer's next call in evaluation mode would use. Hooks, or a forward of its own, may rebuild them."""
    own_forward = getattr(layer.forward, "__func__", None) not in [kind.forward for kind in _STOCK]
    rebuilds = own_forward or bool(layer._forward_pre_hooks)
    if own_forward and (others := [name for name, _ in layer.named_parameters() if not any(n in name for n in names)]):
        warn(f"the layer has a forward of its own, and the Model leaves out its {', '.join(map(repr, others))}")
    before = dict(vars(layer))
    with torch.no_grad(), _borrowed(layer):
        layer.eval()
        used = _rehearse(layer) if rebuilds else []
        if len(used) != len(names):
            # Weight drop's wrapper keeps the trained weight here, and passes it on unchanged in evaluation.
            sources = [f"{name}_raw" if not rebuilds and hasattr(layer, f"{name}_raw") else name for name in names]
            used = [getattr(layer, name) for name in sources]
        stale = [name for name, tensor in zip(names, used, strict=True) if tensor is before.get(name)]
        weights = {name: as_weights(name, tensor) for name, tensor in zip(names, used, strict=True)}
    if stale:
        warn(
            f"{', '.join(stale)} is not a parameter, and the layer's call does not rebuild it, so it may be stale; "
            "if a wrapper rebuilds it, call that once in eval() mode first"
        )
    return weights


@contextlib.contextmanager
def _borrowed(layer: Any) -> Iterator[None]:
    """Whatever is assigned to the layer or its submodules meanwhile is undone, and no hook sees its outputs."""
    tables = [table for each in layer.modules() for table in (vars(each), each._parameters, each._buffers)]
    saved = [dict(table) for table in tables]
    try:
        vars(layer).update(_forward_hooks={}, _flat_weights=list(getattr(layer, "_flat_weights", ())))
        yield
    finally:
        for table, contents in zip(tables, saved, strict=True):
            for added in table.keys() - contents.keys():
                del table[added]
            table.update(contents)


def _rehearse(layer: Any) -> list[torch.Tensor]:
    """Call the layer on one step. Return the weights that reached PyTorch's operator, if any did."""
    like = next(layer.parameters(), torch.empty(0))
    steps = (1,) if isinstance(layer, torch.nn.RNNBase) else ()
    # A forward with arguments of its own fails, but only after the hooks have run.
    watch = _Watch()
    with watch, contextlib.suppress(Exception):
        layer(like.new_zeros(*steps, 1, layer.input_size))
    return watch.weights


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.weights: list[torch.Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _OPERATORS:
            self.weights = list(args[3] if isinstance(args[3], (list, tuple)) else args[2])  # packed, or not
        elif name.removesuffix("_cell") in _OPERATORS:
            self.weights = [each for each in args[2:] if each is not None]
        return func(*args, **(kwargs or {}))
