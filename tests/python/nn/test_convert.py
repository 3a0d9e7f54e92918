import copy
import pickle

import pytest
import torch
from cases import HIDDEN, assert_identical, flatten, train_step
from oracle import assert_near, floor_of
from torch.nn.utils import parameters_to_vector, parametrizations, parametrize, vector_to_parameters

import recurra
from recurra.nn import _convert


class Flipping(torch.nn.LSTM):
    """A user's subclass, whose own attribute has the name of one of our options."""

    def __init__(self, size):
        super().__init__(13, size)
        self.reverse = True

    def forward(self, x):
        return super().forward(x.flip(0) if self.reverse else x)[0]


def runs_on_recurra(output):
    return "_Eager" in output.grad_fn.name()


def test_accelerate_and_restore_convert_every_layer_in_place():
    inner = torch.nn.ModuleDict({"gru": torch.nn.GRU(3, 4), "rnn": torch.nn.RNN(3, 4, 1, "relu")})
    model = torch.nn.ModuleList([torch.nn.LSTM(3, 4), inner, inner["gru"], torch.nn.LSTMCell(3, 4)])
    layers, parameters = [model[0], *inner.values()], list(model.parameters())
    before, x = [(type(layer), set(vars(layer))) for layer in layers], torch.randn(5, 2, 3)
    expected = flatten([layer(x) for layer in layers])

    assert recurra.accelerate(recurra.accelerate(model)) is model
    assert [type(layer) for layer in layers] == [recurra.nn.LSTM, recurra.nn.GRU, recurra.nn.RNN]
    assert all(one is other for one, other in zip(model.parameters(), parameters, strict=True))
    assert_near(flatten([layer(x) for layer in layers]), expected, 2e-6)

    assert recurra.restore(recurra.restore(model)) is model
    assert [(type(layer), set(vars(layer))) for layer in layers] == before
    assert_identical(flatten([layer(x) for layer in layers]), expected)


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_a_layer_moves_between_cudnn_s_flat_weights_and_ours(device, cell):
    layer, x = getattr(torch.nn, cell)(13, HIDDEN, 2, bidirectional=True), torch.randn(7, 3, 13)
    expected = train_step(copy.deepcopy(layer).double(), x.double())
    recurra.accelerate(layer.to(device))
    assert_near(train_step(layer, x.to(device)), expected, floor_of("tf32", device))
    recurra.restore(layer.cpu().to(device))
    assert_near(train_step(layer, x.to(device)), expected, 2 * floor_of("tf32", device))


def test_a_user_s_subclass_keeps_its_behaviour_its_copies_and_its_way_back():
    layer, x = Flipping(HIDDEN), torch.randn(7, 3, 13)
    expected = layer(x)
    recurra.accelerate(layer)
    for one in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert isinstance(one, Flipping)
        assert runs_on_recurra(one(x))
        assert_near([one(x)], [expected], 2e-6)
        assert type(recurra.restore(one)) is Flipping
        assert_identical(one(x), expected)


def test_a_parametrized_layer_converts_both_ways_and_can_shed_its_parametrization():
    layer, x = parametrizations.weight_norm(torch.nn.GRU(13, HIDDEN), "weight_hh_l0"), torch.randn(7, 3, 13)
    expected = layer(x)[0]
    assert runs_on_recurra(recurra.accelerate(layer)(x)[0])
    assert_near([layer(x)[0]], [expected], 2e-6)
    restored = recurra.restore(copy.deepcopy(layer))
    assert_identical(restored(x)[0], expected)
    for one, cls in ((layer, recurra.nn.GRU), (restored, torch.nn.GRU)):
        assert type(parametrize.remove_parametrizations(one, "weight_hh_l0")) is cls


def test_accelerate_warns_if_a_model_has_nothing_to_convert(recwarn):
    recurra.accelerate(recurra.accelerate(torch.nn.GRU(3, 4)))
    assert not recwarn
    with pytest.warns(UserWarning, match="converted nothing: this Linear has no torch.nn.LSTM, GRU or RNN$") as caught:
        recurra.accelerate(torch.nn.Linear(3, 4))
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=r"cells and TorchScript run on Recurra after recurra\.install"):
        recurra.accelerate(torch.nn.Sequential(torch.nn.GRUCell(3, 4)))


def share_one_buffer(parameters):
    parameters = list(parameters)
    vector_to_parameters(parameters_to_vector(parameters).detach(), parameters)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_weights_leave_cudnn_s_buffer_so_that_safetensors_can_save_them(device, mode, tmp_path, monkeypatch):
    safetensors = pytest.importorskip("safetensors.torch")
    with mode():
        model = torch.nn.ModuleList([torch.nn.LSTM(3, 4, 2), torch.nn.GRU(3, 4, bias=False)]).to(device)
        if device == "cpu":
            monkeypatch.setattr(_convert, "_may_lie_in_cudnn_buffer", lambda weight: True)
            for layer in model:
                share_one_buffer(layer.parameters())
        expected, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())
    safetensors.save_model(recurra.accelerate(model), tmp_path / "model.safetensors")
    assert_identical(safetensors.load_file(tmp_path / "model.safetensors", device), dict(expected))
    assert all(one is other for one, other in zip(model.parameters(), parameters, strict=True))


def test_weights_stay_in_a_buffer_that_is_the_whole_model_s(device, monkeypatch):
    monkeypatch.setattr(_convert, "_may_lie_in_cudnn_buffer", lambda weight: True)
    model = torch.nn.ModuleList([torch.nn.LSTM(3, 4), torch.nn.Linear(3, 4)]).to(device)
    share_one_buffer(model.parameters())
    assert len({weight.untyped_storage().data_ptr() for weight in recurra.accelerate(model).parameters()}) == 1


class Derived(recurra.nn.GRU):
    pass


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: recurra.nn.GRU(3, 4, reverse=True), "'1' has reverse=True"),
        (lambda: recurra.nn.LSTM(3, 4, cell_clip=2.0), "'1' has cell_clip=2.0"),
        (lambda: Derived(3, 4), "'1' is a Derived"),
    ],
)
def test_restore_changes_nothing_if_a_layer_has_no_equal_in_pytorch(build, message):
    model = torch.nn.ModuleList([recurra.nn.GRU(3, 4), build()])
    with pytest.raises(ValueError, match=message):
        recurra.restore(model)
    assert type(model[0]) is recurra.nn.GRU


@pytest.mark.parametrize("convert", [recurra.accelerate, recurra.restore])
def test_only_a_module_can_be_converted(convert):
    with pytest.raises(TypeError, match="OrderedDict"):
        convert(torch.nn.GRU(3, 4).state_dict())
