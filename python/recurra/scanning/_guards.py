"""All that a step can reach besides its arguments. A trace holds for as long as a survey of that stays the same.

An attribute counts if any code that is reached has its name, so a module may keep logs and counters beside its cell.
"""

import abc
import collections
import dis
import enum
import functools
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from recurra.scanning._trace import has_global_hooks, has_hooks
from recurra.scanning._unfit import Unfit, is_library

MOST_VALUES = 100_000
_PLAIN = {type(None), bool, int, str, bytes, complex, range, torch.dtype, torch.device, torch.Size, type(...)}
_CONTAINERS = (tuple, list, set, frozenset, collections.deque)
_RESTLESS = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_CALLED_BY_PYTORCH = frozenset({"forward", "backward", "setup_context", "vjp", "training"})
_ANY_NAME = frozenset({"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"})
_UNCALLED = frozenset({"__init__", "__new__", "__post_init__", "__repr__", "__setstate__", "__init_subclass__"})
_BARE = (object, Module, abc.ABC, Generic)  # bases that read no attribute
# Where operators, types and the like come from. Such a thing, if callable or sealed, is watched by its identity.
_STEADY = ("builtins", "collections", "_collections", "functools", "numpy", "re", "_thread", "typing")
_MODULES_OWN = frozenset(vars(Module())) - {"training"}


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], tuple[str, ...], tuple[str, ...]]:
    """All its names; those of globals; and those of the modules that it imports."""
    codes, names, global_names, imports = [code], set[str](), list[str](), list[str]()
    for each in codes:
        codes += [inner for inner in each.co_consts if isinstance(inner, types.CodeType)]
        names.update(each.co_names)
        for step in dis.get_instructions(each):
            if step.opname.endswith(("_GLOBAL", "_NAME")):
                (imports if step.opname == "IMPORT_NAME" else global_names).append(step.argval)
    return frozenset(names), tuple(dict.fromkeys(global_names)), tuple(imports)


@functools.lru_cache(maxsize=1024)
def _users_classes(bases: tuple[type, ...]) -> list[type]:
    return [cls for cls in bases if not is_library(cls.__module__)]


@functools.lru_cache(maxsize=1024)
def _has_library_base(bases: tuple[type, ...]) -> bool:
    """Those that `fully_shard` adds act only through hooks."""
    homes = [cls.__module__ for cls in bases if cls not in _BARE]
    return any(is_library(home) and not home.startswith("torch.distributed.fsdp.") for home in homes)


class Survey:
    """`key` has no tensor's numbers or identity, so a closure that is made anew for each call keeps its trace."""

    def __init__(self, cell: Any) -> None:
        self.tensors: list[Tensor] = []
        self._marks: list[Any] = [has_global_hooks()]
        self._seen: dict[int, tuple[int, object]] = {}
        self._names = set(_CALLED_BY_PYTORCH)
        self._unnamed: list[tuple[int, str, Any]] = []  # attributes, by the number of their owner
        self._mutable: list[Any] = []
        self._globals: list[tuple[dict[str, Any], str]] = []
        try:
            self._visit(cell)
            while self._visit_named():
                pass
        except RecursionError:
            raise Unfit("what it can reach is nested too deeply to watch") from None
        self.key = tuple(self._marks)

    def is_same(self, other: "Survey") -> bool:
        return self.key == other.key and [*map(id, self.tensors)] == [*map(id, other.tensors)]

    def snapshot(self) -> Callable[[], None]:
        """Return a function that puts back what has been surveyed."""
        cells = [(each, each.cell_contents) for each in self._mutable if isinstance(each, types.CellType)]
        copies = [(each, each.copy()) for each in self._mutable if not isinstance(each, types.CellType)]
        named = [(scope, name, scope[name]) for scope, name in self._globals]

        def restore() -> None:
            for cell, contents in cells:
                cell.cell_contents = contents
            for container, copy in copies:
                if isinstance(container, np.ndarray):
                    np.copyto(container, copy)
                else:
                    container.clear()
                    (container.update if isinstance(container, (dict, set)) else container.extend)(copy)
            for scope, name, value in named:
                scope[name] = value

        return restore

    def _visit_named(self) -> bool:
        waiting, self._unnamed, found = self._unnamed, [], False
        reads_any = not _ANY_NAME.isdisjoint(self._names)
        for owner, name, value in waiting:
            if reads_any or name in self._names:
                self._marks.append((owner, name))
                self._visit(value)
                found = True
            else:
                self._unnamed.append((owner, name, value))
        return found

    def _visit(self, value: Any) -> None:
        kind, marks = type(value), self._marks
        if len(marks) > MOST_VALUES:
            raise Unfit(f"it can reach over {MOST_VALUES} values, which are too many to watch")
        if kind in _PLAIN:
            marks.append((kind, value))
        elif isinstance(value, enum.Enum):
            marks.append((kind, value))
            self._visit_class(kind)
        elif isinstance(value, (float, int, str, slice, bytearray, np.generic)):
            marks.append((kind, repr(value)))
        elif id(value) in self._seen:
            marks.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            marks.append(kind)
            self._visit_object(value)

    def _visit_all(self, *values: Any) -> None:
        self._marks.append(len(values))
        for value in values:
            if type(value) in _PLAIN and len(self._marks) <= MOST_VALUES:
                self._marks.append((type(value), value))
            else:
                self._visit(value)

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._offer(vars(value))
            if not torch.nn.parameter.is_lazy(value) and value.layout is torch.strided and not value.is_nested:
                self._marks.append((value.shape, value.stride(), value.dtype, value.device, value.requires_grad))
        elif isinstance(value, Module):
            self._visit_module(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, (dict, *_CONTAINERS)):
            self._mutable += [] if isinstance(value, (tuple, frozenset)) else [value]
            self._visit_all(*value, *(value.values() if isinstance(value, dict) else ()))
            self._offer(getattr(value, "__dict__", {}))
            self._visit_class(type(value))
        elif isinstance(value, np.ndarray):
            self._mutable += [value] if value.flags.writeable else []
            self._marks.append((value.shape, value.dtype, value.tobytes()))
        elif isinstance(value, types.MethodType):
            self._visit_all(value.__func__, value.__self__)
        elif isinstance(value, types.BuiltinFunctionType):
            self._visit_all(value.__module__, value.__qualname__, value.__self__)
        elif isinstance(value, (functools.partial, functools.partialmethod)):
            self._visit_all(value.func, value.args, value.keywords)
        elif isinstance(value, weakref.ref):
            self._visit(value())
        elif isinstance(value, (staticmethod, classmethod, property)):
            self._visit(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, type):
            self._marks.append(value)
            self._visit_class(value)
        elif isinstance(value, types.ModuleType):
            self._marks.append(_Identity(value))
            self._offer({} if is_library(value.__name__) else vars(value))
        elif isinstance(value, _RESTLESS):
            raise Unfit(f"it can reach a {type(value).__name__}, which changes as it is used")
        else:
            self._visit_instance(value)

    def _visit_instance(self, value: Any) -> None:
        own, home = getattr(value, "__dict__", None), str(type(value).__module__)
        slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        is_opaque = (own is None and not slots) or home == "ctypes"
        if (home == "torch" or home.startswith("torch._") or home in _STEADY) and (is_opaque or callable(value)):
            self._marks.append(_Identity(value))
            self._visit((own or {}).get("__wrapped__"))
            return
        if is_opaque:
            raise Unfit(f"it can reach a {type(value).__name__}, whose contents cannot be watched")
        self._visit_attributes(value, {name: getattr(value, name, None) for name in slots} | dict(own or {}))

    def _visit_attributes(self, owner: Any, attributes: dict[str, Any]) -> None:
        self._mutable += [own] if isinstance(own := getattr(owner, "__dict__", None), dict) else []
        if _has_library_base(type(owner).__mro__):  # a library's code is not read, so all count
            self._marks.append(tuple(attributes))
            self._visit_all(*attributes.values())
        else:
            self._offer(attributes)
        self._visit_class(type(owner))

    def _visit_module(self, module: Module) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            raise Unfit("it is TorchScript, whose attributes cannot be watched")
        own = vars(module)
        self._marks.append(has_hooks(module))
        for members in own["_parameters"], own["_buffers"], own["_modules"]:
            if type(members) is not dict:
                self._visit(members)
                continue
            self._mutable.append(members)
            self._marks.append(tuple(members))
            for member in members.values():
                self._visit(member)
        self._visit_attributes(module, {name: value for name, value in own.items() if name not in _MODULES_OWN})

    def _visit_class(self, cls: type) -> None:
        for each in _users_classes(cls.__mro__):
            if ~id(each) in self._seen:
                continue
            self._seen[~id(each)] = len(self._seen), each
            for name, value in vars(each).items():
                if name.startswith("__") and name not in _UNCALLED and isinstance(value, types.FunctionType):
                    self._visit(value)
            self._offer(vars(each))

    def _visit_function(self, function: Any) -> None:
        self._marks.append(function.__code__)
        cells = [cell for cell in function.__closure__ or () if cell != types.CellType()]
        if is_library(function.__globals__.get("__name__")):  # a decorator holds its settings and the user's function
            is_compiled = hasattr(function, "_torchdynamo_orig_callable")
            self._visit_all(*([function.__wrapped__] if is_compiled else [cell.cell_contents for cell in cells]))
            return
        names, global_names, imports = _names_in(function.__code__)
        package = function.__globals__.get("__package__")
        for name in imports:  # which may be relative
            self._visit_all(*map(sys.modules.get, (name, name.partition(".")[0], f"{package}.{name}".rstrip("."))))
        self._names |= names
        present = [name for name in global_names if name in function.__globals__]
        self._globals += [(function.__globals__, name) for name in present]
        self._mutable += cells
        self._visit_all(*(function.__globals__[name] for name in present), *(cell.cell_contents for cell in cells))
        self._visit_all(function.__defaults__, function.__kwdefaults__)
        self._offer(vars(function))

    def _offer(self, attributes: Mapping[str, Any]) -> None:
        if attributes:
            owner = len(self._marks)
            self._unnamed += [(owner, name, value) for name, value in attributes.items() if not name.endswith("__")]
