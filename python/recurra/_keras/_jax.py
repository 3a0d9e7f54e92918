"""Keras on JAX."""

from collections.abc import Sequence

import jax

from recurra._keras._backend import Backend, Tensor, Weights
from recurra._stock import Variant
from recurra.jax._obstacles import default_platform, layer_obstacle, platform_obstacle
from recurra.jax._rnn import run


class Jax(Backend):
    repeats_initial_state = True

    def device_obstacle(self) -> str | None:
        return platform_obstacle(default_platform())

    def is_on_gpu(self) -> bool:
        return default_platform() == "gpu"

    def obstacle(self, dtype: str) -> str | None:
        return layer_obstacle(dtype)

    def forget_compiled(self) -> None:
        jax.clear_caches()

    def run(
        self, kind: str, weights: Weights, x: Tensor, states: Sequence[Tensor], lengths: Tensor, as_cudnn: bool
    ) -> list[Tensor]:
        return _run(kind, None, weights, x, states, lengths)

    def run_variant(
        self, variant: Variant, weights: Weights, terms: Tensor, states: Sequence[Tensor], lengths: Tensor
    ) -> list[Tensor]:
        return _run(variant.kind, variant, weights, terms, states, lengths)


def _run(
    kind: str, variant: Variant | None, weights: Weights, x: Tensor, states: Sequence[Tensor], lengths: Tensor
) -> list[Tensor]:
    operands = {"x": x, **dict(zip("hc", states, strict=False)), **weights}
    results = run(kind, operands if lengths is None else operands | {"lengths": lengths}, variant=variant)
    return [results[name] for name in ("y", "hn", "cn")[: 1 + len(states)]]
