"""Finds the speech in a recording with Silero VAD, 32 ms at a time. Its LSTM is a Recurra stream; the rest is NumPy.

pip install --no-deps silero-vad      # only its weights are read
python examples/voice_activity.py talk.wav
"""

import argparse
import importlib.util
import itertools
import wave
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import recurra

Array = NDArray[np.float32]

RATE, FRAME, CONTEXT = 16_000, 512, 64
STARTS, ENDS = 0.5, 0.35  # probabilities at which speech starts and ends


class Detector:
    """Call it with each frame in turn; it returns the probability of speech."""

    def __init__(self, path: Path) -> None:
        self.stream = recurra.Model.load(path).stream()  # the file's one LSTM, found by its tensors' names
        self.weights = safetensors.numpy.load_file(path)
        self.context = np.zeros(CONTEXT, np.float32)

    def __call__(self, frame: Array) -> float:
        samples = np.pad(np.concatenate([self.context, frame]), (0, CONTEXT), "reflect")
        self.context = frame[-CONTEXT:]
        x = np.hypot(*np.split(self.convolve("stft_conv", samples[None], stride=128), 2))
        for name, stride in ("conv1", 1), ("conv2", 2), ("conv3", 2), ("conv4", 1):
            x = self.convolve(name, np.pad(x, ((0, 0), (1, 1))), stride).clip(min=0)
        h = self.stream.step(x.T)
        return float(0.5 + 0.5 * np.tanh(0.5 * self.convolve("final_conv", h.T.clip(min=0), stride=1).item()))

    def convolve(self, name: str, x: Array, stride: int) -> Array:
        """x is [channels, time]."""
        kernel = self.weights[f"{name}.weight"]
        windows = sliding_window_view(x, kernel.shape[2], axis=1)[:, ::stride]
        y: Array = np.tensordot(windows, kernel, axes=([0, 2], [1, 2])) + self.weights.get(f"{name}.bias", 0)
        return y.T


def installed_weights() -> Path:
    package = importlib.util.find_spec("silero_vad")  # finds it without importing it, or PyTorch
    if package is None or package.origin is None:
        raise ValueError("the weights are missing: pip install --no-deps silero-vad, or give --weights")
    return Path(package.origin).parent / "data" / "silero_vad_16k.safetensors"


def read_frames(path: Path) -> Array:
    """A PCM WAV file as frames of one channel at RATE."""
    try:
        with wave.open(str(path)) as file:
            channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
            data = file.readframes(file.getnframes())
    except (wave.Error, EOFError) as error:
        raise ValueError(f"{str(path)!r} cannot be read as WAV ({error}); save it as 16-bit PCM") from error
    digits = np.frombuffer(data, np.uint8, len(data) - len(data) % (channels * width)).reshape(-1, channels, width)
    # Samples of one byte are offset, and longer ones are in two's complement.
    levels = digits @ 256.0 ** np.arange(-width, 0)
    samples = (2 * ((levels + 0.5 * (width > 1)) % 1) - 1).mean(axis=1)
    count = len(samples) * RATE // max(rate, 1)
    if rate == 0 or count < FRAME:
        raise ValueError(f"{str(path)!r} is shorter than one frame of {1000 * FRAME // RATE} ms")
    if rate != RATE:
        samples = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    frames: Array = np.pad(samples, (0, -count % FRAME)).astype(np.float32).reshape(-1, FRAME)
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="WAV")
    parser.add_argument("--weights", type=Path, help="silero_vad_16k.safetensors (default: the installed package's)")
    arguments = parser.parse_args()
    try:
        frames = read_frames(arguments.file)
        detector = Detector(arguments.weights or installed_weights())
    except (OSError, ValueError) as error:
        parser.error(str(error))

    start, speech = None, 0.0
    for index, probability in enumerate(itertools.chain(map(detector, frames), [0.0])):
        now = index * FRAME / RATE
        if start is None and probability >= STARTS:
            start = now
        elif start is not None and probability < ENDS:
            print(f"speech from {start:.2f} s to {now:.2f} s")
            speech += now - start
            start = None
    print(f"{speech:.2f} s of speech in {frames.size / RATE:.2f} s")


if __name__ == "__main__":
    main()
