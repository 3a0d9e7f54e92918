"""The program of a call: found again by all that it depends on, or else traced."""

import random
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch

from recurra._backend import forced
from recurra.scanning._guards import Survey
from recurra.scanning._program import Hoisting, Program
from recurra.scanning._trace import Signature, Trace, trace
from recurra.scanning._unfit import Unfit

_MOST_KEPT = 512
_TRIAL_BATCH = 7  # few sizes are multiples of it, and so few are mistaken for the batch
_LEAST_UNHOISTED = 16  # so many sequences fill a product by themselves, and their values are best kept in cache
_lock = threading.Lock()
_kept: dict[Hashable, tuple[Trace, dict[Hashable, Program]] | str] = {}


def program_of(cell: Callable[..., Any], signature: Signature, batch: int, resets: bool) -> tuple[Program, Survey]:
    """Raises Unfit, or whatever the cell raised."""
    started, survey = time.perf_counter(), Survey(cell)
    kind = signature.device.type
    autocast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
    key = survey.key, signature, torch.is_grad_enabled(), autocast, torch.get_default_dtype()
    found = _kept.get((key, None if batch > 1 else 1)) or _kept.get((key, batch))
    if found is None:
        try:
            found = _trace_for(batch, cell, signature, survey), {}
        except Unfit as unfit:
            found = str(unfit)
        with _lock:
            if len(_kept) == _MOST_KEPT:
                del _kept[next(iter(_kept))]
            _kept[key, batch if isinstance(found, str) else found[0].batch] = found
    if isinstance(found, str):
        raise Unfit(found)
    traced, programs = found
    options = resets, forced.get(), _hoisting(signature, batch)
    if options not in programs:
        programs[options] = Program(traced, *options)
        programs[options].seconds = time.perf_counter() - started
    return programs[options], survey


def _hoisting(signature: Signature, batch: int) -> Hoisting:
    if any(not (form.dtype.is_floating_point or form.dtype is torch.bool) for form in signature.xs):
        return Hoisting.ALL  # the engine has no integers
    if signature.device.type != "cpu":
        return Hoisting.PRODUCTS
    return Hoisting.ALL if batch < _LEAST_UNHOISTED else Hoisting.NOTHING


def _trace_for(batch: int, cell: Callable[..., Any], signature: Signature, survey: Survey) -> Trace:
    """A small batch is quick to trace, and serves every size but 1 unless the step can tell."""
    if batch not in (1, _TRIAL_BATCH):
        try:
            if (found := _trace_without_effects(_TRIAL_BATCH, cell, signature, survey)).batch is None:
                return found
        except (Unfit, Exception):  # a tensor that the step holds may have the true size
            pass
    return _trace_without_effects(batch, cell, signature, survey)


def _trace_without_effects(batch: int, cell: Callable[..., Any], signature: Signature, survey: Survey) -> Trace:
    restore, python, numpy = survey.snapshot(), random.getstate(), np.random.get_state()
    try:
        found = trace(cell, signature, survey.tensors, batch)
    finally:
        if changed := not survey.is_same(Survey(cell)):
            restore()
        if drew := python != random.getstate() or not all(map(np.array_equal, numpy, np.random.get_state())):
            random.setstate(python)
            np.random.set_state(numpy)
    if changed or drew:
        raise Unfit(
            "it draws numbers from Python or NumPy"
            if drew
            else "it keeps state of its own: its step changes an attribute, a container or a global"
        )
    return found
