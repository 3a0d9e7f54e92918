"""A trace, parted into what is hoisted and the program that the engine runs."""

import functools
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra import _core
from recurra.scanning._elements import Picked
from recurra.scanning._evaluate import Values, evaluate
from recurra.scanning._lowering import Draw, Matrix
from recurra.scanning._tape import replay
from recurra.scanning._terms import LEAVES, Term, ancestors
from recurra.scanning._trace import Trace
from recurra.scanning._unfit import Unfit

# The engine does these for nothing, or sooner than it could read their results.
_REARRANGING = ("constant", "slice", "broadcast", "concat", "gather", "detach", "incoming")
_RANKS = ("parameter", "context", "input", "state")


class Leaf(NamedTuple):
    kind: str
    term: Term | None  # None for the resets


class Executable(NamedTuple):
    scan: _core.Scan
    output_widths: list[int]
    state_widths: list[int]


def _terms_in_rules(trace: Trace) -> set[Term]:
    """Those that depend on a gradient."""
    found: set[Term] = set()
    for term in trace.graph.terms:
        if term.op == "incoming" or (term.op != "custom" and not found.isdisjoint(term.operands)):
            found.add(term)
    return found


class Program:
    def __init__(self, trace: Trace, resets: bool, backend: str, hoists_steps: bool) -> None:
        """Unless it `hoists_steps`, the engine takes the steps' inputs as they are."""
        self.trace, self.made_at, self.seconds = trace, time.perf_counter(), 0.0
        self._backend, self._hoisted_below = backend, _RANKS.index("state" if hoists_steps else "input")
        self.updates = [
            (s, new.term) for s, new in zip(trace.states, trace.next_states, strict=True) if new is not None
        ]
        results = [output.term for output in trace.outputs] + [new for _, new in self.updates]
        self._ranks, self._in_rules = self._rank_terms(), _terms_in_rules(trace)
        self._engine_terms = ancestors([*results, *(state for state, _ in self.updates)], self._is_given)
        self.leaves = [Leaf(self._kind_of(term), term) for term in self._engine_terms if self._is_given(term)]
        given = [leaf.term for leaf in self.leaves if leaf.term is not None]
        self.hoisted = [term for term in ancestors(given) if term.op not in (*LEAVES, *_REARRANGING)]
        # Every draw is made, so that the same numbers come whether or not gradients are recorded.
        draws = [term for term in trace.graph.terms if isinstance(term.detail, Draw)]
        self.sources = draws + [term for term in ancestors(given) if term.op in LEAVES and term not in draws]
        if resets:
            self.leaves.insert(0, Leaf("input", None))
        self._core = self._emit(resets)
        self.inference = self._executable(self._core)
        self._derivatives: dict[object, tuple[Executable, list[tuple[int, int, int]]]] = {}

    def _rank_terms(self) -> dict[Term, int]:
        """With how much each varies, as an index of `_RANKS`."""
        changing, ranks = {state for state, _ in self.updates}, dict[Term, int]()
        for term in self.trace.graph.terms:
            if term.op in _RANKS:
                ranks[term] = _RANKS.index("context" if term.op == "state" and term not in changing else term.op)
            else:
                ranks[term] = max((ranks[operand] for operand in term.operands), default=0)
            # A backward that clips must see each step's gradient, and not their sum.
            if term.op == "custom" and ranks[term] < _RANKS.index("input"):
                ranks[term] = _RANKS.index("state")
        return ranks

    def _is_given(self, term: Term) -> bool:
        if term.op in LEAVES:
            return True
        return self._ranks[term] < self._hoisted_below and term.op not in _REARRANGING and term not in self._in_rules

    def _kind_of(self, term: Term) -> str:
        return "matrix" if term.op == "matrix" else _RANKS[self._ranks[term]]

    def _emit(self, resets: bool) -> _core.Program:
        program = _core.Program()

        def add(
            op: str, width: int, *operands: int, number: float = 0, extent: int = 0, columns: Sequence[int] = ()
        ) -> int:
            return program.add(op, width, operands, number, extent, columns)

        flag = add("input", 1) if resets else -1
        values: dict[Term, int] = {}
        states: dict[Term, int] = {}
        for term in self._engine_terms:
            op, width, detail = term.op, term.width, term.detail
            if op == "matrix":
                values[term] = add(op, width, extent=detail.last - detail.first)
            elif self._is_given(term):
                values[term] = states[term] = add(self._kind_of(term), width)
                if resets and self._kind_of(term) == "state":
                    values[term] = add(
                        "select", width, add("broadcast", width, flag), add("constant", width), states[term]
                    )
            elif op == "lookup":
                raise Unfit("its embedding looks up a state")
            else:
                details = {"constant": {"number": detail}, "slice": {"extent": detail}, "gather": {"columns": detail}}
                values[term] = add(op, width, *(values[each] for each in term.operands), **details.get(op, {}))
        for output in self.trace.outputs:
            program.add_output(values[output.term])
        for state, new in self.updates:
            program.add_update(states[state], values[new])
        return program

    def _executable(self, program: _core.Program) -> Executable:
        real = _core.DataType.float64 if self.trace.real is torch.float64 else _core.DataType.float32
        return Executable(_core.Scan.make(program, real, self._backend), *program.result_widths())

    @functools.cached_property
    def training(self) -> tuple[Executable, list[bool]]:
        """Forward, with the saved values as further outputs; and which leaves and saved values backward reads."""
        program, saved = self._core.copy(), self._core.saved_values()
        for value in saved:
            program.add_output(value)
        results = len(self.trace.outputs) + len(self.updates)
        backward, _ = self._core.derive([True] * results, [True] * len(self.leaves))
        return self._executable(program), backward.reads()[: len(self.leaves) + len(saved)]

    def derivative(
        self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]
    ) -> tuple[Executable, list[tuple[int, int, int]]]:
        if (seeded, wanted) not in self._derivatives:
            backward, gradients = self._core.derive(seeded, wanted)
            self._derivatives[seeded, wanted] = self._executable(backward), gradients
        return self._derivatives[seeded, wanted]

    @property
    def products(self) -> list[Term]:
        """Those of a step's recurrence, in forward."""
        inner = (term for term in self._engine_terms if not self._is_given(term) and term not in self._in_rules)
        return [term for term in inner if term.op == "product"]

    def read_sources(self, xs: Sequence[Tensor], state: Sequence[Tensor], reached: Sequence[Tensor]) -> list[Tensor]:
        """The tensor of each of `sources`, given the steps first."""
        slots, (steps, batch), real = replay(self.trace.tape, reached), xs[0].shape[:2], self.trace.real

        def read(term: Term) -> Tensor:
            detail = term.detail
            if isinstance(detail, Draw):
                draw = torch.randn if detail.normal else torch.rand
                return draw(steps, 1 if detail.is_shared else batch, term.width, dtype=real, device="cpu")
            if isinstance(detail, Picked):
                return read(detail.parameter)[0, 0][torch.from_numpy(detail.columns)][None]
            if isinstance(detail, Matrix):
                matrix = slots[detail.slot.number] if detail.head is None else slots[detail.slot.number][detail.head]
                matrix = matrix.t() if detail.transposed else matrix
                matrix = matrix if detail.last - detail.first == len(matrix) else matrix[detail.first : detail.last]
                return (matrix if detail.differentiable else matrix.detach()).to(real)
            if term.op == "parameter":
                slot, compact, differentiable = detail
                tensor: Tensor = slots[slot.number] if differentiable else slots[slot.number].detach()
                tensor = tensor if tensor.shape == compact else tensor[tuple(map(slice, compact))]
                return tensor.reshape(1, 1, -1)
            given: Tensor = xs[detail] if term.op == "input" else state[detail][None].clone()  # it may be overwritten
            return given.reshape(len(given), batch, -1)

        return [read(term) for term in self.sources]

    def hoist(self, sources: Sequence[Tensor], resets: Tensor | None) -> list[Tensor]:
        """The tensor of each of `leaves`."""
        values: Values = dict(zip(self.sources, sources, strict=True))
        tensors = evaluate((leaf.term for leaf in self.leaves if leaf.term is not None), values, self.trace.real)
        return [tensor.to(self.trace.real) for tensor in (tensors if resets is None else [resets[..., None], *tensors])]
