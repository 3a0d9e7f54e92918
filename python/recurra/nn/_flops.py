"""The floating-point operations of a pass, as PyTorch's `FlopCounterMode` counts them: its matrix products alone."""

import math
from collections.abc import Sequence

from recurra.nn._call import FIRST_WEIGHT, Settings


def forward(settings: Settings, rows: int) -> int:
    return 2 * rows * sum(math.prod(shape) for shape in settings.weight_shapes().values() if len(shape) == 2)


def backward(settings: Settings, rows: int, batch: int, needs: Sequence[bool]) -> int:
    """Each product of forward's has one for its weight's gradient and one for its input's, where those are needed."""
    count, inputs_need, needs_below = 0, needs[0], any(needs[:FIRST_WEIGHT])
    for index, (name, shape) in enumerate(settings.weight_shapes().items()):
        if index and index % (settings.weights_each * settings.directions) == 0:
            inputs_need = needs_below
        needs_below = needs_below or needs[FIRST_WEIGHT + index]
        if len(shape) == 2:
            first_steps = 0 if needs[1] else batch
            passed_back = {"weight_ih": rows * inputs_need, "weight_hh": rows - first_steps, "weight_hr": rows}
            count += 2 * math.prod(shape) * (rows * needs[FIRST_WEIGHT + index] + passed_back[name[:9]])
    return count
