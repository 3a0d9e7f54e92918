"""Times the GPU planner's candidates, and fits the constants of its estimates to those times.

    python scripts/tune.py measure times.json [--shapes 150] [--seed 0] [--rows]
    python scripts/tune.py fit times.json... [--write]

A point is one pass of a random shape. Its candidates are the planner's favourites, the best of each other
kind, and a few more. A third of the shapes are kept out of the fit, as are the benchmark's rows, and the planner is
judged on those. What --write writes is then fitted to all points; run `make plans` after it. Fitting needs no GPU. The
new constants may favour candidates that were not timed, so measure again, and fit to both files.
"""

import argparse
import json
import math
import os
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import recurra
from recurra import _core
from recurra.bench._accuracy import error_floor, relative_errors
from recurra.bench._command import allowing_tf32
from recurra.bench._suite import Selection
from recurra.bench._timing import device_ms

CONSTANTS = Path(__file__).parents[1] / "src/backends/gpu/constants.inc"
CONSTANT = re.compile(r"(?<=RECURRA_CONSTANT\()(\w+), (.*)(?=\))")
KIND = re.compile(r"^\w+|family=\w+|fused=\d|layers=\d")
PASSES = ("inference", "forward", "backward")
FAVOURITES, OTHERS = 3, 2
HOPELESS = 2  # times the best estimate
MOST_VALUES = 2**26  # of a layer's output

Point = dict[str, Any]


class Shape(NamedTuple):
    cell: str
    precision: str
    input: int
    hidden: int
    projection: int
    directions: int
    steps: int
    batch: int
    layers: int = 1

    @property
    def dtype(self) -> str:
        return "float32" if self.precision == "tf32" else self.precision

    def problem(self, pass_: str, backend: str) -> _core.Problem:
        problem = _core.Problem()
        problem.cell, problem.type = _core.CellKind[self.cell], _core.DataType[self.dtype]
        problem.input, problem.hidden, problem.projection = self.input, self.hidden, self.projection
        problem.layers = self.layers
        problem.direction = _core.Direction.both if self.directions == 2 else _core.Direction.forward
        problem.steps, problem.batch, problem.rows = self.steps, self.batch, self.steps * self.batch
        problem.training, problem.tf32, problem.backend = pass_ != "inference", self.precision == "tf32", backend
        return problem

    def estimates(self, pass_: str, backend: str, hardware: _core.Hardware) -> list[tuple[str, float]]:
        """For the whole stack, of the candidates that take one layer or all."""
        found = _core.estimates(self.problem(pass_, backend), hardware, pass_ == "backward")
        alone = [(f"{name},layers=1", cycles * self.layers) for name, cycles in found if ",layers=" not in name]
        return sorted(alone + [each for each in found if f",layers={self.layers}" in each[0]], key=lambda each: each[1])

    def layer(self) -> torch.nn.Module:
        """Its weights are frozen, since their gradients cost every candidate the same."""
        options: dict[str, Any] = {"bidirectional": self.directions == 2, "dtype": getattr(torch, self.dtype)}
        options |= {"lstm": {"proj_size": self.projection}, "gru": {}}.get(self.cell, {"nonlinearity": self.cell})
        kind = getattr(recurra.nn, self.cell.upper(), recurra.nn.RNN)
        layer: torch.nn.Module = kind(self.input, self.hidden, self.layers, device="cuda", **options)
        return layer.requires_grad_(False)


def random_shapes(count: int, seed: int) -> Iterator[Shape]:
    draw = random.Random(seed)
    for _ in range(count):
        hidden, batch = round(2 ** draw.uniform(4, 11.3)), round(2 ** draw.uniform(0, 11))
        hidden = hidden if draw.random() < 0.2 else max(16, round(hidden / 32) * 32)
        cell = draw.choices(("lstm", "gru", "tanh"), (6, 3, 1))[0]
        precision = draw.choices(("tf32", "float16", "bfloat16", "float32", "float64"), (8, 4, 3, 4, 1))[0]
        projection = hidden // 4 * (cell == "lstm" and draw.random() < 0.1)
        steps = min(draw.choice((4, 16, 64, 64, 200, 200)), MOST_VALUES // (batch * hidden))
        directions, width = draw.choice((1, 1, 2)), draw.choice((hidden, hidden, 2 * hidden, draw.randint(1, 128)))
        layers = draw.choice((1, 2, 3)) if directions == 1 and width == hidden and not projection else 1
        yield Shape(cell, precision, width, hidden, projection, directions, steps, batch, layers)


def shapes_of_rows() -> Iterator[Shape]:
    for row in Selection(groups=("suite", "edges")).rows("gpu"):
        precision, steps = "tf32" if row.dtype == "float32" else row.dtype, min(row.steps, 400)
        if row.keyword or steps == 1:
            continue
        shape = Shape(row.cell, precision, row.input, row.hidden, row.proj, row.directions, steps, row.batch)
        inner = shape._replace(input=(row.proj or row.hidden) * row.directions)
        yield shape
        if row.layers > 1:
            yield inner._replace(layers=row.layers if row.directions == 1 else 1)


def candidates(shape: Shape, pass_: str, hardware: _core.Hardware) -> list[str]:
    ranked = shape.estimates(pass_, "auto", hardware)
    near = list(dict.fromkeys(name for name, cycles in ranked if cycles <= HOPELESS * ranked[0][1]))
    kinds = {tuple(KIND.findall(name)): name for name in reversed(near)}
    others = random.Random(repr(shape)).sample(near, min(OTHERS, len(near)))
    return list(dict.fromkeys([*near[:FAVOURITES], *kinds.values(), *others]))


def request(name: str, pass_: str) -> str:
    return f"{name},pass={int(pass_ == 'backward')}"


def is_loaded(shape: Shape, pass_: str, name: str) -> bool:
    problem = shape.problem(pass_, request(name, pass_))
    problem.device_kind = _core.DeviceKind.gpu
    try:
        return all(reason.endswith("as asked") for *_, reason in _core.Plan(problem).explain())
    except RuntimeError:  # as when the other pass lacks that strategy
        return False


def call_of(layer: torch.nn.Module, x: torch.Tensor, pass_: str) -> Callable[[], torch.Tensor]:
    x = x.detach().requires_grad_(pass_ != "inference")
    if pass_ != "backward":
        return lambda: layer(x)[0].detach()
    y = layer(x)[0]
    return lambda: torch.autograd.grad(y, x, y.detach(), retain_graph=True)[0]


def time_point(shape: Shape, pass_: str, names: Sequence[str]) -> dict[str, float]:
    """A candidate whose result differs from the first's is left out, and named."""
    layer, times, expected = shape.layer(), {}, None
    x = torch.randn(shape.steps, shape.batch, shape.input, device="cuda", dtype=getattr(torch, shape.dtype))
    for name in names:
        with allowing_tf32(shape.precision == "tf32"), recurra.backend(request(name, pass_)):
            ms, result = device_ms(call_of(layer, x, pass_))
            expected = result.double() if expected is None else expected
            [error] = relative_errors({"y": result}, {"y": expected}).values()
            if error <= 2 * error_floor(x.dtype, x.device):
                times[name] = ms
            else:
                print(f"WRONG by {error:.1e}: {pass_} of {shape} on {name}")
    return times


def measure(shapes: Sequence[tuple[Shape, bool]], file: Path) -> None:
    """Each shape says whether it is kept out of the fit. All kernels compile first, so that none disturbs a timing."""
    hardware, properties = _core.Hardware.of(0), torch.cuda.get_device_properties(0)
    wanted = {(shape, pass_): candidates(shape, pass_, hardware) for shape, _ in shapes for pass_ in PASSES}
    jobs = [(*key, name) for key, names in wanted.items() for name in names]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        loaded = dict(zip(jobs, pool.map(lambda job: is_loaded(*job), jobs), strict=True))
    print(f"{sum(loaded.values())} of {len(jobs)} candidates loaded at {time.strftime('%X')}")
    others = {"of", *dict(CONSTANT.findall(CONSTANTS.read_text(encoding="utf-8")))}
    numbers = {name: getattr(hardware, name) for name in dir(hardware) if name not in others and name[0] != "_"}
    run: Point = {"device": properties.name, "kilohertz": properties.clock_rate, "hardware": numbers, "points": []}
    for shape, held_out in shapes:
        for pass_ in PASSES:
            times = time_point(shape, pass_, [name for name in wanted[shape, pass_] if loaded[shape, pass_, name]])
            run["points"] += [{"shape": shape, "pass": pass_, "held_out": held_out, "ms": times}] * bool(times)
        file.write_text(json.dumps(run), encoding="utf-8")


class Model:
    """The estimates of measured points, under any constants."""

    def __init__(self, runs: Sequence[dict[str, Any]], held_out: bool | None = None) -> None:
        self._runs = runs
        self._points = [[point for point in run["points"] if held_out in (None, point["held_out"])] for run in runs]

    def estimates(self, constants: dict[str, float]) -> Iterator[tuple[Point, dict[str, float]]]:
        """In ms. A candidate that is no longer offered is left out."""
        for run, points in zip(self._runs, self._points, strict=True):
            hardware = _core.Hardware()
            for name, value in (run["hardware"] | constants).items():
                setattr(hardware, name, value)
            for point in points:
                shape, pass_ = Shape(*point["shape"]), point["pass"]
                found = {name: dict(reversed(shape.estimates(pass_, name, hardware))).get(name) for name in point["ms"]}
                yield point, {name: cycles / run["kilohertz"] for name, cycles in found.items() if cycles}

    def residuals(self, constants: dict[str, float]) -> Any:
        """What a point's candidates share decides nothing, so it counts for less."""
        errors = [
            np.log([ms / point["ms"][n] for n, ms in found.items()]) for point, found in self.estimates(constants)
        ]
        return np.concatenate([each - 0.8 * each.mean() for each in errors if len(each)])

    def judge(self, constants: dict[str, float]) -> None:
        regrets: dict[str, list[tuple[float, str]]] = {}
        for point, found in self.estimates(constants):
            if found:
                shape, best = Shape(*point["shape"]), min(found, key=point["ms"].get)
                regret = point["ms"][min(found, key=found.__getitem__)] / point["ms"][best]
                for group in "all", point["pass"], shape.precision:
                    regrets.setdefault(group, []).append((regret, f"{point['pass']} of {tuple(shape)}, by {best}"))
        for group, each in sorted(regrets.items()):
            mean, (worst, where) = statistics.geometric_mean(regret for regret, _ in each), max(each)
            over = sum(regret > 1.15 for regret, _ in each)
            print(f"  {group:10}{len(each):4} points, {mean:.3f} in the mean, {over} over 1.15, {worst:.2f} in {where}")


def fit(model: Model, start: dict[str, float]) -> dict[str, float]:
    """Gauss-Newton on the logarithms. Outliers count for less, and a constant that no point bears on stays."""

    def named(logarithms: Any) -> dict[str, float]:
        return dict(zip(start, map(math.exp, logarithms), strict=True))

    step, pull = 0.02, 0.05
    first = at = np.log(list(start.values()))
    for _ in range(8):
        errors = model.residuals(named(at))
        slopes = np.stack([model.residuals(named(at + step * axis)) - errors for axis in np.eye(len(at))], 1) / step
        weighted = slopes.T / np.sqrt(1 + (errors / 0.05) ** 2)
        change = np.linalg.solve(weighted @ slopes + pull * np.eye(len(at)), weighted @ errors + pull * (at - first))
        at = at - change.clip(-0.4, 0.4)
    return {name: float(f"{value:.3g}") for name, value in named(at).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--shapes", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", action="store_true", help="time a layer of each of the benchmark's rows too")
    parser.add_argument("--write", action="store_true", help=f"put the constants in {CONSTANTS.name}")
    arguments = parser.parse_args()
    if arguments.action == "measure":
        shapes = [(shape, i % 3 == 2) for i, shape in enumerate(random_shapes(arguments.shapes, arguments.seed))]
        return measure(shapes + [(shape, True) for shape in shapes_of_rows() if arguments.rows], arguments.files[0])
    runs, text = [json.loads(file.read_bytes()) for file in arguments.files], CONSTANTS.read_text(encoding="utf-8")
    before = {name: float(value) for name, value in CONSTANT.findall(text)}
    after = fit(Model(runs, held_out=False), before)
    for title, constants in ("before", before), ("after", after):
        print(f"The time of the planner's choice over the best, on the points kept out, {title} the fit:")
        Model(runs, held_out=True).judge(constants)
    if arguments.write:
        after = fit(Model(runs), after)
        CONSTANTS.write_text(CONSTANT.sub(lambda match: f"{match[1]}, {after[match[1]]:g}", text), encoding="utf-8")


if __name__ == "__main__":
    main()
