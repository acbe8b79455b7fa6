"""Where things are. A bundle is laid out like a checkout, with only what it needs."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TCC = ROOT / "build/bin/tcc"
sys.path.append(str(ROOT / "tools/python"))  # The benchmarks call models through this package.


def simulator_for(tcc: Path) -> str:
    return os.environ.get("TCC_SIM_LIBRARY", str(tcc.parents[1] / "lib/libtcc_sim.so"))
