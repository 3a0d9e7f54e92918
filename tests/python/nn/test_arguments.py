"""Every mistake raises an error that names it, of the type that PyTorch raises where PyTorch means to."""

import math

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.testing._internal.two_tensor import TwoTensor

from recurra.nn import GRU, LSTM, RNN

BAD_LAYERS = [
    (lambda: LSTM(3, 0), ValueError, "hidden_size"),
    (lambda: GRU(3, 4, dropout=1.5), ValueError, "dropout"),
    (lambda: LSTM(3, 4, proj_size=4), ValueError, "proj_size"),
    (lambda: GRU(3, 4, proj_size=2), ValueError, "proj_size"),
    (lambda: RNN(3, 4, nonlinearity="gelu"), ValueError, "gelu"),
    (lambda: GRU(3, 4, cell_clip=1.0), TypeError, "cell_clip"),
    (lambda: LSTM(3, 4, cell_clip=0), ValueError, "cell_clip is 0"),
    (lambda: LSTM(3, 4, cell_clip=math.nan), ValueError, "cell_clip is nan"),
    (lambda: LSTM(3, 4, cell_clip="1"), TypeError, "cell_clip"),
    (lambda: LSTM(3, 4, reverse=1), TypeError, "reverse"),
    (lambda: RNN(3, 4, reverse=True, bidirectional=True), ValueError, "one-way"),
]


@pytest.mark.parametrize(("build", "error", "message"), BAD_LAYERS)
def test_a_bad_layer_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def packed(data, *batch_sizes, dtype=torch.int64):
    return PackedSequence(data, torch.tensor(batch_sizes, dtype=dtype))


def unsorted(x):
    return pack_padded_sequence(x, [2, 5], enforce_sorted=False)


def flags(x):
    return x[..., 0] > 0


# Each is given an LSTM(3, 4), a good input [5, 2, 3] and a good state [1, 2, 4].
BAD_CALLS = {
    "1-D input": (lambda f, x, h: f(x[0, 0]), ValueError, "2D or 3D, got 1D"),
    "4-D input": (lambda f, x, h: f(x[None]), ValueError, "2D or 3D, got 4D"),
    "narrow input": (lambda f, x, h: f(x[..., :2]), RuntimeError, "Expected 3, got 2"),
    "no steps": (lambda f, x, h: f(x[:0]), RuntimeError, "sequence length is 0"),
    "input's type": (lambda f, x, h: f(x.double()), ValueError, "float64.*weight_ih_l0.*float32"),
    "integer input": (lambda f, x, h: f(x.long()), ValueError, "int64"),
    "input's device": (lambda f, x, h: f(x.to("meta")), RuntimeError, "weight_ih_l0 is on c.*input is on meta"),
    "array": (lambda f, x, h: f(x.cpu().numpy()), TypeError, "not ndarray"),
    "h_0's batch": (lambda f, x, h: f(x, (h[:, :1], h)), RuntimeError, r"h_0 has shape \(1, 1, 4\).*\(1, 2, 4\)"),
    "c_0's width": (lambda f, x, h: f(x, (h, h[..., :3])), RuntimeError, r"c_0 has shape \(1, 2, 3\)"),
    "state's rank": (lambda f, x, h: f(x[:, 0], (h, h)), RuntimeError, r"needs \(1, 4\)"),
    "state's type": (lambda f, x, h: f(x, (h, h.double())), RuntimeError, "c_0 has dtype torch.float64"),
    "state's device": (lambda f, x, h: f(x, (h.to("meta"), h)), RuntimeError, "h_0 is on meta"),
    "bare state": (lambda f, x, h: f(x, torch.stack([h, h])), TypeError, "pair of tensors"),
    "three states": (lambda f, x, h: f(x, (h, h, h)), RuntimeError, "length 3"),
    "missing state": (lambda f, x, h: f(x, (h, None)), TypeError, "c_0 must be a tensor"),
    "GRU's pair": (lambda f, x, h: GRU(3, 4).to(x.device)(x, (h, h)), TypeError, "hx must be a tensor"),
    "packed width": (lambda f, x, h: f(unsorted(x[..., :2])), RuntimeError, "Expected 3, got 2"),
    "packed rank": (lambda f, x, h: f(unsorted(x[:, :, None])), RuntimeError, "must be 2-D"),
    "packed state": (lambda f, x, h: f(unsorted(x), (h.repeat(1, 2, 1), h)), RuntimeError, "h_0 has shape"),
    "rising sizes": (lambda f, x, h: f(packed(x[:, 0], 2, 3)), RuntimeError, "must not increase"),
    "too many rows": (lambda f, x, h: f(packed(x[:, 0], 3, 3)), RuntimeError, "sum to 6.*5 rows"),
    "too few rows": (lambda f, x, h: f(packed(x[:, 0], 2, 2)), RuntimeError, "sum to 4.*5 rows"),
    "empty step": (lambda f, x, h: f(packed(x[:, 0], 5, 0)), RuntimeError, r"batch_sizes\[1\] is 0"),
    "no sizes": (lambda f, x, h: f(packed(x[:, 0])), RuntimeError, "batch_sizes"),
    "sizes' type": (lambda f, x, h: f(packed(x[:, 0], 3, 2, dtype=torch.int32)), RuntimeError, "int32"),
    "short order": (
        lambda f, x, h: f(unsorted(x)._replace(sorted_indices=torch.tensor([0])), (h, h)),
        RuntimeError,
        "sorted_indices has shape",
    ),
    "packed lengths": (lambda f, x, h: f(unsorted(x), lengths=[2, 5]), ValueError, "own lengths"),
    "lengths' count": (lambda f, x, h: f(x, lengths=[1, 2, 3]), RuntimeError, r"\(3,\).*needs \(2,\)"),
    "lengths' type": (lambda f, x, h: f(x, lengths=[1.5, 2]), TypeError, "integers"),
    "lengths as text": (lambda f, x, h: f(x, lengths="12"), TypeError, "lengths must be"),
    "lengths' device": (lambda f, x, h: f(x, lengths=torch.ones(2, device="meta").long()), RuntimeError, "on meta"),
    "resets' shape": (lambda f, x, h: f(x, resets=flags(x).T), RuntimeError, r"\(2, 5\).*needs \(5, 2\)"),
    "resets' type": (lambda f, x, h: f(x, resets=x[..., 0]), TypeError, "torch.bool"),
    "resets' device": (lambda f, x, h: f(x, resets=flags(x).to("meta")), RuntimeError, "resets is on meta"),
    "resets as a list": (lambda f, x, h: f(x, resets=[True]), TypeError, "resets must be a tensor"),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_is_refused(device, name):
    call, error, message = BAD_CALLS[name]
    with pytest.raises(error, match=message):
        call(LSTM(3, 4).to(device), torch.randn(5, 2, 3, device=device), torch.randn(1, 2, 4, device=device))


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda weight: weight[:, :2], RuntimeError, r"weight_hh_l1 has shape \(16, 2\); this 2-layer LSTM needs"),
        (lambda weight: weight.half(), ValueError, "weight_hh_l1 has dtype torch.float16"),
        (lambda weight: weight.to("meta"), RuntimeError, "weight_hh_l1 is on meta"),
        (lambda weight: None, TypeError, "weight_hh_l1 must be a tensor"),
    ],
)
def test_a_bad_weight_is_refused(device, spoil, error, message):
    layer = LSTM(3, 4, 2).to(device)
    layer.weight_hh_l1 = spoil(layer._parameters.pop("weight_hh_l1"))
    with pytest.raises(error, match=message):
        layer(torch.randn(5, 2, 3, device=device))


def test_a_type_that_the_engine_lacks_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="complex64"):
        GRU(3, 4, dtype=torch.complex64)(torch.randn(5, 2, 3, dtype=torch.complex64))


def test_a_state_with_no_memory_of_its_own_is_not_taken_for_zeros():
    h = torch.randn(1, 2, 4)
    with pytest.raises((TypeError, RuntimeError), match=r"no memory of its own|data pointer"):
        GRU(3, 4)(torch.randn(5, 2, 3), TwoTensor(h, h))


def test_forward_mode_refuses_the_lengths_that_the_engine_does():
    layer, x = GRU(3, 4), torch.randn(5, 2, 3)
    with pytest.raises(ValueError, match=r"lengths\[1\] is 6"):
        torch.func.jvp(lambda x: layer(x, lengths=[1, 6]), (x,), (x,))
