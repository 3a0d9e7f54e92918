import copy
import importlib
import os

import numpy as np
import pytest
import torch
from serving import assert_close, flat, random, silero_file

import recurra

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
helper, from_array = onnx.helper, onnx.numpy_helper.from_array

ROLES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
# ONNX Runtime's gates are approximations, whose error adds to ours.
PEER_BOUND = 1e-5
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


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
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1), helper.make_opsetid("com.microsoft", 1)]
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


ACTIVATIONS = {
    **dict.fromkeys(["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"], ()),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], (0.3,)),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], (0.4, 0.3)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 1.5}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("RNN", {}),
    ],
)
def test_each_activation_agrees_with_onnx_runtime_in_each_place(kind, attributes, name, write, tmp_path):
    usual = {"LSTM": ["HardSigmoid", "Tanh", "Tanh"], "GRU": ["HardSigmoid", "Tanh"], "RNN": ["Tanh"]}[kind]
    weights, feeds = random_weights(kind, 2, hidden=150), random_feeds(kind, 2, 5, 150, steps=4)
    for place in range(len(usual)):
        names = [*usual[:place], name, *usual[place + 1 :], *usual]  # the directions differ
        # ONNX Runtime's RNN takes a parameter for each direction, used or not.
        values = [ACTIVATIONS[each] or (0.0, 0.0) * (kind == "RNN") for each in names]
        lists = {
            f"activation_{key}": [each[i] for each in values if each[i:]] for i, key in enumerate(["alpha", "beta"])
        }
        lists = {key: [*numbers, 0.0] for key, numbers in lists.items()} if kind == "RNN" else lists
        lists = {key: numbers[: 2 if kind == "RNN" else None] for key, numbers in lists.items()}
        node = node_of(
            kind, weights | feeds, hidden_size=150, direction="bidirectional", activations=names, **lists, **attributes
        )
        model = recurra.Model.from_onnx(write(graph_of([node], weights, feeds)))
        assert_close(as_node(model, feeds), peer(graph_of([node], weights, feeds), feeds), PEER_BOUND)
    model.save(tmp_path / "x.safetensors")
    for again in recurra.Model.load(tmp_path / "x.safetensors"), copy.deepcopy(model):
        assert np.array_equal(as_node(again, feeds)[0], as_node(model, feeds)[0])


def test_kerass_hard_sigmoid_has_its_defaults_in_a_stream_and_when_quantized(write):
    weights, feeds = random_weights("LSTM", hidden=70), {"X": random(9, 3, 5)}
    node = node_of("LSTM", weights | feeds, hidden_size=70, activations=["HardSigmoid", "Tanh", "Tanh"])
    model = recurra.Model.from_onnx(write(graph_of([node], weights, feeds)))
    expected = peer(graph_of([node], weights, feeds), feeds)[0][:, 0]
    assert_close([model.stream(3).run(feeds["X"])], [expected], PEER_BOUND)
    assert_close([model.quantized("float16")(feeds["X"])[0]], [expected], 1e-3)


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

    def graph(layout, feeds=feeds):
        node = node_of(kind, weights | feeds, hidden_size=19, direction=direction, layout=layout, **attributes, **clip)
        return graph_of([node], weights, feeds)

    y, *states = peer(graph(0), feeds)  # it refuses the other layout
    model = recurra.Model.from_onnx(write(graph(0)))
    assert_close(as_node(model, feeds), [y, *states], PEER_BOUND)

    swapped = {role: value.swapaxes(0, 1) if value.ndim == 3 else value for role, value in feeds.items()}
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_close(as_node(recurra.Model.from_onnx(write(graph(1, swapped))), swapped, layout=1), expected, PEER_BOUND)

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
        ({"activations": ["Swish", "Tanh"]}, {}, "an activation 'Swish'; ONNX has Sigmoid, Tanh, Relu, Affine"),
        ({"activations": ["Sigmoid", "ScaledTanh"]}, {}, "activation_alpha has no value for ScaledTanh"),
        ({"activations": ["Sigmoid", "Elu"], "activation_alpha": [float("nan")]}, {}, "both must be finite"),
        ({"direction": "sideways"}, {}, "'sideways'"),
        ({"direction": "bidirectional"}, {}, r"W has shape \(1, 57, 5\)"),
        ({"hidden_size": 20}, {}, "hidden_size is 20"),
        ({"clip": -1.0}, {}, "clip is -1"),
        ({}, {"W": None}, "W is not a constant: it depends on the graph's input 'W'"),
        ({}, {"R": np.ones((1, 57, 19))}, "R holds float64"),
        ({}, {"B": np.ones((1, 7), np.float32)}, r"B has shape \(1, 7\), but the rest of it calls for \(1, 114\)"),
        ({"layout": 2}, {}, "the layout is 2"),
        ({"activations": ["Sigmoid", "Tanh", "Relu"]}, {}, "activations are Sigmoid, Tanh, Relu"),
    ],
)
def test_a_node_that_cannot_be_served_is_named(write, attributes, change, cause):
    weights = random_weights("GRU") | change
    constants = {role: value for role, value in weights.items() if value is not None}
    with pytest.raises(ValueError, match=rf"x\.onnx.*{cause}"):
        recurra.Model.from_onnx(write(graph_of([node_of("GRU", weights, **attributes)], constants)))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("role", "shape"),
    [
        *[("X", shape) for shape in [(9, 3, 6), (9, 5)]],
        *[("initial_h", shape) for shape in [(2, 3, 19), (1, 4, 19), (1, 3, 18), (3, 19)]],
        ("initial_c", (1, 2, 19)),
        ("sequence_lens", (4,)),
    ],
)
def test_an_input_whose_shape_contradicts_the_others_is_named(write, role, shape, constant):
    weights, feeds = random_weights("LSTM"), random_feeds("LSTM", 1, 5, 19)
    (weights if constant else feeds)[role] = np.zeros(shape, feeds.pop(role).dtype)
    with pytest.raises(ValueError, match=f"{role} has shape .* calls for"):
        recurra.Model.from_onnx(write(graph_of([node_of("LSTM", weights | feeds)], weights, feeds)))


def test_declared_outputs_and_the_layout_are_checked_and_open_sizes_are_not(write):
    weights, feeds = random_weights("GRU"), {"X": random(3, 9, 5), "initial_h": random(3, 1, 19)}
    graph = graph_of([node_of("GRU", weights | feeds, layout=1)], weights, feeds)
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    with pytest.warns(UserWarning, match="pass batch_first=True"):
        recurra.Model.from_onnx(write(graph))(feeds["X"])
    with pytest.warns(UserWarning, match="layout is 0, but its shapes are those of the other"):
        recurra.Model.from_onnx(write(graph_of([node_of("GRU", weights | feeds)], weights, feeds)))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("Y", onnx.TensorProto.FLOAT, ["batch", 9, 1, 20]))
    with pytest.raises(ValueError, match=r"Y has shape \(any, 9, 1, 20\)"):
        recurra.Model.from_onnx(write(graph))


def test_external_data_is_read_through_links_but_never_named_outside_the_folder(write, tmp_path):
    weights, x = random_weights("GRU"), random(4, 2, 5)
    graph = graph_of([node_of("GRU", weights)], weights)
    expected = recurra.Model.from_onnx(write(graph))(x)
    path = write(graph, save_as_external_data=True, location="x.data", size_threshold=0)
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "x.onnx").symlink_to("../x.onnx")
    assert_close(recurra.Model.from_onnx(snapshot / "x.onnx")(x), expected, bound=0)
    (blob := tmp_path / "blob").hardlink_to((tmp_path / "x.data").rename(tmp_path / "twin"))
    (snapshot / "x.data").symlink_to("../blob")
    assert_close(recurra.Model.from_onnx(snapshot / "x.onnx")(x), expected, bound=0)

    for contents, cause in (blob.read_bytes()[:-4], "truncated"), (LFS_POINTER, "Git LFS pointer"):
        blob.write_bytes(contents)
        with pytest.raises(ValueError, match=cause):
            recurra.Model.from_onnx(snapshot / "x.onnx")
    path.write_bytes(path.read_bytes().replace(b"x.data", b"../abc"))
    with pytest.raises(ValueError, match="outside the model's folder"):
        recurra.Model.from_onnx(path)


def test_a_file_of_another_kind_is_named(tmp_path):
    path = tmp_path / "x.npz"
    for make, cause in [
        (lambda: path.write_bytes(LFS_POINTER), "Git LFS pointer"),
        (lambda: np.savez(path, x=[1]), r"NumPy \.npz"),
        (lambda: torch.save({}, path), r"torch\.save"),
        (lambda: recurra.Model.from_torch(torch.nn.GRU(1, 1)).save(path), "safetensors"),
    ]:
        make()
        with pytest.raises(ValueError, match=cause):
            recurra.Model.from_onnx(path)


def test_a_cell_that_is_written_out_as_products_is_called_so(write):
    nodes = [helper.make_node("Gemm", ["X", "W"], ["Z"]), helper.make_node("Sigmoid", ["Z"], ["Y"])]
    with pytest.raises(ValueError, match=r"written out as products \(Gemm, Sigmoid\)"):
        recurra.Model.from_onnx(write(graph_of(nodes, {})))


def quantized_node(integer, per_channel, **attributes):
    """The graph of a DynamicQuantizeLSTM node, its feeds, and the graph of the weights that it stands for."""
    weights, feeds = random_weights("LSTM", 2, 60, 50), random_feeds("LSTM", 2, 60, 50)
    weights["P"] = random(2, 150) / 3
    coded, middle, shape = {}, 128 * (integer is np.uint8), (2, 200) if per_channel else (2,)
    for role in "WR":
        codes = torch.randint(-128, 128, weights[role].shape).numpy()
        # ONNX Runtime takes only zero for a signed zero point, and only one unsigned one.
        scale, zero_point = (1 + random(*shape) ** 2) / 2000, np.full(shape, middle and -9)
        weights[role] = (codes - zero_point.reshape(2, -1, 1)).astype(np.float32) * scale.reshape(2, -1, 1)
        coded[role] = (codes + middle).astype(integer).swapaxes(1, 2)
        coded |= {f"{role}_scale": scale, f"{role}_zero_point": (zero_point + middle).astype(integer)}
    plain = node_of("LSTM", weights | feeds, hidden_size=50, direction="bidirectional", **attributes)
    node = copy.deepcopy(plain)
    node.op_type, node.domain = "DynamicQuantizeLSTM", "com.microsoft"
    node.input.extend(name for name in coded if "_" in name)
    return graph_of([node], weights | coded, feeds), feeds, graph_of([plain], weights, feeds)


@pytest.mark.parametrize("attributes", [{}, {"input_forget": 1, "clip": 1.0}])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("integer", [np.int8, np.uint8])
def test_a_quantized_node_keeps_its_weights_and_agrees_with_onnx_runtime(integer, per_channel, attributes, write):
    graph, feeds, plain = quantized_node(integer, per_channel, **attributes)
    model = recurra.Model.from_onnx(write(graph))
    assert "int8" in repr(model)
    assert_close(as_node(model, feeds), peer(plain, feeds), 1e-2)
    with recurra.backend("baseline"):  # which rounds no activations
        assert_close(as_node(recurra.Model.from_onnx(write(graph)), feeds), peer(plain, feeds), PEER_BOUND)
    if integer is np.uint8:  # without VNNI, the peer's sums of signed weights saturate
        assert_close(as_node(model, feeds), peer(graph, feeds), 2e-2)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("R_scale", np.ones((2, 50), np.float32), r"R_scale has shape \(2, 50\)"),
        ("W_zero_point", np.zeros(2, np.uint8), "W_zero_point holds uint8"),
    ],
)
def test_a_quantized_node_that_contradicts_itself_is_named(name, values, cause, write):
    graph, _, _ = quantized_node(np.int8, False)
    next(tensor for tensor in graph.initializer if tensor.name == name).CopyFrom(from_array(values, name))
    with pytest.raises(ValueError, match=cause):
        recurra.Model.from_onnx(write(graph))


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


def test_kokoros_quantized_node_is_near_the_one_that_it_was_made_from():
    small, full = (recurra.Model.from_onnx(kokoro_file(name), 0) for name in ("model_quantized.onnx", "model.onnx"))
    x = random(40, 2, full.input_size) / 10
    assert_close(small(x), full(x), 0.1)  # it has one scale for a whole matrix
