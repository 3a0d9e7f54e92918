"""A BiLSTM tagger on padded batches, where `lengths` replaces sorting, packing and unpacking.

    python examples/bilstm_tagger.py

The sentences are made up, so that nothing is downloaded. A word's tag says whether the word before it is smaller and
whether the word after it is, so the tagger needs both directions, and must know where each sentence ends.
"""

import argparse

import torch
from torch import Tensor

import recurra.nn

WORDS, TAGS, BATCH, LONGEST = 20, 4, 32, 24
NO_TAG = -100  # which cross_entropy ignores


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(WORDS, 32)
        self.lstm = recurra.nn.LSTM(32, 64, num_layers=2, dropout=0.1, bidirectional=True, batch_first=True)
        self.head = torch.nn.Linear(2 * 64, TAGS)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """Words are [B, T]. Lengths are [B], in any order, and stay on the device."""
        features, _ = self.lstm(self.embedding(words), lengths=lengths)
        scores: Tensor = self.head(features)
        return scores


def make_batch(size: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Words, lengths and tags. The padding holds random words, which the layer never reads."""
    words = torch.randint(WORDS, (size, LONGEST), device=device)
    lengths = torch.randint(1, LONGEST + 1, (size,), device=device)
    position = torch.arange(LONGEST, device=device)
    smaller_before = (words.roll(1, dims=1) < words) & (position > 0)
    smaller_after = (words.roll(-1, dims=1) < words) & (position < lengths[:, None] - 1)
    return words, lengths, torch.where(position < lengths[:, None], 2 * smaller_before + smaller_after, NO_TAG)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tagger = Tagger().to(device)
    optimizer = torch.optim.Adam(tagger.parameters(), lr=1e-2)
    for step in range(1, steps + 1):
        words, lengths, tags = make_batch(BATCH, device)
        loss = torch.nn.functional.cross_entropy(tagger(words, lengths).flatten(0, 1), tags.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step:4}: loss {loss.item():.3f}")

    words, lengths, tags = make_batch(256, device)
    with torch.no_grad():
        right = tagger.eval()(words, lengths).argmax(-1) == tags
    print(f"tagged {right.sum() / lengths.sum():.0%} of the words in new sentences correctly")


if __name__ == "__main__":
    main()
