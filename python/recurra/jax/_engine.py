"""The engine as XLA calls it: plans, the shapes of results, and the handlers of python/bindings/xla.cpp."""

import functools
import math
import os
import time
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from recurra import _core
from recurra._cells import title_of
from recurra._report import Kind, Run, note_left, note_run
from recurra._stock import COUNTS
from recurra.jax import _directions, _variants
from recurra.jax._call import Array, Arrays, Call, batch_axis, by_axis

DATA_TYPES = {jax.numpy.dtype(kind.name): kind for kind in _core.DataType}

_MOST_THREADS = 16  # each of XLA's threads that makes a call keeps a pool of this many
_SEQUENCES_A_THREAD = 4
_EXACT_ROWS = 256  # so many rows leave no padding at the end of a reserve

for _platform in "cpu", "CUDA", "ROCM":
    jax.ffi.register_ffi_target("recurra_forward", _core.XLA_FORWARD, platform=_platform)
    jax.ffi.register_ffi_target("recurra_backward", _core.XLA_BACKWARD, platform=_platform)
    jax.ffi.register_ffi_target("recurra_scan", _core.XLA_SCAN, platform=_platform)


def _problem(call: Call, dtype: Any, inputs: int, hidden: int, steps: int, batch: int) -> _core.Problem:
    problem = _core.Problem()
    problem.cell, problem.type, problem.backend = _core.CellKind[call.kind], DATA_TYPES[dtype], call.backend
    problem.input, problem.hidden, problem.device_kind = inputs, hidden, _core.DeviceKind[call.platform]
    problem.steps, problem.batch, problem.rows = steps, batch, steps * batch
    return problem


@functools.lru_cache(maxsize=256)
def _on_cpu(call: Call, dtype: Any, inputs: int, hidden: int) -> _core.Plan:
    """Neither its kernel nor a row of its reserve depends on the batch."""
    problem = _problem(call, dtype, inputs, hidden, _EXACT_ROWS, 1)
    problem.training = True
    return _core.Plan.shared(problem)


def _sizes(operands: Arrays) -> tuple[int, int]:
    return operands["x"].shape[-1], operands["weight_hh"].shape[1]


def _reserve_row(call: Call, operands: Arrays) -> tuple[Any, int]:
    """Its type, and its width for one direction. The handler checks that against the plan's."""
    dtype, (inputs, hidden) = operands["x"].dtype, _sizes(operands)
    if call.variant is not None:
        return _variants.real_of(dtype), sum(_variants.saved_widths(call.variant))
    if call.platform == "gpu":
        return np.dtype(np.uint8), -(-COUNTS[call.kind].saved * hidden * dtype.itemsize // 16) * 16
    return np.dtype(np.uint8), _on_cpu(call, dtype, inputs, hidden).reserve_bytes // _EXACT_ROWS


def result_types(*avals: Array, call: Call) -> list[Array]:
    """On a CPU it raises what the engine would about the layer."""
    operands = call.named(avals)
    x, (_, hidden), reserve_row = operands["x"], _sizes(operands), _reserve_row(call, operands)
    batch = [*x.sharding.spec, *[None] * x.ndim][1 : x.ndim - 1]

    def type_of(name: str) -> Array:
        if call.pass_ == "backward":
            return operands[name[1:]].update(weak_type=False)
        dtype, width = reserve_row if name == "reserve" else (x.dtype, hidden)
        shape = (*x.shape[0 if batch_axis(name) else 1 : -1], width * (1 + call.both))
        sharding = NamedSharding(x.sharding.mesh, PartitionSpec(*by_axis(name, len(shape), batch)))
        return x.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)

    return [type_of(name) for name in call.results]


def _threads(x: Array) -> int:
    """Threads that share few sequences meet at every step, and stall whenever one of them loses its core to XLA's."""
    cores = len(os.sched_getaffinity(0)) // jax.local_device_count("cpu")  # a sharded call's devices run at once
    return int(max(1, min(cores, math.prod(x.shape[1:-1]) // _SEQUENCES_A_THREAD, _MOST_THREADS)))


def run(call: Call, *arrays: Array) -> list[Array]:
    """On one device, of the call's platform."""
    if call.both and call.platform == "cpu":  # whose reserve has one direction after the other

        def run_one(call: Call, operands: Arrays) -> Arrays:
            return dict(zip(call.results, run(call, *operands.values()), strict=True))

        return list(_directions.in_turn(run_one, call, call.named(arrays)).values())
    types, operands, on_gpu = (
        result_types(*map(jax.typeof, arrays), call=call),
        call.named(arrays),
        call.platform == "gpu",
    )
    attributes = {"platform": call.platform, "backend": call.backend, "tf32": str(int(call.tf32))}
    attributes["threads"] = "1" if on_gpu else str(_threads(operands["x"]))
    if on_gpu and "lengths" in operands:  # the halves of an int64, which JAX may not allow
        lengths = jax.numpy.maximum(operands["lengths"], 0)
        operands["lengths"] = jax.numpy.stack([lengths, jax.numpy.zeros_like(lengths)], -1)
    if call.variant is not None:
        found = _variants.run(call, operands, attributes | {"type": operands["x"].dtype.name})
        return [found[name].astype(aval.dtype) for name, aval in zip(call.results, types, strict=True)]
    handled = [
        jax.eval_shape(functools.partial(_by_direction, call, name), aval) if call.both else aval
        for name, aval in zip(call.results, types, strict=True)
    ]
    results = jax.ffi.ffi_call(f"recurra_{call.pass_}", handled)(
        *(_by_direction(call, name, each) for name, each in operands.items()),
        buffers=" ".join(call.operands + call.results),
        cell=call.kind,
        direction=call.direction,
        **attributes,
    )
    return [
        jax.numpy.concatenate([*each], -1) if each.ndim > aval.ndim else each
        for each, aval in zip(results, types, strict=True)
    ]


def _by_direction(call: Call, name: str, array: Array) -> Array:
    """The engine has one direction's states after the other's."""
    is_state = name.removeprefix("d") in ("h", "c", "hn", "cn")
    return jax.numpy.stack(jax.numpy.split(array, 2, -1)) if call.both and is_state else array


def _title(call: Call, operands: Arrays) -> str:
    if call.variant is not None:
        return call.variant.title()
    return title_of(call.kind, *_sizes(operands), direction=call.direction)


def _kernels(call: Call, operands: Arrays) -> tuple[str, ...]:
    """A GPU's are compiled now, and the handler then finds their plan."""
    x = operands["x"]
    if call.variant is not None:
        return ("program",)
    if call.platform == "cpu":
        return (_on_cpu(call, x.dtype, *_sizes(operands)).explain()[0][2],)
    problem = _problem(call, x.dtype, *_sizes(operands), x.shape[0], math.prod(x.shape[1:-1]))
    problem.direction = _core.Direction[call.direction]
    problem.batch_kind = _core.BatchKind.padded if "lengths" in operands else _core.BatchKind.dense
    problem.bias, problem.resets = "bias_ih" in operands, "resets" in operands
    problem.training, problem.tf32 = "reserve" in call.results, call.tf32
    return tuple(dict.fromkeys(kernel for _, _, kernel, _ in _core.Plan.shared(problem).explain()))


def report_run(call: Call, operands: Arrays) -> None:
    x, started, kernels = operands["x"], time.perf_counter(), _kernels(call, operands)
    precision = "tf32" if call.tf32 and call.platform == "gpu" else x.dtype.name
    kind = Kind(_title(call, operands), call.platform, precision, "train" if "reserve" in call.results else "infer")
    note_run(Run(kind, x.shape[0], math.prod(x.shape[1:-1]), kernels, started, time.perf_counter() - started, "JAX"))


def report_left(call: Call, operands: Arrays, why: str) -> None:
    note_left("JAX", _title(call, operands), why)
