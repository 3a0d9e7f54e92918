"""Empty and huge tensors, values that are not finite, and memory."""

import math

import pytest
import torch
from cases import (
    DTYPES,
    HIDDEN,
    Case,
    assert_identical,
    every_cell,
    flatten,
    has_strategy,
    make_layer,
    tf32,
    train_step,
)
from oracle import FLOORS, assert_near, check, check_all, floor_of

import recurra
from recurra._backend import forced
from recurra.nn import _ambient, _arguments, _engine, _layers


@every_cell
def test_biases_and_state_drive_a_layer_with_no_inputs(target, cell):
    layouts = ("dense", "device-lengths")
    check_all([Case(cell, input=0, layers=2, direction="both", layout=layout) for layout in layouts], target)


@every_cell
@pytest.mark.parametrize("lengths", [None, []], ids=["dense", "lengths"])
def test_an_empty_batch_gives_empty_outputs_and_zero_gradients(device, cell, lengths):
    layer = make_layer(cell, 13, HIDDEN, 2, dropout=0.5, bidirectional=True).to(device)
    x = torch.randn(7, 0, 13, device=device, requires_grad=True)
    y, *final = flatten(layer(x, lengths=lengths))
    assert (y.shape, {state.shape for state in final}) == ((7, 0, 2 * HIDDEN), {(4, 0, HIDDEN)})
    leaves = [x, *layer.parameters()]
    assert_identical(torch.autograd.grad(y.sum(), leaves), [torch.zeros_like(leaf) for leaf in leaves])


def test_more_than_65535_steps_equal_two_calls_that_pass_the_state_on(lean_target):
    layer = recurra.nn.GRU(4, HIDDEN if lean_target == "cuda" else 5).to(lean_target)
    x = torch.randn(65541, 2, 4, device=lean_target, requires_grad=True)
    y, h = layer(x)
    first, middle = layer(x[:30000])
    second, last = layer(x[30000:], middle)
    joined, dy = torch.cat([first, second]), torch.randn_like(y)
    actual = [y, y[-9:], h, *torch.autograd.grad(y, x, dy)]
    expected = [joined, joined[-9:], last, *torch.autograd.grad(joined, x, dy)]
    assert_near(actual, expected, floor_of("tf32", lean_target))


def test_more_than_65535_sequences_meet_the_error_rule(lean_target):
    hidden = HIDDEN if lean_target == "cuda" else 3
    check(Case("tanh", input=4, hidden=hidden, steps=2, batch=65541, layout="host-lengths"), lean_target)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements_work():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 44 * 2**30:
        pytest.skip("needs 44 GiB of free GPU memory")
    steps, batch, width, rows = 2625, 8192, 101, [0, 8191]
    stock = torch.nn.RNN(width, width).half().double()
    layer = recurra.nn.RNN(width, width, device="cuda", dtype=torch.float16)
    layer.load_state_dict(stock.state_dict())
    x = torch.randn(steps, batch, width, device="cuda", dtype=torch.float16, requires_grad=True)
    assert x[:-20].numel() > 2**31
    dy = torch.zeros_like(x)
    dy[:, rows] = torch.randn_like(x[:, rows])

    def measures(y, dx, *others):
        return [y, y[-20:], dx, dx[-20:], *others]

    few = x.detach()[:, rows].cpu().double().requires_grad_()
    y = stock(few)[0]
    expected = measures(y, *torch.autograd.grad(y, [few, *stock.parameters()], dy[:, rows].cpu().double()))
    for name in ["auto", *filter(has_strategy, ("grid", "stepwise", "cluster"))]:
        print(name)
        with recurra.backend(name):
            with torch.no_grad():
                assert_near([layer(x)[0][-20:, rows]], [expected[1]], FLOORS["float16"])
            y = layer(x)[0]
        dx, *others = torch.autograd.grad(y, [x, *layer.parameters()], dy)
        y, dx = y.detach()[:, rows], dx[:, rows]
        torch.cuda.empty_cache()
        assert_near(measures(y, dx, *others), expected, FLOORS["float16"])
    del x, dy
    torch.cuda.empty_cache()


def test_sizes_past_a_limit_are_refused_before_any_work(device):
    x = torch.zeros(2**16, 2**16, 0, device=device)
    with pytest.raises(NotImplementedError, match="limit"):
        recurra.nn.GRU(0, HIDDEN).to(device)(x)


@every_cell
def test_nan_stays_in_its_own_row(target, cell):
    layer, x = make_layer(cell, 13, HIDDEN, 2).to(target), torch.randn(7, 11, 13, device=target)

    def run(x):
        y = layer(x.requires_grad_())[0]
        return y, torch.autograd.grad(y.square().sum(), x)[0]

    spoilt = x.clone()
    spoilt[3, 4, 0] = math.nan
    spoilt.view(torch.int32)[3, 9] = -1  # the NaN whose bits are all set
    (y, dx), (clean_y, clean_dx) = run(spoilt), run(x)
    others = [row for row in range(11) if row not in (4, 9)]
    assert y[3:, [4, 9]].isnan().all()
    assert_identical([y[:3], y[:, others], dx[:, others]], [clean_y[:3], clean_y[:, others], clean_dx[:, others]])


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh"])
@pytest.mark.parametrize("value", [math.inf, -math.inf, 1e30, 3e38])
def test_gates_saturate_on_an_enormous_input(target, cell, value):
    stock, x = make_layer(cell, 13, HIDDEN, nn=torch.nn), torch.randn(7, 3, 13)
    x[2, 1, 5] = value
    expected = flatten(stock.double()(x.double()))
    layer = recurra.accelerate(stock).to(target, torch.float32)
    results = train_step(layer, x.to(target))
    assert_near(results[: len(expected)], expected, floor_of("tf32", target))
    assert all(gradient.isfinite().all() for gradient in results[len(expected) + math.isinf(value) :])


@pytest.mark.parametrize("hidden", [HIDDEN, 101, 203])
@pytest.mark.parametrize("precision", ["tf32", "float32", "float16"])
def test_gates_saturate_on_an_infinity_in_any_unit_of_the_state(lean_target, hidden, precision):
    if hidden > 101 and forced.get() == "block":
        pytest.skip("no block holds this layer")
    dtype = DTYPES[precision]
    stock, x = torch.nn.LSTM(13, hidden).to(dtype), torch.randn(3, 4, 13).to(dtype)
    h, c = torch.randn(2, 1, 4, hidden).to(dtype)
    h[0, 0, 0], h[0, 1, hidden // 2], h[0, 2, -1] = math.inf, -math.inf, math.inf
    with torch.no_grad(), tf32(precision == "tf32"):
        expected = flatten(stock.double()(x.double(), (h.double(), c.double())))
        layer = recurra.accelerate(stock).to(lean_target, dtype)
        results = flatten(layer(x.to(lean_target), (h.to(lean_target), c.to(lean_target))))
    assert_near(results, expected, floor_of(precision, lean_target))


def test_an_infinite_cell_state_stays_so_and_leaves_the_output_finite(target):
    h = torch.zeros(1, 3, HIDDEN, device=target)
    y, (_, c) = recurra.nn.LSTM(13, HIDDEN).to(target)(torch.randn(7, 3, 13, device=target), (h, h + math.inf))
    assert y.isfinite().all()
    assert c.isposinf().all()


@pytest.mark.gpu
def test_the_call_after_running_out_of_memory_works():
    layer, x = recurra.nn.LSTM(13, HIDDEN).cuda(), torch.randn(7, 3, 13, device="cuda")
    large = torch.randn(1000, 1103, 13, device="cuda")  # its output fits below, and what backward needs does not
    expected = train_step(layer, x)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2 * large[..., 0].numel() * HIDDEN * 4
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            train_step(layer, large)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_identical(train_step(layer, x), expected)


@pytest.mark.gpu
@pytest.mark.nvidia
@every_cell
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_training_takes_no_more_memory_than_cudnn(cell, dtype):
    x = torch.randn(200, 70, 203, device="cuda", dtype=dtype, requires_grad=True)

    def peak(nn):
        layer = make_layer(cell, 203, 203, 2, nn=nn, device="cuda", dtype=dtype)
        gradients = []  # or autograd's thread may let go of one round's during the next
        for _ in range(2):  # the first round makes what the libraries keep for good
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            gradients += torch.autograd.grad(layer(x)[0].sum(), [x, *layer.parameters()])
        return (torch.cuda.max_memory_allocated() - before) / 2**20

    ours, theirs = peak(recurra.nn), peak(torch.nn)
    assert ours <= theirs, f"{ours:.0f} MiB against cuDNN's {theirs:.0f} MiB"


@torch.no_grad()
def test_inference_scratch_beyond_two_layers_outputs_is_bounded_in_steps(target):
    layer = recurra.nn.LSTM(13, HIDDEN, 3, bidirectional=True).to(target)

    def scratch(steps):
        x = torch.zeros(13, device=target).expand(steps, 11, 13)
        stack, weights = _layers.stack_of(layer), _layers.weights_of(layer)
        call, _ = _arguments.prepare(stack, False, _ambient.read(), x, None, None, None, None, weights, False)
        return _engine.plan(call, x, None, False)[0].plan.forward_bytes - steps * 11 * 2 * HIDDEN * 4

    assert scratch(2**23) <= 1.25 * scratch(2**18)  # the steps are cut into equal windows, whose size wavers


def test_inference_too_long_for_its_scratch_equals_training(lean_target):
    batch = 301 if lean_target == "cuda" else 11
    layer = recurra.nn.LSTM(13, HIDDEN, bidirectional=True).to(lean_target)
    x, resets = torch.randn(1501, batch, 13, device=lean_target), torch.rand(1501, batch, device=lean_target) < 0.03
    lengths = torch.randint(1502, (batch,))
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths.clamp(min=1), enforce_sorted=False)
    for source, options in [(x, {"lengths": lengths.to(lean_target), "resets": resets}), (packed, {})]:
        expected = flatten(layer(source, cell_states=True, **options))
        with torch.no_grad():
            actual = flatten(layer(source, cell_states=True, **options))
        errors = [((one - other).norm() / other.norm()).item() for one, other in zip(actual, expected, strict=True)]
        assert all(error <= floor_of("tf32", lean_target) for error in errors), (list(options), errors)
