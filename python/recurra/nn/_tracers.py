"""PyTorch's tracers cannot see what the engine does with an address."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch._compile import _disable_dynamo

Function = TypeVar("Function", bound=Callable[..., Any])


def outside_dynamo(function: Function) -> Function:
    """Keep torch.compile out of a function: it would free a tensor of which only the address is still used."""
    disabled = _disable_dynamo(function)  # imports Dynamo at its first call, which takes seconds

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return disabled(*arguments) if "torch._dynamo" in sys.modules else function(*arguments)

    return cast(Function, call)


def is_recorded() -> bool:
    """Whether a tracer is at work. It would record our allocations and miss the computation."""
    if torch._C._is_tracing() or torch.compiler.is_exporting():
        return True
    keys = torch._C._TorchDispatchModeKey
    return torch._C._len_torch_dispatch_stack() > 0 and any(
        torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE)
    )
