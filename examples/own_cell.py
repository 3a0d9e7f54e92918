"""Trains a cell of its own, a light GRU with a layer norm, on the adding problem.

Two of a sequence's numbers are marked, and the answer is their sum. Guessing gives a squared error of 0.17.

    python examples/own_cell.py [--updates 700] [--steps 50] [--loop]
"""

import argparse
import time

import torch
from torch import Tensor, nn

import recurra


class NormalizedGru(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.gates, self.norm = nn.Linear(inputs + hidden, 2 * hidden), nn.LayerNorm(2 * hidden)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        update, candidate = self.norm(self.gates(torch.cat([x, h], 1))).chunk(2, 1)
        return torch.lerp(h, candidate.tanh(), (update - 2).sigmoid())


def problem(steps: int, batch: int) -> tuple[Tensor, Tensor]:
    numbers = torch.rand(steps, batch)
    marks = torch.zeros(steps, batch).scatter(0, torch.rand(steps, batch).topk(2, 0).indices, 1)
    return torch.stack([numbers, marks], 2), (numbers * marks).sum(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--updates", type=int, default=700)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--loop", action="store_true", help="step the cell from Python instead")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    batch, hidden = 16, 32
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cell, head = NormalizedGru(2, hidden).to(device), nn.Linear(hidden, 1).to(device)
    optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()], 5e-3)
    started, losses = time.perf_counter(), []
    for _ in range(arguments.updates):
        xs, answers = (each.to(device) for each in problem(arguments.steps, batch))
        h = torch.zeros(batch, hidden, device=device)
        if arguments.loop:
            for x in xs:
                h = cell(x, h)
        else:
            _, h = recurra.scan(cell, xs, h)
        loss = nn.functional.mse_loss(head(h)[:, 0], answers)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"squared error {torch.tensor(losses[-20:]).mean():.4f} after {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
