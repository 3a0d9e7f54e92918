"""What ran on Recurra, and what was left to the framework. Adapters tell the reports in `listening`."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recurra._terminal import printable

listening: list["Report"] = []

_STEPPING = (
    "Where a sequence is known beforehand, one call of a recurra.nn layer is far quicker:\n"
    "resets= starts new episodes within it, and lengths= ends its sequences early.\n"
    "recurra.scan does the same for a step of your own."
)


class Kind(NamedTuple):
    """What the calls in one line of the table have in common."""

    layer: str
    device: str
    precision: str
    pass_: str


class Run(NamedTuple):
    """One call."""

    kind: Kind
    steps: int
    batch: int
    kernels: tuple[str, ...]
    planned_at: float  # on the clock of time.perf_counter
    planning_seconds: float
    framework: str = "PyTorch"


@dataclass
class _Tally:
    steps: tuple[int, int]  # the least and the most
    batch: tuple[int, int]
    last_planned_at: float
    kernels: tuple[str, ...] = ()
    calls: int = 0
    compile_seconds: float = 0.0

    def add(self, run: Run) -> None:
        self.steps = min(self.steps[0], run.steps), max(self.steps[1], run.steps)
        self.batch = min(self.batch[0], run.batch), max(self.batch[1], run.batch)
        self.kernels = tuple(dict.fromkeys(self.kernels + run.kernels))
        self.calls += 1
        if run.planned_at > self.last_planned_at:
            self.last_planned_at = run.planned_at
            self.compile_seconds += run.planning_seconds

    def cells(self) -> tuple[str, ...]:
        steps, batch = (str(least) if least == most else f"{least}-{most}" for least, most in (self.steps, self.batch))
        return steps, batch, str(self.calls), ", ".join(self.kernels), f"{self.compile_seconds:.2f} s"


class Report:
    """Prints as a table."""

    def __init__(self, opened_at: float) -> None:
        self._opened_at = opened_at
        self._lock = threading.Lock()
        self._ran: dict[Kind, _Tally] = {}
        self._left: Counter[tuple[str, str, str]] = Counter()
        self._single_steps: Counter[str] = Counter()

    def _note_run(self, run: Run) -> None:
        with self._lock:
            if run.kind not in self._ran:
                self._ran[run.kind] = _Tally((run.steps, run.steps), (run.batch, run.batch), self._opened_at)
            self._ran[run.kind].add(run)
            self._single_steps[run.kind.layer] += run.steps == 1 and run.framework == "PyTorch"

    def _note_left(self, layer: str, why: str, single_step: bool, framework: str = "PyTorch") -> None:
        with self._lock:
            self._left[framework, layer, why] += 1
            self._single_steps[layer] += single_step

    def __repr__(self) -> str:
        with self._lock:
            ran = [(*kind, *tally.cells()) for kind, tally in self._ran.items()]
            left: dict[str, list[tuple[str, ...]]] = {}
            for (framework, layer, why), calls in self._left.items():
                left.setdefault(framework, []).append((printable(layer), str(calls), why))
            stepped = [printable(layer) for layer, calls in self._single_steps.items() if calls > 1]
        parts = []
        if ran:
            titles = "ran on Recurra", "device", "precision", "pass", "steps", "batch", "calls", "kernel", "compiling"
            parts.append(table(titles, *ran))
        parts += [table((f"left to {framework}", "calls", "why"), *rows) for framework, rows in left.items()]
        if stepped:
            parts.append(f"Called one step at a time: {', '.join(stepped)}.\n{_STEPPING}")
        return "\n\n".join(parts) or "No recurrent layer or cell ran."


def note_run(run: Run) -> None:
    for report in tuple(listening):
        report._note_run(run)


def note_left(framework: str, layer: str, why: str) -> None:
    for report in tuple(listening):
        report._note_left(layer, why, False, framework)


def table(*rows: Sequence[str]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
