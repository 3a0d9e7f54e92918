"""A trained stack as plain arrays under PyTorch's names, which every source of a Model is read into."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra._cells import GATES

Array = NDArray[np.float32]

NAME = re.compile(r"(?:weight_ih|weight_hh|weight_hr|bias_ih|bias_hh|peepholes)_l(?P<layer>\d{1,9})(?:_reverse)?")

# ONNX's, in the engine's order.
ACTIVATIONS = (
    "Sigmoid",
    "Tanh",
    "Relu",
    "Affine",
    "LeakyRelu",
    "ThresholdedRelu",
    "ScaledTanh",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
)
Activation = tuple[str, float, float]  # a name, alpha and beta

# A matrix's elements, by precision. NumPy has no bfloat16, so those are kept as their bits.
ELEMENTS = {"float32": np.float32, "float16": np.float16, "bfloat16": np.uint16, "int8": np.int8}
# An int8 matrix has a tensor of each, named after it, with a number for each row.
SCALE, ZERO_POINT = "_scale", "_zero_point"


@dataclass(frozen=True)
class Layers:
    """Making one checks its weights, and infers the sizes from them."""

    cell: str
    weights: Mapping[str, NDArray[Any]]
    reverse: bool = False
    cell_clip: float = math.inf
    gate_clip: float = math.inf
    reset_before: bool = False
    batch_first: bool = False  # of the source; it changes no result
    activations: tuple[Activation, ...] = ()  # for each direction in turn, unless they are the usual ones
    coupled: bool = False  # an LSTM's forget gate is one less its input gate

    def __post_init__(self) -> None:
        if self.reverse and self.directions == 2:
            raise ValueError("the layer is marked as running in reverse, but has weights for both directions")
        # The engine reads weights by address, so every shape is checked here.
        for layer in range(self.count):
            for suffix in self.suffixes(layer):
                for kind, shape in self._shapes(layer).items():
                    name = kind + suffix
                    is_matrix = kind.startswith("weight")
                    element = ELEMENTS[self.precision_of(f"{kind}_l{layer}")] if is_matrix else np.float32
                    self._check(name, shape, element)
                    if element is np.int8:
                        self._check(name + SCALE, shape[:1], np.float32)
                        self._check(name + ZERO_POINT, shape[:1], np.int8)

    def _check(self, name: str, shape: tuple[int, ...], element: type) -> None:
        found = matrix(self.weights, name, len(shape))
        if found.shape != shape:
            raise ValueError(f"{name} has shape {found.shape}; the other weights call for {shape}")
        if found.dtype != element:
            raise ValueError(f"{name} holds {found.dtype}; the other weights call for {np.dtype(element)}")

    def precision_of(self, name: str) -> str:
        return {np.dtype(element): key for key, element in ELEMENTS.items()}[matrix(self.weights, name).dtype]

    @property
    def precision(self) -> str:
        return self.precision_of("weight_hh_l0")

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
        return 2 if any("_reverse" in name for name in self.weights) else 1

    @property
    def direction(self) -> str:
        return "both" if self.directions == 2 else "reverse" if self.reverse else "forward"

    def has(self, kind: str) -> bool:
        return any(name.startswith(kind) for name in self.weights)

    def suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self.directions]

    def names(self, *kinds: str) -> list[str]:
        """The weights of these kinds that it has: by layer, then direction, then kind."""
        names = (kind + suffix for layer in range(self.count) for suffix in self.suffixes(layer) for kind in kinds)
        return [name for name in names if name in self.weights]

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


def matrix(weights: Mapping[str, NDArray[Any]], name: str, dimensions: int = 2) -> NDArray[Any]:
    if name not in weights:
        raise ValueError(f"{name} is missing; there are only {', '.join(sorted(weights))}")
    if weights[name].ndim != dimensions:
        raise ValueError(f"{name} has shape {weights[name].shape}; it must be {dimensions}-D")
    return weights[name]


def hidden_size(weights: Mapping[str, Array]) -> int:
    return int(matrix(weights, "weight_hr_l0" if "weight_hr_l0" in weights else "weight_hh_l0").shape[1])


def as_weights(name: str, values: Any) -> Array:
    """A copy of an array or a tensor in float32, which must lose nothing."""
    type_name = str(values.dtype).removeprefix("torch.")
    if type_name not in ("float32", "float16", "bfloat16"):
        raise wrong_type(name, type_name)
    return np.array(values.float().numpy(force=True) if hasattr(values, "numpy") else values, np.float32, order="C")


def wrong_type(name: str, type_name: str) -> ValueError:
    return ValueError(f"{name} holds {type_name}; a Model takes weights in float32, float16 or bfloat16")
