"""Inference on the CPU with NumPy alone."""

from recurra.model._model import Model, Stream

__all__ = ["Model", "Stream"]
