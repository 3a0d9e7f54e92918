"""`recurra bench --quantized`: a Model in each precision, and ONNX Runtime's int8, on one thread of the CPU."""

import importlib
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import recurra
from recurra._processor import processor_name
from recurra._terminal import CommandError, make_console, printable
from recurra.bench._accuracy import Tensors, relative_errors
from recurra.bench._command import Options, forcing, unwritable
from recurra.bench._results import strict
from recurra.bench._serving import has_onnxruntime
from recurra.bench._suite import Row, Selection
from recurra.bench._timing import median_ms
from recurra.bench._workload import Workload

_CPU = torch.device("cpu")
_PEER = "onnxruntime"
_BOUNDS = {"float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3, "int8": 2e-2, _PEER: 5e-2}  # on the error
_ROUNDS = 5

# A contender's name, the results of its first call, and the call. One may have several.
_Way = tuple[str, Tensors, Callable[[], object]]


@dataclass
class _Result:
    row: Row
    ms: dict[str, float] = field(default_factory=dict)  # by contender, as are the errors
    errors: dict[str, float] = field(default_factory=dict)

    def failures(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= _BOUNDS[name]]

    def speedup(self, ours: str, over: str) -> float | None:
        return self.ms[over] / self.ms[ours] if over in self.ms and not self.failures() else None


def _our_way(precision: str, model: recurra.Model, workload: Workload) -> _Way:
    """A single step goes through a stream."""
    row, given = workload.row, workload.peer().input
    lengths = row.lengths() if row.packed else None
    x = (pad_packed_sequence(given)[0] if isinstance(given, PackedSequence) else given).numpy(force=True)
    parts = tuple(part.numpy() for part in workload.state)
    state = parts[0] if len(parts) == 1 else parts or None
    call: Callable[[], Any]
    if row.steps == 1 and row.directions == 1:
        stream, frame = model.stream(row.batch), x[0]
        stream.state, call = state, lambda: stream.step(frame)
        y = torch.from_numpy(call())[None]
    else:
        call = lambda: model(x, state, lengths=lengths)  # noqa: E731
        y = torch.from_numpy(call()[0])
    return precision, {"output": y if lengths is None else pack_padded_sequence(y, lengths).data}, call


def _peers_ways(workload: Workload) -> list[_Way]:
    """It leaves other cells in float32."""
    from recurra.bench._onnxruntime import Session

    ways: list[_Way] = []
    if workload.row.cell == "lstm" and not workload.row.proj:
        peer = workload.peer()
        for scales in "tensor", "channel":
            session = Session(workload.row, peer.layer, peer.input, workload.state, 1, scales)
            ways += [(_PEER, {"output": session.named(call())["output"]}, call) for call in session.calls()]
    return ways


def _measure(row: Row, options: Options) -> _Result:
    workload, result = Workload(row, _CPU), _Result(row)
    model = recurra.Model.from_torch(workload.peer().layer)
    models = {name: model if name == "float32" else model.quantized(name) for name in _BOUNDS if name != _PEER}
    ways = [_our_way(name, each, workload) for name, each in models.items()]
    ways += _peers_ways(workload) if options.all_peers and has_onnxruntime() else []
    # They take turns, so that a busy spell of the machine falls on all.
    rounds = [[median_ms(call, _CPU, options.budget / _ROUNDS, 2) for *_, call in ways] for _ in range(_ROUNDS)]
    reference = workload.reference()
    for (name, outputs, _), times in zip(ways, zip(*rounds, strict=True), strict=True):
        (error,) = relative_errors(outputs, reference).values()
        result.ms[name] = min(statistics.median(times), result.ms.get(name, math.inf))
        result.errors[name] = min(error, result.errors.get(name, math.inf))
    return result


def _line(result: _Result) -> str:
    cells = [
        f"{result.ms[name]:9.4g} {result.errors[name]:7.1e}" if name in result.ms else " " * 17 for name in _BOUNDS
    ]
    ratios = [result.speedup("int8", over) for over in ("float32", _PEER)]
    failed = f"  FAILED: {', '.join(result.failures())}" if result.failures() else ""
    return f"{result.row.name:22}{''.join(cells)}{''.join(f'{each:8.2f}x' for each in ratios if each)}{failed}"


def _means(results: list[_Result]) -> list[dict[str, Any]]:
    means = []
    for ours, over in ("int8", _PEER), ("int8", "float32"), ("float16", "float32"), ("bfloat16", "float32"):
        if ratios := {each.row.name: ratio for each in results if (ratio := each.speedup(ours, over))}:
            slower = {name: round(ratio, 2) for name, ratio in ratios.items() if ratio < 1}
            mean = statistics.geometric_mean(ratios.values())
            means.append({"ours": ours, "over": over, "speedup": mean, "rows": len(ratios), "slower": slower})
    return means


def run(selection: Selection, options: Options) -> int:
    """Measure the rows; return 1 if any failed, and 0 otherwise."""
    if options.device == "gpu" or selection.only_pass == "train" or selection.precision:
        raise CommandError(
            "--quantized times inference on the CPU in every precision; drop --device, --pass and --precision"
        )
    rows = [
        row for row in replace(selection, only_pass="infer").rows("cpu") if not row.keyword and row.dtype == "float32"
    ]
    if not rows:
        raise CommandError("--quantized needs rows of whole float32 layers")
    setting = {"device": processor_name(), "backend": options.backend, "budget_seconds": options.budget}
    if options.all_peers and has_onnxruntime():
        setting[_PEER] = importlib.import_module(_PEER).__version__
    console, results = make_console(), list[_Result]()

    def save() -> None:
        report = {"format": 1, **setting, "results": [*map(asdict, results)], "means": _means(results)}
        try:
            options.output.write_text(json.dumps(strict(report), indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise unwritable(options.output, error) from error

    save()
    peer = f"against ONNX Runtime {setting[_PEER]}'s int8" if _PEER in setting else "without ONNX Runtime"
    console.print(f"Models on one thread of {setting['device']}, {peer}: ms, error, and int8's speed-ups", style="bold")
    console.print(f"{'row':22}{''.join(f'{name:>17}' for name in _BOUNDS)}{'float32':>9}{'peer':>9}")
    with forcing(options.backend), torch.no_grad():
        for row in rows:
            results.append(_measure(row, options))
            save()
            console.print(_line(results[-1]))
    for mean in _means(results):
        slower = ", ".join(f"{name} {ratio}x" for name, ratio in mean["slower"].items()) or "none"
        console.print(
            f"{mean['ours']} over {mean['over']}: {mean['speedup']:.2f}x on {mean['rows']} rows; slower: {slower}"
        )
    console.print(f"Wrote {printable(str(options.output))}")
    return int(any(result.failures() for result in results))
