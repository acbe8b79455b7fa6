"""The force field and the Fortran program in docs/examples compute what PyTorch does."""

import re
import shutil

import export_field
import export_rubber
import pytest
import torch
from harness import ROOT, Tcc, read_tensors

EXAMPLES = ROOT / "docs/examples"


def build(tcc, example, folder, program):
    Tcc(EXAMPLES / example / "compile", tcc.device)(
        tcc.path.parents[1], folder, *tcc.arch_flags[:1]
    )

    def run(*flags, status=0):
        process = Tcc(folder / program, tcc.device)(
            *flags, status=status, env={"TCC_DEVICE": tcc.device}, cwd=folder
        )
        return process.stderr if status else process.stdout

    return run


def numbers_after(words, printed):
    return torch.tensor(
        [float(n) for n in re.findall(rf"{words} (-?[\d.]+)", printed)], dtype=float
    )


def first_cluster():
    """The four atoms that forces/main.c simulates."""
    state, shifts = 0, []
    for _ in range(12):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        shifts.append((state >> 32) / 2**31 - 1)
    grid = torch.tensor([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]])
    return 0.9 / 2**0.5 * grid + 0.08 * torch.tensor(shifts).view(4, 3)


def test_dynamics_follows_pytorch(tcc, tmp_path):
    export_field.export(tmp_path)
    dynamics = build(tcc, "forces", tmp_path, "dynamics")
    printed = dynamics("--steps=2", "--atoms=4", "--time-steps=5", "--dt=0.1")

    field, trained = export_field.Field().eval(), read_tensors(tmp_path / "field.safetensors")
    field.load_state_dict({name: trained[name] for name in field.state_dict()})
    positions, velocities, pairs = first_cluster(), 0, torch.combinations(torch.arange(4))
    forces = field(positions, pairs)[1]
    for _ in range(5):
        velocities = velocities + 0.05 * forces
        positions = positions + 0.1 * velocities
        potential, forces = field(positions, pairs)
        velocities = velocities + 0.05 * forces
    kinetic = velocities.square().sum().item() / 2
    assert kinetic > 0.01
    assert numbers_after("kinetic", printed)[-1] == pytest.approx(kinetic, abs=1e-4)
    total = kinetic + potential.item()
    assert numbers_after("total energy", printed)[-1] == pytest.approx(total, abs=1e-4)
    assert "--atoms must be from 3" in dynamics("--atoms=1", status=1)


@pytest.mark.slow
def test_the_trained_field_is_accurate_and_conserves_energy(tcc, tmp_path):
    export_field.export(tmp_path)
    printed = build(Tcc(tcc.path, "cpu"), "forces", tmp_path, "dynamics")()
    assert numbers_after("error of the forces:", printed).item() < 2
    total, kinetic = numbers_after("total energy", printed), numbers_after("kinetic", printed)
    assert total.max() - total.min() < 0.002 * kinetic.max()


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_fortran_finds_the_stretches(tcc, tmp_path):
    model = export_rubber.export(tmp_path)
    stretch = build(tcc, "fortran", tmp_path, "stretch")
    printed = stretch()
    loads, stretches = torch.arange(1, 7).double() / 2, numbers_after("stretch", printed)
    expected = (loads, numbers_after("stiffness", printed))
    torch.testing.assert_close(model(stretches), expected, rtol=1e-10, atol=0)
    torch.testing.assert_close(stretches - stretches**-2, loads, rtol=0, atol=0.03)

    (tmp_path / "rubber.pt2").unlink()
    assert re.match("error: .*rubber.pt2", stretch(status=1))
