"""The printed table. Widths are fixed, so rows print as they finish and no pipe cuts them."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from recurra._terminal import printable
from recurra.bench._results import MODES, Figures, Result, means
from recurra.bench._suite import Row

_CELL = 8
_NOISY = 0.05  # a spread that is worth printing
_SHORT_NAMES = {"standard": "std", "persistent_static": "stat", "persistent_dynamic": "dyn", "small_h": "small"}
_DETOURS = {"resets": "the per-step loop", "lengths": "pack, torch.nn, unpack"}
_WITHOUT = {"resets": "no resets", "lengths": "the same batch dense"}


def _cell(text: str) -> str:
    return f" {text:>{_CELL - 1}}"


def _number(value: float | None) -> str:
    """Three digits or more, with no exponent."""
    if value is None:
        return "-"
    decimals = sum(value < bound for bound in (100, 10, 1, 0.1))
    return f"{value:.{decimals}f}"


def _ratio(value: float | None) -> Text:
    if value is None:
        return Text(_cell("-"))
    return Text(_cell(f"{value:.2f}x"), style="bold green" if value >= 1 else "bold red")


def _short_name(algorithm: str) -> str:
    name, converting, _ = algorithm.partition("+")
    return _SHORT_NAMES[name] + "16" * bool(converting)


def _memory(figures: Figures) -> str:
    return _number(None if figures.peak_bytes is None else figures.peak_bytes / 2**20)


def _error(figures: Figures) -> str:
    return f"{max(figures.errors.values()):.1e}" if figures.errors else "-"


class Table:
    """Prints the header, a line for each result, and the summary."""

    def __init__(self, console: Console, rows: Sequence[Row], all_peers: bool) -> None:
        self._console = console
        self._name_width = max(len("row"), *(len(printable(row.name)) for row in rows))
        self._modes = MODES if rows[0].device == "gpu" else MODES[:1]
        self._cudnn_modes = MODES if all_peers and rows[0].device == "gpu" else ()
        self._peers = ("torch", "onnx rt") if all_peers and rows[0].device == "cpu" else ("torch",)

    def header(self) -> None:
        """Two lines: the groups, then their columns."""
        groups: list[tuple[str, tuple[str, ...]]] = [
            (f"{mode}, ms", (*self._peers, "recurra", "ratio")) for mode in self._modes
        ]
        groups += [(f"best cuDNN, {mode}", ("ms", "ratio", "by")) for mode in self._cudnn_modes]
        groups += [("floor", ("ms", "reached")), ("peak MiB", ("torch", "recurra")), ("error", ("torch", "recurra"))]
        above, below = self._label("", ""), self._label("row", "pass")
        for title, columns in groups:
            above += "  " + f" {title} ".center(_CELL * len(columns) - 1, "-")
            below += " " + "".join(map(_cell, columns))
        self._console.print(f"\n{above}\n{below}  kernel", style="bold")

    def add(self, result: Result) -> None:
        """The result's line, and under it whatever needs saying."""
        sides = result.torch, result.recurra
        line = Text(self._label(result.row.name, result.pass_))
        timed = (*(result.torch, result.onnxruntime)[: len(self._peers)], result.recurra)
        for mode in self._modes:
            line += " " + "".join(_cell(_number(side.ms.get(mode))) for side in timed)
            line += Text(_cell("FAILED"), "red") if result.failure else _ratio(result.speedup(mode))
        for mode in self._cudnn_modes:
            fastest = result.fastest_cudnn(mode)
            line += " " + _cell(_number(result.cudnn[fastest].ms[mode] if fastest else None))
            line += _ratio(None if result.failure else result.cudnn_speedup(mode))
            line += _cell(_short_name(fastest) if fastest else "-")
        share = result.floor_share()
        line += " " + _cell(_number(result.floor_ms)) + _cell("-" if share is None else f"{share:.0%}")
        for describe in _memory, _error:
            line += " " + "".join(_cell(describe(side)) for side in sides)
        self._console.print(line + "  " + ", ".join(result.kernels))
        if result.failure:
            self._console.print(f"    FAILED: {printable(result.failure)}", style="bold red")
        for name, side in zip(("torch.nn", "Recurra"), sides, strict=True):
            if side.why_no_graph:
                self._console.print(f"    {name} not graphed: {side.why_no_graph}", style="dim")
        if spreads := _noisy_timings(result):
            self._console.print(f"    noisy: {', '.join(spreads)}", style="yellow")

    def summary(self, results: Sequence[Result]) -> None:
        """Means, the keyword rows' ratios, and the rows that lost or failed."""
        passed = [result for result in results if result.failure is None]
        self._section("Geometric mean of the ratios", _mean_lines(results))
        steps = [line for r in passed for line in _step_lines(r)]
        self._section("Single steps through stream.step, one thread each", steps)
        self._section("Cells under install(), microseconds a step", [line for r in passed for line in _cell_lines(r)])
        self._section("Beyond torch.nn", [line for r in passed for line in _keyword_lines(r)])
        losses = [
            f"{result.row.name}, {result.pass_}, {mode}: {speedup:.2f}x{peer}"
            for result in passed
            for mode in MODES
            for speedup, peer in ((result.speedup(mode), ""), (result.cudnn_speedup(mode), " of the best cuDNN"))
            if speedup and speedup < 1
        ]
        losses += [
            f"{r.row.name}, stream.step: {s:.2f}x" for r in passed if r.step and (s := r.step.speedup()) and s < 1
        ]
        self._section("Slower than a peer", losses)
        failures = [f"{r.row.name}, {r.pass_}" for r in results if r.failure]
        self._section("FAILED, and left out of the means", failures)

    def _label(self, name: str, pass_: str) -> str:
        return f"{printable(name):<{self._name_width}} {pass_:<5}"

    def _section(self, title: str, lines: list[str]) -> None:
        if lines:
            self._console.print(f"\n{title}", style="bold")
            self._console.print("\n".join(f"  {printable(line)}" for line in lines))


def _mean_lines(results: Sequence[Result]) -> list[str]:
    lines: dict[str, str] = {}
    for mean in means(results):
        label = f"{mean.group:<18} {mean.pass_}"
        count = f"({mean.rows} row{'s' * (mean.rows != 1)})"
        lines[label] = f"{lines.get(label, label)}  {mean.speedup:6.2f}x {mean.mode} {count:<9}"
    return [line.rstrip() for line in lines.values()]


def _step_lines(result: Result) -> list[str]:
    if (step := result.step) is None:
        return []
    line = f"{result.row.name:<18} {_number(step.recurra.ms['called'])} ms, floor {_number(step.floor_ms)}"
    if speedup := step.speedup():
        line += f", ONNX Runtime {_number(step.onnxruntime.ms['called'])}: {speedup:.2f}x"
    return [line]


def _noisy_timings(result: Result) -> list[str]:
    sides = {"torch.nn": result.torch, "ONNX Runtime": result.onnxruntime, "Recurra": result.recurra}
    sides |= {f"cuDNN {_short_name(name)}": result.cudnn[name] for name in map(result.fastest_cudnn, MODES) if name}
    if result.step:
        sides |= {"stream.step": result.step.recurra, "ONNX Runtime's step": result.step.onnxruntime}
    return [
        f"{name} {mode} ±{spread:.0%}"
        for name, side in sides.items()
        for mode, spread in side.spread.items()
        if spread >= _NOISY
    ]


def _cell_lines(result: Result) -> list[str]:
    if result.row.keyword != "stepped":
        return []
    peer, ours, layer = (
        _number(1e3 * side.ms["called"] / result.row.steps) for side in (result.torch, result.recurra, result.plain)
    )
    label = f"{result.row.name:<18} {result.pass_}"
    return [f"{label}  torch.nn {peer}, Recurra {ours}; in one call of a layer, {layer}"]


def _keyword_lines(result: Result) -> list[str]:
    keyword = result.row.keyword
    lines = []
    for mode in MODES:
        cost, speedup = result.keyword_cost(mode), result.speedup(mode)
        if keyword in _DETOURS and cost:
            line = (
                f"{keyword + '=':<8} {result.pass_} {mode:<7} {cost - 1:+6.1%} time over "
                f"{_WITHOUT[keyword]} ({_number(result.plain.ms[mode])} ms)"
            )
            lines.append(line + (f"; {speedup:.1f}x the speed of {_DETOURS[keyword]}" if speedup else ""))
    return lines
