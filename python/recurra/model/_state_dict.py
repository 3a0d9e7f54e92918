"""Finding a layer among tensors with PyTorch's names, whether they lie in a file or in memory."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from recurra._cells import GATES
from recurra.model._layers import Array, Layers, as_weights, hidden_size, matrix
from recurra.model._warn import warn

# A cell's weights have no layer in their names.
_NAME = r"((?:weight|bias)_(?:ih|hh)|weight_hr|peepholes(?=_l))(_l(?:0|[1-9]\d{0,8})(?:_reverse)?)?"
_KEY = re.compile(rf"(.*?){_NAME}", re.S)
_PART = re.compile(rf"(.*?)(?:parametrizations\.)?{_NAME}[._](.+)", re.S)
# What pruning, weight drop and weight norm rebuild a weight from. A weight that was saved beside these is stale.
_SOURCES = re.compile(r"orig|raw|g|v|original\d*")
_BIAS = re.compile(r"[^.]*bias[^.]*|b(_[^.]*)?")
_PACKED = re.compile(r"_all_weight_values")  # PyTorch's quantized weights
QUANTIZED_BY_PYTORCH = "was quantized by PyTorch; take the float layer, and call quantized('int8') on its Model"


def read(nested: object, prefix: str | None, nonlinearity: str | None) -> Layers:
    """Tensors or arrays may lie in dicts and lists to any depth."""
    tensors = dict(_flattened(nested, ""))
    keys = choose(tensors, prefix)
    return infer({name: as_weights(key, tensors[key]) for name, key in keys.items()}, nonlinearity)


def _flattened(value: object, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Mapping, list, tuple)):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(inner, f"{key}{name}.")
    elif hasattr(value, "__array__") or _PACKED.search(key):
        yield key[:-1], value


def choose(keys: Collection[str], prefix: str | None) -> dict[str, str]:
    """The key of each weight of the one stack meant."""
    stacks: dict[str, dict[str, str]] = defaultdict(dict)
    for key in sorted(keys):
        if match := _KEY.fullmatch(key):
            name = _name(match)
            if (other := stacks[match[1]].setdefault(name, key)) != key:
                raise ValueError(f"{other!r} and {key!r} name the same weight; remove one")
    if not stacks:
        if any(map(_PACKED.search, keys)):
            raise ValueError(f"its recurrent layer {QUANTIZED_BY_PYTORCH}")
        _refuse_stand_ins([key for key in keys if _PART.fullmatch(key)])
        found = _listed(keys) or "none at all"
        raise ValueError(f"no tensor is named like PyTorch's weight_hh_l0 or weight_hh; it has {found}")
    chosen = _chosen_prefix(stacks, prefix)
    _check_others(set(keys) - set(stacks[chosen].values()), chosen, stacks[chosen])
    return stacks[chosen]


def _name(match: re.Match[str]) -> str:
    return match[2] + (match[3] or "_l0")


def _listed(keys: Iterable[str], most: int = 12) -> str:
    names = sorted(keys)
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)


def _chosen_prefix(prefixes: Collection[str], wanted: str | None) -> str:
    candidates = ", ".join(repr(each.removesuffix(".")) for each in prefixes)
    if wanted is None:
        if len(prefixes) > 1:
            raise ValueError(f"it holds {len(prefixes)} recurrent layers; choose one with prefix=: {candidates}")
        return next(iter(prefixes))
    for each in wanted, f"{wanted}.":
        if each in prefixes:
            return each
    # A checkpoint's own outer keys, such as "state_dict", may be left out.
    ending = [each for each in prefixes if each.endswith((f".{wanted}", f".{wanted}.")) and wanted]
    if len(ending) != 1:
        cause = "several recurrent layers have" if ending else "no recurrent layer has"
        raise ValueError(f"{cause} the prefix {wanted!r}; choose from {candidates}")
    return ending[0]


def _check_others(others: set[str], prefix: str, own: Collection[str]) -> None:
    """A Model of the weights that it knows would be another function than the layer that has these too."""

    def stands_in(key: str) -> bool:
        part = None if _KEY.fullmatch(key) else _PART.fullmatch(key)
        if part is None:
            unbiased = not any(name.startswith("bias") for name in own)
            return unbiased and key.startswith(prefix) and bool(_BIAS.fullmatch(key[len(prefix) :]))
        if part[1] == prefix:
            return _name(part) not in own or bool(_SOURCES.fullmatch(part[4]))
        return f"{part[1]}module." == prefix and part[4] == "raw"  # kept by a wrapper

    _refuse_stand_ins(list(filter(stands_in, others)))
    if unused := [key for key in others if key.startswith(prefix)]:
        warn(f"the Model leaves out {_listed(unused, 40)}; if the layer computes with them, the results will be wrong")


def _refuse_stand_ins(keys: list[str]) -> None:
    if keys:
        raise ValueError(
            f"the layer's own weights or biases are rebuilt from, or replaced by, {_listed(keys)}; "
            "load the checkpoint into the layer, and pass that to Model.from_torch"
        )


def infer(weights: Mapping[str, Array], nonlinearity: str | None) -> Layers:
    """The cell follows from the number of gates."""
    rows, hidden = len(matrix(weights, "weight_hh_l0")), hidden_size(weights)
    cells = [cell for cell, gates in GATES.items() if gates * hidden == rows]
    if not cells or hidden == 0:
        raise ValueError(f"weight_hh_l0 has {rows} rows for {hidden} units; an LSTM has 4 a unit, a GRU 3 and an RNN 1")
    if len(cells) > 1 and nonlinearity not in cells:
        raise ValueError(
            "it holds an RNN, whose weights do not tell its activation; pass nonlinearity='tanh' or 'relu'"
        )
    return agreeing(Layers(nonlinearity if nonlinearity in cells else cells[0], weights), nonlinearity)


def agreeing(layers: Layers, nonlinearity: str | None) -> Layers:
    if nonlinearity not in (None, layers.cell):
        raise ValueError(f"nonlinearity is {nonlinearity!r}, but the file's cell is {layers.cell}; leave it out")
    return layers
