"""The Llama failure on PyTorch 2.4, where it was reported. It installs that release, about 2 GB."""

import os
import sys
from pathlib import Path

import pytest
from harness import ROOT
from shell import sh


@pytest.mark.slow
def test_llama_on_pytorch_2_4(tcc):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    python, pins = cache / "tcc/torch-2.4/bin/python", ROOT / "tools/requirements/torch-2.4.txt"
    sh(
        f"{sys.executable} -m venv {python.parents[1]} && {python} -m pip install -q -r {pins}",
        ROOT,
    )
    chosen = "test/e2e/test_backend_failures.py -k llama"
    assert "2 passed" in sh(
        f"{python} -m pytest -q -p no:cacheprovider {chosen} --tcc={tcc.path}", ROOT
    )
