"""int8 on trained weights and recorded speech. `pytest -s` prints the errors."""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from serving import silero_file

import recurra
from recurra.bench._suite import parse_shape

RECORDINGS = sorted(Path("/usr/share/pocketsphinx/test/data").glob("*/*.wav"))

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.skipif(not RECORDINGS, reason="the speech is in Debian's pocketsphinx-testdata")


def silero(example):
    module, frames = example("voice_activity"), []
    detector = module.Detector(silero_file("silero_vad_16k.safetensors"))
    detector.stream = SimpleNamespace(step=lambda x: frames.append(x) or x)
    for frame in np.concatenate([*map(module.read_frames, RECORDINGS)]):
        detector(frame)
    layer = torch.nn.LSTM(128, 128)
    layer.load_state_dict(
        {f"{key.split('.')[1]}_l0": torch.tensor(value) for key, value in detector.weights.items() if "lstm" in key}
    )
    return layer, torch.tensor(np.stack(frames), dtype=torch.float32)


def resemblyzer(example):
    if importlib.util.find_spec("resemblyzer") is None:
        pytest.skip("pip install --no-deps resemblyzer")
    module = example("speaker_embeddings")
    layer = module.load_encoder(None).lstm
    layer.batch_first = False
    return layer, torch.cat([module.mel_pieces(module.read_speech(path)) for path in RECORDINGS]).transpose(0, 1)


@pytest.mark.parametrize("network", [silero, resemblyzer])
@torch.no_grad()
def test_int8_errs_no_more_than_onnx_runtimes_with_a_scale_for_each_channel(network, example):
    from recurra.bench._onnxruntime import Session

    layer, x = network(example)
    model = recurra.Model.from_torch(layer)
    outputs = {each: model.quantized(each)(x)[0] for each in ("float16", "bfloat16", "int8")}
    # The peer is at its best on one sequence at a time, since a batch would share its scales.
    row = parse_shape(f"input={x.shape[2]},hidden={layer.hidden_size},layers={layer.num_layers},steps={len(x)},batch=1")
    sequence = torch.empty_like(x[:, :1], memory_format=torch.contiguous_format)
    call = Session(row, layer, sequence, [], 1, "channel").calls()[0]
    outputs["peer"] = np.concatenate([(sequence.copy_(each), call()[0])[1] for each in x.split(1, 1)], 1)

    exact = layer.double()(x.double())[0].numpy()
    errors = {name: np.linalg.norm(y - exact) / np.linalg.norm(exact) for name, y in outputs.items()}
    print(network.__name__, *(f"{name} {error:.3%}" for name, error in errors.items()))
    assert errors["int8"] <= min(errors["peer"], 0.03)
    assert errors["float16"] < 1e-3
    assert errors["bfloat16"] < 8e-3
