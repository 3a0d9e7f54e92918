"""TF32 mode keeps float32's range, and switches and autocast choose the arithmetic."""

import pytest
import torch
from cases import HIDDEN, PROJECTION, Case, assert_identical, every_cell, flatten, make_layer, tf32, train_step
from oracle import FLOORS, assert_near, check, check_all

import recurra
from recurra._machine import uses_tf32

SCALINGS = {
    "large input": (Case("lstm"), {"x": 1e10, "weight_ih": 1e-10}),
    "large input weights": (Case("gru"), {"x": 1e-10, "weight_ih": 1e10}),
    "large h_0 of an LSTM": (Case("lstm"), {"h_0": 1e8, "weight_hh": 1e-8}),
    "large h_0 of a tanh RNN": (Case("tanh"), {"h_0": 1e8, "weight_hh": 1e-8}),
    "large GRU state": (Case("gru"), {"h_0": 1e8, "weight_hh": 1e-8}),
    "large ReLU state": (Case("relu"), {"x": 1e10, "bias": 1e10, "h_0": 1e10}),
    "small ReLU state": (Case("relu"), {"x": 1e-10, "bias": 1e-10, "h_0": 1e-10}),
    "small LSTM state": (Case("lstm", bias=False), {"x": 1e-10, "h_0": 1e-10, "c_0": 1e-10}),
    "small GRU state": (Case("gru", bias=False), {"x": 1e-10, "h_0": 1e-10}),
    "small tanh state": (Case("tanh", bias=False, states=False), {"x": 1e-10}),
    "large projection": (Case(projection=PROJECTION), {"weight_hr": 1e8, "h_0": 1e8, "weight_hh": 1e-8}),
    "small projection": (Case(projection=PROJECTION), {"weight_hr": 1e-8, "h_0": 1e-8, "weight_hh": 1e8}),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_float32_keeps_its_range(target, name):
    case, factors = SCALINGS[name]
    check(case, target, lambda data: data.scale(**factors))


def test_a_state_made_small_by_its_gate_still_drives_large_weights(target):
    def adjust(data):
        data.bias_gates(0, 0, 0, -16)
        data.scale(weight_hh=1e6)

    check(Case(states=False), target, adjust)


@every_cell
@pytest.mark.parametrize("axis", [0, 1], ids=["steps", "rows"])
def test_gradients_from_1e_minus_20_to_1e20_keep_their_relative_accuracy(target, cell, axis):
    """The scale falls with time, so that no step's gradient is lost in what comes back from later ones."""
    scales = torch.logspace(20, -20, 11, dtype=torch.float64)

    def adjust(data):
        for name, gradient in data.given.items():
            gradient *= scales.view((11, 1, 1) if axis == 0 else (11, 1)) if name == "y" else 0

    def select(results):
        return {f"grad x at {index}": part for index, part in enumerate(results["grad x"].unbind(axis))}

    cases = [Case(cell, precision, input=47, steps=11, batch=11) for precision in ("tf32", "bfloat16")]
    check_all(cases, target, adjust, select)


@pytest.mark.gpu
@pytest.mark.nvidia
def test_tf32_follows_the_switch():
    case = Case(input=64, hidden=128, batch=32)
    assert check(case, "cuda")["y"] > 1e-5, "TF32 is on, but the error is float32's"
    assert check(Case(**vars(case) | {"precision": "float32"}), "cuda")["y"] < 1e-5


@pytest.mark.gpu
def test_the_older_switch_turns_tf32_off_too():
    layer, x = recurra.nn.LSTM(13, HIDDEN).cuda(), torch.randn(7, 3, 13, device="cuda")
    with tf32(False):
        expected = layer(x)
    with tf32(True):
        torch.backends.cudnn.allow_tf32 = False
        try:
            assert_identical(layer(x), expected)
        finally:
            torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("products", ["tf32", "ieee"])
def test_without_cudnn_the_switch_is_that_of_matrix_products(device, engine_calls, products, monkeypatch):
    layer, x = recurra.nn.LSTM(13, HIDDEN).to(device), torch.randn(7, 3, 13, device=device)
    monkeypatch.setattr(torch.version, "hip", None)
    with tf32(products != "tf32"):
        torch.backends.cuda.matmul.fp32_precision = products
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
        layer(x)
        assert uses_tf32(torch.device("cuda")) == (products == "tf32")
    assert engine_calls[0][1].tf32 == (products == "tf32" and device == "cuda")


def test_backward_keeps_the_settings_of_its_forward(lean_target):
    layer, x = recurra.nn.LSTM(13, HIDDEN).to(lean_target), torch.randn(7, 3, 13, device=lean_target)
    expected = torch.autograd.grad(layer(x)[0].sum(), list(layer.parameters()))
    loss = layer(x)[0].sum()
    with tf32(False), recurra.backend("auto"):
        assert_identical(torch.autograd.grad(loss, list(layer.parameters())), expected)


@every_cell
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_computes_in_the_type_asked_for(device, cell, dtype):
    layer, x = make_layer(cell, 13, HIDDEN, 2).to(device), torch.randn(7, 3, 13, device=device)
    h = torch.randn(2, 3, HIDDEN, device=device)
    with torch.autocast(device, dtype):
        outputs = flatten(layer(x, (h, h) if cell == "lstm" else h))
    gradients = torch.autograd.grad(sum(output.square().sum() for output in outputs), list(layer.parameters()))
    assert {gradient.dtype for gradient in gradients} == {torch.float32}
    h = h.to(dtype)
    expected = train_step(layer.to(dtype), x.to(dtype), (h, h) if cell == "lstm" else h)
    assert_identical([*outputs, *(gradient.to(dtype) for gradient in gradients)], expected)


def test_autocast_leaves_float64_alone(device):
    layer, x = recurra.nn.GRU(3, 5).to(device, torch.float64), torch.randn(4, 2, 3, device=device).double()
    expected = layer(x)
    with torch.autocast(device, torch.bfloat16):
        assert_near(layer(x), expected, FLOORS["float64"])


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_results_repeat_bit_for_bit(target, cell):
    layer = make_layer(cell, 47, HIDDEN, 3, bidirectional=True).to(target)
    x = torch.randn(40, 70 if target == "cuda" else 5, 47, device=target)
    first = train_step(layer, x)
    for _ in range(3):
        assert_identical(train_step(layer, x), first)
