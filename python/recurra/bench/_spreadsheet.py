"""A user's shapes, from a table that a spreadsheet or an editor has saved as text."""

import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path

from recurra._terminal import CommandError
from recurra.bench._suite import KEYS, NEEDED, Row, row_of

_LABELS = ("name", "device", "passes", "after")
# PyTorch's words for the same things.
_SYNONYMS = {
    "input_size": "input",
    "hidden_size": "hidden",
    "num_layers": "layers",
    "proj_size": "proj",
    "seq_len": "steps",
    "batch_size": "batch",
}
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# As in 1024, 1,024, 1 024 and 1024.00. No size has a fraction, so what follows a last separator must be zeros.
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+)?|(\d{1,3}(?P<mark>[.,'\u2019\s])\d{3}(?:(?P=mark)\d{3})*)(?:[.,]0+)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]000")

_Line = tuple[int, list[str]]  # its number, and its cells


def read(path: Path) -> tuple[list[Row], list[str]]:
    """Return the rows, and the titles of the columns that mean nothing here."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    separator, ((_, titles), *lines) = _find_table(content.decode(json.detect_encoding(content), "replace"), path)
    keys = [*map(_key_of, titles)]
    if twice := [key for key in (*KEYS, *_LABELS) if keys.count(key) > 1]:
        raise CommandError(f"{path} has two columns for {twice[0]}; remove one")
    rows = []
    for number, cells in lines:
        origin = f"line {number} of {path}"
        given = {key: cell for key, cell in zip(keys, cells, strict=False) if cell}
        is_sum = given.get("name", "").lower() in ("total", "sum")
        if is_sum or not given.keys() & KEYS or [*map(_key_of, cells)] == keys:  # or a remark, or the header again
            continue
        if any(cells[len(keys) :]):
            raise CommandError(f"{origin} has more cells than the header; a separator within a cell needs quotes")
        sizes = {key: _plain(key, value, separator, origin) for key, value in given.items() if key in KEYS}
        rows.append(_labelled(row_of(sizes, origin), given, origin))
    if not rows:
        raise CommandError(f"{path} has no shapes under its header")
    return rows, [title for title, key in zip(titles, keys, strict=True) if title and key not in (*KEYS, *_LABELS)]


def _key_of(title: str) -> str:
    key = "_".join(title.lower().split())
    return _SYNONYMS.get(key, key)


def _find_table(text: str, path: Path) -> tuple[str, list[_Line]]:
    """Return the separator under which a line names the needed columns, and the lines from that one on."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        for index, (_, cells) in enumerate(lines):
            if {*map(_key_of, cells)}.issuperset(NEEDED):
                return separator, lines[index:]
    cure = "; save the workbook as CSV" if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers") else ""
    raise CommandError(f"{path} has no header that names the columns {', '.join(NEEDED)}{cure}")


def _plain(key: str, value: str, separator: str, origin: str) -> str:
    """A value as `--shape` takes it."""
    if separator == "," and re.fullmatch(r"\d{1,3}(,\d{3})+", value):  # where commas separate, none is a decimal mark
        return value.replace(",", "")
    if _AMBIGUOUS.fullmatch(value):
        raise CommandError(f"{origin} has {key}={value}, which may or may not be thousands; write the digits alone")
    if number := _WHOLE_NUMBER.fullmatch(value):
        return number[1] or re.sub(r"\D", "", number[2])
    value = value.lower().removeprefix("torch.")
    return _TRUTHS.get(value, value) if key in ("packed", "stepped") else value


def _labelled(row: Row, given: dict[str, str], origin: str) -> Row:
    device = given.get("device", "").lower().replace("cuda", "gpu")
    if device not in ("", "cpu", "gpu"):
        raise CommandError(f"{origin} has device={given['device']}; it must be cpu or gpu, or empty for either")
    passes = set(re.findall(r"\w+", given.get("passes", "").lower()) or row.passes)
    if not passes <= set(row.passes):
        raise CommandError(f"{origin} has passes={given['passes']}; it must be infer, train, or both words")
    name = " ".join(given.get("name", row.name).split())
    chosen = tuple(pass_ for pass_ in row.passes if pass_ in passes)
    return replace(row, name=name, device=device, passes=chosen, after=given.get("after", origin))
