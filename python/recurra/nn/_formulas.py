"""The stack in differentiable PyTorch operations, for forward-mode and higher derivatives only.

The dropout mask is the one other copy of src/math/philox.hpp.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from recurra import _core, _stock
from recurra.nn._call import FIRST_WEIGHT, Call, Operands, Settings, Tensors

_WORD = 0xFFFFFFFF
FUNCTIONS = _stock.functions_of(torch, torch.sigmoid, torch.erf)


def _dropout(y: Tensor, key: Tensor, layer: int, probability: float) -> Tensor:
    quads = torch.arange((y.numel() + 3) // 4, device=y.device)
    words = [quads & _WORD, quads >> 32, torch.full_like(quads, layer), torch.zeros_like(quads)]
    low, high = key & _WORD, (key >> 32) & _WORD
    for _ in range(10):
        even, odd = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [((odd >> 32) ^ words[1] ^ low) & _WORD, odd, ((even >> 32) ^ words[3] ^ high) & _WORD, even]
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    kept = (torch.stack(words, -1) & _WORD).flatten()[: y.numel()] >= int(probability * 2**32)
    return y * kept.view(y.shape) * (1 / (1 - probability) if probability < 1 else 0)


class _Grid:
    """A batch as [T, B] steps, with the live ones and the starts of segments marked."""

    def __init__(self, packed: _core.Batch | None, x: Tensor, lengths: Tensor | None, resets: Tensor | None) -> None:
        self.places = self.rows = None
        if packed is not None:
            offsets = torch.tensor(packed.offsets(), device="cpu")
            sequences = torch.arange(packed.size, device="cpu")
            live = sequences < offsets.diff()[:, None]
            self.rows = torch.where(live, offsets[:-1, None] + sequences, 0).to(x.device)
            self.places = live.flatten().nonzero()[:, 0].to(x.device)
            live = live.to(x.device)
        elif lengths is not None:
            live = torch.arange(len(x), device=x.device)[:, None] < lengths.to(x.device)
        else:
            live = x.new_ones(x.shape[:2], dtype=torch.bool)
        self.live = live[..., None]
        self.starts = None if resets is None else self.spread(resets[..., None])

    def spread(self, rows: Tensor) -> Tensor:
        """Padding becomes zero by selection, since it may hold NaN."""
        return torch.where(self.live, rows if self.rows is None else rows[self.rows], rows.new_zeros(()))

    def gather(self, steps: Tensor) -> Tensor:
        return torch.where(self.live, steps, 0) if self.places is None else steps.flatten(0, 1)[self.places]


def _recur(
    settings: Settings, grid: _Grid, x: Tensor, h: Tensor, c: Tensor, weights: Sequence[Tensor], reverse: bool
) -> tuple[Tensor, ...]:
    """One layer in one direction. Returns the four outputs."""
    input_bias, recurrent_bias = weights[2:4] if settings.bias else (None, None)
    given = linear(x, weights[0], input_bias).unbind()
    order = slice(None, None, -1 if reverse else 1)
    hs, cs = [], []
    for step in range(len(given))[order]:
        boundary = step + 1 if reverse else step
        if grid.starts is not None and boundary < len(given):
            h, c = torch.where(grid.starts[boundary], 0, h), torch.where(grid.starts[boundary], 0, c)
        recurrent = linear(h, weights[1], recurrent_bias)
        next_h, next_c = _stock.step(FUNCTIONS, settings.cell, given[step], recurrent, h, c, settings.cell_clip)
        if settings.projection:
            next_h = linear(next_h, weights[-1])
        h, c = torch.where(grid.live[step], next_h, h), torch.where(grid.live[step], next_c, c)
        hs.append(h)
        cs.append(c)
    return grid.gather(torch.stack(hs[order])), h, c, grid.gather(torch.stack(cs[order]))


def forward(call: Call, operands: Operands) -> Tensors:
    settings = call.settings
    x, h0, c0, lengths, resets, key = operands[:FIRST_WEIGHT]
    dtype, wide = x.dtype, torch.promote_types(x.dtype, torch.float32)
    if call.packed is None:
        _check_batch(x, lengths)
    grid = _Grid(call.packed, x, lengths, resets)
    count, batch = settings.layers * settings.directions, grid.live.shape[1]
    h0 = x.new_zeros(count, batch, settings.state_width) if h0 is None else h0
    c0 = x.new_zeros(count, batch, settings.hidden) if c0 is None else c0
    x, h0, c0, *weights = (tensor.to(wide) for tensor in (x, h0, c0, *operands[FIRST_WEIGHT:]))
    each = settings.weights_each

    passes: list[tuple[Tensor, ...]] = []
    with torch._C._DisableAutocast():
        for layer in range(settings.layers):
            if layer > 0 and key is not None:
                x = _dropout(x, key, layer - 1, settings.dropout)
            steps = grid.spread(x)
            for direction in range(settings.directions):
                index, reverse = len(passes), direction == 1 or settings.direction == "reverse"
                own = weights[index * each : (index + 1) * each]
                passes.append(_recur(settings, grid, steps, h0[index], c0[index], own, reverse))
            x = torch.cat([outputs[0] for outputs in passes[-settings.directions :]], -1)
    _, hn, cn, cells = zip(*passes, strict=True)
    return (
        x.to(dtype),
        torch.stack(hn).to(dtype),
        torch.stack(cn).to(dtype) if settings.cell == "lstm" else None,
        torch.cat(cells[-settings.directions :], -1).to(dtype) if call.cell_states else None,
    )


def _check_batch(x: Tensor, lengths: Tensor | None) -> None:
    """Have the engine refuse what it would have refused."""
    _core.Batch.dense(x.shape[0], x.shape[1])
    if lengths is not None and lengths.is_cpu:
        with torch._C._DisableFuncTorch():
            _core.Batch.padded(x.shape[0], torch.func.debug_unwrap(lengths).flatten().tolist())


def pull_back(
    function: Callable[[Operands], Tensors], arguments: Operands, needs: Sequence[bool], gradients: Operands
) -> Tensors:
    """torch.func.vjp, for arguments, results and gradients of which some are None."""
    wanted = [index for index, need in enumerate(needs) if need]
    given = [index for index, gradient in enumerate(gradients) if gradient is not None]
    if not given:
        return (None,) * len(arguments)

    def restricted(*values: Tensor) -> list[Any]:
        replaced = dict(zip(wanted, values, strict=True))
        results = function([replaced.get(index, argument) for index, argument in enumerate(arguments)])
        return [results[index] for index in given]

    vjp = torch.func.vjp(restricted, *(arguments[index] for index in wanted))[1]
    found = dict(zip(wanted, vjp([gradients[index] for index in given]), strict=True))
    return tuple(found.get(index) for index in range(len(arguments)))


def backward(call: Call, needs: Sequence[bool], gradients: Operands, operands: Operands) -> Tensors:
    return pull_back(lambda values: forward(call, values), operands, needs, gradients)
