"""The engine as XLA calls it: plans, the shapes of results, and the handlers of python/bindings/xla.cpp."""

import functools
import math
import os
import time

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from recurra import _core
from recurra._cells import title_of
from recurra._report import Kind, Run, note_left, note_run
from recurra.jax._call import Array, Arrays, Call, batch_axis, by_axis

DATA_TYPES = {jax.numpy.dtype(kind.name): kind for kind in _core.DataType}

_MOST_THREADS = 16  # each of XLA's threads that makes a call keeps a pool of this many
_SEQUENCES_A_THREAD = 4
_EXACT_ROWS = 256  # so many rows leave no padding at the end of a reserve

jax.ffi.register_ffi_target("recurra_forward", _core.XLA_FORWARD, platform="cpu")
jax.ffi.register_ffi_target("recurra_backward", _core.XLA_BACKWARD, platform="cpu")


@functools.lru_cache(maxsize=256)
def _summary(kind: str, backend: str, dtype: np.dtype[np.generic], inputs: int, hidden: int) -> tuple[int, str]:
    """The bytes in a row of the reserve, and the kernel's name. Neither depends on the batch."""
    problem = _core.Problem()
    problem.cell, problem.type, problem.backend = _core.CellKind[kind], DATA_TYPES[dtype], backend
    problem.input, problem.hidden, problem.training = inputs, hidden, True
    problem.steps, problem.batch, problem.rows = _EXACT_ROWS, 1, _EXACT_ROWS
    plan = _core.Plan(problem)
    return plan.reserve_bytes // _EXACT_ROWS, plan.explain()[0][2]


def _sizes(operands: Arrays) -> tuple[int, int]:
    return operands["weight_ih"].shape[1], operands["weight_hh"].shape[1]


def result_types(*avals: Array, call: Call) -> list[Array]:
    """Raises what the engine would about the layer."""
    operands = call.named(avals)
    x, (inputs, hidden) = operands["x"], _sizes(operands)
    reserve_width, _ = _summary(call.kind, call.backend, x.dtype, inputs, hidden)
    batch = [*x.sharding.spec, *[None] * x.ndim][1 : x.ndim - 1]

    def type_of(name: str) -> Array:
        if call.pass_ == "backward":
            return operands[name[1:]].update(weak_type=False)
        dtype, width = (np.dtype(np.uint8), reserve_width) if name == "reserve" else (x.dtype, hidden)
        shape = (*x.shape[0 if batch_axis(name) else 1 : -1], width)
        sharding = NamedSharding(x.sharding.mesh, PartitionSpec(*by_axis(name, len(shape), batch)))
        return x.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)

    return [type_of(name) for name in call.results]


def _threads(x: Array) -> int:
    """Threads that share few sequences meet at every step, and stall whenever one of them loses its core to XLA's."""
    cores = len(os.sched_getaffinity(0)) // jax.local_device_count("cpu")  # a sharded call's devices run at once
    return int(max(1, min(cores, math.prod(x.shape[1:-1]) // _SEQUENCES_A_THREAD, _MOST_THREADS)))


def run(call: Call, *arrays: Array) -> list[Array]:
    """On one device, which is a CPU."""
    results = result_types(*map(jax.typeof, arrays), call=call)
    handler = jax.ffi.ffi_call(f"recurra_{call.pass_}", results)
    return list(
        handler(
            *arrays,
            buffers=" ".join(call.operands + call.results),
            cell=call.kind,
            direction="reverse" if call.reverse else "forward",
            threads=str(_threads(call.named(arrays)["x"])),
            backend=call.backend,
        )
    )


def _title(call: Call, operands: Arrays) -> str:
    return title_of(call.kind, *_sizes(operands), direction="reverse" if call.reverse else "forward")


def report_run(call: Call, operands: Arrays) -> None:
    x = operands["x"]
    kind = Kind(_title(call, operands), "cpu", x.dtype.name, "train" if "reserve" in call.results else "infer")
    _, kernel = _summary(call.kind, call.backend, x.dtype, *_sizes(operands))
    note_run(Run(kind, x.shape[0], math.prod(x.shape[1:-1]), (kernel,), time.perf_counter(), 0.0, "JAX"))


def report_left(call: Call, operands: Arrays, why: str) -> None:
    note_left("JAX", _title(call, operands), why)
