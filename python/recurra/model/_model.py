"""Model and Stream: arrays in, checked; arrays out."""

import contextlib
import operator
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recurra import _core
from recurra._backend import forced
from recurra.model import _file_kinds, _quantize, _state_dict, _torch_file
from recurra.model._layers import ACTIVATIONS, SCALE, ZERO_POINT, Array, Layers
from recurra.model._warn import warn

State = Array | tuple[Array, Array]
_Path = str | os.PathLike[str]


def _floats(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise TypeError(f"{name} holds {array.dtype}; it must hold real numbers")
    return np.require(array, np.float32, ("C", "A"))


def _integers(name: str, values: ArrayLike) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"{name} holds {array.dtype}; it must hold integers")
    return array.astype(np.int64)


def _batch_of(steps: int, size: int, lengths: ArrayLike | None) -> _core.Batch | None:
    """None if there are no steps."""
    if lengths is None:
        return _core.Batch.dense(steps, size) if steps else None
    array = _integers("lengths", lengths)
    if array.shape != (size,):
        raise ValueError(f"lengths has shape {array.shape}; a batch of {size} needs ({size},)")
    if steps == 0 and array.any():
        raise ValueError(f"lengths holds {array[array != 0][0]}; x has no steps, so each must be 0")
    return _core.Batch.padded(steps, array.tolist()) if steps else None


def _count(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} is {value}; it must be from {least} to {most}")
    return int(value)


@contextlib.contextmanager
def _reading(path: _Path) -> Iterator[Path]:
    try:
        yield Path(path)
    except (ValueError, NotImplementedError) as error:
        raise ValueError(f"cannot load {os.fspath(path)!r}: {error}") from None


class Model:
    """A trained LSTM, GRU or RNN for inference on the CPU. It is immutable, so threads may share it.

    Make one with `from_torch`, `load` or `from_onnx`.
    """

    __module__ = "recurra"  # what pickles name

    def __init__(self, layers: Layers) -> None:
        if not isinstance(layers, Layers):
            raise TypeError("make a Model with Model.from_torch, Model.load or Model.from_onnx")
        problem = _core.Problem()
        problem.cell, problem.direction = _core.CellKind[layers.cell], _core.Direction[layers.direction]
        problem.input, problem.hidden, problem.projection = layers.input, layers.hidden, layers.projection
        problem.layers, problem.bias, problem.cell_clip = layers.count, layers.has("bias"), layers.cell_clip
        problem.backend = forced.get()
        at = defaultdict(int, {name: values.ctypes.data for name, values in layers.weights.items()})
        self._native = _core.Model(
            problem,
            [at[name] for name in layers.names("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")],
            [
                (_core.Precision[layers.precision_of(name)], at[name + SCALE], at[name + ZERO_POINT])
                for name in layers.names("weight_ih", "weight_hh", "weight_hr")
            ],
            layers.gate_clip,
            layers.reset_before,
            [at[name] for name in layers.names("peepholes")],
            layers.coupled,
            [(ACTIVATIONS.index(name), alpha, beta) for name, alpha, beta in layers.activations],
        )
        self._layers = layers
        self._input, self._states = layers.input, layers.count * layers.directions
        self._widths = (layers.projection or layers.hidden, layers.hidden)[: 2 if layers.cell == "lstm" else 1]
        self._output = layers.directions * self._widths[0]

    @classmethod
    def from_torch(cls, layer: object, *, prefix: str | None = None, nonlinearity: str | None = None) -> "Model":
        """Copy an LSTM, GRU or RNN, or a cell of one: torch.nn's or Recurra's, on any device.

        It also takes a state dict of tensors or arrays, with the keywords of `load`.
        """
        if isinstance(layer, Mapping):
            return cls(_state_dict.read(layer, prefix, nonlinearity))
        if prefix is not None or nonlinearity is not None:
            raise TypeError("prefix and nonlinearity are for a state dict; for a layer, leave them out")
        from recurra.model import _torch

        return cls(_torch.read(layer))

    @classmethod
    def load(cls, path: _Path, *, prefix: str | None = None, nonlinearity: str | None = None) -> "Model":
        """Read a file from `save`, or a checkpoint with PyTorch's names: safetensors, or from torch.save.

        `prefix` chooses among several layers. An RNN in a checkpoint needs its `nonlinearity`, "tanh" or "relu".
        """
        from recurra.model import _safetensors

        with _reading(path) as file:
            kind = _file_kinds.kind_of(file)
            if kind == _file_kinds.PYTORCH:
                return cls(_state_dict.read(_torch_file.read(file), prefix, nonlinearity))
            if kind == _file_kinds.SAFETENSORS or file.stat().st_size <= 8:
                return cls(_safetensors.read(file, prefix, nonlinearity))
            raise ValueError(f"it is {kind or 'not a safetensors or PyTorch file; Model.from_onnx reads ONNX'}")

    @classmethod
    def from_onnx(cls, path: _Path, node: str | int | None = None) -> "Model":
        """Read an LSTM, GRU or RNN node. `node` chooses among several, by name or by number. Needs the onnx package."""
        from recurra.model import _onnx

        with _reading(path) as file:
            if kind := _file_kinds.kind_of(file):
                raise ValueError(f"it is {kind}")
            return cls(_onnx.read(file, node))

    def quantized(self, precision: str) -> "Model":
        """Return a smaller and faster model, with its matrices in "int8", "float16" or "bfloat16".

        It needs no calibration, and its calls still take and return float32.
        """
        return Model(_quantize.quantized(self._layers, precision))

    def save(self, path: _Path) -> None:
        """Write a safetensors file, with the weights in the model's precision, under PyTorch's names."""
        from recurra.model import _safetensors

        _safetensors.write(self._layers, Path(path))

    @property
    def input_size(self) -> int:
        """The width of x."""
        return self._input

    @property
    def output_size(self) -> int:
        """The width of y, with both directions if there are two."""
        return self._output

    def __call__(
        self,
        x: ArrayLike,
        state: Any = None,
        *,
        lengths: ArrayLike | None = None,
        batch_first: bool | None = None,
        threads: int = 1,
    ) -> tuple[Array, State]:
        """Return `(y, state)` for x of shape [T, B, I], or [B, T, I] if `batch_first`, whatever the source's layout.

        A state is as in PyTorch: `(h, c)` for an LSTM and `h` otherwise. `lengths` gives each sequence's steps.
        """
        if batch_first is None and self._layers.batch_first:
            warn(
                "this model's source takes the batch first, but a Model reads x as (steps, batch, features) unless "
                "told otherwise; pass batch_first=True, or batch_first=False if that is meant"
            )
        given = _floats("x", x)
        if given.ndim != 3 or given.shape[2] != self._input:
            axes = "batch, steps" if batch_first else "steps, batch"
            raise ValueError(f"x has shape {given.shape}; this model needs ({axes}, {self._input})")
        if batch_first:
            given = np.ascontiguousarray(given.swapaxes(0, 1))
        steps, size, _ = given.shape
        batch = _batch_of(steps, size, lengths)
        h0, c0 = self._checked_state(state, size)
        y, (hn, cn) = np.empty((steps, size, self._output), np.float32), self._empty_state(size)
        threads = _count("threads", threads, 1, 4096)
        if batch is not None:
            self._native.run(batch, threads, given, h0, c0, y, hn, cn)
        else:
            hn[:] = 0 if h0 is None else h0
            if cn is not None:
                cn[:] = 0 if c0 is None else c0
        return y.swapaxes(0, 1) if batch_first else y, hn if cn is None else (hn, cn)

    def stream(self, batch: int = 1) -> "Stream":
        """Start `batch` sequences from a state of zeros. The model must run forward only."""
        return Stream(self, batch)

    def __reduce__(self) -> tuple[Callable[[Layers], "Model"], tuple[Layers]]:
        return Model if self._layers.precision == "float32" else _unpickle_quantized, (self._layers,)

    def __repr__(self) -> str:
        layers = self._layers
        precision = "" if layers.precision == "float32" else f", {layers.precision}"
        return (
            f"<recurra.Model: {layers.cell}, input {layers.input}, hidden {layers.hidden}, output {self._output}, "
            f"layers {layers.count}, direction {layers.direction}{precision}>"
        )

    def _empty_state(self, batch: int) -> tuple[Array, Array | None]:
        h, *c = (np.empty((self._states, batch, width), np.float32) for width in self._widths)
        return h, c[0] if c else None

    def _checked_state(self, state: Any, batch: int) -> list[Array | None]:
        checked: list[Array | None] = [None, None]
        if state is None:
            return checked
        if len(self._widths) == 1:
            state = (state,)
        elif not isinstance(state, (tuple, list)) or len(state) != 2:
            raise TypeError("an LSTM's state is a pair of arrays, (h, c)")
        for index, (name, width) in enumerate(zip("hc", self._widths, strict=False)):
            checked[index] = part = _floats(f"the state's {name}", state[index])
            if part.shape != (shape := (self._states, batch, width)):
                raise ValueError(f"the state's {name} has shape {part.shape}; a batch of {batch} needs {shape}")
        return checked


def _unpickle_quantized(layers: Layers) -> Model:
    """Pickles name this function, so that a version which would read their weights as float32 refuses them."""
    return Model(layers)


class Stream:
    """Sequences on their way through a model, a step at a time. One thread at a time may use a stream."""

    def __init__(self, model: Model, batch: int) -> None:
        self._model, self._batch = model, _count("batch", batch, 0, 2**31 - 1)
        self._native = _core.Stream(model._native, self._batch)
        self._x_shape, self._y_shape = (self._batch, model.input_size), (self._batch, model.output_size)

    def step(self, x: ArrayLike) -> Array:
        """Take x of shape [B, I], and return this step's output."""
        given = np.asarray(x)
        if given.shape != self._x_shape:
            raise ValueError(f"x has shape {given.shape}; a step of this stream needs {self._x_shape}")
        y = np.empty(self._y_shape, np.float32)
        ready = given.dtype == y.dtype and (flags := given.flags).c_contiguous and flags.aligned
        self._native.run(1, given if ready else _floats("x", given), y)
        return y

    def run(self, xs: ArrayLike) -> Array:
        """Take several steps, of shape [T, B, I], and return their outputs. They equal those of `step`."""
        given = _floats("xs", xs)
        if given.shape[1:] != self._x_shape:
            batch, width = self._x_shape
            raise ValueError(f"xs has shape {given.shape}; this stream needs (steps, {batch}, {width})")
        ys = np.empty((len(given), *self._y_shape), np.float32)
        self._native.run(len(given), given, ys)
        return ys

    @property
    def state(self) -> State:
        """A copy of the state, in the form that the model's calls take and return. It can be assigned."""
        h, c = self._model._empty_state(self._batch)
        self._native.get_state(h, c)
        return h if c is None else (h, c)

    @state.setter
    def state(self, state: Any) -> None:
        self._native.set_state(*self._model._checked_state(state, self._batch))

    def reset(self, sequences: ArrayLike | None = None) -> None:
        """Take the sequences with these indices, or all of them, back to a state of zeros."""
        if sequences is None:
            self._native.set_state(None, None)
            return
        indices = _integers("sequences", sequences)
        if indices.ndim > 1:
            raise ValueError(f"sequences has shape {indices.shape}; it must be a list of indices")
        self._native.reset(indices.ravel().tolist())
