"""Compares recurra.nn with torch.nn on a CPU over steps, batch and hidden sizes, and lists where it is slower.

    python scripts/sweep_cpu.py [--cell gru] [--dtype bfloat16|autocast] [--train] [--threads 4]

Each point is one layer with I = H, called from a given state. Its time is the least of calls that take turns with
PyTorch's. The exit status is 1 if any results differ.
"""

import argparse
import itertools
import math
import statistics
import sys
import time

import torch

import recurra
import recurra.nn
from recurra.bench._accuracy import error_floor

STEPS = [1, 2, 5, 16, 17, 64]
BATCH = [1, 2, 5, 17, 64]
HIDDEN = [16, 64, 150, 256, 512, 1024]


class Point:
    def __init__(self, options: argparse.Namespace, hidden: int) -> None:
        self.train, self.autocast = options.train, options.dtype == "autocast"
        self.dtype = torch.float32 if self.autocast else getattr(torch, options.dtype)
        self.layers = [
            getattr(nn, options.cell.upper())(hidden, hidden).to(self.dtype) for nn in (torch.nn, recurra.nn)
        ]
        self.layers[1].load_state_dict(self.layers[0].state_dict())

    def call(self, layer: torch.nn.RNNBase, x: torch.Tensor) -> torch.Tensor:
        """The output, or in training the recurrent weights' gradient."""
        state = x.detach()[:1]
        with torch.autocast("cpu", enabled=self.autocast):
            y: torch.Tensor = layer(x, (state, state) if isinstance(layer, torch.nn.LSTM) else state)[0]
        return torch.autograd.grad(y, [x, *layer.parameters()], y.detach())[2] if self.train else y

    def measure(self, steps: int, batch: int, budget: float) -> tuple[list[float], bool]:
        """PyTorch's seconds and ours, and whether the results agree."""
        x = torch.randn(steps, batch, self.layers[0].input_size, dtype=self.dtype, requires_grad=self.train)
        expected, actual = (self.call(layer, x).float() for layer in self.layers)
        floor = error_floor(torch.bfloat16 if self.autocast else self.dtype, x.device)
        least, rounds, end = [math.inf, math.inf], 0, time.perf_counter() + budget
        while (rounds := rounds + 1) <= 2 or time.perf_counter() < end:
            for index in 0, 0, 1, 1:  # the second of each finds its own weights cached
                start = time.perf_counter()
                self.call(self.layers[index], x)
                least[index] = min(least[index], time.perf_counter() - start)
        # Each side may be a floor away from the truth.
        return least, bool((actual - expected).norm() <= 2 * floor * expected.norm())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cell", choices=("lstm", "gru", "rnn"), default="lstm")
    parser.add_argument("--dtype", choices=("float32", "float64", "float16", "bfloat16", "autocast"), default="float32")
    parser.add_argument("--train", action="store_true", help="time forward and backward")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--budget", type=float, default=0.05, help="seconds for each point")
    parser.add_argument("--most", type=float, default=3e8, help="leave out points where T x B x H x H is larger")
    for name, sizes in ("steps", STEPS), ("batch", BATCH), ("hidden", HIDDEN):
        parser.add_argument(f"--{name}", type=int, nargs="+", default=sizes)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(options.train)

    speedups, differing = {}, []
    print(f"PyTorch's time over Recurra's, and Recurra's in ms, at T = {', '.join(map(str, options.steps))}")
    for hidden, batch in itertools.product(options.hidden, options.batch):
        point, line = Point(options, hidden), ""
        for steps in (steps for steps in options.steps if steps * batch * hidden**2 <= options.most):
            with recurra.backend(options.backend):
                (theirs, ours), agrees = point.measure(steps, batch, options.budget)
            speedups[steps, batch, hidden] = theirs / ours
            differing += [(steps, batch, hidden)] * (not agrees)
            line += f" {theirs / ours:6.2f}x {1e3 * ours:<6.3g}"
        print(f"H = {hidden:<4} B = {batch:<3}{line}".rstrip(), flush=True)
    losses = ", ".join(f"{value:.2f}x at {at}" for at, value in speedups.items() if value < 1) or "none"
    print(f"geometric mean {statistics.geometric_mean(speedups.values()):.2f}x over {len(speedups)} points")
    print(f"slower, by (T, B, H): {losses}\nresults differ: {differing or 'none'}")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
