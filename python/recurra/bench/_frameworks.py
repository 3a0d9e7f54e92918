"""`recurra bench --framework`: one model of Flax or Keras, with and without `install()`."""

import contextlib
import importlib
import importlib.util
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import recurra
from recurra import _versions
from recurra._processor import processor_name
from recurra._terminal import CommandError, make_console, printable
from recurra.bench._suite import Row, Selection

# Ours may differ from the framework's true float32 by so much, or by twice what the framework's own result does.
_FLOORS = {"float32": 1e-5, "tf32": 1e-3, "float16": 1e-3, "bfloat16": 8e-3}
_ROUNDS = {"cpu": 5, "gpu": 3}

_Call = Callable[[], Sequence[Any]]  # waits for its results


@dataclass
class _Result:
    row: Row
    pass_: str
    ms: float
    peer_ms: float
    error: float | None  # None if it is not finite
    bound: float
    left: list[str]  # why install() left layers to the framework

    def failed(self) -> bool:
        return self.error is None or self.error > self.bound

    def speedup(self) -> float:
        return self.peer_ms / self.ms


def _median_ms(call: _Call, budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def _prepare(models: Any, row: Row, pass_: str, device: str) -> Callable[[float], _Result]:
    """Starts to compile, and returns what measures."""
    workload = models.Workload(row, pass_ == "train")
    precision = "tf32" if device == "gpu" and row.dtype == "float32" else row.dtype
    peers: list[_Call] = workload.stock_calls()
    exact: _Call = peers[0] if precision == "float32" else workload.exact_call()
    recurra.install()
    try:
        with recurra.report() as found:
            ours: _Call = workload.call()
    finally:
        recurra.uninstall()

    def measure(budget: float) -> _Result:
        expected, count = exact(), _ROUNDS[device]
        error, *errors = (workload.error(call(), expected) for call in (ours, *peers))  # which warms them all
        # They take turns, so that a busy spell of the machine falls on all.
        rounds = [[_median_ms(call, budget / count) for call in (ours, *peers)] for _ in range(count)]
        ms, *peer_ms = map(statistics.median, zip(*rounds, strict=True))
        bound, left = max(_FLOORS[precision], 2 * (errors[0] or 0)), sorted({why for _, _, why in found._left})
        return _Result(row, pass_, ms, min(peer_ms), error, bound, left)

    return measure


def _line(result: _Result) -> str:
    remark = "  FAILED" if result.failed() else f"  left: {'; '.join(result.left)}" if result.left else ""
    figures = f"{result.peer_ms:10.4g}{result.ms:10.4g}{result.speedup():9.2f}x{result.error or 0:9.1e}"
    return f"{result.row.name:24}{result.pass_:6}{figures}{remark}"


def _means(results: Sequence[_Result]) -> list[dict[str, Any]]:
    means = []
    for pass_ in ("infer", "train"):
        if ratios := {each.row.name: each.speedup() for each in results if each.pass_ == pass_ and not each.failed()}:
            slower = {name: round(ratio, 2) for name, ratio in ratios.items() if ratio < 1}
            mean = statistics.geometric_mean(ratios.values())
            means.append({"pass": pass_, "speedup": mean, "rows": len(ratios), "slower": slower})
    return means


def _models_of(framework: str, device: str | None) -> Any:
    for package in (framework, "jax"):
        if importlib.util.find_spec(package) is None:
            raise CommandError(f"this needs {package}, which is not installed: pip install {package}")
    os.environ.update({"KERAS_BACKEND": "jax"} | ({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}))
    models = importlib.import_module(f"recurra.bench._{framework}")
    if why := _versions.obstacle(framework):
        raise CommandError(f"install() would leave {framework} alone: {why}")
    return models


def run(framework: str, selection: Selection, device: str | None, backend: str, budget: float, output: Path) -> int:
    """Measure the rows; return 1 if any failed, and 0 otherwise."""
    models, console, results = _models_of(framework, device), make_console(), list[_Result]()
    first = sys.modules["jax"].devices()[0]
    if first.platform not in ([device] if device else _ROUNDS):
        raise CommandError("JAX finds no GPU here; use --device cpu")
    rows = [row for row in selection.rows(first.platform) if not (row.keyword or row.proj) and row.dtype in _FLOORS]
    if not rows:
        raise CommandError("--framework needs rows of whole layers with no projection, in 16 or 32 bits")
    versions = {package: sys.modules[package].__version__ for package in (framework, "jax")}
    cores = len(os.sched_getaffinity(0))
    name = first.device_kind if first.platform == "gpu" else processor_name()
    setting = {"device": name, "cores": cores, "backend": backend, "budget_seconds": budget}

    def save() -> None:
        report = {"format": 1, **setting, **versions, "results": [*map(asdict, results)], "means": _means(results)}
        try:
            output.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise CommandError(f"cannot write {output}: {error.strerror}; choose another --output") from error

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(recurra.backend(backend))
        except ValueError as error:
            raise CommandError(f"--backend: {error}") from error
        save()
        peer = " on ".join(f"{package} {version}" for package, version in versions.items())
        console.print(f"{peer}, jitted\n{setting['device']}, {cores} core{'s' * (cores != 1)}", style="bold")
        console.print(f"{'row':24}{'pass':6}{'stock ms':>10}{'ours ms':>10}{'speed-up':>10}{'error':>9}")
        for row in rows:
            prepared = [_prepare(models, row, pass_, first.platform) for pass_ in row.passes]
            models.Workload.finish_compiling()
            for measure in prepared:
                results.append(measure(budget))
                save()
                console.print(_line(results[-1]))
    for mean in _means(results):
        slower = ", ".join(f"{name} {ratio}x" for name, ratio in mean["slower"].items()) or "none"
        console.print(f"{mean['pass']}: {mean['speedup']:.2f}x on {mean['rows']} rows; slower: {slower}")
    console.print(f"Wrote {printable(str(output))}")
    return int(any(result.failed() for result in results))
