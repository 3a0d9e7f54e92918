"""Sixteen recurrent cells that real projects step from a Python loop, written from their equations.

Every cell is `forward(x, state) -> (output, state)`. `x` is one step's [B, I] tensor, or a tuple of per-step tensors.
`state` is a tuple of [B, n] tensors. A value that is constant over a sequence (a dropout mask, a static gate) rides
at the end of the state and is returned unchanged.

Cells marked "projected" take `W x` and not `x`, because their projects compute it for all steps before the loop,
often with a batch norm over time that no step could express.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

State = tuple[Tensor, ...]
Step = tuple[Tensor, State]


# ---------------------------------------------------------------- no recurrent product


class ArctanSpike(torch.autograd.Function):
    """A step, with the slope of an arctangent."""

    @staticmethod
    def forward(ctx: Any, v: Tensor) -> Tensor:
        ctx.save_for_backward(v)
        return (v >= 0).to(v.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (v,) = ctx.saved_tensors
        slope: Tensor = gradient / (1 + (math.pi * v) ** 2)
        return slope


class ParametricLIF(nn.Module):
    """SpikingJelly's PLIF neuron: one learnt leak, a detached hard reset, and an output that is no state. Projected."""

    def __init__(self, threshold: float = 1.0) -> None:
        super().__init__()
        self.threshold = threshold
        self.leak = nn.Parameter(torch.zeros(()))

    def forward(self, current: Tensor, state: State) -> Step:
        (v,) = state
        v = v + (current - v) * torch.sigmoid(self.leak)
        spike = ArctanSpike.apply(v - self.threshold)
        return spike, (v * (1 - spike.detach()),)


# ---------------------------------------------------------------- one product, and then each unit alone


class PeepholeLSTM(nn.Module):
    """Gers and Schmidhuber's LSTM, as in TensorFlow and ONNX: the gates see c through per-unit weights."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ih = nn.Linear(inputs, 4 * hidden)
        self.hh = nn.Linear(hidden, 4 * hidden, bias=False)
        self.peep_i, self.peep_f, self.peep_o = (nn.Parameter(0.1 * torch.randn(hidden)) for _ in range(3))

    def forward(self, x: Tensor, state: State) -> Step:
        h, c = state
        i, f, g, o = (self.ih(x) + self.hh(h)).chunk(4, dim=-1)
        c = torch.sigmoid(f + self.peep_f * c + 1) * c + torch.sigmoid(i + self.peep_i * c) * torch.tanh(g)
        h = torch.sigmoid(o + self.peep_o * c) * torch.tanh(c)
        return h, (h, c)


class EntityAwareLSTM(nn.Module):
    """NeuralHydrology's EA-LSTM: the input gate is a constant of the sequence, and needs a gradient."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.w = nn.Parameter(nn.init.orthogonal_(torch.empty(inputs, 3 * hidden)))  # [in, out], unlike nn.Linear
        self.u = nn.Parameter(torch.randn(hidden, 3 * hidden) / math.sqrt(3 * hidden))
        self.bias = nn.Parameter(torch.cat([torch.full((hidden,), 3.0), torch.zeros(2 * hidden)]))

    def forward(self, x: Tensor, state: State) -> Step:
        h, c, input_gate = state
        f, o, g = (x @ self.w + h @ self.u + self.bias).chunk(3, dim=1)
        c = f.sigmoid() * c + input_gate * g.tanh()
        h = o.sigmoid() * c.tanh()
        return h, (h, c, input_gate)


class LightGRU(nn.Module):
    """SpeechBrain's LiGRU: no reset gate, a ReLU candidate, and one dropout mask for each sequence. Projected."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.recurrent = nn.Linear(hidden, 2 * hidden, bias=False)
        nn.init.orthogonal_(self.recurrent.weight)

    def forward(self, wx: Tensor, state: State) -> Step:
        h, mask = state
        candidate, keep = (wx + self.recurrent(h)).chunk(2, dim=-1)
        h = torch.lerp(F.relu(candidate) * mask, h, torch.sigmoid(keep))
        return h, (h, mask)


class ScalarLSTM(nn.Module):
    """xLSTM's sLSTM: exponential gates, a normaliser, a stabiliser, and a block of weights for each head. Projected."""

    def __init__(self, hidden: int, heads: int = 4) -> None:
        super().__init__()
        self.heads, width = heads, hidden // heads
        self.recurrent = nn.Parameter(torch.randn(4, heads, width, width) / math.sqrt(4 * width))
        self.bias = nn.Parameter(torch.zeros(4, hidden))
        with torch.no_grad():
            self.bias[1] = torch.linspace(3, 6, hidden)

    def forward(self, wx: Tensor, state: State) -> Step:
        h, c, n, m = state
        rh = torch.einsum("bkj,gkij->bgki", h.unflatten(-1, (self.heads, -1)), self.recurrent).flatten(2)
        i, f, z, o = (wx.unflatten(-1, (4, -1)) + rh + self.bias).unbind(1)
        log_f = F.logsigmoid(f) + m
        m = torch.where(n == 0, i, torch.maximum(i, log_f))
        i, f = torch.exp(i - m), torch.exp((log_f - m).clamp(max=0))
        c = f * c + i * torch.tanh(z)
        n = f * n + i
        h = torch.sigmoid(o) * c / n
        return h, (h, c, n, m)


class AttentionalGRU(nn.Module):
    """DIEN's AUGRU: an attention score [B, 1], which needs a gradient, scales the update gate."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ih = nn.Linear(inputs, 3 * hidden)
        self.hh = nn.Linear(hidden, 3 * hidden)

    def forward(self, step: tuple[Tensor, Tensor], state: State) -> Step:
        (x, score), (h,) = step, state
        xr, xu, xn = self.ih(x).chunk(3, dim=1)
        hr, hu, hn = self.hh(h).chunk(3, dim=1)
        update = score * torch.sigmoid(xu + hu)
        h = h + update * (torch.tanh(xn + torch.sigmoid(xr + hr) * hn) - h)
        return h, (h,)


class ZoneoutLSTM(nn.Module):
    """Zoneout around a stock cell, as in Tacotron 2: fresh random numbers at each step, and a branch on `training`."""

    def __init__(self, inputs: int, hidden: int, rate: float = 0.1) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(inputs, hidden)
        self.rate = rate

    def zone(self, old: Tensor, new: Tensor) -> Tensor:
        if self.training:
            return torch.where(torch.rand_like(new) < self.rate, old, new)
        return self.rate * old + (1 - self.rate) * new

    def forward(self, x: Tensor, state: State) -> Step:
        h, c = (self.zone(old, new) for old, new in zip(state, self.cell(x, state), strict=True))
        return h, (h, c)


class BoxcarSpike(torch.autograd.Function):
    """A step, with a slope of one near it."""

    @staticmethod
    def forward(ctx: Any, v: Tensor) -> Tensor:
        ctx.save_for_backward(v)
        return (v > 0).to(v.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (v,) = ctx.saved_tensors
        return torch.where(v.abs() <= 0.5, gradient, 0.0)


class RecurrentAdaptiveLIF(nn.Module):
    """sparch's RadLIF: clamped per-unit parameters, a masked weight, three states and a surrogate slope. Projected."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(hidden, hidden)))
        self.off_diagonal: Tensor
        self.register_buffer("off_diagonal", 1 - torch.eye(hidden))
        self.alpha = nn.Parameter(torch.empty(hidden).uniform_(0.82, 0.96))
        self.beta = nn.Parameter(torch.empty(hidden).uniform_(0.968, 0.991))
        self.a = nn.Parameter(torch.empty(hidden).uniform_(0, 1))  # sparch allows a < 0, where u can grow without bound
        self.b = nn.Parameter(torch.empty(hidden).uniform_(0, 2))

    def forward(self, wx: Tensor, state: State) -> Step:
        spike, u, w = state
        alpha, beta = self.alpha.clamp(0.818, 0.961), self.beta.clamp(0.967, 0.992)
        w = beta * w + self.a.clamp(-1, 1) * u + self.b.clamp(0, 2) * spike
        u = alpha * (u - spike) + (1 - alpha) * (wx + spike @ (self.weight * self.off_diagonal) - w)
        spike = BoxcarSpike.apply(u - 1)
        return spike, (spike, u, w)


class CoupledOscillators(nn.Module):
    """coRNN: one product reads the input and both states."""

    def __init__(
        self, inputs: int, hidden: int, dt: float = 0.042, stiffness: float = 2.7, damping: float = 4.7
    ) -> None:
        super().__init__()
        self.force = nn.Linear(inputs + 2 * hidden, hidden)
        self.dt, self.stiffness, self.damping = dt, stiffness, damping

    def forward(self, x: Tensor, state: State) -> Step:
        position, velocity = state
        force = torch.tanh(self.force(torch.cat([x, velocity, position], dim=-1)))
        velocity = velocity + self.dt * (force - self.stiffness * position - self.damping * velocity)
        position = position + self.dt * velocity
        return position, (position, velocity)


class DecayGRU(nn.Module):
    """GRU-D: the state decays before the product, and a small network that sees no state fills in missing inputs."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.input_rate = nn.Parameter(torch.rand(inputs))
        self.input_offset = nn.Parameter(torch.zeros(inputs))
        self.hidden_rate = nn.Linear(inputs, hidden)
        self.cell = nn.GRUCell(2 * inputs, hidden)
        self.mean: Tensor
        self.register_buffer("mean", 0.1 * torch.randn(inputs))

    def forward(self, step: tuple[Tensor, Tensor, Tensor], state: State) -> Step:
        (last_seen, observed, gap), (h,) = step, state
        trust = torch.exp(-F.relu(self.input_rate * gap + self.input_offset))
        x = observed * last_seen + (1 - observed) * (trust * last_seen + (1 - trust) * self.mean)
        h = self.cell(torch.cat([x, observed], dim=-1), h * torch.exp(-F.relu(self.hidden_rate(gap))))
        return h, (h,)


# ---------------------------------------------------------------- one product, and sums across units


class StabilisedLightGRU(nn.Module):
    """SpeechBrain's SLiGRU: LiGRU with a layer norm of the recurrent term alone. Projected."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.recurrent = nn.Linear(hidden, 2 * hidden, bias=False)
        nn.init.orthogonal_(self.recurrent.weight)

    def forward(self, wx: Tensor, state: State) -> Step:
        h, mask = state
        candidate, keep = (wx + F.layer_norm(self.recurrent(h), wx.shape[-1:])).chunk(2, dim=-1)
        keep = torch.sigmoid(keep)
        h = keep * h + (1 - keep) * F.relu(candidate) * mask
        return h, (h, mask)


class LayerNormGRU(nn.Module):
    """Dreamer's GRU, as in SheepRL: one norm over all gates, and a learnt state at the start of an episode."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.gates = nn.Linear(hidden + inputs, 3 * hidden, bias=False)
        self.norm = nn.LayerNorm(3 * hidden, eps=1e-3)
        self.initial = nn.Parameter(0.1 * torch.randn(hidden))

    def forward(self, step: tuple[Tensor, Tensor], state: State) -> Step:
        (x, first), (h,) = step, state
        h = torch.where(first, torch.tanh(self.initial), h)
        reset, candidate, update = self.norm(self.gates(torch.cat([h, x], dim=-1))).chunk(3, dim=-1)
        h = h + torch.sigmoid(update - 1) * (torch.tanh(torch.sigmoid(reset) * candidate) - h)
        return h, (h,)


class LayerNormLSTM(nn.Module):
    """The LSTM of torchaudio's RNN-T predictor: two norms in sequence, of the gates and then of c."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ih = nn.Linear(inputs, 4 * hidden, bias=False)  # torchaudio applies this one before its loop
        self.hh = nn.Linear(hidden, 4 * hidden, bias=False)
        self.gate_norm = nn.LayerNorm(4 * hidden, eps=1e-3)
        self.cell_norm = nn.LayerNorm(hidden, eps=1e-3)

    def forward(self, x: Tensor, state: State) -> Step:
        h, c = state
        i, f, g, o = self.gate_norm(self.ih(x) + self.hh(h)).chunk(4, dim=-1)
        c = self.cell_norm(torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g))
        h = torch.sigmoid(o) * torch.tanh(c)
        return h, (h, c)


# ---------------------------------------------------------------- products in sequence


class ResetBeforeGRU(nn.Module):
    """Keras's GRU with reset_after=False, hard sigmoids and recurrent dropout: r scales h before a second product.

    One mask serves all gates here. Keras's newest code draws one for each gate.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.ih = nn.Linear(inputs, 3 * hidden)
        self.u = nn.Parameter(nn.init.orthogonal_(torch.empty(hidden, 3 * hidden)))

    def forward(self, x: Tensor, state: State) -> Step:
        h, mask = state
        split, wx, dropped = 2 * self.hidden, self.ih(x), h * mask
        z, r = F.hardsigmoid(wx[:, :split] + dropped @ self.u[:, :split]).chunk(2, dim=-1)
        h = z * h + (1 - z) * torch.tanh(wx[:, split:] + (r * dropped) @ self.u[:, split:])
        return h, (h, mask)


class ClosedFormContinuous(nn.Module):
    """The CfC of ncps: a backbone of another width, four heads on it, and the time [B, 1] since the last step."""

    def __init__(self, inputs: int, hidden: int, backbone: int) -> None:
        super().__init__()
        self.backbone = nn.Linear(inputs + hidden, backbone)
        self.near, self.far, self.rate, self.offset = (nn.Linear(backbone, hidden) for _ in range(4))

    def forward(self, step: tuple[Tensor, Tensor], state: State) -> Step:
        (x, elapsed), (h,) = step, state
        features = 1.7159 * torch.tanh(0.666 * self.backbone(torch.cat([x, h], dim=-1)))
        mix = torch.sigmoid(self.rate(features) * elapsed + self.offset(features))
        h = (1 - mix) * torch.tanh(self.near(features)) + mix * torch.tanh(self.far(features))
        return h, (h,)


class BlockLinear(nn.Module):
    """[B, blocks, inputs] to [B, blocks, outputs], each block with weights of its own."""

    def __init__(self, blocks: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(blocks, inputs, outputs) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(blocks, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("bki,kio->bko", x, self.weight) + self.bias


class BlockGRU(nn.Module):
    """DreamerV3's core without the sampled latent: three products and two RMS norms in sequence."""

    def __init__(self, inputs: int, hidden: int, embed: int, blocks: int = 8) -> None:
        super().__init__()
        self.blocks, width = blocks, hidden // blocks
        self.embed_h = nn.Sequential(nn.Linear(hidden, embed), nn.RMSNorm(embed, eps=1e-4), nn.SiLU())
        self.embed_x = nn.Sequential(nn.Linear(inputs, embed), nn.RMSNorm(embed, eps=1e-4), nn.SiLU())
        self.mix = BlockLinear(blocks, width + 2 * embed, width)
        self.norm = nn.RMSNorm(hidden, eps=1e-4)
        self.gates = BlockLinear(blocks, width, 3 * width)

    def forward(self, x: Tensor, state: State) -> Step:
        (h,) = state
        shared = torch.cat([self.embed_h(h), self.embed_x(x)], dim=-1)[:, None].expand(-1, self.blocks, -1)
        mixed = self.mix(torch.cat([h.unflatten(-1, (self.blocks, -1)), shared], dim=-1))
        mixed = F.silu(self.norm(mixed.flatten(1))).unflatten(-1, (self.blocks, -1))
        reset, candidate, update = (gate.flatten(1) for gate in self.gates(mixed).chunk(3, dim=-1))
        h = h + torch.sigmoid(update - 1) * (torch.tanh(torch.sigmoid(reset) * candidate) - h)
        return h, (h,)
