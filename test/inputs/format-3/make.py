"""How this folder was made, with the tcc of commit 28133a4: PYTHONPATH=test/e2e make.py TCC."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Model, Tcc
from stored_models import STORED

tcc = Tcc(Path(sys.argv[1]), "sim")
for name, stored in STORED.items():
    output = Path(__file__).with_name(name)
    if output.exists():  # A stored object is never made again.
        continue
    with tempfile.TemporaryDirectory() as folder:
        module, inputs = stored.module(), stored.inputs()
        model = Model.export(tcc, Path(folder), module, inputs, dynamic=stored.dynamic)
        tcc(model.path, "-o", output, f"--arch={stored.arch}", *stored.flags)
    if output.suffix == ".so":
        subprocess.run(["strip", output], check=True)
