"""A trained network, converted in one line: Resemblyzer's speaker encoder gives the same embeddings on Recurra.

    pip install --no-deps resemblyzer      # only its weights are read
    python examples/speaker_embeddings.py alice.wav bob.wav

The exit status is 1 if Recurra's error against float64 breaks the error rule.
"""

import argparse
import copy
import hashlib
import importlib.util
import io
import math
import pickle
import sys
import wave
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import recurra

# What the network was trained on: 1.6 s of a power (not log) mel spectrogram, from speech at -30 dBFS or louder.
RATE, WINDOW, HOP, BANDS, FRAMES, LOUDNESS = 16_000, 400, 160, 40, 160, 10 ** (-30 / 20)
MOST_SECONDS = 60  # of each file
PUBLISHED_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"


class SpeakerEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(BANDS, 256, num_layers=3, batch_first=True)
        self.linear = torch.nn.Linear(256, 256)

    def forward(self, pieces: Tensor) -> Tensor:
        """A unit vector for each piece of [FRAMES, BANDS]."""
        _, (h, _) = self.lstm(pieces)
        return torch.nn.functional.normalize(self.linear(h[-1]).relu(), dim=1)


def load_encoder(path: Path | None) -> SpeakerEncoder:
    if path is None:
        package = importlib.util.find_spec("resemblyzer")  # finds it without importing it
        if package is None or package.origin is None:
            raise ValueError("the weights are missing: pip install --no-deps resemblyzer, or give --weights")
        path = Path(package.origin).with_name("pretrained.pt")
    encoder, data = SpeakerEncoder(), path.read_bytes()
    # The published file is too old for PyTorch's safe loader, so that file alone, byte for byte, is trusted.
    published = hashlib.sha256(data).hexdigest() == PUBLISHED_SHA256
    try:
        weights = torch.load(io.BytesIO(data), map_location="cpu", weights_only=not published)["model_state"]
        encoder.load_state_dict({name: weights[name] for name in encoder.state_dict()})
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(f"{str(path)!r} is not Resemblyzer's pretrained.pt") from error
    return encoder.eval()


def read_speech(path: Path) -> Tensor:
    """The samples of a PCM WAV file, in one channel at RATE."""
    try:
        with wave.open(str(path)) as file:
            channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
            data = file.readframes(MOST_SECONDS * rate)
    except (wave.Error, EOFError) as error:
        cause = str(error) or "it ends too soon"
        raise ValueError(f"{str(path)!r} cannot be read as WAV ({cause}); save it as 16-bit PCM") from error
    count = len(data) // (channels * width)
    if count == 0 or count * RATE < WINDOW * rate:
        raise ValueError(f"{str(path)!r} has {count} samples, which is less than {1000 * WINDOW // RATE} ms")
    # Samples are little-endian and signed, except that 8-bit ones have an offset.
    octets = np.frombuffer(data, np.uint8, count * channels * width).reshape(count, channels, width)
    fractions = octets @ 256.0 ** np.arange(-width, 0)
    samples = torch.from_numpy(2 * (fractions if width == 1 else (fractions + 0.5) % 1) - 1).mean(1)
    if not samples.any():
        raise ValueError(f"{str(path)!r} is silent")
    spectrum = torch.fft.rfft(samples, norm="forward")
    resampled: Tensor = torch.fft.irfft(spectrum, count * RATE // rate, norm="forward")
    return resampled.float()


def mel_filters() -> Tensor:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (mel 15) and logarithmic above."""
    growth = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(RATE / 2 / 1000) / growth, BANDS + 2)
    edges = torch.where(mels < 15, mels * 1000 / 15, 1000 * torch.exp(growth * (mels - 15)))[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, RATE / 2, WINDOW // 2 + 1)
    return torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).relu() * 2 / (high - low)


def mel_pieces(speech: Tensor) -> Tensor:
    """Half-overlapping pieces of the spectrogram: [pieces, FRAMES, BANDS]. Pauses are left in."""
    speech = speech * (LOUDNESS / speech.square().mean().sqrt()).clamp(1, 1e6)
    speech = torch.nn.functional.pad(speech, (0, max(0, FRAMES * HOP - len(speech))))
    window = torch.hann_window(WINDOW)
    power = torch.stft(speech, WINDOW, HOP, window=window, pad_mode="constant", return_complex=True).abs().square()
    return (mel_filters() @ power).unfold(1, FRAMES, FRAMES // 2).permute(1, 2, 0).contiguous()


@torch.no_grad()
def compare(encoder: SpeakerEncoder, recordings: list[Tensor], names: list[str]) -> bool:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pieces = torch.cat(recordings).to(device)
    exact = copy.deepcopy(encoder).to(device, torch.float64)(pieces.double())
    before = encoder.to(device)(pieces)
    after = recurra.accelerate(encoder)(pieces)  # the one line

    kernels = sorted({choice.kernel for choice in recurra.explain(encoder.lstm, pieces)})
    print(f"{len(pieces)} pieces of speech on {device}; kernel: {', '.join(kernels)}")
    print("\nHow alike the voices are (cosine), by torch.nn and by Recurra:")
    tables = []
    for embeddings in before, after:
        voices = torch.stack([part.mean(0) for part in embeddings.split([len(r) for r in recordings])])
        voices = torch.nn.functional.normalize(voices, dim=1)
        tables.append([" ".join(f"{cosine:.4f}" for cosine in line) for line in (voices @ voices.T).tolist()])
    for theirs, ours, name in zip(*tables, names, strict=True):
        print(f"  {theirs}  |  {ours}  {name!r}")

    their_error, our_error = (float((result - exact).norm() / exact.norm()) for result in (before, after))
    tf32 = device.type == "cuda" and torch.backends.cudnn.rnn.fp32_precision == "tf32"  # type: ignore[attr-defined]
    limit = max(2 * their_error, 1e-3 if tf32 else 2e-6)
    print(f"\nError against float64: torch.nn {their_error:.1e}, Recurra {our_error:.1e}, limit {limit:.1e}")
    return our_error <= limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="WAV", help=f"speech; the first {MOST_SECONDS} s count")
    parser.add_argument("--weights", type=Path, help="pretrained.pt (default: the installed package's)")
    arguments = parser.parse_args()
    try:
        recordings = [mel_pieces(read_speech(path)) for path in arguments.files]
        encoder = load_encoder(arguments.weights)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    same = compare(encoder, recordings, [path.name for path in arguments.files])
    print("The embeddings are the same." if same else "The embeddings DIFFER.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
