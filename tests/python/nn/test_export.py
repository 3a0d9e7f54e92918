"""torch.export, ONNX, and the tools that need `restore`."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from cases import HIDDEN, Network, assert_identical, flatten, make_cell, passes_of, train_step
from oracle import assert_near
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._script import script
from torch.jit._trace import trace  # which recent versions no longer offer as torch.jit.trace
from torch.nn.utils.rnn import pack_padded_sequence

import recurra

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

# Bounded for the sake of the convolution, which in PyTorch 2.10 wants 32-bit indices.
BATCH, STEPS = torch.export.Dim("batch", max=1000), torch.export.Dim("steps", max=1000)


class WithLengths(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, lengths, *states):
        return self.network(x, states[0] if len(states) == 1 else states or None, lengths=lengths)


def targets(program):
    return {str(node.target) for node in program.graph.nodes}


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_any_length_and_batch_and_trains(engine_calls, device, strict):
    model = WithLengths(Network(num_layers=2, bidirectional=True)).to(device, torch.float64)
    example = torch.randn(3, 7, 4, device=device).double(), torch.tensor([7, 0, 3], device=device)
    with torch.no_grad():
        program = torch.export.export(model, example, dynamic_shapes=({0: BATCH, 1: STEPS}, {0: BATCH}), strict=strict)
    assert "recurra.rnn.default" in targets(program)
    x, lengths = torch.randn(2, 40, 4, device=device).double(), torch.tensor([9, 40], device=device)
    expected = train_step(model, x, lengths)
    for module in (program.module(), program.run_decompositions().module()):
        engine_calls.clear()
        assert_near(train_step(module, x, lengths), expected, 1e-12)
        assert passes_of(engine_calls)[:2] == ["forward", "backward"]


def test_a_saved_program_runs_in_another_process(tmp_path):
    network, x = Network("gru", reverse=True), torch.randn(3, 9, 4)
    program = torch.export.export(network, (torch.randn(3, 7, 4),), dynamic_shapes=({1: STEPS},))
    torch.export.save(program, tmp_path / "network.pt2")
    torch.save((x, network(x)), tmp_path / "case.pt")
    script = (
        "import torch, recurra.nn; x, expected = torch.load('case.pt');"
        "torch.testing.assert_close(torch.export.load('network.pt2').module()(x), expected)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("lower", [False, True])
def test_an_exported_program_checks_what_it_is_given(lower):
    program = torch.export.export(recurra.nn.GRU(3, 4), (torch.randn(5, 2, 3),))
    with pytest.raises(ValueError, match=r"float64.*weight_ih_l0"):
        (program.run_decompositions() if lower else program).module()(torch.randn(5, 2, 3).double())


@pytest.mark.parametrize("strict", [False, True])
def test_under_install_a_stock_layer_exports_as_pytorch_s_operator_at_any_length(installed, engine_calls, strict):
    network, x = Network(nn=torch.nn), torch.randn(3, 40, 4)
    program = torch.export.export(network, (torch.randn(3, 7, 4),), dynamic_shapes=({1: STEPS},), strict=strict)
    assert "aten.lstm.input" in targets(program)
    assert_identical(program.module()(x), network(x))
    assert passes_of(engine_calls) == ["forward"] * 2


def test_an_exported_program_can_be_transformed():
    layer, x = recurra.nn.GRU(3, 4).double(), torch.randn(6, 5, 2, 3).double()

    def gradients(module):
        return [torch.vmap(torch.func.grad(lambda x: module(x)[0].square().sum()))(x)]

    assert_near(gradients(torch.export.export(layer, (x[0],)).module()), gradients(layer), 1e-12)


def test_make_fx_records_the_computation():
    network, x = Network(), torch.randn(3, 7, 4)
    assert_identical(make_fx(lambda x: network(x))(torch.randn_like(x))(x), network(x))


def test_a_packed_sequence_is_refused_with_the_cure():
    layer, packed = recurra.nn.GRU(3, 4), pack_padded_sequence(torch.randn(5, 2, 3), [5, 2])
    with pytest.raises(NotImplementedError, match="lengths="):
        make_fx(lambda data: layer(packed._replace(data=data))[1])(packed.data)


def run_onnx(content, *inputs):
    """Return the kinds of node, and ONNX Runtime's results."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.load_from_string(content)
    assert {node.domain for node in model.graph.node} == {""}
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    feed = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), inputs, strict=True)}
    return [node.op_type for node in model.graph.node], [torch.from_numpy(each) for each in session.run(None, feed)]


def to_onnx(model, example=(), **options):
    pytest.importorskip("onnxscript")
    return torch.onnx.export(model, example, verbose=False, **options).model_proto.SerializeToString()


@pytest.mark.parametrize(
    ("cell", "node", "options"),
    [
        ("lstm", "LSTM", {"num_layers": 2, "bidirectional": True, "dropout": 0.5}),
        ("lstm", "LSTM", {"num_layers": 2, "bidirectional": True, "proj_size": 11}),
        ("lstm", "LSTM", {"reverse": True, "bias": False, "proj_size": 11}),
        ("gru", "GRU", {"reverse": True}),
        ("relu", "RNN", {"bidirectional": True, "bias": False}),
    ],
)
def test_onnx_gets_one_standard_node_a_layer(cell, node, options):
    model = WithLengths(Network(cell, **options)).eval()
    layer, states = model.network.layer, 1 + (cell == "lstm")

    def inputs(steps, *lengths):
        shape = (layer.num_layers * (1 + layer.bidirectional), len(lengths))
        hx = [torch.randn(*shape, width) for width in (layer.proj_size or HIDDEN, HIDDEN)[:states]]
        return torch.randn(len(lengths), steps, 4), torch.tensor(lengths), *hx

    shapes = ({0: BATCH, 1: STEPS}, {0: BATCH}, ({1: BATCH},) * states)
    given = inputs(20, 20, 0, 7, 1, 13)
    content = to_onnx(model, inputs(7, 7, 2, 3), dynamic_shapes=shapes)
    pytest.importorskip("onnx").checker.check_model(content, full_check=True)
    nodes, actual = run_onnx(content, *given)
    assert nodes.count(node) == layer.num_layers
    assert_near(actual, model(*given), 2e-6)


def test_an_exported_program_becomes_onnx_too():
    network, x = Network("tanh").eval(), torch.randn(3, 20, 4)
    program = torch.export.export(network, (torch.randn(3, 7, 4),), dynamic_shapes=({1: STEPS},))
    nodes, actual = run_onnx(to_onnx(program), x)
    assert nodes.count("RNN") == 1
    assert_near(actual, network(x), 2e-6)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:Exporting a model to ONNX with a batch_size")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("nn", [recurra.nn, torch.nn], ids=["recurra", "torch"])
def test_both_onnx_exporters_work_under_install(installed, nn, dynamo):
    pytest.importorskip("onnx")
    network, x, file = Network(nn=nn).eval(), torch.randn(3, 7, 4), io.BytesIO()
    if not dynamo:
        torch.onnx.export(network, (x,), file, dynamo=False)
    nodes, actual = run_onnx(to_onnx(network, (x,)) if dynamo else file.getvalue(), x)
    assert nodes.count("LSTM") == 1
    assert_near(actual, network(x), 2e-6)


@pytest.mark.parametrize(
    ("cell", "options", "source"),
    [
        ("lstm", {}, "module"),
        ("gru", {}, "program"),
        ("tanh", {"num_layers": 2, "dropout": 1.0}, "module"),
        ("lstm", {"proj_size": 11}, "module"),
        ("lstm", {"proj_size": 11}, "program"),
    ],
)
def test_under_install_the_steps_of_a_stock_layer_stay_dynamic_in_onnx(installed, cell, options, source):
    network, example, x = Network(cell, nn=torch.nn, **options), (torch.randn(3, 7, 4),), torch.randn(3, 20, 4)
    network.train("dropout" in options)
    if source == "module":
        content = to_onnx(network, example, dynamic_shapes=({1: STEPS},))
    else:
        content = to_onnx(torch.export.export(network, example, dynamic_shapes=({1: STEPS},)))
    if "dropout" in options:  # which ONNX Runtime leaves out
        assert "Dropout" in [node.op_type for node in pytest.importorskip("onnx").load_from_string(content).graph.node]
    else:
        assert_near(run_onnx(content, x)[1], network(x), 2e-6)


def test_under_install_lowering_keeps_dynamic_steps_and_unrolls_fixed_ones_as_pytorch_does(installed):
    network, example, x = Network("gru", nn=torch.nn), (torch.randn(3, 2, 4),), torch.randn(3, 20, 4)
    dynamic = torch.export.export(network, example, dynamic_shapes=({1: STEPS},)).run_decompositions()
    assert_near(dynamic.module()(x), network(x), 2e-6)
    fixed = torch.export.export(network, example).run_decompositions()
    assert not any("gru" in target or "recurra" in target for target in targets(fixed))
    assert_near(fixed.module()(*example), network(*example), 2e-6)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:Exporting a model to ONNX with a batch_size")
@pytest.mark.parametrize("nn", [recurra.nn, torch.nn], ids=["recurra", "torch"])
def test_the_older_onnx_exporter_takes_a_projection(request, nn):
    pytest.importorskip("onnx")
    if nn is torch.nn:
        request.getfixturevalue("installed")
    network, file = Network(nn=nn, proj_size=11, num_layers=2, bidirectional=True).eval(), io.BytesIO()
    x, hx = torch.randn(3, 20, 4), (torch.randn(4, 3, 11), torch.randn(4, 3, HIDDEN))
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {1: "steps"}}}
    torch.onnx.export(network, (x[:, :7], hx), file, dynamo=False, **axes)
    assert_near(run_onnx(file.getvalue(), x, *hx)[1], network(x, hx), 2e-6)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_under_install_a_cell_becomes_onnx_as_it_does_without(installed, cell):
    module, x = make_cell(cell, 4, 5).eval(), torch.randn(3, 4)
    assert_near(run_onnx(to_onnx(module, (x,)), x)[1], flatten(module(x)), 2e-6)


def test_what_onnx_lacks_is_refused_by_name():
    with pytest.raises(RuntimeError, match="nothing like cell_clip"):
        to_onnx(Network(cell_clip=1.0).eval(), (torch.randn(3, 7, 4),))


def test_the_older_onnx_exporter_refuses_recurra_s_keywords():
    pytest.importorskip("onnx")
    with pytest.raises(NotImplementedError, match="dynamo=True"):
        torch.onnx.export(Network(reverse=True), (torch.randn(3, 7, 4),), io.BytesIO(), dynamo=False)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_torchscript_is_refused_with_the_cure():
    network, x = Network(), torch.randn(3, 7, 4)
    with pytest.raises(NotImplementedError, match=r"recurra\.restore"):
        trace(network, x)
    with pytest.raises(NotImplementedError, match=r"recurra\.restore"):
        script(network)
    assert_near(trace(recurra.restore(copy.deepcopy(network)), x)(x), network(x), 2e-6)
