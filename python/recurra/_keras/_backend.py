"""What differs between Keras's back ends."""

from collections.abc import Sequence
from typing import Any

import keras

from recurra._stock import Variant

Tensor = Any
Weights = dict[str, Tensor]  # in PyTorch's layout and order
Direction = tuple[Weights, Sequence[Tensor]]  # with its initial states


class Backend:
    """As it stands, one that Recurra lacks."""

    # Whether the output at masked steps before the first real one is the initial state. Otherwise it is zero.
    repeats_initial_state = False

    def is_symbolic(self) -> bool:
        """Whether Keras is only working out shapes."""
        return False

    def device_obstacle(self) -> str | None:
        return f"Recurra serves Keras on JAX and PyTorch, and this is {keras.backend.backend()}"

    def obstacle(self, dtype: str) -> str | None:
        """Of a layer that computes in this type, on the device in use."""
        return self.device_obstacle()

    def is_on_gpu(self) -> bool:
        return False

    def has_hooks(self, cell: Any) -> bool:
        """Whether the back end runs code of the user's around each call of the cell."""
        return False

    def forget_compiled(self) -> None:
        """Or a function that has been compiled would stay as it was."""

    def joins_directions(self) -> bool:
        """Whether one call for both is sooner than one for each."""
        return False

    def run(
        self, kind: str, directions: Sequence[Direction], x: Tensor, lengths: Tensor, as_cudnn: bool
    ) -> list[list[Tensor]]:
        """Return y and the final states of one direction, or of both. x and y have time first.

        `lengths` may be None. `as_cudnn` says that Keras would have called cuDNN, at a precision of its own.
        """
        raise NotImplementedError(self.device_obstacle())

    def run_variant(
        self, variant: Variant, weights: Weights, terms: Tensor, states: Sequence[Tensor], lengths: Tensor
    ) -> list[Tensor]:
        """Likewise from the input terms. `weights` are the recurrent ones, and any "masks"."""
        raise NotImplementedError(self.device_obstacle())
