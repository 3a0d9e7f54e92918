"""The engine on several devices. Each runs its own sequences, and only the weights' gradients are exchanged."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
from jax._src.mesh import use_abstract_mesh  # public only after 0.6
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from recurra.jax import _engine
from recurra.jax._call import Array, Call, batch_axis, by_axis


def _batch_spec(call: Call, operands: Sequence[Array]) -> list[Any]:
    x = call.named(operands)["x"]
    return [*x.sharding.spec, *[None] * x.ndim][1 : x.ndim - 1]


def _shardings(mesh: Any, batch: Sequence[Any], names: Sequence[str], arrays: Sequence[Array]) -> list[Any]:
    return [
        NamedSharding(mesh, PartitionSpec(*by_axis(name, array.ndim, batch)))
        for name, array in zip(names, arrays, strict=True)
    ]


def _result_shardings(call: Call, mesh: Any, operands: Sequence[Array], results: Sequence[Array]) -> list[Any]:
    return _shardings(mesh, _batch_spec(call, operands), call.results, results)


def _partition(call: Call, mesh: Any, operands: Sequence[Array], results: Sequence[Array]) -> tuple[Any, ...]:
    batch = _batch_spec(call, operands)
    axes = tuple(jax.tree.leaves(batch))

    def run_shard(shards: Sequence[Array]) -> list[Array]:
        # Under the caller's mesh, if its axes are explicit, JAX would annotate the sum in a way that XLA refuses.
        with use_abstract_mesh(AbstractMesh((), ())):
            found = zip(call.results, _engine.run(call, *shards), strict=True)
            return [jax.lax.psum(value, axes) if batch_axis(name) is None else value for name, value in found]

    given = _shardings(mesh, batch, call.operands, operands)
    return mesh, run_shard, _result_shardings(call, mesh, operands, results), (given,)


def _rule(call: Call, operands: Sequence[Array]) -> str:
    """For Shardy: the batch axes correspond, and no other axis has to do with any other."""
    batch = [f"batch{axis}" for axis in range(call.named(operands)["x"].ndim - 2)]
    others = (f"other{index}" for index in itertools.count())

    def factors(names: Sequence[str], arrays: Sequence[Array]) -> str:
        axes = (by_axis(name, array.ndim, batch) for name, array in zip(names, arrays, strict=True))
        return ", ".join(" ".join(axis or next(others) for axis in each) for each in axes)

    results = _engine.result_types(*map(jax.typeof, operands), call=call)
    return f"{factors(call.operands, operands)} -> {factors(call.results, results)}"


def run(call: Call, *arrays: Array) -> list[Array]:
    def whole(operands: Sequence[Array]) -> list[Array]:
        return _engine.run(call, *operands)

    def only_argument(callback: Any) -> Any:
        return lambda mesh, arguments, results: callback(call, mesh, arguments[0], results)

    partitioned = custom_partitioning(whole)
    partitioned.def_partition(
        only_argument(_partition), only_argument(_result_shardings), sharding_rule=_rule(call, arrays)
    )
    return list(partitioned(list(arrays)))
