"""Keras's recurrent layers on Recurra, on the JAX and PyTorch back ends."""
