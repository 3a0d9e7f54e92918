"""The layer as a primitive of JAX.

Its derivative is a tangent pass, which is linear in the tangents. Reverse mode transposes that pass into the engine's
backward, and forward mode runs it as a `lax.scan`. A `custom_vjp` would refuse forward mode, and so break programs that
work without `install()`.
"""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from recurra._report import listening
from recurra.jax import _engine, _formulas, _sharding
from recurra.jax._call import INPUTS, Array, Arrays, Call, batch_axis
from recurra.jax._obstacles import kind_of, platform_obstacle

_PRIMITIVE = Primitive("recurra_rnn")
_PRIMITIVE.multiple_results = True


def bind(call: Call, operands: Arrays) -> Arrays:
    """`operands` take the place of the call's own."""
    results = _PRIMITIVE.bind(*operands.values(), call=call._replace(operands=tuple(operands)), reported=False)
    return dict(zip(call.results, results, strict=True))


def _report(call: Call, operands: Sequence[Array], why_left: str | None) -> None:
    if listening and why_left:
        _engine.report_left(call, call.named(operands), why_left)
    elif listening and call.pass_ == "forward":
        _engine.report_run(call, call.named(operands))


def _pass_obstacle(call: Call) -> str | None:
    return "forward-mode derivatives are a lax.scan" if call.pass_ == "tangent" else None


@functools.partial(jax.jit, static_argnums=0)
def _compiled(call: Call, *operands: Array) -> Any:
    return _PRIMITIVE.bind(*operands, call=call, reported=True)


def _run_eagerly(*operands: Array, call: Call, reported: bool) -> Any:
    if not reported:
        _report(call, operands, _pass_obstacle(call))
    with jax.disable_jit(False):
        return _compiled(call, *operands)


def _scan(call: Call, *operands: Array) -> list[Array]:
    if call.pass_ != "forward":
        return _formulas.derivatives(call, *operands)
    return _with_empty_reserve(call, operands, _formulas.forward(call, call.named(operands)))


def _with_empty_reserve(call: Call, operands: Sequence[Array], results: Arrays) -> list[Array]:
    types = zip(call.results, _engine.result_types(*map(jax.typeof, operands), call=call), strict=True)
    return [jnp.zeros(aval.shape, aval.dtype) if name == "reserve" else results[name] for name, aval in types]


def _run_elsewhere(platform: str, call: Call, *arrays: Array) -> list[Array]:
    """On another platform than it was traced for. The reserve has no use there, so backward runs forward again."""
    operands, there = call.named(arrays), call._replace(platform=platform)

    def run(call: Call, operands: Arrays) -> Arrays:
        results = _sharding.run(call._replace(operands=tuple(operands)), *operands.values())
        return dict(zip(call.results, results, strict=True))

    if call.pass_ == "backward":
        inputs = {name: each for name, each in operands.items() if name in INPUTS}
        again = run(there._replace(pass_="forward", results=("y", "reserve")), inputs)
        return list(run(there, operands | {"reserve": again["reserve"]}).values())
    return _with_empty_reserve(
        call, arrays, run(there._replace(results=tuple(n for n in call.results if n != "reserve")), operands)
    )


def _lower(context: Any, *operands: Any, call: Call, reported: bool) -> Any:
    """Only now is it known where the call will run."""
    module = context.module_context
    platform, *others = {*map(kind_of, module.platforms)}
    if module.lowering_parameters.for_export:
        why: str | None = "an exported function must run without Recurra"
    elif why := "it is lowered for several platforms at once" if others else platform_obstacle(platform):
        warnings.warn(f"a recurrent layer is lowered as a plain lax.scan: {why}", RuntimeWarning, stacklevel=1)
    if why or not reported:
        _report(call if why else call._replace(platform=platform), context.avals_in, why or _pass_obstacle(call))
    compute = _sharding.run if platform == call.platform else functools.partial(_run_elsewhere, platform)
    compute = _scan if why or _pass_obstacle(call) else compute
    return mlir.lower_fun(functools.partial(compute, call), multiple_results=True)(context, *operands)


def _is_zero(tangent: Array) -> bool:
    return type(tangent) is ad.Zero or tangent.dtype == jax.dtypes.float0


def _zero_tangent(value: Array) -> Array:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], *, call: Call, reported: bool) -> tuple[Any, Any]:
    operands = call.named(primals)
    # The formulas compute y again, so its tangent is no concern of theirs.
    moving = {name: each for name, each in call.named(tangents).items() if name != "y" and not _is_zero(each)}
    if not moving:
        results, found = bind(call, operands), {}
    elif call.pass_ == "forward":
        outputs = [name for name in call.results if name != "reserve"]
        results = bind(call._replace(results=(*outputs, "reserve")), operands)
        saved = operands | {"y": results["y"], "reserve": results["reserve"]}
        linear = call._replace(pass_="tangent", results=tuple(f"d{name}" for name in outputs))
        found = bind(linear, saved | {f"d{name}": each for name, each in moving.items()})
    else:
        _report(call, primals, "higher derivatives are a lax.scan")
        results = bind(call, operands)
        _, slopes = jax.jvp(
            lambda moved: _formulas.derivatives(call, *(operands | moved).values()),
            [{name: operands[name] for name in moving}],
            [moving],
        )
        found = {f"d{name}": each for name, each in zip(call.results, slopes, strict=True)}
    values = [results[name] for name in call.results]
    return values, [found.get(f"d{name}", _zero_tangent(results[name])) for name in call.results]


def _transpose(cotangents: Sequence[Array], *arrays: Array, call: Call, reported: bool) -> list[Array | None]:
    """The tangent pass and the backward pass are each other's transposes."""
    operands = call.named(arrays)
    wanted = tuple(name for name, each in operands.items() if ad.is_undefined_primal(each))
    if not all(name.startswith("d") for name in wanted):
        raise ValueError("a recurrent layer is not linear, so it has no transpose; use jax.vjp")
    given = {name: each for name, each in zip(call.results, cotangents, strict=True) if not _is_zero(each)}
    saved = {name: each for name, each in operands.items() if not name.startswith("d")}
    other = call._replace(pass_="backward" if call.pass_ == "tangent" else "tangent", results=wanted)
    found = bind(other, saved | given) if given else {}
    return [found.get(name) for name in call.operands]


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, call: Call, reported: bool) -> tuple[Any, Any]:
    if call.pass_ == "tangent":  # as in jacfwd

        def scan(*sample: Array) -> list[Array]:
            _report(call, sample, _pass_obstacle(call))
            return _formulas.derivatives(call, *sample)

        return jax.vmap(scan, tuple(axes))(*arrays), [0] * len(call.results)
    mapped = {name: axis for name, axis in call.named(axes).items() if axis is not None}
    if any(batch_axis(name) is None for name in (*mapped, *call.results)):
        # Each sample has weights of its own, or gradients of them.
        operands = call.named(arrays)
        samples = {name: jnp.moveaxis(operands[name], axis, 0) for name, axis in mapped.items()}
        results = jax.lax.map(lambda sample: bind(call, operands | sample), samples)
        return [results[name] for name in call.results], [0] * len(call.results)
    widened = jax.vmap(lambda *each: each, tuple(axes), tuple(map(batch_axis, call.operands)))(*arrays)
    return list(bind(call, call.named(widened)).values()), [batch_axis(name) for name in call.results]


_PRIMITIVE.def_impl(_run_eagerly)
_PRIMITIVE.def_abstract_eval(lambda *avals, call, reported: _engine.result_types(*avals, call=call))
mlir.register_lowering(_PRIMITIVE, _lower)
prim_requires_devices_during_lowering.add(_PRIMITIVE)  # as custom_partitioning does, which the lowering calls
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch
