"""The passes of a variant, as calls of cell programs. Its x is the input terms, and its reserve the saved values."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from recurra import _core
from recurra._stock import Variant
from recurra.jax._call import Array, Arrays, Call

_STATES = ("h", "c")


def real_of(dtype: Any) -> Any:
    return jnp.promote_types(dtype, jnp.float32)


@functools.lru_cache(maxsize=256)
def saved_widths(variant: Variant) -> list[int]:
    program = variant.program()
    instructions = program.instructions()
    return [instructions[value][1] for value in program.saved_values()]


def run(call: Call, operands: Arrays, attributes: dict[str, str]) -> Arrays:
    """All is computed in float32 or float64, but that a GPU takes 16-bit matrices as they are."""
    assert call.variant is not None
    x, program = operands["x"], call.variant.program()
    real = real_of(x.dtype)
    wide = {name: each if name == "lengths" else each.astype(real) for name, each in operands.items()}
    weight = operands["weight_hh"] if call.platform == "gpu" else wide["weight_hh"]
    states = [name for name in _STATES if name in operands]
    leaves = call.variant.leaves(
        wide["x"], [wide[name] for name in states], weight, wide.get("bias_hh"), wide.get("masks")
    )
    outputs = ["y", *(f"{name}n" for name in states)]

    def launch(program: _core.Program, leaves: Sequence[Array], reverse: bool) -> list[Array]:
        given = {f"leaf{index}": each for index, each in enumerate(leaves) if each is not None}
        given |= {name: operands[name] for name in operands.keys() & {"lengths"}}
        by_step, by_sequence = program.result_widths()
        shapes = [(*x.shape[:-1], width) for width in by_step] + [(*x.shape[1:-1], width) for width in by_sequence]
        handler = jax.ffi.ffi_call("recurra_scan", [jax.ShapeDtypeStruct(shape, real) for shape in shapes])
        buffers = " ".join([*given, *(f"result{index}" for index in range(len(shapes)))])
        sizes = {"steps": str(x.shape[0]), "batch": str(math.prod(x.shape[1:-1]))}
        direction = "reverse" if reverse else "forward"
        return list(
            handler(
                *given.values(), buffers=buffers, program=program.text(), direction=direction, **sizes, **attributes
            )
        )

    if call.pass_ == "forward":
        if "reserve" in call.results:
            program.add_output(program.add("concat", sum(saved_widths(call.variant)), program.saved_values(), 0, 0, ()))
            outputs.insert(1, "reserve")
        return dict(zip(outputs, launch(program, leaves, call.reverse), strict=True))

    gates = weight.shape[0] // call.variant.hidden
    names = ["x", *states, *["weight_hh"] * gates, *[name for name in ("bias_hh", "masks") if name in operands]]
    seeds = [wide.get(f"d{name}") for name in outputs]
    backward, places = program.derive(
        [each is not None for each in seeds], [f"d{name}" in call.results for name in names]
    )
    widths = saved_widths(call.variant)
    saved = [wide["reserve"][..., sum(widths[:index]) :][..., :width] for index, width in enumerate(widths)]
    given = [*leaves, *saved, *seeds]
    results = launch(
        backward,
        [each if read else None for each, read in zip(given, backward.reads(), strict=False)],
        not call.reverse,
    )
    gradients = [jnp.zeros(leaf.shape, real) for leaf in leaves]
    precision = jax.lax.Precision.DEFAULT if call.tf32 or x.dtype != real else jax.lax.Precision.HIGHEST
    for leaf, place, left in places:
        if left >= 0:
            gradients[leaf] += jnp.einsum("...i,...o->io", results[left], results[place], precision=precision)
        else:  # a parameter's comes for each sequence
            gradients[leaf] += results[place].reshape(-1, *leaves[leaf].shape).sum(0)
    found = {f"d{name}": each for name, each in zip(names, gradients, strict=True)}
    return found | {"dweight_hh": jnp.concatenate(gradients[1 + len(states) :][:gates], 1).T}
