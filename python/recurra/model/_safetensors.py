"""Safetensors files: anyone's checkpoint with PyTorch's names, and those that `Model.save` writes."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from recurra._cells import GATES
from recurra.model import _state_dict
from recurra.model._layers import ACTIVATIONS, SCALE, ZERO_POINT, Array, Layers, as_weights, wrong_type

_VERSION_KEY = "recurra_format"
_PLAIN, _EXTENDED = "1", "2"  # the second may have narrow weights, or activations of its own


def write(layers: Layers, path: Path) -> None:
    metadata = {
        _VERSION_KEY: _PLAIN if layers.precision == "float32" and not layers.activations else _EXTENDED,
        "cell": layers.cell,
        "reverse": str(int(layers.reverse)),
        "cell_clip": repr(layers.cell_clip),
        "gate_clip": repr(layers.gate_clip),
        "reset_before": str(int(layers.reset_before)),
    }
    if layers.batch_first:
        metadata["batch_first"] = "1"
    if layers.activations:
        metadata |= {"activations": json.dumps(layers.activations), "coupled": str(int(layers.coupled))}
    _replace(path, _naming_bfloat16(safetensors.numpy.save(dict(layers.weights), metadata)))


def _naming_bfloat16(contents: bytes) -> bytes:
    """NumPy lacks the type, so its bits went in as uint16. A file starts with the size of its header, which is JSON."""
    end = 8 + int.from_bytes(contents[:8], "little")
    header = contents[8:end].replace(b'"U16"', b'"BF16"')
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + contents[end:]


def _replace(path: Path, contents: bytes) -> None:
    """A write that fails must leave an earlier file whole."""
    partial = path.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                earlier = path.stat()
                os.chown(partial, -1, earlier.st_gid)
                os.chown(partial, earlier.st_uid, -1)  # only root may give a file away
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            file.write(contents)
        partial.replace(path.resolve())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, prefix: str | None, nonlinearity: str | None) -> Layers:
    try:
        with safetensors.safe_open(path, framework="numpy") as tensors:
            metadata = tensors.metadata() or {}
            version = metadata.get(_VERSION_KEY, _PLAIN)
            if version not in (_PLAIN, _EXTENDED):
                raise ValueError(
                    f"it is in Recurra's format {version!r}, and this version reads formats {_PLAIN} and {_EXTENDED}; "
                    "upgrade Recurra"
                )
            quantized, present = version == _EXTENDED, set(tensors.keys())
            grids = {key for key in present if quantized and key.endswith((SCALE, ZERO_POINT))}
            keys = _state_dict.choose(present - grids, prefix)
            keys |= {
                name + end: key + end for name, key in keys.items() for end in (SCALE, ZERO_POINT) if key + end in grids
            }
            types = {key: tensors.get_slice(key).get_dtype() for key in keys.values()}
            arrays = _read_bfloat16(path, {key for key in types if types[key] == "BF16"})
            for key in types.keys() - arrays.keys():
                if types[key] not in ("F32", "F16") and not (quantized and types[key] == "I8"):
                    raise wrong_type(key, types[key])
                arrays[key] = tensors.get_tensor(key)
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error})") from None
    weights = {name: arrays[key].copy() if quantized else _widened(key, arrays[key]) for name, key in keys.items()}
    if _VERSION_KEY in metadata:
        return _state_dict.agreeing(_as_saved(metadata, weights), nonlinearity)
    return _state_dict.infer(weights, nonlinearity)


def _read_bfloat16(path: Path, keys: set[str]) -> dict[str, NDArray[Any]]:
    """As their bits, which safetensors gives only for a whole file."""
    tensors = safetensors.deserialize(path.read_bytes()) if keys else []
    return {key: np.frombuffer(each["data"], "<u2").reshape(each["shape"]) for key, each in tensors if key in keys}


def _widened(key: str, values: NDArray[Any]) -> Array:
    return as_weights(key, (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == np.uint16 else values)


def _as_saved(metadata: Mapping[str, str], weights: Mapping[str, NDArray[Any]]) -> Layers:
    flags = {"0": False, "1": True}
    try:
        cell = {cell: cell for cell in GATES}[metadata["cell"]]
        reverse, reset_before = flags[metadata["reverse"]], flags[metadata["reset_before"]]
        batch_first = flags[metadata.get("batch_first", "0")]
        cell_clip, gate_clip = float(metadata["cell_clip"]), float(metadata["gate_clip"])
        coupled, names = flags[metadata.get("coupled", "0")], {name: name for name in ACTIVATIONS}
        listed = json.loads(metadata.get("activations", "[]"))
        activations = tuple((names[name], float(alpha), float(beta)) for name, alpha, beta in listed)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"its metadata is damaged at {error}: {dict(metadata)}") from None
    return Layers(cell, weights, reverse, cell_clip, gate_clip, reset_before, batch_first, activations, coupled)
