"""Other people's models, from examples/real_models.py, give on Recurra what they give on PyTorch."""

import pytest
import torch
from cases import passes_of
from oracle import assert_near

from recurra.nn import _engine

NEEDS = {"deepspeech": "torchaudio", "tacotron2": "torchaudio", "wavernn": "torchaudio", "encodec": "transformers"}


@pytest.mark.parametrize("name", NEEDS)
def test_a_model_infers_and_trains_as_on_pytorch(example, engine_calls, device, name):
    pytest.importorskip(NEEDS[name])
    models = example("real_models", device=device)
    for kind, step in models.MODELS[name](models.Size(device, torch.float64, 2, 8)).items():
        expected = models.results_of(step)
        assert engine_calls == []
        with models.installed():
            assert_near(models.results_of(step), expected, 1e-10)
        assert set(passes_of(engine_calls)) == ({"forward", "backward"} if kind == "train" else {"forward"})


def test_lightning_trains_in_mixed_precision(example, engine_calls, device, capsys):
    pytest.importorskip("lightning")
    assert example("real_models", "lightning", "--batch=2", "--frames=8", "--budget=0", device=device).main() == 0
    assert "lightning  fit" in capsys.readouterr().out
    assert passes_of(engine_calls) == ["forward", "backward"] * 20


@pytest.mark.parametrize(("name", "package"), [("wavernn", "torchaudio"), ("lightning", "lightning")])
def test_wrong_gradients_fail_the_comparison(example, monkeypatch, capsys, name, package):
    pytest.importorskip(package)
    backward = _engine.backward
    monkeypatch.setattr(_engine, "backward", lambda *a: tuple(g if g is None else -g for g in backward(*a)))
    assert example("real_models", name, "--batch=2", "--frames=8", "--budget=0").main() == 1
    assert capsys.readouterr().out.count("WRONG") == 1
