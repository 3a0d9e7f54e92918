"""Tensors in, addresses out: plans, memory and the two passes. Autograd sees nothing here."""

import functools
import math
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, strided

from recurra import _core
from recurra.nn import _events
from recurra.nn._call import FIRST_WEIGHT, Call, Operands, Settings, Tensors
from recurra.nn._guard import Guard

DATA_TYPES = {getattr(torch, kind.name): kind for kind in _core.DataType}

_WIDEST_ELEMENT = 8  # in bytes
_COPY = 1  # in place of an address: the tensor's values are not where it points

_Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # sizes, strides and type
_Result = TypeVar("_Result")
_Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]

# What torch.compile's own code allocates with. They skip the dispatcher, which is most of the cost of an empty tensor.
_guards: Any = torch._C._dynamo.guards

# A ROCm build calls its GPUs "cuda" too.
if torch.version.hip or torch.version.cuda:
    _core.prefer_runtime("hip" if torch.version.hip else "cuda")


def _layout(dtype: torch.dtype, *sizes: int) -> _Layout:
    return sizes, tuple(math.prod(size or 1 for size in sizes[axis + 1 :]) for axis in range(len(sizes))), dtype


@functools.lru_cache(maxsize=256)
def _weight_layouts(settings: Settings, dtype: torch.dtype) -> list[_Layout]:
    return [_layout(dtype, *shape) for shape in settings.weight_shapes().values()]


class Planned:
    """A plan, with all that its calls would otherwise work out each time. The meta device has shapes but no plan."""

    def __init__(
        self,
        settings: Settings,
        dtype: torch.dtype,
        device: torch.device,
        kind: str,
        steps: int,
        batch: int,
        rows: int,
        training: bool,
        bare: _core.Bare = _core.Bare.no,
        share: int = 0,
    ) -> None:
        self.settings, self.dtype, self.device, self.kind = settings, dtype, device, kind
        self.rows, self.training = rows, training
        leading = (rows,) if kind in ("packed", "cell") else (steps, batch)
        states = (batch,) if kind == "cell" else (settings.layers * settings.directions, batch)
        self.y = _layout(dtype, *leading, settings.directions * settings.state_width)
        self.cells = _layout(dtype, *leading, settings.directions * settings.hidden)
        self.hn = _layout(dtype, *states, settings.state_width)
        self.cn = _layout(dtype, *states, settings.hidden) if settings.cell == "lstm" else None
        self.gradients: list[Any] = []  # the layout of each operand's
        if training:
            x = _layout(dtype, *leading, settings.input)
            self.gradients = [x, self.hn, self.cn, None, None, None, *_weight_layouts(settings, dtype)]
        self.dense = _core.Batch.dense(steps, batch)
        self.gpu = device.index if device.type == "cuda" else None
        self.dense_weights = Guard()
        self.plan = None
        self.forward_elements = self.backward_elements = self.reserve_bytes = 0
        if device.type == "meta":
            return

        problem = _problem_of(settings)
        problem.type, problem.training, problem.bare = DATA_TYPES[dtype], training, bare
        problem.batch_kind = _core.BatchKind["dense" if kind == "cell" else kind]
        problem.steps, problem.batch, problem.rows = steps, batch, rows
        if self.gpu is not None:
            problem.device_kind, problem.device_index = _core.DeviceKind.gpu, self.gpu
            problem.multiprocessors = share
        self.made_at = time.perf_counter()
        self.plan = with_room(_core.Plan.shared, problem)
        self.seconds = time.perf_counter() - self.made_at
        if self.gpu is not None:  # on a CPU the engine keeps a workspace
            self.forward_elements = -(-self.plan.forward_bytes // dtype.itemsize)
            self.backward_elements = -(-self.plan.backward_bytes // dtype.itemsize)
        if training:
            # A checkpoint recomputed under other settings may lay its reserve out differently. PyTorch notices only
            # a change of size, so the size carries a signature.
            self.reserve_bytes = self.plan.reserve_bytes + zlib.crc32(repr(settings).encode()) % 256

    def stream(self) -> int:
        return 0 if self.gpu is None else torch._C._cuda_getCurrentRawStream(self.gpu)

    def on_current_stream(self) -> tuple["Planned", int]:
        """A green context's stream has only some of the SMs, and so a plan of its own. The reserve is the same."""
        if self.gpu is None:
            return self, 0
        stream = torch._C._cuda_getCurrentRawStream(self.gpu)
        share = _core.share_of(self.gpu, stream)
        if not share:
            return self, stream
        sizes = self.dense.steps, self.dense.size, self.rows
        return _planned(self.settings, self.dtype, self.device, self.kind, *sizes, self.training, share=share), stream

    def allocator(self, x: Tensor) -> _Allocate:
        """Only the dispatcher keeps a subclass, fills memory in deterministic mode, and reaches another device."""
        direct: _Allocate = _guards._empty_strided_cpu if self.gpu is None else _guards._empty_strided_cuda
        current = x.is_cpu if self.gpu is None else self.gpu == torch._C._cuda_getDevice()
        if current and type(x) is Tensor and not torch._C._get_deterministic_algorithms():
            return direct
        return lambda sizes, _strides, dtype: x.new_empty(sizes, dtype=dtype, layout=strided)


def with_room(action: Callable[..., _Result], *arguments: Any) -> _Result:
    """The driver and the BLAS load their code into memory outside PyTorch's cache, which may hold all that is free."""
    try:
        return action(*arguments)
    except MemoryError:
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            torch.cuda.empty_cache()
    try:
        return action(*arguments)
    except MemoryError as error:
        raise torch.OutOfMemoryError(f"out of memory in a recurrent layer: {error}") from None


def _problem_of(settings: Settings) -> _core.Problem:
    problem = _core.Problem()
    problem.cell, problem.direction = _core.CellKind[settings.cell], _core.Direction[settings.direction]
    problem.input, problem.hidden, problem.projection = settings.input, settings.hidden, settings.projection
    problem.layers, problem.bias, problem.dropout = settings.layers, settings.bias, settings.dropout
    problem.cell_clip = math.inf if settings.cell_clip is None else settings.cell_clip
    problem.resets = settings.resets
    problem.tf32, problem.threads, problem.backend = settings.tf32, settings.threads, settings.backend
    return problem


_planned = functools.lru_cache(maxsize=1024)(Planned)


def plan(call: Call, x: Tensor, lengths: Tensor | None, training: bool) -> tuple[Planned, _core.Batch]:
    """`lengths` on a GPU are dense int64, and must outlive the batch. An x of two axes is packed, or a cell's."""
    settings, batch, _ = call
    if batch is not None:
        return _planned(settings, x.dtype, x.device, "packed", batch.steps, batch.size, batch.rows, training), batch
    shape = x.shape
    if len(shape) == 2:
        kind, steps, size = "cell", 1, shape[0]
    else:
        kind, steps, size = "dense" if lengths is None else "padded", shape[0], shape[1]
    planned = _planned(settings, x.dtype, x.device, kind, steps, size, steps * size, training)
    if lengths is None or lengths.is_meta:
        return planned, planned.dense
    if lengths.is_cpu:
        return planned, _core.Batch.padded(steps, lengths.tolist())
    return planned, _core.Batch.padded_on_device(steps, size, lengths.data_ptr())


def is_dense(tensor: Tensor) -> bool:
    """Whether its memory holds its values, in order."""
    return tensor.layout is strided and tensor.is_contiguous() and not tensor.is_neg() and not tensor._is_zerotensor()


def addresses(tensors: Sequence[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _locate(tensors: Operands) -> tuple[Operands, list[int]]:
    """The tensors, or copies of those that the engine cannot read in place, and their addresses."""
    at = [
        0 if t is None else (t.layout is strided and t.is_contiguous() and not t.is_neg() and t.data_ptr()) or _COPY
        for t in tensors
    ]
    if math.gcd(*at) % _WIDEST_ELEMENT == 0:
        return tensors, at
    kept = list(tensors)
    for index, address in enumerate(at):
        if address % _WIDEST_ELEMENT and (address == _COPY or address % kept[index].itemsize):
            kept[index] = _copy(kept[index])
            at[index] = kept[index].data_ptr()
    return kept, at


def _locate_weights(dense: Guard, weights: Operands) -> tuple[Operands, list[int]]:
    """As `_locate`, and quicker for weights like some that it has read in place."""
    if dense.accepts(*weights):
        at = [*map(Tensor.data_ptr, weights)]
        if all(at) and math.gcd(*at) % _WIDEST_ELEMENT == 0:
            return weights, at
    kept, at = _locate(weights)
    if kept is weights:
        dense.learn(weights)
    return kept, at


def _copy(tensor: Tensor) -> Tensor:
    if tensor.layout is not strided:
        return tensor.to_dense().contiguous()
    # The engine would read a state or a gradient at address zero as zeros.
    if not tensor.data_ptr() and tensor.numel() > 0 and not tensor._is_zerotensor():
        raise TypeError(f"a {type(tensor).__name__} has no memory of its own; give Recurra's layers plain tensors")
    return tensor.clone(memory_format=torch.contiguous_format)


def _with_dense_lengths(operands: Operands) -> Operands:
    lengths = operands[3]
    if lengths is None or lengths.is_meta or is_dense(lengths):
        return operands
    return *operands[:3], _copy(lengths), *operands[4:]


def forward(call: Call, operands: Operands, training: bool, reserve: Tensor | None = None) -> tuple[Any, ...]:
    """Return the four outputs and the reserve, which is None unless `training`. One that is given must be enough."""
    operands = _with_dense_lengths(operands)
    return run_forward(*plan(call, operands[0], operands[3], training), operands, call.cell_states, reserve)


def run_forward(
    planned: Planned, batch: _core.Batch, operands: Operands, cell_states: bool, reserve: Tensor | None
) -> tuple[Any, ...]:
    planned, stream = planned.on_current_stream()
    empty = planned.allocator(operands[0])
    y = empty(*planned.y)
    hn = empty(*planned.hn)
    cn = None if planned.cn is None else empty(*planned.cn)
    cells = empty(*planned.cells) if cell_states else None
    if planned.training and reserve is None:
        reserve = empty((planned.reserve_bytes,), (1,), torch.uint8)
    _events.forward(planned)
    if planned.plan is not None:
        workspace = empty((planned.forward_elements,), (1,), planned.dtype) if planned.forward_elements else None
        _kept, at = _locate(operands[:FIRST_WEIGHT])
        _weights, weights_at = _locate_weights(planned.dense_weights, operands[FIRST_WEIGHT:])
        with_room(
            _events.named("recurra::rnn", planned.plan.forward),
            batch,
            stream,
            0 if workspace is None else workspace.data_ptr(),
            weights_at,
            (at[0], at[1], at[2], at[4], at[5]),
            y.data_ptr(),
            hn.data_ptr(),
            0 if cn is None else cn.data_ptr(),
            0 if cells is None else cells.data_ptr(),
            0 if reserve is None else reserve.data_ptr(),
        )
    return y, hn, cn, cells, reserve


def backward(
    call: Call, needs: Sequence[bool], y: Tensor | None, reserve: Tensor | None, gradients: Tensors, operands: Operands
) -> Tensors:
    """Return a gradient for each operand that `needs` one. Without a reserve, forward runs again first."""
    operands = _with_dense_lengths(operands)
    if reserve is None:
        y, *_, reserve = forward(call, operands, True)
    return run_backward(*plan(call, operands[0], operands[3], True), needs, y, reserve, gradients, operands)


def run_backward(
    planned: Planned,
    batch: _core.Batch,
    needs: Sequence[bool],
    y: Tensor | None,
    reserve: Tensor | None,
    gradients: Tensors,
    operands: Operands,
) -> Tensors:
    planned, stream = planned.on_current_stream()
    empty = planned.allocator(operands[0])
    results = [empty(*layout) if need else None for layout, need in zip(planned.gradients, needs, strict=True)]
    _events.backward(planned, needs)
    if planned.plan is not None:
        workspace = empty((planned.backward_elements,), (1,), planned.dtype)
        _kept, at = _locate((y, reserve, *gradients, *operands[:FIRST_WEIGHT]))
        _weights, weights_at = _locate_weights(planned.dense_weights, operands[FIRST_WEIGHT:])
        given_at, at, results_at = at[:6], at[6:], addresses(results)
        with_room(
            _events.named("recurra::rnn_backward", planned.plan.backward),
            batch,
            stream,
            workspace.data_ptr(),
            weights_at,
            (at[0], at[1], at[2], at[4], at[5]),
            given_at[0],
            given_at[1],
            given_at[2],
            given_at[3],
            given_at[4],
            given_at[5],
            results_at[0],
            results_at[1],
            results_at[2],
            results_at[FIRST_WEIGHT:],
        )
    return tuple(results)
