"""PyTorch's recurrent layers, computed by Recurra."""

from recurra.nn._layers import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN"]
