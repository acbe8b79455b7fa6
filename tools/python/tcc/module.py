"""A compiled library as a torch.nn.Module."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import cache, devices
from .calls import Caller
from .errors import Error
from .instance import Instance
from .optim import state_dicts
from .places import Places
from .program import Entry, Flag, Port, Program, Role, program_at
from .weights import Allow, File, Weights, find_state

EVALUATE = (
    "to evaluate, export the model after eval(), compile that with --mode=infer, and give this "
    "module to tcc.load as its weights"
)


class CompiledModule(nn.Module):
    """Has the parameters and buffers of the exported model, under the same names."""

    def __init__(self, callers: Sequence[Caller], state: Mapping[Port, Tensor]) -> None:
        super().__init__()
        self._caller = callers[0]
        self._callers = {caller.group.primary.name: caller for caller in callers}
        for port, tensor in state.items():
            self._register(port, tensor)
        self._places = Places(list(state))

    def _register(self, port: Port, tensor: Tensor) -> None:
        if port.role == Role.PARAMETER and not isinstance(tensor, nn.Parameter):
            has_gradient = any(port in caller.gradient_of for caller in self._callers.values())
            tensor = nn.Parameter(tensor, requires_grad=has_gradient)
        for name in (*port.aliases, port.name):
            *path, last = name.split(".")
            owner: nn.Module = self
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())
            if port.role == Role.PARAMETER:
                owner.register_parameter(last, tensor)
            else:
                is_kept = port.role == Role.BUFFER and not port.flags & Flag.NOT_PERSISTENT
                owner.register_buffer(last, tensor, persistent=is_kept)

    def _state(self) -> dict[Port, Tensor]:
        return self._places.tensors_in(self)

    @torch.compiler.disable
    def _call(self, caller: Caller, entry: Entry, /, *args: Any, **kwargs: Any) -> Any:
        if caller.trains and not (self.training and torch.is_grad_enabled()):
            when = "with gradients turned off" if self.training else "after eval()"
            raise Error(
                f"a call of this module is a training step, so it is refused {when}; {EVALUATE}"
            )
        if not self.training and (cause := sign_of_training(caller)):
            raise Error(
                f"eval() cannot change a compiled model, and this one {cause}; {EVALUATE}. "
                "If that is meant, call train() on this module"
            )
        return caller.call(entry, args, kwargs, self._state())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The first entry: forward or, for --mode=train, a whole step. Several outputs come as a
        tuple."""
        return self._call(self._caller, self._caller.group.primary, *args, **kwargs)

    def accumulate(self, *args: Any, **kwargs: Any) -> Any:
        """Keeps the gradients of a micro-batch for the next step. It needs --accumulate."""
        for caller in self._callers.values():
            if caller.group.accumulate:
                return self._call(caller, caller.group.accumulate, *args, **kwargs)
        raise Error("the model was compiled without --mode=train and --accumulate")

    def get_entry(self, name: str) -> Callable[..., Any]:
        """An entry, as a function over this module's state. It is also the attribute `name`, unless
        the module has another of that name, as it has `eval` and `train`."""
        if name not in self._callers:
            raise Error(f"the model has no entry '{name}', but {', '.join(self._callers)}")
        caller = self._callers[name]
        return functools.partial(self._call, caller, caller.group.primary)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in vars(self).get("_callers", ()):
                raise
        return self.get_entry(name)

    def check(self) -> None:
        """Waits for the stream, and raises if a call met an index out of range."""
        self._caller.instance.check()

    def set_hyperparameter(self, name: str, value: float) -> None:
        self._caller.instance.set_hyperparameter(name, value)

    def get_hyperparameter(self, name: str) -> float:
        return self._caller.instance.get_hyperparameter(name)

    def optimizer_state_dict(self, groups: state_dicts.Groups | None = None) -> dict[str, Any]:
        """A copy of the optimizer's state, for `load_state_dict` of the same one in PyTorch.
        `groups` has the names of that one's parameters, if they are not in the usual order."""
        return state_dicts.read(self._caller.instance, self._state(), groups)

    def load_optimizer_state_dict(
        self, state_dict: Mapping[str, Any], groups: state_dicts.Groups | None = None
    ) -> None:
        """Takes the state and the hyper-parameters of an optimizer of PyTorch's."""
        state_dicts.write(self._caller.instance, self._state(), state_dict, groups)

    def averaged_state_dict(self) -> dict[str, Tensor]:
        """`state_dict()` with the moving averages of --ema in place of the weights."""
        return dict(self.state_dict()) | state_dicts.averages(self._caller.instance, self._state())

    def skipped_steps(self) -> int:
        """How many steps changed nothing, because of a bad batch or an overflow. It waits."""
        return self._caller.instance.skipped_steps()

    def save_checkpoint(self, path: File) -> None:
        self._caller.with_state("model_save_checkpoint", self._state(), False, os.fsencode(path))

    def load_checkpoint(self, path: File) -> None:
        self._caller.with_state("model_load_checkpoint", self._state(), True, os.fsencode(path))

    def save_adapter(self, folder: File) -> None:
        """Writes the LoRA adapter as PEFT's save_pretrained does."""
        if not hasattr(self._caller.program.library, "tcc_model_save_adapter"):
            raise Error("this library cannot save an adapter; compile it again")
        self._caller.with_state("model_save_adapter", self._state(), False, os.fsencode(folder))


def sign_of_training(caller: Caller) -> str | None:
    """What the program does that eval() would stop in PyTorch. One for inference may well sample,
    or fill a cache."""
    has_backward = caller.group.backward is not None
    if has_backward and caller.drawn:
        return "draws random numbers, as dropout does"
    for port in caller.shapes:
        if port in caller.updated and (has_backward or port.name.endswith("running_mean")):
            return f"updates '{port.name}'"
    return None


def open_program(library: Path) -> Program:
    try:
        return program_at(cache.snapshot(library))
    except (Error, OSError) as error:
        raise Error(f"cannot load {library}: {error}") from None


def load(
    library: File,
    weights: Weights | None = None,
    *,
    device: torch.device | str | None = None,
    check: bool = True,
    partial: bool = False,
    separate: bool = False,
    threads: int | None = None,
) -> CompiledModule:
    """Loads a library from `tcc MODEL -o NAME.so`.

    `weights` are files to read, or a module or a dict whose tensors it shares. The .pt2 file
    beside the library is the default, and gives the constants that a module or a dict lacks. With
    `partial` it gives any weight that they lack, and they may have more layers. `separate` says
    that equal matrices are not tied. With `check`, a call that can meet an index out of range waits
    for its result.

    For a library with several entries, the default is also one ENTRY.pt2 beside it for each.
    `threads` is for the CPU, in place of TCC_THREADS.
    """
    program = open_program(Path(library))
    instance = Instance(program, devices.for_program(program, device), threads or 0)
    callers = [Caller(instance, group, check) for group in program.groups]
    if program.seed and program.having(Role.RANDOM) and not program.trains:
        raise Error(
            f"{library} was compiled with --seed, but here its random numbers come from PyTorch's "
            "generator; compile it without that flag, and call torch.manual_seed"
        )
    allow = Allow(Allow.PARTIAL * partial | Allow.SEPARATE * separate)
    return CompiledModule(callers, find_state(callers[0], Path(library), weights, allow))
