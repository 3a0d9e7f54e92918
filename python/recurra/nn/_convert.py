"""Converting layers in place, by changing their class: parameters, hooks and references to them all stay."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize

from recurra.nn._layers import GRU, LSTM, RNN, _Layer, options_of

Model = TypeVar("Model", bound=torch.nn.Module)

_OURS: dict[type, type] = {torch.nn.LSTM: LSTM, torch.nn.GRU: GRU, torch.nn.RNN: RNN}
_STOCK = {ours: stock for stock, ours in _OURS.items()}
_OPTIONS = ("reverse", "cell_clip")


@functools.cache
def _accelerated_class(original: type) -> type:
    """A user's subclass keeps its methods, and its `super().forward` finds ours."""
    if original in _OURS:
        return _OURS[original]
    ours = next(ours for stock, ours in _OURS.items() if issubclass(original, stock))

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return _new_accelerated, (original,), self.__getstate__()

    members = {"__module__": original.__module__, "__reduce_ex__": reduce, "_recurra_original": original}
    return type(original.__name__, (original, ours), members)


def _new_accelerated(original: type) -> object:
    """Pickles name this function, so it can never be moved or renamed."""
    return object.__new__(_accelerated_class(original))


def _original_class(cls: type) -> Any:
    return _STOCK.get(cls) or vars(cls).get("_recurra_original")


def _change_class(layer: torch.nn.RNNBase, change: Callable[[type], type]) -> None:
    cls = type(layer)
    if parametrize.is_parametrized(layer):
        # PyTorch keeps parametrizations in a class of their own, whose only base it returns to on their removal.
        layer.__class__ = type(cls.__name__, (change(cls.__bases__[0]),), dict(vars(cls)))
    else:
        layer.__class__ = change(cls)
    with torch.no_grad():
        layer._init_flat_weights()


def _modules_of(model: object) -> list[tuple[str, torch.nn.Module]]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return list(model.named_modules())


def _leave_cudnn_buffer(layer: torch.nn.RNNBase, model: torch.nn.Module) -> None:
    """On a GPU a layer's weights are parts of one buffer, which safetensors refuses to save.

    A buffer that holds other parameters too is not cuDNN's, and its owner counts on it.
    """
    own = _storages_of(layer)
    if not own:
        return
    everywhere = _storages_of(model)
    for weight in filter(_may_lie_in_cudnn_buffer, layer.parameters()):
        storage = weight.untyped_storage()
        if 1 < own[storage] == everywhere[storage]:
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.clone()


def _may_lie_in_cudnn_buffer(weight: torch.Tensor) -> bool:
    return type(weight) is torch.nn.Parameter and weight.is_cuda and weight.layout is torch.strided


def _storages_of(module: torch.nn.Module) -> Counter[torch.UntypedStorage]:
    weights = filter(_may_lie_in_cudnn_buffer, module.parameters())
    return Counter(weight.untyped_storage() for weight in weights)


def _nothing_to_convert(model: torch.nn.Module, modules: list[torch.nn.Module]) -> str:
    message = f"recurra.accelerate converted nothing: this {type(model).__name__} has no torch.nn.LSTM, GRU or RNN"
    if any(isinstance(module, (torch.nn.RNNCellBase, torch.jit._script.ScriptModule)) for module in modules):
        message += "; cells and TorchScript run on Recurra after recurra.install()"
    return message


def accelerate(model: Model) -> Model:
    """Move every torch.nn.LSTM, GRU and RNN in `model`, subclasses included, to Recurra, in place. Returns `model`.

    Warns if the model has no such layer.
    """
    modules = [module for _, module in _modules_of(model)]
    layers = [module for module in modules if isinstance(module, (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN))]
    if not layers:
        warnings.warn(_nothing_to_convert(model, modules), stacklevel=2)
    for layer in layers:
        if not isinstance(layer, _Layer):
            if any(hasattr(layer, option) for option in _OPTIONS):
                vars(layer)["_recurra_foreign_options"] = True
            _leave_cudnn_buffer(layer, model)
            _change_class(layer, _accelerated_class)
    return model


def restore(model: Model) -> Model:
    """Give every Recurra layer in `model` its PyTorch class back, in place. Returns `model`.

    If a layer has no equal in PyTorch, raises ValueError and changes nothing.
    """
    layers = [(name, layer) for name, layer in _modules_of(model) if isinstance(layer, _Layer)]
    for name, layer in layers:
        subject = f"layer {name!r}" if name else "this layer"
        reverse, cell_clip = options_of(layer)
        if reverse or cell_clip is not None:
            option = "reverse=True" if reverse else f"cell_clip={cell_clip}"
            raise ValueError(f"{subject} has {option}, which torch.nn's layers lack, so it cannot be restored")
        cls = parametrize.type_before_parametrizations(layer)
        if _original_class(cls) is None:
            raise ValueError(
                f"{subject} is a {cls.__name__}, which derives from Recurra's class, so it cannot be restored; "
                "derive it from torch.nn's and call recurra.accelerate"
            )
    for _, layer in layers:
        _change_class(layer, _original_class)
        if not vars(layer).pop("_recurra_foreign_options", False):
            for option in _OPTIONS:
                vars(layer).pop(option, None)
    return model
