"""The least time that a row could take on this processor."""

import torch

from recurra import _core
from recurra._cells import GATES
from recurra.bench._suite import Row

_BFLOAT16_GAINS = {"bf16": 2, "amx": 16}  # the most that these instructions add to the peak


def weight_count(row: Row) -> int:
    """The elements of all the weight matrices, each of which takes part in one multiply-add a step."""
    state = row.proj or row.hidden
    inputs = row.input + (row.layers - 1) * row.directions * state
    products = GATES[row.cell] * row.hidden * (inputs + row.layers * state)
    return row.directions * (products + row.layers * row.proj * row.hidden)


def operations(row: Row, training: bool) -> int:
    """Backward has two products for each of forward's. Gates and padding do not count."""
    return 2 * weight_count(row) * row.total_steps() * (3 if training else 1)


def floor_ms(row: Row, training: bool, threads: int) -> float:
    """The products at the measured peak; for a single step, one read of the weights if that takes longer."""
    itemsize = getattr(torch, row.dtype).itemsize
    seconds = operations(row, training) / _core.peak_flops(threads) * (2 if itemsize == 8 else 1)
    if row.dtype == "bfloat16":
        seconds /= max(_BFLOAT16_GAINS.get(name, 1) for name in ("none", *_core.extensions("auto")))
    if row.steps == 1:
        seconds = max(seconds, _core.read_seconds(weight_count(row) * itemsize, threads))
    return 1e3 * seconds
