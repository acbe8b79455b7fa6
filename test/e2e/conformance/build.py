"""Tells one build of tcc from another, so that none inherits a verdict."""

import hashlib
import os
from pathlib import Path

HERE = Path(__file__).parent
#: A verdict depends on the rules as much as on the compiler.
RULES = [HERE / "judge.py", *(HERE.parent / f"{n}.py" for n in ("comparison", "reference"))]


class Build:
    def __init__(self, tcc):
        self.files = [tcc.path, *sorted(tcc.path.parents[1].glob("lib/libtcc*.so")), *RULES]
        self.times = self._times()
        settings = sorted(
            item for item in os.environ.items() if item[0].startswith(("TCC", "CUDA"))
        )
        digest = hashlib.sha256(repr([tcc.device, settings]).encode())
        for path in self.files:
            digest.update(path.read_bytes())
        self.fingerprint = digest.hexdigest()

    def _times(self):
        return [path.stat().st_mtime_ns for path in self.files]

    def verdicts(self, case, judge):
        """Those of an interrupted sweep of this very build, or else the judge's."""
        if (verdicts := case.recall(self.fingerprint)) is None:
            verdicts = judge(case)
            if self._times() != self.times:
                raise RuntimeError("tcc or the rules changed during the sweep; start it again")
            case.remember(self.fingerprint, verdicts)
        return verdicts
