"""A Model takes the weights that its layer's next call would use, or says why it cannot."""

import warnings

import numpy as np
import pytest
import torch
from serving import assert_close, flat, random
from torch.nn import functional
from torch.nn.utils import parametrize, prune

import recurra

pytestmark = pytest.mark.filterwarnings("error", "ignore::FutureWarning")


def pruned(layer, name):
    return prune.l1_unstructured(prune.l1_unstructured(layer, name, 0.5), name.replace("weight", "bias"), 0.5)


def masked_in_place(layer, name):
    layer.register_forward_pre_hook(lambda layer, _: (getattr(layer, name).data[::2].zero_(), None)[1])
    return layer


def dropped_by_a_parametrization(layer, name):
    return parametrize.register_parametrization(layer, name, torch.nn.Dropout(0.5))


def set_aside(layer, name):
    """As weight drop does."""
    raw = layer._parameters.pop(name)
    layer.register_parameter(f"{name}_raw", raw)
    setattr(layer, name, raw.detach().clone())
    return raw


def dropped_by_a_new_forward(layer, name):
    raw, forward = set_aside(layer, name), layer.forward

    def dropping(*arguments):
        setattr(layer, name, functional.dropout(raw, 0.5, layer.training) * 1)
        return forward(*arguments)

    layer.forward = dropping
    return layer


def halved_by_a_subclass(layer, name):
    class Halved(type(layer)):
        def forward(self, *arguments):
            setattr(self, name, getattr(self, f"{name}_raw") / 2)
            return super().forward(*arguments)

    set_aside(layer, name)
    layer.__class__ = Halved
    return layer


@pytest.mark.parametrize("kind", [torch.nn.LSTM, recurra.nn.GRU, torch.nn.GRUCell])
@pytest.mark.parametrize(
    "change",
    [
        pruned,
        torch.nn.utils.weight_norm,
        torch.nn.utils.spectral_norm,
        masked_in_place,
        dropped_by_a_parametrization,
        dropped_by_a_new_forward,
        halved_by_a_subclass,
    ],
)
def test_a_weight_that_each_call_rebuilds_is_taken_fresh_and_the_layer_is_left_as_it_was(kind, change):
    is_cell, x, outputs = kind is torch.nn.GRUCell, random(1, 3, 5), []
    layer = change(kind(5, 19), "weight_hh" if is_cell else "weight_hh_l0")
    layer.register_forward_hook(lambda *seen: outputs.append(seen))
    for parameter in layer.parameters():
        parameter.data.uniform_(-0.3, 0.3)
    model = recurra.Model.from_torch(layer)
    assert (all(module.training for module in layer.modules()), outputs) == (True, [])

    state = model(x)[1]
    given = [torch.from_numpy(part[0] if is_cell else part) for part in flat([x, state])]
    expected = layer.eval()(given[0], given[1] if len(given) == 2 else tuple(given[1:]))
    assert_close(model(x, state)[0], expected[None] if is_cell else expected[0])
    assert len(outputs) == 1


def test_a_weight_that_a_forward_passes_straight_to_the_operator_is_taken():
    class Rounded(torch.nn.GRUCell):
        def forward(self, x):
            return torch.gru_cell(x, x.new_zeros(len(x), 19), self.weight_ih.round(decimals=1), self.weight_hh)

    cell, x = Rounded(5, 19, bias=False), random(3, 5)
    assert_close(recurra.Model.from_torch(cell).stream(3).step(x), cell(torch.from_numpy(x)))


def test_a_forward_with_arguments_of_its_own_does_not_stop_the_hooks():
    class Padded(torch.nn.GRU):
        def forward(self, x, lengths):
            return super().forward(x)

    layer, x = pruned(Padded(5, 19), "weight_hh_l0"), random(4, 3, 5)
    layer.weight_hh_l0_orig.data *= 2
    assert_close(recurra.Model.from_torch(layer)(x), layer(torch.from_numpy(x), None))


def test_a_weight_that_a_wrapper_rebuilds_is_taken_raw_or_else_called_stale():
    layer, x = torch.nn.GRU(5, 19), random(4, 3, 5)
    expected = layer(torch.from_numpy(x))
    set_aside(layer, "weight_hh_l0")
    layer.weight_hh_l0.zero_()
    assert_close(recurra.Model.from_torch(layer)(x), expected)
    del layer.weight_hh_l0_raw
    with pytest.warns(UserWarning, match="weight_hh_l0 is not a parameter.*stale"):
        recurra.Model.from_torch(layer)


def test_parameters_that_only_a_subclass_uses_are_named():
    class Normed(torch.nn.GRU):
        def forward(self, x):
            return self.norm(super().forward(x)[0])

    layer = Normed(5, 19)
    layer.norm = torch.nn.LayerNorm(19)
    with pytest.warns(UserWarning, match=r"leaves out its 'norm\.weight', 'norm\.bias'"):
        recurra.Model.from_torch(layer)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRUCell])
def test_a_layer_that_pytorch_quantized_is_called_so(kind):
    warnings.simplefilter("ignore")  # it is deprecated
    quantized = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(kind(4, 4)))
    # A quantized cell leaves nothing in a state dict.
    for source in [quantized, quantized[0], quantized.state_dict()][: 3 if kind is torch.nn.LSTM else 2]:
        with pytest.raises((TypeError, ValueError), match=r"quantized by PyTorch.*quantized\('int8'\)"):
            recurra.Model.from_torch(source)


def test_a_layer_of_another_library_is_named_in_full():
    with pytest.raises(TypeError, match=r"not a test_torch\.LSTM"):
        recurra.Model.from_torch(type("LSTM", (), {"__module__": "test_torch"})())
    with pytest.raises(TypeError, match=r"not a numpy\.ndarray"):
        recurra.Model.from_torch(np.ones(1))
