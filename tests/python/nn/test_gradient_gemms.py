"""The GEMMs after a GPU's backward recurrence, at sizes where they are joined, transposed or left to a kernel."""

import pytest
import torch
from cases import Case, assert_identical
from oracle import check_all

import recurra

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "case",
    [
        Case("lstm", "tf32", input=128, hidden=128, steps=149, batch=14, direction="both"),
        Case("lstm", "bfloat16", input=67, hidden=64, steps=149, batch=7, direction="both"),
        Case("tanh", "float16", input=40, hidden=96, steps=75, batch=7, direction="both"),
        Case("lstm", "tf32", input=300, hidden=256, steps=31, batch=67, direction="both", resets=True),
        Case("gru", "float16", input=64, hidden=50, steps=149, batch=7, direction="both", layout="device-lengths"),
        Case("gru", "tf32", input=512, hidden=256, steps=23, batch=523),
        Case("gru", "bfloat16", input=11, hidden=21, steps=75, batch=7, direction="both"),
        Case("lstm", "float32", input=32, hidden=32, steps=8, batch=4, direction="both"),
    ],
    ids=str,
)
def test_gradients_meet_the_error_rule(case):
    check_all([case], "cuda")


@pytest.mark.parametrize("suffix", ["l0", "l0_reverse"])
def test_one_direction_may_be_frozen(suffix):
    layer = recurra.nn.LSTM(64, 64, bidirectional=True, device="cuda", dtype=torch.float16)
    x = torch.randn(149, 7, 64, device="cuda", dtype=torch.float16)
    wanted = [getattr(layer, f"weight_{kind}_{suffix}") for kind in ("ih", "hh")]
    for resets in (None, torch.rand(149, 7, device="cuda") < 0.1):
        layer.requires_grad_(True)
        expected = torch.autograd.grad(layer(x, resets=resets)[0].sum(), wanted)
        layer.requires_grad_(False)
        for weight in wanted:
            weight.requires_grad_(True)
        assert_identical(torch.autograd.grad(layer(x, resets=resets)[0].sum(), wanted), expected)
