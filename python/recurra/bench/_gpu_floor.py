"""The least time that a row could take on this GPU. Its rates are measured, once a run."""

import functools
from collections.abc import Callable

import torch

from recurra import _core
from recurra._cells import GATES
from recurra._machine import uses_tf32, vendor_of
from recurra.bench._cpu_floor import operations, weight_count
from recurra.bench._suite import Row
from recurra.bench._timing import median_ms

_LARGEST_CLUSTER = 16
_REGISTER_BYTES = 2**18  # of a multiprocessor
_ACTIVATIONS_IN_TURN = {"lstm": 2, "gru": 2, "tanh": 1, "relu": 0}  # backward has none on its chain
_ACTIVATION_CYCLES = 20  # about the latency of one special function


def floor_ms(row: Row, training: bool, device: torch.device) -> float:
    """The largest of: the products at the tensor cores' rate, the tensors at the memory's, and the chain of steps."""
    dtype: torch.dtype = getattr(torch, row.dtype)
    # TF32 mode may feed the tensor cores 16-bit operands, so theirs is the rate that bounds it.
    rate = _operations_per_ms(torch.float16 if dtype == torch.float32 and uses_tf32(device) else dtype, device)
    return max(
        operations(row, training) / rate,
        _elements(row, training) * dtype.itemsize / _bytes_per_ms(device),
        _chain_ms(row, training, rate, device),
    )


def _chain_ms(row: Row, training: bool, rate: float, device: torch.device) -> float:
    """A step's exchange, product and gates follow one another. One-way layers may overlap, a step apart."""
    steps = row.steps + row.layers - 1 if row.directions == 1 else row.steps * row.layers
    product = 2 * _recurrent_weights(row) * row.total_steps() / row.steps / rate
    a_pass = steps * product + (steps - 1) * _exchange_ms(_narrowest_strategy(row, device), device)
    kilohertz: int = torch.cuda.get_device_properties(device).clock_rate
    return a_pass * (2 if training else 1) + steps * _ACTIVATIONS_IN_TURN[row.cell] * _ACTIVATION_CYCLES / kilohertz


def _recurrent_weights(row: Row) -> int:
    return row.hidden * (GATES[row.cell] * (row.proj or row.hidden) + row.proj)


def _elements(row: Row, training: bool) -> int:
    """The weights, the input and the output; in training all of them again, and their gradients."""
    width = row.input + row.directions * (row.proj or row.hidden)
    return (weight_count(row) + row.total_steps() * width) * (3 if training else 1)


def _narrowest_strategy(row: Row, device: torch.device) -> str:
    """The one with the quickest exchange whose multiprocessors could hold a direction's weights in 16 bits."""
    properties = torch.cuda.get_device_properties(device)
    size = 2 * _recurrent_weights(row)
    multiprocessors = size / (_REGISTER_BYTES + properties.shared_memory_per_multiprocessor)
    if multiprocessors <= 1:
        return "block"
    has_clusters = properties.major >= 9 and vendor_of(device) == "NVIDIA"
    return "cluster" if multiprocessors <= _LARGEST_CLUSTER and has_clusters else "grid"


def _marginal_ms(call: Callable[[], object], device: torch.device) -> float:
    """What one more call adds to a queue of them."""

    def queue(count: int) -> Callable[[], object]:
        return lambda: [call() for _ in range(count)]

    call()
    return (median_ms(queue(6), device, 0) - median_ms(queue(2), device, 0)) / 4


@functools.cache
def _operations_per_ms(dtype: torch.dtype, device: torch.device) -> float:
    size = 4096
    # Zeros draw the least power, and so leave the clock at its highest.
    factor, result = torch.zeros(2, size, size, dtype=dtype, device=device)
    return 2 * size**3 / _marginal_ms(lambda: torch.mm(factor, factor.T, out=result), device)


@functools.cache
def _bytes_per_ms(device: torch.device) -> float:
    source, target = torch.empty(2, 2**26, device=device).unbind()
    return 2.0 * source.numel() * source.element_size() / _marginal_ms(lambda: target.copy_(source), device)


@functools.cache
def _exchange_ms(strategy: str, device: torch.device) -> float:
    steps = 5000
    memory = torch.empty(_core.EXCHANGE_BYTES, dtype=torch.uint8, device=device)
    index, stream = memory.get_device(), torch.cuda.current_stream(device).cuda_stream
    return _marginal_ms(lambda: _core.bare_exchange(index, strategy, steps, memory.data_ptr(), stream), device) / steps
