class Error(RuntimeError):
    """Whatever tcc refuses, or meets at run time."""


class CompileError(Error):
    """Its text is what the compiler printed."""


class Mismatch(Error, AssertionError):
    """tcc and PyTorch part at `op`, which is called at `source`, a "file:line"."""

    def __init__(self, message: str, op: str = "", source: str = "") -> None:
        super().__init__(message)
        self.op, self.source = op, source
