"""Keeps `if tensor: raise ...` and `assert tensor` as assertions, where export would stop."""

import dis
import inspect
import types

import torch
from torch import Tensor

from .python_state import LIBRARIES


def only_raises(steps: list[dis.Instruction], offset: int) -> bool:
    """Whether the code from `offset` goes straight to a `raise`."""
    for step in (step for step in steps if step.offset >= offset):
        if step.opname == "RAISE_VARARGS":
            return True
        if step.opcode in (*dis.hasjrel, *dis.hasjabs) or step.opname.startswith("RETURN"):
            return False
    return False


def answer_that_goes_on(frame: types.FrameType) -> bool | None:
    """None unless the frame is at a branch of which just one side raises."""
    skipped = ("TO_BOOL", "EXTENDED_ARG")
    steps = list(dis.get_instructions(frame.f_code))
    branch = next(s for s in steps if s.offset >= frame.f_lasti and s.opname not in skipped)
    if not (branch.opname.startswith("POP_JUMP") and branch.opname.endswith(("TRUE", "FALSE"))):
        return None
    target_raises = only_raises(steps, branch.argval)
    if target_raises == only_raises(steps, branch.offset + 1):
        return None
    return branch.opname.endswith("TRUE") != target_raises


def assert_instead_of_asking(condition: Tensor) -> bool | None:
    """What `bool(condition)` must be for the model to go on. None if it goes on either way."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    is_known = getattr(condition, "constant", None) is not None
    answer = None if frame is None or is_known else answer_that_goes_on(frame)
    if answer is not None:
        torch._assert_async(condition if answer else condition.logical_not())
    return answer
