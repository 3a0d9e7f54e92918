"""Safetensors files: anyone's checkpoint with PyTorch's names, and those that `Model.save` writes."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from recurra._cells import GATES
from recurra.model._layers import Array, Layers, as_weights, hidden_size, matrix, wrong_type

_VERSION_KEY, _VERSION = "recurra_format", "1"
# A cell's weights have no layer in their names.
_KEY = re.compile(
    r"(.*?)((?:weight|bias)_(?:ih|hh)|weight_hr|peepholes(?=_l))(_l(?:0|[1-9]\d{0,8})(?:_reverse)?)?", re.S
)
_PYTORCH_FILES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # how torch.save's two formats start


def write(layers: Layers, path: Path) -> None:
    metadata = {
        _VERSION_KEY: _VERSION,
        "cell": layers.cell,
        "reverse": str(int(layers.reverse)),
        "cell_clip": repr(layers.cell_clip),
        "gate_clip": repr(layers.gate_clip),
        "reset_before": str(int(layers.reset_before)),
    }
    # A write that fails must leave an earlier file whole.
    partial = path.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(safetensors.numpy.save(dict(layers.weights), metadata))
        partial.replace(path.resolve())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, prefix: str | None, nonlinearity: str | None) -> Layers:
    with path.open("rb") as file:
        start = file.read(64)
    try:
        with safetensors.safe_open(path, framework="numpy") as tensors:
            metadata = tensors.metadata() or {}
            if metadata.get(_VERSION_KEY, _VERSION) != _VERSION:
                raise ValueError(
                    f"it is in Recurra's format {metadata[_VERSION_KEY]!r}, and this version reads format {_VERSION}; "
                    "upgrade Recurra"
                )
            keys = _choose(tensors.keys(), prefix)
            types = {key: tensors.get_slice(key).get_dtype() for key in keys.values()}
            arrays = _read_bfloat16(path, {key for key in types if types[key] == "BF16"})
            for key in types.keys() - arrays.keys():
                if types[key] not in ("F32", "F16"):
                    raise wrong_type(key, types[key])
                arrays[key] = as_weights(key, tensors.get_tensor(key))
    except safetensors.SafetensorError as error:
        raise ValueError(f"{_diagnose(start)} ({error})") from None
    weights = {name: arrays[key] for name, key in keys.items()}
    layers = _as_saved(metadata, weights) if _VERSION_KEY in metadata else Layers(_cell(weights, nonlinearity), weights)
    if nonlinearity not in (None, layers.cell):
        raise ValueError(f"nonlinearity is {nonlinearity!r}, but the file's cell is {layers.cell}; leave it out")
    return layers


def _diagnose(start: bytes) -> str:
    if start.startswith(_PYTORCH_FILES):
        return "it looks like a file from torch.save; use Model.from_torch, or save the weights as safetensors"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the weights with `git lfs pull`"
    if start[8:9] == b"{" or len(start) <= 8:
        return "it is truncated or damaged"
    return "it is not a safetensors file; Model.from_onnx reads ONNX"


def _choose(keys: Iterable[str], prefix: str | None) -> dict[str, str]:
    """The key of each weight of the one stack meant."""
    stacks: dict[str, dict[str, str]] = defaultdict(dict)
    keys = sorted(keys)
    for key in keys:
        if match := _KEY.fullmatch(key):
            name = match[2] + (match[3] or "_l0")
            if (other := stacks[match[1]].setdefault(name, key)) != key:
                raise ValueError(f"{other!r} and {key!r} name the same weight; remove one")
    if not stacks:
        some = ", ".join(map(repr, keys[:8])) + ", ..." * (len(keys) > 8)
        raise ValueError(f"no tensor is named like PyTorch's weight_hh_l0 or weight_hh; it has {some or 'none at all'}")
    candidates = ", ".join(repr(each.removesuffix(".")) for each in stacks)
    if prefix is None:
        if len(stacks) > 1:
            raise ValueError(f"it holds {len(stacks)} recurrent layers; choose one with prefix=: {candidates}")
        return next(iter(stacks.values()))
    for each in prefix, f"{prefix}.":
        if each in stacks:
            return stacks[each]
    raise ValueError(f"no recurrent layer has the prefix {prefix!r}; choose from {candidates}")


def _read_bfloat16(path: Path, keys: set[str]) -> dict[str, Array]:
    """NumPy lacks the type, and safetensors gives raw bytes only for a whole file."""
    tensors = safetensors.deserialize(path.read_bytes()) if keys else []
    return {
        key: (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
        for key, tensor in tensors
        if key in keys
    }


def _cell(weights: Mapping[str, Array], nonlinearity: str | None) -> str:
    rows, hidden = len(matrix(weights, "weight_hh_l0")), hidden_size(weights)
    cells = [cell for cell, gates in GATES.items() if gates * hidden == rows]
    if not cells or hidden == 0:
        raise ValueError(f"weight_hh_l0 has {rows} rows for {hidden} units; an LSTM has 4 a unit, a GRU 3 and an RNN 1")
    if len(cells) == 1:
        return cells[0]
    if nonlinearity not in cells:
        raise ValueError(
            "it holds an RNN, whose weights do not tell its activation; pass nonlinearity='tanh' or 'relu'"
        )
    return nonlinearity


def _as_saved(metadata: Mapping[str, str], weights: Mapping[str, Array]) -> Layers:
    flags = {"0": False, "1": True}
    try:
        cell = {cell: cell for cell in GATES}[metadata["cell"]]
        reverse, reset_before = flags[metadata["reverse"]], flags[metadata["reset_before"]]
        cell_clip, gate_clip = float(metadata["cell_clip"]), float(metadata["gate_clip"])
    except (KeyError, ValueError) as error:
        raise ValueError(f"its metadata is damaged at {error}: {dict(metadata)}") from None
    return Layers(cell, weights, reverse, cell_clip, gate_clip, reset_before)
