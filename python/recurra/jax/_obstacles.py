"""Why a call stays with JAX, or with the framework above it. Each function gives the reason for a report, or None."""

from typing import Any

import jax

from recurra.jax._engine import DATA_TYPES


def platform_obstacle(platform: str) -> str | None:
    return None if platform == "cpu" else f"under JAX, Recurra runs only on a CPU, and this is for a {platform} device"


def layer_obstacle(dtype: Any) -> str | None:
    """Of a layer of Flax or Keras."""
    if why := platform_obstacle(jax.default_backend()):
        return why
    return None if jax.numpy.dtype(dtype) in DATA_TYPES else f"Recurra has no kernels for {dtype}"
