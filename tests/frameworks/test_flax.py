import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, cpu_only, left, python, ran
from flax import linen as nn
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import recurra

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # that of Flax 0.12.12 fails to load on JAX 0.12.2

BATCH, STEPS, INPUTS, HIDDEN = 4, 9, 3, 10
X = np.random.default_rng(0).standard_normal((BATCH, STEPS, INPUTS)).astype(np.float32)
LENGTHS = np.array([9, 2, 0, 5])
CELLS = {
    "LSTMCell": ("LSTMCell", {}),
    "OptimizedLSTMCell": ("OptimizedLSTMCell", {}),
    "GRUCell": ("GRUCell", {}),
    "tanh": ("SimpleCell", {}),
    "relu": ("SimpleCell", {"activation_fn": nn.relu}),
}


def linen_cell(name, **options):
    return getattr(nn, name)(HIDDEN, **options)


def nnx_cell(name, **options):
    cheap = nn.initializers.zeros  # the parameters are drawn again
    cell = getattr(nnx.nn.recurrent, name)
    return cell(INPUTS, HIDDEN, kernel_init=cheap, recurrent_kernel_init=cheap, rngs=nnx.Rngs(0), **options)


def drawn(tree):
    """Flax's biases start at zero, which would hide their order."""
    random = np.random.default_rng(1)
    return jax.tree.map(lambda each: (random.standard_normal(each.shape) / 3).astype(each.dtype), tree)


def as_function(model, x=X, **keywords):
    """And its arguments."""
    if isinstance(model, nn.Module):
        parameters = jax.eval_shape(lambda: model.init(jax.random.key(0), x, **keywords))
        return lambda parameters, x: model.apply(parameters, x, **keywords), drawn(parameters), x
    graph, parameters, rest = nnx.split(model, nnx.Param, ...)

    def apply(parameters, x):
        return nnx.merge(graph, parameters, jax.tree.map(lambda each: each, rest))(x, **keywords)

    return apply, drawn(parameters), x


def unchanged(function, *given, gradients=True):
    """Checks that install() changes no result or gradient of one jitted function, and returns the report."""

    def score(given):
        results = function(*given)
        return sum(jnp.sin(leaf + index).sum() for index, leaf in enumerate(jax.tree.leaves(results))), results

    run = jax.jit(jax.grad(score, has_aux=True) if gradients else lambda given: function(*given))
    expected = run(given)
    recurra.install()
    with recurra.report() as found:
        actual = run(given)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert_close(jax.tree.leaves(actual), jax.tree.leaves(expected))
    return found


def on_engine(found):
    assert left(found) == []
    return [row[0] for row in ran(found)]


both = pytest.mark.parametrize(("api", "cell"), [(nn, linen_cell), (nnx, nnx_cell)], ids=["linen", "nnx"])


@both
@pytest.mark.parametrize("name", CELLS)
def test_each_stock_cell_runs_on_the_engine_with_flax_s_padding(api, cell, name):
    model = api.RNN(cell(CELLS[name][0], **CELLS[name][1]), return_carry=True)
    assert len(on_engine(unchanged(*as_function(model, seq_lengths=LENGTHS)))) == 1


@both
def test_bidirectional_runs_on_the_engine(api, cell):
    layers = api.RNN(cell("OptimizedLSTMCell")), api.RNN(cell("GRUCell"))
    model = (nn if api is nn else nnx.nn.recurrent).Bidirectional(*layers, return_carry=True)
    assert sorted(on_engine(unchanged(*as_function(model, seq_lengths=LENGTHS)))) == ["GRU(3, 10)", "LSTM(3, 10)"]


@both
@pytest.mark.parametrize(
    ("names", "keywords", "joined"),
    [
        (["OptimizedLSTMCell"] * 2, {}, True),
        (["GRUCell"] * 2, {"initial_carry": tuple(drawn([np.zeros((BATCH, HIDDEN), np.float32)] * 2))}, True),
        (["GRUCell"] * 2, {"seq_lengths": LENGTHS}, False),
        (["GRUCell", "SimpleCell"], {}, False),
    ],
    ids=["zeros", "carries", "lengths", "unlike"],
)
def test_two_directions_that_are_alike_run_in_one_call(api, cell, names, keywords, joined, monkeypatch):
    monkeypatch.setattr("recurra._flax._scan.joins_directions", lambda: True)  # as on a GPU
    model = (nn if api is nn else nnx.nn.recurrent).Bidirectional(
        *(api.RNN(cell(name)) for name in names), return_carry=True
    )
    assert {"bidirectional=True" in title for title in on_engine(unchanged(*as_function(model, **keywords)))} == {
        joined
    }


def test_a_second_direction_keeps_its_random_carry(monkeypatch):
    monkeypatch.setattr("recurra._flax._scan.joins_directions", lambda: True)
    model = nn.Bidirectional(
        nn.RNN(nn.GRUCell(HIDDEN)), nn.RNN(nn.GRUCell(HIDDEN, carry_init=nn.initializers.normal(1)))
    )
    assert on_engine(unchanged(*as_function(model), gradients=False)) == ["GRU(3, 10)"]


@both
@pytest.mark.parametrize(
    ("x", "keywords"),
    [
        (X.swapaxes(0, 1), {"time_major": True, "reverse": True, "seq_lengths": LENGTHS}),
        (X.reshape(2, 2, STEPS, INPUTS), {"reverse": True, "keep_order": True}),
        (X.reshape(-1, INPUTS), {}),
        ((3 * X).astype(np.int32), {"initial_carry": tuple(drawn([np.zeros((BATCH, HIDDEN), np.float32)] * 2))}),
    ],
    ids=["time_major", "two batch axes", "no batch", "integers and a carry"],
)
def test_the_options_of_a_call_keep_their_meaning(api, cell, x, keywords):
    model = api.RNN(cell("OptimizedLSTMCell"), return_carry=True)
    assert on_engine(unchanged(*as_function(model, x, **keywords), gradients=False)) == ["LSTM(3, 10)"]


def test_linen_s_transforms_boxes_and_random_carries_are_kept():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            boxed = nn.with_partitioning(nn.initializers.lecun_normal(), (None, None))
            cell = nn.GRUCell(HIDDEN, kernel_init=boxed, carry_init=nn.initializers.normal(1.0))
            return nn.remat(nn.RNN)(cell)(x, init_key=jax.random.key(3))

    assert on_engine(unchanged(*as_function(Model()))) == ["GRU(3, 10)"]


def test_forward_mode_still_works():
    function, parameters, x = as_function(nn.RNN(nn.GRUCell(HIDDEN)))
    found = unchanged(lambda x: jax.jvp(lambda x: function(parameters, x), (x,), (x,)), x, gradients=False)
    assert left(found, "JAX") == ["forward-mode derivatives are a lax.scan"]


def test_init_gives_the_same_parameters():
    model = nn.RNN(nn.GRUCell(HIDDEN, recurrent_kernel_init=nn.initializers.normal()))
    found = unchanged(lambda x: model.init(jax.random.key(0), x), X, gradients=False)
    assert left(found, "Flax") == ["it has no parameters yet, as in init"]


class Doubled(nn.GRUCell):
    def __call__(self, carry, inputs):
        return super().__call__(carry, 2 * inputs)


def with_lora():
    cell = nnx_cell("GRUCell")
    cell.dense_i = nnx.LoRALinear(INPUTS, 3 * HIDDEN, lora_rank=2, rngs=nnx.Rngs(0))
    return nnx.RNN(cell)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: nn.RNN(nn.MGUCell(HIDDEN)), "no such cell"),
        (lambda: nn.RNN(Doubled(HIDDEN)), "no such cell"),
        (lambda: nn.RNN(nn.LSTMCell(HIDDEN, gate_fn=nn.hard_sigmoid)), "gate_fn"),
        (lambda: nn.RNN(nn.SimpleCell(HIDDEN, residual=True)), "residual=True"),
        (lambda: nn.RNN(nn.GRUCell(HIDDEN, dtype=jnp.bfloat16)), "products are bfloat16 and its carry is float32"),
        (lambda: nn.RNN(nn.GRUCell(HIDDEN), variable_axes={"intermediates": 0}), "variable_axes"),
        pytest.param(lambda: nn.RNN(nn.GRUCell(128)), "so few steps", marks=cpu_only),
        (lambda: nnx.RNN(nnx_cell("SimpleCell", activation_fn=nn.gelu)), "neither tanh nor relu"),
        (with_lora, "no plain nnx.Linear"),
    ],
)
def test_what_is_not_covered_stays_with_flax_and_the_report_says_why(make, why):
    found = unchanged(*as_function(make()), gradients=False)
    assert ran(found) == []
    assert why in left(found, "Flax")[0]


@cpu_only
def test_a_wide_layer_runs_on_the_engine_once_it_has_enough_steps():
    model, x = nn.RNN(nn.SimpleCell(96)), np.tile(X, (1, 2, 1))
    function, parameters, _ = as_function(model, x)
    assert on_engine(unchanged(function, jax.tree.map(lambda each: each / 4, parameters), x)) == ["RNN(3, 96)"]


def test_a_cell_of_no_features_stays_with_flax():
    zeros = nn.initializers.zeros
    model = nn.RNN(nn.GRUCell(0, kernel_init=zeros, recurrent_kernel_init=zeros))
    assert left(unchanged(*as_function(model), gradients=False)) == ["its carry has no features"]


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="on JAX 0.6, Flax's own scan refuses explicit axes")
@pytest.mark.parametrize(
    ("columns", "rows", "carry", "runs"),
    [(None, "d", P("d"), 1), (None, None, P("d"), 0), ("d", None, P(None, "d"), 0)],
    ids=["batch", "carry alone", "features"],
)
@cpu_only
def test_explicit_sharding_keeps_its_types(columns, rows, carry, runs):
    model, mesh = nn.RNN(nn.GRUCell(HIDDEN)), jax.make_mesh((2,), ("d",), axis_types=(AxisType.Explicit,))

    def put(array, spec):
        return jax.device_put(array, NamedSharding(mesh, spec))

    def twice(parameters, x, h):  # a scan refuses a carry whose sharding changes
        return jax.lax.scan(lambda h, _: model.apply(parameters, x, initial_carry=h, return_carry=True), h, length=2)

    parameters = jax.tree.map(lambda each: put(each, P(*[None] * (each.ndim - 1), columns)), as_function(model)[1])
    given = parameters, put(X, P(rows)), put(np.ones((BATCH, HIDDEN), np.float32), carry)
    with jax.set_mesh(mesh):
        assert len(ran(unchanged(twice, *given, gradients=False))) == runs


@cpu_only
def test_a_shard_map_over_some_of_the_axes_still_works():
    function, *given = as_function(nn.RNN(nn.GRUCell(HIDDEN)))
    mesh = jax.make_mesh((2, 2), ("d", "m"), axis_types=(AxisType.Auto,) * 2)
    specs = {"in_specs": (P(), P("d")), "out_specs": P("d")}
    mapped = jax.shard_map(function, mesh=mesh, axis_names={"d"}, check_vma=False, **specs)
    assert "only some of the mesh's axes" in left(unchanged(mapped, *given), "JAX")[0]


def test_an_interceptor_still_sees_the_cell():
    function, *given = as_function(nn.RNN(nn.GRUCell(HIDDEN)))

    def halve_products(method, arguments, keywords, context):
        result = method(*arguments, **keywords)
        return result / 2 if isinstance(context.module, nn.Dense) else result

    with nn.intercept_methods(halve_products):
        assert "intercept_methods" in left(unchanged(function, *given, gradients=False))[0]


def test_on_another_platform_flax_keeps_its_scan(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    found = unchanged(*as_function(nn.RNN(nn.GRUCell(HIDDEN))), gradients=False)
    assert (ran(found), len(left(found, "Flax"))) == ([], 1)
    assert "only on a CPU" in left(found)[0]


def test_a_mistake_gets_flax_s_own_error():
    function, parameters, x = as_function(nn.RNN(nn.GRUCell(HIDDEN)))
    recurra.install()
    with pytest.raises(Exception, match=r"expected to generate shape|Initializer expected"):
        function(parameters, x[..., :2])


def test_uninstall_reaches_a_function_that_is_already_jitted():
    function, *given = as_function(nnx.RNN(nnx_cell("GRUCell")))
    run = jax.jit(function)
    recurra.install()
    assert "@recurra_forward" in run.lower(*given).as_text()
    recurra.uninstall()
    assert "@recurra_forward" not in run.lower(*given).as_text()


PROGRAM = f"""
import sys, jax, numpy as np
from flax import linen as nn, nnx
x, zeros = np.ones({X.shape}, "f"), nn.initializers.zeros
model = nn.RNN(nn.SimpleCell(5, kernel_init=zeros, recurrent_kernel_init=zeros))
jax.jit(model.apply)(jax.jit(model.init)(jax.random.key(0), x), x)
nnx.RNN(nnx.GRUCell(3, 6, kernel_init=zeros, recurrent_kernel_init=zeros, rngs=nnx.Rngs(0)))(x)
print("torch" in sys.modules, "keras" in sys.modules)
"""


def test_recurra_run_reaches_linen_and_nnx_and_imports_no_other_framework(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    run = python("-m", "recurra", "run", "--report", tmp_path / "program.py")
    report = run.stderr.partition("the report of process")[2].partition("\n")[2]
    assert (run.stdout, [row[0] for row in ran(report)]) == ("False False\n", ["RNN(3, 5)", "GRU(3, 6)"])
