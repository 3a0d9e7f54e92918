"""A framework's bidirectional layer calls its two directions in turn. The first can run the second beside itself."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class Pair:
    second: Any  # the framework's layer for the reverse direction
    state: Any  # that it will start from; None for zeros
    turns: int = 0  # that have been taken
    given: Any = None  # what the first took the second's operands to be
    results: Any = None  # of the second, if they have been computed


_offered = contextvars.ContextVar[Pair | None]("pair", default=None)


@contextlib.contextmanager
def offering(pair: Pair | None) -> Iterator[None]:
    token = _offered.set(pair)
    try:
        yield
    finally:
        _offered.reset(token)


def take_turn() -> Pair | None:
    """Every recurrent call asks, whether or not it runs on the engine."""
    pair = _offered.get()
    if pair is None or pair.turns == 2:
        return None
    pair.turns += 1
    return pair
