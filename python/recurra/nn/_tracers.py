"""PyTorch's tracers cannot see what the engine does with an address."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch._C import _len_torch_dispatch_stack
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

frame_callback = torch._C._dynamo.eval_frame.get_eval_frame_callback  # None outside a compiled function
_HAS_FLAG = hasattr(torch.compiler, "_is_exporting_flag")
_KEYS = torch._C._TorchDispatchModeKey
_tracing_threads: set[int] = set()


def outside_dynamo(function: Function) -> Function:
    """Keep torch.compile out of a function: it would free a tensor of which only the address is still used."""
    disabled = _disable_dynamo(function)  # imports Dynamo at its first call, which takes seconds

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return disabled(*arguments) if is_dynamo_compiling() or frame_callback() is not None else function(*arguments)

    return cast(Function, call)


def is_exporting() -> bool:
    """Where PyTorch has this flag, Dynamo takes its `is_exporting()` for true under torch.compile as well."""
    return torch.compiler._is_exporting_flag if _HAS_FLAG else torch.compiler.is_exporting()  # type: ignore[attr-defined, no-any-return, unused-ignore]


def is_recorded() -> bool:
    """Whether a tracer is at work below Dynamo. It would record our allocations and miss the computation."""
    return _len_torch_dispatch_stack() > 0 and any(
        torch._C._get_dispatch_mode(key) is not None for key in (_KEYS.PROXY, _KEYS.FAKE, _KEYS.FUNCTIONAL)
    )


@contextlib.contextmanager
def tracing_a_cell() -> Iterator[None]:
    _tracing_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _tracing_threads.remove(threading.get_ident())


def is_tracing_a_cell() -> bool:
    """Whether `scan` has called the running code, to learn its step."""
    return threading.get_ident() in _tracing_threads


def is_transformed() -> bool:
    """Whether torch.func or forward mode is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
