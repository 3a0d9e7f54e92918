"""`recurra bench`, from the chosen rows to the table, the JSON and the chart."""

import contextlib
import datetime
import importlib.metadata
import importlib.util
import json
import platform
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

import recurra
from recurra._machine import choose_device, device_name, uses_tf32
from recurra._terminal import CommandError, make_console, printable
from recurra.bench._measure import measure
from recurra.bench._results import Result, as_json
from recurra.bench._serving import has_onnxruntime
from recurra.bench._suite import Row, Selection
from recurra.bench._table import Table
from recurra.bench._timing import capturable_stream, first_line


@dataclass(frozen=True)
class Options:
    """How to measure, and where to put the results."""

    device: str | None
    backend: str
    budget: float
    output: Path
    command: tuple[str, ...]
    all_peers: bool


def run(selection: Selection, options: Options) -> int:
    """Measure the rows; return 1 if any failed, and 0 otherwise."""
    device = choose_device(options.device)
    rows = selection.rows("gpu" if device.type == "cuda" else "cpu")
    with contextlib.ExitStack() as stack:
        stack.enter_context(forcing(options.backend))
        if selection.precision in ("tf32", "float32"):
            stack.enter_context(allowing_tf32(selection.precision == "tf32"))
        if selection.precision == "tf32" and not uses_tf32(device):
            raise CommandError("--precision tf32 needs an NVIDIA GPU, and NVIDIA_TF32_OVERRIDE must not be 0")
        stack.enter_context(capturable_stream(device))
        return _Run(rows, device, options).execute()


def forcing(backend: str) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    try:
        stack.enter_context(recurra.backend(backend))
    except ValueError as error:
        raise CommandError(f"--backend: {error}") from error
    return stack


@contextlib.contextmanager
def allowing_tf32(on: bool) -> Iterator[None]:
    """Set PyTorch's switches of layers and of cells, which both sides obey."""
    with contextlib.ExitStack() as stack:
        switches: list[Any] = [torch.backends.cudnn.rnn, torch.backends.cuda.matmul]
        for switch in switches:
            stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = "tf32" if on else "ieee"
        yield


def _recurra_version() -> str:
    try:
        return importlib.metadata.version("recurra")
    except importlib.metadata.PackageNotFoundError:
        return "(checkout)"


def _setting(device: torch.device, options: Options) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    return {
        "command": shlex.join(options.command),
        "date": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "device": device_name(device),
        "host": device_name(torch.device("cpu")),
        "threads": torch.get_num_threads(),
        "tf32": uses_tf32(device),
        "backend": options.backend,
        "budget_seconds": options.budget,
        "versions": {
            "recurra": _recurra_version(),
            "torch": torch.__version__,
            "onnxruntime": None
            if on_gpu or not (options.all_peers and has_onnxruntime())
            else importlib.import_module("onnxruntime").__version__,
            "cuda": torch.version.cuda if on_gpu else None,
            "hip": torch.version.hip if on_gpu else None,
            "cudnn": torch.backends.cudnn.version() if on_gpu else None,
            "python": platform.python_version(),
        },
    }


class _Run:
    def __init__(self, rows: Sequence[Row], device: torch.device, options: Options) -> None:
        self._rows, self._device, self._options = rows, device, options
        self._setting = _setting(device, options)
        self._console: Console = make_console()
        self._table = Table(self._console, rows, options.all_peers)
        self._results: list[Result] = []

    def execute(self) -> int:
        self._save()  # a path that cannot be written is better found now
        self._console.print(self._title(), style="bold")
        if self._device.type == "cpu" and self._options.all_peers and not has_onnxruntime():
            self._console.print("ONNX Runtime is left out: pip install onnx onnxruntime")
        self._table.header()
        try:
            self._measure_rows()
        finally:
            self._table.summary(self._results)
            self._console.print(f"\nWrote {printable(str(self._options.output))}")
        self._chart()
        return int(any(result.failure for result in self._results))

    def _measure_rows(self) -> None:
        for row in self._rows:
            for result in measure(row, self._device, self._options.budget, self._options.all_peers):
                self._results.append(result)
                self._save()  # now, so that even a killed run leaves its rows
                self._table.add(result)
                if result.failure and (fault := self._device_fault()):
                    self._console.print(f"Stopped, as the GPU is now unusable: {fault}")
                    return

    def _device_fault(self) -> str | None:
        try:
            if self._device.type == "cuda":
                torch.cuda.synchronize()
        except RuntimeError as error:
            return first_line(error)
        return None

    def _title(self) -> str:
        setting, versions = self._setting, self._setting["versions"]
        detail = f"{setting['threads']} thread{'s' * (setting['threads'] != 1)}"
        if self._device.type == "cuda":
            library = "MIOpen" if versions["hip"] else "cuDNN"
            detail = f"{library} {versions['cudnn']}, TF32 {'on' if setting['tf32'] else 'off'}"
        peers = f"PyTorch {versions['torch']}"
        if versions["onnxruntime"]:
            peers += f" and ONNX Runtime {versions['onnxruntime']}"
        return f"Recurra {versions['recurra']} against {peers}\n{setting['device']}, {detail}"

    def _save(self) -> None:
        complete = len(self._results) == sum(len(row.passes) for row in self._rows)
        text = json.dumps(as_json(self._setting, self._results, complete), indent=1)
        path = self._options.output
        try:
            path.write_text(text + "\n", encoding="utf-8")
        except OSError as error:
            raise unwritable(path, error) from error

    def _chart(self) -> None:
        if importlib.util.find_spec("matplotlib") is None:
            self._console.print("No chart, as that needs matplotlib: pip install matplotlib")
            return
        from recurra.bench._chart import draw

        path = self._options.output.with_suffix(".png")
        try:
            draw(self._results, self._title(), path)
        except OSError as error:
            raise unwritable(path, error) from error
        self._console.print(f"Wrote {printable(str(path))}")


def unwritable(path: Path, error: OSError) -> CommandError:
    return CommandError(f"cannot write {path}: {error.strerror}; choose another --output")
