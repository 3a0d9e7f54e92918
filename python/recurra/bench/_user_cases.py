"""The sizes and inputs of the cells of `_user_cells`, and the loop that their users write."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recurra.bench import _user_cells as cells
from recurra.bench._user_cells import State, Step

Inputs = Tensor | tuple[Tensor, ...]


def loop(cell: Callable[[Any, State], Step], xs: Inputs, state: State) -> Step:
    # With xs[t] in the place of unbind, backward would fill a whole [T, B, I] tensor at every step.
    steps = xs.unbind(0) if isinstance(xs, Tensor) else zip(*(x.unbind(0) for x in xs), strict=True)
    outputs = []
    for x in steps:
        output, state = cell(x, state)
        outputs.append(output)
    return torch.stack(outputs), state


class Size(NamedTuple):
    """A projected cell's inputs have a multiple of H columns, and its I means nothing."""

    T: int
    B: int
    I: int  # noqa: E741
    H: int


class Case(NamedTuple):
    cell: Callable[[Size], nn.Module]
    inputs: Callable[[Size], tuple[Inputs, State]]  # on the CPU, in float32; those that need a gradient say so
    size: Size  # of the models that use it


def _normal(s: Size, width: int, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(s.T, s.B, width)).requires_grad_()


def _states(s: Size, count: int, scale: float = 0.1) -> State:
    return tuple((scale * torch.randn(s.B, s.H)).requires_grad_() for _ in range(count))


def _mask(s: Size, rate: float = 0.15) -> Tensor:
    return F.dropout(torch.ones(s.B, s.H), rate)


def _plain(states: int) -> Callable[[Size], tuple[Inputs, State]]:
    return lambda s: (_normal(s, s.I), _states(s, states))


def _light(s: Size) -> tuple[Inputs, State]:
    return _normal(s, 2 * s.H), (*_states(s, 1), _mask(s))


def _entity(s: Size) -> tuple[Inputs, State]:
    return _normal(s, s.I), (*_states(s, 2), torch.randn(s.B, s.H).sigmoid().requires_grad_())


def _scored(s: Size) -> tuple[Inputs, State]:
    return (_normal(s, s.I), torch.randn(s.T, s.B, 1).softmax(0).requires_grad_()), _states(s, 1)


def _irregular(s: Size) -> tuple[Inputs, State]:
    return (_normal(s, s.I), (torch.rand(s.T, s.B, s.I) < 0.2).float(), torch.rand(s.T, s.B, s.I)), _states(s, 1)


def _episodes(s: Size) -> tuple[Inputs, State]:
    return (_normal(s, s.I), torch.rand(s.T, s.B, 1) < max(0.02, 1 / s.T)), _states(s, 1)


def _timed(s: Size) -> tuple[Inputs, State]:
    return (_normal(s, s.I), 0.1 + torch.rand(s.T, s.B, 1)), _states(s, 1)


CASES: dict[str, Case] = {
    "plif": Case(
        lambda s: cells.ParametricLIF(), lambda s: (_normal(s, s.H, 2), _states(s, 1)), Size(100, 128, 32, 512)
    ),
    "peephole_lstm": Case(lambda s: cells.PeepholeLSTM(s.I, s.H), _plain(2), Size(200, 32, 80, 512)),
    "ea_lstm": Case(lambda s: cells.EntityAwareLSTM(s.I, s.H), _entity, Size(365, 256, 5, 256)),
    "ligru": Case(lambda s: cells.LightGRU(s.H), _light, Size(300, 16, 32, 512)),
    "slstm": Case(
        lambda s: cells.ScalarLSTM(s.H), lambda s: (_normal(s, 4 * s.H), _states(s, 4, 0)), Size(256, 16, 32, 768)
    ),
    "augru": Case(lambda s: cells.AttentionalGRU(s.I, s.H), _scored, Size(100, 128, 36, 36)),
    "zoneout_lstm": Case(lambda s: cells.ZoneoutLSTM(s.I, s.H), _plain(2), Size(200, 32, 256, 1024)),
    "radlif": Case(
        lambda s: cells.RecurrentAdaptiveLIF(s.H),
        lambda s: (_normal(s, s.H, 5), _states(s, 3)),
        Size(100, 128, 32, 512),
    ),
    "cornn": Case(lambda s: cells.CoupledOscillators(s.I, s.H), _plain(2), Size(784, 120, 1, 256)),
    "gru_d": Case(lambda s: cells.DecayGRU(s.I, s.H), _irregular, Size(48, 32, 37, 128)),
    "sligru": Case(lambda s: cells.StabilisedLightGRU(s.H), _light, Size(300, 48, 32, 1024)),
    "ln_gru": Case(lambda s: cells.LayerNormGRU(s.I, s.H), _episodes, Size(64, 16, 512, 512)),
    "ln_lstm": Case(lambda s: cells.LayerNormLSTM(s.I, s.H), _plain(2), Size(100, 32, 512, 512)),
    "keras_gru": Case(
        lambda s: cells.ResetBeforeGRU(s.I, s.H),
        lambda s: (_normal(s, s.I), (*_states(s, 1), _mask(s))),
        Size(200, 32, 128, 128),
    ),
    "cfc": Case(lambda s: cells.ClosedFormContinuous(s.I, s.H, 2 * s.H), _timed, Size(64, 128, 17, 64)),
    "block_gru": Case(
        lambda s: cells.BlockGRU(s.I, s.H, s.H, 8 if s.H >= 64 else 2), _plain(1), Size(64, 16, 512, 512)
    ),
}


def build(
    name: str, size: Size, rounding: torch.dtype, dtype: torch.dtype, device: torch.device | str = "cpu"
) -> tuple[nn.Module, Inputs, State]:
    """A case's cell, inputs and initial state, the same in every type and on every device."""

    def move(tensor: Tensor) -> Tensor:
        moved = tensor.detach().to(device)
        moved = moved.to(rounding).to(dtype) if tensor.is_floating_point() else moved
        return moved.requires_grad_(tensor.requires_grad)

    torch.manual_seed(0)
    with torch.device("cpu"):
        cell, (xs, state) = CASES[name].cell(size), CASES[name].inputs(size)
    return (
        cell.to(device, rounding).to(dtype),
        move(xs) if isinstance(xs, Tensor) else tuple(map(move, xs)),
        tuple(map(move, state)),
    )


def leaves(cell: nn.Module, xs: Inputs, state: State) -> list[Tensor]:
    """Everything that gets a gradient."""
    tensors = (*cell.parameters(), *((xs,) if isinstance(xs, Tensor) else xs), *state)
    return [tensor for tensor in tensors if tensor.requires_grad]
