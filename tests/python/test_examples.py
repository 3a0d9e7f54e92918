import math
import re
import wave

import numpy as np
import pytest
import torch
from cases import report_of, tf32
from serving import silero_file

import recurra


def last_percentage(printed):
    return int(re.findall(r"(\d+)%", printed)[-1])


def test_the_agent_learns_to_remember(example, device, capsys):
    example("recurrent_ppo", "--updates", 12, device=device).main()
    assert last_percentage(capsys.readouterr().out) > 60  # guessing gets 25


def test_sb3_s_recurrent_ppo_ends_with_the_same_weights_in_one_call_a_minibatch(example, device, capsys, monkeypatch):
    pytest.importorskip("sb3_contrib")
    module = example("sb3_recurrent_ppo", "--updates", 1, "--steps", 16, "--epochs", 2, device=device)
    with tf32(False), recurra.report() as found:
        assert module.main() == 0
    assert "with resets=" in capsys.readouterr().out
    (training,) = [row for row in report_of(found)[0] if row["pass"] == "train"]
    assert int(training["calls"]) == 2 * 2 * 2  # epochs, minibatches, and the actor and the critic

    forward = recurra.nn.LSTM.forward
    monkeypatch.setattr(recurra.nn.LSTM, "forward", lambda layer, x, hx, resets: forward(layer, x, hx))
    assert module.main() == 1


def test_the_tagger_learns_from_both_sides(example, device, capsys):
    example("bilstm_tagger", "--steps", 60, device=device).main()
    assert last_percentage(capsys.readouterr().out) > 85  # one side alone allows about 75


def tone(rate, seconds=1.0):
    return 0.5 * torch.sin(2 * math.pi * 440 * torch.arange(int(rate * seconds), dtype=torch.float64) / rate)


def write_wav(path, samples, rate=16_000, width=2, channels=1):
    levels = (samples * 2 ** (8 * width - 1)).round().long().repeat_interleave(channels) + 128 * (width == 1)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(b"".join(level.to_bytes(width, "little", signed=width > 1) for level in levels.tolist()))
    return path


@pytest.fixture
def speaker_words(example, tmp_path):
    """A command line with two sounds, and untrained weights in the published file's layout."""
    torch.save(
        {"model_state": example("speaker_embeddings", device=None).SpeakerEncoder().state_dict()}, tmp_path / "w.pt"
    )
    sounds = write_wav(tmp_path / "tone.wav", tone(16_000)), write_wav(tmp_path / "hiss.wav", torch.rand(40_000) - 0.5)
    return "--weights", tmp_path / "w.pt", *sounds


def test_a_converted_speaker_encoder_gives_the_same_embeddings(example, speaker_words, device, capsys):
    assert example("speaker_embeddings", *speaker_words, device=device).main() == 0
    assert f"3 pieces of speech on {device}" in capsys.readouterr().out


def test_other_embeddings_fail_the_speaker_example(example, speaker_words, monkeypatch):
    forward = recurra.nn.LSTM.forward
    monkeypatch.setattr(recurra.nn.LSTM, "forward", lambda layer, x: forward(layer, x * 1.1))
    assert example("speaker_embeddings", *speaker_words).main() == 1


@pytest.mark.parametrize(("rate", "width", "channels"), [(16_000, 2, 1), (44_100, 3, 2), (8_000, 1, 1), (48_000, 4, 1)])
def test_any_pcm_wav_reads_as_the_same_sound(example, rate, width, channels, tmp_path):
    path = write_wav(tmp_path / "tone.wav", tone(rate), rate, width, channels)
    torch.testing.assert_close(example("speaker_embeddings").read_speech(path), tone(16_000).float(), rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("name", "cause"), [("tone.wav", "cannot be read as WAV"), ("w.pt", "is not Resemblyzer's pretrained.pt")]
)
def test_a_wrong_file_is_named(example, speaker_words, name, cause, tmp_path, capsys):
    (tmp_path / name).write_text("something else entirely")
    with pytest.raises(SystemExit):
        example("speaker_embeddings", *speaker_words).main()
    assert f"{name}' {cause}" in capsys.readouterr().err


def vowels(rate):
    """Two seconds: silence, then from 0.5 s to 1.5 s a buzz with a moving pitch through moving formants."""
    time = torch.arange(rate, dtype=torch.float64) / rate
    pitch = 130 + 30 * torch.sin(2 * math.pi * 1.5 * time)
    harmonics = torch.arange(1, 25)[:, None]
    formants = 600 + 250 * torch.sin(2 * math.pi * 3 * time), 1500 + 500 * torch.cos(2 * math.pi * 2 * time), 2600
    gains = sum(1 / (1 + ((harmonics * pitch - formant) / 90) ** 2) for formant in formants) / harmonics**0.5
    voice = (gains * torch.sin(2 * math.pi * harmonics * pitch.cumsum(0) / rate)).sum(0)
    return torch.nn.functional.pad(0.5 * voice / voice.abs().max(), (rate // 2, rate // 2))


def test_the_streamed_detector_gives_sileros_own_probabilities(example, tmp_path):
    original = pytest.importorskip("onnxruntime").InferenceSession(silero_file("silero_vad.onnx"))
    module = example("voice_activity")
    frames = module.read_frames(write_wav(tmp_path / "voice.wav", vowels(16_000)))
    expected, state = [], np.zeros((2, 1, 128), np.float32)
    for before, frame in zip([0 * frames[0], *frames], frames, strict=False):
        samples = np.concatenate([before[-64:], frame])[None]
        probability, state = original.run(None, {"input": samples, "state": state, "sr": np.array(16_000)})
        expected.append(probability.item())
    assert min(expected) < 0.1 < 0.9 < max(expected)
    assert list(map(module.Detector(module.installed_weights()), frames)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("rate", "width", "channels"), [(16_000, 2, 1), (44_100, 3, 2), (8_000, 1, 1)])
def test_the_detector_finds_where_a_voice_starts(example, rate, width, channels, tmp_path, capsys):
    pytest.importorskip("safetensors")
    silero_file("silero_vad_16k.safetensors")
    example("voice_activity", write_wav(tmp_path / "voice.wav", vowels(rate), rate, width, channels)).main()
    assert 0.45 < float(re.match(r"speech from (\S+) s", capsys.readouterr().out)[1]) < 0.7


@pytest.mark.filterwarnings("error:.*runs as a Python loop")
def test_a_cell_of_ones_own_learns_to_add(example, capsys, device):
    example("own_cell", device=device).main()
    assert float(re.match(r"squared error (\S+)", capsys.readouterr().out)[1]) < 0.02
