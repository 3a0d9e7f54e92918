"""Checking that all the shapes which a file states for a recurrent node's inputs and outputs agree."""

from collections.abc import Mapping

from recurra.model._onnx_graph import Shape
from recurra.model._warn import warn


def check_shapes(stated: Mapping[str, Shape], directions: int, gates: int, layout: int) -> None:
    """`stated` is by ONNX's name for each input and output. It has W and R, which have three axes."""
    if fault := _contradiction(stated, directions, gates, batch_first=layout == 1):
        if _contradiction(stated, directions, gates, batch_first=layout == 0):
            raise ValueError(fault)
        # The weights are sound, and each call names its own layout.
        warn(f"the node's layout is {layout}, but its shapes are those of the other layout: {fault}")


def _contradiction(stated: Mapping[str, Shape], directions: int, gates: int, batch_first: bool) -> str | None:
    hidden, inputs = stated["R"][2] or 0, stated["W"][2]
    state = ("batch", directions, hidden) if batch_first else (directions, "batch", hidden)
    # Tools that resize a graph's inputs often leave its outputs' steps and batch as they were, and runtimes allow it.
    last = (None, directions, hidden) if batch_first else (directions, None, hidden)
    needed: dict[str, tuple[int | str | None, ...]] = {
        "R": (directions, gates * hidden, hidden),
        "W": (directions, gates * hidden, inputs),
        "B": (directions, 2 * gates * hidden),
        "P": (directions, 3 * hidden),
        "X": ("batch", None, inputs) if batch_first else (None, "batch", inputs),
        "sequence_lens": ("batch",),
        "initial_h": state,
        "initial_c": state,
        "Y": (None, None, directions, hidden) if batch_first else (None, directions, None, hidden),
        "Y_h": last,
        "Y_c": last,
    }
    batch = None
    for role in (role for role in needed if role in stated):
        shape = stated[role]
        if "batch" in needed[role] and len(shape) == len(needed[role]) and batch is None:
            batch = shape[needed[role].index("batch")]
        wanted = tuple(batch if size == "batch" else size for size in needed[role])
        if len(shape) != len(wanted) or any(len({*pair} - {None}) > 1 for pair in zip(shape, wanted, strict=True)):
            return f"{role} has shape {shape}, but the rest of it calls for {wanted}".replace("None", "any")
    return None
