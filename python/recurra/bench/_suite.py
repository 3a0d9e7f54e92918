"""The rows to measure: the suite's, its edges, and shapes from the command line."""

import csv
from dataclasses import dataclass, replace
from importlib import resources

from recurra._terminal import CommandError

_CHOICES = {
    "cell": ("lstm", "gru", "tanh", "relu"),
    "dtype": ("float32", "float16", "bfloat16", "float64"),
    "directions": ("1", "2"),
    "packed": ("0", "1"),
    "stepped": ("0", "1"),
}
_LEAST = {"input": 1, "hidden": 1, "layers": 1, "proj": 0, "steps": 1, "batch": 1}
KEYS = tuple(sorted({*_CHOICES, *_LEAST}))
NEEDED = ("hidden", "steps", "batch")
_MOST = 2**31 - 1
_MOST_LAYERS = 1000
_DEFAULTS = {
    "cell": "lstm",
    "dtype": "float32",
    "directions": "1",
    "packed": "0",
    "stepped": "0",
    "layers": "1",
    "proj": "0",
}


@dataclass(frozen=True)
class Row:
    """A line of suite.csv."""

    name: str
    device: str
    cell: str
    input: int
    hidden: int
    layers: int
    directions: int
    proj: int
    packed: bool
    steps: int
    batch: int
    dtype: str
    passes: tuple[str, ...]
    after: str
    keyword: str | None = None  # "resets" or "lengths", which torch.nn needs a detour for; "stepped" for a cell

    def lengths(self) -> list[int]:
        """Lengths that fall evenly from `steps` to an eighth of it."""
        fall = (self.steps - max(self.steps // 8, 1)) / max(self.batch - 1, 1)
        return [round(self.steps - fall * index) for index in range(self.batch)]

    def total_steps(self) -> int:
        """Of all the sequences together, without padding."""
        return sum(self.lengths()) if self.packed or self.keyword == "lengths" else self.steps * self.batch


def _row(fields: dict[str, str]) -> Row:
    return Row(
        name=fields["name"],
        device=fields["device"],
        cell=fields["cell"],
        input=int(fields["input"]),
        hidden=int(fields["hidden"]),
        layers=int(fields["layers"]),
        directions=int(fields["directions"]),
        proj=int(fields["proj"]),
        packed=fields["packed"] == "1",
        steps=int(fields["steps"]),
        batch=int(fields["batch"]),
        dtype=fields["dtype"],
        passes=tuple(fields["passes"].split()),
        after=fields["after"],
        keyword="stepped" if fields["stepped"] == "1" else None,
    )


def _packaged(file: str) -> list[Row]:
    text = resources.files("recurra.bench").joinpath(file).read_text(encoding="utf-8")
    return [_row(_DEFAULTS | fields) for fields in csv.DictReader(text.splitlines())]


def suite() -> list[Row]:
    """The rows of suite.csv, then those for `resets=` and `lengths=`."""
    rows = _packaged("suite.csv")
    for tagger in [row for row in rows if row.name == "tagger"]:
        batch = 128 if tagger.device == "gpu" else 16
        rollout = parse_shape(f"hidden=256,steps=128,batch={batch}")
        rows += [
            replace(rollout, name="resets", device=tagger.device, keyword="resets", after="CleanRL"),
            replace(tagger, name="lengths", packed=False, keyword="lengths"),
        ]
    return rows


def _check_field(key: str, value: str, origin: str) -> None:
    if key in _CHOICES:
        if value not in _CHOICES[key]:
            raise CommandError(f"{origin} has {key}={value}; it must be one of {', '.join(_CHOICES[key])}")
    elif key in _LEAST:
        least, most = _LEAST[key], _MOST_LAYERS if key == "layers" else _MOST
        if not (value.isdecimal() and len(value) <= len(str(most)) and least <= int(value) <= most):
            raise CommandError(f"{origin} has {key}={value}; it must be a whole number from {least} to {most}")
    else:
        raise CommandError(f"{origin} has the key '{key}'; the keys are {', '.join(KEYS)}")


def row_of(given: dict[str, str], origin: str) -> Row:
    """A user's row, for either device. `origin` says where the user wrote it."""
    for key, value in given.items():
        _check_field(key, value, origin)
    missing = [key for key in NEEDED if key not in given]
    if missing:
        raise CommandError(f"{origin} lacks {' and '.join(missing)}; the least is hidden=256,steps=100,batch=32")
    labels = {"name": "", "device": "", "passes": "infer train", "after": "the command line"}
    row = _row(_DEFAULTS | {"input": given["hidden"]} | given | labels)
    if row.proj and (row.cell != "lstm" or row.proj >= row.hidden):
        raise CommandError(f"{origin} has proj={row.proj}; that needs cell=lstm and a larger hidden size")
    if row.keyword and (row.layers > 1 or row.directions > 1 or row.proj or row.packed):
        raise CommandError(f"{origin} has stepped=1; a cell is one layer in one direction, with no proj and not packed")
    return replace(row, name=f"{row.cell}{'cell' * bool(row.keyword)}-h{row.hidden}-t{row.steps}-b{row.batch}")


def parse_shape(text: str) -> Row:
    """The row that `hidden=256,steps=100,batch=32` describes."""
    given: dict[str, str] = {}
    for item in text.replace(",", " ").split():
        key, equals, value = item.partition("=")
        if not equals:
            raise CommandError(f"--shape has '{item}'; write KEY=VALUE, such as hidden=256")
        if key in given:
            raise CommandError(f"--shape gives {key} twice; repeat --shape for a second shape")
        given[key] = value
    return row_of(given, "--shape")


@dataclass(frozen=True)
class Selection:
    """What the command line asks for. With no names, shapes or groups, that is the whole suite."""

    names: tuple[str, ...] = ()
    shapes: tuple[Row, ...] = ()
    only_pass: str | None = None
    groups: tuple[str, ...] = ()  # of the rows beyond the suite
    precision: str | None = None  # a type, or "tf32"

    def rows(self, device: str) -> list[Row]:
        """The rows for a device, each with the passes to run."""
        groups = {"suite": suite(), "edges": _packaged("edges.csv"), "stock-cells": _packaged("cells.csv")}
        known = {row.name: row for group in groups.values() for row in group if row.device == device}
        for name in self.names:
            if name not in known:
                raise CommandError(f"the suite has no {device.upper()} row '{name}'; it has {', '.join(known)}")
        dtype = "float32" if self.precision == "tf32" else self.precision
        named = [known[name] for name in self.names]
        for group in self.groups or (() if self.names or self.shapes else ("suite",)):
            members = [row for row in groups[group] if row.device == device]
            if not members:
                raise CommandError(f"--{group} has no {device.upper()} rows")
            # A row that its model runs in another type says nothing about the TF32 switch.
            named += [row for row in members if dtype != "float32" or row.dtype == dtype]
        own = [replace(shape, device=device) for shape in self.shapes if shape.device in ("", device)]
        rows = [*dict.fromkeys(named), *own]
        if not rows:
            raise CommandError(f"none of these rows is for the {device.upper()}; see their column 'device'")
        rows = [replace(row, dtype=dtype or row.dtype) for row in rows]
        if self.only_pass is not None:
            only = (self.only_pass,)
            rows = [replace(row, passes=only) for row in rows if self.only_pass in row.passes]
            if not rows:
                raise CommandError(f"none of these rows has the pass '{self.only_pass}'")
        # cuDNN does not promise that packed calls can be captured, so they come last.
        return sorted(rows, key=lambda row: row.packed)
