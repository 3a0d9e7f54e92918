"""From a layer and its arguments to a checked call. The engine takes addresses, so every shape is checked here."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra import _core
from recurra._backend import forced
from recurra.nn._call import Call, Settings
from recurra.nn._engine import DATA_TYPES

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}
_GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

# Set on a converted layer whose `reverse` or `cell_clip` is its user's own attribute, with a meaning of its own.
FOREIGN_OPTIONS = "_recurra_foreign_options"


def options_of(layer: torch.nn.RNNBase) -> tuple[bool, float | None]:
    """Return `reverse` and `cell_clip`."""
    attributes = layer.__dict__
    if FOREIGN_OPTIONS in attributes:
        return False, None
    return attributes.get("reverse", False), attributes.get("cell_clip")


def direction_of(bidirectional: bool, reverse: bool) -> str:
    if bidirectional and reverse:
        raise ValueError("reverse=True is for one-way layers, and this one has bidirectional=True; drop one of them")
    return "both" if bidirectional else "reverse" if reverse else "forward"


def _settings_of(layer: torch.nn.RNNBase, x: Tensor, resets: bool) -> Settings:
    reverse, cell_clip = options_of(layer)
    on_gpu = x.is_cuda
    if not (on_gpu or x.is_cpu or x.is_meta):
        raise NotImplementedError(f"input is on {x.device}; Recurra runs on cpu and cuda devices")
    return Settings(
        _CELLS[layer.mode],
        layer.input_size,
        layer.hidden_size,
        layer.proj_size,
        layer.num_layers,
        direction_of(layer.bidirectional, reverse),
        layer.bias,
        layer.dropout if layer.training and layer.num_layers > 1 else 0.0,
        cell_clip,
        resets,
        on_gpu and x.dtype is torch.float32 and torch._C._get_fp32_precision_getter("cuda", "rnn") == "tf32",
        1 if on_gpu else torch.get_num_threads(),
        forced.get(),
    )


@functools.lru_cache(maxsize=256)
def _weight_shapes(settings: Settings) -> list[tuple[int, ...]]:
    rows = _GATES[settings.cell] * settings.hidden
    shapes: list[tuple[int, ...]] = []
    for layer in range(settings.layers):
        width = settings.directions * settings.state_width if layer else settings.input
        group: list[tuple[int, ...]] = [(rows, width), (rows, settings.state_width)]
        if settings.bias:
            group += [(rows,), (rows,)]
        if settings.projection:
            group += [(settings.projection, settings.hidden)]
        shapes += group * settings.directions
    return shapes


def _require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def _require_device(name: str, tensor: Tensor, x: Tensor) -> None:
    if tensor.device != x.device:
        raise RuntimeError(f"{name} is on {tensor.device} and input is on {x.device}; move them to the same device")


def _refuse(name: str, tensor: Any, shape: tuple[int, ...], x: Tensor, layer: torch.nn.RNNBase) -> None:
    """Say what is wrong with a weight or a state."""
    _require_tensor(name, tensor)
    _require_device(name, tensor, x)
    if tensor.shape != shape:
        kind = f"{layer.num_layers}-layer {'bidirectional ' if layer.bidirectional else ''}{layer.mode[:4].strip('_')}"
        raise RuntimeError(f"{name} has shape {tuple(tensor.shape)}; this {kind} needs {shape}")
    raise _core.ArgumentError(f"input has dtype {x.dtype} and {name} has dtype {tensor.dtype}; convert one of them")


def _split_states(hx: Any, cell: str) -> Sequence[Any]:
    if cell != "lstm":
        _require_tensor("hx", hx)
        return hx, None
    if not isinstance(hx, (tuple, list)):
        raise TypeError(f"an LSTM's hx must be a pair of tensors (h_0, c_0), not {type(hx).__name__}")
    if len(hx) != 2:
        raise RuntimeError(f"an LSTM's hx must be a pair of tensors (h_0, c_0); this one has length {len(hx)}")
    _require_tensor("h_0", hx[0])
    _require_tensor("c_0", hx[1])
    return hx


def _packed_batch(sequence: PackedSequence) -> _core.Batch:
    data, batch_sizes, sorted_indices, unsorted_indices = sequence
    if data.dim() != 2:
        raise RuntimeError(f"a PackedSequence's data must be 2-D (rows, features), but has shape {tuple(data.shape)}")
    if batch_sizes.dtype is not torch.int64 or batch_sizes.dim() != 1 or not batch_sizes.is_cpu:
        raise RuntimeError(
            f"batch_sizes must be a 1-D int64 tensor on the CPU, but is {batch_sizes.dim()}-D {batch_sizes.dtype} "
            f"on {batch_sizes.device}"
        )
    batch = _core.Batch.packed(batch_sizes.tolist(), data.shape[0])
    for name, indices in (("sorted_indices", sorted_indices), ("unsorted_indices", unsorted_indices)):
        if indices is not None and indices.shape != (batch.size,):
            raise RuntimeError(f"{name} has shape {tuple(indices.shape)}; {batch.size} sequences need ({batch.size},)")
    return batch


def _checked_lengths(lengths: Any, batch: int, x: Tensor, unbatched: bool) -> Tensor:
    if isinstance(lengths, Tensor):
        tensor = lengths
    else:
        try:
            tensor = torch.as_tensor(lengths, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"lengths must be a tensor or a sequence of integers: {error}") from None
    if tensor.dtype not in _INTEGERS and tensor.numel() > 0:
        raise TypeError(f"lengths has dtype {tensor.dtype}; it must hold integers")
    if unbatched and tensor.dim() == 0:
        tensor = tensor.unsqueeze(0)
    if tensor.shape != (batch,):
        raise RuntimeError(f"lengths has shape {tuple(tensor.shape)}; a batch of {batch} needs ({batch},)")
    if not tensor.is_cpu:
        _require_device("lengths", tensor, x)
    return tensor.long()


def _check_resets(resets: Any, x: Tensor) -> None:
    _require_tensor("resets", resets)
    _require_device("resets", resets, x)
    if resets.dtype is not torch.bool:
        raise TypeError(f"resets has dtype {resets.dtype}; it must be torch.bool, as from resets.bool()")
    if resets.shape != x.shape[:-1]:
        raise RuntimeError(
            f"resets has shape {tuple(resets.shape)}; an input of shape {tuple(x.shape)} needs {tuple(x.shape[:-1])}"
        )


def _autocast_type(x: Tensor) -> torch.dtype | None:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) else None


def _cast(value: Any, dtype: torch.dtype) -> Any:
    eligible = isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not torch.float64
    return value.to(dtype) if eligible else value


def _checked_weights(layer: torch.nn.RNNBase, settings: Settings, x: Tensor, autocast: torch.dtype | None) -> list[Any]:
    dtype, device = x.dtype, x.device
    attributes, parameters = layer.__dict__, layer._parameters
    weights = []
    for name, shape in zip(layer._flat_weights_names, _weight_shapes(settings), strict=True):
        # By name, and once: parametrizations, pruning and weight drop put a new tensor there for each call.
        # getattr alone would do, but it reaches a parameter only after a slow miss.
        weight: Any = parameters[name] if name in parameters and name not in attributes else getattr(layer, name)
        if autocast is not None:
            weight = _cast(weight, autocast)
        if weight is None or weight.dtype is not dtype or weight.shape != shape or weight.device != device:
            _refuse(name, weight, shape, x, layer)
        weights.append(weight)
    if dtype not in DATA_TYPES:
        raise NotImplementedError(f"input has dtype {dtype}; Recurra computes in float32, float16, bfloat16 or float64")
    return weights


def _checked_states(
    layer: torch.nn.RNNBase,
    settings: Settings,
    hx: Any,
    x: Tensor,
    batch: tuple[int, ...],
    autocast: torch.dtype | None,
) -> list[Any]:
    """`batch` is empty for unbatched input."""
    states = list(_split_states(hx, settings.cell))
    count = settings.layers * settings.directions
    for index, width in enumerate((settings.state_width, settings.hidden)):
        state = states[index]
        if state is None:
            break
        if autocast is not None:
            state = _cast(state, autocast)
        shape = (count, *batch, width)
        if state.dtype is not x.dtype or state.shape != shape or state.device != x.device:
            _refuse(("h_0", "c_0")[index], state, shape, x, layer)
        states[index] = state if batch else state.unsqueeze(1)
    return states


def prepare(
    layer: torch.nn.RNNBase, source: Any, hx: Any, lengths: Any, resets: Any, cell_states: bool
) -> tuple[Call, list[Any]]:
    """Return the call and its operands, with no dropout key yet."""
    packed = None
    x = source
    if isinstance(source, PackedSequence):
        if lengths is not None:
            raise ValueError("a PackedSequence has its own lengths; pass lengths= only with padded input")
        x, packed = source.data, _packed_batch(source)
    elif not isinstance(x, Tensor):
        raise TypeError(f"input must be a tensor or a PackedSequence, not {type(x).__name__}")
    shape = x.shape
    if len(shape) not in (2, 3):
        raise ValueError(f"Expected input to be 2D or 3D, got {len(shape)}D, of shape {tuple(shape)}")
    if shape[-1] != layer.input_size:
        raise RuntimeError(f"input.size(-1) must be equal to input_size. Expected {layer.input_size}, got {shape[-1]}")
    if resets is not None:
        _check_resets(resets, x)

    batch: tuple[int, ...]
    if packed is not None:
        batch = (packed.size,)
    elif len(shape) == 2:
        batch, x, resets = (), x.unsqueeze(1), None if resets is None else resets.unsqueeze(1)
    elif layer.batch_first:
        batch, x, resets = (shape[0],), x.transpose(0, 1), None if resets is None else resets.transpose(0, 1)
    else:
        batch = (shape[1],)
    if lengths is not None:
        lengths = _checked_lengths(lengths, x.shape[1], x, not batch)

    autocast = _autocast_type(x) if torch._C._is_any_autocast_enabled() else None
    if autocast is not None:
        x = _cast(x, autocast)
    settings = _settings_of(layer, x, resets is not None)
    weights = _checked_weights(layer, settings, x, autocast)
    states = [None, None] if hx is None else _checked_states(layer, settings, hx, x, batch, autocast)
    if packed is not None and source.sorted_indices is not None:
        states = permute_states(states, source.sorted_indices)
    return Call(settings, packed, cell_states), [x, *states, lengths, resets, None, *weights]


def permute_states(states: Sequence[Tensor | None], order: Tensor) -> list[Any]:
    return [None if state is None else state.index_select(1, order) for state in states]
