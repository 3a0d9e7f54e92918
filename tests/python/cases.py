"""A case is one seeded call of one layer, described by every option that the layers have."""

import contextlib
import dataclasses
import math
import os
import re
import subprocess
import sys
import textwrap

import pytest
import torch

import recurra
from recurra._backend import forced
from recurra._machine import vendor_of

STRATEGIES = {"block": 0, "cluster": 9, "grid": 6, "stepwise": 0}  # and the compute capability that each needs
CELLS = ("lstm", "gru", "tanh", "relu")
# "tf32" is float32 with PyTorch's default switch, which is true float32 on a CPU and on HIP.
DTYPES = {
    "tf32": torch.float32,
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float64": torch.float64,
}
STOCK_LAYOUTS = ("dense", "unbatched", "packed", "packed-sorted")
LAYOUTS = (*STOCK_LAYOUTS, "host-lengths", "device-lengths")

# A GPU compiles a kernel for each class of sizes, so tests draw from short lists. Every strategy serves HIDDEN.
HIDDEN, PROJECTION = 45, 11
HIDDEN_SIZES = {
    "block": (19, HIDDEN, 101),
    "cluster": (HIDDEN, 203),
    "grid": (HIDDEN, 203),
    "stepwise": (7, 19, HIDDEN, 101),
}
CPU_HIDDEN_SIZES = (1, 3, 7, 16, 19, 33, HIDDEN, 67)
BATCH_SIZES = (1, 3, 11)
CLIP = 0.5


def on_amd():
    """Whether the GPU is served through HIP, be that AMD's or the stand-in."""
    return torch.cuda.is_available() and vendor_of(torch.device("cuda")) == "AMD"


def has_strategy(name):
    return name != "cluster" if on_amd() else torch.cuda.get_device_capability()[0] >= STRATEGIES.get(name, 0)


def hidden_sizes():
    return HIDDEN_SIZES.get(forced.get(), CPU_HIDDEN_SIZES)


def precisions(device):
    """Those that the forced back end serves."""
    if forced.get() in ("block", "cluster", "grid"):  # a block holds float64 only at the smaller sizes
        wide = ("float64",) if forced.get() == "grid" else ()
        return (*(() if on_amd() else ("tf32",)), "float32", "float16", "bfloat16", *wide)
    return tuple(name for name in DTYPES if device == "cuda" or name != "tf32")


def each_precision(device, wanted):
    served = precisions(device)
    return [name for name in wanted if name in served or (name == "tf32" and (device == "cpu" or on_amd()))]


@contextlib.contextmanager
def tf32(enabled):
    """Set the switch of recurrent layers, and that of the products in a loop over steps."""
    switches = [("cuda", "rnn"), ("cuda", "matmul")]
    before = [torch._C._get_fp32_precision_getter(*switch) for switch in switches]
    for switch in switches:
        torch._C._set_fp32_precision_setter(*switch, "tf32" if enabled else "ieee")
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            torch._C._set_fp32_precision_setter(*switch, value)


def reseed(seed, device="cpu"):
    """torch.manual_seed for one device, which is a hundred times quicker."""
    (torch.cuda if device == "cuda" else torch.default_generator).manual_seed(seed)


def make_layer(cell, *args, nn=recurra.nn, **kwargs):
    if cell in ("tanh", "relu"):
        return nn.RNN(*args, nonlinearity=cell, **kwargs)
    return getattr(nn, cell.upper())(*args, **kwargs)


def make_cell(cell, *args, **kwargs):
    if cell in ("tanh", "relu"):
        return torch.nn.RNNCell(*args, nonlinearity=cell, **kwargs)
    return getattr(torch.nn, f"{cell.upper()}Cell")(*args, **kwargs)


@contextlib.contextmanager
def uninstalled():
    """PyTorch's own kernels, within a test that has installed Recurra."""
    recurra.uninstall()
    try:
        yield
    finally:
        recurra.install()


def report_of(found):
    """The lines of what ran and of what was left, as a report prints them, each by its columns' titles."""
    tables = {}
    for part in str(found).split("\n\n"):
        titles, *rows = (re.split("  +", line) for line in part.splitlines())
        tables[titles[0]] = [dict(zip(titles, row, strict=True)) for row in rows]
    return tables.get("ran on Recurra", []), tables.get("left to PyTorch", [])


def flatten(results):
    """The tensors among a layer's results."""
    if isinstance(results, torch.nn.utils.rnn.PackedSequence):
        return [results.data]
    return [results] if torch.is_tensor(results) else [tensor for part in results for tensor in flatten(part)]


def train_step(layer, x, *args, **kwargs):
    """Every output, then the gradient of every parameter."""
    outputs = flatten(layer(x, *args, **kwargs))
    gradients = torch.autograd.grad(sum(output.square().sum() for output in outputs), list(layer.parameters()))
    return [*(output.detach() for output in outputs), *gradients]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def run_program(program, **environment):
    """In a process of its own, with these variables. Returns what it printed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def passes_of(engine_calls):
    """The names of the passes so far, which are then forgotten."""
    names = [name for name, _ in engine_calls]
    engine_calls.clear()
    return names


class Network(torch.nn.Module):
    """A convolution, a recurrent layer and a linear one. It takes [B, T, 4], and passes keywords on."""

    def __init__(self, cell="lstm", nn=recurra.nn, **options):
        super().__init__()
        self.before = torch.nn.Conv1d(4, 13, 3, padding=1)
        self.layer = make_layer(cell, 13, HIDDEN, nn=nn, batch_first=True, **options)
        self.after = torch.nn.Linear((self.layer.proj_size or HIDDEN) * (1 + self.layer.bidirectional), 5)

    def forward(self, x, hx=None, **keywords):
        y, *others = self.layer(self.before(x.transpose(1, 2)).transpose(1, 2).tanh(), hx, **keywords)
        return self.after(y), *flatten(others)


every_cell = pytest.mark.parametrize("cell", CELLS)


@dataclasses.dataclass(frozen=True)
class Case:
    cell: str = "lstm"
    precision: str = "tf32"
    input: int = 13
    hidden: int = HIDDEN
    projection: int = 0
    layers: int = 1
    direction: str = "forward"  # or "reverse" or "both"
    bias: bool = True
    dropout: float = 0.0  # with two layers
    clip: bool = False
    batch_first: bool = False
    layout: str = "dense"
    steps: int = 7
    batch: int = 3
    states: bool = True
    resets: bool = False
    cell_states: bool = False
    seed: int = 0

    @property
    def dtype(self):
        return DTYPES[self.precision]

    @property
    def directions(self):
        return 2 if self.direction == "both" else 1

    @property
    def is_stock(self):
        """Whether torch.nn can run it."""
        extras = self.direction == "reverse" or self.dropout or self.clip or self.resets or self.cell_states
        return self.layout in STOCK_LAYOUTS and self.input > 0 and not extras

    @property
    def avoids_kinks(self):
        """A rounding error that crosses the kink of ReLU or of clipping changes a gradient by all of its size."""
        return self.precision not in ("float32", "float64") and (self.cell == "relu" or self.clip)

    def normalised(self):
        """The nearest case whose options agree with each other."""
        changes = {}
        if self.cell != "lstm":
            changes |= {"projection": 0, "clip": False, "cell_states": False}
        if self.projection >= self.hidden:
            changes["projection"] = 0
        if self.layout == "unbatched":
            changes["batch"] = 1
        if self.layers != 2:
            changes["dropout"] = 0.0
        case = dataclasses.replace(self, **changes)
        return dataclasses.replace(case, bias=True) if case.avoids_kinks else case

    def layer(self, weights=None, device="cpu", dtype=None, nn=recurra.nn):
        options = {"proj_size": self.projection} if self.projection else {}
        options |= {"reverse": True} if self.direction == "reverse" else {}
        options |= {"cell_clip": CLIP} if self.clip else {}
        layer = make_layer(
            self.cell,
            self.input,
            self.hidden,
            self.layers,
            nn=nn,
            bias=self.bias,
            batch_first=self.batch_first,
            dropout=self.dropout,
            bidirectional=self.direction == "both",
            device=device,
            dtype=dtype or self.dtype,
            **options,
        )
        if weights is not None:
            layer.load_state_dict(weights)
        return layer


def random_case(draw, **fixed):
    """`draw` picks one item of a sequence."""
    choices = {
        "input": (1, 5, 13, 32, 47),
        "hidden": hidden_sizes(),
        "layers": (1, 2, 2, 3),
        "direction": ("forward", "reverse", "both"),
        "bias": (True, False),
        "dropout": (0.0, 0.3),
        "clip": (False, False, True),
        "batch_first": (False, True),
        "layout": LAYOUTS,
        "steps": (1, 2, 3, 6, 11),
        "batch": BATCH_SIZES,
        "states": (False, True),
        "resets": (False, True),
        "cell_states": (False, True),
        "seed": range(1000),
    }
    return Case(**{name: draw(values) for name, values in choices.items() if name not in fixed}, **fixed)


class Data:
    """A case's tensors: on the CPU, in float64, time-major and padded. `given` holds the loss's gradients."""

    def __init__(self, case, adjust=None):
        reseed(case.seed)
        steps, batch, count = case.steps, case.batch, case.layers * case.directions
        width = case.projection or case.hidden
        self.weights = dict(case.layer(dtype=torch.float64).state_dict())
        shapes = {"y": (steps, batch, case.directions * width), "h_n": (count, batch, width)}
        if case.cell == "lstm":
            shapes["c_n"] = (count, batch, case.hidden)
        if case.cell_states:
            shapes["cell_states"] = (steps, batch, case.directions * case.hidden)
        self.given = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
        self.inputs = {"x": torch.randn(steps, batch, case.input, dtype=torch.float64)}
        if case.states:
            self.inputs |= {f"{name[0]}_0": torch.randn_like(self.given[name]) / 2 for name in shapes if "_n" in name}

        self.lengths = torch.full((batch,), steps)
        if case.layout.startswith("packed"):
            self.lengths = torch.randint(1, steps + 1, (batch,))
            self.lengths[batch // 2] = steps
            if case.layout == "packed-sorted":
                self.lengths = self.lengths.sort(descending=True).values
        elif case.layout.endswith("lengths"):
            self.lengths = torch.randint(1, steps + 1, (batch,))
            self.lengths[1:2] = 0
        self.live = (torch.arange(steps)[:, None] < self.lengths)[..., None]
        self.resets = torch.rand(steps, batch) < 0.25 if case.resets else None

        if case.avoids_kinks:
            self._clear_kinks(case)
        if adjust:
            adjust(self)
        for tensors in (self.weights, self.inputs, self.given):
            tensors.update({name: tensor.to(case.dtype).double() for name, tensor in tensors.items()})

    def scale(self, **factors):
        """Multiply the inputs and weights whose names start with each keyword."""
        for name, tensor in (self.inputs | self.weights).items():
            tensor *= math.prod(factor for start, factor in factors.items() if name.startswith(start))

    def bias_gates(self, *biases):
        """Add to each gate's bias, in PyTorch's order of gates."""
        for name, tensor in self.weights.items():
            if name.startswith("bias_ih"):
                for gate, bias in zip(tensor.chunk(len(biases)), biases, strict=True):
                    gate += bias

    def _clear_kinks(self, case):
        """Give every unit a bias that keeps it on one side of its kink."""
        for name, weight in self.weights.items():
            if name.startswith(("weight_ih", "weight_hh")):
                weight *= 0.2 * math.sqrt(min(1, case.hidden / max(1, weight.shape[1])))
        self.scale(bias=0.1, c_0=0.1)
        side = torch.randint(2, (case.hidden,)) * 2.0 - 1
        side[0] = 1
        if case.cell == "relu":
            self.bias_gates(side)
        else:
            self.bias_gates(2.5 * side, 0, 1.5 * torch.randn(case.hidden).sign(), 0)
