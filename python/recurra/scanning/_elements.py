"""What each element of a traced tensor is: a column of a term, in one sequence or in any.

A tensor's storage is mirrored by an array of such references. So a view or a write in place needs no rule of its own:
it does to the references what it does to the numbers.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.scanning._terms import Graph, Term
from recurra.scanning._unfit import Unfit

Integers = NDArray[np.int64]

UNSET = 0  # the reference of memory that was never written
_ANY = -1  # a sequence
_MOST_RUNS = 64  # of slices that are joined; more make a gather


class Picked(NamedTuple):
    """Where a context comes from: for each sequence, some elements of a parameter."""

    parameter: Term
    columns: Integers


def _mixing() -> Unfit:
    return Unfit("it mixes the sequences of the batch, or treats them differently")


class Elements:
    """Terms' columns are numbered on from term to term. A reference is column * (batch + 1) + sequence + 1."""

    def __init__(self, graph: Graph, batch: int) -> None:
        self.graph, self.batch = graph, batch
        self.depends_on_batch = batch == 1  # whose axis cannot be told from any other of size 1
        self._owners: list[Term] = []
        self._starts = [1]
        self._start_of: dict[Term, int] = {}

    def may_be_batch(self, size: int) -> bool:
        """Whether an axis of that size may hold the sequences."""
        return size % self.batch == 0

    def shared(self, term: Term) -> Integers:
        """References to a term's columns, in any sequence."""
        return (self._start(term) + np.arange(term.width, dtype=np.int64)) * (self.batch + 1)

    def by_sequence(self, term: Term) -> Integers:
        return self.shared(term) + np.arange(1, self.batch + 1)[:, None]

    def detached(self, references: Integers) -> Integers:
        owners = self._owners_of(references // (self.batch + 1))
        shifts = np.zeros(len(self._owners) + 1, np.int64)
        for index in np.unique(owners[owners >= 0]):
            owner = self._owners[index]
            shifts[index] = (self._start(owner.detached()) - self._start(owner)) * (self.batch + 1)
        return np.asarray(references + shifts[owners])

    def is_differentiable(self, references: Integers) -> bool:
        owners = np.unique(self._owners_of(references // (self.batch + 1)))
        return any(self._owners[index].differentiable for index in owners if index >= 0)

    def order_of(self, operands: Sequence[Integers], own_axes: int = 0) -> tuple[Integers, bool]:
        """For each sequence, the flat places of its elements in operands of one shape; and whether all share them.

        The last `own_axes` lie within one place.
        """
        each = np.stack(operands) % (self.batch + 1) - 1
        axes = (0, *range(each.ndim - own_axes, each.ndim))
        sequences = each.max(axes, initial=_ANY)
        if ((each != _ANY) & (each != np.expand_dims(sequences, axes))).any():
            raise _mixing()
        if (sequences == _ANY).all():
            return np.arange(sequences.size, dtype=np.int64)[None], True
        if (sequences == _ANY).any():
            sequences = self._along_an_axis(sequences)
        if len(set(np.bincount(sequences.ravel(), minlength=self.batch))) > 1:
            raise _mixing()
        return np.argsort(sequences.ravel(), kind="stable").reshape(self.batch, -1), False

    def placed(self, term: Term, order: Integers, is_shared: bool) -> Integers:
        """Flat references to a term whose columns follow `order`."""
        references = np.empty(order.size, np.int64)
        references[order] = self.shared(term) if is_shared else self.by_sequence(term)
        return references

    def columns(self, by_sequence: Integers) -> Integers:
        """The columns to which the references of every sequence alike refer."""
        columns = by_sequence // (self.batch + 1)
        if (columns == UNSET).any():
            raise Unfit("it reads a tensor that no PyTorch operation has written")
        common: Integers = columns[0].copy()
        differs, owners = (columns != common).any(0), self._owners_of(columns)
        for index in np.unique(owners[0, differs]):
            owner, chosen = self._owners[index], differs & (owners[0] == index)
            if owner.op != "parameter" or (owners[:, chosen] != index).any():
                raise _mixing()
            source = Picked(owner, columns[:, chosen] - self._start(owner))
            context = self.graph.new("context", int(chosen.sum()), (), source, owner.differentiable)
            common[chosen] = self._start(context) + np.arange(context.width)
            self.depends_on_batch = True
        return common

    def term(self, columns: Integers) -> Term:
        owners, parts, first = self._owners_of(columns), list[Term](), 0
        while first < len(columns):
            if len(parts) == _MOST_RUNS:
                return self._gathered(columns, owners)
            owner, rest = self._owners[owners[first]], columns[first:] - columns[first]
            repeats = len(rest) > 1 and rest[1] == 0
            follows = (rest == (0 if repeats else np.arange(len(rest)))) & (owners[first:] == owners[first])
            width, start = (
                len(rest) if follows.all() else int(follows.argmin()),
                int(columns[first] - self._start(owner)),
            )
            parts.append(owner.part(start, 1).spread(width) if repeats else owner.part(start, width))
            first += width
        return self.graph.concat(parts) if parts else self.graph.constant(0, 0)

    def split_by_recurrence(self, columns: Integers) -> list[slice]:
        """Runs of columns that depend on the state, and of those that do not."""
        recurrent = np.array([owner.recurrent for owner in self._owners])[self._owners_of(columns)]
        cuts = [0, *(np.flatnonzero(np.diff(recurrent)) + 1).tolist(), len(columns)]
        return [slice(*pair) for pair in itertools.pairwise(cuts)] if len(cuts) <= 8 else [slice(0, len(columns))]

    def _start(self, term: Term) -> int:
        if term not in self._start_of:
            self._start_of[term] = self._starts[-1]
            self._owners.append(term)
            self._starts.append(self._starts[-1] + term.width)
        return self._start_of[term]

    def _owners_of(self, columns: Integers) -> Integers:
        return np.asarray(np.searchsorted(self._starts, columns, "right") - 1)

    def _along_an_axis(self, sequences: Integers) -> Integers:
        """Elements that are alike in all sequences belong to that of their neighbours."""
        for indices in np.indices(sequences.shape):
            if indices.max() == self.batch - 1 and ((sequences == _ANY) | (sequences == indices)).all():
                return np.asarray(indices)
        raise _mixing()

    def _gathered(self, columns: Integers, owners: Integers) -> Term:
        used, which = np.unique(owners, return_inverse=True)
        parts = [self._owners[index] for index in used]
        shifts = np.cumsum([0, *(part.width for part in parts)])[:-1] - [self._start(part) for part in parts]
        picked = tuple((columns + shifts[which]).tolist())
        return self.graph.add("gather", len(columns), (self.graph.concat(parts),), picked)
