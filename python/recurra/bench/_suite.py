"""The rows to measure: the suite's, and shapes from the command line."""

import csv
from dataclasses import dataclass, replace
from importlib import resources

from recurra._terminal import CommandError

_CHOICES = {
    "cell": ("lstm", "gru", "tanh", "relu"),
    "dtype": ("float32", "float16", "bfloat16", "float64"),
    "directions": ("1", "2"),
    "packed": ("0", "1"),
}
_LEAST = {"input": 1, "hidden": 1, "layers": 1, "proj": 0, "steps": 1, "batch": 1}
_MOST = 2**31 - 1
_MOST_LAYERS = 1000
_DEFAULTS = {
    "cell": "lstm",
    "dtype": "float32",
    "directions": "1",
    "packed": "0",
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
    keyword: str | None = None  # "resets" or "lengths", which torch.nn needs a detour for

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
    )


def suite() -> list[Row]:
    """The rows of suite.csv, then those for `resets=` and `lengths=`."""
    text = resources.files("recurra.bench").joinpath("suite.csv").read_text(encoding="utf-8")
    rows = [_row(fields) for fields in csv.DictReader(text.splitlines())]
    for tagger in [row for row in rows if row.name == "tagger"]:
        batch = 128 if tagger.device == "gpu" else 16
        rollout = parse_shape(f"hidden=256,steps=128,batch={batch}")
        rows += [
            replace(rollout, name="resets", device=tagger.device, keyword="resets", after="CleanRL"),
            replace(tagger, name="lengths", packed=False, keyword="lengths"),
        ]
    return rows


def _check_field(key: str, value: str) -> None:
    if key in _CHOICES:
        if value not in _CHOICES[key]:
            raise CommandError(f"--shape has {key}={value}; it must be one of {', '.join(_CHOICES[key])}")
    elif key in _LEAST:
        least, most = _LEAST[key], _MOST_LAYERS if key == "layers" else _MOST
        if not (value.isdecimal() and len(value) <= len(str(most)) and least <= int(value) <= most):
            raise CommandError(f"--shape has {key}={value}; it must be a whole number from {least} to {most}")
    else:
        keys = ", ".join(sorted({*_CHOICES, *_LEAST}))
        raise CommandError(f"--shape has the key '{key}'; the keys are {keys}")


def parse_shape(text: str) -> Row:
    """The row that `hidden=256,steps=100,batch=32` describes. Its device is chosen later."""
    given: dict[str, str] = {}
    for item in text.replace(",", " ").split():
        key, equals, value = item.partition("=")
        if not equals:
            raise CommandError(f"--shape has '{item}'; write KEY=VALUE, such as hidden=256")
        if key in given:
            raise CommandError(f"--shape gives {key} twice; repeat --shape for a second shape")
        _check_field(key, value)
        given[key] = value
    missing = [key for key in ("hidden", "steps", "batch") if key not in given]
    if missing:
        raise CommandError(f"--shape lacks {' and '.join(missing)}; the least is hidden=256,steps=100,batch=32")
    labels = {"name": "", "device": "", "passes": "infer train", "after": "the command line"}
    row = _row(_DEFAULTS | {"input": given["hidden"]} | given | labels)
    if row.proj and (row.cell != "lstm" or row.proj >= row.hidden):
        raise CommandError(f"--shape has proj={row.proj}; that needs cell=lstm and a larger hidden size")
    return replace(row, name=f"{row.cell}-h{row.hidden}-t{row.steps}-b{row.batch}")


@dataclass(frozen=True)
class Selection:
    """What the command line asks for. With no names and no shapes, that is the whole suite."""

    names: tuple[str, ...] = ()
    shapes: tuple[Row, ...] = ()
    only_pass: str | None = None

    def rows(self, device: str) -> list[Row]:
        """The rows for a device, each with the passes to run."""
        known = {row.name: row for row in suite() if row.device == device}
        for name in self.names:
            if name not in known:
                raise CommandError(f"the suite has no {device.upper()} row '{name}'; it has {', '.join(known)}")
        rows = [known[name] for name in dict.fromkeys(self.names)]
        rows += [replace(shape, device=device) for shape in self.shapes]
        rows = rows or list(known.values())
        if self.only_pass is not None:
            only = (self.only_pass,)
            rows = [replace(row, passes=only) for row in rows if self.only_pass in row.passes]
            if not rows:
                raise CommandError(f"none of these rows has the pass '{self.only_pass}'")
        # cuDNN does not promise that packed calls can be captured, so they come last.
        return sorted(rows, key=lambda row: row.packed)
