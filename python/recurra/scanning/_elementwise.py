"""PyTorch's operations on single elements, by name, as terms. Each has PyTorch's slope, at its corners too."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from recurra.scanning._terms import Operand, Term
from recurra.scanning._unfit import Unfit


def where(condition: Term, chosen: Operand, otherwise: Operand) -> Term:
    return condition("select", chosen, otherwise)


def truth(x: Term) -> Term:
    return x if x.op in ("less", "less_equal", "equal") else where(x, 1, 0)


def _sign(x: Term) -> Term:
    return (x > 0) - (x < 0)


def _abs(x: Term) -> Term:
    return x * _sign(x)


def _floor(x: Term) -> Term:
    return x("round") - (x("round") > x)


def _trunc(x: Term) -> Term:
    return _floor(_abs(x)) * _sign(x)


def _relu(x: Term) -> Term:
    return where(x <= 0, 0, x)


@functools.cache
def clamp_has_slope_at_bound() -> bool:
    """PyTorch's versions differ. The first call must precede a trace, within which autograd is out of reach."""
    with torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return bool(x.clamp(min=0).grad_fn(torch.ones_like(x)))  # type: ignore[misc, operator]


def _clamp(x: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    for bound, op in (min, "maximum"), (max, "minimum"):
        if bound is None:
            continue
        low, high = (x, x.like(bound)) if op == "maximum" else (x.like(bound), x)
        if not isinstance(bound, Term):
            x = where(low < high if clamp_has_slope_at_bound() else low <= high, bound, x)
        else:
            x = where(x("equal", bound), x, x(op, bound)) if clamp_has_slope_at_bound() else x(op, bound)
    return x


def _hardtanh(x: Term, min_val: float = -1, max_val: float = 1) -> Term:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def _hardsigmoid(x: Term) -> Term:
    return where(x <= -3, 0, where(x >= 3, 1, (x + 3) / 6))


def _softplus(x: Term, beta: float = 1, threshold: float = 20) -> Term:
    large = x * beta > threshold
    return where(large, x, where(large, 0, x * beta)("exp")("log1p") / beta)


def log_sigmoid(x: Term) -> Term:
    return where(x < 0, x, 0) - where(x < 0, x, -x)("exp")("log1p")


def _elu(x: Term, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Term:
    return where(x > 0, x * scale, (where(x > 0, 0, x) * input_scale)("expm1") * (alpha * scale))


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        return x * ((x + 0.044715 * x * x * x) * math.sqrt(8 / math.pi))("sigmoid")
    return x * (0.5 + 0.5 * (x * math.sqrt(0.5))("erf"))


def _power(base: Operand, exponent: Operand) -> Term:
    if not isinstance(base, Term):
        assert isinstance(exponent, Term)
        return exponent.like(base)("power", exponent)
    if isinstance(exponent, Term) or abs(exponent) not in (0.5, 1, 2, 3, 4):
        return base("power", exponent)
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent <= 1:
        return base if exponent == 1 else base("sqrt")
    return base * _power(base, exponent - 1)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Term:
    if rounding_mode is not None:
        raise Unfit("it divides with a rounding mode")
    quotient: Term = a / b
    return quotient


def _round(x: Term, decimals: int = 0) -> Term:
    return (x * 10.0**decimals)("round") / 10.0**decimals


def _lerp(start: Term, end: Term, weight: Operand) -> Term:
    """It starts from the nearer end, so that both are met exactly."""
    weight = start.like(weight)
    return where(_abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


def _logaddexp(a: Term, b: Term) -> Term:
    high, low = where(a < b, b, a), where(a < b, a, b)
    return high + where(_abs(high)("equal", math.inf), -math.inf, low - high)("exp")("log1p")


def _logit(x: Term, eps: float | None = None) -> Term:
    x = x if eps is None else _clamp(x, eps, 1 - eps)
    return (x / (1 - x))("log")


def _primitive(op: str) -> Callable[..., Term]:
    return lambda x, *others: x(op, *others)


_LOGIC: dict[str, Callable[..., Term]] = {
    "not": lambda a: a("equal", 0),
    "and": lambda a, b: truth(a) * truth(a.like(b)),
    "or": lambda a, b: truth(a)("maximum", truth(a.like(b))),
    "xor": lambda a, b: 1 - truth(a)("equal", truth(a.like(b))),
}
FORMULAS: dict[str, Callable[..., Term]] = {
    **{op: _primitive(op) for op in ("sigmoid", "tanh", "exp", "expm1", "log", "log1p", "sqrt", "erf")},
    **{op: _primitive(op) for op in ("sin", "cos", "atan", "maximum", "minimum")},
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "rsqrt": lambda x: 1 / x("sqrt"),
    "exp2": lambda x: (x * math.log(2))("exp"),
    "log2": lambda x: x("log") / math.log(2),
    "log10": lambda x: x("log") / math.log(10),
    "tan": lambda x: x("sin") / x("cos"),
    "sinh": lambda x: (x("expm1") - (-x)("expm1")) * 0.5,
    "cosh": lambda x: (x("exp") + (-x)("exp")) * 0.5,
    "atanh": lambda x: (x("log1p") - (-x)("log1p")) * 0.5,
    "logit": _logit,
    "logaddexp": _logaddexp,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "lerp": _lerp,
    "abs": _abs,
    "sign": _sign,
    "sgn": _sign,
    "round": _round,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": _trunc,
    "frac": lambda x: x - _trunc(x),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, bound: _clamp(x, None, bound),
    "relu": _relu,
    "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "gelu": _gelu,
    "silu": lambda x: x * x("sigmoid"),
    "mish": lambda x: x * _softplus(x, 1, 40)("tanh"),
    "softplus": _softplus,
    "log_sigmoid": log_sigmoid,
    "hardtanh": _hardtanh,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
    "hardshrink": lambda x, lambd=0.5: where(_abs(x) <= lambd, 0, x),
    "softshrink": lambda x, lambd=0.5: where(_abs(x) <= lambd, 0, x - _sign(x) * lambd),
    "heaviside": lambda x, at_zero: where(x("equal", 0), at_zero, x > 0).detached(),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "eq": _primitive("equal"),
    "ne": lambda a, b: 1 - a("equal", b),
    "isnan": lambda x: 1 - x("equal", x),
    "isinf": lambda x: _abs(x)("equal", math.inf),
    # A result of integers is refused, so the bitwise operations are on truths.
    **{f"{kind}_{name}": formula for kind in ("logical", "bitwise") for name, formula in _LOGIC.items()},
}
