"""The layers are torch.nn's in every way that a program can see."""

import copy
import io
import pickle
import warnings

import pytest
import torch
from cases import HIDDEN, assert_identical, every_cell, flatten, make_layer, train_step
from oracle import assert_near, floor_of
from torch.nn.utils import parametrizations, parametrize, prune

import recurra


@every_cell
def test_a_seed_gives_pytorch_s_parameters_and_checkpoints_load_both_ways(cell):
    def build(nn):
        torch.manual_seed(3)
        return make_layer(cell, 3, 5, 2, nn=nn, bidirectional=True, **({"proj_size": 2} if cell == "lstm" else {}))

    ours, stock = build(recurra.nn), build(torch.nn)
    assert isinstance(ours, type(stock))
    assert repr(ours) == repr(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert_identical(ours.state_dict(), stock.state_dict())
    ours.load_state_dict(stock.state_dict())
    stock.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_pytorch_s_own_samples_pass(device, name):
    pytest.importorskip("expecttest")
    with torch.backends.__allow_nonbracketed_mutation():  # or the import would freeze the TF32 switch for good
        from torch.testing._internal.common_modules import module_db

    info = next(info for info in module_db if info.module_cls is getattr(torch.nn, name))
    options = {} if name == "LSTM" else {"with_packed_sequence": True}
    samples = info.module_inputs_func(info, device, torch.float64, requires_grad=False, training=True, **options)
    assert samples
    for sample in samples:
        made, called = sample.constructor_input, sample.forward_input
        stock = info.module_cls(*made.args, **made.kwargs).to(device, torch.float64)
        ours = getattr(recurra.nn, name)(*made.args, **made.kwargs).to(device, torch.float64)
        ours.load_state_dict(stock.state_dict())
        assert_near(*(train_step(layer, *called.args, **called.kwargs) for layer in (ours, stock)), 1e-12)


def test_results_are_laid_out_as_pytorch_s(device):
    layer = recurra.nn.LSTM(13, HIDDEN, batch_first=True).to(device)
    h = torch.zeros(1, 3, HIDDEN, device=device)
    y, (h, c) = layer(input=torch.randn(3, 7, 13, device=device), hx=[h, h])
    assert y.stride() == (HIDDEN, 3 * HIDDEN, 1)
    assert len({tensor.untyped_storage().data_ptr() for tensor in (y, h, c)}) == 3
    assert not h.detach_().requires_grad


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_results_are_alike_however_they_are_allocated(device, batch):
    layer, x = recurra.nn.LSTM(13, HIDDEN).to(device), torch.randn(7, batch, 13, device=device)
    with torch.no_grad():
        plain, marked = (flatten(layer(given, cell_states=True)) for given in (x, x.as_subclass(Marked)))
    assert all(type(result) is Marked for result in marked)
    assert [result.stride() for result in plain] == [result.stride() for result in marked]
    assert_identical(plain, [result.as_subclass(torch.Tensor) for result in marked])


def through_torch_save(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer)), through_torch_save]
)
def test_a_copy_of_a_used_layer_keeps_its_options_and_results(device, duplicate):
    layer = recurra.nn.LSTM(13, HIDDEN, reverse=True, cell_clip=0.25).to(device)
    x = torch.randn(7, 3, 13, device=device)
    expected = train_step(layer, x)
    assert repr(duplicate(layer)) == f"LSTM(13, {HIDDEN}, reverse=True, cell_clip=0.25)"
    assert_identical(train_step(duplicate(layer), x), expected)


def test_pickles_name_only_the_public_class():
    assert b"recurra.nn._" not in pickle.dumps(recurra.nn.GRU(3, 4))


def test_the_meta_device_gives_shapes_and_the_layer_can_leave_it(device):
    layer = recurra.nn.LSTM(13, HIDDEN, 2, dropout=0.5, proj_size=11, device="meta")
    x = torch.randn(7, 3, 13, device=device)
    shapes = [tensor.shape for tensor in train_step(layer, x.to("meta"))]
    layer.to_empty(device=device).reset_parameters()
    results = train_step(layer, x)
    assert [tensor.shape for tensor in results] == shapes
    assert all(tensor.isfinite().all() for tensor in results)


def test_inference_mode_gives_what_no_grad_gives(device):
    x = torch.randn(7, 3, 13, device=device)
    with torch.inference_mode():
        layer = recurra.nn.GRU(13, HIDDEN).to(device)
        actual = layer(x)
    with torch.no_grad():
        assert_identical(actual, layer(x))


def odd_strides(tensor):
    return tensor.new_empty(*reversed(tensor.shape), 2)[..., 1].permute(*reversed(range(tensor.dim()))).copy_(tensor)


def odd_address(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize("move", [odd_strides, odd_address])
@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_operands_may_lie_anywhere(target, move, precision):
    dtype = torch.float16 if precision == "float16" else torch.float32
    layer = recurra.nn.LSTM(16, 64, 2).to(target, dtype)  # round sizes, which invite wide loads
    x, h = torch.randn(7, 1, 16).to(target, dtype).expand(7, 3, 16), torch.randn(2, 3, 64).to(target, dtype)
    dy, resets = torch.randn(7, 3, 64).to(target, dtype), torch.rand(7, 3, device=target) < 0.2

    def run(x, h, dy, resets):
        y, final = layer(x, (h, h), resets=resets)
        return [y, *final, *torch.autograd.grad(y, list(layer.parameters()), dy)]

    expected = run(x, h, dy, resets)
    for weight in layer.parameters():
        weight.data = move(weight.data)
    assert_near(run(*map(move, (x, h, dy, resets))), expected, floor_of(precision, target))


def drop_weight(layer):
    layer.raw = layer._parameters.pop("weight_hh_l0")
    mask = torch.rand(layer.raw.shape, dtype=torch.float64) < 0.5
    layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "weight_hh_l0", layer.raw * mask.to(layer.raw)))


REWRITES = {
    "weight norm": lambda layer: parametrizations.weight_norm(layer, "weight_hh_l0"),
    "old weight norm": lambda layer: torch.nn.utils.weight_norm(layer, "weight_hh_l0"),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight_hh_l0", 0.5),
    "weight drop": drop_weight,
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("name", REWRITES)
def test_rewritten_weights_train_as_in_pytorch_and_in_silence(device, name):
    def trained(nn):
        torch.manual_seed(1)
        layer, x = nn.LSTM(5, 7).to(device, torch.float64), torch.randn(6, 3, 5).to(device, torch.float64)
        REWRITES[name](layer)
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                y = layer(x)[0]
            y.square().sum().backward()
            optimizer.step()
        return list(layer.parameters())

    # On one device, since CUDA's weight norm takes a float32 square root. cuDNN would warn of the scattered weights.
    with torch.backends.cudnn.flags(enabled=False):
        expected = trained(torch.nn)
    assert_near(trained(recurra.nn), expected, 1e-11)


def test_a_parametrization_runs_once_a_call_and_survives_deepcopy():
    layer, x, calls = recurra.nn.LSTM(3, 4), torch.randn(5, 2, 3).double(), []
    parametrize.register_parametrization(layer, "weight_hh_l0", torch.nn.Tanh()).double()
    layer.parametrizations.weight_hh_l0.register_forward_hook(lambda *_: calls.append(1))
    expected = layer(x)
    assert len(calls) == 1
    assert_identical(copy.deepcopy(layer)(x), expected)


def test_the_next_call_sees_weights_changed_behind_autograd_s_back(target):
    layer, x = recurra.nn.GRU(13, HIDDEN).to(target), torch.randn(40, 3, 13, device=target)
    layer(x)[0].sum().backward()
    for change in (torch.optim.Adam(layer.parameters(), fused=True).step, lambda: layer.weight_hh_l0.data.mul_(0.5)):
        before = layer(x)[0]
        change()
        assert not torch.equal(layer(x)[0], before)
        assert_identical(layer(x), copy.deepcopy(layer)(x))
