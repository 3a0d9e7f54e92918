"""cuDNN at its best: the whole stack in one call under each algorithm, with nothing around that call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra import _core
from recurra._machine import uses_tf32, vendor_of
from recurra.bench._workload import Contender, Workload, data_of
from recurra.nn import _engine
from recurra.nn._call import Settings

# In TF32 mode Recurra feeds float16 to the tensor cores, so cuDNN may too, if it stays within the error rule.
_CONVERTING = "+float16"


def algorithms(workload: Workload) -> list[str]:
    """Those to try on a row: none without cuDNN, or for what it has no words for."""
    if vendor_of(workload.device) != "NVIDIA" or workload.row.keyword in ("resets", "stepped"):
        return []
    # Where the algorithm for small layers runs, it soon shows that others are hopeless.
    names = sorted(_core.cudnn_algorithms(), key=lambda name: name != "small_h")
    if workload.dtype == torch.float32 and uses_tf32(workload.device):
        names += [name + _CONVERTING for name in names if name != "persistent_dynamic"]  # which has no tensor cores
    return names


def contender(workload: Workload, algorithm: str) -> Contender:
    """It shares the peer's layer, whose weights PyTorch has laid out for cuDNN."""
    peer = workload.peer()
    return _Bare(peer.layer, peer.forward, peer.input, peer.output_grad, None, workload, algorithm)


@dataclass(frozen=True)
class _Bare(Contender):
    """Its memory is taken once, its weights are never copied, and no autograd lies between its passes."""

    workload: Workload
    algorithm: str

    def prepare(self, training: bool) -> Callable[[], tuple[Any, ...]]:
        x, weights, batch = data_of(self.input).detach(), list(self.layer.parameters()), self._batch()
        planned = self._plan(batch, training)
        plan = planned.plan
        assert plan is not None

        def memory(size: int) -> Tensor:
            return x.new_empty(size, dtype=torch.uint8)

        y, hn, cn = (None if at is None else x.new_empty(at[0]) for at in (planned.y, planned.hn, planned.cn))
        workspace = memory(max(plan.forward_bytes, plan.backward_bytes))
        reserve, dx = memory(plan.reserve_bytes), torch.empty_like(x)
        flat = memory(weights[0].untyped_storage().nbytes()).view(x.dtype)
        dweights = [flat.as_strided(weight.shape, weight.stride(), weight.storage_offset()) for weight in weights]

        h0, c0 = (*_engine.addresses(self.workload.state), 0, 0)[:2]
        y_at, hn_at, cn_at, dy_at = _engine.addresses((y, hn, cn, self.output_grad))
        weights_at, dweights_at = _engine.addresses(weights), _engine.addresses(dweights)
        inputs, state = (x.data_ptr(), h0, c0, 0, 0), hn if cn is None else (hn, cn)

        def call() -> tuple[Any, ...]:
            common = batch, planned.stream(), workspace.data_ptr(), weights_at, inputs, y_at
            plan.forward(*common, hn_at, cn_at, 0, reserve.data_ptr())
            if not training:
                return y, state
            plan.backward(*common, reserve.data_ptr(), dy_at, 0, 0, 0, dx.data_ptr(), 0, 0, dweights_at)
            return y, state, dx, *dweights

        return call

    def _batch(self) -> _core.Batch:
        row, lengths = self.workload.row, self.workload.lengths
        if isinstance(self.input, PackedSequence):
            return _core.Batch.packed(self.input.batch_sizes.tolist(), len(self.input.data))
        if lengths is None:
            return _core.Batch.dense(row.steps, row.batch)
        return _core.Batch.padded(row.steps, lengths.tolist())

    def _plan(self, batch: _core.Batch, training: bool) -> _engine.Planned:
        row, dtype, device = self.workload.row, self.workload.dtype, self.workload.device
        direction = "both" if row.directions == 2 else "forward"
        stack = row.cell, row.input, row.hidden, row.proj, row.layers, direction, True, 0.0, None
        settings = Settings(*stack, False, uses_tf32(device), 1, f"cudnn:{self.algorithm.removesuffix(_CONVERTING)}")
        bare = _core.Bare.converting if self.algorithm.endswith(_CONVERTING) else _core.Bare.yes
        kind = "packed" if row.packed else "dense" if self.workload.lengths is None else "padded"
        return _engine.Planned(settings, dtype, device, kind, batch.steps, batch.size, batch.rows, training, bare)
