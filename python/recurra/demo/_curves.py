"""Curves drawn in Braille characters, which have 2 x 4 dots each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from rich.text import Text

_WIDTH, _HEIGHT = 33, 10  # of one panel, in characters: two fit in 80 columns
_BLANK = 0x2800
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


@dataclass(frozen=True)
class Curve:
    """A value for each step."""

    name: str
    colour: str
    values: Sequence[float]


def side_by_side(curves: Sequence[Curve]) -> Text:
    """A panel for each curve, all on one scale. Laid over each other, equal curves would hide."""
    points = [_averaged(curve.values) for curve in curves]
    finite = [value for values in points for value in values if math.isfinite(value)]
    low, high = min(finite, default=0.0), max(finite, default=0.0)
    high = max(high, low + 0.01)
    panels = [_panel(values, low, high) for values in points]

    picture = Text(" " * 6)
    for curve in curves:
        picture.append(f"  {curve.name:^{_WIDTH}}", f"bold {curve.colour}")
    for line in range(_HEIGHT):
        ticked = line % 3 == 0
        level = high - (high - low) * line / (_HEIGHT - 1)
        picture.append(f"\n{level:6.2f}" if ticked else "\n" + " " * 6, "dim")
        for curve, panel in zip(curves, panels, strict=True):
            picture.append(" ┤" if ticked else " │", "dim")
            picture.append(panel[line], curve.colour)
    picture.append("\n" + " " * 6 + f" └{'─' * _WIDTH}" * len(curves) + "\n" + " " * 6, "dim")
    for curve in curves:
        picture.append(f"  1{f'step {len(curve.values)}':>{_WIDTH - 1}}", "dim")
    return picture


def _averaged(values: Sequence[float]) -> list[float]:
    """One value for each column of dots."""
    stretched = np.repeat(values, 2 * _WIDTH)
    return [float(mean) for mean in stretched.reshape(2 * _WIDTH, -1).mean(axis=1)]


def _panel(values: list[float], low: float, high: float) -> list[str]:
    cells = [[0] * _WIDTH for _ in range(_HEIGHT)]
    for x, ends in enumerate(pairwise([values[0], *values])):
        if all(map(math.isfinite, ends)):
            top, bottom = sorted(round((high - end) / (high - low) * (4 * _HEIGHT - 1)) for end in ends)
            for y in range(top, bottom + 1):
                cells[y // 4][x // 2] |= _DOTS[y % 4][x % 2]
    return ["".join(chr(_BLANK + dots) if dots else " " for dots in line) for line in cells]
