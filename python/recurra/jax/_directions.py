"""Between the arrays of a call of both directions, and those of each."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp

from recurra.jax._call import Array, Arrays, Call, batch_axis

_SHARED = ("x", "lengths", "resets")


def _axis(name: str) -> int:
    return 0 if batch_axis(name) is None else -1


def joined(first: Arrays, second: Arrays) -> Arrays:
    def join(name: str, parts: list[Array]) -> Array:
        return parts[0] if name in _SHARED else sum(parts) if name == "dx" else jnp.concatenate(parts, _axis(name))

    return {name: join(name, [each, second[name]]) for name, each in first.items()}


def halves(arrays: Arrays) -> Sequence[Arrays]:
    parts = {name: [each] * 2 if name in _SHARED else jnp.split(each, 2, _axis(name)) for name, each in arrays.items()}
    return [{name: pair[index] for name, pair in parts.items()} for index in (0, 1)]


def in_turn(compute: Callable[[Call, Arrays], Arrays], call: Call, operands: Arrays) -> Arrays:
    calls = (call._replace(both=False, reverse=reverse) for reverse in (False, True))
    return joined(*map(compute, calls, halves(operands)))
