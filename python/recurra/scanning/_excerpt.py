"""One step, as a stretch of the graph that torch.export is recording."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import get_proxy_slot
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

_SWITCHES = ("train", "training", "use_input_stats", "p", "dropout", "dropout_p")  # off when False or 0


class Excerpt:
    """All that has been recorded since `arguments`, which are the latest tensors made before the step."""

    def __init__(self, tracer: Any, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self._graph: fx.Graph = tracer.graph
        self._arguments, self._results = (
            [_node_of(tracer, each) for each in tensors] for tensors in (arguments, results)
        )
        latest = itertools.takewhile(lambda node: node not in self._arguments, reversed(self._graph.nodes))
        self._nodes: list[fx.Node] = [*latest][::-1]
        values = {slot.proxy.node: tensor for tensor, slot in tracer.tensor_tracker.items()}
        # A module's tensor, or one that is closed over, may first enter the graph within the step.
        self._nodes = [node for node in self._nodes if not (node.op == "get_attr" and node in values)]
        read = dict.fromkeys([*(each for node in self._nodes for each in node.all_input_nodes), *self._results])
        self._outer = [node for node in read if node not in {*self._nodes, *self._arguments}]
        graphs = [node for node in self._outer if node.op == "get_attr" and node not in values]
        self._nodes, self._outer = graphs + self._nodes, [node for node in self._outer if node not in graphs]
        self._root = tracer.root
        self.closed_over: list[Any] = [values[node] if node in values else node.meta["val"] for node in self._outer]

    def as_module(self) -> fx.GraphModule:
        """It takes the arguments and then `closed_over`."""
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"v{index}") for index, node in enumerate(self._arguments + self._outer)}
        for node in self._nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in self._results])
        return fx.GraphModule(self._root, graph)

    def erase(self) -> None:
        """What does not depend on the arguments stays, since a cache may hand it to later code."""
        varying = dict.fromkeys(self._arguments)
        for node in self._nodes:
            if any(each in varying for each in node.all_input_nodes):
                varying[node] = None
        for node in sorted(varying, reverse=True):
            self._graph.erase_node(node)

    def why_it_cannot_be_scanned(self) -> str:
        """PyTorch's scan needs a pure function with fixed shapes, and may call it more than once for a step."""
        given = _storages(self._arguments + self._outer)
        for node in self._nodes:
            if isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() != "scan":
                return f"it calls {node.target.name()}"
            if not isinstance(node.target, torch._ops.OpOverload):
                continue
            names = [formal.name for formal in node.target._schema.arguments]
            defaults = {formal.name: formal.default_value for formal in node.target._schema.arguments}
            actual = defaults | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
            is_on = all(actual.get(name) != 0 for name in _SWITCHES)
            if is_on and torch.Tag.nondeterministic_seeded in node.target.tags:
                return f"it draws random numbers, with {node.target}"
            if not given.isdisjoint(_storages([actual[name] for name in _written(node.target, actual)])):
                return f"it changes an argument or a buffer in place, with {node.target}"
            if node.meta.get("unbacked_bindings") or torch.Tag.data_dependent_output in node.target.tags:
                return f"it takes a tensor's numbers into Python, or lets them decide a shape, with {node.target}"
        return ""


def _node_of(tracer: Any, tensor: Tensor) -> fx.Node:
    node: fx.Node = get_proxy_slot(tensor, tracer).proxy.node
    return node


def _written(operator: Any, actual: dict[str, Any]) -> Iterator[str]:
    yield from (each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write)
    if "running_mean" in actual and (actual.get("training") or actual.get("use_input_stats")):  # no schema says so
        yield "running_mean"


def _storages(nodes: Any) -> set[StorageWeakRef]:
    values = tree_leaves([node.meta.get("val") for node in tree_leaves(nodes) if isinstance(node, fx.Node)])
    return {StorageWeakRef(each.untyped_storage()) for each in values if isinstance(each, Tensor)}
