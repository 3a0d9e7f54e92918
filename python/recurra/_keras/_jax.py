"""Keras on JAX."""

from collections.abc import Sequence

import jax

from recurra._keras._backend import Backend, Tensor, Weights
from recurra.jax._obstacles import layer_obstacle, platform_obstacle
from recurra.jax._rnn import run


class Jax(Backend):
    repeats_initial_state = True

    def device_obstacle(self) -> str | None:
        return platform_obstacle(jax.default_backend())

    def obstacle(self, dtype: str) -> str | None:
        return layer_obstacle(dtype)

    def forget_compiled(self) -> None:
        jax.clear_caches()

    def run(self, kind: str, weights: Weights, x: Tensor, states: Sequence[Tensor], lengths: Tensor) -> list[Tensor]:
        operands = {"x": x, **dict(zip("hc", states, strict=False)), **weights}
        results = run(kind, operands if lengths is None else operands | {"lengths": lengths})
        return [results[name] for name in ("y", "hn", "cn")[: 1 + len(states)]]
