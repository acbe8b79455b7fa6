"""Records the ATen operators of a step, with its writes and views resolved."""

import operator
import struct
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from ..graphs import aten, value_of
from .graph import form_of, outside_modes
from .numbers import LOST, Number
from .passage import Passage, Value, refuse
from .scalars import Symbol, call_with_scalars, scalar_node
from .tensors import Traced

QUIET_NAN = 0x7FF8 << 48
#: A tag lies in the bits of a NaN that f32 keeps.
TAG_SHIFT = 29

RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
FILLS = {"zeros": 0, "ones": 1, "empty": 0, "full": None}
UNIFORM, NORMAL = aten.rand.default, aten.randn.default


def uniform_value(tensor: Tensor) -> Any:
    """The value of every element, or None."""
    if tensor.is_meta or tensor.layout != torch.strided or tensor.is_complex():
        return None
    first = tensor.detach().flatten()[:1]
    if tensor.numel() > 1 and not bool((tensor == first).all()):
        return None
    return first.item() if tensor.numel() else 0


class Recorder(TorchDispatchMode):
    """A Number crosses PyTorch's C++ code as a NaN that has a tag."""

    def __init__(self, passage: Passage) -> None:
        super().__init__()
        self.passage, self.graph = passage, passage.graph
        self.tagged: list[Number] = []

    def tag(self, number: Number) -> float:
        self.tagged.append(number)
        bits = QUIET_NAN | len(self.tagged) << TAG_SHIFT
        return float(struct.unpack("d", struct.pack("Q", bits))[0])

    def untag(self, argument: Any) -> Any:
        if not isinstance(argument, float) or argument == argument:
            return argument
        tag = (struct.unpack("Q", struct.pack("d", argument))[0] ^ QUIET_NAN) >> TAG_SHIFT
        return self.tagged[tag - 1] if 0 < tag <= len(self.tagged) else refuse(LOST)

    def read(self, tensor: Tensor) -> Value:
        if isinstance(tensor, Traced):
            return tensor.read()
        with outside_modes():
            filling, shape, dtype = uniform_value(tensor), tuple(tensor.shape), tensor.dtype
        if filling is None:
            refuse(
                "it reads a tensor that is not the parameter, its gradient or its state; make that "
                "in step() and keep it in self.state[p]"
            )
        return self.filled(self.untag(filling), shape, dtype)

    def filled(self, filling: Any, shape: Any, dtype: torch.dtype) -> Value:
        is_traced = isinstance(filling, Number | Tensor)
        given = self.item(filling) if isinstance(filling, Tensor) else filling
        node = scalar_node(self.graph, given.value.node if is_traced else filling, dtype)
        owner = self.passage.owner_of([given.value] if is_traced else [])
        return Value(self.graph.fit(node, tuple(shape), dtype), owner, self.passage)

    def item(self, tensor: Tensor) -> Number:
        value = self.read(tensor)
        node = self.graph.reshape(value.node, ())
        dtype = value_of(node).dtype
        kind = bool if dtype == torch.bool else float if dtype.is_floating_point else int
        node = node if kind is bool else self.graph.convert(node, torch.float64)
        return Number(Value(node, value.owner, value.passage), kind)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), op.overloadpacket.__name__
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op.namespace != "aten" or torch.Tag.dynamic_output_shape in op.tags:
            refuse(f"it calls {op}, which an update cannot have; use other operators of PyTorch's")
        if name == "_local_scalar_dense":
            number = self.item(args[0])
            return bool(number) if number.kind is bool else self.tag(number)
        if name in ("lift_fresh", "lift_fresh_copy", "clone"):
            return Traced.holding(self.read(args[0]))
        if op.is_view or name in RESHAPES:
            return self.view(op, args)
        if op._schema.is_mutable:
            return self.write(op, args, kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            return self.draw(op, args, kwargs)
        args, kwargs = map_aggregate((args, kwargs), self.untag)
        filled = self.fill(name, args, dict(kwargs))
        return self.call(op, args, dict(kwargs)) if filled is None else Traced.holding(filled)

    def fill(self, name: str, args: Any, kwargs: dict[str, Any]) -> Value | None:
        """None unless the operator makes a tensor from one number."""
        stem = name.removeprefix("new_").removesuffix("_like")
        if name == "scalar_tensor":
            stem, args = "full", ((), args[0])
        if stem not in FILLS:
            return None
        filling = args[-1] if FILLS[stem] is None else FILLS[stem]
        like = args[0] if isinstance(args[0], Tensor) else None
        shape = (
            like.shape if like is not None and name.endswith("_like") else args[like is not None]
        )
        kind = filling.kind if isinstance(filling, Number) else type(filling)
        usual = {bool: torch.bool, int: torch.int64}.get(kind) if name == "full" else None
        dtype = kwargs.get("dtype") or (usual if like is None else like.dtype)
        return self.filled(filling, shape, dtype or torch.get_default_dtype())

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        values: list[Value] = []

        def collect(argument: Any) -> None:
            if isinstance(argument, Number | Tensor):
                values.append(
                    argument.value if isinstance(argument, Number) else self.read(argument)
                )

        def convert(argument: Any) -> Any:
            if isinstance(argument, Number):
                return Symbol(operands.pop(0), argument.kind)
            return operands.pop(0) if isinstance(argument, Tensor) else argument

        for placement in ("layout", "pin_memory", "memory_format", "non_blocking"):
            kwargs.pop(placement, None)
        if "device" in kwargs:
            kwargs["device"] = None
        map_aggregate((args, kwargs), collect)
        operands, owner = self.passage.combine(values)
        nodes, options = map_aggregate((args, kwargs), convert)
        if op is aten._to_copy.default:
            node = self.graph.convert(nodes[0], options.get("dtype") or form_of(nodes[0])[1])
        else:
            node = call_with_scalars(self.graph, op, nodes, dict(options))
        if node is None:

            def concrete(x: Any) -> Any:
                is_traced = isinstance(x, Number)
                return x.kind(self.passage.concrete(x.value, str(op))) if is_traced else x

            plain, options = map_aggregate((args, kwargs), concrete)
            return self.call(op, plain, dict(options))
        return self.results_of(node, owner)

    def results_of(self, node: fx.Node, owner: tuple[int, ...]) -> Any:
        if isinstance(value_of(node), Tensor):
            return Traced.holding(Value(node, owner, self.passage))
        if not isinstance(value_of(node), list | tuple):
            refuse(f"{node.target} gives a Python value; compute a tensor, and take its item()")
        places = range(len(value_of(node)))
        return [self.results_of(self.graph.call(operator.getitem, node, i), owner) for i in places]

    def view(self, op: Any, args: Any) -> Any:
        base, name = args[0], op.overloadpacket.__name__
        if not isinstance(base, Traced):
            base = Traced.holding(self.read(base))
        if name in ("detach", "alias"):
            return Traced(base.memory, base.views, base.layout_like)
        if name == "as_strided":
            refuse("it calls as_strided; use view(), slices or transposes")
        is_reshape = name in RESHAPES and op is not aten.view.dtype
        # The real tensor may have other strides, with which a view works.
        viewing = aten.reshape.default if is_reshape and "view" in name else op
        like = viewing(base.layout_like, *args[1:])
        if isinstance(like, Tensor):
            step = (aten.reshape.default, (list(like.shape),)) if is_reshape else (op, args[1:])
            return Traced(base.memory, (*base.views, step), like)
        if name == "unbind":
            axis = args[1] if len(args) > 1 else 0
            return [self.view(aten.select.int, (base, axis, i)) for i in range(len(like))]
        axis, ends = args[2] if len(args) > 2 else 0, [0]
        for part in like:
            ends.append(ends[-1] + part.shape[axis])
        return [
            self.view(aten.slice.Tensor, (base, axis, *ends[i : i + 2])) for i in range(len(like))
        ]

    def write(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        target = kwargs.pop("out") if "out" in kwargs else args[0]
        if name == "detach_":
            return target
        if not isinstance(target, Traced):
            refuse(
                "it writes to a tensor that is not the parameter, its gradient or its state; keep "
                "that in self.state[p], or for a moving average of the weights use --ema"
            )
        written = [a for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        packet = getattr(aten, name.removesuffix("_"), None)
        if torch.Tag.inplace_view in op.tags or len(written) != 1 or packet is None:
            refuse(f"it calls {op}; use the form that returns a new tensor")
        if name == "copy_":
            new = self.read(args[1]) if isinstance(args[1], Tensor) else None
            new = new or self.filled(self.untag(args[1]), (), target.dtype)
        elif name in ("fill_", "zero_"):
            new = self.filled(self.untag(args[1]) if args[1:] else 0, (), target.dtype)
        elif name in ("normal_", "uniform_", "bernoulli_"):
            new = self.draw(op, args, kwargs).read()
        else:
            with self:
                new = packet(*args, **kwargs).read()
        target.write(new)
        return target

    def draw(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if kwargs.get("generator") is not None:
            refuse("it has a generator of its own, and tcc's random numbers follow --seed")
        tensors = [x for x in args if isinstance(x, Tensor)]
        owner = self.passage.owner_of([self.read(tensor) for tensor in tensors])
        owner = owner if len(owner) == 2 else self.passage.latest_parameter
        shape = tuple(tensors[0].shape if tensors else args[-1])
        dtype = kwargs.get("dtype") or (tensors[0].dtype if tensors else torch.get_default_dtype())

        def sample(kind: Any, dtype: torch.dtype = dtype) -> Any:
            node = self.graph.draw(kind, shape, dtype, self.passage.occasion(owner))
            return Traced.holding(Value(node, owner, self.passage))

        given = args[1:] if name.endswith("_") else args
        with self:
            if name in ("rand", "rand_like", "randn", "randn_like"):
                return sample(NORMAL if name.startswith("randn") else UNIFORM)
            if name in ("normal", "normal_"):
                mean, deviation = [*given, *[0, 1][len(given) :]][:2]
                return sample(NORMAL) * deviation + mean
            if name == "uniform_":
                low, high = [*given, *[0, 1][len(given) :]][:2]
                share = sample(UNIFORM)
                return (1 - share) * low + share * high
            if name in ("bernoulli", "bernoulli_"):
                return (sample(UNIFORM, torch.float32) < (given[-1] if given else 0.5)).to(dtype)
        return refuse(f"it draws random numbers with {op}; use torch.rand_like or torch.randn_like")
