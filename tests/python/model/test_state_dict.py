import argparse
import pickle
import warnings

import pytest
import safetensors.torch
import torch
from serving import assert_close, random
from torch.nn.utils import parametrizations, prune

import recurra

pytestmark = pytest.mark.filterwarnings("error", "ignore::FutureWarning")


@pytest.fixture(params=["safetensors", "pytorch", "memory"])
def load(request, tmp_path):
    def load(tensors, **keywords):
        if request.param == "memory":
            return recurra.Model.from_torch(tensors, **keywords)
        if request.param == "safetensors":
            safetensors.torch.save_file(tensors, tmp_path / "x")
        else:
            torch.save(tensors, tmp_path / "x")
        return recurra.Model.load(tmp_path / "x", **keywords)

    return load


def assert_serves(model, layer):
    x = random(4, 2, 5)
    assert_close(model(x), layer.float()(torch.from_numpy(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_state_dict_is_read_from_any_source(load, dtype):
    layer = torch.nn.RNN(5, 12, 2, nonlinearity="relu", dtype=dtype)
    assert_serves(load(layer.state_dict(prefix="rnn.") | {"head.bias": torch.ones(1)}, nonlinearity="relu"), layer)


def test_a_layer_is_found_in_a_nested_checkpoint_by_the_end_of_its_prefix(tmp_path):
    layers = torch.nn.ModuleDict({"encoder": torch.nn.LSTM(5, 12), "decoder": torch.nn.GRU(5, 12)})
    optimizer = torch.optim.Adam(layers.parameters()).state_dict()
    saved = {"epoch": 3, "optimizer": optimizer, "model": layers.state_dict(), "best": [layers["decoder"].state_dict()]}
    torch.save(saved, path := tmp_path / "x.safetensors")
    for prefix, name in ("encoder", "encoder"), ("model.decoder", "decoder"), ("best.0", "decoder"):
        assert_serves(recurra.Model.load(path, prefix=prefix), layers[name])
    with pytest.raises(ValueError, match=r"'best\.0', 'model\.decoder', 'model\.encoder'"):
        recurra.Model.load(path)
    with pytest.raises(ValueError, match="several recurrent layers have the prefix 'encoder'"):
        recurra.Model.from_torch(saved | {"average": layers.state_dict()}, prefix="encoder")


@pytest.mark.parametrize("prefix", ["", "cell."])
def test_tensors_under_the_prefix_that_are_left_out_are_named(load, prefix):
    cell = torch.nn.LSTMCell(5, 12, bias=False)
    cell.norm = torch.nn.LayerNorm(48)
    with pytest.warns(UserWarning, match=f"leaves out '{prefix}norm.bias', '{prefix}norm.weight';") as warned:
        load(cell.state_dict(prefix=prefix))
    assert warned[0].filename == __file__


def with_(layer, **tensors):
    return layer.state_dict() | tensors


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda gru: prune.identity(prune.identity(gru(), "bias_ih_l0"), "bias_hh_l0").state_dict(), "bias_hh_l0_orig"),
        (lambda gru: prune.identity(gru(), "weight_hh_l0").state_dict(), "weight_hh_l0_mask"),
        (lambda gru: torch.nn.utils.weight_norm(gru(), "weight_ih_l0").state_dict(), "weight_ih_l0_g"),
        (lambda gru: parametrizations.weight_norm(gru(), "weight_ih_l0").state_dict(), "weight_ih_l0.original0"),
        (lambda gru: with_(gru(), weight_hh_l0_raw=torch.ones(36, 12)), "weight_hh_l0_raw"),
        (lambda gru: gru().state_dict(prefix="module.") | {"weight_hh_l0_raw": torch.ones(1)}, "weight_hh_l0_raw"),
        (lambda gru: with_(gru(bias=False), bias=torch.ones(36)), "bias"),
        (lambda gru: with_(gru(bias=False), weight_ih_l1_v=torch.ones(1)), "weight_ih_l1_v"),
        (lambda _: {"weight_ih_orig": torch.ones(1), "weight_hh_orig": torch.ones(1)}, "weight_hh_orig"),
    ],
)
def test_tensors_that_stand_in_for_a_weight_or_a_bias_are_refused(load, make, named):
    with pytest.raises(ValueError, match=f"replaced by, .*{named}'.*from_torch"):
        load(make(lambda **options: torch.nn.GRU(5, 12, **options)))


def test_a_pytorch_file_that_cannot_be_read_safely_is_named(tmp_path):
    layer, path = torch.nn.GRU(5, 12), tmp_path / "x.pt"
    for saved, cause in (layer, "rnn.GRU"), ({"arguments": argparse.Namespace()}, "argparse.Namespace"):
        torch.save(saved, path)
        with pytest.raises(ValueError, match=f"safe loader refuses it .*{cause}"):
            recurra.Model.load(path)
    torch.save(layer.state_dict(), path)
    data = path.read_bytes()
    for size in range(5, len(data), 97):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match="truncated"):
            recurra.Model.load(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit._script.script(layer).save(str(path))
    with pytest.raises(ValueError, match="TorchScript"):
        recurra.Model.load(path)


def test_a_file_in_pytorchs_older_format_is_read_if_its_safe_loader_will(tmp_path):
    layer, path = torch.nn.GRU(5, 12), tmp_path / "x.pt"
    torch.save(layer.state_dict(), path, _use_new_zipfile_serialization=False)
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(ValueError, match=r"safe loader refuses it .*zipfile format.*from_torch"):
            recurra.Model.load(path)
    else:
        assert_serves(recurra.Model.load(path), layer)
