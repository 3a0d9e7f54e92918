"""Quick checks that the engine computes what it should. Each returns its error, and the most that it may be."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from recurra.model import Model
from recurra.model._layers import Layers


def without_pytorch() -> tuple[float, float]:
    """An RNN's forward pass on the CPU, against NumPy."""
    steps, batch, size = 20, 3, 32
    random = np.random.default_rng(0)
    x = random.standard_normal((steps, batch, size), np.float32)
    w_ih, w_hh = random.standard_normal((2, size, size), np.float32) / np.float32(size)
    y, _ = Model(Layers("tanh", {"weight_ih_l0": w_ih, "weight_hh_l0": w_hh}))(x)

    states = [np.zeros((batch, size))]
    for step in x.astype(np.float64):
        states.append(np.tanh(step @ w_ih.T + states[-1] @ w_hh.T))
    return float(np.linalg.norm(y - states[1:]) / np.linalg.norm(states)), 2e-6


def with_jax() -> tuple[float, float]:
    """An LSTM's output and gradients on the CPU, against a `lax.scan`. Both sides round to float32."""
    import jax

    jax.config.update("jax_platforms", "cpu")  # on a GPU, JAX would take most of the memory
    from recurra.jax import _formulas, _primitive
    from recurra.jax._call import Arrays, Call

    random = np.random.default_rng(0)
    shapes = {"x": (20, 3, 32), "weight_ih": (256, 32), "weight_hh": (256, 64)}
    operands = {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}

    def results(forward: Callable[[Call, Arrays], Arrays]) -> Any:
        call = Call("lstm", False, "auto", "forward", (), ("y",))
        y, pull_back = jax.vjp(lambda operands: forward(call, operands)["y"], operands)
        return jax.numpy.concatenate([each.ravel() for each in jax.tree.leaves((y, pull_back(y)))])

    actual, expected = (jax.jit(results, static_argnums=0)(each) for each in (_primitive.bind, _formulas.forward))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)), 4e-6


def with_pytorch(device: str) -> tuple[float, float]:
    """An LSTM's output and gradients, against torch.nn's in float64."""
    import torch

    import recurra
    from recurra._machine import uses_tf32

    def results(layer: torch.nn.LSTM, x: torch.Tensor) -> torch.Tensor:
        y = layer(x)[0]
        gradients = torch.autograd.grad(y.square().sum(), list(layer.parameters()))
        return torch.cat([each.detach().flatten() for each in (y, *gradients)]).cpu().double()

    torch.manual_seed(0)
    layer, x = torch.nn.LSTM(32, 64, 2), torch.randn(20, 3, 32)
    expected = results(copy.deepcopy(layer).double(), x.double())
    actual = results(recurra.accelerate(layer).to(device), x.to(device))
    return ((actual - expected).norm() / expected.norm()).item(), 1e-3 if uses_tf32(torch.device(device)) else 2e-6
