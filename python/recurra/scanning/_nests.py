"""Tensors within tuples."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

# None for a tensor, and otherwise the kind of sequence and its items' outlines.
Outline = tuple[type, tuple["Outline", ...]] | None


def flatten(nest: Any, name: str) -> tuple[list[Tensor], Outline]:
    tensors: list[Tensor] = []
    return tensors, _collect(nest, name, tensors)


# A closure that called itself would keep the tensors until Python's next collection.
def _collect(item: Any, name: str, tensors: list[Tensor]) -> Outline:
    if isinstance(item, Tensor):
        tensors.append(item)
        return None
    if not isinstance(item, (tuple, list)):
        raise TypeError(f"{name} holds a {type(item).__name__}; it must be a tensor, or a tuple of tensors")
    return type(item), tuple([_collect(part, name, tensors) for part in item])


def rebuild(tensors: Iterable[Tensor], outline: Outline) -> Any:
    items = iter(tensors)
    if outline is None:
        return next(items)
    kind, parts = outline
    return getattr(kind, "_make", kind)([rebuild(items, part) for part in parts])


def _fits(nest: Any, outline: Outline) -> bool:
    if outline is None:
        return isinstance(nest, Tensor)
    return isinstance(nest, (tuple, list)) and len(nest) == len(outline[1]) and all(map(_fits, nest, outline[1]))


def split_result(result: Any, state: Outline) -> tuple[Any, Any]:
    """A step's output and its new state."""
    if _fits(result, state) and (tensors := flatten(result, "the cell's result")[0]):
        return tensors[0], result
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and _fits(result[1], state)):
        raise TypeError("the cell must return its new state, or (output, state), with the state in the structure given")
    return result[0], result[1]
