"""A program of the engine's, and the kernels that run it on a CPU or a GPU."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra import _core
from recurra.nn import _ambient
from recurra.nn._engine import with_room
from recurra.nn._events import named
from recurra.scanning._steps import Steps

Optionals = Sequence[Tensor | None]
Types = tuple[torch.dtype, ...]

_LONGEST_STRIDE = 2**28  # a GPU counts its bytes in 31 bits
STORED = {getattr(torch, kind.name): kind for kind in _core.Stored}


class Target(NamedTuple):
    """What a GPU's kernel depends on, beside its program and its types."""

    batch: int = 0
    tf32: bool = False
    share: int = 0  # of the SMs, as a green context's stream has

    @staticmethod
    def now(device: torch.device, batch: int) -> "Target":
        if device.type == "cpu":
            return Target()
        share = _core.share_of(device.index, torch._C._cuda_getCurrentRawStream(device.index))
        return Target(batch, _ambient.read(for_cell=True)[0], share)


class Kernel:
    name: str

    def __init__(self, started: float) -> None:
        self.made_at = time.perf_counter()
        self.seconds = self.made_at - started

    def explain(self, steps: Steps) -> str:
        raise NotImplementedError

    def may_overwrite(self, leaf: int, output: int) -> bool:
        """Whether the output may lie where the input does, if they are alike."""
        raise NotImplementedError

    def launch(self, steps: Steps, reverse: bool, operands: Sequence[tuple[int, int, int]], results: list[int]) -> None:
        raise NotImplementedError

    def run(self, event: str, steps: Steps, reverse: bool, leaves: Optionals, results: Optionals) -> None:
        addressed = [*map(_addressed, leaves)]
        addresses = [0 if result is None else result.data_ptr() for result in results]
        named(event, self.launch)(steps, reverse, [operand for _, operand in addressed], addresses)


class _OnCpu(Kernel):
    def __init__(self, program: _core.Program, real: torch.dtype, backend: str) -> None:
        started = time.perf_counter()
        kind = _core.DataType.float64 if real is torch.float64 else _core.DataType.float32
        self._scan = _core.Scan.make(program, kind, backend)
        self.name = self._scan.instruction_set()
        super().__init__(started)

    def explain(self, steps: Steps) -> str:
        return self._scan.explain(_batch_of(steps), torch.get_num_threads())

    def may_overwrite(self, leaf: int, output: int) -> bool:
        return self._scan.may_overwrite(leaf, output)

    def launch(self, steps: Steps, reverse: bool, operands: Sequence[tuple[int, int, int]], results: list[int]) -> None:
        self._scan.run(_batch_of(steps), reverse, torch.get_num_threads(), operands, results)


def _batch_of(steps: Steps) -> _core.Batch:
    if steps.lengths is None:
        return _core.Batch.dense(steps.count, steps.batch)
    return _core.Batch.padded(steps.count, steps.lengths.tolist())


class _OnGpu(Kernel):
    def __init__(self, executable: "Executable", leaves: Types, results: Types, target: Target) -> None:
        started, self._device = time.perf_counter(), executable.device
        precision = "float64" if executable.real is torch.float64 else "ten_bits" if target.tf32 else "float32"
        types = [STORED[each] for each in leaves], [STORED[each] for each in results]
        place = target.batch, self._device.index, target.share, executable.backend
        self._scan = with_room(_core.GpuScan.make, executable.program, _core.ScanPrecision[precision], *types, *place)
        self.name = self._scan.strategy()
        self._threads = threading.local()
        self._workspace_bytes = self._scan.workspace_bytes()
        super().__init__(started)

    def explain(self, steps: Steps) -> str:
        return self._scan.explain()

    def may_overwrite(self, leaf: int, output: int) -> bool:
        return self._scan.works_in_place()

    def launch(self, steps: Steps, reverse: bool, operands: Sequence[tuple[int, int, int]], results: list[int]) -> None:
        if not vars(self._threads):  # cuBLAS, which may come next, warns if PyTorch has launched nothing on a thread
            self._threads.has_launched = torch.zeros(1, device=self._device) is not None
        workspace = torch.empty(self._workspace_bytes, dtype=torch.uint8, device=self._device)
        lengths = 0 if steps.lengths is None else steps.lengths.data_ptr()
        stream = torch._C._cuda_getCurrentRawStream(self._device.index)
        with_room(self._scan.run, steps.count, lengths, reverse, operands, results, workspace.data_ptr(), stream)


class Executable:
    def __init__(self, program: _core.Program, real: torch.dtype, device: torch.device, backend: str) -> None:
        self.program, self.real, self.device, self.backend = program, real, device, backend
        self.output_widths, self.state_widths = program.result_widths()

    def kernel(self, leaves: Types, results: Types, target: Target) -> Kernel:
        """On a CPU every type is `real`."""
        if self.device.type == "cpu":
            return _OnCpu(self.program, self.real, self.backend)
        return _OnGpu(self, leaves, results, target)


def _addressed(tensor: Tensor | None) -> tuple[Tensor | None, tuple[int, int, int]]:
    """A tensor as the engine takes it, and a copy if that needed one."""
    if tensor is None:
        return None, (0, 0, 0)
    strides, shape = tensor.stride(), tensor.shape
    is_matrix = len(strides) == 2
    is_plain = (1 in strides if is_matrix else strides[2] == 1 or shape[2] == 1) and max(strides) < _LONGEST_STRIDE
    if not is_plain or tensor.is_neg() or tensor._is_zerotensor():
        tensor = torch.empty_like(tensor, memory_format=torch.contiguous_format).copy_(tensor)
        strides = tensor.stride()
    if is_matrix:
        return tensor, (tensor.data_ptr(), strides[0], strides[1])
    return tensor, (tensor.data_ptr(), strides[0] if shape[0] > 1 else 0, strides[1] if shape[1] > 1 else 0)
