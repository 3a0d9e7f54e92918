"""The activations that an ONNX node names."""

from collections.abc import Iterator, Mapping
from typing import Any

from recurra.model._layers import ACTIVATIONS, Activation

# The first of each is the node's default.
_CELLS: dict[str, dict[tuple[str, ...], str]] = {
    "LSTM": {("Sigmoid", "Tanh", "Tanh"): "lstm"},
    "GRU": {("Sigmoid", "Tanh"): "gru"},
    "RNN": {("Tanh",): "tanh", ("Relu",): "relu"},
}
# Of alpha and beta, for those that take them. They are the defaults of ONNX's operators of the same names.
_PARAMETERS: dict[str, tuple[float | None, ...]] = {
    "Affine": (1.0, 0.0),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "ScaledTanh": (None, None),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1.0,),
}


def cell_of(kind: str, attributes: Mapping[str, Any], directions: int) -> tuple[str, tuple[Activation, ...]]:
    """The cell, and its activations unless they are that cell's usual ones."""
    usual, cell = next(iter(_CELLS[kind].items()))
    given = [name.decode() for name in attributes.get("activations", [])] or list(usual * directions)
    if kind == "RNN" and len(given) == 2:  # as its default has, even for one direction
        given = given[:directions]
    known = {name.lower(): name for name in ACTIVATIONS}
    if unknown := [name for name in given if name.lower() not in known]:
        raise ValueError(f"there is an activation {unknown[0]!r}; ONNX has {', '.join(ACTIVATIONS)}")
    if len(given) != len(usual) * directions:
        raise ValueError(f"the activations are {', '.join(given)}; it takes {len(usual)} for each direction")
    names = tuple(known[name.lower()] for name in given)
    for each, plain in _CELLS[kind].items():
        if names == each * directions:
            return plain, ()
    lists = {key: iter(attributes.get(key, [])) for key in ("activation_alpha", "activation_beta")}
    return cell, tuple(_with_parameters(name, lists) for name in names)


def _with_parameters(name: str, lists: Mapping[str, Iterator[float]]) -> Activation:
    """Only an activation that has a parameter takes one from its list."""
    values = [0.0, 0.0]
    for index, (key, default) in enumerate(zip(lists, _PARAMETERS.get(name, ()), strict=False)):
        if (value := next(lists[key], default)) is None:
            raise ValueError(f"{key} has no value for {name}, and ONNX has no default")
        values[index] = float(value)
    return name, values[0], values[1]
