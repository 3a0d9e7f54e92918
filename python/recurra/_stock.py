"""The programs of src/cell/stock.cpp in a framework's own operations, for whatever must be differentiated there."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from recurra import _core

Array = Any
Instruction = tuple[str, int, Sequence[int], float, int]  # its operation, width, operands, number and extent
Functions = Mapping[str, Callable[..., Array]]

_LEAVES = ("parameter", "context", "input", "state", "matrix")
_OPERATORS: Functions = {
    "add": lambda a, b: a if b is None else a + b,  # the caller has added the terms
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "less": operator.lt,
    "less_equal": operator.le,
    "product": operator.matmul,
}


def functions_of(module: Any, sigmoid: Callable[..., Array], erf: Callable[..., Array]) -> Functions:
    """`module` is torch or jax.numpy."""
    return {
        **_OPERATORS,
        **{name: getattr(module, name) for name in ("tanh", "exp", "expm1", "log1p")},
        "sigmoid": sigmoid,
        "erf": erf,
        "select": module.where,
        "maximum": lambda a, b: module.maximum(a, module.zeros_like(a) + b),
        "minimum": lambda a, b: module.minimum(a, module.zeros_like(a) + b),
    }


class Formula(NamedTuple):
    instructions: Sequence[Instruction]
    results: Sequence[int]  # the outputs, and then the next states

    @staticmethod
    def of(program: _core.Program) -> "Formula":
        return Formula(program.instructions(), program.results())

    def evaluate(self, functions: Functions, leaves: Sequence[Array]) -> list[Array]:
        values: list[Array] = []
        taken = 0
        for op, width, operands, number, extent in self.instructions:
            if op in _LEAVES:
                values.append(leaves[taken])
                taken += 1
            elif op == "constant":
                values.append(number)
            elif op == "slice":
                values.append(values[operands[0]][..., extent : extent + width])
            else:
                values.append(functions[op](*[values[each] for each in operands]))
        return [values[each] for each in self.results]


COUNTS = {kind.name: _core.counts_of(kind) for kind in _core.CellKind}
_SIZES = {name: (counts.gates, counts.summed) for name, counts in COUNTS.items()}  # which a compiler can read
_UNITS = {
    (kind.name, clips): Formula.of(_core.unit_program(kind, clips))
    for kind in _core.CellKind
    for clips in (False, True)
}


def step(
    functions: Functions, kind: str, given: Array, recurrent: Array, h: Array, c: Array, clip: float | None = None
) -> tuple[Array, Array]:
    """From all gates' input terms and recurrent terms, to the next h and c. Only an LSTM changes c."""
    gates, summed = _SIZES[kind]
    width, total = given.shape[-1] // gates, given + recurrent if summed == gates else None
    terms: list[Array] = [None] * 8
    for gate in range(gates):
        columns = ..., slice(gate * width, (gate + 1) * width)
        terms[gate] = given[columns] if total is None else total[columns]
        terms[4 + gate] = recurrent[columns] if total is None else None
    h, *others = _UNITS[kind, clip is not None].evaluate(functions, [*terms, h, c, None, None, None, clip])
    return h, others[0] if others else c


class Variant(NamedTuple):
    """A cell that departs from PyTorch's, and so runs as a cell program. See layer_program() for its leaves."""

    kind: str
    activations: tuple[tuple[str, float, float], ...]  # names of _core.Activation, with alpha and beta
    reset_before: bool
    hidden: int
    biased: bool
    masked: bool

    def title(self) -> str:
        options = [name for name, _, _ in self.activations]
        options += ["reset_after=False"] * self.reset_before + ["recurrent_dropout"] * self.masked
        return f"{self.kind.upper() if COUNTS[self.kind].gates > 1 else 'RNN'}({self.hidden}, {', '.join(options)})"

    def program(self) -> _core.Program:
        activations = [(_core.Activation[name], alpha, beta) for name, alpha, beta in self.activations]
        return _core.layer_program(_core.CellKind[self.kind], activations, *self[2:])

    def leaves(self, terms: Array, states: Sequence[Array], weight: Array, bias: Array, masks: Array) -> list[Array]:
        """The weight and the bias are the recurrent ones, in PyTorch's layout."""
        matrices = [weight[first : first + self.hidden].T for first in range(0, weight.shape[0], self.hidden)]
        return [terms, *states, *matrices, *[bias] * self.biased, *[masks] * self.masked]


@functools.lru_cache(maxsize=256)
def formula_of(variant: Variant) -> Formula:
    return Formula.of(variant.program())
