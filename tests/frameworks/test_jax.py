import functools
import re
import subprocess
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from compare import FLOAT32, assert_close, cpu_only, gpu_only, left, python, ran
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import recurra
from recurra._cells import GATES
from recurra.jax import rnn
from recurra.jax._rnn import run_both

STEPS, BATCH, INPUTS, HIDDEN = 6, 4, 3, 19
LENGTHS = np.array([6, 2, 0, 5])
RESETS = np.random.default_rng(1).random((STEPS, BATCH)) < 0.3
ENDS = {"lengths": LENGTHS, "resets": RESETS}
ELSEWHERE = "Recurra runs only on a CPU"


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def arguments(kind="lstm", dtype=np.float32):
    rows = GATES[kind] * HIDDEN
    shapes = {"weight_ih": (rows, INPUTS), "weight_hh": (rows, HIDDEN), "bias_ih": (rows,), "bias_hh": (rows,)}
    weights = {name: normal(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(shapes.items())}
    h, c = normal(2, BATCH, HIDDEN)
    given = weights, normal(STEPS, BATCH, INPUTS), (h, c) if kind == "lstm" else h
    return jax.tree.map(lambda each: each.astype(dtype), given)


def reference(kind, weights, x, state=None, *, lengths=None, resets=None, reverse=False):
    """One sequence at a time, as a user would write it. It shares nothing with recurra.jax."""
    hidden = weights["weight_hh"].shape[1]
    state = (jnp.zeros((*x.shape[1:-1], hidden)),) * 2 if state is None else state if kind == "lstm" else (state, state)
    lengths = jnp.full(x.shape[1:-1], len(x)) if lengths is None else lengths
    resets = jnp.zeros(x.shape[:-1], bool) if resets is None else resets

    def sequence(x, state, length, resets):
        def step(state, t):
            fresh = resets[jnp.minimum(t + 1, len(x) - 1)] & (t + 1 < length) if reverse else resets[t]
            h, c = (jnp.where(fresh, 0, part) for part in state)
            a = jnp.split(weights["weight_ih"] @ x[t] + weights.get("bias_ih", 0), GATES[kind])
            b = jnp.split(weights["weight_hh"] @ h + weights.get("bias_hh", 0), GATES[kind])
            gate = [jax.nn.sigmoid(p + q) for p, q in zip(a, b, strict=True)]
            if kind == "lstm":
                c = gate[1] * c + gate[0] * jnp.tanh(a[2] + b[2])
                h = gate[3] * jnp.tanh(c)
            elif kind == "gru":
                h = (1 - gate[1]) * jnp.tanh(a[2] + gate[0] * b[2]) + gate[1] * h
            else:
                h = getattr(jax.nn, kind)(a[0] + b[0])
            state = jnp.where(t < length, h, state[0]), jnp.where(t < length, c, state[1])
            return state, jnp.where(t < length, h, 0)

        state, y = jax.lax.scan(step, state, jnp.arange(len(x)), reverse=reverse)
        return y, state if kind == "lstm" else state[0]

    run = sequence if x.ndim == 2 else jax.vmap(sequence, (1, 0, 0, 1), (1, 0))
    return run(jnp.asarray(x), tuple(state), lengths, jnp.asarray(resets))


def score(results):
    return sum(jnp.sum(jnp.sin(leaf + index)) for index, leaf in enumerate(jax.tree.leaves(results)))


def with_gradients(function):
    def run(*given):
        return jax.grad(lambda given: (score(results := function(*given)), results), has_aux=True)(given)

    return run


def agree(transform, *given, kind="lstm", bound=FLOAT32):
    """`transform` makes a function of `given` from a layer. Returns the report."""
    with recurra.report() as found:
        actual = jax.jit(transform(functools.partial(rnn, kind)))(*given)
    expected = jax.jit(transform(functools.partial(reference, kind)))(*given)
    assert_close(jax.tree.leaves(actual), jax.tree.leaves(expected), bound)
    return found


def on_engine(found):
    assert left(found) == []
    return [(row[3], int(row[5])) for row in ran(found)]  # the pass and the batch


def test_our_declarations_agree_with_jaxlib_s_header():
    here = Path(__file__).parent
    folders = [f"-I{folder}" for folder in (jax.ffi.include_dir(), here.parents[1] / "python/bindings")]
    subprocess.run(["g++", "-std=c++20", "-fsyntax-only", *folders, here / "declarations.cpp"], check=True)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("keywords", [{}, ENDS, ENDS | {"reverse": True}], ids=["dense", "ends", "reverse"])
def test_results_and_gradients_are_those_of_a_scan(kind, keywords):
    found = agree(lambda layer: with_gradients(functools.partial(layer, **keywords)), *arguments(kind), kind=kind)
    assert on_engine(found) == [("train", BATCH)]


@pytest.mark.parametrize("absent", [["bias_ih"], ["bias_hh"], ["bias_ih", "bias_hh"]])
def test_the_biases_the_state_and_the_batch_axis_are_optional(absent):
    weights, x, _ = arguments("gru")
    weights = {name: value for name, value in weights.items() if name not in absent}
    assert on_engine(agree(with_gradients, weights, x[:, 0], kind="gru")) == [("train", 1)]


def test_every_eager_call_runs_on_the_engine_and_equals_a_jitted_one():
    layer, given = functools.partial(rnn, "lstm", lengths=list(LENGTHS)), arguments()
    with recurra.report() as found, jax.disable_jit():
        results = [layer(*given), layer(*given), with_gradients(layer)(*given)]
    assert [(row[3], row[6]) for row in ran(found)] == [("infer", "2"), ("train", "1")]
    assert_close(jax.tree.leaves(results[2]), jax.tree.leaves(jax.jit(with_gradients(layer))(*given)))
    assert_close(jax.tree.leaves(results[0]), jax.tree.leaves(results[2][1]))


@pytest.mark.parametrize(("dtype", "bound"), [(jnp.float16, 1e-3), (jnp.bfloat16, 8e-3)])
def test_sixteen_bit_types_are_kept(dtype, bound):
    given = arguments(dtype=dtype)
    actual = jax.jit(with_gradients(functools.partial(rnn, "lstm")))(*given)
    exact = jax.jit(with_gradients(functools.partial(reference, "lstm")))(*jax.tree.map(np.float32, given))
    assert_close(jax.tree.leaves(actual), [each.astype(dtype) for each in jax.tree.leaves(exact)], 2 * bound)


def test_float64_is_kept():
    jax.config.update("jax_enable_x64", True)
    try:
        agree(lambda layer: with_gradients(functools.partial(layer, **ENDS)), *arguments(dtype=np.float64), bound=1e-13)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_padding_may_hold_nan_and_traced_lengths_are_clamped():
    weights, x, state = arguments()
    padded = np.where((np.arange(STEPS)[:, None] < LENGTHS)[..., None], x, np.nan)
    run = jax.jit(lambda x, lengths: with_gradients(functools.partial(rnn, "lstm", lengths=lengths))(weights, x, state))
    assert_close(jax.tree.leaves(run(padded, np.array([99, 2, -3, 5]))), jax.tree.leaves(run(x, LENGTHS)), 0)


def test_an_empty_batch_has_zero_gradients():
    weights, x, _ = arguments()
    (gradients, _), (y, _) = with_gradients(functools.partial(rnn, "lstm"))(weights, x[:, :0])
    assert y.shape == (STEPS, 0, HIDDEN)
    assert not any(each.any() for each in gradients.values())


def by_sequence(layer):
    def one(weights, x, state, length, resets):
        return layer(weights, x, state, lengths=length, resets=resets)

    return lambda *given: jax.vmap(one, (None, 1, 0, 0, 1))(*given, LENGTHS, RESETS)


def test_vmap_makes_one_larger_batch():
    weights, x, state = arguments()
    assert on_engine(agree(lambda layer: with_gradients(by_sequence(layer)), weights, x, state)) == [("train", BATCH)]

    def twice(layer):
        return with_gradients(jax.vmap(jax.vmap(layer, (None, 3, None)), (None, 0, None)))

    found = agree(twice, weights, normal(2, STEPS, BATCH, INPUTS, 3), state)
    assert on_engine(found) == [("train", 2 * 3 * BATCH)]


def test_vmap_gives_ensembles_and_the_gradients_of_each_sample():
    weights, x, _ = arguments()
    ensemble = {name: np.stack([value, -value], -1) for name, value in weights.items()}
    found = agree(lambda layer: with_gradients(jax.vmap(layer, (-1, None))), ensemble, x)
    assert on_engine(found) == [("train", BATCH)]
    found = agree(lambda layer: jax.vmap(with_gradients(layer), (None, 1)), weights, x)
    assert on_engine(found) == [("train", BATCH)]


@pytest.mark.parametrize("way", ["gradients", "vmap", "jacrev", "jvp"])
def test_both_directions_in_one_call_are_each_alone(way):
    weights, x, state = arguments()
    given = [(weights, state), jax.tree.map(lambda each: -each[::-1], (weights, state))], x

    def ours(sides, x):
        found = run_both("lstm", *({"x": x, "h": h, "c": c, **weights, **ENDS} for weights, (h, c) in sides))
        return [(each["y"], (each["hn"], each["cn"])) for each in found]

    def theirs(sides, x):
        return [reference("lstm", side[0], x, side[1], reverse=index == 1, **ENDS) for index, side in enumerate(sides)]

    transform = {
        "gradients": with_gradients,
        "vmap": lambda layer: with_gradients(lambda sides, x: jax.vmap(layer, (None, 0))(sides, jnp.stack([x, -x]))),
        "jacrev": lambda layer: jax.jacrev(lambda *given: layer(*given)[1][1][1][0], 1),
        "jvp": lambda layer: lambda *given: jax.jvp(layer, given, given),
    }[way]
    assert_close(*(jax.tree.leaves(jax.jit(transform(layer))(*given)) for layer in (ours, theirs)))


def test_jacrev_runs_on_the_engine():
    found = agree(lambda layer: jax.jacrev(lambda *given: layer(*given)[1][1][0], 1), *arguments())
    assert on_engine(found) == [("train", BATCH)]


@pytest.mark.parametrize("wrap", [lambda body: body, jax.checkpoint], ids=["plain", "checkpoint"])
def test_a_scan_over_chunks_carries_the_state(wrap):
    def chunked(layer):
        def run(weights, chunks, state):
            return jax.lax.scan(wrap(lambda state, x: layer(weights, x, state)[::-1]), state, chunks)

        return with_gradients(run)

    weights, x, state = arguments()
    assert on_engine(agree(chunked, weights, x.reshape(2, 3, BATCH, INPUTS), state)) == [("train", BATCH)]


def gradient_norm(function):
    return lambda *given: score(jax.grad(lambda given: score(function(*given)))(given))


HIGHER = {
    "jvp": (lambda f: lambda *given: jax.jvp(f, given, given), "forward-mode"),
    "jacfwd": (lambda f: jax.jacfwd(f, 1), "forward-mode"),
    "grad of jvp": (lambda f: jax.grad(lambda *given: score(jax.jvp(f, given, given)[1])), "higher"),
    "grad of grad": (lambda f: jax.grad(gradient_norm(f), (0, 1, 2)), "higher"),
    "hessian": (lambda f: jax.hessian(lambda *given: score(f(*given)), 1), "higher"),
}


@pytest.mark.parametrize("name", HIGHER)
def test_other_derivatives_are_a_scan_and_the_report_says_so(name):
    transform, why = HIGHER[name]
    found = agree(lambda layer: transform(functools.partial(layer, **ENDS)), *arguments("gru"), kind="gru", bound=1e-5)
    assert any(why in reason for reason in left(found, "JAX"))


def mesh_of(axis_type):
    return jax.make_mesh((2, 2), ("rows", "columns"), axis_types=(axis_type,) * 2, devices=jax.devices("cpu"))


AXES = ("rows", "columns")
SPECS = P(), P(None, AXES), P(AXES), P(AXES), P(None, AXES)


def with_ends(layer):
    return lambda weights, x, state, lengths, resets: layer("lstm", weights, x, state, lengths=lengths, resets=resets)


def training(layer):
    return lambda *given: with_gradients(lambda *moved: layer(*moved, *given[3:]))(*given[:3])


@functools.cache
def unsharded():
    return jax.tree.leaves(jax.jit(training(with_ends(reference)))(*arguments(), LENGTHS, RESETS))


@pytest.mark.parametrize("way", ["auto", "explicit", "shard_map", "vmap"])
@cpu_only
def test_a_sharded_batch_is_never_gathered(way):
    mesh, layer = mesh_of(AxisType.Explicit if way == "explicit" else AxisType.Auto), with_ends(rnn)
    if way == "shard_map":
        layer = jax.shard_map(layer, mesh=mesh, in_specs=SPECS, out_specs=SPECS[1:3])
    if way == "vmap":
        layer = jax.vmap(layer, (None, 1, 0, 0, 1), (1, 0))
    given = [
        jax.device_put(value, NamedSharding(mesh, spec))
        for value, spec in zip((*arguments(), LENGTHS, RESETS), SPECS, strict=True)
    ]
    with (jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh)(mesh):
        compiled = jax.jit(training(layer)).lower(*given).compile()
        actual = compiled(*given)
    assert_close(jax.tree.leaves(actual), unsharded())
    text = compiled.as_text()
    assert set(re.findall(r"all-gather|all-to-all|collective-permute|all-reduce", text)) == {"all-reduce"}
    assert re.search(rf"f32\[{STEPS},1,{HIDDEN}\].*recurra_forward", text)


def test_a_batch_sharded_along_time_or_features_is_still_right():
    mesh, (weights, x, state) = mesh_of(AxisType.Auto), arguments()
    weights = jax.device_put(weights, NamedSharding(mesh, P("columns")))
    x = jax.device_put(x, NamedSharding(mesh, P("rows", "columns")))
    assert_close(jax.tree.leaves(training(with_ends(rnn))(weights, x, state, LENGTHS, RESETS)), unsharded())


CACHED = """
import sys, jax, numpy as np, recurra
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
weights = {"weight_ih": np.full((6, 3), 0.1, "f"), "weight_hh": np.full((6, 2), 0.2, "f")}
loss = lambda x: recurra.jax.rnn("gru", weights, x)[0].sum()
print(np.asarray(jax.jit(jax.grad(loss))(np.ones((5, 2, 3), "f"))).sum(), any(hits))
print([name for name in ("torch", "flax", "keras") if name in sys.modules])
"""


def test_another_process_runs_what_the_persistent_cache_holds(tmp_path):
    first, second = (python("-c", CACHED, tmp_path).stdout.split() for _ in range(2))
    assert float(first[0]) > 0
    assert (first[1:], second) == (["False", "[]"], [first[0], "True", "[]"])


def test_a_function_lowered_for_another_platform_is_a_scan_with_a_warning():
    traced = jax.jit(with_gradients(functools.partial(rnn, "lstm"))).trace(*arguments())
    with recurra.report() as found, pytest.warns(RuntimeWarning, match=ELSEWHERE):
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert ("@recurra_" in text, "stablehlo.while" in text, ran(found)) == (False, True, [])
    assert ELSEWHERE in left(found, "JAX")[0]


@pytest.mark.parametrize("kind", ["lstm", "relu"])
def test_where_the_default_device_is_another_it_is_a_scan_with_a_warning(monkeypatch, kind):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.warns(RuntimeWarning, match=ELSEWHERE):
        found = agree(lambda f: with_gradients(functools.partial(f, reverse=True, **ENDS)), *arguments(kind), kind=kind)
    assert ran(found) == []
    assert ELSEWHERE in left(found, "JAX")[0]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_arrays_on_the_cpu_run_there_though_the_default_device_is_a_gpu(monkeypatch, kind):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("recurra.jax._obstacles._gpu_obstacle", lambda: None)
    given = jax.device_put(arguments(kind), jax.devices("cpu")[0])
    found = agree(lambda layer: with_gradients(functools.partial(layer, **ENDS)), *given, kind=kind)
    assert [row[1] for row in ran(found)] == ["cpu"]


@gpu_only
@pytest.mark.parametrize("strategy", ["block", "grid", "stepwise"])
def test_a_gpu_follows_the_matmul_precision(strategy):
    with recurra.backend(strategy):
        assert ran(agree(with_gradients, *arguments()))[0][1:3] == ["gpu", "float32"]
        with jax.default_matmul_precision("default"):
            row = ran(agree(with_gradients, *arguments(), bound=2e-3))[0]
    assert (row[2], row[7]) == ("tf32", strategy)


def test_an_exported_function_needs_no_recurra_and_takes_any_batch():
    weights, x, _ = arguments()
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"t, b, {INPUTS}"), x.dtype)
    with recurra.report() as found:
        exported = jax.export.export(jax.jit(functools.partial(rnn, "lstm", weights)))(shape)
    assert "@recurra_" not in exported.mlir_module()
    assert left(found, "JAX") == ["an exported function must run without Recurra"]
    assert_close(jax.tree.leaves(exported.call(x)), jax.tree.leaves(rnn("lstm", weights, x)))


@cpu_only
def test_a_larger_batch_shares_its_work_among_threads(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2 * jax.device_count()))
    weights, x, _ = arguments()
    larger, layer = normal(40, 64, INPUTS), jax.jit(functools.partial(rnn, "lstm"))
    texts = [layer.lower(weights, each).as_text() for each in (x[:3], larger)]
    assert [re.findall(r'threads = "(\d+)"', text) for text in texts] == [["1"], ["2"]]
    agree(with_gradients, weights, larger)


@cpu_only
def test_a_forced_back_end_is_used_or_refused():
    with recurra.backend("baseline"):
        found = agree(with_gradients, *arguments())
    assert ran(found)[0][7] == "baseline"
    with recurra.backend("stepwise"), pytest.raises(ValueError, match="stepwise"):
        rnn("lstm", *arguments())


WEIGHTS, X, STATE = arguments()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kind": "LSTM"}, ValueError, "kind is 'LSTM'; it must be one of 'lstm'"),
        ({"kind": "gru"}, ValueError, r"weight_hh has shape \(76, 19\); 'gru' needs \(3 \* H, H\)"),
        ({"weights": list(WEIGHTS.values())}, TypeError, "weights must be a dict"),
        ({"weights": WEIGHTS | {"bias": X}}, ValueError, "weights has .*bias; it needs weight_ih"),
        ({"weights": WEIGHTS | {"weight_ih": WEIGHTS["weight_ih"].T}}, ValueError, r"weight_ih .* needs \(76, 3\)"),
        ({"weights": WEIGHTS | {"bias_hh": X[0, 0]}}, ValueError, r"bias_hh has shape \(3,\)"),
        ({"x": X[0, 0]}, ValueError, r"x has shape \(3,\)"),
        ({"x": X[:0]}, ValueError, "the sequence length is 0"),
        ({"x": X.tolist()}, TypeError, "x must be an array, not list"),
        ({"x": X.astype(np.complex64)}, TypeError, "dtype complex64"),
        ({"state": STATE[0]}, TypeError, r"a pair of arrays \(h, c\)"),
        ({"state": (STATE[0], STATE[1][:2])}, ValueError, r"c has shape \(2, 19\); this call needs \(4, 19\)"),
        ({"lengths": [1, 2]}, ValueError, r"lengths has shape \(2,\)"),
        ({"lengths": [1, 2, 7, 0]}, ValueError, r"lengths\[2\] is 7"),
        ({"lengths": [1.0] * 4}, TypeError, "must hold integers"),
        ({"resets": RESETS.T}, ValueError, r"resets has shape \(4, 6\)"),
        ({"resets": RESETS.astype(np.float32)}, TypeError, "it must be bool"),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    with pytest.raises(error, match=message):
        rnn(**{"kind": "lstm", "weights": WEIGHTS, "x": X, "state": STATE} | change)
