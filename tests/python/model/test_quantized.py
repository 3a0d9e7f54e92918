import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from serving import assert_close, random

import recurra
from recurra import _core

BOUNDS = {"int8": 1.5e-2, "float16": 1e-3, "bfloat16": 8e-3}
LAYERS = {
    "lstm": lambda: torch.nn.LSTM(70, 130, 2, proj_size=65, bidirectional=True),
    "gru": lambda: torch.nn.GRU(20, 100, 2, bias=False),
    "relu": lambda: torch.nn.RNN(99, 99, nonlinearity="relu"),
    "tiny": lambda: recurra.nn.LSTM(1, 5, reverse=True, cell_clip=0.5),
    "no inputs": lambda: recurra.nn.GRU(0, 60),
}


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_quantized_model_is_near_its_source_and_is_saved_and_pickled_exactly(kind, precision, tmp_path):
    model = recurra.Model.from_torch(LAYERS[kind]())
    x = random(9, 3, model.input_size)
    expected = model(x)
    small = model.quantized(precision)
    assert precision in repr(small)
    assert not np.array_equal(small(x)[0], expected[0])
    assert_close(small(x), expected, BOUNDS[precision])
    assert_close(model(x), expected, bound=0)

    small.save(tmp_path / "x")
    for twin in recurra.Model.load(tmp_path / "x"), pickle.loads(pickle.dumps(small)), small.quantized(precision):
        assert_close(twin(x), small(x), bound=0)


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.27), ("float16", 0.51), ("bfloat16", 0.51)])
def test_a_saved_file_holds_the_small_weights_as_the_manual_says(precision, share, tmp_path):
    layer = torch.nn.LSTM(256, 256)
    model, path = recurra.Model.from_torch(layer), tmp_path / "x"
    model.save(path)
    full = path.stat().st_size
    model.quantized(precision).save(path)
    assert path.stat().st_size < share * full
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["recurra_format"] == "2"
    saved, weight = safetensors.torch.load_file(path), layer.weight_hh_l0
    if precision == "int8":
        scale, zero_point = (saved[f"weight_hh_l0_{part}"][:, None] for part in ("scale", "zero_point"))
        assert_close(scale * (saved["weight_hh_l0"].float() - zero_point), weight, 4e-3)
    else:
        assert torch.equal(saved["weight_hh_l0"], weight.to(getattr(torch, precision)))


def test_int8_gives_the_same_products_on_every_instruction_set_that_has_them():
    model, x = recurra.Model.from_torch(LAYERS["relu"]()), random(5, 7, 99)
    names = _core.backend_names(_core.DeviceKind.cpu)[1:]
    results = set()
    for backend in [f"{name}:{each}" for name in names if "avx" in name for each in ("none", *_core.extensions(name))]:
        with recurra.backend(backend):
            results.add(model.quantized("int8")(x)[0].tobytes())
    assert len(results) == ("avx2" in names)


def test_int8_keeps_zeros_and_rows_of_any_size():
    layer = torch.nn.RNN(100, 100, nonlinearity="relu", bias=False)
    sizes = 10.0 ** torch.linspace(-30, 30, 100)[:, None]
    weight = layer.weight_ih_l0.data.abs_().mul_(sizes * (torch.rand(100, 100) < 0.5))
    weight[7] = 0
    y = recurra.Model.from_torch(layer).quantized("int8")(np.eye(100)[None])[0][0].T
    assert not y[weight == 0].any()
    assert_close(y / sizes.numpy(), weight / sizes, 4e-3)


def test_few_raw_features_of_unlike_sizes_survive_int8():
    layer, sizes = torch.nn.GRU(16, 200), 10.0 ** torch.linspace(-3, 2, 16)
    layer.weight_ih_l0.data /= sizes
    model, x = recurra.Model.from_torch(layer), random(9, 2, 16) * sizes.numpy()
    assert_close(model.quantized("int8")(x), model(x), BOUNDS["int8"])


def test_what_cannot_be_quantized_is_named():
    layer = torch.nn.GRU(5, 7)
    model = recurra.Model.from_torch(layer)
    for precision in "int4", "float32", np.int8, None:
        with pytest.raises(ValueError, match="choose from 'int8', 'float16', 'bfloat16'"):
            model.quantized(precision)
    with pytest.raises(ValueError, match="already in int8"):
        model.quantized("int8").quantized("float16")
    for value, precision, cause in (1e5, "float16", "too large for float16"), (np.nan, "int8", "only finite"):
        layer.weight_hh_l0.data[3, 3] = value
        with pytest.raises(ValueError, match=f"in weight_hh_l0, .*{cause}"):
            recurra.Model.from_torch(layer).quantized(precision)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weight_hh_l0_scale": None}, "weight_hh_l0_scale is missing"),
        ({"weight_ih_l0_zero_point": torch.ones(20, dtype=torch.int8)}, r"zero_point has shape \(20,\)"),
        ({"weight_hh_l0_scale": torch.ones(21, dtype=torch.float16)}, "scale holds float16"),
        ({"weight_hh_l0_reverse": torch.ones(21, 7)}, "reverse holds float32"),
        ({"bias_hh_l0": torch.ones(21, dtype=torch.int8)}, "bias_hh_l0 holds int8"),
    ],
)
def test_a_damaged_file_of_the_second_format_is_named(change, cause, tmp_path):
    recurra.Model.from_torch(torch.nn.GRU(5, 7, bidirectional=True)).quantized("int8").save(tmp_path / "x")
    with safetensors.safe_open(tmp_path / "x", "pt") as file:
        metadata, tensors = file.metadata(), safetensors.torch.load_file(tmp_path / "x") | change
    safetensors.torch.save_file({k: v for k, v in tensors.items() if v is not None}, tmp_path / "y", metadata)
    with pytest.raises(ValueError, match=cause):
        recurra.Model.load(tmp_path / "y")
