"""A module that is a plain chain of known layers, written down as data so that a checkpoint can hold it whole."""

from collections.abc import Callable, Mapping
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

# A link is a layer's kind, the path of its tensors in the module, and then its settings.
Chain = list[list[Any]]


def _batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    x = (x - mean) * (variance + eps).rsqrt()
    return x if weight is None else x * weight if bias is None else x * weight + bias


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return _batch_norm(x, x.mean(-1, keepdim=True), x.var(-1, correction=0, keepdim=True), weight, bias, eps)


# All that a checkpoint can ask for: each kind's function, and the names of its tensors and its settings.
LAYERS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...], tuple[str, ...]]] = {
    "Linear": (functional.linear, ("weight", "bias"), ()),
    "BatchNorm1d": (_batch_norm, ("running_mean", "running_var", "weight", "bias"), ("eps",)),
    "LayerNorm": (_layer_norm, ("weight", "bias"), ("eps",)),
    "ReLU": (torch.relu, (), ()),
    "LeakyReLU": (functional.leaky_relu, (), ("negative_slope",)),
    "ELU": (functional.elu, (), ("alpha",)),
    "SELU": (torch.selu, (), ()),
    "SiLU": (functional.silu, (), ()),
    "GELU": (lambda x, approximate: functional.gelu(x, approximate=approximate), (), ("approximate",)),
    "Softplus": (functional.softplus, (), ("beta", "threshold")),
    "Tanh": (torch.tanh, (), ()),
    "Sigmoid": (torch.sigmoid, (), ()),
}
FUNCTIONS = {
    **dict.fromkeys([torch.relu, functional.relu, "relu"], "ReLU"),
    **dict.fromkeys([torch.tanh, "tanh"], "Tanh"),
    **dict.fromkeys([torch.sigmoid, "sigmoid"], "Sigmoid"),
    functional.silu: "SiLU",
}
# The output is flattened to a line a row in any case, so the last steps may reshape it.
RESHAPES = ("view", "reshape", "squeeze", "flatten")
IDLE = (nn.Dropout, nn.AlphaDropout, nn.Identity)


def run_chain(chain: Chain, tensors: Mapping[str, Tensor], x: Tensor) -> Tensor:
    for kind, path, *settings in chain:
        function, names, _ = LAYERS[kind]
        x = function(x, *(tensors.get(f"{path}.{name}".lstrip(".")) for name in names), *settings)
    return x


def chain_of(module: nn.Module) -> Chain | None:
    """The links of a module in evaluation mode, whose inputs may be joined first. None if it is anything more."""
    if any(part._forward_hooks or part._forward_pre_hooks for part in module.modules()):
        return None
    if (link := _link(module, "")) is not None:
        return [link]
    try:
        nodes = list(fx.symbolic_trace(module).graph.nodes)
    except Exception:  # Tracing runs the user's code on stand-ins, which it may reject in any way.
        return None
    inputs = [node for node in nodes if node.op == "placeholder"]
    steps = [node for node in nodes[len(inputs) : -1] if node.target not in ("size", getattr, getitem)]
    last, chain, reshaped = inputs[0], [], False
    if len(inputs) > 1 and not (steps and _joins(last := steps.pop(0), inputs)):
        return None
    for node in steps:
        if not node.args or node.args[0] is not last:
            return None
        last, layer = node, module.get_submodule(str(node.target)) if node.op == "call_module" else None
        if layer is not None:
            link = _link(layer, str(node.target))
        else:
            link = [FUNCTIONS[node.target], ""] if node.target in FUNCTIONS else None
        if node.op == "call_method" and node.target in RESHAPES:
            reshaped = True
        elif link is not None and not reshaped:
            chain.append(link)
        elif type(layer) not in IDLE:
            return None
    return chain if nodes[-1].args[0] is last else None


def _link(layer: nn.Module, path: str) -> list[Any] | None:
    kind = type(layer).__name__
    if kind not in LAYERS or type(layer) is not getattr(nn, kind) or not getattr(layer, "track_running_stats", True):
        return None
    return [kind, path, *(getattr(layer, name) for name in LAYERS[kind][2])]


def _joins(node: fx.Node, inputs: list[fx.Node]) -> bool:
    axes = [*node.args[1:], *node.kwargs.values()]
    return node.target is torch.cat and node.all_input_nodes == inputs and axes in ([1], [-1])
