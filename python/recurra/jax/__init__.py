"""Recurrent layers for JAX, computed by Recurra on a CPU or a GPU."""

from recurra.jax._rnn import rnn

__all__ = ["rnn"]
