"""Each cell's gates, its name, and its form in ONNX. This needs no PyTorch, so that a Model can use it."""

from typing import Any

from recurra._stock import COUNTS

GATES = {name: counts.gates for name, counts in COUNTS.items()}

ONNX_NODES = {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN", "relu": "RNN"}
# A node's gates (input, output, forget, cell; update, reset, hidden), by their places in PyTorch's order.
ONNX_GATE_ORDERS = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN": [0]}
_ONNX_DIRECTIONS = {"forward": "forward", "reverse": "reverse", "both": "bidirectional"}


def title_of(
    cell: str,
    inputs: int,
    hidden: int,
    projection: int = 0,
    layers: int = 1,
    direction: str = "forward",
    step: bool = False,
) -> str:
    """As a layer would be built, or a cell of one `step`."""
    options = {
        f"num_layers={layers}": layers > 1,
        "nonlinearity='relu'": cell == "relu",
        "bidirectional=True": direction == "both",
        "reverse=True": direction == "reverse",
        f"proj_size={projection}": projection > 0,
    }
    arguments = str(inputs), str(hidden), *(option for option, used in options.items() if used)
    return f"{ONNX_NODES[cell]}{'Cell' * step}({', '.join(arguments)})"


def onnx_attributes(cell: str, hidden: int, direction: str) -> dict[str, Any]:
    """Those of a node that computes what PyTorch's layer does."""
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": _ONNX_DIRECTIONS[direction]}
    if cell == "gru":
        attributes["linear_before_reset"] = 1
    if cell == "relu":
        attributes["activations"] = ["Relu"] * (2 if direction == "both" else 1)
    return attributes
