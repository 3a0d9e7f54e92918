"""Sees each of a step's operations below autograd, and puts it on the tape or in the graph."""

import functools
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from recurra.scanning._composites import BATCH_NORMS, COMPOSITES, DRAWS
from recurra.scanning._custom import CustomGradients
from recurra.scanning._elementwise import FORMULAS
from recurra.scanning._lowering import Lowering
from recurra.scanning._python_side import PythonSide, reading_numbers
from recurra.scanning._tape import mapped, tensors_in
from recurra.scanning._tensors import Tensors
from recurra.scanning._unfit import Unfit

_FILLS = ("empty", "empty_strided", "zeros", "ones", "full", "scalar_tensor")
_MOVES = ("cat", "stack", "clone", "flip", "roll", "repeat")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_RANDOM = ("rand", "randn", "rand_like", "randn_like")
_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")  # views, though their schemas do not say so
_CUTS = {"slice": 1, "split": 2, "unsafe_split": 2, "roll": 2}  # with the place of the axis
_RESHAPES = ("squeeze_", "unsqueeze_", "transpose_", "t_")
_READS_NUMBERS = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Recorder(TorchDispatchMode):
    def __init__(self, tensors: Tensors, lowering: Lowering) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tensors, self._lowering = tensors, lowering
        self.custom = CustomGradients(tensors, self._users_code)
        self._depth = 0  # of operations that are being taken apart

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would import Dynamo to do so, which takes seconds. `scan` is outside it already."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            keywords = {key: value for key, value in (kwargs or {}).items() if value is not None}
            if self._depth == 0 or not self._tensors.tracks_gradients:  # which a custom backward does not
                args, keywords = mapped([args, keywords], Tensor, self.custom.settled)
            results = self._operation(func, func.overloadpacket.__name__, args, keywords)
            if self._depth == 0 and not func.is_view:  # from here on, autograd knows best
                for result in tensors_in(results):
                    if not any(result is each for each in args):
                        self._tensors.set_stops_gradient(result, None)
            return results

    def _operation(self, func: Any, name: str, args: Any, keywords: dict[str, Any]) -> Any:
        tensors = self._tensors
        if name == "lift_fresh":  # a tensor from Python's own numbers
            result = args[0].clone()
            tensors.record(args[0].detach().clone().clone, (), {}, result)
            tensors.note_made(result)
            return result
        if name == "detach" and not tensors.tracks_gradients:  # as autograd unpacks a saved tensor
            func, name = torch.ops.aten.alias.default, "alias"
        if func.namespace == "profiler":
            return func(*args, **keywords)
        if name == "index":
            return self._index(func, *args)
        if any(tag in func.tags for tag in _READS_NUMBERS):
            raise reading_numbers()
        if func.namespace != "aten":
            raise Unfit(f"it calls {func}")
        if name not in FORMULAS and name not in COMPOSITES and func._can_decompose():
            return self._apart(func.decompose, args, keywords)
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._draw(func, name, args, keywords)
        varies = any(map(tensors.varies, tensors_in([args, keywords])))
        if name.removeprefix("new_").removesuffix("_like") in _FILLS:
            return self._filled(func, name, args, keywords, varies)
        if not varies and name not in BATCH_NORMS:
            return self._fixed(func, args, keywords)
        if name in _CUTS and self._may_cut_batch(name, args):
            tensors.elements.depends_on_batch = True
        if func.is_view or name in _ALIASES or name in _RESHAPES:
            return self._view(func, args, keywords)
        if func._schema.is_mutable:
            return self._in_place(func, name, args, keywords)
        if name in COMPOSITES:
            return self._apart(COMPOSITES[name], args, keywords)
        if name == "bmm" and all(map(tensors.varies, args)) and args[0].shape[1] == args[1].shape[2] == 1:
            return self._apart(lambda a, b: (a * b.mT).sum(2, True), args, {})
        return self._primitive(func, name, args, keywords)

    def _index(self, func: Any, x: Tensor, indices: Any) -> Any:
        given = tensors_in(indices)
        if self._tensors.varies(x) or any(each.dtype not in (torch.int64, torch.int32) for each in given):
            raise Unfit("it indexes with a tensor or a list, where slices would fit")
        if not any(map(self._tensors.varies, given)):
            return self._fixed(func, (x, indices), {})
        if x.dim() != 2 or len(indices) != 1:
            raise Unfit("it indexes other than the rows of a table")
        return self._apart(torch.embedding, (x, *given), {})

    def _may_cut_batch(self, name: str, args: Any) -> bool:
        """What changes nothing in a small batch might in a large one."""
        if name == "slice" and (len(args) < 4 or (not args[2] and args[3] in (None, sys.maxsize) and len(args) < 5)):
            return len(args) == 3 and bool(args[2])
        axes = args[_CUTS[name]] if len(args) > _CUTS[name] else range(args[0].dim()) if name == "roll" else 0
        return any(self._tensors.elements.may_be_batch(args[0].shape[axis]) for axis in np.atleast_1d(axes))

    def _apart(self, function: Any, args: Any, keywords: dict[str, Any]) -> Any:
        """Autograd does not see the parts."""
        self._depth += 1
        try:
            with self:
                return function(*args, **keywords)
        finally:
            self._depth -= 1

    def _users_code(self, function: Any, args: Any) -> Any:
        with torch._C._EnableTorchFunction(), PythonSide(self._tensors):
            return self._apart(function, args, {})

    def _inherit(self, func: Any, args: Any, results: Any) -> None:
        """Say whether a gradient passes through new tensors, where their `requires_grad` will not."""
        stops = func.overloadpacket.__name__ == "detach" or all(map(self._tensors.stops_gradient, tensors_in(args)))
        hidden = not torch.is_grad_enabled() or (self._tensors.stops_gradient(args[0]) and args[0].requires_grad)
        for result in tensors_in(results):
            if self._depth > 0 or (func.is_view and hidden):
                self._tensors.set_stops_gradient(result, stops)

    def _fixed(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        for place, formal in enumerate(func._schema.arguments):
            if formal.alias_info is not None and formal.alias_info.is_write:
                for target in tensors_in(args[place] if place < len(args) else keywords.get(formal.name)):
                    self._tensors.before_fixed_write(target)
        given = tensors_in([args, keywords])
        results = func(*args, **keywords)
        self._tensors.record(func, args, keywords, results)
        self._tensors.note_made([each for each in tensors_in(results) if not self._tensors.shares_storage(each, given)])
        if given and not func._schema.is_mutable:
            self._inherit(func, given, results)
        return results

    def _filled(self, func: Any, name: str, args: Any, keywords: dict[str, Any], varies: bool) -> Tensor:
        result: Tensor = func(*args, **keywords)
        unwritten = "empty" in name
        number = 1.0 if "ones" in name else 0.0
        if "full" in name or name == "scalar_tensor":  # to read it from a GPU would be to wait for that
            number = float(torch.full((), args[-1], dtype=result.dtype, device="cpu"))
        if varies and name.endswith("_like"):
            references = self._lowering.constant(args[0], number)
            self._tensors.bind(result, references % (self._tensors.elements.batch + 1) if unwritten else references)
            return result
        layout = result.shape, result.stride(), result.dtype, result.device
        self._tensors.record(functools.partial(_full, *layout, number), (), {}, result)
        self._tensors.note_made(result)
        self._tensors.note_fill(result, None if unwritten else number)
        return result

    def _draw(self, func: Any, name: str, args: Any, keywords: dict[str, Any]) -> Any:
        if "generator" in keywords or (name not in DRAWS and name not in _RANDOM):
            raise Unfit(f"it draws numbers with {func}" + " and a generator of its own" * ("generator" in keywords))
        if name in DRAWS:
            return self._apart(DRAWS[name], args, keywords)
        # A trace must leave the generator as it was, or a checkpoint's second run would draw other numbers.
        like = args[0] if name.endswith("_like") else None
        result = torch.full(args[0], 0.5, **keywords) if like is None else torch.full_like(like, 0.5, **keywords)
        self._tensors.bind(result, self._lowering.drawn(like, result.shape, name.startswith("randn")))
        return result

    def _view(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        results = func(*args, **keywords)
        if any(each.dtype != args[0].dtype or each.is_neg() for each in tensors_in(results)):
            raise Unfit(f"it calls {func}")
        self._tensors.keep(results)
        self._inherit(func, args, results)
        return results

    def _in_place(self, func: Any, name: str, args: Any, keywords: dict[str, Any]) -> Any:
        if name == "copy_":
            self._tensors.write(args[0], self._lowering.cast(args[1], args[0]))
            return func(*args, **keywords)
        if name[:-1] not in FORMULAS and name[:-1] not in COMPOSITES:
            raise Unfit(f"it calls {func}")
        function = COMPOSITES.get(name[:-1]) or getattr(torch.ops.aten, name[:-1])
        return self._apart(lambda: args[0].copy_(function(*args, **keywords)), (), {})

    def _primitive(self, func: Any, name: str, args: Any, keywords: dict[str, Any]) -> Tensor:
        lowering = self._lowering
        result: Tensor = func(*args, **keywords)
        if name in _COMPARISONS and isinstance(args[1], float) and args[0].is_floating_point():
            args = args[0], torch.tensor(args[1], dtype=args[0].dtype).item()  # as PyTorch rounds it
        if name in FORMULAS:
            references = lowering.elementwise(FORMULAS[name], args, keywords, result)
        elif name == "_to_copy":
            references = lowering.cast(args[0], result)
        elif name in _MOVES:
            references = lowering.moved(func, args, keywords)
        elif name == "constant_pad_nd":
            references = lowering.padded(*args)
        elif name in ("mm", "bmm"):
            references = lowering.product(*args)
        elif name == "sum" or (name == "amax" and self._depth > 0):
            op = "sum" if name == "sum" else "largest"
            references = lowering.reduced(op, args[0], args[1] if len(args) > 1 else None, result)
        elif name == "embedding":
            references = lowering.lookup(*args)
        else:
            raise Unfit(f"it calls {func}")
        self._tensors.bind(result, references)
        if self._depth > 0:
            self._tensors.set_stops_gradient(result, False)
        return result


def _full(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device, number: float) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device).fill_(number)
