import importlib
import os

import numpy as np
import pytest
from serving import assert_close, flat, random, silero_file

import recurra

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
helper, from_array = onnx.helper, onnx.numpy_helper.from_array

ROLES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
# ONNX Runtime's gates are approximations, whose error adds to ours.
PEER_BOUND = 1e-5


def node_of(kind, tensors, **attributes):
    inputs = [role * (role in tensors) for role in ROLES[: 8 if kind == "LSTM" else 6]]
    return helper.make_node(kind, inputs, ["Y", "Y_h", "Y_c"][: 3 if kind == "LSTM" else 2], **attributes)


def graph_of(nodes, constants, feeds=None):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in (feeds or {}).items()
    ]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in nodes[-1].output if name]
    return helper.make_graph(nodes, "graph", inputs, outputs, [from_array(v, name) for name, v in constants.items()])


def model_of(graph, **options):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, **options)


@pytest.fixture
def write(tmp_path):
    def write(graph, **options):
        onnx.save(model_of(graph), tmp_path / "x.onnx", **options)
        return tmp_path / "x.onnx"

    return write


def random_weights(kind, directions=1, inputs=5, hidden=19):
    rows = GATES[kind] * hidden
    shapes = {"W": (rows, inputs), "R": (rows, hidden), "B": (2 * rows,)}
    return {role: random(directions, *shape) / hidden**0.5 for role, shape in shapes.items()}


def random_feeds(kind, directions, inputs, hidden, steps=9):
    states = ("initial_h", "initial_c")[: 2 if kind == "LSTM" else 1]
    feeds = {"X": random(steps, 3, inputs), "sequence_lens": np.array([4, steps, 1], np.int32)}
    return feeds | {role: np.tanh(random(directions, 3, hidden)) for role in states}


def as_node(model, feeds, layout=0):
    """Y, Y_h and Y_c, as a node with this layout would give them."""
    state = [feeds[role].swapaxes(0, layout) for role in ("initial_h", "initial_c") if role in feeds]
    state = state[0] if len(state) == 1 else state or None
    y, state = model(feeds["X"], state, lengths=feeds.get("sequence_lens"), batch_first=bool(layout))
    y = y.reshape(*y.shape[:2], len(flat(state)[0]), -1)
    return [y if layout else y.swapaxes(1, 2), *(part.swapaxes(0, layout) for part in flat(state))]


def peer(graph, feeds):
    return onnxruntime.InferenceSession(model_of(graph).SerializeToString()).run(None, feeds)


@pytest.fixture(scope="module")
def node_tests():
    """Importing an operator's module records its cases; collecting every operator's would take a minute."""
    cases = importlib.import_module("onnx.backend.test.case.node")
    for name in "lstm", "gru", "rnn":
        importlib.import_module(f"{cases.__name__}.{name}")
    return [case for case in cases._NodeTestCases if case.model.graph.node[0].op_type in GATES]


def test_all_of_onnxs_own_node_tests_pass(node_tests, write):
    assert len(node_tests) >= 12
    for case in node_tests:
        (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
        names = dict(zip((value.name for value in case.model.graph.input), inputs, strict=True))
        feeds = {role: names[name] for role, name in zip(ROLES, node.input, strict=False) if name}
        weights = {name: names[name] for role, name in zip(ROLES, node.input, strict=False) if name and role in "WRBP"}
        layout = sum(each.i for each in node.attribute if each.name == "layout")
        results = as_node(recurra.Model.from_onnx(write(graph_of([node], weights))), feeds, layout)
        wanted = [result for result, name in zip(results, node.output, strict=False) if name]
        for ours, theirs in zip(wanted, outputs, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=case.atol, err_msg=case.name)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("clip", [{}, {"clip": 0.5}], ids=["free", "clipped"])
@pytest.mark.parametrize(
    ("kind", "attributes", "change"),
    [
        ("LSTM", {}, ""),
        ("LSTM", {}, "peepholes"),
        ("LSTM", {"input_forget": 1}, "peepholes"),
        ("GRU", {"linear_before_reset": 1}, ""),
        ("GRU", {}, ""),
        ("GRU", {}, "no bias"),
        ("RNN", {}, "no bias"),
        ("RNN", {"activations": ["Relu", "Relu"]}, ""),
    ],
)
def test_a_node_agrees_with_onnx_runtime_in_both_layouts_and_after_saving(
    kind, attributes, change, clip, direction, write, tmp_path
):
    directions = 2 if direction == "bidirectional" else 1
    weights, feeds = random_weights(kind, directions), random_feeds(kind, directions, 5, 19)
    if change == "peepholes":
        weights["P"] = random(directions, 3 * 19)
    if change == "no bias":
        del weights["B"]

    def graph(layout):
        node = node_of(kind, weights | feeds, hidden_size=19, direction=direction, layout=layout, **attributes, **clip)
        return graph_of([node], weights, feeds)

    y, *states = peer(graph(0), feeds)  # it refuses the other layout
    model = recurra.Model.from_onnx(write(graph(0)))
    assert_close(as_node(model, feeds), [y, *states], PEER_BOUND)

    swapped = {role: value.swapaxes(0, 1) if value.ndim == 3 else value for role, value in feeds.items()}
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_close(as_node(recurra.Model.from_onnx(write(graph(1))), swapped, layout=1), expected, PEER_BOUND)

    model.save(tmp_path / "x.safetensors")
    assert_close(as_node(recurra.Model.load(tmp_path / "x.safetensors"), feeds), as_node(model, feeds), bound=0)
    if direction == "forward":
        assert np.array_equal([*map(model.stream(3).step, feeds["X"])], model(feeds["X"])[0])


def test_weights_are_found_in_outer_graphs_constants_functions_and_other_files(write, tmp_path):
    weights = {role: value.astype(np.float16) for role, value in random_weights("GRU").items()}
    node, x = node_of("GRU", {"X", *weights}, name="inner"), random(4, 2, 5)
    expected = recurra.Model.from_onnx(write(graph_of([node], weights)))(x)

    pieces = [
        helper.make_node("Constant", [], ["R"], value=from_array(weights["R"])),
        helper.make_node("Transpose", ["turned"], ["W"], perm=[0, 2, 1]),
    ]
    branches = {"then_branch": graph_of([*pieces, node], {}), "else_branch": graph_of(pieces, {})}
    outer = graph_of([helper.make_node("If", ["flag"], ["out"], **branches)], {"turned": weights["W"].swapaxes(1, 2)})
    outer.initializer.append(from_array(weights["B"], "B"))
    path = write(outer, save_as_external_data=True, location="x.data", size_threshold=0, convert_attribute=True)
    assert_close(recurra.Model.from_onnx(path, node="inner")(x), expected, bound=0)
    (tmp_path / "x.data").unlink()
    with pytest.raises(ValueError, match=r"'turned' is missing or truncated.*x\.data"):
        recurra.Model.from_onnx(path)

    function = helper.make_function("local", "Layer", ["X", *weights], ["Y"], [node], [helper.make_opsetid("", 17)])
    call = helper.make_node("Layer", ["X", *weights], ["out"], domain="local")
    onnx.save(model_of(graph_of([call], weights, {"X": x}), functions=[function]), path)
    assert_close(recurra.Model.from_onnx(path)(x), expected, bound=0)


def test_a_node_is_chosen_by_name_or_number_and_the_candidates_are_listed(write):
    weights = random_weights("RNN")
    kinds = ("a", "Tanh"), ("b", "Relu"), ("b", "Tanh")
    path = write(graph_of([node_of("RNN", weights, name=name, activations=[f]) for name, f in kinds], weights))
    assert ["relu" in repr(recurra.Model.from_onnx(path, node=each)) for each in ("a", 0, 1)] == [False, False, True]
    for wanted, cause in (None, "3 recurrent nodes"), ("b", "2 of its"), ("c", "none of its"), (3, "none of its"):
        with pytest.raises(ValueError, match=f"{cause}.*\n  0: RNN 'a'\n  1: RNN 'b'\n  2: RNN 'b'"):
            recurra.Model.from_onnx(path, node=wanted)


@pytest.mark.parametrize(
    ("attributes", "change", "cause"),
    [
        ({"activations": ["HardSigmoid", "Tanh"]}, {}, "activations are HardSigmoid, Tanh; Recurra has Sigmoid, Tanh"),
        ({"direction": "sideways"}, {}, "'sideways'"),
        ({"direction": "bidirectional"}, {}, r"W has shape \(1, 57, 5\)"),
        ({"hidden_size": 20}, {}, "hidden_size is 20"),
        ({"clip": -1.0}, {}, "clip is -1"),
        ({}, {"W": None}, "W is not a constant: it depends on the graph's input 'W'"),
        ({}, {"R": np.ones((1, 57, 19))}, "R holds float64"),
        ({}, {"B": np.ones((1, 7), np.float32)}, "does not divide into 3 gates"),
    ],
)
def test_a_node_that_cannot_be_served_is_named(write, attributes, change, cause):
    weights = random_weights("GRU") | change
    constants = {role: value for role, value in weights.items() if value is not None}
    with pytest.raises(ValueError, match=rf"x\.onnx.*{cause}"):
        recurra.Model.from_onnx(write(graph_of([node_of("GRU", weights, **attributes)], constants)))


def test_a_learned_initial_state_is_not_dropped_in_silence(write):
    weights = random_weights("GRU") | {"initial_h": random(1, 1, 19)}
    with pytest.warns(UserWarning, match="initial_h is the constant") as warned:
        recurra.Model.from_onnx(write(graph_of([node_of("GRU", weights)], weights)))
    assert warned[0].filename == __file__


def test_a_truncated_file_and_one_with_no_such_node_are_named(write):
    with pytest.raises(ValueError, match="no LSTM, GRU or RNN node"):
        recurra.Model.from_onnx(write(graph_of([helper.make_node("Relu", ["X"], ["Y"])], {})))
    weights = random_weights("GRU")
    path = write(graph_of([node_of("GRU", weights)], weights))
    data = path.read_bytes()
    for size in 0, 2, 100, len(data) // 2:
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match="truncated"):
            recurra.Model.from_onnx(path)


def test_sileros_onnx_node_equals_the_cell_in_its_safetensors():
    x = random(50, 1, 128)
    cell = recurra.Model.load(silero_file("silero_vad_16k.safetensors"))
    assert_close(recurra.Model.from_onnx(silero_file("silero_vad_16k_sequence.onnx"))(x), cell(x), bound=0)


def kokoro_file(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        offline = not os.environ.get("RECURRA_TEST_DOWNLOADS")
        return hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}", local_files_only=offline)
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("Kokoro is not downloaded; RECURRA_TEST_DOWNLOADS=1 fetches its 400 MB")


def test_kokoros_six_trained_nodes_agree_with_onnx_runtime():
    path = kokoro_file("model.onnx")
    graph = onnx.load(path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "LSTM"]
    assert len(nodes) == 6
    for node in nodes:
        weights = {
            role: onnx.numpy_helper.to_array(tensors[name]) for role, name in zip("WRB", node.input[1:], strict=False)
        }
        model = recurra.Model.from_onnx(path, node=node.name)
        feeds = random_feeds("LSTM", 2, model.input_size, 256, steps=40)
        alone = node_of("LSTM", weights | feeds)
        alone.attribute.extend(node.attribute)
        assert_close(as_node(model, feeds), peer(graph_of([alone], weights, feeds), feeds), PEER_BOUND)


def test_kokoros_quantized_file_is_refused_by_name():
    with pytest.raises(ValueError, match="DynamicQuantizeLSTM is quantized"):
        recurra.Model.from_onnx(kokoro_file("model_quantized.onnx"))
