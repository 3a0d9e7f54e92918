"""What a step does in Python while torch.export traces it. A graph of one step would do that once, and not T times."""

import contextlib
import random
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.current_scope_id import enter_new_scope
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.base import is_side_effect_safe
from torch._dynamo.variables.misc import AutogradFunctionContextVariable
from torch.nn.modules.module import register_module_forward_pre_hook

from recurra.scanning._guards import Survey
from recurra.scanning._trace import has_global_hooks, has_hooks
from recurra.scanning._unfit import Unfit

Result = TypeVar("Result")
_KEEPS_STATE = "it keeps state of its own: its step changes an attribute, a container or a global"
_DRAWS = "it draws numbers from Python or NumPy"


def watched(cell: Any, call: Callable[[], Result]) -> tuple[Result, str]:
    """The result of one call of the cell, and what it does besides, if anything."""
    if torch.compiler.is_dynamo_compiling():
        _start_watching_dynamo()
        result = call()
        return result, _stop_watching_dynamo()
    found = ["a hook is registered for all modules"] if has_global_hooks() else []
    thread, python, numpy = threading.get_ident(), random.getstate(), np.random.get_state()

    def note_hooks(module: torch.nn.Module, _arguments: Any) -> None:
        if has_hooks(module) and threading.get_ident() == thread:
            found.append(f"its {type(module).__name__} has a hook")

    def survey() -> Survey | None:
        try:
            return _SurveyOfFakes(cell)
        except Unfit as unfit:
            found.append(str(unfit))
            return None

    before = survey()
    with register_module_forward_pre_hook(note_hooks):
        result = call()
    if before and (after := survey()) and not before.is_same(after):
        found.append(_KEEPS_STATE)
    if python != random.getstate() or not all(map(np.array_equal, numpy, np.random.get_state())):
        found.append(_DRAWS)
    return result, found[0] if found else ""


class _SurveyOfFakes(Survey):
    """A fake tensor and a symbolic size lead to all of the tracer's own state."""

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            super()._visit(str(value))
        else:
            super()._visit_object(value)


class _DynamoWatch:
    """Dynamo runs no Python, but books each change. In a scope of its own, it can tell changes to older objects."""

    def __init__(self) -> None:
        self._output = InstructionTranslator.current_tx().output
        self._draws, self._changed, self._exits = len(self._output.random_calls), False, contextlib.ExitStack()
        self._output.add_cleanup_hook(self._exits.close)  # should the step raise
        self._exits.enter_context(enter_new_scope())
        self._exits.callback(_watches.stack.remove, self)
        _watches.stack.append(self)
        if len(_watches.stack) == 1:
            self._exits.callback(lambda: vars(self._output.side_effects).pop("check_allowed_side_effect", None))
            vars(self._output.side_effects)["check_allowed_side_effect"] = self._note

    @staticmethod
    def _note(item: Any) -> bool:
        if not isinstance(item, AutogradFunctionContextVariable) and not is_side_effect_safe(item.mutation_type):
            for watch in _watches.stack:
                watch._changed = True
        return True

    def stop(self) -> str:
        self._exits.close()
        return _KEEPS_STATE if self._changed else _DRAWS if len(self._output.random_calls) > self._draws else ""


class _Watches(threading.local):
    def __init__(self) -> None:
        self.stack: list[_DynamoWatch] = []  # a cell may call scan


_watches = _Watches()


# Dynamo runs these two as it meets them, and does not trace them.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _start_watching_dynamo() -> bool:
    return bool(_DynamoWatch())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _stop_watching_dynamo() -> str:
    return _watches.stack[-1].stop()
