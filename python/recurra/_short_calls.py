"""The calls that are too short to take from Flax or Keras.

Both hold their weights transposed, so each call copies them, and the engine then packs the copy.
"""

import math
from collections.abc import Sequence
from typing import Any

# About where the engine draws level with the framework's loop, by `recurra bench --framework flax --shape ...`.
_MOST_CHEAP_WEIGHTS = 2**13  # of one gate
_FEWEST_STEPS = 16
_FEWEST_ROWS = 64
_FEWEST_STEPS_ON_A_GPU = 4
_SHORT = "so few steps would not repay rearranging the weights"


def length_obstacle(shape: Sequence[Any], hidden: int, on_gpu: bool) -> str | None:
    """Of an input of this shape, with time first. A size may be a tracer's symbol."""
    if shape[0] == 0:
        return "its input has no steps"
    if on_gpu and isinstance(shape[0], int):
        return _SHORT if shape[0] < _FEWEST_STEPS_ON_A_GPU else None
    if not all(isinstance(size, int) for size in shape) or hidden * (shape[-1] + hidden) <= _MOST_CHEAP_WEIGHTS:
        return None
    if shape[0] < _FEWEST_STEPS or math.prod(shape[:-1]) < _FEWEST_ROWS:
        return _SHORT
    return None
