"""The character model, and its training."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

import recurra

EMBEDDING = 64
HIDDEN = 256

_State = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Schedule:
    """The models take turns, a round at a time, so that a busy machine slows both alike."""

    batch: int
    length: int
    rounds: int = 50
    steps_per_round: int = 10
    seconds: float = 25  # a slow machine gets fewer rounds, rather than a long wait


SCHEDULES = {"cuda": Schedule(batch=64, length=256), "cpu": Schedule(batch=16, length=64)}


class CharacterModel(torch.nn.Module):
    """Predicts each next symbol."""

    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(symbols, EMBEDDING)
        self.lstm = torch.nn.LSTM(EMBEDDING, HIDDEN)
        self.head = torch.nn.Linear(HIDDEN, symbols)

    def forward(self, symbols: Tensor, state: _State | None = None) -> tuple[Tensor, _State]:
        output, last = self.lstm(self.embedding(symbols), state)
        return self.head(output), last


def draw_batches(text: Tensor, schedule: Schedule, round_: int) -> Tensor:
    """A round's random windows of the text: [step, length + 1, batch]."""
    generator = torch.Generator().manual_seed(round_)
    shape = (schedule.steps_per_round, 1, schedule.batch)
    starts = torch.randint(len(text) - schedule.length, shape, generator=generator).to(text.device)
    return text[starts + torch.arange(schedule.length + 1, device=text.device)[:, None]]


class Trainer:
    """One model, its loss at every step, and the time that its steps took."""

    def __init__(self, symbols: int, device: torch.device, *, accelerated: bool) -> None:
        torch.manual_seed(0)
        self.model = CharacterModel(symbols).to(device)
        if accelerated:
            recurra.accelerate(self.model)
        self.losses: list[float] = []
        self.seconds = 0.0
        self._device = device
        self._optimizer = torch.optim.Adam(self.model.parameters(), lr=4e-3, fused=True)

    def train(self, batches: Tensor) -> None:
        """Take a step on each batch."""
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        self.losses += torch.stack([self._step(batch) for batch in batches]).tolist()  # waits for the device
        self.seconds += time.perf_counter() - start

    @torch.no_grad()
    def sample(self, first: int, count: int, temperature: float = 0.6) -> list[int]:
        """`first`, and what the model writes after it; never the symbol that stands for rare characters."""
        written, state = [torch.tensor([[first]], device=self._device)], None
        for _ in range(count):
            logits, state = self.model(written[-1], state)
            written.append(torch.multinomial((logits[0, :, :-1] / temperature).softmax(-1), 1))
        return torch.cat(written).flatten().tolist()

    def _step(self, batch: Tensor) -> Tensor:
        logits, _ = self.model(batch[:-1])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[1:].flatten())
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()
