"""What is particular to users' cells on a GPU. The other files here run on one too."""

import pytest
import torch
import torch.nn.functional as F
from looping import assert_is_the_loop, assert_same, loop, normal, scan, tensors, with_gradients
from oracle import FLOORS, error_of
from torch import nn

import recurra
from recurra.bench._command import allowing_tf32
from recurra.bench._scan import Case
from recurra.bench._timing import capturable_stream, capture
from recurra.bench._user_cases import Size, build, leaves

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", 0)


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16", "float64"])
@pytest.mark.parametrize("name", ["slstm", "ln_lstm", "cfc", "block_gru"])
def test_each_strategy_meets_the_error_rule(gpu_target, name, precision):
    dtype = getattr(torch, precision, torch.float32)
    with allowing_tf32(precision == "tf32"):
        assert Case(name, Size(T=9, B=11, I=5, H=24), dtype, True, GPU).failure() is None


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["plif", "ln_lstm", "block_gru"])
def test_each_strategy_repeats_itself(gpu_target, name):
    call = Case(name, Size(T=4, B=5, I=3, H=24), torch.float32, True, GPU).call("recurra")
    first, second = call(), call()
    assert all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize(
    ("name", "size", "dtype"),
    [
        ("peephole_lstm", Size(5, 700, 3, 300), torch.float32),
        ("peephole_lstm", Size(4, 3, 3, 1500), torch.float16),
        ("ln_gru", Size(3, 2, 3, 3000), torch.float32),
        ("cornn", Size(3, 20011, 1, 3), torch.float32),
        ("block_gru", Size(3, 40, 7, 1024), torch.bfloat16),
        ("augru", Size(1, 1, 2, 1), torch.float32),
    ],
)
def test_large_and_odd_sizes(name, size, dtype):
    assert Case(name, size, dtype, True, GPU).failure() is None


def test_a_cell_with_no_product_may_be_wider_than_registers_and_shared_memory():
    with GPU:
        for width in 9000, 70000:
            cell = lambda x, h: (h, F.layer_norm(h.roll(5, 1) + x, h.shape[1:]).tanh())  # noqa: E731
            assert_is_the_loop(cell, normal(3, 2, width), normal(2, width))


@pytest.mark.parametrize("tf32", [False, True])
def test_sequences_and_operands_of_any_magnitude_keep_their_precision(gpu_target, tf32):
    with GPU, allowing_tf32(tf32):
        w, sizes = torch.randn(2, 40, 40) / 7, torch.logspace(-25, 25, 6)[:, None]
        state = torch.randn(6, 40) * sizes, torch.randn(6, 40) / sizes
        state[0][3, 7] = torch.nan

        def cell(x, state, w=w):
            return x, (state[0] @ w[0], state[1] @ w[1])

        ours = torch.cat(scan(cell, torch.zeros(3, 6, 1), state)[1])
        truth = torch.cat(
            loop(lambda x, s: cell(x, s, w.double()), torch.zeros(3, 6, 1), [s.double() for s in state])[1]
        )
    assert ours[3].isnan().all()
    for row in {*range(12)} - {3}:
        assert error_of(ours[row].double(), truth[row]) <= 2 * FLOORS["float16" if tf32 else "float32"]


@pytest.mark.parametrize("name", ["peephole_lstm", "ln_gru", "keras_gru"])
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_autocast_meets_the_error_rule(name, narrow):
    def run(runner, dtype, enabled):
        cell, xs, state = build(name, Size(12, 9, 16, 48), torch.float32, dtype, GPU)
        with torch.autocast("cuda", narrow, enabled):
            results = runner(cell, xs, state)
        return with_gradients(results, leaves(cell, xs, state))

    found = run(scan, torch.float32, True), run(loop, torch.float32, True), run(loop, torch.float64, False)
    for ours, theirs, truth in zip(*found, strict=True):
        assert ours.dtype == theirs.dtype
        floor = FLOORS[str(narrow).removeprefix("torch.")]
        assert error_of(ours.double(), truth) <= max(floor, 2 * error_of(theirs.double(), truth))


def test_a_graph_replays_both_passes_on_new_numbers_and_lengths(gpu_target):
    cell, xs, state = build("slstm", Size(6, 5, 1, 24), torch.float64, torch.float64, GPU)
    lengths, wanted = torch.full((5,), 6, device=GPU), leaves(cell, xs, state)

    def call():
        ys, last = scan(cell, xs, state, lengths=lengths, reverse=True)
        return [each.detach() for each in (ys, *last, *torch.autograd.grad(ys.square().sum(), wanted))]

    with capturable_stream(GPU):
        call()
        graph, results = capture(call)
        with torch.no_grad():
            xs.normal_(), cell.recurrent.mul_(0.5), lengths.copy_(torch.tensor([0, 2, 6, 1, 4]))
        graph.replay()
        assert_same(results, call(), 0)


def test_a_number_on_the_cpu_is_followed():
    rate = torch.tensor(0.5, dtype=torch.float64)
    with GPU:
        for _ in range(2):
            assert_is_the_loop(lambda x, h: (h, (h * rate + x).tanh()), normal(4, 3, 5), normal(3, 5))
            rate.add_(1)


def test_a_cell_with_too_many_tensors_runs_as_the_loop():
    with GPU:
        weights, xs, h = [normal(5) for _ in range(90)], normal(4, 3, 5), normal(3, 5)

    def cell(x, h):
        return h, sum((h * weight + x).sin() for weight in weights)

    with pytest.warns(UserWarning, match="tensors, and a GPU's takes 240"):
        assert_same(tensors(recurra.scan(cell, xs, h)), tensors(loop(cell, xs, h)))


def test_explain_and_the_report_name_the_kernels(gpu_target):
    cell, xs, h = nn.GRUCell(3, 24, device=GPU), torch.ones(4, 2, 3, device=GPU), torch.ones(2, 24, device=GPU)
    forward, backward = recurra.explain(cell, xs, h)
    assert forward.reason.startswith("hoisted: product 3 x 72; at each step: product 24 x 72;")
    assert forward.kernel == backward.kernel == recurra._backend.forced.get()
    with recurra.report() as found:
        scan(cell, xs, h)
    assert str(found).splitlines()[1].split()[:8] == [
        "scan(GRUCell)",
        "cuda:0",
        "float32",
        "train",
        "4",
        "2",
        "1",
        forward.kernel,
    ]
