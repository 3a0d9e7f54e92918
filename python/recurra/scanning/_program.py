"""A trace, parted into what is hoisted and the program that the engine runs."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra import _core
from recurra.scanning._elements import Picked
from recurra.scanning._evaluate import Values, biased_product, compute, index_on, order_of
from recurra.scanning._executable import STORED, Executable, Types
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


class Hoisting(enum.Enum):
    """Of what depends on a step's inputs, and on no state."""

    NOTHING = enum.auto()
    PRODUCTS = enum.auto()  # with all that they need; the rest would cost a GPU a trip to memory
    ALL = enum.auto()


class Derivative(NamedTuple):
    executable: Executable
    gradients: list[tuple[int, int, int]]  # as in src/cell/derive.hpp


def _terms_in_rules(trace: Trace) -> set[Term]:
    """Those that depend on a gradient."""
    found: set[Term] = set()
    for term in trace.graph.terms:
        if term.op == "incoming" or (term.op != "custom" and not found.isdisjoint(term.operands)):
            found.add(term)
    return found


class Program:
    def __init__(self, trace: Trace, resets: bool, backend: str, hoisting: Hoisting) -> None:
        self.trace, self.seconds = trace, 0.0  # of tracing, until they count as the first kernel's
        self.device, self._backend, self._hoisting = trace.signature.device, backend, hoisting
        self._on_cpu = self.device.type == "cpu"
        self.updates = [
            (s, new.term) for s, new in zip(trace.states, trace.next_states, strict=True) if new is not None
        ]
        results = [output.term for output in trace.outputs] + [new for _, new in self.updates]
        self._ranks, self._in_rules = self._rank_terms(), _terms_in_rules(trace)
        self._engine_terms = ancestors([*results, *(state for state, _ in self.updates)], self._is_given)
        self.leaves = [Leaf(self._kind_of(term), term) for term in self._engine_terms if self._is_given(term)]
        given = self._given = [leaf.term for leaf in self.leaves if leaf.term is not None]
        self.hoisted = [term for term in ancestors(given) if term.op not in (*LEAVES, *_REARRANGING)]
        # Every draw is made, so that the same numbers come whether or not gradients are recorded.
        draws = [term for term in trace.graph.terms if isinstance(term.detail, Draw)]
        self.sources = draws + [term for term in ancestors(given) if term.op in LEAVES and term not in draws]
        self._hoisting_order = order_of(given, self.sources)
        if resets:
            self.leaves.insert(0, Leaf("input", None))
        self._core = self._emit(resets)
        self.inference = self._executable(self._core)
        self._derivatives: dict[object, Derivative] = {}
        self.forms = [each.form for each in (*trace.outputs, *trace.next_states) if each is not None]
        self.result_types: Types = tuple(trace.real if self._on_cpu else form.dtype for form in self.forms)
        # Once the engine has read these, nothing else will.
        shared = {operand for term in ancestors(given) for operand in term.operands}
        self.spent = [
            at
            for at, (_, term) in enumerate(self.leaves)
            if term and (term.op == "product" or biased_product(term)) and term not in shared
        ]
        if not self._on_cpu:
            self._check_size()

    def _check_size(self) -> None:
        results = len(self.result_types)
        largest = (
            self._core.derive([True] * results, [True] * len(self.leaves))[0] if torch.is_grad_enabled() else self._core
        )
        count = len(largest.reads()) + sum(map(len, largest.result_widths()))
        if count > _core.MOST_SCAN_TENSORS:
            raise Unfit(f"its kernel would read and write {count} tensors, and a GPU's takes {_core.MOST_SCAN_TENSORS}")

    @functools.cached_property
    def saved_type(self) -> torch.dtype:
        """Sixteen bits, where the loop would have no more."""
        forms = (*self.trace.signature.xs, *self.trace.signature.state, *self.forms)
        types = {form.dtype for form in forms if form.dtype.is_floating_point}
        narrow = not self._on_cpu and self.trace.real is torch.float32 and len(types) == 1
        return types.pop() if narrow else self.trace.real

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
        varies_by = _RANKS[self._ranks[term]]
        if varies_by == "state" or term in self._in_rules:
            return False
        if term.op in _REARRANGING:  # but its gradient would be a sum across a GPU's threads, at every step
            return (
                term.op in ("broadcast", "gather") and term.differentiable and varies_by != "input" and not self._on_cpu
            )
        if varies_by == "input" and self._hoisting is not Hoisting.ALL:
            # PyTorch rounds only the sum of a product and its bias, which in 16 bits matters where that is near zero.
            is_fused = any(each.op == "matrix" and each.detail.is_narrow for each in biased_product(term))
            return self._hoisting is Hoisting.PRODUCTS and (term.op in ("product", "lookup") or is_fused)
        return True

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
        return Executable(program, self.trace.real, self.device, self._backend)

    @functools.cached_property
    def training(self) -> tuple[Executable, list[bool]]:
        """Forward, with the saved values as further outputs; and which leaves and saved values backward reads."""
        program, saved = self._core.copy(), self._core.saved_values()
        for value in saved:
            program.add_output(value)
        results = len(self.trace.outputs) + len(self.updates)
        backward, _ = self._core.derive([True] * results, [True] * len(self.leaves))
        return self._executable(program), backward.reads()[: len(self.leaves) + len(saved)]

    def derivative(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> Derivative:
        if (seeded, wanted) not in self._derivatives:
            backward, gradients = self._core.derive(seeded, wanted)
            self._derivatives[seeded, wanted] = Derivative(self._executable(backward), gradients)
        return self._derivatives[seeded, wanted]

    @property
    def products(self) -> list[Term]:
        """Those of a step's recurrence, in forward."""
        inner = (term for term in self._engine_terms if not self._is_given(term) and term not in self._in_rules)
        return [term for term in inner if term.op == "product"]

    def read_sources(self, xs: Sequence[Tensor], state: Sequence[Tensor], reached: Sequence[Tensor]) -> list[Tensor]:
        """The tensor of each of `sources`, given the steps first."""
        slots, (steps, batch), real = replay(self.trace.tape, reached), xs[0].shape[:2], self.trace.real

        heads: dict[int, Sequence[Tensor]] = {}  # backward then fills their gradient once, and not for each

        def read_matrix(source: Matrix) -> Tensor:
            matrix = slots[source.slot.number]
            if source.head is not None:
                if source.slot.number not in heads:
                    heads[source.slot.number] = matrix.unbind(0)
                matrix = heads[source.slot.number][source.head]
            matrix = matrix.t() if source.transposed else matrix
            matrix = matrix if source.last - source.first == matrix.shape[0] else matrix[source.first : source.last]
            matrix = matrix if source.differentiable else matrix.detach()
            is_kept = matrix.dtype is real or (source.is_narrow and real is torch.float32 and not self._on_cpu)
            return matrix if is_kept and matrix.device == self.device else matrix.to(self.device, real)

        def read(term: Term) -> Tensor:
            detail = term.detail
            if isinstance(detail, Draw):
                draw = torch.randn if detail.normal else torch.rand
                return draw(steps, 1 if detail.is_shared else batch, term.width, dtype=real, device=self.device)
            if isinstance(detail, Matrix):
                return read_matrix(detail)
            if term.op == "parameter":
                slot, compact, differentiable = detail
                tensor: Tensor = slots[slot.number] if differentiable else slots[slot.number].detach()
                tensor = tensor if tensor.shape == compact else tensor[tuple(map(slice, compact))]
                if tensor.device == self.device:
                    return tensor.reshape(1, 1, -1)
                if tensor.numel() == 1 and not differentiable:  # a CUDA graph could not capture a copy
                    return torch.full((1, 1, 1), tensor.item(), dtype=tensor.dtype, device=self.device)
                return tensor.to(self.device).reshape(1, 1, -1)
            if term.op == "input":
                return xs[detail] if xs[detail].dim() == 3 else xs[detail].reshape(steps, batch, -1)  # type: ignore[no-any-return]
            first: Tensor = state[detail].reshape(1, batch, -1)
            return first.clone() if torch.is_grad_enabled() else first  # it may be overwritten before backward

        return [self._read_or_pick(term, read) for term in self.sources]

    def _read_or_pick(self, term: Term, read: Callable[[Term], Tensor]) -> Tensor:
        if not isinstance(term.detail, Picked):
            return read(term)
        return self._read_or_pick(term.detail.parameter, read)[0, 0][index_on(term, self.device)][None]

    def _stored(self, tensor: Tensor) -> Tensor:
        """In a type that the engine reads."""
        return tensor if not self._on_cpu and tensor.dtype in STORED else tensor.to(self.trace.real)

    def hoist(self, sources: Sequence[Tensor], resets: Tensor | None) -> list[Tensor]:
        """The tensor of each of `leaves`."""
        values: Values = dict(zip(self.sources, sources, strict=True))
        tensors = compute(self._hoisting_order, self._given, values, self.trace.real, self.device)
        return [*map(self._stored, tensors if resets is None else [resets[..., None], *tensors])]
