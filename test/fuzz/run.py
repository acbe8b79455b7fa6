"""Runs the fuzzers, seeded from test/inputs. What they learn stays in the build folder."""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INPUTS = Path(__file__).parents[1] / "inputs"
SIZES = (
    "Mul(Integer(8), Symbol('s0', positive=True, integer=True))",
    "FloorDiv(Add(Symbol('s0'), Integer(-1)), Integer(2))",
    "CeilToInt(IntTrueDiv(Symbol('s1'), Integer(3)))",
    "Max(1, s0*s1) + Mod(s0**2, 4) - Min(u0, 7)//3",
    "2*s0{1,64,16} + (s1{0,9} floordiv 8) mod 3",
)
GUARDS = (
    "L['x'].size()[0] % 8 == 0",
    "2 <= L['args'][0].size()[1] and L['x'].stride()[0] != max(1, L['y'].size()[2] // 2)",
    "not (L['n'] > 3 or math.ceil(L['x'].size()[1] / 4) == L['x'].storage_offset())",
)


def entries_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            contents = archive.read(name)
            yield from entries_of(contents) if contents[:4] == b"PK\3\4" else [(name, contents)]


def seeds(build):
    """Each seed, with the name of its fuzzer."""
    yield from (("expressions", text.encode()) for text in SIZES)
    yield from (("guards", text.encode()) for text in GUARDS)
    yield from (("safetensors", path.read_bytes()) for path in INPUTS.rglob("*.safetensors"))
    for path in INPUTS.rglob("*.pt2"):
        yield "archive", path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            from_torch_save = [name for name in archive.namelist() if name.endswith(".pt")]
            yield from (("safetensors", archive.read(name)) for name in from_torch_save)
        for name, data in entries_of(path.read_bytes()):
            if name.endswith("data.pkl"):
                yield "pickle", data
            elif name.endswith(("models/model.json", "serialized_exported_program.json")):
                yield "graph", f"{path.relative_to(INPUTS)}\n".encode() + data
                yield from (("guards", g.encode()) for g in json.loads(data).get("guards_code", []))
                for text in set(re.findall(rb'"expr_str": ?"([^"]*)"', data)):
                    yield "expressions", text
    for mode in ("infer", "grad"):
        command = [build / "bin/tcc", INPUTS / "versions/torch-2.14.pt2", f"--mode={mode}"]
        ptx = subprocess.check_output([*command, "--emit=ptx", "--arch=sm_80", "-o", "-"])
        yield from (("ptx", part) for part in re.findall(rb"(?s)\.version.*?\n}\n", ptx))


def fuzz(build, name, minutes):
    folder = build / "fuzz" / name
    limits = [f"-max_total_time={round(minutes * 60)}", "-timeout=20", "-rss_limit_mb=2000"]
    # MLIR's own library is not instrumented, and would not lift the poison of its inline code.
    env = {"ASAN_OPTIONS": "allow_user_poisoning=0"} | os.environ
    with (folder / "log").open("w") as log:
        command = [build / f"bin/fuzz-{name}", *limits, f"-artifact_prefix={folder}/", "corpus"]
        status = subprocess.run(command, cwd=folder, env=env, stdout=log, stderr=log).returncode
    last = (folder / "log").read_text(errors="replace").splitlines()[-1]
    print(f"{name}: {last}" if status == 0 else f"{name}: FAILED, see {folder}/log", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the fuzzers to run (default: all)")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10, help="for each fuzzer")
    parser.add_argument("-j", type=int, default=os.cpu_count(), help="how many run at once")
    options = parser.parse_args()
    build, known = options.build.resolve(), set()
    for number, (name, data) in enumerate(seeds(build)):
        corpus = build / "fuzz" / name / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        (corpus / f"seed-{number}").write_bytes(data)
        known.add(name)
    if set(options.names) - known:
        parser.error(f"the fuzzers are {', '.join(sorted(known))}")
    with ThreadPoolExecutor(options.j) as pool:
        names = options.names or sorted(known)
        return not all(list(pool.map(lambda name: fuzz(build, name, options.minutes), names)))


if __name__ == "__main__":
    sys.exit(main())
