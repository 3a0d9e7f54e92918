"""Why a call stays with JAX, or with the framework above it. Each function gives the reason for a report, or None."""

import functools
from typing import Any

import jax

from recurra import _core
from recurra.jax._engine import DATA_TYPES


def kind_of(platform: str) -> str:
    return "gpu" if platform in ("cuda", "rocm") else platform


def default_platform() -> str:
    device = jax.config.jax_default_device
    return kind_of(getattr(device, "platform", device) or jax.default_backend())


@functools.cache
def _gpu_obstacle() -> str | None:
    problem = _core.Problem()
    problem.device_kind, problem.input, problem.hidden, problem.batch = _core.DeviceKind.gpu, 1, 1, 1
    problem.steps = problem.rows = 2  # one step would need no BLAS
    try:
        _core.Plan(problem)  # which opens the libraries
    except RuntimeError as error:
        return f"Recurra cannot use this GPU: {error}"
    return None


def platform_obstacle(platform: str) -> str | None:
    if kind_of(platform) == "gpu":
        return _gpu_obstacle()
    return None if platform == "cpu" else f"Recurra runs only on a CPU or a GPU, and this is for a {platform} device"


def layer_obstacle(dtype: Any) -> str | None:
    """Of a layer of Flax or Keras."""
    if why := platform_obstacle(default_platform()):
        return why
    return None if jax.numpy.dtype(dtype) in DATA_TYPES else f"Recurra has no kernels for {dtype}"
