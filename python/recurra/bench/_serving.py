"""Float32 inference on a CPU has two more contenders: ONNX Runtime, and for a single step a Recurra stream."""

import importlib.util
import time

import torch

import recurra
from recurra.bench._accuracy import Tensors, breach, error_floor, relative_errors
from recurra.bench._cpu_floor import floor_ms
from recurra.bench._results import Figures, Result, SingleStep
from recurra.bench._timing import times_ms
from recurra.bench._workload import Workload

# The peer's gates are approximations of its own, so this asks only that it computes the same thing.
_PEER_ERROR = 1e-4
_SPINNING_SECONDS = 0.05  # how long PyTorch's idle threads may keep their cores


def has_onnxruntime() -> bool:
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


def fill(result: Result, workload: Workload, reference: Tensors, budget: float) -> None:
    """Add the figures that apply to the row."""
    row = result.row
    if row.dtype != "float32" or row.keyword:
        return
    result.onnxruntime = _onnxruntime(workload, reference, torch.get_num_threads(), budget)
    if row.steps == 1 and row.directions == 1:
        ours = _stream(workload, reference, budget)
        result.step = SingleStep(ours, _onnxruntime(workload, reference, 1, budget), floor_ms(row, False, 1))
        if fault := breach(ours.errors, result.torch.errors, error_floor(workload.dtype, workload.device)):
            result.failure = result.failure or f"in a stream, {fault}"


def _onnxruntime(workload: Workload, reference: Tensors, threads: int, budget: float) -> Figures:
    if workload.row.proj or not has_onnxruntime():
        return Figures()
    from recurra.bench._onnxruntime import Session

    peer = workload.peer()
    session = Session(workload.row, peer.layer, peer.input, workload.state, threads)
    time.sleep(_SPINNING_SECONDS)
    ways = []
    for call in session.calls():
        errors = relative_errors(session.named(call()), reference)
        if fault := breach(errors, dict.fromkeys(errors, 0.0), _PEER_ERROR):
            raise RuntimeError(f"ONNX Runtime's {fault}")
        time.sleep(_SPINNING_SECONDS)
        ways.append(Figures(errors=errors).record("called", times_ms(call, workload.device, budget)))
    return min(ways, key=lambda way: way.ms["called"])


def _stream(workload: Workload, reference: Tensors, budget: float) -> Figures:
    peer = workload.peer()
    stream = recurra.Model.from_torch(peer.layer).stream(workload.row.batch)
    state = tuple(part.numpy() for part in workload.state)
    stream.state = state if len(state) == 2 else state[0]
    x = peer.input.data.numpy(force=True).reshape(workload.row.batch, -1)
    output = torch.from_numpy(stream.step(x)).view_as(reference["output"])
    after = stream.state
    states = map(torch.from_numpy, after if isinstance(after, tuple) else (after,))
    errors = relative_errors({"output": output, **dict(zip(("h_n", "c_n"), states, strict=False))}, reference)
    return Figures(errors=errors).record("called", times_ms(lambda: stream.step(x), workload.device, budget))
