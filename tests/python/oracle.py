"""Three ways to run a case (Recurra, torch.nn, a loop over steps) and the error rule that compares them."""

import contextlib
import math

import torch
from cases import CLIP, Data, flatten, reseed, tf32
from torch.nn.functional import linear
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra
from recurra._backend import forced

FLOORS = {"float64": 1e-12, "float32": 2e-6, "tf32": 1e-3, "float16": 1e-3, "bfloat16": 8e-3}
TINY = 128  # tensors with fewer elements are pooled


def floor_of(precision, device):
    return FLOORS["float32" if (precision, device) == ("tf32", "cpu") else precision]


def error_of(actual, expected):
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    difference = (actual - expected).norm().item()
    return difference and difference / (expected.norm().item() or math.ulp(0))


def assert_near(actual, expected, bound):
    """Compare two lists of tensors."""
    assert [tensor.shape for tensor in actual] == [tensor.shape for tensor in expected]
    errors = [error_of(*pair) for pair in zip(actual, expected, strict=True)]
    assert all(error <= bound for error in errors), f"errors {[f'{error:.1e}' for error in errors]} pass {bound:.0e}"


@contextlib.contextmanager
def poisoned_memory():
    """Fill new tensors with NaN, to expose what the engine reads without having written it."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def dropout_mask(rows, width, probability, device):
    """The scaled mask that the next call would put on its first layer's output, shown by a layer that passes it on."""
    with torch.random.fork_rng([0] if device == "cuda" else []), recurra.backend("auto"), torch.no_grad():
        probe = recurra.nn.RNN(1, width, 2, "relu", dropout=probability, device="meta", dtype=torch.float64)
        for weight in probe.to_empty(device=device).parameters():
            weight.zero_()
        probe.bias_ih_l0.fill_(1)
        probe.weight_ih_l1.fill_diagonal_(1)
        return probe(torch.zeros(1, rows, 1, device=device, dtype=torch.float64))[0][0].cpu()


class Layout:
    """Moves tensors between [T, B, ...] and the form in which a case passes them."""

    def __init__(self, case, lengths):
        self.case, self.lengths = case, lengths

    def to_layer(self, steps):
        case = self.case
        if case.layout.startswith("packed"):
            return pack_padded_sequence(steps, self.lengths, enforce_sorted=case.layout == "packed-sorted")
        if case.layout == "unbatched":
            return steps.squeeze(1)
        return steps.transpose(0, 1).contiguous() if case.batch_first else steps

    def from_layer(self, steps):
        if self.case.layout.startswith("packed"):
            return pad_packed_sequence(steps)[0]
        if self.case.layout == "unbatched":
            return steps.unsqueeze(1)
        return steps.transpose(0, 1) if self.case.batch_first else steps


def _leaves(tensors, device, dtype):
    return {name: tensor.to(device, dtype, copy=True).requires_grad_() for name, tensor in tensors.items()}


def _with_gradients(outputs, leaves, given):
    given = [given[name].to(output) for name, output in outputs.items()]
    gradients = torch.autograd.grad(list(outputs.values()), list(leaves.values()), given)
    results = outputs | {f"grad {name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
    return {name: tensor.detach().cpu() for name, tensor in results.items()}


def run_layer(case, data, device, dtype, nn=recurra.nn, training=True):
    layer, layout = case.layer(data.weights, device, dtype, nn), Layout(case, data.lengths)
    inputs, given, options = dict(data.inputs), dict(data.given), {}
    if case.layout.endswith("lengths"):
        options["lengths"] = data.lengths.to(device if case.layout == "device-lengths" else "cpu")
        inputs["x"] = inputs["x"].where(data.live, math.nan)
        given |= {name: given[name].where(data.live, math.nan) for name in given.keys() & {"y", "cell_states"}}
    if case.resets:
        options["resets"] = flatten(layout.to_layer(data.resets.to(device)))[0]
    if case.cell_states:
        options["cell_states"] = True
    inputs = _leaves(inputs, device, dtype)
    unbatched = case.layout == "unbatched"
    states = [state.squeeze(1) if unbatched else state for name, state in inputs.items() if name != "x"]
    hx = None if not states else tuple(states) if case.cell == "lstm" else states[0]

    reseed(case.seed, device)
    with torch.set_grad_enabled(training):
        y, final, *cells = layer(layout.to_layer(inputs["x"]), hx, **options)
    final = [state.unsqueeze(1) if unbatched else state for state in flatten(final)]
    outputs = dict(zip(given, [layout.from_layer(y), *final, *map(layout.from_layer, cells)], strict=True))
    if not training:
        return {name: output.cpu() for name, output in outputs.items()}
    return _with_gradients(outputs, inputs | dict(layer.named_parameters()), given)


def _step(case, x, h, c, weights):
    ih, hh, bias_ih, bias_hh, hr = weights
    if case.cell != "lstm":
        step = {"gru": torch.gru_cell, "tanh": torch.rnn_tanh_cell, "relu": torch.rnn_relu_cell}[case.cell]
        return step(x, h, ih, hh, bias_ih, bias_hh), c
    i, f, g, o = (linear(x, ih, bias_ih) + linear(h, hh, bias_hh)).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    c = c.clamp(-CLIP, CLIP) if case.clip else c
    h = o.sigmoid() * c.tanh()
    return h if hr is None else linear(h, hr), c


def _loop(case, x, h, c, weights, live, resets, reverse):
    hs, cs = [None] * case.steps, [None] * case.steps
    for step in reversed(range(case.steps)) if reverse else range(case.steps):
        if not reverse:
            h, c = h * ~resets[step], c * ~resets[step]
        next_h, next_c = _step(case, x[step], h, c, weights)
        h, c = next_h.where(live[step], h), next_c.where(live[step], c)
        hs[step], cs[step] = h * live[step], c * live[step]
        if reverse and step > 0:
            h, c = h * ~resets[step], c * ~resets[step]
    return torch.stack(hs), h, c, torch.stack(cs)


def run_loop(case, data, device, dtype, mask):
    leaves = _leaves(data.inputs | data.weights, device, dtype)
    x, live = leaves["x"], data.live.to(device)
    resets = live & (data.resets[..., None].to(device) if case.resets else False)
    h0 = leaves.get("h_0", x.new_zeros(data.given["h_n"].shape))
    c0 = leaves.get("c_0", x.new_zeros(*h0.shape[:2], case.hidden))
    passes = []
    for layer in range(case.layers):
        x = x * mask.to(x) if layer and case.dropout else x
        for suffix in ("", "_reverse")[: case.directions]:
            kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
            weights = [leaves.get(f"{kind}_l{layer}{suffix}") for kind in kinds]
            reverse = bool(suffix) or case.direction == "reverse"
            passes.append(_loop(case, x, h0[len(passes)], c0[len(passes)], weights, live, resets, reverse))
        x = torch.cat([outputs[0] for outputs in passes[-case.directions :]], 2)
    _, hn, cn, cells = zip(*passes, strict=True)
    cells = torch.cat(cells[-case.directions :], 2)
    outputs = {"y": x, "h_n": torch.stack(hn), "c_n": torch.stack(cn), "cell_states": cells}
    return _with_gradients({name: outputs[name] for name in data.given}, leaves, data.given)


def _mask_of(case, data, device):
    reseed(case.seed, device)
    shape = data.given["y"].shape
    if not case.layout.startswith("packed"):
        return dropout_mask(shape[0] * shape[1], shape[2], case.dropout, device).view(shape)
    packed = Layout(case, data.lengths).to_layer(data.given["y"])
    return pad_packed_sequence(packed._replace(data=dropout_mask(*packed.data.shape, case.dropout, device)))[0]


def _pools(expected):
    """Groups of names that are measured together."""
    pools = [[name] for name, tensor in expected.items() if tensor.numel() >= TINY]
    for is_gradient in (False, True):
        kin = [name for name in expected if name.startswith("grad") == is_gradient]
        tiny = [name for name in kin if expected[name].numel() < TINY]
        if tiny:
            pools.append(tiny if sum(expected[name].numel() for name in tiny) >= TINY else kin)
    return pools


def _errors(actual, expected):
    def pooled(tensors, names):
        return torch.cat([tensors[name].flatten() for name in names])

    return {"+".join(names): error_of(pooled(actual, names), pooled(expected, names)) for names in _pools(expected)}


def _worst(actual, expected):
    distance = (actual.double() - expected).abs().nan_to_num(math.inf)
    index = tuple(int(axis) for axis in torch.unravel_index(distance.argmax(), distance.shape))
    wrong = int((distance > 0.05 * expected.abs().max()).sum())
    return f"{wrong} of {tuple(distance.shape)} far off, at {index} {actual[index]:.6g} for {expected[index]:.6g}"


def check(case, device, adjust=None, select=None):
    """Assert the error rule, in training and in inference, and return the errors in training.

    Against float64, the error of each output and gradient is at most a floor, or twice PyTorch's on the same device.
    `adjust` edits the data first. `select` turns the results into the tensors to measure.
    """
    data, select = Data(case, adjust), select or dict
    mask = _mask_of(case, data, device) if case.dropout else None

    def run_pytorch(device, dtype):
        if case.is_stock:
            return select(run_layer(case, data, device, dtype, torch.nn))
        return select(run_loop(case, data, device, dtype, mask))

    expected, floor = run_pytorch("cpu", torch.float64), floor_of(case.precision, device)
    errors, faults, incumbent = {}, [], None
    with tf32(case.precision == "tf32"):
        for mode in ("inference", "training") if select is dict else ("training",):
            try:
                with poisoned_memory():
                    actual = select(run_layer(case, data, device, case.dtype, training=mode == "training"))
            except Exception as error:
                raise AssertionError(f"{error!r} in {mode} on {forced.get()} with {case}") from error
            assert {name: (tensor.shape, tensor.dtype) for name, tensor in actual.items()} == {
                name: (expected[name].shape, case.dtype) for name in actual
            }, case
            errors = _errors(actual, {name: expected[name] for name in actual})
            for name, error in errors.items():
                if error <= floor:
                    continue
                incumbent = incumbent or _errors(run_pytorch(device, case.dtype), expected)
                if not error <= 2 * incumbent[name]:
                    where = f"; {_worst(actual[name], expected[name])}" if name in actual else ""
                    faults.append(f"  {mode} {name}: {error:.2e}, PyTorch {incumbent[name]:.2e}{where}")
    sound = ", ".join(f"{name} {error:.0e}" for name, error in errors.items() if error <= floor)
    if faults:
        raise AssertionError(
            "\n".join([f"past {floor:.0e} on {forced.get()} with {case}", *faults, f"  sound: {sound}"])
        )
    return errors


def check_all(cases, device, adjust=None, select=None):
    """Report every case that fails, so that one run shows what they have in common."""
    failures, count = [], 0
    for case in cases:
        count += 1
        try:
            check(case.normalised(), device, adjust, select)
        except AssertionError as failure:
            failures.append(str(failure))
    assert count > 0
    if failures:
        raise AssertionError("\n".join([f"{len(failures)} of {count} cases failed", *failures]))
