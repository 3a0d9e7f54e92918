"""After `install`, PyTorch's LSTMCell, GRUCell and RNNCell run on the engine."""

import copy
import io

import pytest
import torch
from cases import HIDDEN, assert_identical, every_cell, flatten, make_cell, report_of, tf32, train_step, uninstalled
from oracle import FLOORS, assert_near, error_of, floor_of, poisoned_memory
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import recurra
from recurra.nn import _obstacles

pytestmark = [pytest.mark.usefixtures("installed"), pytest.mark.filterwarnings(r"ignore:`torch\.jit\.")]


class Loop(torch.nn.Module):
    def __init__(self, cell, **options):
        super().__init__()
        self.cell = make_cell(cell, 13, HIDDEN, **options)

    def forward(self, xs):
        state = self.cell(xs[0])
        for x in xs[1:]:
            state = self.cell(x, state)
        return state


def passes(found):
    """The calls that reached the engine, by pass. None may have been left to PyTorch."""
    ran, left = report_of(found)
    assert left == []
    return {row["pass"]: int(row["calls"]) for row in ran}


def all_results(model, xs):
    xs = xs.detach().requires_grad_()
    outputs = flatten(model(xs))
    gradients = torch.autograd.grad(sum(output.square().sum() for output in outputs), [xs, *model.parameters()])
    with torch.no_grad():
        return [*flatten(model(xs)), *(output.detach() for output in outputs), *gradients]


@every_cell
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_cell_meets_the_error_rule_in_both_passes(device, cell, dtype):
    inputs = [torch.randn(4, 3, 13), torch.randn(4, 13), torch.randn(19, 4, 13).transpose(0, 1)]
    for xs, bias in zip(inputs, (True, False, True), strict=True):
        model, xs = Loop(cell, bias=bias).to(device, getattr(torch, dtype)), xs.to(device, getattr(torch, dtype))
        if cell == "relu" and dtype == "bfloat16":  # a rounding must not cross the kink
            xs = xs.abs()
            for weight in model.parameters():
                weight.data.abs_()
        with uninstalled():
            exact, stock = all_results(copy.deepcopy(model).double(), xs.double()), all_results(model, xs)
        with recurra.report() as found, poisoned_memory():
            ours = all_results(model, xs)
        assert passes(found) == {"train": 4, "infer": 4}
        assert [(each.shape, each.dtype) for each in ours] == [(each.shape, each.dtype) for each in stock]
        ours, stock, exact = (torch.cat([each.flatten() for each in results]) for results in (ours, stock, exact))
        assert error_of(ours, exact) <= max(floor_of(dtype, device), 2 * error_of(stock, exact))


def test_tensors_of_one_shape_are_told_apart(device):
    cell = torch.nn.GRUCell(6, 6).to(device, torch.float64)
    x, h = torch.randn(2, 6, 6, device=device, dtype=torch.float64)
    calls = [(x, h), (x.T, h), (x, torch._neg_view(h)), (x, x), (x, h[:1].expand(6, 6)), (x, torch.nn.Parameter(h))]
    for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode):
        with mode(), uninstalled():
            expected = [cell(*call) for call in calls]
        with mode(), recurra.report() as found:
            actual = [cell(*call) for call in calls * 2]
        assert sum(passes(found).values()) == 2 * len(calls)
        assert_near(actual, expected * 2, 1e-12)
        assert [each.requires_grad for each in actual] == [each.requires_grad for each in expected * 2]


def test_a_call_reads_the_weights_of_its_day(device):
    cell, x = torch.nn.LSTMCell(13, HIDDEN).to(device, torch.float64), torch.randn(3, 13, device=device).double()
    with torch.no_grad():
        for change in (lambda w: w.data.mul_(2), lambda w: w.set_(w.T.contiguous().T), lambda w: w.set_(w * 3)):
            cell(x)
            change(cell.weight_ih)
            with uninstalled():
                expected = cell(x)
            assert_near(cell(x), expected, 1e-12)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_result_may_be_overwritten_before_backward(device, cell):
    module, x = make_cell(cell, 13, HIDDEN).to(device, torch.float64), torch.randn(3, 13, device=device).double()

    def gradients():
        state = module(x)
        flatten(state)[0][1] = 0  # an episode ends
        return train_step(module, x, state)

    with uninstalled():
        expected = gradients()
    assert_near(gradients(), expected, 1e-12)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_all_that_autograd_offers_goes_on_working(cell):
    model, xs = Loop(cell).double(), torch.randn(3, 2, 13).double().requires_grad_()

    def last(xs):
        return flatten(model(xs))[-1]

    def results():
        y = last(xs)
        (first,) = torch.autograd.grad(y.square().sum(), xs, create_graph=True)
        again = torch.autograd.grad(y, xs, torch.stack([y, y.sin()]).detach(), retain_graph=True, is_grads_batched=True)
        second = torch.autograd.grad(first.square().sum(), [xs, *model.parameters()])
        recomputed = torch.autograd.grad(checkpoint(last, xs, use_reentrant=False).sum(), xs)
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.unpack_dual(last(torch.autograd.forward_ad.make_dual(xs, xs)))
        return [first, *again, *second, *recomputed, *dual, torch.func.jacrev(last)(xs)]

    with uninstalled():
        expected = results()
    assert_near(results(), expected, 1e-12)


@every_cell
def test_torchscript_runs_on_the_engine(device, cell):
    model, xs = Loop(cell).to(device, torch.float64), torch.randn(4, 3, 13, device=device).double()
    with uninstalled():
        expected, before = all_results(model, xs), script(model)
    file = io.BytesIO()
    save(script(model), file)
    for scripted in (before, load(io.BytesIO(file.getvalue()))):
        for _ in range(3):  # TorchScript optimises what it has run
            with recurra.report() as found:
                assert_near(all_results(scripted, xs), expected, 1e-12)
            assert passes(found) == {"train": 4, "infer": 4}


@every_cell
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_an_export_and_a_compiled_graph_hold_the_computation(cell):
    model, (example, xs) = Loop(cell).double(), torch.randn(2, 2, 3, 13).double()
    expected = all_results(model, xs)
    program = torch.export.export(model, (example,))
    assert not any("recurra" in str(node.target) for node in program.graph.nodes)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for recorded in (trace(model, example), program.module(), program.run_decompositions().module(), compiled):
        assert_near(all_results(recorded, xs), expected, 1e-12)
    torch.compiler.reset()


def test_a_default_device_and_a_subclass_reach_the_engine(device):
    class Tagged(torch.Tensor):
        pass

    cell, x = torch.nn.GRUCell(13, HIDDEN).to(device), torch.randn(3, 13, device=device)
    with recurra.report() as found:
        expected, tagged = cell(x), cell(x.as_subclass(Tagged))
        with torch.device(device):
            assert_identical([cell(x), tagged.as_subclass(torch.Tensor)], [expected] * 2)
    assert (type(tagged), passes(found)) == (Tagged, {"train": 3})


@pytest.mark.gpu
@pytest.mark.nvidia
@pytest.mark.parametrize("products", ["tf32", "ieee"])
def test_precision_follows_the_switch_of_matrix_products(products):
    cell, x = torch.nn.LSTMCell(64, 128).cuda(), torch.randn(64, 64, device="cuda")
    with uninstalled():
        exact = copy.deepcopy(cell).double()(x.double())[0]
    with tf32(products != "tf32"), recurra.report() as found:
        torch.backends.cuda.matmul.fp32_precision = products
        error = error_of(cell(x)[0], exact)
    assert report_of(found)[0][0]["precision"] == ("tf32" if products == "tf32" else "float32")
    assert error < FLOORS["float16" if products == "tf32" else "float32"]


@every_cell
def test_autocast_gives_the_types_that_pytorch_gives(device, cell):
    model, xs = Loop(cell).to(device), torch.randn(2, 3, 13, device=device)
    all_results(model, xs)
    with torch.autocast(device, torch.bfloat16), torch.no_grad():
        with uninstalled():
            expected = flatten(model(xs))
        with recurra.report() as found:
            actual = flatten(model(xs))
    assert [each.dtype for each in actual] == [each.dtype for each in expected]
    assert_near(actual, expected, 2 * FLOORS["bfloat16"])
    ran, left = report_of(found)
    assert [row["precision"] for row in ran] == ["bfloat16"] * (device == "cuda")
    assert ["autocast" in row["why"] for row in left] == [True] * (device == "cpu")


@pytest.mark.gpu
def test_a_loop_can_be_captured_in_a_graph():
    model, xs = Loop("lstm").cuda(), torch.randn(4, 3, 13, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        all_results(model, xs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        captured = all_results(model, xs)
    xs.normal_()
    graph.replay()
    assert_identical(captured, all_results(model, xs))


@pytest.mark.parametrize("limit", _obstacles._Size._fields)
def test_a_large_step_is_left_to_pytorch_unless_a_back_end_is_forced(device, limit, monkeypatch):
    cell, x = torch.nn.GRUCell(7, 9).to(device), torch.randn(5, 7, device=device)
    size = _obstacles._Size(weight_bytes=4 * 27 * 16, work=5 * 4 * 27 * 16, batch=5)
    monkeypatch.setitem(_obstacles._LARGEST, (device, False), size)
    monkeypatch.setitem(_obstacles._LARGEST, (device, True), size._replace(**{limit: getattr(size, limit) - 1}))
    with uninstalled():
        expected = train_step(cell, x)
    with recurra.report() as found:
        assert_identical(train_step(cell, x), expected)
        with torch.no_grad():
            cell(x)
        with recurra.backend("stepwise" if device == "cuda" else "baseline"):
            cell(x)
    ran, (left,) = report_of(found)
    assert [(row["pass"], row["calls"]) for row in ran] == [("infer", "1"), ("train", "1")]
    assert (left["calls"], left["why"]) == ("1", recurra.explain(cell, x)[0].reason)
    assert "this large" in left["why"]


def one_bias(cell, x):
    cell.bias_hh = None
    return cell(x)


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda cell, x: cell.to(torch.complex64)(x.to(torch.complex64)), "no kernels for torch.complex64"),
        (lambda cell, x: cell(x, TwoTensor(x.clone(), x.cos())).b, "TwoTensor wraps"),
        (lambda cell, x: cell(x.to_sparse(), x), "sparse_coo"),
        (lambda cell, x: cell(x[:0]), "empty"),
        (lambda cell, x: torch.vmap(cell)(x[None], x[None]), "torch.func"),
        (one_bias, "one bias"),
    ],
)
@pytest.mark.filterwarnings("ignore:Complex modules", "ignore:There is a performance drop")
def test_what_the_engine_lacks_stays_with_pytorch_and_is_reported(call, why):
    cell, x = torch.nn.GRUCell(4, 4), torch.randn(2, 4)
    with uninstalled():
        expected = call(copy.deepcopy(cell), x)
    with recurra.report() as found:
        assert_identical(call(cell, x), expected)
    ran, (left,) = report_of(found)
    assert (ran, left["left to PyTorch"], left["calls"]) == ([], "GRUCell(4, 4)", "1")
    assert why in left["why"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cell, x, h: cell(x[:, :2], (h, h)),
        lambda cell, x, h: cell(x, (h[:1], h)),
        lambda cell, x, h: cell(x, (h, h, h)),
        lambda cell, x, h: cell(x, h),
        lambda cell, x, h: cell(x.double(), (h, h)),
        lambda cell, x, h: torch._VF.lstm_cell(x, (h, h), cell.weight_ih, None),
        lambda cell, x, h: torch._VF.lstm_cell(x, (h, h), cell.weight_ih, 3),
    ],
)
def test_a_mistake_gets_pytorch_s_error_and_spoils_no_later_call(mistake):
    cell, x, h = torch.nn.LSTMCell(3, 4), torch.randn(2, 3), torch.randn(2, 4)
    expected = cell(x, (h, h))
    with uninstalled(), pytest.raises((RuntimeError, TypeError)) as stock:
        mistake(cell, x, h)
    with pytest.raises(stock.type) as ours:
        mistake(cell, x, h)
    assert str(ours.value) == str(stock.value)
    assert_identical(cell(x, (h, h)), expected)


def test_accelerate_leaves_a_cell_s_class_alone():
    model = recurra.accelerate(torch.nn.ModuleList([torch.nn.LSTMCell(3, 4), torch.nn.LSTM(3, 4)]))
    assert type(model[0]) is torch.nn.LSTMCell
