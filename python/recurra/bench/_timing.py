"""Time, memory and CUDA graphs, for any call."""

import contextlib
import gc
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

_Result = TypeVar("_Result")
_LONGEST_DELAY = 0.005  # seconds

# PyTorch's allocators may go on asking a graph about its capture after that has failed.
_abandoned_graphs: list[torch.cuda.CUDAGraph] = []


class CaptureError(Exception):
    """The call cannot be recorded in a CUDA graph."""


def median_ms(call: Callable[[], object], device: torch.device, budget: float, least: int = 5) -> float:
    return statistics.median(times_ms(call, device, budget, least))


def times_ms(call: Callable[[], object], device: torch.device, budget: float, least: int = 5) -> list[float]:
    """The wall times of a warm call, from an idle device to an idle device."""
    wait: Callable[[], None] = lambda: None  # noqa: E731
    if device.type == "cuda":
        wait = torch.cuda.current_stream().synchronize
    wait()
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        wait()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def device_ms(call: Callable[[], _Result]) -> tuple[float, _Result]:
    """The GPU's own time for a call, and its result. It is queued behind a delay, so its launches do not count."""
    times, delay = [], 0.0
    for _ in range(3):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(int(delay * 2e9))
        start.record()
        began = time.perf_counter()
        result = call()
        end.record()
        delay = min(1.5 * (time.perf_counter() - began), _LONGEST_DELAY)
        end.synchronize()
        times.append(start.elapsed_time(end))
    return min(times[1:]), result


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most that one call holds from PyTorch's allocator, its results included."""
    if device.type == "cuda":
        gc.collect()  # what is freed during the call would count against its peak
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        call()
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)
    # The CPU's allocator keeps no count, but reports to the profiler.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or its log lines land in the table
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


@contextlib.contextmanager
def capturable_stream(device: torch.device) -> Iterator[None]:
    """Leave the default stream, which cannot be captured; one stream means one warm-up."""
    with torch.cuda.stream(torch.cuda.Stream()) if device.type == "cuda" else contextlib.nullcontext():
        yield


def capture(call: Callable[[], _Result]) -> tuple[torch.cuda.CUDAGraph, _Result]:
    """A graph of a warm call on the current stream, and the results that its replays rewrite."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # a graph's pool cannot draw on the cache
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    graph.capture_begin(pool=pool)
    try:
        results = call()
    except BaseException as error:
        with contextlib.suppress(CaptureError):
            _end_capture(graph, pool)
        if isinstance(error, Exception):
            raise CaptureError(first_line(error)) from error
        raise
    _end_capture(graph, pool)
    return graph, results


def _end_capture(graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
    try:
        graph.capture_end()
    except RuntimeError as error:
        # Some versions of PyTorch now leave the allocator and the generator capturing for good.
        _abandoned_graphs.append(graph)
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        _release_generator()
        raise CaptureError(first_line(error)) from error


def _release_generator() -> None:
    """Only a capture that succeeds takes the default generator out of capture mode."""
    counter = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    counter.add_(1)
    graph.capture_end()


def first_line(error: BaseException) -> str:
    """An error's message without the advice that PyTorch appends."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
