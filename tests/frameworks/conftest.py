"""These tests need no PyTorch. `make test-frameworks` runs them on the oldest and the newest versions."""

import os

import pytest

import recurra

os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Compiling the references is most of these tests' time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
pytest.register_assert_rewrite("compare")


@pytest.fixture(autouse=True)
def _uninstalled():
    yield
    recurra.uninstall()
