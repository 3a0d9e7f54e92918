"""Measures a row: first whether Recurra is right, then how fast."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

import recurra
from recurra.bench import _cpu_floor, _cudnn, _gpu_floor, _serving
from recurra.bench._accuracy import Errors, Tensors, breach, error_floor, relative_errors
from recurra.bench._results import Figures, Result
from recurra.bench._suite import Row
from recurra.bench._timing import CaptureError, capture, first_line, median_ms, peak_bytes, times_ms
from recurra.bench._workload import Contender, Workload, cell_of, data_of

# A shape that is too large, or that a forced back end lacks, is no reason to lose the other rows.
_ROW_ERRORS = (RuntimeError, ValueError, MemoryError)
_LONG_MS = 2000
_HOPELESS = 10  # times another algorithm's call; a graph saves about half that at most


def measure(row: Row, device: torch.device, budget: float, all_peers: bool) -> Iterator[Result]:
    """The result of each pass of the row, as it finishes. PyTorch is a peer in any case."""
    try:
        workload = Workload(row, device)
        reference = workload.reference()
    except _ROW_ERRORS as error:
        yield from (Result(row, pass_, failure=first_line(error)) for pass_ in row.passes)
        return
    for pass_ in row.passes:
        result = Result(row, pass_)
        try:
            with torch.set_grad_enabled(pass_ == "train"):
                _Pass(workload, reference, pass_ == "train", budget, all_peers).fill(result)
        except _ROW_ERRORS as error:
            result.failure = first_line(error)
        yield result


@dataclass(frozen=True)
class _Pass:
    workload: Workload
    reference: Tensors
    training: bool
    budget: float
    all_peers: bool

    def fill(self, result: Result) -> None:
        """Figures go in as they come, so that an error keeps those before it."""
        workload = self.workload
        ours, peer = workload.recurra(), workload.peer()
        floor = error_floor(workload.dtype, workload.device, result.row.keyword == "stepped")
        with contextlib.suppress(*_ROW_ERRORS):  # it plans both passes; the call says whether this one fails
            result.kernels = self._kernels(ours)
        result.torch.errors = self._errors(peer)
        result.recurra.errors = self._errors(ours)
        result.failure = breach(result.recurra.errors, result.torch.errors, floor)

        self._called(peer, result.torch)
        self._called(ours, result.recurra)
        if result.row.keyword:
            self._called(workload.plain(), result.plain)
        if workload.device.type != "cuda":
            result.floor_ms = _cpu_floor.floor_ms(result.row, self.training, torch.get_num_threads())
            if self.all_peers and not self.training:
                _serving.fill(result, workload, self.reference, self.budget)
            return

        result.floor_ms = _gpu_floor.floor_ms(result.row, self.training, workload.device)
        if fault := breach(self._graphed(ours, result.recurra), result.torch.errors, floor):
            result.failure = result.failure or f"in a graph's replay, {fault}"
        if result.row.keyword:
            self._graphed(workload.plain(), result.plain)
        if fault := breach(self._graphed(peer, result.torch), result.torch.errors, floor):
            result.torch.disown_graph(fault)
        for algorithm in _cudnn.algorithms(workload) if self.all_peers else ():
            try:
                result.cudnn[algorithm] = self._cudnn(_cudnn.contender(workload, algorithm), result, floor)
            except _ROW_ERRORS as error:
                result.why_no_cudnn[algorithm] = first_line(error)

    def _cudnn(self, contender: Contender, result: Result, floor: float) -> Figures:
        """Raises if the algorithm refuses the row, or breaks the error rule."""
        call, device = contender.prepare(self.training), self.workload.device
        results: list[tuple[Any, ...]] = []
        first_ms = median_ms(lambda: results.append(call()), device, 0, least=1)
        figures = Figures(errors=relative_errors(contender.named(results[0]), self.reference))
        if fault := breach(figures.errors, result.torch.errors, floor):
            raise ValueError(fault)
        # Some take a hundred times as long as others. One call shows that, if loading code is no great part of it.
        figures.ms["called"] = first_ms if first_ms > _LONG_MS else median_ms(call, device, 0, least=1)
        if any(figures.ms["called"] > _HOPELESS * other.ms["called"] for other in result.cudnn.values()):
            figures.why_no_graph = "it is far behind another algorithm"
            return figures
        figures.record("called", times_ms(call, device, self.budget))
        if fault := breach(self._replayed(contender, call, figures), result.torch.errors, floor):
            figures.disown_graph(fault)
        return figures

    def _kernels(self, ours: Contender) -> list[str]:
        layer = ours.layer.train(self.training)
        subject, x = (cell_of(layer), data_of(ours.input)[0]) if ours.installed else (layer, ours.input)
        with torch.set_grad_enabled(self.training), ours.in_effect():
            choices = recurra.explain(subject, x)
        return list(dict.fromkeys(choice.kernel for choice in choices))

    def _errors(self, contender: Contender) -> Errors:
        with contender.in_effect():
            results = contender.prepare(self.training)()
        return relative_errors(contender.named(results), self.reference)

    def _called(self, contender: Contender, figures: Figures) -> None:
        call, device = contender.prepare(self.training), self.workload.device
        with contender.in_effect():
            figures.peak_bytes = peak_bytes(call, device)  # a warm-up too
            figures.record("called", times_ms(call, device, self.budget))

    def _graphed(self, contender: Contender, figures: Figures) -> Errors:
        """Time the replays, if the call can be captured, and return the errors of the last."""
        figures.why_no_graph = contender.why_no_graph
        if figures.why_no_graph:
            return {}
        with contender.in_effect():
            return self._replayed(contender, contender.prepare(self.training), figures)

    def _replayed(self, contender: Contender, call: Callable[[], tuple[Any, ...]], figures: Figures) -> Errors:
        try:
            graph, tensors = capture(lambda: contender.named(call()))
        except CaptureError as error:
            figures.why_no_graph = str(error)
            return {}
        # Work that the graph missed must not pass on what the memory happened to hold.
        for tensor in tensors.values():
            tensor.fill_(math.nan)
        graph.replay()
        figures.record("graphed", times_ms(graph.replay, self.workload.device, self.budget))
        return relative_errors(tensors, self.reference)
