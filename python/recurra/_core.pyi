"""The engine. An address is an integer, and zero stands for an absent tensor."""

import enum
from collections.abc import Sequence
from pathlib import Path

from recurra.model._layers import Array

class ArgumentError(ValueError, RuntimeError): ...

class CellKind(enum.Enum):
    lstm = 0
    gru = 1
    tanh = 2
    relu = 3

class DataType(enum.Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    float64 = 3

class Direction(enum.Enum):
    forward = 0
    reverse = 1
    both = 2

class BatchKind(enum.Enum):
    dense = 0
    packed = 1
    padded = 2

class DeviceKind(enum.Enum):
    cpu = 0
    gpu = 1

class Bare(enum.Enum):
    no = 0
    yes = 1
    converting = 2

class Problem:
    cell: CellKind
    type: DataType
    input: int
    hidden: int
    projection: int
    layers: int
    direction: Direction
    bias: bool
    dropout: float
    cell_clip: float
    batch_kind: BatchKind
    steps: int
    batch: int
    rows: int
    resets: bool
    training: bool
    tf32: bool
    device_kind: DeviceKind
    device_index: int
    multiprocessors: int
    threads: int
    backend: str
    bare: Bare

class Batch:
    @staticmethod
    def dense(steps: int, batch: int, /) -> Batch: ...
    @staticmethod
    def packed(batch_sizes: Sequence[int], rows: int, /) -> Batch: ...
    @staticmethod
    def padded(steps: int, lengths: Sequence[int], /) -> Batch: ...
    @staticmethod
    def padded_on_device(steps: int, batch: int, lengths: int, /) -> Batch: ...
    @property
    def steps(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def rows(self) -> int: ...
    def offsets(self) -> list[int]: ...

class Plan:
    @staticmethod
    def shared(problem: Problem, /) -> Plan: ...
    """`inputs` are x, h0, c0, resets and the dropout key. `weights` are in the order of PyTorch's parameters."""

    def __init__(self, problem: Problem, /) -> None: ...
    @property
    def forward_bytes(self) -> int: ...
    @property
    def backward_bytes(self) -> int: ...
    @property
    def reserve_bytes(self) -> int: ...
    def explain(self) -> list[tuple[int, str, str, str]]: ...
    def forward(
        self,
        batch: Batch,
        stream: int,
        workspace: int,
        weights: Sequence[int],
        inputs: tuple[int, int, int, int, int],
        y: int,
        hn: int,
        cn: int,
        cell_states: int,
        reserve: int,
        /,
    ) -> None: ...
    def backward(
        self,
        batch: Batch,
        stream: int,
        workspace: int,
        weights: Sequence[int],
        inputs: tuple[int, int, int, int, int],
        y: int,
        reserve: int,
        dy: int,
        dhn: int,
        dcn: int,
        dcell_states: int,
        dx: int,
        dh0: int,
        dc0: int,
        dweights: Sequence[int],
        /,
    ) -> None: ...

class Precision(enum.Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    int8 = 3

def quantize(matrix: Array, precision: Precision, /) -> tuple[bytes, bytes, bytes]:
    """Its elements, and for int8 each row's scale and zero point."""

def first_input_precision(wanted: Precision, input: int, hidden: int, /) -> Precision: ...
def extensions(instruction_set: str, /) -> list[str]: ...

class Program:
    def __init__(self) -> None: ...
    def add(
        self, op: str, width: int, operands: Sequence[int], number: float, extent: int, columns: Sequence[int]
    ) -> int: ...
    def add_output(self, value: int) -> None: ...
    def add_update(self, state: int, next: int, /) -> None: ...
    def copy(self) -> Program: ...
    def saved_values(self) -> list[int]: ...
    def derive(self, seeded: Sequence[bool], wanted: Sequence[bool]) -> tuple[Program, list[tuple[int, int, int]]]: ...
    def text(self) -> str: ...
    def instructions(self) -> list[tuple[str, int, list[int], float, int]]: ...
    def results(self) -> list[int]: ...
    def reads(self) -> list[bool]: ...
    def repeated_leaves(self) -> list[list[int]]: ...
    def result_widths(self) -> tuple[list[int], list[int]]: ...

class Activation(enum.Enum):
    sigmoid = ...
    tanh = ...
    relu = ...
    affine = ...
    leaky_relu = ...
    hard_sigmoid = ...
    elu = ...
    softsign = ...
    softplus = ...
    selu = ...
    silu = ...
    hard_silu = ...
    gelu = ...
    mish = ...
    relu6 = ...
    exponential = ...

class CellCounts:
    gates: int
    summed: int
    saved: int

def counts_of(kind: CellKind, /) -> CellCounts: ...
def unit_program(kind: CellKind, clips: bool, /) -> Program: ...
def layer_program(
    kind: CellKind,
    activations: Sequence[tuple[Activation, float, float]],
    reset_before: bool,
    hidden: int,
    biased: bool,
    masked: bool,
    /,
) -> Program: ...

class Scan:
    @staticmethod
    def make(program: Program, type: DataType, backend: str) -> Scan: ...
    def instruction_set(self) -> str: ...
    def explain(self, batch: Batch, threads: int) -> str: ...
    def may_overwrite(self, leaf: int, output: int, /) -> bool: ...
    def run(
        self,
        batch: Batch,
        reverse: bool,
        threads: int,
        operands: Sequence[tuple[int, int, int]],
        results: Sequence[int],
    ) -> None: ...

class Stored(enum.Enum):
    float32 = ...
    float16 = ...
    bfloat16 = ...
    float64 = ...
    bool = ...

class ScanPrecision(enum.Enum):
    ten_bits = ...
    float32 = ...
    float64 = ...

MOST_SCAN_TENSORS: int

class GpuScan:
    @staticmethod
    def make(
        program: Program,
        precision: ScanPrecision,
        leaves: Sequence[Stored],
        results: Sequence[Stored],
        batch: int,
        device: int,
        share: int,
        backend: str,
        /,
    ) -> GpuScan: ...
    def strategy(self) -> str: ...
    def explain(self) -> str: ...
    def works_in_place(self) -> bool: ...
    def workspace_bytes(self) -> int: ...
    def run(
        self,
        steps: int,
        lengths: int,
        reverse: bool,
        operands: Sequence[tuple[int, int, int]],
        results: Sequence[int],
        workspace: int,
        stream: int,
        /,
    ) -> None: ...

class Model:
    def __init__(
        self,
        problem: Problem,
        weights: Sequence[int],
        matrices: Sequence[tuple[Precision, int, int]],
        gate_clip: float,
        reset_before: bool,
        peepholes: Sequence[int],
        coupled: bool,
        activations: Sequence[tuple[int, float, float]],
        /,
    ) -> None: ...
    def run(
        self,
        batch: Batch,
        threads: int,
        x: Array,
        h0: Array | None,
        c0: Array | None,
        y: Array,
        hn: Array,
        cn: Array | None,
        /,
    ) -> None: ...

class Stream:
    def __init__(self, model: Model, batch: int, /) -> None: ...
    def run(self, steps: int, x: Array, y: Array, /) -> None: ...
    def reset(self, sequences: Sequence[int], /) -> None: ...
    def get_state(self, h: Array, c: Array | None, /) -> None: ...
    def set_state(self, h: Array | None, c: Array | None, /) -> None: ...

def peak_flops(threads: int, /) -> float: ...
def read_seconds(size: int, threads: int, /) -> float: ...

EXCHANGE_BYTES: int

def bare_exchange(device: int, strategy: str, steps: int, memory: int, stream: int, /) -> None: ...
def cache_directory() -> Path: ...
def describe_gpu(index: int, /) -> tuple[str, str, int, str]:
    """Its name, its architecture, its number of multiprocessors and its vendor."""

class Hardware:
    """Its attributes are the numbers that the planner knows of a device, and the constants of its estimates."""

    multiplies_in_groups: bool
    @staticmethod
    def of(index: int, /) -> Hardware: ...

def estimates(problem: Problem, hardware: Hardware, backward: bool, /) -> list[tuple[str, float]]:
    """For the first layer: each candidate's back end and cycles, the cheapest first."""

def share_of(device: int, stream: int, /) -> int: ...
def prefer_runtime(name: str, /) -> None: ...
def cudnn_algorithms() -> list[str]: ...
def backend_names(kind: DeviceKind, /) -> list[str]: ...

# Capsules of the handlers that XLA calls.
XLA_FORWARD: object
XLA_BACKWARD: object
XLA_SCAN: object
