"""Weights like the last call's skip their checks, so a repeated call must notice all that those would."""

import copy

import pytest
import torch
from cases import assert_identical, train_step

import recurra
from recurra.nn import _arguments, _engine


@pytest.fixture
def warmed(device):
    _arguments._describe.cache_clear()
    _engine._planned.cache_clear()
    layer, x = recurra.nn.LSTM(5, 7, 2, bidirectional=True, device=device), torch.randn(4, 3, 5, device=device)
    return layer, x, train_step(layer, x)


def test_a_repeated_call_does_not_examine_each_weight(warmed, monkeypatch):
    layer, x, expected = warmed
    examined, locate = [], _engine._locate
    monkeypatch.setattr(_engine, "_locate", lambda tensors: examined.extend(tensors) or locate(tensors))
    assert_identical(train_step(copy.deepcopy(layer), x), expected)
    assert examined
    assert not any(isinstance(tensor, torch.nn.Parameter) for tensor in examined)


@pytest.mark.parametrize(
    "rearranged", [lambda weight: weight.mT.contiguous().mT, lambda weight: torch._neg_view(-weight)]
)
def test_a_weight_that_lies_differently_is_noticed(warmed, rearranged):
    layer, x, expected = warmed
    layer.weight_hh_l1 = torch.nn.Parameter(rearranged(layer.weight_hh_l1.detach()))
    for _ in range(2):
        assert_identical(train_step(layer, x), expected)


@pytest.mark.parametrize(("change", "error"), [(lambda weight: weight[1:], "shape"), (torch.Tensor.double, "dtype")])
def test_a_mistake_in_a_repeated_call_is_still_named(warmed, change, error):
    layer, x, _ = warmed
    layer.weight_hh_l1.data = change(layer.weight_hh_l1.data)
    with pytest.raises(RuntimeError, match=f"weight_hh_l1 has {error}"):
        layer(x)
