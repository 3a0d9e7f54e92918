"""Checks the GPU planner over hidden and batch sizes, and draws the heat map of docs/performance.md.

    python scripts/sweep.py measure sweep.json [--dtype float16] [--train] [--thin 2]
    python scripts/sweep.py report sweep.json

Each point is one LSTM layer with I = H over 64 steps. Its time is the device's: the call is queued behind a delay, so
that the host's launches do not count.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import recurra
import recurra.nn
from recurra.bench._accuracy import error_floor
from recurra.bench._timing import device_ms

# Once the device is full, time grows with the work. So from one size to the next, work grows by a third at most,
# except at sizes too small to fill it.
HIDDEN = [16, 23, 32, 33, 45, 64, 65, 80, 97, 112, 128, 129, 150, 172, 197, 225, 256, 257, 295, 336, 384, 440, 501, 512]
HIDDEN += [513, 580, 640, 730, 830, 925, 1024, 1150, 1301, 1480, 1700, 1900, 2048, 2301, 2560]
BATCH = [1, 2, 3, 5, 8, 11, 14, 17, 22, 28, 37, 48, 64, 85, 112, 149, 196, 256, 341, 448, 577, 768, 1024]
BATCH += [1301, 1640, 2048]
STEPS = 64
FORCED = ("block", "cluster", "grid", "stepwise")

Point = dict[str, Any]


class Sweep:
    def __init__(self, dtype: torch.dtype, training: bool, thin: int) -> None:
        self.dtype, self.training = dtype, training
        self.hidden, self.batch = HIDDEN[::thin], BATCH[::thin]
        self.device = torch.device("cuda")
        self.noise = torch.randn(STEPS * max(self.batch) * max(self.hidden), dtype=dtype, device=self.device)

    def layer(self, nn: Any, size: int) -> torch.nn.LSTM:
        torch.manual_seed(0)
        layer: torch.nn.LSTM = nn.LSTM(size, size, dtype=self.dtype, device=self.device).train(self.training)
        return layer

    def input(self, layer: torch.nn.LSTM, batch: int) -> torch.Tensor:
        return self.noise[: STEPS * batch * layer.input_size].view(STEPS, batch, -1)

    def kernels(self, layer: torch.nn.LSTM, batch: int) -> dict[str, str]:
        """The forward kernel of each back end that serves the point. Asking compiles it."""
        found = {}
        for name in ("auto", *FORCED):
            with recurra.backend(name), torch.set_grad_enabled(self.training), contextlib.suppress(NotImplementedError):
                found[name] = recurra.explain(layer, self.input(layer, batch))[0].kernel
        return found

    def rows(self) -> Iterator[list[Point]]:
        """The points of each hidden size."""
        for size in self.hidden:
            ours, peer = self.layer(recurra.nn, size), self.layer(torch.nn, size)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                kernels = list(pool.map(functools.partial(self.kernels, ours), self.batch))
            with torch.set_grad_enabled(self.training):
                yield [self.point(ours, peer, *each) for each in zip(self.batch, kernels, strict=True)]

    def point(self, ours: torch.nn.LSTM, peer: torch.nn.LSTM, batch: int, kernels: dict[str, str]) -> Point:
        x = self.input(ours, batch)
        ms, error = {}, 0.0
        ms["torch"], expected = self.time(peer, x)
        for name in kernels:
            if name == kernels["auto"] and not self.training:
                ms[name] = ms["auto"]
                continue
            with recurra.backend(name):
                ms[name], actual = self.time(ours, x)
            error = max(error, ((actual - expected).norm() / expected.norm()).nan_to_num(1).item())
        # Each side may be a floor away from the truth.
        agrees = error <= 2 * error_floor(self.dtype, self.device)
        shape = {"hidden": ours.hidden_size, "batch": batch}
        return shape | {"kernel": kernels["auto"], "ms": ms, "error": error, "agrees": agrees}

    def time(self, layer: torch.nn.LSTM, x: torch.Tensor) -> tuple[float, torch.Tensor]:
        """The device's time and the output, or in training the recurrent weights' gradient."""

        def call() -> torch.Tensor:
            y: torch.Tensor = layer(x)[0]
            return torch.autograd.grad(y, list(layer.parameters()), x)[1] if self.training else y

        ms, result = device_ms(call)
        return ms, result.float()


def shortfall(point: Point) -> float:
    """The planner's time over that of the best forced strategy."""
    return float(point["ms"]["auto"] / min(ms for name, ms in point["ms"].items() if name in FORCED))


def report(run: dict[str, Any], chart: Path) -> None:
    points = {(point["hidden"], point["batch"]): point for point in run["points"]}
    hidden, batch = (sorted(set(axis)) for axis in zip(*points, strict=True))
    pairs = [((low, b), (high, b)) for low, high in itertools.pairwise(hidden) for b in batch]
    pairs += [((h, low), (h, high)) for low, high in itertools.pairwise(batch) for h in hidden]
    rises = {pair: points[pair[1]]["ms"]["auto"] / points[pair[0]]["ms"]["auto"] for pair in pairs}
    speedups = {shape: point["ms"]["torch"] / point["ms"]["auto"] for shape, point in points.items()}
    findings: list[tuple[str, dict[Any, float], float]] = [
        ("results differ from torch.nn's", {at: p["error"] * (not p["agrees"]) for at, p in points.items()}, 0),
        ("over 15% slower than a forced strategy", {at: shortfall(p) for at, p in points.items()}, 1.15),
        ("time rises over 1.5x between neighbours", rises, 1.5),
        ("time over torch.nn's", {at: 1 / speedup for at, speedup in speedups.items()}, 1),
    ]
    for title, values, limit in findings:
        beyond = sorted(((value, at) for at, value in values.items() if value > limit), reverse=True)
        print(f"{title}: {len(beyond)} of {len(values)}", *(f"  {value:.3g} at {at}" for value, at in beyond), sep="\n")

    figure = Figure(figsize=(3 + 0.36 * len(batch), 1.5 + 0.25 * len(hidden)), layout="constrained")
    axes = figure.subplots()
    grid = np.array([[speedups[h, b] for b in batch] for h in hidden])
    image = axes.imshow(grid, cmap="RdBu", norm=LogNorm(1 / 16, 16), origin="lower", aspect="auto")
    for (row, column), value in np.ndenumerate(grid):
        label = f"{value:.1f}{points[hidden[row], batch[column]]['kernel'][0]}"
        axes.text(column, row, label, ha="center", va="center", size=6.5, color="white" if value > 5 else "black")
    axes.set_xticks(range(len(batch)), map(str, batch), size=8)
    axes.set_yticks(range(len(hidden)), map(str, hidden), size=8)
    axes.set(xlabel="batch size; b, c, g and s are block, cluster, grid and stepwise", ylabel="hidden size")
    axes.set_title(f"cuDNN's time over Recurra's, on the device\n{run['setting']}", size=10)
    figure.colorbar(image, ticks=[0.25, 1, 4, 16], format="%gx").minorticks_off()
    figure.savefig(chart, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("measure", "report"))
    parser.add_argument("file", type=Path, help="the times; the heat map goes beside them")
    parser.add_argument("--dtype", choices=("float32", "float16"), default="float32")
    parser.add_argument("--train", action="store_true", help="time forward and backward")
    parser.add_argument("--thin", type=int, choices=range(1, 9), default=1, help="take every Nth size")
    arguments = parser.parse_args()
    if arguments.action == "measure":
        pass_ = "training" if arguments.train else "inference"
        setting = f"LSTM, I = H, T = {STEPS}, {arguments.dtype}, {pass_}, {torch.cuda.get_device_name()}"
        points: list[Point] = []
        for row in Sweep(getattr(torch, arguments.dtype), arguments.train, arguments.thin).rows():
            points += row
            arguments.file.write_text(json.dumps({"setting": setting, "points": points}), encoding="utf-8")
            print(f"H = {row[0]['hidden']} done at {time.strftime('%X')}", file=sys.stderr)
    report(json.loads(arguments.file.read_text(encoding="utf-8")), arguments.file.with_suffix(".png"))


if __name__ == "__main__":
    main()
