"""Makes export record each change of the grad mode."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

ENTER_AUTOCAST, EXIT_AUTOCAST = torch.autocast.__enter__, torch.autocast.__exit__


class GradModes:
    def __init__(self) -> None:
        #: As the file will record it. Function.apply turns the mode off unseen.
        self.is_enabled = True
        self.autocasts: list[torch.autocast] = []

    def switch(self, is_enabled: bool) -> None:
        """Export drops a change that is made within an autocast region."""
        for region in reversed(self.autocasts):
            EXIT_AUTOCAST(region, None, None, None)
        torch._C._set_grad_enabled(is_enabled)
        self.is_enabled = is_enabled
        for region in self.autocasts:
            ENTER_AUTOCAST(region)


class Current(threading.local):
    #: Set while this thread traces a model.
    modes: GradModes | None = None
    buffers: Sequence[torch.Tensor] = ()
    #: Whether a Function's own code is running.
    is_inside = False
    #: The derivatives.Recorder, if the model takes derivatives.
    recorder: Any = None


current = Current()
patching = threading.RLock()


def replace(undo: contextlib.ExitStack, owner: object, name: str, value: object) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


@contextlib.contextmanager
def grad_modes_kept() -> Iterator[None]:
    """Other threads' regions work as ever meanwhile."""

    def enter_autocast(region: Any) -> Any:
        if current.modes:
            current.modes.autocasts.append(region)
        return ENTER_AUTOCAST(region)

    def exit_autocast(region: Any, *error: Any) -> Any:
        if current.modes:
            current.modes.autocasts.remove(region)
        return EXIT_AUTOCAST(region, *error)

    def enter_inference(region: Any) -> Any:
        if not current.modes:
            return enter_real_inference(region)
        # Export sees nothing of inference mode, which to a graph is no_grad.
        region._inference_mode_context = (torch.no_grad if region.mode else torch.enable_grad)()
        return region._inference_mode_context.__enter__()

    with patching, contextlib.ExitStack() as undo:
        enter_real_inference = torch.inference_mode.__enter__
        replace(undo, torch.autocast, "__enter__", enter_autocast)
        replace(undo, torch.autocast, "__exit__", exit_autocast)
        replace(undo, torch.inference_mode, "__enter__", enter_inference)
        yield
