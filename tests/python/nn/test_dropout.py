import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cases import HIDDEN, assert_identical, train_step
from oracle import dropout_mask
from torch.utils.checkpoint import checkpoint

import recurra


@pytest.fixture
def layer(device):
    return recurra.nn.LSTM(13, HIDDEN, 3, dropout=0.5).to(device)


@pytest.fixture
def x(device):
    return torch.randn(7, 3, 13, device=device)


def test_reseeding_repeats_the_dropout_masks(layer, x):
    torch.manual_seed(5)
    first, second = train_step(layer, x), train_step(layer, x)
    assert not torch.equal(first[0], second[0])
    torch.manual_seed(5)
    assert_identical([train_step(layer, x), train_step(layer, x)], [first, second])


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9, 1.0])
def test_the_kept_fraction_and_the_scale_are_right(device, probability):
    mask = dropout_mask(2001, 101, probability, device)
    assert (mask != 0).double().mean().item() == pytest.approx(1 - probability, abs=0.005)
    assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - probability)] if probability < 1 else [0])


def test_two_layers_never_share_a_mask(device):
    """Through two masks of a half, a quarter survives; through the same mask twice, a half would."""
    layer = recurra.nn.RNN(HIDDEN, HIDDEN, 3, "relu", bias=False, dropout=0.5).to(device)
    for name, weight in layer.state_dict().items():
        weight.copy_(torch.eye(HIDDEN) * name.startswith("weight_ih"))
    y = layer(torch.ones(400, 11, HIDDEN, device=device))[0]
    assert y.unique().tolist() == [0, 4]
    assert (y != 0).float().mean().item() == pytest.approx(0.25, abs=0.005)


def test_threads_never_share_a_mask(layer, x):
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda own: own(x)[0], [copy.deepcopy(layer) for _ in range(8)]))
    assert len(torch.stack(outputs).unique(dim=0)) == 8


def test_only_training_drops_and_only_between_layers(layer, x):
    plain = copy.deepcopy(layer)
    plain.dropout = 0.0
    y, (h, _) = layer(x)
    assert y.all()
    lowest = recurra.nn.LSTM(13, HIDDEN).to(x.device)  # `plain` may run its layers at once, on another kernel
    lowest.load_state_dict(layer.state_dict(), strict=False)
    assert_identical(h[:1], lowest(x)[1][0])
    state = torch.get_rng_state()
    assert_identical(layer.eval()(x), plain(x))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_the_same_mask(layer, x, reentrant):
    def gradients(run):
        torch.manual_seed(5)
        layer.zero_grad()
        run(lambda x: layer(x)[0], x.requires_grad_()).sum().backward()
        return [weight.grad for weight in layer.parameters()]

    expected = gradients(lambda function, x: function(x))
    assert_identical(gradients(lambda function, x: checkpoint(function, x, use_reentrant=reentrant)), expected)
