"""A row made real: the layers, the data, and the calls that are compared."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import recurra
import recurra.nn
from recurra.bench._accuracy import Tensors
from recurra.bench._suite import Row

_RESET_RATE = 0.03

# Takes the layer and its input; returns the output and the final state, as a layer does.
_Forward = Callable[[torch.nn.RNNBase, Any], tuple[Any, Any]]


@dataclass(frozen=True)
class Contender:
    """One way to compute a row. Calling it is what gets timed."""

    layer: torch.nn.RNNBase
    forward: _Forward
    input: Tensor | PackedSequence
    output_grad: Tensor
    why_no_graph: str | None
    installed: bool = field(default=False, kw_only=True)

    @contextlib.contextmanager
    def in_effect(self) -> Iterator[None]:
        """Its calls belong in this block."""
        with contextlib.ExitStack() as stack:
            if self.installed:
                recurra.install()
                stack.callback(recurra.uninstall)
            yield

    def prepare(self, training: bool) -> Callable[[], tuple[Any, ...]]:
        """The call of one pass, for use with gradients enabled in training and only then."""
        # Outside eval(), cuDNN saves activations even when no gradient is recorded.
        layer, forward, given = self.layer.train(training), self.forward, self.input
        if not training:
            return lambda: forward(layer, given)
        leaves = [data_of(given), *layer.parameters()]

        def train() -> tuple[Any, ...]:
            output, state = forward(layer, given)
            return output, state, *torch.autograd.grad(data_of(output), leaves, self.output_grad)

        return train

    def named(self, results: tuple[Any, ...]) -> Tensors:
        """The tensors that a call returned."""
        output, state, *grads = results
        states = state if isinstance(state, tuple) else (state,)
        leaves = ["input", *dict(self.layer.named_parameters())]
        tensors = {"output": data_of(output), **dict(zip(("h_n", "c_n"), states, strict=False))}
        tensors |= {f"{leaf}.grad": grad for leaf, grad in zip(leaves, grads, strict=False)}
        return {name: tensor.detach() for name, tensor in tensors.items()}


def data_of(sequence: Tensor | PackedSequence) -> Tensor:
    """The tensor of a batch, packed or not."""
    return sequence.data if isinstance(sequence, PackedSequence) else sequence


def _make_layer(nn: Any, row: Row, dtype: torch.dtype, device: torch.device) -> torch.nn.RNNBase:
    options: dict[str, object] = {"num_layers": row.layers, "bidirectional": row.directions == 2}
    if row.proj:
        options["proj_size"] = row.proj
    if row.cell in ("tanh", "relu"):
        options["nonlinearity"] = row.cell
    kind = {"lstm": nn.LSTM, "gru": nn.GRU}.get(row.cell, nn.RNN)
    layer: torch.nn.RNNBase = kind(row.input, row.hidden, **options, dtype=dtype, device=device)
    return layer


def _flatten(layer: torch.nn.RNNBase) -> None:
    """Spare cuDNN a copy of the weights on each call: PyTorch leaves bfloat16 ones scattered."""
    accepted = torch.backends.cudnn.CUDNN_TENSOR_DTYPES
    added = {torch.bfloat16} - accepted
    accepted |= added
    try:
        layer.flatten_parameters()
    finally:
        accepted -= added


def _step_by_step(done: Tensor) -> _Forward:
    """The loop that recurrent PPO uses in CleanRL: one call a step, on a masked state."""

    def forward(layer: torch.nn.RNNBase, input: Tensor) -> tuple[Any, Any]:
        h = c = input.new_zeros(1, input.shape[1], layer.hidden_size)
        outputs = []
        for x, ended in zip(input, done, strict=True):
            keep = (1.0 - ended).view(1, -1, 1)
            y, (h, c) = layer(x.unsqueeze(0), (keep * h, keep * c))
            outputs.append(y)
        return torch.cat(outputs), (h, c)

    return forward


@functools.lru_cache(maxsize=4)
def cell_of(layer: torch.nn.RNNBase) -> torch.nn.RNNCellBase:
    """PyTorch's cell, with the very weights of a one-layer stack."""
    kind = {"LSTM": torch.nn.LSTMCell, "GRU": torch.nn.GRUCell}.get(layer.mode)
    make = kind or functools.partial(torch.nn.RNNCell, nonlinearity=str(layer.nonlinearity))
    cell: torch.nn.RNNCellBase = make(layer.input_size, layer.hidden_size, device="meta")
    for name, weight in layer.named_parameters():
        setattr(cell, name.removesuffix("_l0"), weight)
    return cell


def _through_a_cell(layer: torch.nn.RNNBase, input: Tensor) -> tuple[Any, Any]:
    """The loop of a decoder or a policy."""
    cell, is_lstm = cell_of(layer), layer.mode == "LSTM"
    state, outputs = None, []
    for x in input.unbind():
        state = cell(x, state)
        outputs.append(state[0] if is_lstm else state)
    return torch.stack(outputs), state


def _pack_and_unpack(host_lengths: Tensor) -> _Forward:
    def forward(layer: torch.nn.RNNBase, input: Tensor) -> tuple[Any, Any]:
        output, state = layer(pack_padded_sequence(input, host_lengths, enforce_sorted=False))
        return pad_packed_sequence(output, total_length=len(input))[0], state

    return forward


class Workload:
    """The contenders of one row, all with the same weights and the same rounded data."""

    def __init__(self, row: Row, device: torch.device) -> None:
        torch.manual_seed(0)
        self.row, self.device = row, device
        self.dtype: torch.dtype = getattr(torch, row.dtype)
        self._peer = _make_layer(torch.nn, row, self.dtype, device)
        _flatten(self._peer)
        self._ours = self._copy_layer(recurra.nn, self.dtype)

        width = row.proj or row.hidden
        self._input = self._random(row.steps, row.batch, row.input)
        self._output_grad = self._random(row.steps, row.batch, row.directions * width)
        self._batch_sizes: Tensor | None = None
        if row.packed:
            self._input, self._batch_sizes, _, _ = pack_padded_sequence(self._input, row.lengths())
            self._output_grad = pack_padded_sequence(self._output_grad, row.lengths()).data

        # A single step is a step of a stream, and so has a state to start from.
        sizes = (width, row.hidden) if row.cell == "lstm" else (width,)
        stack = row.layers * row.directions
        self.state = [self._random(stack, row.batch, n).tanh() for n in sizes if row.steps == 1]

        self._keywords: dict[str, Tensor] = {}
        self._detour: _Forward | None = None
        self.lengths: Tensor | None = None  # of a padded batch, on the host
        if row.keyword == "resets":
            resets = torch.rand(row.steps, row.batch, device=device) < _RESET_RATE
            self._keywords, self._detour = {"resets": resets}, _step_by_step(resets.to(self.dtype))
        elif row.keyword == "lengths":
            self.lengths = torch.tensor(row.lengths())[torch.randperm(row.batch)]
            self._keywords = {"lengths": self.lengths.to(device)}
            self._detour = _pack_and_unpack(self.lengths)
        elif row.keyword == "stepped":
            self._detour = _through_a_cell

    def recurra(self) -> Contender:
        """Recurra, with the row's keyword if it has one."""
        if self.row.keyword == "stepped":
            return replace(self.peer(), installed=True)
        return self._contender(self._ours, self.dtype, self._one_call(self.dtype, self._keywords))

    def plain(self) -> Contender:
        """Recurra on the same batch, without the row's keyword."""
        return self._contender(self._ours, self.dtype, self._one_call(self.dtype, {}))

    def peer(self) -> Contender:
        """PyTorch."""
        return self._stock(self._peer, self.dtype)

    def reference(self) -> Tensors:
        """What PyTorch gives in float64, with gradients if the row trains."""
        exact = self._stock(self._copy_layer(torch.nn, torch.float64), torch.float64)
        training = "train" in self.row.passes
        with torch.set_grad_enabled(training):
            return exact.named(exact.prepare(training)())

    def _random(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def _copy_layer(self, nn: Any, dtype: torch.dtype) -> torch.nn.RNNBase:
        layer = _make_layer(nn, self.row, dtype, self.device)
        layer.load_state_dict(self._peer.state_dict())
        return layer

    def _one_call(self, dtype: torch.dtype, keywords: dict[str, Tensor]) -> _Forward:
        parts = tuple(part.to(dtype) for part in self.state)
        state = parts[0] if len(parts) == 1 else parts or None
        return lambda layer, input: layer(input, state, **keywords)

    def _stock(self, layer: torch.nn.RNNBase, dtype: torch.dtype) -> Contender:
        waits = "unsorted packing waits for the device" if self.row.keyword == "lengths" else None
        return self._contender(layer, dtype, self._detour or self._one_call(dtype, {}), waits)

    def _contender(
        self,
        layer: torch.nn.RNNBase,
        dtype: torch.dtype,
        forward: _Forward,
        why_no_graph: str | None = None,
    ) -> Contender:
        data = self._input.detach().to(dtype).requires_grad_("train" in self.row.passes)
        input = data if self._batch_sizes is None else PackedSequence(data, self._batch_sizes)
        return Contender(layer, forward, input, self._output_grad.to(dtype), why_no_graph)
