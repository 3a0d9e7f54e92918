"""Keras on JAX."""

from collections.abc import Sequence

import jax

from recurra._keras._backend import Backend, Direction, Tensor, Weights
from recurra._stock import Variant
from recurra.jax import _rnn
from recurra.jax._obstacles import default_platform, layer_obstacle, platform_obstacle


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

    def joins_directions(self) -> bool:
        return _rnn.joins_directions()

    def run(
        self, kind: str, directions: Sequence[Direction], x: Tensor, lengths: Tensor, as_cudnn: bool
    ) -> list[list[Tensor]]:
        operands = [_operands(weights, x, states, lengths) for weights, states in directions]
        results = _rnn.run_both(kind, *operands) if len(operands) == 2 else [_rnn.run(kind, operands[0])]
        return [_listed(each, kind) for each in results]

    def run_variant(
        self, variant: Variant, weights: Weights, terms: Tensor, states: Sequence[Tensor], lengths: Tensor
    ) -> list[Tensor]:
        return _listed(
            _rnn.run(variant.kind, _operands(weights, terms, states, lengths), variant=variant), variant.kind
        )


def _operands(weights: Weights, x: Tensor, states: Sequence[Tensor], lengths: Tensor) -> dict[str, Tensor]:
    operands = {"x": x, **dict(zip("hc", states, strict=False)), **weights}
    return operands if lengths is None else operands | {"lengths": lengths}


def _listed(results: dict[str, Tensor], kind: str) -> list[Tensor]:
    return [results[name] for name in ("y", "hn", *["cn"] * (kind == "lstm"))]
