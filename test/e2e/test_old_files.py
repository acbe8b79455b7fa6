"""Files from other releases. test_reported_failures.py runs one model from each."""

import json
import zipfile

import pytest
import torch
from harness import INPUTS, read_tensors


def run(tcc, tmp_path, model, stem, *flags):
    outputs = tmp_path / "out.safetensors"
    files = [f"--inputs={stem}.inputs.safetensors", f"--outputs={outputs}"]
    tcc("run", model, f"--device={tcc.device}", *files, *flags)
    torch.testing.assert_close(read_tensors(outputs), read_tensors(f"{stem}.expected.safetensors"))


def with_schema(tmp_path, major, minor):
    path = tmp_path / "future.pt2"
    with (
        zipfile.ZipFile(INPUTS / "versions/torch-2.14.pt2") as old,
        zipfile.ZipFile(path, "w") as new,
    ):
        for name in old.namelist():
            contents = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(contents)
                program |= {"schema_version": {"major": major, "minor": minor}, "added": [1]}
                program["graph_module"]["graph"]["nodes"][0]["added"] = {}
                contents = json.dumps(program)
            new.writestr(name, contents)
    return path


@pytest.mark.parametrize("release", ["2.4", "2.7"])
def test_ties_regions_and_unrecorded_offsets(tcc, tmp_path, release):
    stem = INPUTS / f"old/torch-{release}"
    run(tcc, tmp_path, f"{stem}.pt2", stem, "--mode=grad")


def test_newer_minor_schema_loads(tcc, tmp_path):
    run(tcc, tmp_path, with_schema(tmp_path, 8, 99), INPUTS / "versions/torch-2.14")


def test_newer_major_schema_is_refused_by_name(tcc, tmp_path):
    message = tcc("check", with_schema(tmp_path, 9, 2), status=1).stderr
    assert "export schema 9.2, from PyTorch 2.14" in message
