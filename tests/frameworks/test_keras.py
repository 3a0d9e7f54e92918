"""For the back end that KERAS_BACKEND names."""

import re

import keras
import numpy as np
import pytest
from compare import FLOAT32, assert_close, cpu_only, gpu_only, left, python, ran
from keras import layers, ops, tree

import recurra
from recurra import _install
from recurra._keras import _loop

# Keras raises both without Recurra too.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking", "ignore:__array__ implementation")

ON_JAX = keras.backend.backend() == "jax"
BATCH, STEPS, INPUTS, HIDDEN = 5, 7, 3, 10
X = np.random.default_rng(0).standard_normal((BATCH, STEPS, INPUTS)).astype(np.float32)
# Full, padded at the end, padded at the start, with holes, and empty.
MASK = np.array([[*map(int, row)] for row in ("1111111", "1110000", "0001111", "0101100", "0000000")], bool)
CHEAP = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}  # the weights are drawn again


@pytest.fixture(autouse=True)
def _without_cudnn(monkeypatch):
    """Even with TF32 off, its error is beyond the bound."""
    if not ON_JAX:
        monkeypatch.setattr("torch.backends.cudnn.enabled", False)


def built(layer, shape=X.shape):
    """With no weight left at zero, which would hide the order of the biases."""
    layer.build(shape)
    random = np.random.default_rng(1)
    for weight in layer.trainable_variables:
        weight.assign((random.standard_normal(weight.shape) / 3).astype(np.float32))
    return layer


def states(count):
    return list(np.random.default_rng(2).standard_normal((count, BATCH, HIDDEN)).astype(np.float32))


def results_and_gradients(layer, state, keywords):
    """By the weights, the input and the state. The layer is not changed, so a second call draws the same masks."""

    def score(weights, x, state):
        others = [each.value for each in layer.non_trainable_variables]
        results, _ = layer.stateless_call(weights, others, x, initial_state=state or None, **keywords)
        results = tree.flatten(results)
        return sum(ops.sum(ops.sin(ops.cast(each, "float32") + i)) for i, each in enumerate(results)), results

    given = tree.map_structure(ops.convert_to_tensor, [[each.numpy() for each in layer.trainable_variables], X, state])
    if ON_JAX:
        import jax

        gradients, results = jax.jit(jax.grad(score, (0, 1, 2), has_aux=True))(*given)
    else:
        import torch

        leaves = [each.requires_grad_() for each in tree.flatten(given)]
        total, results = score(*given)
        gradients = torch.autograd.grad(total, leaves)
    found = tree.flatten([results, gradients])
    return [ops.convert_to_numpy(ops.cast(each, "float32")) for each in found], [each.dtype for each in found]


def unchanged(layer, state=(), bound=FLOAT32, **keywords):
    """Checks that install() changes no result or gradient, and returns the report."""
    keywords = {name: ops.convert_to_tensor(each) if name == "mask" else each for name, each in keywords.items()}
    expected, types = results_and_gradients(built(layer), list(state), keywords)
    recurra.install()
    with recurra.report() as found:
        actual, actual_types = results_and_gradients(layer, list(state), keywords)
    assert_close(actual, expected, bound)
    assert actual_types == types
    return found


def on_engine(found):
    assert left(found) == []
    return [row[0].partition("(")[0] for row in ran(found)]


LAYERS = {
    "lstm": (lambda **options: layers.LSTM(HIDDEN, **CHEAP, **options), 2, "LSTM"),
    "gru": (lambda **options: layers.GRU(HIDDEN, **CHEAP, **options), 1, "GRU"),
    "tanh": (lambda **options: layers.SimpleRNN(HIDDEN, **CHEAP, **options), 1, "RNN"),
    "relu": (lambda **options: layers.SimpleRNN(HIDDEN, activation="relu", **CHEAP, **options), 1, "RNN"),
    "cell": (lambda **options: layers.RNN(layers.LSTMCell(HIDDEN, **CHEAP), **options), 2, "LSTM"),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("mask", [{}, {"mask": MASK}], ids=["dense", "masked"])
def test_each_layer_runs_on_the_engine_with_keras_s_results(name, mask):
    make, count, title = LAYERS[name]
    assert on_engine(unchanged(make(return_sequences=True, return_state=True), states(count), **mask)) == [title]


@pytest.mark.parametrize(
    ("name", "options", "keywords"),
    [
        ("lstm", {"go_backwards": True, "return_sequences": True, "use_bias": False}, {}),
        ("gru", {"go_backwards": True, "return_sequences": True, "use_bias": False}, {"mask": MASK}),
        ("gru", {"unroll": True}, {}),
        ("lstm", {}, {"mask": MASK}),
        ("lstm", {"zero_output_for_mask": True}, {"mask": MASK}),
        ("lstm", {"dropout": 0.4, "seed": 1}, {"training": True}),
        ("tanh", {"dropout": 0.4, "seed": 1}, {"training": True, "mask": MASK}),
        ("gru", {"dropout": 0.4, "recurrent_dropout": 0.4}, {"training": False}),
    ],
    ids=str,
)
def test_a_layer_s_options_keep_their_meaning(name, options, keywords):
    make, count, title = LAYERS[name]
    assert on_engine(unchanged(make(**options), states(count), **keywords)) == [title]


@pytest.mark.parametrize(("name", "mask"), [("lstm", {}), ("gru", {}), ("lstm", {"mask": MASK})], ids=str)
def test_bidirectional_runs_on_the_engine(name, mask):
    make, _, title = LAYERS[name]
    layer = layers.Bidirectional(make(return_sequences=True, return_state=True))
    assert on_engine(unchanged(layer, **mask)) == [title]


@pytest.mark.parametrize(
    ("name", "options", "keywords", "second", "joined"),
    [
        ("lstm", {"return_sequences": True}, {"mask": MASK, "state": states(4)}, None, True),
        ("gru", {"use_bias": False}, {"mask": MASK}, None, True),
        ("relu", {"return_sequences": True, "dropout": 0.5}, {}, None, True),
        ("gru", {"dropout": 0.5, "seed": 1}, {"training": True}, None, False),
        ("gru", {"go_backwards": True, "use_cudnn": False}, {}, "gru", False),  # its cuDNN path ignores the first
        ("tanh", {}, {}, "relu", False),
    ],
    ids=lambda each: str([*each]) if isinstance(each, dict) else None,
)
def test_two_directions_that_are_alike_run_in_one_call(name, options, keywords, second, joined, monkeypatch):
    recurra.install()
    monkeypatch.setattr("recurra._keras._hook._BACKEND.joins_directions", lambda: True)  # as on a GPU
    recurra.uninstall()
    second = second and LAYERS[second][0](go_backwards="go_backwards" not in options, return_state=True)
    layer = layers.Bidirectional(LAYERS[name][0](return_state=True, **options), backward_layer=second)
    assert {"bidirectional=True" in row[0] for row in ran(unchanged(layer, **keywords))} == {joined}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lstm", {"recurrent_dropout": 0.3, "dropout": 0.2}),
        ("gru", {"recurrent_dropout": 0.3, "dropout": 0.2, "go_backwards": True}),
        ("gru", {"reset_after": False, "recurrent_activation": "hard_sigmoid"}),
        ("gru", {"reset_after": False, "recurrent_dropout": 0.3, "use_bias": False}),
        ("relu", {"recurrent_dropout": 0.3, "dropout": 0.2}),
        ("lstm", {"activation": "relu"}),
        ("lstm", {"recurrent_dropout": 0.3, "dtype": "mixed_bfloat16"}),
    ],
)
def test_a_variant_runs_as_a_cell_program(name, options):
    make, count, title = LAYERS[name]
    layer, narrow = make(return_sequences=True, return_state=True, seed=1, **options), "dtype" in options
    keywords = {"mask": MASK} if "dropout" in options else {}
    found = unchanged(layer, () if narrow else states(count), 4e-2 if narrow else FLOAT32, training=True, **keywords)
    assert on_engine(found) == [title if ON_JAX else "scan"]


@pytest.mark.parametrize(
    "name", [each.__name__ for each in _loop._ACTIVATIONS if each.__name__ not in ("tanh", "relu")]
)
def test_an_activation_is_keras_s(name):
    layer = layers.SimpleRNN(HIDDEN, activation=name, return_sequences=True, **CHEAP)
    # The exponential of an exponential magnifies any rounding, so that one takes a single step.
    keywords = {"state": [states(1)[0] / 4], "mask": MASK & (MASK.cumsum(1) <= 1)} if name == "exponential" else {}
    assert len(on_engine(unchanged(layer, **keywords))) == 1


@pytest.mark.skipif(not ON_JAX, reason="JAX's transformations")
def test_a_variant_has_per_sample_gradients_and_forward_mode():
    import jax

    layer = built(layers.GRU(HIDDEN, reset_after=False, **CHEAP))
    weights = [each.value for each in layer.trainable_variables]

    def derivatives():
        def score(weights, x):
            return layer.stateless_call(weights, [each.value for each in layer.non_trainable_variables], x)[0].sum()

        both = np.stack([X, -X])
        slopes = [jax.vmap(jax.grad(score, index), (None, 0))(weights, both) for index in (0, 1)]
        return jax.tree.leaves([slopes, jax.jvp(lambda x: score(weights, x), [X], [X])])

    expected = jax.jit(lambda: derivatives())()
    recurra.install()
    with recurra.report() as found:
        assert_close(jax.jit(lambda: derivatives())(), expected)
    assert {row[7] for row in ran(found)} == {"program"}


def test_mixed_precision_keeps_its_types():
    # Both sides round to bfloat16, and Keras does so after every operation.
    found = unchanged(LAYERS["lstm"][0](dtype="mixed_bfloat16", return_sequences=True), bound=2 * 8e-3, mask=MASK)
    assert ran(found)[0][2] == "bfloat16"


class Doubled(layers.SimpleRNNCell):
    def call(self, sequence, states, training=False):
        return super().call(2 * sequence, states, training)


def with_replaced_call():
    layer = LAYERS["tanh"][0]()
    stock = layer.cell.call
    layer.cell.call = lambda sequence, states, training=False: stock(2 * sequence, states, training)
    return layer


@pytest.mark.parametrize(
    ("make", "keywords", "why"),
    [
        (lambda: layers.LSTM(HIDDEN, recurrent_dropout=1, **CHEAP), {"training": True}, "dropout of 1"),
        (lambda: layers.LSTM(HIDDEN, activation="softmax", **CHEAP), {}, "not have its activation"),
        (lambda: layers.SimpleRNN(HIDDEN, activation=lambda x: x / 2, **CHEAP), {}, "not have its activation"),
        (lambda: layers.GRU(HIDDEN, unroll=True, **CHEAP), {"mask": MASK}, "unroll=True"),
        pytest.param(lambda: layers.SimpleRNN(96, **CHEAP), {}, "so few steps", marks=cpu_only),
        (lambda: layers.RNN(Doubled(HIDDEN, **CHEAP)), {}, "no Doubled"),
        (with_replaced_call, {}, "a replaced call"),
        (lambda: layers.RNN(layers.GRUCell(HIDDEN, **CHEAP), dtype="mixed_bfloat16"), {}, "its cell in float32"),
    ],
)
def test_what_is_not_covered_stays_with_keras_and_the_report_says_why(make, keywords, why):
    found = unchanged(make(), **keywords)
    assert (ran(found), len(left(found))) == ([], 1)
    assert why in left(found, "Keras")[0]


def test_a_list_of_absent_masks_is_no_mask():
    layer = built(LAYERS["lstm"][0]())
    expected = ops.convert_to_numpy(layer(X, mask=[None]))
    recurra.install()
    with recurra.report() as found:
        assert_close([ops.convert_to_numpy(layer(X, mask=[None]))], [expected])
    assert on_engine(found) == ["LSTM"]


on_torch = pytest.mark.skipif(ON_JAX, reason="only for Keras on PyTorch")


@on_torch
def test_a_cell_s_activity_regularizer_still_adds_its_losses():
    layer = built(layers.RNN(layers.GRUCell(HIDDEN, activity_regularizer="l2", **CHEAP)))
    recurra.install()
    layer(X)
    assert len(layer.losses) >= STEPS


@on_torch
@gpu_only
@pytest.mark.parametrize(
    ("name", "options", "mask", "precision"),
    [
        ("lstm", {}, None, "tf32"),
        ("lstm", {}, MASK, "float32"),
        ("gru", {"use_cudnn": False}, None, "float32"),
        ("tanh", {}, None, "float32"),
    ],
)
def test_only_what_keras_gives_to_cudnn_follows_its_tf32_switch(name, options, mask, precision, monkeypatch):
    monkeypatch.setattr("torch.backends.cudnn.enabled", True)
    layer = built(LAYERS[name][0](**options))
    recurra.install()
    with recurra.report() as found:
        layer(X, mask=None if mask is None else ops.convert_to_tensor(mask))
    assert [row[2] for row in ran(found)] == [precision]


@on_torch
def test_a_hook_on_a_cell_still_runs():
    layer = LAYERS["tanh"][0]()
    layer.cell.register_forward_hook(lambda cell, given, results: (2 * results[0], results[1]))
    assert "a hook" in left(unchanged(layer))[0]


@on_torch
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_float64_layer_still_runs(name):
    unchanged(LAYERS[name][0](dtype="float64"), mask=MASK)


@on_torch
def test_changing_the_output_in_place_leaves_the_state():
    recurra.install()
    output, state = built(LAYERS["tanh"][0](return_state=True))(X)
    output.detach().zero_()
    assert state.any()


def test_on_another_device_keras_keeps_its_loops(monkeypatch):
    if ON_JAX:
        monkeypatch.setattr("jax.default_backend", lambda: "tpu")
    else:
        monkeypatch.setattr("recurra._keras._torch._device", lambda: "mps")
        monkeypatch.setattr("keras.src.backend.torch.rnn._is_cuda_cudnn_available", lambda: False)
    found = unchanged(layers.Bidirectional(LAYERS["gru"][0]()))
    assert ran(found) == []
    assert {"only on a CPU" in why for why in left(found, "Keras")} == {True}


def test_a_stateful_model_with_an_embedding_s_mask_trains_as_before(tmp_path):
    tokens = np.random.default_rng(3).integers(1, 9, (3 * BATCH, STEPS)) * np.tile(MASK, (3, 1))
    inputs = keras.Input(batch_shape=(BATCH, STEPS), dtype="int32")
    embedded = layers.Embedding(9, INPUTS, mask_zero=True, embeddings_initializer="zeros")(inputs)
    model = built(keras.Model(inputs, LAYERS["lstm"][0](stateful=True)(embedded)), inputs.shape)
    model.save(tmp_path / "model.keras")

    def trained():
        model = keras.saving.load_model(tmp_path / "model.keras")
        model.compile(keras.optimizers.SGD(0.5), "mse")
        model.fit(tokens, np.ones((len(tokens), HIDDEN), np.float32), BATCH, shuffle=False, verbose=0)
        return [*model.get_weights(), *(each.numpy() for each in model.layers[-1].states)]

    expected = trained()
    recurra.install()
    with recurra.report() as found:
        assert_close(trained(), expected)
    assert set(on_engine(found)) == {"LSTM"}


def test_an_exported_model_needs_no_recurra():
    layer = built(LAYERS["gru"][0]())
    recurra.install()
    with recurra.report() as found:
        if ON_JAX:
            import jax.export

            exported = jax.export.export(jax.jit(layer))(X)
            text, y = exported.mlir_module(), exported.call(X)
        else:
            import torch

            exported = torch.export.export(layer, (torch.from_numpy(X),), strict=False)
            text, y = str(exported.graph), exported.module()(torch.from_numpy(X))
    assert not re.search(r"@recurra_|ops\.recurra", text)
    assert ["must run without Recurra" in why for why in left(found)] == [True]
    assert_close([ops.convert_to_numpy(y)], [ops.convert_to_numpy(layer(X))])


def test_a_mistake_gets_keras_s_own_error():
    def message():
        with pytest.raises((TypeError, ValueError, RuntimeError)) as caught:
            built(layers.GRU(HIDDEN, name="gru", **CHEAP))(X, initial_state=states(1)[0][:, :4])
        return str(caught.value)

    expected = message()
    recurra.install()
    assert message() == expected


def test_an_unknown_version_is_left_alone_with_one_warning(monkeypatch):
    stock = layers.LSTM.inner_loop
    monkeypatch.setattr(keras, "__version__", "4.0.0")
    _install._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match=r"keras keeps its own recurrent layers: .* this is 4\.0\.0") as caught:
        recurra.install(), recurra.install()
    assert (len(caught), layers.LSTM.inner_loop) == (1, stock)


PROGRAM = f"""
import sys, keras, numpy as np
model = keras.Sequential([keras.layers.LSTM(4, return_sequences=True, **{CHEAP})])
model.add(keras.layers.GRU(2, activation='softmax', **{CHEAP}))
model.predict(np.ones({X.shape}, "f"), verbose=0)
print([name for name in ("recurra.nn", "recurra.jax") if name in sys.modules])
"""


def test_recurra_run_reaches_keras_and_loads_one_adapter(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    run = python("-m", "recurra", "run", "--report", tmp_path / "program.py")
    report = run.stderr.partition("the report of process")[2].partition("\n")[2]
    assert run.stdout == ("['recurra.jax']\n" if ON_JAX else "['recurra.nn']\n")
    assert ([row[0] for row in ran(report)], left(report)) == (["LSTM(3, 4)"], ["Recurra does not have its activation"])
