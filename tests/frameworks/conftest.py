"""These tests need no PyTorch. `make test-frameworks` runs them on the oldest and the newest versions."""

import os

import pytest

import recurra

os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("JAX_PLATFORMS", "cpu")  # or "cuda,cpu", as in `make test-frameworks-gpu`
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Compiling the references is most of these tests' time.
_EFFORT = "backend_optimization" if os.environ["JAX_PLATFORMS"] == "cpu" else "gpu_autotune"
os.environ["XLA_FLAGS"] = f"--xla_{_EFFORT}_level=0"
pytest.register_assert_rewrite("compare")


@pytest.fixture(autouse=True)
def _uninstalled():
    yield
    recurra.uninstall()
