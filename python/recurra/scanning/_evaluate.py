"""Terms in PyTorch's operations: those that are hoisted, and a whole program where a gradient is differentiated again.

A value is [steps, batch, width]. Its first two sizes are 1 where it does not vary with them.
"""

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.scanning._elements import Picked
from recurra.scanning._terms import Term, ancestors

Values = dict[Term, Tensor]

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "power": torch.pow,
    "less_equal": torch.le,
    "equal": torch.eq,
    "select": lambda condition, chosen, otherwise: torch.where(condition != 0, chosen, otherwise),
    "copy": torch.clone,
    "sum": lambda x: x.sum(-1, True),
    "largest": lambda x: x.detach().amax(-1, True),
}
_COMPARISONS = ("less", "less_equal", "equal")  # integers are compared before they are rounded
_EXACT = 2**24  # every integer up to it is a float32
_TAKE_NUMBERS = ("add", "subtract", "multiply", "divide", *_COMPARISONS)


def evaluate(wanted: Iterable[Term], values: Values, real: torch.dtype, device: torch.device) -> list[Tensor]:
    """`values` has the leaves, and gets all that is computed."""
    wanted = list(wanted)
    return compute(order_of(wanted, values), wanted, values, real, device)


def order_of(wanted: Sequence[Term], known: Container[Term]) -> list[Term]:
    needed = set(wanted)
    for term in reversed(terms := ancestors(wanted, lambda term: term in known or term.op == "custom")):
        if term in needed and term not in known and term.op != "custom":
            needed.update(each for each in _operands(term, known) if isinstance(each, Term))
    return [term for term in terms if term in needed and term not in known]


def compute(
    order: Sequence[Term], wanted: Sequence[Term], values: Values, real: torch.dtype, device: torch.device
) -> list[Tensor]:
    for term in order:
        if term not in values:  # a custom term evaluates its own
            values[term] = (_custom if term.op == "custom" else _compute)(term, values, real, device)
    return [values[term] for term in wanted]


def biased_product(term: Term) -> tuple[Term, ...]:
    """Its bias, row and matrix, if it is one."""
    for bias, product in (term.operands, term.operands[::-1]) if term.op == "add" else ():
        if bias.op == "parameter" and product.op == "product":
            return bias, *product.operands
    return ()


def _operands(term: Term, known: Container[Term]) -> Sequence[Term | float]:
    operands = _fused_operands(term)
    is_made = len(operands) > len(term.operands) and any(
        each.op == "product" and each in known for each in term.operands
    )
    return term.operands if is_made else operands


@functools.lru_cache(maxsize=4096)
def _fused_operands(term: Term) -> Sequence[Term | float]:
    """A constant that comes last is passed as a number, and a product takes its bias."""
    if term.op in _TAKE_NUMBERS and (term.operands[0].op != "constant" and term.operands[1].op == "constant"):
        return term.operands[0], term.operands[1].detail
    return biased_product(term) or term.operands


@functools.lru_cache(maxsize=1024)
def index_on(term: Term, device: torch.device) -> Tensor:
    """Kept, since a CUDA graph cannot capture the copy to a GPU."""
    with torch.inference_mode(False):
        return torch.tensor(term.detail.columns if isinstance(term.detail, Picked) else term.detail, device=device)


def _compute(term: Term, values: Values, real: torch.dtype, device: torch.device) -> Tensor:
    op, width, detail = term.op, term.width, term.detail
    operands = _operands(term, values)
    x = [values[operand] for operand in operands if isinstance(operand, Term)]
    if op == "constant":
        return torch.full(
            (), detail, dtype=real if abs(detail) <= _EXACT and detail == int(detail) else torch.float64, device=device
        ).expand(1, 1, width)
    if op == "slice":
        return x[0].narrow(-1, detail, width)
    if op == "broadcast":
        return x[0].expand(-1, -1, width)
    if op == "gather":
        return x[0].index_select(-1, index_on(term, device))
    if op == "concat":
        steps, batch = (max(each.shape[axis] for each in x) for axis in (0, 1))
        exact = any(not each.is_floating_point() for each in x)
        return torch.cat([each.to(torch.float64 if exact else real).expand(steps, batch, -1) for each in x], -1)
    if op == "lookup":
        return torch.embedding(x[1], x[0].long(), detail).flatten(2)
    if op == "product":
        return _typed(x[0], x[1].dtype) @ x[1]
    if op == "add" and len(x) == 3:
        return torch.nn.functional.linear(_typed(x[1], x[2].dtype), x[2].t(), _typed(x[0], x[2].dtype).reshape(-1))
    exact = op in _COMPARISONS and any(not each.is_floating_point() for each in x)
    function, dtype = _FUNCTIONS.get(op) or getattr(torch, op), torch.float64 if exact else real
    return _typed(function(*[_typed(each, dtype) for each in x], *operands[len(x) :]), real)


def _typed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


@functools.lru_cache(maxsize=256)
def _read_by_rules(custom: Term) -> list[Term]:
    """What its rules take from the step, other than its own result."""
    value, incoming = custom.operands[:2]
    inner = {value, incoming}
    for term in ancestors(custom.operands[3::2], lambda term: term.number <= incoming.number):
        if not inner.isdisjoint(term.operands):
            inner.add(term)
    return [
        term
        for term in ancestors(custom.operands[3::2], lambda term: term not in inner or term is value)
        if term not in inner
    ]


def _custom(term: Term, values: Values, real: torch.dtype, device: torch.device) -> Tensor:
    value, *given = evaluate([term.operands[0], *term.operands[2::2], *_read_by_rules(term)], values, real, device)
    steps, batch = (max(each.shape[axis] for each in (value, *given) if each.dim() == 3) for axis in (0, 1))
    result: Tensor = _Custom.apply(term, value.expand(steps, batch, -1), *given)
    return result


class _Custom(torch.autograd.Function):
    """Takes its term, its value, its arguments, and what its rules read."""

    @staticmethod
    def forward(ctx: Any, term: Term, value: Tensor, *given: Tensor) -> Tensor:
        result = value.clone()
        ctx.term = term
        ctx.save_for_backward(result, *given[len(term.operands[2::2]) :])
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Sequence[Tensor | None]:
        result, *read = ctx.saved_tensors
        values = dict(zip((*ctx.term.operands[:2], *_read_by_rules(ctx.term)), (result, gradient, *read), strict=True))
        rules = evaluate(ctx.term.operands[3::2], values, result.dtype, result.device)
        return None, None, *(rule.expand(*result.shape[:2], -1) for rule in rules), *[None] * len(read)
