"""From a layer's arguments to a checked call. The engine takes addresses, so every shape is checked here."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.nn.utils.rnn import PackedSequence

from recurra import _core
from recurra.nn._call import FIRST_WEIGHT, Ambient, Call, Operands, Settings, Stack
from recurra.nn._engine import DATA_TYPES
from recurra.nn._guard import Guard

_INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (64, 32, 16, 8)]


def settings_of(stack: Stack, resets: bool, ambient: Ambient, dtype: torch.dtype, device: torch.device) -> Settings:
    tf32, threads, backend = ambient
    on_gpu = device.type == "cuda"
    return Settings(*stack, resets, tf32 and on_gpu and dtype is torch.float32, 1 if on_gpu else threads, backend)


@functools.lru_cache(maxsize=256)
def _describe(
    stack: Stack, resets: bool, cell_states: bool, ambient: Ambient, dtype: torch.dtype, device: torch.device
) -> tuple[Call, list[tuple[int, ...]], torch.dtype | None, Guard]:
    """The call, the shapes of its weights, their type, which is None if the engine lacks it, and their guard."""
    if device.type not in ("cpu", "cuda", "meta"):
        raise NotImplementedError(f"input is on {device}; Recurra runs on cpu and cuda devices")
    settings = settings_of(stack, resets, ambient, dtype, device)
    shapes = list(settings.weight_shapes().values())
    return Call(settings, None, cell_states), shapes, dtype if dtype in DATA_TYPES else None, Guard()


def _require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def _require_device(name: str, tensor: Tensor, x: Tensor) -> None:
    if tensor.device != x.device:
        raise RuntimeError(f"{name} is on {tensor.device} and input is on {x.device}; move them to the same device")


def _require(name: str, tensor: Any, shape: tuple[int, ...], x: Tensor, settings: Settings) -> None:
    """Say what is wrong with a weight or a state, if anything."""
    _require_tensor(name, tensor)
    _require_device(name, tensor, x)
    if tensor.shape != shape:
        cell = settings.cell.upper() if settings.cell in ("lstm", "gru") else "RNN"
        kind = f"{settings.layers}-layer {'bidirectional ' if settings.directions == 2 else ''}{cell}"
        raise RuntimeError(f"{name} has shape {tuple(tensor.shape)}; this {kind} needs {shape}")
    if tensor.dtype is not x.dtype:
        raise _core.ArgumentError(f"input has dtype {x.dtype} and {name} has dtype {tensor.dtype}; convert one of them")


def _refuse_weights(weights: Operands, x: Tensor, settings: Settings) -> NoReturn:
    shapes = settings.weight_shapes()
    if len(weights) != len(shapes):
        raise RuntimeError(f"got {len(weights)} weights; this layer needs {len(shapes)}: {', '.join(shapes)}")
    for weight, (name, shape) in zip(weights, shapes.items(), strict=True):
        _require(name, weight, shape, x, settings)
    raise NotImplementedError(f"input has dtype {x.dtype}; Recurra computes in float32, float16, bfloat16 or float64")


def _takes_stacked_states(hx: Any, source: Any) -> bool:
    """torch.nn.LSTM takes one tensor for its two states where it has to rearrange each anyway."""
    if isinstance(source, PackedSequence):
        return isinstance(hx, Tensor) and source.sorted_indices is not None
    return isinstance(hx, Tensor) and isinstance(source, Tensor) and source.dim() == 2


def split_states(hx: Any, cell: str, source: Any) -> tuple[Any, Any]:
    """Return h_0 and c_0, or None for either."""
    if hx is None:
        return None, None
    if cell != "lstm":
        _require_tensor("hx", hx)
        return hx, None
    if not isinstance(hx, (tuple, list)) and not _takes_stacked_states(hx, source):
        raise TypeError(f"an LSTM's hx must be a pair of tensors (h_0, c_0), not {type(hx).__name__}")
    if len(hx) != 2:
        raise RuntimeError(f"an LSTM's hx must be a pair of tensors (h_0, c_0); this one has length {len(hx)}")
    h0, c0 = hx
    if not (isinstance(h0, Tensor) and isinstance(c0, Tensor)):
        _require_tensor("h_0", h0)
        _require_tensor("c_0", c0)
    return h0, c0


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


def as_lengths(lengths: Any) -> Tensor:
    if isinstance(lengths, Tensor):
        return lengths
    try:
        # PyTorch takes neither negative strides, another byte order, nor a list of mixed integer types.
        if isinstance(lengths, (np.ndarray, np.integer)):
            lengths = lengths.tolist()
        if isinstance(lengths, (list, tuple)):
            lengths = [each.item() if isinstance(each, np.integer) else each for each in lengths]
        return torch.as_tensor(lengths, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"lengths must be a tensor or a sequence of integers: {error}") from None


def _checked_lengths(lengths: Any, batch: int, x: Tensor, unbatched: bool) -> Tensor:
    tensor = as_lengths(lengths)
    if tensor.dtype not in _INTEGERS and tensor.numel() > 0:
        raise TypeError(f"lengths has dtype {tensor.dtype}; it must hold integers")
    if unbatched and tensor.dim() == 0:
        tensor = tensor.unsqueeze(0)
    if tensor.shape != (batch,):
        raise RuntimeError(f"lengths has shape {tuple(tensor.shape)}; a batch of {batch} needs ({batch},)")
    if not tensor.is_cpu:
        _require_device("lengths", tensor, x)
    return (tensor if tensor.layout is torch.strided else tensor.to_dense()).long()


def _check_resets(resets: Any, x: Tensor) -> None:
    _require_tensor("resets", resets)
    _require_device("resets", resets, x)
    if resets.dtype is not torch.bool:
        raise TypeError(f"resets has dtype {resets.dtype}; it must be torch.bool, as from resets.bool()")
    if resets.shape != x.shape[:-1]:
        raise RuntimeError(
            f"resets has shape {tuple(resets.shape)}; an input of shape {tuple(x.shape)} needs {tuple(x.shape[:-1])}"
        )


def autocast(x: Tensor, others: Operands) -> Operands:
    """Return x and the others, in the type that autocast asks for."""
    kind = x.device.type
    if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind):
        return x, *others
    dtype = torch.get_autocast_dtype(kind)
    return [
        value.to(dtype)
        if isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not torch.float64
        else value
        for value in (x, *others)
    ]


def prepare(
    stack: Stack,
    batch_first: bool,
    ambient: Ambient,
    source: Any,
    h0: Any,
    c0: Any,
    lengths: Any,
    resets: Any,
    weights: Operands,
    cell_states: bool,
) -> tuple[Call, list[Any]]:
    """Return the call and its operands, with no dropout key yet. A single step spends much of its time here."""
    x, packed = source, None
    if not isinstance(source, Tensor):
        if not isinstance(source, PackedSequence):
            raise TypeError(f"input must be a tensor or a PackedSequence, not {type(source).__name__}")
        if lengths is not None:
            raise ValueError("a PackedSequence has its own lengths; pass lengths= only with padded input")
        x, packed = source.data, _packed_batch(source)
    shape = x.shape
    rank = len(shape)
    if rank not in (2, 3):
        raise ValueError(f"Expected input to be 2D or 3D, got {rank}D, of shape {tuple(shape)}")
    if shape[-1] != stack[1]:
        raise RuntimeError(f"input.size(-1) must be equal to input_size. Expected {stack[1]}, got {shape[-1]}")
    if resets is not None:
        _check_resets(resets, x)

    batch: int | None
    if packed is not None:
        batch = packed.size
    elif rank == 2:
        batch, x, resets = None, x.unsqueeze(1), None if resets is None else resets.unsqueeze(1)
    elif batch_first:
        batch, x, resets = shape[0], x.transpose(0, 1), None if resets is None else resets.transpose(0, 1)
    else:
        batch = shape[1]
    if lengths is not None:
        lengths = _checked_lengths(lengths, x.shape[1], x, batch is None)
    if _is_any_autocast_enabled():
        x, h0, c0, *weights = autocast(x, (h0, c0, *weights))

    device = x.device
    call, shapes, dtype, checked = _describe(stack, resets is not None, cell_states, ambient, x.dtype, device)
    if len(weights) != len(shapes):
        _refuse_weights(weights, x, call.settings)
    if not checked.accepts(*weights):
        for weight, expected in zip(weights, shapes, strict=True):
            if weight is None or weight.dtype is not dtype or weight.shape != expected or weight.device != device:
                _refuse_weights(weights, x, call.settings)
        checked.learn(weights)
    if h0 is not None or c0 is not None:
        _, _, hidden, projection, count, direction, _, _, _ = stack
        if direction == "both":
            count *= 2
        for name, state, width in (("h_0", h0, projection or hidden), ("c_0", c0, hidden)):
            needed = (count, width) if batch is None else (count, batch, width)
            if state is not None and (state.dtype is not dtype or state.shape != needed or state.device != device):
                _require(name, state, needed, x, call.settings)
        if batch is None:
            h0, c0 = (None if state is None else state.unsqueeze(1) for state in (h0, c0))
    if packed is not None:
        call = Call(call.settings, packed, cell_states)
        if source.sorted_indices is not None:
            h0, c0 = permute_states((h0, c0), source.sorted_indices)
    return call, [x, h0, c0, lengths, resets, None, *weights]


def check_operands(call: Call, operands: Operands) -> None:
    """For operands that `prepare` saw only as stand-ins, while a graph was recorded."""
    settings = call.settings
    x, h0, c0, lengths, resets, key = operands[:FIRST_WEIGHT]
    if x.dim() != 3:
        raise ValueError(f"x has shape {tuple(x.shape)}; it must be (steps, batch, features)")
    with torch._C._DisableAutocast():
        prepare(settings[:9], False, settings[10:], x, h0, c0, lengths, resets, operands[FIRST_WEIGHT:], False)
    for name, tensor in (("lengths", lengths), ("the dropout key", key)):
        if tensor is not None:
            _require_device(name, tensor, x)
            if tensor.dtype is not torch.int64:
                raise TypeError(f"{name} has dtype {tensor.dtype}; it must be torch.int64")


def permute_states(states: Sequence[Tensor | None], order: Tensor) -> list[Any]:
    return [None if state is None else state.index_select(1, order) for state in states]
