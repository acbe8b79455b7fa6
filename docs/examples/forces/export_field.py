"""Writes a force field's loss to train.pt2, and its energy and forces to evaluate.pt2."""

import argparse
import math
from pathlib import Path

import tcc
import torch
from torch import Tensor, nn
from torch.export import Dim

#: As in cluster.h.
CUTOFF = 3.0
BASIS, WIDTH = 24, 32


class Field(nn.Module):
    """The energy is a sum over pairs of atoms, and the forces are minus its gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(BASIS, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1))
        self.register_buffer("centres", torch.linspace(0.5, CUTOFF, BASIS))

    def forward(self, positions: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        positions = positions.detach().requires_grad_()
        distance = (positions[pairs[:, 0]] - positions[pairs[:, 1]]).norm(dim=1, keepdim=True)
        features = torch.exp(-(6 * (distance - self.centres)).square())
        # Without it, the energy would jump when a pair crosses the cutoff.
        envelope = (1 + torch.cos(distance * (math.pi / CUTOFF))) / 2
        energy = (self.pair(features) * envelope).sum()
        [gradient] = torch.autograd.grad(energy, positions, create_graph=self.training)
        return energy, -gradient


class ForceLoss(Field):
    def forward(self, positions: Tensor, pairs: Tensor, forces: Tensor) -> Tensor:  # type: ignore[override]
        return nn.functional.mse_loss(super().forward(positions, pairs)[1], forces)


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    trained, evaluated = ForceLoss(), Field().eval()
    evaluated.load_state_dict(trained.state_dict())
    positions, pairs = torch.rand(8, 3), torch.combinations(torch.arange(8))
    of_atoms, of_pairs = {0: Dim("atoms", min=2, max=4096)}, {0: Dim("pairs", min=2, max=1 << 20)}
    example, sizes = (positions, pairs, torch.randn(8, 3)), (of_atoms, of_pairs, of_atoms)
    tcc.export(trained, example, folder / "train.pt2", dynamic_shapes=sizes)
    tcc.export(evaluated, example[:2], folder / "evaluate.pt2", dynamic_shapes=sizes[:2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    export(parser.parse_args().folder)
