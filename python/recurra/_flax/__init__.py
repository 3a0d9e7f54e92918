"""Flax's `RNN` on Recurra. Only its scan is replaced, so flipping, lengths and random numbers remain Flax's own."""
