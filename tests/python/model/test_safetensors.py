import os
import resource
import signal

import numpy as np
import pytest
import torch
from serving import assert_close, random

import recurra

safetensors = pytest.importorskip("safetensors")
storage = pytest.importorskip("safetensors.torch")


@pytest.fixture
def write(tmp_path):
    def write(tensors, metadata=None):
        storage.save_file(tensors, tmp_path / "x.safetensors", metadata)
        return tmp_path / "x.safetensors"

    return write


def assert_same(model, other):
    x = random(6, 2, model.input_size)
    assert_close(model(x), other(x), bound=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("prefix", ["", "module.encoder.0.rnn.", "rnn_", "weight_hh/"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(5, 12, 11, proj_size=3, bidirectional=True),
        lambda: torch.nn.GRU(5, 12, bias=False),
        lambda: torch.nn.LSTMCell(5, 12),
        lambda: torch.nn.GRUCell(5, 12),
    ],
)
@pytest.mark.filterwarnings("ignore:the Model leaves out")
def test_a_checkpoint_loads_with_its_sizes_inferred(write, make, prefix, dtype):
    layer = make().to(dtype)
    path = write(layer.state_dict(prefix=prefix) | {"head.weight": torch.ones(3), "steps": torch.tensor(7)})
    assert_same(recurra.Model.load(path), recurra.Model.from_torch(layer))


def test_a_prefix_chooses_among_layers_and_the_candidates_are_listed(write):
    layers = torch.nn.ModuleDict({"rnn": torch.nn.LSTM(5, 12), "rnn2": torch.nn.GRU(5, 12)})
    path = write(layers.state_dict())
    for prefix in "rnn", "rnn.", "rnn2":
        assert_same(recurra.Model.load(path, prefix=prefix), recurra.Model.from_torch(layers[prefix.strip(".")]))
    with pytest.raises(ValueError, match=r"2 recurrent layers; choose one with prefix=: 'rnn', 'rnn2'"):
        recurra.Model.load(path)
    with pytest.raises(ValueError, match="prefix 'lstm'; choose from 'rnn', 'rnn2'"):
        recurra.Model.load(path, prefix="lstm")


def test_an_rnns_activation_is_never_guessed(write):
    layer = torch.nn.RNN(5, 12, nonlinearity="relu")
    path = write(layer.state_dict())
    assert_same(recurra.Model.load(path, nonlinearity="relu"), recurra.Model.from_torch(layer))
    with pytest.raises(ValueError, match="nonlinearity='tanh' or 'relu'"):
        recurra.Model.load(path)
    recurra.Model.from_torch(layer).save(path)
    with pytest.raises(ValueError, match="the file's cell is relu"):
        recurra.Model.load(path, nonlinearity="tanh")


@pytest.mark.parametrize(
    "make",
    [
        lambda: recurra.nn.LSTM(5, 12, 2, proj_size=3, reverse=True, cell_clip=0.1),
        lambda: recurra.nn.RNN(5, 12, nonlinearity="relu", bidirectional=True),
        lambda: recurra.nn.GRU(0, 12),
    ],
)
def test_a_saved_model_loads_as_it_was_and_into_pytorch(make, tmp_path):
    model, path = recurra.Model.from_torch(make()), tmp_path / "x.safetensors"
    model.save(str(path))
    assert_same(recurra.Model.load(str(path)), model)
    other = make()
    other.load_state_dict(storage.load_file(path))
    assert_same(recurra.Model.from_torch(other), model)
    assert os.listdir(tmp_path) == ["x.safetensors"]


def test_the_first_format_stays_readable_and_a_later_one_is_refused(write):
    layer = recurra.nn.LSTM(5, 12, reverse=True, cell_clip=0.25)
    options = {"cell": "lstm", "reverse": "1", "cell_clip": "0.25", "gate_clip": "inf", "reset_before": "0"}
    path = write(layer.state_dict(), options | {"recurra_format": "1"})
    assert_same(recurra.Model.load(path), recurra.Model.from_torch(layer))
    with pytest.raises(ValueError, match=r"format '3'.*upgrade"):
        recurra.Model.load(write(layer.state_dict(), options | {"recurra_format": "3"}))
    with pytest.raises(ValueError, match="metadata is damaged at 'mgu'"):
        recurra.Model.load(write(layer.state_dict(), options | {"recurra_format": "1", "cell": "mgu"}))


def test_saving_over_a_file_or_through_a_link_keeps_its_permissions(tmp_path):
    path, link, model = tmp_path / "x", tmp_path / "link", recurra.Model.from_torch(torch.nn.GRU(5, 12))
    path.touch()
    link.symlink_to(path)
    for target, mode in (path, 0o600), (link, 0o664):
        path.chmod(mode)
        model.save(target)
        assert (path.stat().st_mode & 0o777, link.is_symlink()) == (mode, True)
    assert_same(recurra.Model.load(link), model)


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    path, model = tmp_path / "x.safetensors", recurra.Model.from_torch(torch.nn.GRU(5, 12))
    path.write_text("earlier")
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*x\.safetensors"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_text(), os.listdir(tmp_path)) == ("earlier", ["x.safetensors"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bias_hh_l1": None}, "bias_hh_l1 is missing"),
        ({"weight_hh_l0": None}, "weight_hh_l0 is missing; there are only bias_hh_l0"),
        ({"weight_ih_l999999999": torch.ones(1)}, "weight_hh_l2 is missing"),
        ({"weight_ih_l1": torch.ones(48, 5)}, r"weight_ih_l1 has shape \(48, 5\).*\(48, 12\)"),
        ({"weight_hh_l0": torch.ones(24, 12)}, "24 rows for 12 units"),
        ({"weight_hh_l0": torch.ones(48)}, "must be 2-D"),
        ({"weight_hh_l0": torch.ones(48, 12, dtype=torch.int8)}, "weight_hh_l0 holds I8"),
        ({"weight_hh": torch.ones(48, 12)}, "name the same weight"),
    ],
)
def test_weights_that_make_no_layer_are_named(write, change, cause):
    tensors = torch.nn.LSTM(5, 12, 2).state_dict() | change
    with pytest.raises(ValueError, match=rf"x\.safetensors.*{cause}"):
        recurra.Model.load(write({name: tensor for name, tensor in tensors.items() if tensor is not None}))


def test_a_file_of_another_kind_is_named(write, tmp_path):
    with pytest.raises(ValueError, match=r"no tensor is named like.*'kernel'"):
        recurra.Model.load(path := write({"kernel": torch.ones(1)}))
    np.savez(tmp_path / "x.npz", **torch.nn.GRU(2, 3).state_dict())
    with pytest.raises(ValueError, match=r"NumPy \.npz.*from_torch\(numpy\.load"):
        recurra.Model.load(tmp_path / "x.npz")
    assert recurra.Model.from_torch(np.load(tmp_path / "x.npz")).output_size == 3
    for text, cause in ("version https://git-lfs.github.com/spec/v1", "LFS"), ("any other text", "not a safetensors"):
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            recurra.Model.load(path)
    with pytest.raises(FileNotFoundError):
        recurra.Model.load(tmp_path / "absent")


def test_a_file_cut_anywhere_is_called_truncated(write):
    path = write(torch.nn.GRU(2, 3).state_dict())
    data = path.read_bytes()
    for size in np.arange(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match="truncated"):
            recurra.Model.load(path)
