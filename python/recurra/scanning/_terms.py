"""One step of one sequence, as a graph of rows of numbers. The operations are those of src/cell/program.hpp."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from recurra.scanning._unfit import Unfit

MOST_TERMS = 2000
LEAVES = ("parameter", "context", "input", "state", "matrix")
_WITHOUT_GRADIENT = ("less", "less_equal", "equal", "round", "detach", "largest")


@dataclass(eq=False)
class Term:
    """`detail` is a constant's number, a slice's first column, a gather's columns, or where a leaf comes from."""

    graph: "Graph" = field(repr=False)
    number: int  # in the order of making
    op: str
    width: int
    operands: tuple["Term", ...] = field(repr=False)
    detail: Any
    recurrent: bool  # whether it depends on a state
    differentiable: bool

    def like(self, other: "Operand") -> "Term":
        """A number becomes a constant as wide as this."""
        return other if isinstance(other, Term) else self.graph.constant(other, self.width)

    def __call__(self, op: str, *others: "Operand") -> "Term":
        return self.graph.add(op, self.width, (self, *map(self.like, others)))

    def __add__(self, other: "Operand") -> "Term":
        return self("add", other)

    def __sub__(self, other: "Operand") -> "Term":
        return self("subtract", other)

    def __mul__(self, other: "Operand") -> "Term":
        return self if other == 1 else self("multiply", other)

    def __truediv__(self, other: "Operand") -> "Term":
        return self if other == 1 else self("divide", other)

    def __rsub__(self, other: float) -> "Term":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Term":
        return self.like(other) / self

    def __neg__(self) -> "Term":
        return self * -1

    def __lt__(self, other: "Operand") -> "Term":
        return self("less", other)

    def __le__(self, other: "Operand") -> "Term":
        return self("less_equal", other)

    def __gt__(self, other: "Operand") -> "Term":
        return self.like(other) < self

    def __ge__(self, other: "Operand") -> "Term":
        return self.like(other) <= self

    __radd__, __rmul__ = __add__, __mul__

    def detached(self) -> "Term":
        return self("detach") if self.differentiable else self

    def part(self, first: int, width: int) -> "Term":
        if self.op == "constant":
            return self.graph.constant(self.detail, width)
        return self if width == self.width else self.graph.add("slice", width, (self,), first)

    def spread(self, width: int) -> "Term":
        if self.op == "constant":
            return self.graph.constant(self.detail, width)
        return self if width == 1 else self.graph.add("broadcast", width, (self,))


Operand = Term | float


class Graph:
    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._known: dict[Hashable, Term] = {}

    def new(
        self, op: str, width: int, operands: Sequence[Term] = (), detail: Any = None, differentiable: bool = False
    ) -> Term:
        if len(self.terms) == MOST_TERMS:
            raise Unfit(f"its step has over {MOST_TERMS} operations")
        if width == 0:
            raise Unfit("it computes with an empty tensor")
        recurrent = op == "state" or any(each.recurrent for each in operands)
        differentiable |= op not in _WITHOUT_GRADIENT and any(each.differentiable for each in operands)
        self.terms.append(Term(self, len(self.terms), op, width, tuple(operands), detail, recurrent, differentiable))
        return self.terms[-1]

    def add(
        self, op: str, width: int, operands: Sequence[Term] = (), detail: Any = None, differentiable: bool = False
    ) -> Term:
        """The same operation on the same operands is made once."""
        key = op, width, tuple(operands), detail.hex() if op == "constant" else detail
        if key not in self._known:
            self._known[key] = self.new(op, width, operands, detail, differentiable)
        return self._known[key]

    def constant(self, number: float, width: int = 1) -> Term:
        return self.add("constant", width, (), float(number))

    def concat(self, parts: Sequence[Term]) -> Term:
        return parts[0] if len(parts) == 1 else self.add("concat", sum(part.width for part in parts), parts)


def ancestors(terms: Iterable[Term], stops: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """These and all that they are made from, in the order of making. What lies behind a stop is left out."""
    found = set(waiting := list(terms))
    while waiting:
        term = waiting.pop()
        fresh = set() if stops(term) else set(term.operands) - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=lambda term: term.number)
