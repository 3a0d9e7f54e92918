"""The operations of a step that depend on parameters alone. A call replays them once, under autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Slot(NamedTuple):
    """Stands for a tensor: first those that the cell can reach, and then the results of the entries."""

    number: int


class Entry(NamedTuple):
    function: Callable[..., Any]
    arguments: Any
    keywords: dict[str, Any]
    records_gradients: bool


def mapped(nest: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """An operation's arguments, with those of one kind replaced."""
    if isinstance(nest, kind):
        return function(nest)
    if type(nest) in (tuple, list):
        return type(nest)([mapped(item, kind, function) for item in nest])
    if type(nest) is dict:
        return {key: mapped(item, kind, function) for key, item in nest.items()}
    return nest


def tensors_in(nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(tuple(nest) if isinstance(nest, tuple) else nest, Tensor, found.append)
    return found


def replay(entries: Sequence[Entry], reached: Sequence[Tensor]) -> list[Tensor]:
    slots, recording = list(reached), torch.is_grad_enabled()

    def tensor_in(slot: Slot) -> Tensor:
        return slots[slot.number]

    for function, *given, records_gradients in entries:
        arguments, keywords = mapped(given, Slot, tensor_in)
        with torch.set_grad_enabled(recording and bool(records_gradients)):
            slots += tensors_in(function(*arguments, **keywords))
    return slots
