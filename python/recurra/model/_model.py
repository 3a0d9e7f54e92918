"""Model and Stream: arrays in, checked; arrays out."""

import contextlib
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recurra import _core
from recurra._backend import forced
from recurra.model._layers import Array, Layers

State = Array | tuple[Array, Array]
_Path = str | os.PathLike[str]


def _floats(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise TypeError(f"{name} holds {array.dtype}; it must hold real numbers")
    return np.require(array, np.float32, ("C", "A"))


def _batch_of(steps: int, size: int, lengths: ArrayLike | None) -> _core.Batch:
    if lengths is None:
        return _core.Batch.dense(steps, size)
    array = np.asarray(lengths)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"lengths holds {array.dtype}; it must hold integers")
    if array.shape != (size,):
        raise ValueError(f"lengths has shape {array.shape}; a batch of {size} needs ({size},)")
    return _core.Batch.padded(steps, array.astype(np.int64).tolist())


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
    """A trained LSTM, GRU or RNN for inference on the CPU, in float32. It is immutable, so threads may share it.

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
        weights = layers.in_order("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
        self._native = _core.Model(
            problem,
            [each.ctypes.data for each in weights],
            layers.gate_clip,
            layers.reset_before,
            [each.ctypes.data for each in layers.in_order("peepholes")],
        )
        self._layers = layers
        self._input, self._states = layers.input, layers.count * layers.directions
        self._widths = (layers.projection or layers.hidden, layers.hidden)[: 2 if layers.cell == "lstm" else 1]
        self._output = layers.directions * self._widths[0]

    @classmethod
    def from_torch(cls, layer: object) -> "Model":
        """Copy an LSTM, GRU or RNN, or a cell of one: torch.nn's or Recurra's, on any device."""
        from recurra.model import _torch

        return cls(_torch.read(layer))

    @classmethod
    def load(cls, path: _Path, *, prefix: str | None = None, nonlinearity: str | None = None) -> "Model":
        """Read a safetensors file: one from `save`, or a checkpoint with PyTorch's names.

        `prefix` chooses among several layers. An RNN in a checkpoint needs its `nonlinearity`, "tanh" or "relu".
        """
        from recurra.model import _safetensors

        with _reading(path) as file:
            return cls(_safetensors.read(file, prefix, nonlinearity))

    @classmethod
    def from_onnx(cls, path: _Path, node: str | int | None = None) -> "Model":
        """Read an LSTM, GRU or RNN node. `node` chooses among several, by name or by number. Needs the onnx package."""
        from recurra.model import _onnx

        with _reading(path) as file:
            return cls(_onnx.read(file, node))

    def save(self, path: _Path) -> None:
        """Write a safetensors file, with float32 weights under PyTorch's names."""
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
        batch_first: bool = False,
        threads: int = 1,
    ) -> tuple[Array, State]:
        """Return `(y, state)` for x of shape [T, B, I], or [B, T, I] if `batch_first`, whatever the source's layout.

        A state is as in PyTorch: `(h, c)` for an LSTM and `h` otherwise. `lengths` gives each sequence's steps.
        """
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
        self._native.run(batch, _count("threads", threads, 1, 4096), given, h0, c0, y, hn, cn)
        return y.swapaxes(0, 1) if batch_first else y, hn if cn is None else (hn, cn)

    def stream(self, batch: int = 1) -> "Stream":
        """Start `batch` sequences from a state of zeros. The model must run forward only."""
        return Stream(self, batch)

    def __reduce__(self) -> tuple[type["Model"], tuple[Layers]]:
        return Model, (self._layers,)

    def __repr__(self) -> str:
        layers = self._layers
        return (
            f"<recurra.Model: {layers.cell}, input {layers.input}, hidden {layers.hidden}, output {self._output}, "
            f"layers {layers.count}, direction {layers.direction}>"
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
        self._native.step(given if ready else _floats("x", given), y)
        return y

    @property
    def state(self) -> State:
        """A copy of the state, in the form that the model's calls take and return. It can be assigned."""
        h, c = self._model._empty_state(self._batch)
        self._native.get_state(h, c)
        return h if c is None else (h, c)

    @state.setter
    def state(self, state: Any) -> None:
        self._native.set_state(*self._model._checked_state(state, self._batch))

    def reset(self) -> None:
        """Go back to a state of zeros."""
        self._native.set_state(None, None)
