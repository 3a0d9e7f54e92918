"""What a run finds, its means, and its form as JSON."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from recurra.bench._suite import Row

MODES = ("called", "graphed")
_RESIDENT_HIDDEN = 512  # the largest size that one cluster holds


@dataclass
class Figures:
    """One contender on one pass of one row. What was not measured is absent."""

    ms: dict[str, float] = field(default_factory=dict)  # by mode
    peak_bytes: int | None = None
    errors: dict[str, float] = field(default_factory=dict)  # by tensor
    why_no_graph: str | None = None
    spread: dict[str, float] = field(default_factory=dict)  # by mode: half the interquartile range, over the median

    def record(self, mode: str, times_ms: Sequence[float]) -> "Figures":
        lower, median, upper = statistics.quantiles(times_ms, method="inclusive")
        self.ms[mode], self.spread[mode] = median, (upper - lower) / (2 * median)
        return self

    def disown_graph(self, fault: str) -> None:
        """A replay that is wrong has no time."""
        del self.ms["graphed"], self.spread["graphed"]
        self.why_no_graph = f"in its replay, {fault}"


@dataclass
class SingleStep:
    """A row of one step through `stream.step` and through ONNX Runtime, on one thread each."""

    recurra: Figures
    onnxruntime: Figures
    floor_ms: float

    def speedup(self) -> float | None:
        """ONNX Runtime's time over the stream's."""
        return _ratio(self.onnxruntime, self.recurra, "called")


@dataclass
class Result:
    """One pass of one row."""

    row: Row
    pass_: str
    torch: Figures = field(default_factory=Figures)
    recurra: Figures = field(default_factory=Figures)
    plain: Figures = field(default_factory=Figures)  # Recurra without the row's keyword
    onnxruntime: Figures = field(default_factory=Figures)
    cudnn: dict[str, Figures] = field(default_factory=dict)  # by algorithm, for those that ran and were right
    why_no_cudnn: dict[str, str] = field(default_factory=dict)  # for the others
    step: SingleStep | None = None
    floor_ms: float | None = None  # the least time that the hardware allows
    kernels: list[str] = field(default_factory=list)
    failure: str | None = None

    def speedup(self, mode: str) -> float | None:
        """The faster peer's time over Recurra's."""
        ratios = (_ratio(peer, self.recurra, mode) for peer in (self.torch, self.onnxruntime))
        return min((ratio for ratio in ratios if ratio is not None), default=None)

    def fastest_cudnn(self, mode: str) -> str | None:
        """The algorithm's name."""
        timed = {name: figures.ms[mode] for name, figures in self.cudnn.items() if mode in figures.ms}
        return min(timed, key=timed.__getitem__, default=None)

    def cudnn_speedup(self, mode: str) -> float | None:
        """The fastest algorithm's time over Recurra's."""
        fastest = self.fastest_cudnn(mode)
        return None if fastest is None else _ratio(self.cudnn[fastest], self.recurra, mode)

    def floor_share(self) -> float | None:
        """The floor over Recurra's best time."""
        return self.floor_ms / min(self.recurra.ms.values()) if self.floor_ms and self.recurra.ms else None

    def keyword_cost(self, mode: str) -> float | None:
        """Recurra's time with the row's keyword over its time without."""
        return _ratio(self.recurra, self.plain, mode)


def _ratio(above: Figures, below: Figures, mode: str) -> float | None:
    return above.ms[mode] / below.ms[mode] if mode in above.ms and mode in below.ms else None


@dataclass(frozen=True)
class Mean:
    """A geometric mean of speed-ups."""

    group: str
    pass_: str
    mode: str
    speedup: float
    rows: int


def means(results: Sequence[Result]) -> list[Mean]:
    """The means over rows that passed their check and that torch.nn computes in one call."""
    everything = [r for r in results if r.failure is None and r.row.keyword is None]
    resident = [r for r in everything if not r.row.packed and r.row.hidden <= _RESIDENT_HIDDEN]
    found = []
    groups = (
        ("all", everything, Result.speedup),
        (f"unpacked, H <= {_RESIDENT_HIDDEN}", resident, Result.speedup),
        ("all, fastest cuDNN", everything, Result.cudnn_speedup),
    )
    for group, members, speedup in groups:
        for pass_ in ("infer", "train"):
            for mode in MODES:
                ratios = [s for r in members if r.pass_ == pass_ and (s := speedup(r, mode))]
                if ratios:
                    mean = statistics.geometric_mean(ratios)
                    found.append(Mean(group, pass_, mode, mean, len(ratios)))
    if ratios := [s for r in everything if r.step and (s := r.step.speedup())]:
        found.append(Mean("stream.step", "infer", "called", statistics.geometric_mean(ratios), len(ratios)))
    return found


def as_json(setting: dict[str, Any], results: Sequence[Result], complete: bool) -> Any:
    """The whole run, in types that strict JSON has."""
    rows = [
        {
            **asdict(result),
            "speedup": {mode: result.speedup(mode) for mode in MODES},
            "fastest_cudnn": {mode: result.fastest_cudnn(mode) for mode in MODES},
            "cudnn_speedup": {mode: result.cudnn_speedup(mode) for mode in MODES},
            "floor_share": result.floor_share(),
            "keyword_cost": {mode: result.keyword_cost(mode) for mode in MODES},
        }
        for result in results
    ]
    averages = [asdict(mean) for mean in means(results)]
    return strict({"format": 1, **setting, "complete": complete, "results": rows, "means": averages})


def strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.removesuffix("_"): strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
