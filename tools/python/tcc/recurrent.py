"""Lets export trace LSTM, GRU and RNN over a dynamic length, and over packed sequences.

To find a layer's shapes, PyTorch runs each of its steps, which fixes their number. Here it runs
one. Packing reads the lengths, so while a model is traced its sequences stay padded.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn.utils import rnn

from .errors import Error
from .grad_modes import current, patching, replace

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
#: Copies, since tracing replaces the code of the originals.
EAGER_PACK, EAGER_UNPACK = (
    types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    for function in (rnn.pack_padded_sequence, rnn.pad_packed_sequence)
)


def refuse_derivative(*_: Any) -> NoReturn:
    raise Error(
        "a model that takes derivatives in forward cannot have a recurrent layer of dynamic "
        "length, or a PackedSequence; pad to a fixed length"
    )


def shapes_from_one_step(layer: Callable[..., Any], x: Tensor, *arguments: Any) -> list[Tensor]:
    """`layer` takes the arguments of aten::lstm.input, of which the last is batch_first."""
    if get_proxy_mode():  # The one step would be recorded, in place of the layer.
        refuse_derivative()
    time = int(arguments[-1])
    first, *state = layer(x.narrow(time, 0, 1), *arguments)
    outputs = first.movedim(time, 0).expand(x.shape[time], -1, -1)
    results = [outputs.clone(memory_format=torch.contiguous_format).movedim(0, time), *state]
    for result in results:
        if result.requires_grad:
            result.register_hook(refuse_derivative)
    return results


def of_any_length(kernel: Callable[..., Any], x: Tensor, *arguments: Any) -> Any:
    if current.modes and isinstance(x.shape[int(arguments[-1])], torch.SymInt):
        return tuple(shapes_from_one_step(kernel, x, *arguments))
    return kernel(x, *arguments)


def run_packed(
    kind: str, x: Tensor, lengths: Tensor, state: Sequence[Tensor], *arguments: Any
) -> list[Tensor]:
    """The operators tcc::packed_KIND. Real tensors come only from the check against the model."""
    layer = getattr(torch, kind)

    def hx(parts: Sequence[Tensor]) -> Any:
        return parts if kind == "lstm" else parts[0]

    if is_fake(x) or x.is_meta:
        return shapes_from_one_step(layer, x, hx(state), *arguments, False)
    packed = EAGER_PACK(x, lengths.cpu(), enforce_sorted=False)
    first = hx([part[:, packed.sorted_indices] for part in state])
    data, *last = layer(packed.data, packed.batch_sizes, first, *arguments)
    outputs, _ = EAGER_UNPACK(packed._replace(data=data), total_length=len(x))
    return [outputs, *(part[:, packed.unsorted_indices] for part in last)]


def define_packed_operators() -> None:
    for kind in KINDS:
        name = f"tcc::packed_{kind}"
        torch.library.define(
            name,
            "(Tensor input, Tensor lengths, Tensor[] hx, Tensor[] params, bool has_biases, "
            "int num_layers, float dropout, bool train, bool bidirectional) -> Tensor[]",
        )
        torch.library.impl(name, "CompositeImplicitAutograd", functools.partial(run_packed, kind))


define_packed_operators()


@dataclass
class Padded:
    """Stands for a PackedSequence."""

    #: [steps, batch, features]
    steps: Tensor
    lengths: Tensor

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For a model that asks with isinstance."""
        return rnn.PackedSequence

    def __getattr__(self, name: str) -> NoReturn:
        if name not in rnn.PackedSequence._fields:
            raise AttributeError(name)
        raise Error(
            f"the model reads the {name} of a PackedSequence, which tcc keeps padded; give it only "
            "to recurrent layers, and work on the result of pad_packed_sequence"
        )


def pack(x: Tensor, lengths: Any, batch_first: bool, enforce_sorted: bool) -> Any:
    if not current.modes:
        return EAGER_PACK(x, lengths, batch_first, enforce_sorted)
    lengths = lengths.long() if isinstance(lengths, Tensor) else torch.tensor(lengths)
    return Padded(x.transpose(0, 1) if batch_first else x, lengths)


def unpack(sequence: Any, batch_first: bool, padding_value: float, total_length: Any) -> Any:
    if type(sequence) is not Padded:
        return EAGER_UNPACK(sequence, batch_first, padding_value, total_length)
    steps, lengths = sequence.steps, sequence.lengths
    if total_length is None:
        longest: Any = lengths.max().item()
        torch._check(longest >= 1)
        torch._check(longest <= steps.shape[0])
        steps = steps.narrow(0, 0, longest)
    else:
        torch._assert_async(lengths.max() <= total_length)
        steps = nn.functional.pad(
            steps, [0, 0] * (steps.dim() - 1) + [0, total_length - steps.shape[0]]
        )
    is_present = torch.arange(steps.shape[0], device=steps.device)[:, None] < lengths.to(
        steps.device
    )
    steps = torch.where(is_present[(..., *[None] * (steps.dim() - 2))], steps, padding_value)
    return steps.transpose(0, 1) if batch_first else steps, lengths


def record_packed(layer: nn.RNNBase, sequence: Padded, hx: Any) -> Any:
    x, is_lstm = sequence.steps, layer.mode == "LSTM"
    if hx is None:
        cells = layer.num_layers * (1 + layer.bidirectional)
        widths = [layer.proj_size or layer.hidden_size] + [layer.hidden_size] * is_lstm
        state = [x.new_zeros(cells, x.shape[1], width) for width in widths]
    else:
        state = list(hx) if is_lstm else [hx]
    layer._update_flat_weights()
    options = layer.bias, layer.num_layers, layer.dropout, layer.training, layer.bidirectional
    operator = getattr(torch.ops.tcc, f"packed_{layer.mode.lower()}")
    outputs, *last = operator(x, sequence.lengths, state, layer._flat_weights, *options)
    return Padded(outputs, sequence.lengths), tuple(last) if is_lstm else last[0]


def taking_padded(eager: Callable[..., Any]) -> Callable[..., Any]:
    """Export gives the lines of any function named forward as the model's, so this is not."""

    @functools.wraps(eager)
    def either(self: nn.RNNBase, input: Any, hx: Any = None) -> Any:
        return record_packed(self, input, hx) if type(input) is Padded else eager(self, input, hx)

    return either


# These two run with the globals of torch.nn.utils.rnn, to which tracing adds `pack` and `unpack`.
def pack_padded_sequence(input: Any, lengths: Any, batch_first: bool, enforce_sorted: bool) -> Any:
    return pack(input, lengths, batch_first, enforce_sorted)


def pad_packed_sequence(
    sequence: Any, batch_first: bool, padding_value: float, total_length: Any
) -> Any:
    return unpack(sequence, batch_first, padding_value, total_length)


@contextlib.contextmanager
def recurrent_layers_kept() -> Iterator[None]:
    """Other threads' calls work as ever meanwhile."""
    with patching, contextlib.ExitStack() as undo:
        for kind in KINDS:
            operator = getattr(torch.ops.aten, kind).input
            undo.callback(operator._dispatch_cache.clear)
            undo.callback(operator.py_kernels.update, dict(operator.py_kernels))
            for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
                if kernel := operator.py_kernels.get(key):
                    operator.py_kernels[key] = functools.partial(of_any_length, kernel)
            operator._dispatch_cache.clear()
        for layer in (nn.LSTM, nn.GRU, nn.RNN):
            replace(undo, layer, "forward", taking_padded(layer.forward))
        replace(undo, rnn, "pack", pack)
        replace(undo, rnn, "unpack", unpack)
        # A model may have imported these by name, so the functions themselves must change.
        for stand_in in (pack_padded_sequence, pad_packed_sequence):
            function = getattr(rnn, stand_in.__name__)
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = stand_in.__code__
        yield
