"""PyTorch's operations that are traced as several simpler ones, by name."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra import _stock
from recurra.nn._formulas import FUNCTIONS
from recurra.scanning._unfit import Unfit

aten = torch.ops.aten
Axes = list[int] | None


def _count(x: Tensor, dim: Axes) -> int:
    return math.prod(x.shape[axis] for axis in dim) if dim else x.numel()


def _mean(x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return x.sum(dim, keepdim, dtype=dtype) / _count(x, dim)


def _var(x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    centred = x - _mean(x, dim, True)
    return (centred * centred).sum(dim, keepdim) / max(0, _count(x, dim) - (1 if correction is None else correction))


def _root(square: Tensor) -> Tensor:
    """With no slope at zero."""
    return torch.where(square == 0, square.detach(), square.masked_fill(square == 0, 1).sqrt()).masked_fill(
        square == 0, 0
    )


def _norm(x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if ord not in (1, 2):
        raise Unfit(f"it takes a norm of order {ord}")
    return x.abs().sum(dim, keepdim, dtype=dtype) if ord == 1 else _root((x * x).sum(dim, keepdim, dtype=dtype))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    x = x if weight is None else x * weight
    return (x if bias is None else x + bias).to(dtype)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    axes = list(range(-len(shape), 0))
    mean = _mean(x, axes, True)
    scale = (_var(x, axes, 0, True) + eps).rsqrt()
    return _affine((x - mean) * scale, weight, bias, x.dtype), mean, scale


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> tuple[Tensor, Tensor]:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    scale = (_mean(x * x, list(range(-len(shape), 0)), True) + eps).rsqrt()
    return _affine(x * scale, weight, None, x.dtype), scale


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    return [None if each is None else each.view(-1, *[1] * (x.dim() - 2)) for each in vectors]


def _group_norm(x: Tensor, weight: Any, bias: Any, n: int, _c: int, _s: int, groups: int, eps: float) -> Any:
    grouped = x.reshape(n, groups, -1)
    normal, mean, scale = _layer_norm(grouped, grouped.shape[2:], None, None, eps)
    weight, bias = _by_channel(x, weight, bias)
    return _affine(normal.view(x.shape), weight, bias, x.dtype), mean, scale


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, training: bool, _: float, eps: float) -> Any:
    if training:
        raise Unfit("its batch norm mixes the sequences")
    weight, bias, mean, var = _by_channel(x, weight, bias, mean, var)
    return _affine((x - mean) * (var + eps).rsqrt(), weight, bias, x.dtype), torch.empty(0), torch.empty(0)


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = x.float() if half_to_float else x
    powers = (x - x.amax(dim, True)).exp()
    return powers / powers.sum(dim, True)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = x.float() if half_to_float else x
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    shift = x.amax(dim, True)
    shift = shift.masked_fill(shift.isinf(), 0)
    total = (x - shift).exp().sum(dim, True).log() + shift
    return total if keepdim else total.squeeze(dim)


def _cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Each round adds what lies twice as far back."""
    sums, size, reach = x.to(dtype or x.dtype).movedim(dim, -1).clone(), x.shape[dim], 1
    while reach < size:
        sums, reach = sums + torch.constant_pad_nd(sums, [reach, -reach]), 2 * reach
    return sums.movedim(-1, dim)


def _added(multiply: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def operation(addend: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        product = multiply(a, b) * alpha
        return product if beta == 0 else (addend if beta == 1 else addend * beta) + product

    return operation


def _mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix.mm(vector.unsqueeze(1)).squeeze(1)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    largest = torch.finfo(x.dtype).max
    x = x.masked_fill(x.isnan(), nan or 0).masked_fill(x == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(x == -math.inf, -largest if neginf is None else neginf)


def _index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    mask = indices[0]
    if accumulate or values.dim() > 0 or len(indices) != 1 or mask.dtype != torch.bool or mask.shape != x.shape:
        raise Unfit("it assigns through an index")
    return torch.where(mask, values, x)


def _bernoulli(x: Tensor, p: Any = None) -> Tensor:
    return (torch.rand_like(x, dtype=torch.float32) < (x if p is None else p)).to(x.dtype)


def _normal(mean: Any, std: Any = 1.0, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    if size is not None:
        return mean + std * torch.randn(size, **options)  # type: ignore[no-any-return]
    drawn: Tensor = mean + std * torch.randn_like(torch.ones_like(mean + std))
    return drawn.detach()


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    kept = torch.rand_like(x, dtype=torch.float32) >= (0 if train is False else p)
    return x * kept * (1 if train is False or p == 1 else 1 / (1 - p)), kept


BATCH_NORMS: dict[str, Callable[..., Any]] = {
    "native_batch_norm": _batch_norm,
    "miopen_batch_norm": _batch_norm,
    "cudnn_batch_norm": lambda *arguments: (*_batch_norm(*arguments), torch.empty(0, dtype=torch.uint8)),
}

COMPOSITES: dict[str, Callable[..., Any]] = {
    **BATCH_NORMS,
    "addmm": _added(torch.mm),
    "baddbmm": _added(torch.bmm),
    "addmv": _added(_mv),
    "mv": _mv,
    "mean": _mean,
    "var": _var,
    "std": lambda *arguments, **keywords: _root(_var(*arguments, **keywords)),
    "var_mean": lambda x, dim=None, correction=None, keepdim=False: (
        _var(x, dim, correction, keepdim),
        _mean(x, dim, keepdim),
    ),
    "linalg_vector_norm": _norm,
    "norm": _norm,
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "native_group_norm": _group_norm,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "cumsum": _cumsum,
    "glu": _glu,
    "log_sigmoid_forward": lambda x: (aten.log_sigmoid(x), torch.empty(0)),
    "nan_to_num": _nan_to_num,
    "index_put": _index_put,
    "zero": torch.zeros_like,
    "fill": lambda x, value: (
        (torch.zeros_like(x) + value).to(x.dtype) if isinstance(value, Tensor) else torch.full_like(x, value)
    ),
}

# These draw new numbers at each step, whatever they are given.
DRAWS: dict[str, Callable[..., Any]] = {
    "bernoulli": _bernoulli,
    "bernoulli_": lambda x, p=0.5: x.copy_(_bernoulli(x, p)),
    "uniform_": lambda x, low=0.0, high=1.0: x.copy_(low + (high - low) * torch.rand_like(x)),
    "normal_": lambda x, mean=0.0, std=1.0: x.copy_(mean + std * torch.randn_like(x)),
    "normal": _normal,
    "native_dropout": _dropout,
}


def _stock_cell(kind: str) -> Callable[..., Any]:
    def cell(x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
        h, c = hx if kind == "lstm" else (hx, None)
        terms = torch.nn.functional.linear(x, w_ih, b_ih), torch.nn.functional.linear(h, w_hh, b_hh)
        h, c = _stock.step(FUNCTIONS, kind, *terms, h, c)
        return h if c is None else (h, c)

    return cell


# These are replaced before they reach the dispatcher, where `install` would send them to the engine.
STOCK_CELLS: dict[Any, Callable[..., Any]] = {
    torch.lstm_cell: _stock_cell("lstm"),
    torch.gru_cell: _stock_cell("gru"),
    torch.rnn_tanh_cell: _stock_cell("tanh"),
    torch.rnn_relu_cell: _stock_cell("relu"),
}
