"""Other people's models, unmodified, with and without `recurra.install()`: checks their results, then times them.

    pip install torchaudio transformers lightning
    python examples/real_models.py [NAME ...]

The models have their published sizes and random weights. The error is the largest among the outputs and the recurrent
layers' gradient, against PyTorch's own kernels without TF32. The exit status is 1 if Recurra's is above both twice
PyTorch's and a floor.
"""

import argparse
import contextlib
import copy
import logging
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import recurra

Step = Callable[[], list[Tensor]]


class Size(NamedTuple):
    device: str
    dtype: torch.dtype
    batch: int
    frames: int  # of speech, at 75 to 100 a second

    def random(self, *shape: int) -> Tensor:
        return torch.randn(self.batch, *shape).to(self.device, self.dtype)


def passes(model: torch.nn.Module, forward: Step) -> dict[str, Step]:
    recurrent = [
        weight for layer in model.modules() if isinstance(layer, torch.nn.RNNBase) for weight in layer.parameters()
    ]

    def infer() -> list[Tensor]:
        model.eval()
        with torch.no_grad():
            return forward()

    def train() -> list[Tensor]:
        model.train().zero_grad()
        outputs = forward()
        torch.stack([output.square().mean() for output in outputs]).sum().backward()
        return [*outputs, torch.cat([weight.grad.flatten() for weight in recurrent if weight.grad is not None])]

    return {"infer": infer, "train": train}


def deepspeech(size: Size) -> dict[str, Step]:
    """A two-way ReLU RNN of 2048 units."""
    from torchaudio.models import DeepSpeech

    model, x = DeepSpeech(80).to(size.device, size.dtype), size.random(1, size.frames, 80)
    return passes(model, lambda: [model(x)])


def tacotron2(size: Size) -> dict[str, Step]:
    """A two-way LSTM on packed text. Its decoder is a loop over LSTMCell, which stays with PyTorch."""
    from torchaudio.models import Tacotron2

    model, frames = Tacotron2().to(size.device, size.dtype), size.frames // 2
    tokens, mel = torch.randint(148, (size.batch, frames), device=size.device), size.random(80, frames)
    lengths = torch.linspace(frames, frames // 2, size.batch, device=size.device).long()
    return passes(model, lambda: list(model(tokens, lengths, mel, lengths)))


def wavernn(size: Size) -> dict[str, Step]:
    """Two GRUs of 512 units, which take a step a sample."""
    from torchaudio.models import WaveRNN

    model, frames = WaveRNN([5, 5, 8], 512, hop_length=200).to(size.device, size.dtype), max(1, size.frames // 40)
    waveform, spectrogram = size.random(1, 200 * frames), size.random(1, 128, frames + 4)
    return passes(model, lambda: [model(waveform, spectrogram)])


def encodec(size: Size) -> dict[str, Step]:
    """Two layers of LSTM of 512 units in the encoder, and two in the decoder."""
    from transformers import EncodecConfig, EncodecModel

    model: Any = EncodecModel(EncodecConfig())
    model.to(size.device, size.dtype)
    for quantizer in model.quantizer.layers:
        quantizer.codebook.embed.normal_()
    audio, latents = size.random(1, 320 * size.frames), []
    model.encoder.register_forward_hook(lambda _module, _input, output: latents.append(output))
    # A rounding error can change a code, so what is compared is the encoder's output, and the decoding of fixed codes.
    codes = torch.randint(1024, (1, size.batch, 2, size.frames), device=size.device)

    def forward() -> list[Tensor]:
        model.encode(audio)
        return [latents.pop(), model.decode(codes, [None])[0]]

    return passes(model, forward)


def lightning(size: Size) -> dict[str, Step]:
    """Ten updates of a language model, with two layers of LSTM of 512 units, in mixed precision."""
    import lightning
    from lightning.fabric.plugins.environments.lightning import LightningEnvironment

    class LanguageModel(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.embedding, self.head = torch.nn.Embedding(64, 128), torch.nn.Linear(512, 64)
            self.lstm = torch.nn.LSTM(128, 512, 2, batch_first=True)
            self.losses: list[Tensor] = []

        def training_step(self, text: Tensor) -> Tensor:
            scores = self.head(self.lstm(self.embedding(text[:, :-1]))[0])
            loss = torch.nn.functional.cross_entropy(scores.flatten(0, 1), text[:, 1:].flatten())
            self.losses.append(loss.detach())
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters(), 3e-4)

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    untrained = LanguageModel().to(size.device)
    texts: Any = (torch.randint(64, (10 * size.batch, 1)) + torch.arange(size.frames + 1)) % 64
    batches = torch.utils.data.DataLoader(texts, size.batch)
    precision: Any = "16-mixed" if size.device == "cuda" else "bf16-mixed"
    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)

    def fit() -> list[Tensor]:
        model = copy.deepcopy(untrained)
        model.lstm.flatten_parameters()
        alone: Any = {"devices": 1, "plugins": LightningEnvironment()}  # or it looks for a cluster, and may start MPI
        trainer = lightning.Trainer(accelerator=size.device, precision=precision, max_epochs=1, **alone, **quiet)
        # Under autocast, PyTorch's LSTM asks oneDNN for bfloat16 even on a processor where that raises.
        with torch.backends.mkldnn.flags(enabled=torch.ops.mkldnn._is_mkldnn_bf16_supported(), allow_tf32=None):
            trainer.fit(model, batches)
        return [torch.stack(model.losses)]

    return {"fit": fit}


MODELS = {build.__name__: build for build in (deepspeech, tacotron2, wavernn, encodec, lightning)}
FLOORS = {"infer": 1e-3, "train": 1e-3, "fit": 8e-3}  # those of TF32 and of bfloat16


@contextlib.contextmanager
def installed() -> Iterator[None]:
    recurra.install()
    try:
        yield
    finally:
        recurra.uninstall()


def results_of(step: Step) -> list[Tensor]:
    torch.manual_seed(1)  # for the models' own dropout
    return [tensor.detach() for tensor in step()]


def error_of(actual: list[Tensor], reference: list[Tensor]) -> float:
    return max(float(((a - r).norm() / r.norm()).nan_to_num(1)) for a, r in zip(actual, reference, strict=True))


def seconds_of(step: Step, budget: float) -> float:
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        step()[-1].flatten()[0].item()  # waits for the device
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--budget", type=float, default=0.4, help="seconds for each measurement")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"there is no model called {unknown.pop()!r}")
    if arguments.batch < 2 or arguments.frames < 8:
        parser.error("the models need a batch of 2 and 8 frames, or more")

    warnings.filterwarnings("ignore", module="lightning")
    size = Size("cuda" if torch.cuda.is_available() else "cpu", torch.float32, arguments.batch, arguments.frames)
    print(f"{torch.cuda.get_device_name() if size.device == 'cuda' else 'CPU'}, PyTorch {torch.__version__}")
    print(f"{'':17}{'PyTorch':>12}{'Recurra':>12}{'speed':>8}   errors")
    failed = False
    for name in arguments.names or MODELS:
        torch.manual_seed(0)
        for kind, step in MODELS[name](size).items():
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                reference = results_of(step)
            errors, seconds = [], []
            for context in (contextlib.nullcontext(), installed()):
                with context:
                    errors.append(error_of(results_of(step), reference))
                    seconds.append(seconds_of(step, arguments.budget))
            wrong = not errors[1] <= max(2 * errors[0], FLOORS[kind])
            failed |= wrong
            times = "".join(f"{1e3 * each:9.1f} ms" for each in seconds)
            verdict = f"{errors[0]:.0e}, {errors[1]:.0e}{'  WRONG' * wrong}"
            print(f"{name:11}{kind:6}{times}{seconds[0] / seconds[1]:7.2f}x   {verdict}", flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
