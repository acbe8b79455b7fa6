"""PyTorch draws the random numbers, so that they are those of eager mode, bit for bit.

A draw needs only a shape. So it can come before the segment that uses it, and does not cut it.
"""

import torch
from torch import fx

from .graphs import aten, is_random, operator_name

#: These take nothing from their first argument but its shape and type.
FILLING = {
    *(f"aten::{kind}_like" for kind in ("rand", "randn", "randint")),
    *("aten::bernoulli.p", "aten::uniform", "aten::normal_functional", "aten::exponential"),
    "aten::randint_like.low_dtype",
}


def parts_of(dropout: fx.Node, index: int) -> list[fx.Node]:
    return [user for user in dropout.users if user.args[1] == index]


def needs_only_a_shape(node: fx.Node) -> bool:
    if node.target is aten.native_dropout.default:
        return not parts_of(node, 0)
    return is_random(node) and operator_name(node.target) in FILLING


def separate_masks(module: fx.GraphModule) -> None:
    """Rewrites each dropout as the draw of a mask, and two products."""
    graph = module.graph

    def add(target: object, arguments: tuple[object, ...], like: fx.Node, value: object) -> fx.Node:
        node = graph.call_function(target, arguments)
        node.meta = like.meta | {"val": value}
        return node

    for node in list(graph.nodes):
        if node.target is not aten.native_dropout.default or node.kwargs:
            continue
        x, rate, trains = node.args
        if trains is False or not isinstance(rate, float) or not 0 < rate < 1:
            continue
        for result in parts_of(node, 0):
            value, mask_value = node.meta["val"]
            with graph.inserting_before(result):
                masks = parts_of(node, 1)
                mask = masks[0] if masks else add(result.target, (node, 1), node, mask_value)
                node.append(mask)
                kept = add(aten.mul.Tensor, (x, mask), result, like(value))
                scaled = add(aten.mul.Tensor, (kept, 1 / (1 - rate)), result, value)
            result.replace_all_uses_with(scaled)
            graph.erase_node(result)
    module.recompile()


def like(fake: torch.Tensor) -> torch.Tensor:
    with fake.fake_mode:
        return torch.empty_like(fake)
