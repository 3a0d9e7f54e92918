"""A stack's matrices in fewer bits."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra import _core
from recurra.model._layers import ELEMENTS, SCALE, ZERO_POINT, Layers

_NARROW = ("int8", "float16", "bfloat16")


def quantized(layers: Layers, precision: str) -> Layers:
    if not isinstance(precision, str) or precision not in _NARROW:
        raise ValueError(f"the precision is {precision!r}; choose from {', '.join(map(repr, _NARROW))}")
    if layers.precision == precision:
        return layers
    if layers.precision != "float32":
        raise ValueError(f"this model is already in {layers.precision}; quantize the float32 one to {precision}")
    wanted = _core.Precision[precision]
    first = _core.first_input_precision(wanted, layers.input, layers.hidden)
    weights = dict(layers.weights)
    for name in layers.names("weight_ih", "weight_hh", "weight_hr"):
        chosen = first if name in ("weight_ih_l0", "weight_ih_l0_reverse") else wanted
        try:
            elements, scales, zero_points = _core.quantize(weights[name], chosen)
        except ValueError as error:
            raise ValueError(f"in {name}, {error}") from None
        weights[name] = _array(elements, ELEMENTS[chosen.name]).reshape(weights[name].shape)
        if chosen is _core.Precision.int8:
            weights[name + SCALE], weights[name + ZERO_POINT] = _array(scales, np.float32), _array(zero_points, np.int8)
    return dataclasses.replace(layers, weights=weights)


def _array(contents: bytes, element: type) -> NDArray[Any]:
    return np.frombuffer(contents, element).copy()
