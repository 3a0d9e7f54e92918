"""`recurra bench --cells`: users' own cells through `recurra.scan`, against the Python loop."""

import functools
import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

import recurra
from recurra._machine import choose_device, device_name, uses_tf32
from recurra._terminal import CommandError, make_console, printable
from recurra.bench._accuracy import Tensors, breach, error_floor, relative_errors
from recurra.bench._command import Options, allowing_tf32, forcing, unwritable
from recurra.bench._results import strict
from recurra.bench._timing import capturable_stream, capture, median_ms, peak_bytes
from recurra.bench._user_cases import CASES, Size, build, leaves, loop

_CPU = torch.device("cpu")
_CPU_BATCH, _ROUNDS = 4, 3
_WAYS: dict[str, Callable[..., Any]] = {"loop": loop, "recurra": functools.partial(recurra.scan, strict=True)}
# A rounding error can flip a spike, and all that follows it. So these are checked in float64.
_SPIKING = ("plif", "radlif")


class _Contest(NamedTuple):
    name: str
    peer: str
    tf32: bool = False
    graphed: bool = False


_ON_CPU = [_Contest("float32", "the loop")]
_ON_GPU = [
    _Contest("tf32", "the loop, with TF32", tf32=True),
    _Contest("float32", "the loop, in true float32"),
    _Contest("graphed", "the loop of a compiled cell, both graphed, with TF32", tf32=True, graphed=True),
]


@dataclass
class _Result:
    cell: str
    pass_: str
    contest: str
    size: Size
    ms: dict[str, float]  # by way, as are the next
    peak_bytes: dict[str, int]  # none from a graph
    failure: str | None

    @property
    def speedup(self) -> float:
        return self.ms["loop"] / self.ms["recurra"]


class Case(NamedTuple):
    name: str
    size: Size
    dtype: torch.dtype
    training: bool
    device: torch.device = _CPU

    def call(self, way: str, draws: bool = False, compiled: bool = False) -> Callable[[], Tensors]:
        """Only a cell that `draws` is in training mode. Its numbers are then not those of the loop.

        The "truth" is the loop in float64, on the same rounded weights and data.
        """
        wide = torch.float64 if way == "truth" else self.dtype
        cell, xs, state = build(self.name, self.size, self.dtype, wide, self.device)
        cell.train(draws)
        seed = torch.randn(self.size.T, self.size.B, self.size.H, device=_CPU).to(self.device, self.dtype).to(wide)
        if not self.training:  # or the first step would be compiled apart from the others
            xs, state = tree_map(Tensor.detach, (xs, state))
        step, wanted = torch.compile(cell, dynamic=False) if compiled else cell, leaves(cell, xs, state)

        def call() -> Tensors:
            with torch.set_grad_enabled(self.training):
                ys, last = _WAYS["loop" if way == "truth" else way](step, xs, state)
            gradients: Sequence[Tensor] = torch.autograd.grad(ys, wanted, seed) if self.training else ()
            results = {"output": ys} | {f"state {index}": each for index, each in enumerate(last)}
            results |= {f"{index}.grad": each for index, each in enumerate(gradients)}
            return {key: each.detach() for key, each in results.items()}

        return call

    def failure(self, graphed: bool = False) -> str | None:
        truth, call = self.call("truth")(), self.call("recurra")
        ours = call()
        if graphed:
            graph, ours = capture(call)
            graph.replay()
        errors, incumbent = (relative_errors(each, truth) for each in (ours, self.call("loop")()))
        return breach(errors, incumbent, error_floor(self.dtype, self.device, for_cell=True))


def _measure(name: str, pass_: str, contest: _Contest, device: torch.device, budget: float) -> _Result:
    size = CASES[name].size._replace(B=_CPU_BATCH) if device == _CPU else CASES[name].size
    case = Case(name, size, torch.float32, pass_ == "train", device)
    failure = (case._replace(dtype=torch.float64) if name in _SPIKING else case).failure(contest.graphed)
    calls: dict[str, Callable[[], object]] = {}
    peaks: dict[str, int] = {}
    graphs = []  # with their results
    for way in _WAYS:
        calls[way] = case.call(way, draws=case.training, compiled=contest.graphed and way == "loop")
        calls[way]()
        if contest.graphed:
            graphs.append((calls[way], *capture(calls[way])))
            calls[way] = graphs[-1][1].replay
        else:
            peaks[way] = peak_bytes(calls[way], device)
    # They take turns, so that a busy spell of the machine falls on both.
    rounds = [[median_ms(call, device, budget / _ROUNDS, 1) for call in calls.values()] for _ in range(_ROUNDS)]
    ms = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    if contest.graphed:
        torch.compiler.reset()  # past a few variants of one function, Dynamo would give up in silence
    return _Result(name, pass_, contest.name, size, ms, peaks, failure)


def _line(result: _Result) -> str:
    numbers = f"{result.size.T:5}{result.size.B:5}{result.size.H:6}"
    numbers += "".join(f"{each:10.3f}" for each in result.ms.values())
    memory = "".join(f"{each / 2**20:10.1f}" for each in result.peak_bytes.values())
    verdict = f"  FAILED: {result.failure}" if result.failure else f"{result.speedup:9.2f}x"
    return f"{result.cell:15}{result.pass_:6}{result.contest:8}{numbers}{memory:20}{verdict}"


def _mean(pass_: str, contest: _Contest, results: Sequence[_Result]) -> str:
    passed = [each for each in results if (each.pass_, each.contest) == (pass_, contest.name) and not each.failure]
    slower = ", ".join(f"{each.cell} {each.speedup:.2f}x" for each in passed if each.speedup < 1) or "none"
    mean = f"{statistics.geometric_mean(each.speedup for each in passed):.2f}x" if passed else "nothing"
    worst = "".join(f"; worst: {each.cell} {each.speedup:.2f}x" for each in sorted(passed, key=lambda r: r.speedup)[:1])
    return f"{pass_}: {mean} over {contest.peer} on {len(passed)} cells{worst}; slower: {slower}"


def run(names: Sequence[str], only_pass: str | None, options: Options) -> int:
    """Measure those cells, or all; return 1 if any failed, and 0 otherwise."""
    if unknown := [name for name in names if name not in CASES]:
        raise CommandError(f"there is no cell {unknown[0]!r}; choose from {', '.join(CASES)}")
    device = choose_device(options.device)
    setting = {"device": device_name(device), "threads": torch.get_num_threads(), "torch": torch.__version__}
    console, results, passes = make_console(), list[_Result](), [only_pass] if only_pass else ["infer", "train"]
    contests = _ON_CPU if device == _CPU else _ON_GPU if options.all_peers else _ON_GPU[:2]
    with allowing_tf32(True):
        if not uses_tf32(device, for_cell=True):
            contests = [
                each._replace(peer=each.peer.removesuffix(", with TF32")) for each in contests if each.name != "tf32"
            ]

    def save() -> None:
        report = {"format": 1, **setting, "backend": options.backend, "results": [*map(asdict, results)]}
        try:
            options.output.write_text(json.dumps(strict(report), indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise unwritable(options.output, error) from error

    save()
    threads = f" with {setting['threads']} thread(s)" * (device == _CPU)
    console.print(f"Users' cells on {setting['device']}{threads}", style="bold")
    columns = "".join(f"{each:>10}" for each in ("loop ms", "scan ms", "loop MiB", "scan MiB", "speed-up"))
    console.print(f"{'cell':15}{'pass':14}{'T':>5}{'B':>5}{'H':>6}{columns}")
    with forcing(options.backend), capturable_stream(device):
        for name, pass_, contest in ((n, p, c) for n in names or CASES for p in passes for c in contests):
            with allowing_tf32(contest.tf32):
                results.append(_measure(name, pass_, contest, device, options.budget))
            save()
            console.print(_line(results[-1]))
    for contest in contests:
        for pass_ in passes:
            console.print(_mean(pass_, contest, results))
    console.print(f"Wrote {printable(str(options.output))}")
    return int(any(result.failure for result in results))
