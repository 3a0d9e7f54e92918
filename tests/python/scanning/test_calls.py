"""The arguments of scan, and PyTorch's machinery around it."""

import collections
import copy
import gc
import threading
import weakref

import pytest
import torch
import torch._dynamo
import torch.nn.functional as F
from looping import assert_is_the_loop, assert_same, loop, mapped, normal, scan, tensors, with_gradients
from oracle import FLOORS, error_of
from torch import nn
from torch.utils.checkpoint import checkpoint

import recurra
from recurra.bench._scan import Case
from recurra.bench._timing import peak_bytes
from recurra.bench._user_cases import CASES, Size, build
from recurra.bench._user_cases import leaves as leaves_of
from recurra.scanning._program import Hoisting

T, B, H = 6, 5, 8


@pytest.fixture
def anywhere(device):
    with torch.device(device):
        yield


class Masked(nn.Module):
    """Its mask is a constant of the sequence. The logarithm's slope would be infinite on zeros."""

    def __init__(self, width=H):
        super().__init__()
        self.ih, self.hh = nn.Linear(width, width), nn.Linear(width, width)
        self.double()

    def forward(self, x, state):
        h, mask = state
        h = (self.ih((x * x * self.ih.bias.exp()).log()) + self.hh(h * mask)).tanh()
        return h * 2, (h, mask)


def hooked():
    cell = Masked()
    cell.hh.register_forward_hook(lambda *_: None)
    return cell


def by_segment(cell, xs, state, lengths, resets, reverse):
    """Each segment of each sequence, alone."""
    ys, lasts = torch.zeros_like(xs), []
    for row, length in enumerate(lengths):
        cuts = sorted({0, length, *(time for time in range(length) if resets[time, row])})
        h, mask = (each[row : row + 1] for each in state)
        segments = list(zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        for index, (first, last) in enumerate(reversed(segments) if reverse else segments):
            h = h * 0 if index > 0 or (resets[0, row] and not reverse) else h
            ys[first:last, row : row + 1], (h, _) = loop(cell, xs[first:last, row : row + 1], (h, mask), reverse)
        lasts.append(h)
    return ys, (torch.cat(lasts), state[1])


@pytest.mark.filterwarnings("ignore:.*runs as a Python loop")
@pytest.mark.parametrize("make", [Masked, hooked], ids=["program", "loop"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.usefixtures("anywhere")
def test_lengths_and_resets_run_each_segment_alone(make, reverse, batch_first):
    cell, lengths, resets, state = make(), [3, T, 0, 1, 5], torch.rand(T, B) < 0.4, (normal(B, H), normal(B, H))
    xs = torch.randn(T, B, H, dtype=torch.float64)
    xs[torch.arange(T)[:, None] >= torch.tensor(lengths)] = torch.nan
    leaves = [xs.requires_grad_(), *state, *cell.parameters()]
    given, flags = (xs.transpose(0, 1), resets.t()) if batch_first else (xs, resets)
    options = {"reverse": reverse, "batch_first": batch_first, "strict": make is Masked}
    ys, last = recurra.scan(cell, given, state, lengths=lengths, resets=flags, **options)
    assert last[1] is state[1]
    results = ys.transpose(0, 1) if batch_first else ys, last
    assert_same(
        with_gradients(results, leaves), with_gradients(by_segment(cell, xs, state, lengths, resets, reverse), leaves)
    )


@pytest.mark.usefixtures("anywhere")
def test_no_nan_crosses_a_reset():
    xs, resets = torch.ones(T, B, H), torch.zeros(T, B, dtype=torch.bool)
    xs[1], resets[3] = torch.nan, True
    ys, _ = scan(lambda x, h: h + x, xs, torch.zeros(B, H), resets=resets)
    assert ys[:, 0, 0].nan_to_num(-1).tolist() == [1, -1, -1, 1, 2, 3]


@pytest.mark.parametrize(("batch", "width"), [(101, 64), (3, 400)], ids=["batch", "products"])
def test_threads_change_nothing(batch, width):
    cell, xs, state = Masked(width), normal(40, batch, width), (normal(batch, width), normal(batch, width))
    lengths, before, found = torch.randint(41, (batch,)), torch.get_num_threads(), []
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            found.append(with_gradients(scan(cell, xs, state, lengths=lengths), [*state, *cell.parameters()]))
        assert_is_the_loop(cell, xs, state)
    finally:
        torch.set_num_threads(before)
    assert_same(*found)


@pytest.mark.usefixtures("anywhere")
def test_a_result_like_the_state_is_the_state():
    cell, layer, xs, h = nn.LSTMCell(H, H).double(), nn.LSTM(H, H).double(), normal(T, B, H), normal(B, H)
    layer.load_state_dict({f"{name}_l0": value for name, value in cell.state_dict().items()})
    y, (h_n, c_n) = layer(xs, (h[None], h[None]))
    assert_same(tensors(scan(cell, xs, (h, h))), [y, h_n[0], c_n[0]])


@pytest.mark.usefixtures("anywhere")
def test_structures_and_shapes_are_kept():
    pair = collections.namedtuple("pair", "a b")

    def cell(x, state):
        grid, number = x
        return (state.a > 0, (grid * state.a).sum((1, 2))), pair(state.b * number[:, None, None], state.a)

    xs, state = (normal(T, B, 2, 3), normal(T, B)), pair(normal(B, 2, 3), normal(B, 2, 3))
    assert_is_the_loop(cell, xs, state)
    assert type(scan(cell, xs, state)[1]) is pair


@pytest.mark.usefixtures("anywhere")
def test_odd_memory_is_read_as_its_values():
    xs = torch.randn(H, B, T, dtype=torch.complex128).conj().imag.permute(2, 1, 0)
    assert_is_the_loop(lambda x, h: (h * x, h + x), xs, normal(1, 1).expand(B, H))


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"cell": 3}, TypeError, "module or a function, not int"),
        ({"state": None}, TypeError, "state holds a NoneType"),
        ({"xs": (torch.ones(3, B, H), torch.ones(4, B, H))}, ValueError, "3, 4 steps"),
        ({"xs": torch.ones(0, B, H)}, ValueError, "no steps"),
        ({"lengths": [1, 2]}, ValueError, r"shape \(2,\); a batch of 5"),
        ({"lengths": [1, 2, 3, 4, 7]}, ValueError, "holds 7; each must be from 0 to 6"),
        ({"lengths": torch.ones(B)}, TypeError, "must hold integers"),
        ({"resets": torch.ones(T, B)}, TypeError, "bool tensor"),
        ({"resets": torch.ones(B, T, dtype=torch.bool)}, ValueError, r"needs \(6, 5\)"),
        ({"cell": lambda x, h: (h, h, h)}, TypeError, r"its new state, or \(output, state\)"),
        ({"cell": lambda x, h: h @ h}, RuntimeError, "cannot be multiplied"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_a_mistake_is_named(change, error, cause, strict):
    arguments = {"cell": lambda x, h: h + x, "xs": torch.ones(T, B, H), "state": torch.ones(B, H)} | change
    with pytest.raises(error, match=cause):
        recurra.scan(**arguments, strict=strict)


@pytest.mark.parametrize("hoisting", Hoisting)
@pytest.mark.usefixtures("anywhere")
def test_second_derivatives_and_torch_func_are_the_loops(hoisting, monkeypatch):
    monkeypatch.setattr("recurra.scanning._cache._hoisting", lambda *_: hoisting)
    cell, xs, state, resets = Masked(), normal(T, B, H), (normal(B, H), normal(B, H)), torch.rand(T, B) < 0.3
    leaves, lengths = [xs, *state, *cell.parameters()], [3, T, 0, 1, 5]

    def derivatives(run):
        slopes = torch.autograd.grad(run(xs)[0].square().sum(), leaves, create_graph=True)
        rows = torch.autograd.functional.jacobian(lambda xs: run(xs)[1][0].sum(1), xs, vectorize=True)
        tangent = torch.func.jvp(lambda xs: run(xs)[0], (xs,), (torch.ones_like(xs),))[1]
        return [*with_gradients(slopes, leaves), rows, tangent, torch.func.grad(lambda xs: run(xs)[0].sum())(xs)]

    assert_same(
        derivatives(lambda xs: scan(cell, xs, state, lengths=lengths, resets=resets, reverse=True)),
        derivatives(lambda xs: by_segment(cell, xs, state, lengths, resets, True)),
    )


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.usefixtures("anywhere")
def test_a_checkpoint_draws_the_same_masks_again(reentrant):
    def run(xs, h):
        return scan(lambda x, h: (F.dropout(h, 0.25 + reentrant / 4) * x).tanh() + x, xs, h)[0]

    leaves, found = [normal(T, B, H), normal(B, H)], []
    for wrapped in lambda *given: checkpoint(run, *given, use_reentrant=reentrant), run:
        torch.manual_seed(3)
        copies = copy.deepcopy(leaves)
        wrapped(*copies).sum().backward()
        found.append([each.grad for each in copies])
    assert_same(*found)


@pytest.mark.usefixtures("anywhere")
def test_inference_mode_and_autocast(device):
    with torch.inference_mode():
        cell, xs, state = Masked().float(), torch.randn(T, B, H), (torch.randn(B, H), torch.randn(B, H))
        assert_same(tensors(scan(cell, xs, state)), tensors(loop(cell, xs, state)), 2e-6)
    cell, xs, state = Masked().float(), xs.clone(), mapped(torch.clone, state)
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = scan(cell, xs, state), loop(cell, xs, state)
    found = (with_gradients(each, [*cell.parameters()]) for each in (ours, theirs, loop(cell, xs, state)))
    for actual, incumbent, truth in zip(*found, strict=True):
        assert actual.dtype == incumbent.dtype
        assert error_of(actual, truth) <= max(FLOORS["bfloat16"], 2 * error_of(incumbent, truth))


class Whole(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = Masked()

    def forward(self, xs, h):
        return recurra.scan(self.cell, xs + 1, (h, h * 2))[0] * 2


def test_compiled_graphs_do_not_grow_with_the_steps_and_exports_are_right():
    model, h, sizes = Whole(), normal(B, H), []
    compiled = torch.compile(model, backend=lambda graph, _: sizes.append(len(graph.graph.nodes)) or graph)
    xs = normal(200, B, H)
    with recurra.report():
        assert_same(*(with_gradients(run(xs, h), [xs, h]) for run in (compiled, model)))
    torch.compiler.reset()
    assert sum(sizes) < 30
    exported = torch.export.export(model, (xs[:3].detach(), h.detach())).module()
    assert_same([exported(xs[3:6], h)], [model(xs[3:6], h)])


def test_a_compiled_cell_is_traced_as_itself():
    cell = Masked()
    compiled = torch.compile(cell, backend=lambda *_: pytest.fail("it was compiled"))
    xs, state = normal(T, B, H), (normal(B, H), normal(B, H))
    assert_same(tensors(scan(compiled, xs, state)), tensors(loop(cell, xs, state)))


@pytest.mark.usefixtures("anywhere")
def test_a_weight_that_a_trace_has_cached_serves_others():
    linear, xs, h = nn.utils.parametrizations.weight_norm(nn.Linear(H, H).double()), normal(T, B, H), normal(B, H)
    found = []
    for run in scan, loop:
        with nn.utils.parametrize.cached():
            results = run(lambda x, h: (h, linear(h).tanh() + x), xs, h)[0], linear.weight
        found.append(with_gradients(results, [*linear.parameters()]))
    assert_same(*found)


@pytest.mark.usefixtures("anywhere")
def test_the_state_may_be_carried_on_in_place_before_backward():
    weight, xs, h = normal(H), normal(T, B, H).detach(), normal(B, H).detach()

    def cell(x, h):
        return (h.detach() > 0).double(), (h * 0.9 + x * weight).tanh()

    expected = with_gradients(loop(cell, xs, h)[1], [weight])
    ys, last = scan(cell, xs, h)
    h.copy_(last.detach())
    assert not ys.requires_grad
    assert_same(with_gradients(last, [weight]), expected)


def test_a_retained_graph_gives_the_same_gradients_again(device):
    cell, xs, state = build("peephole_lstm", Size(6, 5, 3, 24), torch.float32, torch.float32, device)
    loss, wanted = scan(cell, xs, state)[0].square().sum(), leaves_of(cell, xs, state)
    assert_same(*(torch.autograd.grad(loss, wanted, retain_graph=keeps) for keeps in (True, False)), 0)


@pytest.mark.parametrize("name", CASES)
def test_training_takes_no_more_memory_than_the_loop(name, device):
    case = Case(
        name, Size(T=100, B=4 if device == "cpu" else 32, I=32, H=128), torch.float32, True, torch.device(device)
    )
    calls = [case.call(way, draws=True) for way in ("recurra", "loop")]
    for call in calls:
        call()
    assert peak_bytes(calls[0], torch.device(device)) <= peak_bytes(calls[1], torch.device(device))


@pytest.mark.usefixtures("anywhere")
def test_a_call_holds_no_tensor_until_the_next_collection():
    cell, state = nn.LSTMCell(H, H).double(), (normal(B, H), normal(B, H))
    scan(cell, normal(T, B, H), state)
    gc.disable()
    try:
        xs = normal(T, B, H)
        given = weakref.ref(xs)
        scan(cell, xs, state)[0].sum().backward()
        del xs
        assert given() is None
    finally:
        gc.enable()


def test_threads_trace_and_run_at_once():
    def work(rate):
        cell = lambda x, h: (h, (h * rate + x).tanh())  # noqa: E731
        found[rate] = torch.allclose(scan(cell, xs, h)[0], loop(cell, xs, h)[0], 0, 1e-12)

    xs, h, found = normal(T, B, H), normal(B, H), {}
    threads = [threading.Thread(target=work, args=[index / 7]) for index in range(6)]
    for act in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            act(thread)
    assert [*found.values()] == [True] * 6
    assert torch._dynamo.eval_frame._stance.stance == "default"


def test_explain_and_the_report_say_what_runs_where():
    xs, state = normal(T, B, H), (normal(B, H), normal(B, H))
    forward, backward = recurra.explain(Masked(), xs, state, lengths=[1] * B)
    assert forward.reason.startswith(
        "hoisted: multiply (2 times), log, product 8 x 8, add; constant: state 1; at each step: product 8 x 8;"
    )
    assert (backward.pass_, backward.kernel) == ("backward", forward.kernel)
    assert recurra.explain(hooked(), xs, state)[0].kernel == "pytorch"
    with recurra.report() as found:
        scan(Masked(), xs, state)
        with pytest.warns(UserWarning, match="has a hook"):
            recurra.scan(hooked(), xs, state)
    ran, left = str(found).split("\n\n")
    assert ran.splitlines()[1].split()[:8] == ["scan(Masked)", "cpu", "float64", "train", "6", "5", "1", forward.kernel]
    assert "its Linear has a hook" in left
