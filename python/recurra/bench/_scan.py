"""`recurra bench --cells`: users' own cells through `recurra.scan`, against the Python loop, on the CPU."""

import functools
import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

import recurra
from recurra._processor import processor_name
from recurra._terminal import CommandError, make_console, printable
from recurra.bench._accuracy import Tensors, breach, error_floor, relative_errors
from recurra.bench._command import Options, forcing, unwritable
from recurra.bench._results import strict
from recurra.bench._timing import median_ms, peak_bytes
from recurra.bench._user_cases import CASES, Size, build, leaves, loop

_CPU = torch.device("cpu")
_BATCH, _ROUNDS = 4, 3
_WAYS: dict[str, Callable[..., Any]] = {"loop": loop, "recurra": functools.partial(recurra.scan, strict=True)}
# A rounding error can flip a spike, and all that follows it. So these are checked in float64.
_SPIKING = ("plif", "radlif")


@dataclass
class _Result:
    cell: str
    pass_: str
    size: Size
    ms: dict[str, float]  # by way, as are the next
    peak_bytes: dict[str, int]
    failure: str | None

    @property
    def speedup(self) -> float:
        return self.ms["loop"] / self.ms["recurra"]


def call_of(
    name: str, size: Size, way: str, dtype: torch.dtype, training: bool, draws: bool = False
) -> Callable[[], Tensors]:
    """Only a cell that `draws` is in training mode. Its numbers are then not those of the loop.

    The "truth" is the loop in float64, on the same rounded weights and data.
    """
    cell, xs, state = build(name, size, dtype, torch.float64 if way == "truth" else dtype)
    cell.train(draws)
    seed = torch.randn(size.T, size.B, size.H).to(dtype).to(state[0].dtype)

    def call() -> Tensors:
        with torch.set_grad_enabled(training):
            ys, last = _WAYS["loop" if way == "truth" else way](cell, xs, state)
        gradients: Sequence[Tensor] = torch.autograd.grad(ys, leaves(cell, xs, state), seed) if training else ()
        results = {"output": ys} | {f"state {index}": each for index, each in enumerate(last)}
        results |= {f"{index}.grad": each for index, each in enumerate(gradients)}
        return {key: each.detach() for key, each in results.items()}

    return call


def failure_of(name: str, size: Size, dtype: torch.dtype, training: bool) -> str | None:
    truth = call_of(name, size, "truth", dtype, training)()
    theirs, ours = (relative_errors(call_of(name, size, way, dtype, training)(), truth) for way in _WAYS)
    return breach(ours, theirs, error_floor(dtype, _CPU))


def _measure(name: str, pass_: str, budget: float) -> _Result:
    size, training = CASES[name].size._replace(B=_BATCH), pass_ == "train"
    failure = failure_of(name, size, torch.float64 if name in _SPIKING else torch.float32, training)
    calls = {way: call_of(name, size, way, torch.float32, training, draws=training) for way in _WAYS}
    for call in calls.values():
        call()
    # They take turns, so that a busy spell of the machine falls on both.
    rounds = [[median_ms(call, _CPU, budget / _ROUNDS, 1) for call in calls.values()] for _ in range(_ROUNDS)]
    ms = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return _Result(name, pass_, size, ms, {way: peak_bytes(call, _CPU) for way, call in calls.items()}, failure)


def _line(result: _Result) -> str:
    numbers = f"{result.size.T:5}{result.size.H:6}" + "".join(f"{each:10.2f}" for each in result.ms.values())
    memory = "".join(f"{each / 2**20:10.1f}" for each in result.peak_bytes.values())
    verdict = f"  FAILED: {result.failure}" if result.failure else f"{result.speedup:9.2f}x"
    return f"{result.cell:15}{result.pass_:6}{numbers}{memory}{verdict}"


def _mean(pass_: str, results: Sequence[_Result]) -> str:
    passed = [each for each in results if each.pass_ == pass_ and not each.failure]
    slower = ", ".join(f"{each.cell} {each.speedup:.2f}x" for each in passed if each.speedup < 1) or "none"
    mean = f"{statistics.geometric_mean(each.speedup for each in passed):.2f}x" if passed else "nothing"
    return f"{pass_}: {mean} over the loop on {len(passed)} cells; slower: {slower}"


def run(names: Sequence[str], only_pass: str | None, options: Options) -> int:
    """Measure those cells, or all; return 1 if any failed, and 0 otherwise."""
    if options.device == "gpu":
        raise CommandError("users' cells have kernels only on a CPU; drop --device")
    if unknown := [name for name in names if name not in CASES]:
        raise CommandError(f"there is no cell {unknown[0]!r}; choose from {', '.join(CASES)}")
    setting = {"device": processor_name(), "threads": torch.get_num_threads(), "torch": torch.__version__}
    console, results, passes = make_console(), list[_Result](), [only_pass] if only_pass else ["infer", "train"]

    def save() -> None:
        report = {"format": 1, **setting, "backend": options.backend, "results": [*map(asdict, results)]}
        try:
            options.output.write_text(json.dumps(strict(report), indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise unwritable(options.output, error) from error

    save()
    title = f"Users' cells in float32 at batch {_BATCH}, on {setting['device']} with {setting['threads']} thread(s)"
    console.print(title, style="bold")
    columns = "loop ms", "scan ms", "loop MiB", "scan MiB", "speed-up"
    console.print(f"{'cell':15}{'pass':6}{'T':>5}{'H':>6}" + "".join(f"{each:>10}" for each in columns))
    with forcing(options.backend):
        for name in names or CASES:
            for pass_ in passes:
                results.append(_measure(name, pass_, options.budget))
                save()
                console.print(_line(results[-1]))
    for pass_ in passes:
        console.print(_mean(pass_, results))
    console.print(f"Wrote {printable(str(options.output))}")
    return int(any(result.failure for result in results))
