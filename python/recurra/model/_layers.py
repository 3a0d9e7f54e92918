"""A trained stack as plain arrays under PyTorch's names, which every source of a Model is read into."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recurra._cells import GATES

Array = NDArray[np.float32]

NAME = re.compile(r"(?:weight_ih|weight_hh|weight_hr|bias_ih|bias_hh|peepholes)_l(?P<layer>\d{1,9})(?:_reverse)?")


@dataclass(frozen=True)
class Layers:
    """Making one checks its weights, and infers the sizes from them."""

    cell: str
    weights: Mapping[str, Array]
    reverse: bool = False
    cell_clip: float = math.inf
    gate_clip: float = math.inf
    reset_before: bool = False

    def __post_init__(self) -> None:
        if self.reverse and self.directions == 2:
            raise ValueError("the layer is marked as running in reverse, but has weights for both directions")
        # The engine reads weights by address, so every shape is checked here.
        for layer in range(self.count):
            for suffix in self.suffixes(layer):
                for kind, shape in self._shapes(layer).items():
                    found = matrix(self.weights, kind + suffix, len(shape)).shape
                    if found != shape:
                        raise ValueError(f"{kind + suffix} has shape {found}; the other weights call for {shape}")

    @property
    def input(self) -> int:
        return int(matrix(self.weights, "weight_ih_l0").shape[1])

    @property
    def hidden(self) -> int:
        return hidden_size(self.weights)

    @property
    def projection(self) -> int:
        return len(matrix(self.weights, "weight_hr_l0")) if self.has("weight_hr") else 0

    @property
    def count(self) -> int:
        return 1 + max((int(match["layer"]) for name in self.weights if (match := NAME.fullmatch(name))), default=0)

    @property
    def directions(self) -> int:
        return 2 if any(name.endswith("_reverse") for name in self.weights) else 1

    @property
    def direction(self) -> str:
        return "both" if self.directions == 2 else "reverse" if self.reverse else "forward"

    def has(self, kind: str) -> bool:
        return any(name.startswith(kind) for name in self.weights)

    def suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self.directions]

    def in_order(self, *kinds: str) -> list[Array]:
        """The weights of these kinds that it has: by layer, then direction, then kind."""
        names = (kind + suffix for layer in range(self.count) for suffix in self.suffixes(layer) for kind in kinds)
        return [self.weights[name] for name in names if name in self.weights]

    def _shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        hidden, projection = self.hidden, self.projection
        rows, state = GATES[self.cell] * hidden, projection or hidden
        shapes: dict[str, tuple[int, ...]] = {
            "weight_hh": (rows, state),
            "weight_ih": (rows, self.directions * state if layer else self.input),
        }
        if self.has("bias"):
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.has("weight_hr"):
            shapes["weight_hr"] = (projection, hidden)
        if self.has("peepholes"):
            shapes["peepholes"] = (3, hidden)
        return shapes


def matrix(weights: Mapping[str, Array], name: str, dimensions: int = 2) -> Array:
    if name not in weights:
        raise ValueError(f"{name} is missing; there are only {', '.join(sorted(weights))}")
    if weights[name].ndim != dimensions:
        raise ValueError(f"{name} has shape {weights[name].shape}; it must be {dimensions}-D")
    return weights[name]


def hidden_size(weights: Mapping[str, Array]) -> int:
    return int(matrix(weights, "weight_hr_l0" if "weight_hr_l0" in weights else "weight_hh_l0").shape[1])


def as_weights(name: str, values: NDArray[np.generic]) -> Array:
    """A copy in float32, which must lose nothing."""
    if values.dtype.name not in ("float32", "float16", "bfloat16"):
        raise wrong_type(name, values.dtype.name)
    return np.array(values, np.float32, order="C")


def wrong_type(name: str, type_name: str) -> ValueError:
    return ValueError(f"{name} holds {type_name}; a Model takes weights in float32, float16 or bfloat16")
