"""The error rule: within twice PyTorch's own error against float64, or under the type's floor."""

import math
from collections import defaultdict

import torch

from recurra._machine import uses_tf32

Tensors = dict[str, torch.Tensor]
Errors = dict[str, float]

# The error of a handful of values is mostly luck, so smaller tensors are judged together.
_TINY = 256
_FLOORS = {torch.float64: 1e-12, torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def error_floor(dtype: torch.dtype, device: torch.device, for_cell: bool = False) -> float:
    """The error that passes however well PyTorch does."""
    # TF32 has float16's mantissa.
    return _FLOORS[torch.float16 if dtype == torch.float32 and uses_tf32(device, for_cell) else dtype]


def relative_errors(results: Tensors, reference: Tensors) -> Errors:
    """‖result - reference‖ / ‖reference‖ for each result; infinite where that is no number."""
    squares: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for name, result in results.items():
        exact = reference[name]
        group = name
        if exact.numel() < _TINY:
            group = "small gradients" if name.endswith(".grad") else "small outputs"
        difference = (exact - result).square_().sum() if result.shape == exact.shape else math.inf
        squares[group][0] += float(difference)
        squares[group][1] += float(exact.square().sum())
    return {group: _root_of_ratio(*pair) for group, pair in squares.items()}


def _root_of_ratio(difference: float, size: float) -> float:
    if difference == 0:
        return 0.0
    return math.sqrt(difference / size) if size > 0 and math.isfinite(difference) else math.inf


def breach(errors: Errors, incumbent: Errors, floor: float) -> str | None:
    """What breaks the rule, in words, if anything does."""
    faults = []
    for name, error in errors.items():
        limit = max(floor, 2 * incumbent[name]) if math.isfinite(incumbent[name]) else floor
        if error > limit:
            faults.append((error / limit, f"{name} has error {error:.1e}, above {limit:.1e}"))
    if not faults:
        return None
    others = f" ({len(faults)} of {len(errors)} tensors fail)" if len(faults) > 1 else ""
    return max(faults)[1] + others
