"""torch.compile, and the operators that it calls."""

import json
import threading

import pytest
import torch
from cases import (
    CELLS,
    HIDDEN,
    Case,
    Network,
    assert_identical,
    flatten,
    make_layer,
    passes_of,
    precisions,
    tf32,
    train_step,
)
from oracle import assert_near, poisoned_memory
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, unpack_sequence

import recurra
from recurra.nn import _ambient, _arguments, _engine, _layers, _passes

either_kind = pytest.mark.parametrize("nn", [recurra.nn, torch.nn], ids=["recurra", "torch"])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    with torch._inductor.config.patch({"compile_threads": 1, "cpp.vec_isa_ok": False}):  # both save seconds
        yield
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def test_without_install_the_graph_breaks_and_the_results_are_the_same(device):
    network, graphs = Network().to(device, torch.float64), []

    def backend(graph, _inputs):
        graphs.append(graph.code)
        return graph

    for steps in (7, 5):
        x = torch.randn(3, steps, 4, device=device).double()
        expected = train_step(network, x)
        assert_near(train_step(torch.compile(network, backend=backend), x), expected, 1e-12)
        assert_near(torch.compile(train_step, backend=backend)(network, x), expected, 1e-12)
    x = torch.randn(3, 7, 13, device=device).double()
    assert_identical(flatten(torch.compile(network.layer, backend=backend)(x)), flatten(network.layer(x)))
    assert not any("empty" in code for code in graphs)


@either_kind
@pytest.mark.parametrize(("cell", "backend"), [("lstm", "inductor"), ("gru", "aot_eager"), ("relu", "aot_eager")])
def test_one_graph_trains_at_every_length_and_batch(installed, engine_calls, device, nn, cell, backend):
    before = torch.nn.Linear(4, 13).to(device, torch.float64)
    layer = make_layer(cell, 13, HIDDEN, 2, nn=nn, batch_first=True, bidirectional=True).to(device, torch.float64)

    def forward(x):
        layer.flatten_parameters()  # as many models do
        return layer(before(x).tanh())

    fast = compiled(forward, backend, dynamic=True)
    parameters = [*before.parameters(), *layer.parameters()]

    def step(function, x):
        outputs = flatten(function(x))
        return [*outputs, *torch.autograd.grad(outputs[0].square().sum() + outputs[1].sum(), parameters)]

    for batch, steps in ((3, 7), (11, 5), (2, 40)):
        x = torch.randn(batch, steps, 4, device=device, dtype=torch.float64)
        with torch._dynamo.config.patch(error_on_recompile=True):
            actual = step(fast, x)
        assert passes_of(engine_calls) == ["forward", "backward"]
        assert_near(actual, step(forward, x), 1e-12)
        engine_calls.clear()


@either_kind
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_is_one_graph(installed, engine_calls, device, nn, mode):
    network, x = Network(nn=nn).to(device, torch.float64), torch.randn(3, 7, 4, device=device).double()
    with mode():
        assert_near(compiled(network)(x), network(x), 1e-12)
    assert passes_of(engine_calls) == ["forward"] * 2


def test_every_keyword_and_a_parametrization_stay_in_the_graph(installed, device):
    network = Network(proj_size=11, reverse=True, cell_clip=0.5, num_layers=2, dropout=0.3).to(device, torch.float64)
    parametrizations.weight_norm(network.layer, "weight_hh_l0")
    x, resets = torch.randn(3, 7, 4, device=device).double(), torch.rand(3, 7, device=device) < 0.3
    hx = torch.randn(2, 3, 11, device=device).double(), torch.randn(2, 3, HIDDEN, device=device).double()

    def step(function, lengths):
        torch.manual_seed(1)
        return train_step(function, x, hx, lengths=lengths, resets=resets, cell_states=True)

    for lengths in ([7, 0, 3], torch.tensor([2, 7, 5]), torch.tensor([1, 4, 6], device=device)):
        assert_near(step(compiled(network), lengths), step(network, lengths), 1e-12)


@either_kind
def test_autocast_is_compiled(installed, device, nn):
    layer, x = nn.LSTM(13, HIDDEN).to(device), torch.randn(7, 3, 13, device=device)
    fast = compiled(lambda x: layer(x)[0])
    with torch.autocast(device, torch.bfloat16):
        actual, expected = fast(x), layer(x)[0]
    assert_identical(*([y, *torch.autograd.grad(y.sum(), layer.weight_hh_l0)] for y in (actual, expected)))


@either_kind
def test_a_compiled_layer_obeys_switches_that_change_later(installed, engine_calls, device, nn):
    layer, x = nn.GRU(13, HIDDEN).to(device), torch.randn(7, 3, 13, device=device)
    fast = compiled(lambda x: layer(x)[0])
    forced = "stepwise" if device == "cuda" else "baseline"
    for enabled, backend in ((True, "auto"), (True, forced), (False, "auto"), (True, "auto")):
        with tf32(enabled), recurra.backend(backend):
            y = fast(x)
        y.sum().backward()
        seen = [(settings.tf32, settings.backend) for _, settings in engine_calls]
        assert seen == [(enabled and device == "cuda", backend)] * 2
        engine_calls.clear()


def test_install_lets_every_thread_compile(installed):
    layer, x, results = torch.nn.GRU(3, 4), torch.randn(5, 2, 3), []
    thread = threading.Thread(target=lambda: results.append(compiled(lambda x: layer(x))(x)))
    thread.start()
    thread.join()
    assert_identical(results, [layer(x)])


def test_install_lets_the_compiler_in_after_an_export(request):
    layer, x = recurra.nn.GRU(3, 4), torch.randn(5, 2, 3)
    torch.export.export(layer, (x,), strict=True)
    request.getfixturevalue("installed")
    assert_identical(compiled(lambda x: layer(x))(x), layer(x))


@either_kind
def test_packed_input_and_transforms_break_the_graph_but_stay_on_the_engine(installed, engine_calls, nn):
    layer, x = nn.GRU(3, 4), torch.randn(5, 2, 3)

    def packed(x):
        return layer(pack_padded_sequence(x.sin(), [2, 5], enforce_sorted=False))[0].data.cos()

    for function in (packed, torch.func.grad(lambda x: layer(x)[0].sum())):
        actual = torch.compile(function, backend="aot_eager")(x)
        assert "forward" in passes_of(engine_calls)
        assert_identical(actual, function(x))


@either_kind
@pytest.mark.parametrize("unpack", [lambda y: pad_packed_sequence(y)[0], lambda y: torch.cat(unpack_sequence(y))])
def test_packing_a_layer_and_padding_compile_together(installed, engine_calls, nn, unpack):
    class Padded(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.LSTM(3, 4)

        def forward(self, x, lengths):
            return unpack(self.layer(pack_padded_sequence(x.sin(), lengths, enforce_sorted=False))[0]).cos()

    model, x = Padded(), torch.randn(7, 3, 3)
    fast = torch.compile(model, backend="aot_eager")
    for lengths in torch.tensor([[3, 7, 5], [2, 1, 6]]):
        actual = train_step(fast, x, lengths)
        assert passes_of(engine_calls) == ["forward", "backward"]
        assert_identical(actual, train_step(model, x, lengths))
        engine_calls.clear()


def test_a_layer_that_is_left_to_pytorch_stays_out_of_the_graph(installed):
    layer, x, graphs = torch.nn.GRU(3, 4, dtype=torch.complex64), torch.randn(5, 2, 3, dtype=torch.complex64), []
    fast = torch.compile(lambda x: layer(x.sin())[0].cos(), backend=lambda graph, _: graphs.append(graph.code) or graph)
    assert_identical(fast(x), layer(x.sin())[0].cos())
    assert graphs
    assert not any("gru" in code for code in graphs)


def test_a_mistake_is_named_while_compiling(installed):
    layer = recurra.nn.GRU(3, 4)
    with pytest.raises(RuntimeError, match=r"h_0 has shape \(1, 3, 4\)"):
        compiled(lambda x, h: layer(x, h))(torch.randn(5, 2, 3), torch.randn(1, 3, 4))


@either_kind
def test_reduce_overhead_trains_and_draws_new_masks(installed, engine_calls, device, nn):
    layer = nn.LSTM(13, HIDDEN, 2, dropout=0.5).to(device)
    fast = torch.compile(layer, mode="reduce-overhead", fullgraph=True, dynamic=False)

    def step(function, x):
        torch.compiler.cudagraph_mark_step_begin()
        return [tensor.clone() for tensor in train_step(function, x)]

    x = torch.randn(7, 3, 13, device=device)
    assert len({step(fast, x)[0].sum().item() for _ in range(5)}) == 5
    layer.dropout = 0.0
    for _ in range(5):
        x = torch.randn(7, 3, 13, device=device)
        layer.weight_hh_l0.data.mul_(0.9)
        expected = step(layer, x)
        engine_calls.clear()
        assert_identical(step(fast, x), expected)
    assert passes_of(engine_calls) == ([] if device == "cuda" else ["forward", "backward"])  # a replay runs no Python


def prepared(layer, x, h0=None, c0=None, lengths=None, resets=None, cell_states=False):
    stack, weights = _layers.stack_of(layer), _layers.weights_of(layer)
    return _arguments.prepare(stack, False, _ambient.read(), x, h0, c0, lengths, resets, weights, cell_states)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_operators_pass_opcheck(device, cell):
    is_lstm = cell == "lstm"
    layer = Case(cell, layers=2, direction="both", projection=11 * is_lstm).layer(device=device)
    x = torch.randn(7, 3, 13, device=device, requires_grad=True)
    h0 = torch.randn(4, 3, 11 if is_lstm else HIDDEN, device=device, requires_grad=True)
    lengths, resets = torch.tensor([7, 0, 3], device=device), torch.rand(7, 3, device=device) < 0.3
    call, operands = prepared(layer, x, h0, None, lengths, resets, is_lstm)
    ops, weights = torch.ops.recurra, operands[6:]
    torch.library.opcheck(ops.rnn, (*operands[:5], weights, *_layers.stack_of(layer), False, is_lstm))

    common = (*operands[:6], weights, json.dumps(call.settings), is_lstm)
    size = _passes.reserve_bound(call.settings, x)
    with poisoned_memory():  # opcheck compares reserves, and the engine leaves their gaps unwritten
        torch.library.opcheck(ops.forward, (*common, size))
    with torch.no_grad():
        y, hn, *_, reserve = ops.forward(*common, size)
    plain = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, common)
    needs = [operand is not None and operand.requires_grad for operand in operands]
    torch.library.opcheck(ops.backward, (*plain, y, reserve, y.cos(), hn.sin(), None, None, needs))


@pytest.mark.parametrize("cell", CELLS)
def test_the_formula_for_a_reserve_is_enough_and_wastes_little(target, cell):
    for precision in precisions(target)[:2]:
        case = Case(cell, precision, layers=2, direction="both", projection=11).normalised()
        x = torch.zeros(100, 3, 13, device=target, dtype=case.dtype)
        with tf32(precision == "tf32"):
            call, _ = prepared(case.layer(device=target), x)
        needed = _engine.plan(call, x, None, True)[0].reserve_bytes
        assert needed <= _passes.reserve_bound(call.settings, x) <= 1.1 * needed


def test_a_graph_whose_reserve_is_too_small_still_gives_the_gradients(installed, engine_calls, monkeypatch):
    layer, x = recurra.nn.GRU(13, HIDDEN), torch.randn(7, 3, 13)
    monkeypatch.setattr(_passes, "reserve_bound", lambda *_: 8)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        actual = train_step(compiled(layer), x)
    assert passes_of(engine_calls) == ["forward", "backward", "forward"]
    assert_identical(actual, train_step(layer, x))
