"""A repeated single step on a CPU skips the checks, and must notice all that they would."""

import copy

import pytest
import torch
from serving import assert_close

import recurra
from recurra.nn import _shortcut


@pytest.fixture(autouse=True)
def _inference():
    _shortcut._known.clear()
    with torch.no_grad():
        yield


def warmed(kind="LSTM", **options):
    layer = getattr(recurra.nn, kind)(5, 7, 2, **options)
    x = torch.randn((3, 1, 5) if layer.batch_first else (1, 3, 5))
    state = layer(x)[1]
    layer(x, state)
    return layer, x, state


def assert_right(layer, x, state):
    assert_close(layer(x, state), recurra.restore(copy.deepcopy(layer))(x, state))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options"),
    [("LSTM", {"proj_size": 3, "bidirectional": True}), ("GRU", {"batch_first": True}), ("RNN", {"bias": False})],
)
def test_a_repeated_step_skips_the_checks_and_sees_new_values(kind, options, engine_calls):
    layer, x, state = warmed(kind, **options)
    engine_calls.clear()
    layer.weight_hh_l0.mul_(2)
    layer.weight_ih_l1 = torch.nn.Parameter(torch.rand_like(layer.weight_ih_l1))
    assert_right(layer, x + 1, layer(x, state)[1])
    assert engine_calls == []


def test_a_step_that_differs_from_the_last_goes_the_usual_way():
    layer, x, (h, c) = warmed()
    assert_right(layer, x, (h, h))
    assert_right(layer, x, (h, c.mT.contiguous().mT))
    assert_right(layer, torch._neg_view(x), (h, c))
    with torch.autocast("cpu"):
        assert layer(x, (h, c))[0].dtype is torch.bfloat16
    with torch.enable_grad():
        assert layer(x, (h, c))[0].requires_grad
    with torch.autograd.forward_ad.dual_level():
        y = layer(torch.autograd.forward_ad.make_dual(x, x), (h, c))[0]
        assert torch.autograd.forward_ad.unpack_dual(y).tangent is not None
    assert_close(torch.vmap(lambda x: layer(x, (h, c))[0])(x[None])[0], layer(x, (h, c))[0])
    layer.dropout = 1.0
    assert_right(layer, x, (h, c))
    assert_right(layer, x, (h, c))


def test_a_mistake_in_a_repeated_step_is_still_named():
    layer, x, (h, c) = warmed()
    with pytest.raises(RuntimeError, match="c_0 has shape"):
        layer(x, (h, c[:, :2]))
    layer.weight_hh_l1.data = torch.ones(28, 6)
    with pytest.raises(RuntimeError, match="weight_hh_l1 has shape"):
        layer(x, (h, c))
