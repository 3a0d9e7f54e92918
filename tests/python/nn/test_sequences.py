"""Lengths, resets, packing and the options of the fused call, against torch.nn run on one piece at a time."""

import itertools
import math

import pytest
import torch
from cases import HIDDEN, assert_identical, every_cell, flatten, make_layer, train_step
from oracle import assert_near, floor_of
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra


def twins(cell, device, *args, **kwargs):
    """Our layer, and PyTorch's with the same weights in float64 on the CPU."""
    ours, stock = (
        make_layer(cell, 13, HIDDEN, *args, **kwargs),
        make_layer(cell, 13, HIDDEN, *args, nn=torch.nn, **kwargs),
    )
    stock.load_state_dict(ours.state_dict())
    return ours.to(device), stock.double()


def as_hx(cell, h):
    return (h, h * 2) if cell == "lstm" else h


@every_cell
def test_each_row_equals_that_row_run_alone(target, cell):
    ours, stock = twins(cell, target, 2, bidirectional=True)
    lengths, x, h = [3, 0, 7, 1, 5], torch.randn(7, 5, 13), torch.randn(4, 5, HIDDEN)
    for row, length in enumerate(lengths):
        x[length:, row] = math.nan
    y, *final = flatten(ours(x.to(target), as_hx(cell, h.to(target)), lengths=torch.tensor(lengths, device=target)))
    for row, length in enumerate(lengths):
        states = [state[:, row] for state in final]
        assert not y[length:, row].any()
        if length == 0:
            assert_identical(states, flatten(as_hx(cell, h[:, row].to(target))))
        else:
            alone = stock(x[:length, row].double(), as_hx(cell, h[:, row].double()))
            assert_near([y[:length, row], *states], flatten(alone), floor_of("tf32", target))


@every_cell
def test_each_segment_equals_that_segment_run_alone_even_beside_nan(target, cell):
    ours, stock = twins(cell, target, 2, bidirectional=True)
    x, resets = torch.randn(12, 13), torch.zeros(12, dtype=torch.bool)
    starts = [0, 3, 4, 7, 12]
    resets[starts[1:-1]] = True
    x[5] = math.nan
    ours_x, stock_x = x.to(target, copy=True).requires_grad_(), x.double().requires_grad_()
    y = ours(ours_x, resets=resets.to(target))[0]
    expected = torch.cat([stock(stock_x[start:end])[0] for start, end in itertools.pairwise(starts)])
    clean = [0, 1, 2, 3, 7, 8, 9, 10, 11]
    assert y[4:7].isnan().all()
    assert_near([y[clean]], [expected[clean]], floor_of("tf32", target))
    assert torch.autograd.grad(y.square().sum(), ours_x)[0][clean].isfinite().all()


def test_resets_equal_a_loop_that_masks_the_state_before_each_step(target):
    ours, stock = twins("lstm", target)
    x, done, h = torch.randn(16, 11, 13), torch.rand(16, 11) < 0.2, torch.randn(1, 11, HIDDEN)
    state, ys = as_hx("lstm", h.double()), []
    for step, is_done in zip(x.double(), done, strict=True):
        y, state = stock(step[None], tuple(part * ~is_done[:, None] for part in state))
        ys.append(y)
    actual = ours(x.to(target), as_hx("lstm", h.to(target)), resets=done.to(target))
    assert_near(flatten(actual), [torch.cat(ys), *state], floor_of("tf32", target))


@every_cell
def test_no_gradient_crosses_a_reset(target, cell):
    layer = make_layer(cell, 13, HIDDEN, 2, bidirectional=True).to(target)
    x = torch.randn(9, 3, 13, device=target, requires_grad=True)
    h = torch.randn(4, 3, HIDDEN, device=target, requires_grad=True)
    resets = torch.zeros(9, 3, dtype=torch.bool, device=target)
    resets[3] = resets[6] = True
    dx, dh = torch.autograd.grad(layer(x, as_hx(cell, h), resets=resets)[0][3:6].sum(), (x, h))
    assert [bool(step.any()) for step in dx] == [False] * 3 + [True] * 3 + [False] * 3
    assert not dh.any()


def test_lengths_may_be_any_sequence_of_integers(device):
    layer, x = recurra.nn.GRU(13, HIDDEN).to(device), torch.randn(7, 3, 13, device=device)
    plain = torch.tensor([2, 7, 0])
    expected = layer(x, lengths=plain)
    strided = torch.tensor([2, 9, 7, 9, 0, 9], device=device)[::2]
    for lengths in ([2, 7, 0], (2, 7, 0), plain.numpy(), plain.to(device, torch.int32), plain.byte(), strided):
        assert_identical(layer(x, lengths=lengths), expected)
    assert_identical(layer(x[:, 0], lengths=torch.tensor(2)), layer(x[:, 0], lengths=[2]))


@pytest.mark.parametrize("length", [-1, 8, 2**40])
def test_host_lengths_out_of_range_raise(device, length):
    layer, x = recurra.nn.GRU(13, HIDDEN).to(device), torch.randn(7, 3, 13, device=device)
    with pytest.raises(ValueError, match=rf"lengths\[1\] is {length}"):
        layer(x, lengths=[3, length, 1])


def test_device_lengths_out_of_range_are_clamped(gpu_target):
    layer, x = recurra.nn.LSTM(13, HIDDEN, bidirectional=True).cuda(), torch.randn(7, 4, 13, device="cuda")
    wild = torch.tensor([-1, 8, 2**40 + 2, -(2**40) + 2], device="cuda")
    assert_identical(train_step(layer, x, lengths=wild), train_step(layer, x, lengths=wild.clamp(0, 7)))


def test_a_batch_of_empty_rows_passes_states_and_their_gradients_through(target):
    layer, x = recurra.nn.LSTM(13, HIDDEN).to(target), torch.full((4, 3, 13), math.nan, device=target)
    h, c = (torch.randn(1, 3, HIDDEN, device=target, requires_grad=True) for _ in "hc")
    y, final = layer(x, (h, c), lengths=[0, 0, 0])
    dh, dc, *others = torch.autograd.grad(final, (h, c, *layer.parameters()), (c, h))
    assert_identical([*final, dh, dc], [h, c, c, h])
    assert not any(tensor.any() for tensor in (y, *others))


def test_a_packed_result_shares_its_input_s_bookkeeping(device):
    packed = pack_padded_sequence(torch.randn(7, 3, 13, device=device), [2, 7, 4], enforce_sorted=False)
    y, _, cells = recurra.nn.LSTM(13, HIDDEN).to(device)(packed, cell_states=True)
    for result in (y, cells):
        assert all(ours is given for ours, given in zip(result[1:], packed[1:], strict=True))


def test_long_and_wide_packed_batches_equal_padded_ones(lean_target):
    """Their tables are larger than the arguments of one kernel."""
    layer = recurra.nn.GRU(13, HIDDEN, bidirectional=True).to(lean_target)
    for lengths in (torch.tensor([4500, 10, 2777]), torch.randint(1, 4, (4500,))):
        x = torch.randn(int(lengths.max()), len(lengths), 13, device=lean_target)
        with torch.no_grad():
            y, h = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
            for place in {"cpu", lean_target}:
                expected = layer(x, lengths=lengths.to(place))
                assert_near([pad_packed_sequence(y)[0], h], expected, floor_of("tf32", lean_target))


def test_cell_states_are_those_of_a_loop_over_steps(target):
    ours, stock = twins("lstm", target, 2)
    x, state, expected = torch.randn(6, 3, 13), None, []
    for step in x.double():
        state = stock(step[None], state)[1]
        expected.append(state[1][-1])
    assert_near([ours(x.to(target), cell_states=True)[2]], [torch.stack(expected)], floor_of("tf32", target))


@every_cell
def test_reverse_equals_flipping_the_input_and_the_output(target, cell):
    ours, stock = twins(cell, target, 2)
    ours.reverse = True
    x = torch.randn(7, 3, 13)
    y, *final = flatten(stock(x.flip(0).double()))
    assert_near(flatten(ours(x.to(target))), [y.flip(0), *final], floor_of("tf32", target))


def test_cell_clip_bounds_the_cell_state_and_keeps_nan(target):
    x = 5 * torch.randn(9, 3, 13, device=target)
    x[4, 2] = math.nan
    cells = recurra.nn.LSTM(13, HIDDEN, cell_clip=0.25).to(target)(x, cell_states=True)[2]
    assert (cells[:, :2].min(), cells[:, :2].max()) == (-0.25, 0.25)
    assert cells[4:, 2].isnan().all()
