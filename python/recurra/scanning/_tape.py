"""The operations of a step that depend on parameters alone. A call replays them once, under autograd."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_AS_IT_IS = contextlib.nullcontext()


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

    for function, arguments, keywords, records_gradients in entries:
        given = [slots[each.number] if type(each) is Slot else mapped(each, Slot, tensor_in) for each in arguments]
        with torch.no_grad() if recording and not records_gradients else _AS_IT_IS:
            results = function(*given, **(keywords and mapped(keywords, Slot, tensor_in)))
        slots += [results] if isinstance(results, Tensor) else tensors_in(results)
    return slots
