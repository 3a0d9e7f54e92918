"""Quick checks that the engine computes what it should. Each returns its error, and the most that it may be."""

import copy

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


def with_pytorch(device: str) -> tuple[float, float]:
    """An LSTM's output and gradients, against torch.nn's in float64."""
    import torch

    import recurra

    def results(layer: torch.nn.LSTM, x: torch.Tensor) -> torch.Tensor:
        y = layer(x)[0]
        gradients = torch.autograd.grad(y.square().sum(), list(layer.parameters()))
        return torch.cat([each.detach().flatten() for each in (y, *gradients)]).cpu().double()

    torch.manual_seed(0)
    layer, x = torch.nn.LSTM(32, 64, 2), torch.randn(20, 3, 32)
    expected = results(copy.deepcopy(layer).double(), x.double())
    actual = results(recurra.accelerate(layer).to(device), x.to(device))
    return ((actual - expected).norm() / expected.norm()).item(), 2e-6 if device == "cpu" else 1e-3
