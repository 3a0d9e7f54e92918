"""The chart: a bar for each speed-up, and a panel for each pass."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from recurra._terminal import printable
from recurra.bench._results import MODES, Result

_COLOURS = {"called": "#2a6fb0", "graphed": "#e8923a"}
_TITLES = {"infer": "Inference", "train": "Training (forward and backward)"}


def draw(results: Sequence[Result], title: str, path: Path) -> None:
    """Write the chart. A failed row gets that word in place of bars."""
    # Shapes from the command line may share a name, so a line stands for a row.
    rows = list(dict.fromkeys(result.row for result in results))
    passes = [pass_ for pass_ in _TITLES if any(result.pass_ == pass_ for result in results)]
    figure = Figure(figsize=(2.5 + 4.5 * len(passes), 1.8 + 0.36 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(passes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, pass_ in zip(panels, passes, strict=True):
        _panel(axes, [(rows.index(r.row), r) for r in results if r.pass_ == pass_])
        axes.set_title(_TITLES[pass_])

    ratios = [s for r in results for mode in MODES if not r.failure and (s := r.speedup(mode))]
    panels[0].set_xlim(min([1, *ratios]) / 1.6, max([2, *ratios]) * 1.6)
    panels[0].set_yticks(range(len(rows)), [printable(row.name) for row in rows], parse_math=False)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    bars = {bar.get_label(): bar for axes in panels for bar in axes.containers}
    if len(bars) > 1:
        figure.legend(bars.values(), bars.keys(), loc="outside lower center", ncols=len(bars))
    figure.suptitle(title)
    figure.savefig(path, dpi=120)


def _panel(axes: Axes, placed: list[tuple[int, Result]]) -> None:
    series = {mode: [(y, s) for y, r in placed if not r.failure and (s := r.speedup(mode))] for mode in MODES}
    modes = [mode for mode in MODES if series[mode]]
    for index, mode in enumerate(modes):
        height = 0.8 / len(modes)
        bars = axes.barh(
            [y - 0.4 + (index + 0.5) * height for y, _ in series[mode]],
            [speedup - 1 for _, speedup in series[mode]],
            height,
            left=1,
            color=_COLOURS[mode],
            label=mode,
        )
        axes.bar_label(bars, [f"{s:.2f}" for _, s in series[mode]], padding=2, fontsize=8)
    for y, result in placed:
        if result.failure:
            axes.text(1.05, y, "failed", color="red", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("the faster peer's time / Recurra's")
    axes.spines[["top", "right"]].set_visible(False)
