"""Fits the elastic energy of a rubber to its stresses, and writes the model to rubber.pt2."""

import argparse
from pathlib import Path

import tcc
import torch
from torch import Tensor, func, nn
from torch.export import Dim


class Rubber(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, 16), nn.Softplus(), nn.Linear(16, 1))

    def energy(self, stretch: Tensor) -> Tensor:
        return self.layers(stretch[None])[0]

    def forward(self, stretch: Tensor) -> tuple[Tensor, Tensor]:
        """The stress and the stiffness, which are the energy's first and second derivatives."""
        stiffness, stress = func.vmap(func.grad_and_value(func.grad(self.energy)))(stretch)
        return stress, stiffness


def fitted() -> Rubber:
    torch.manual_seed(0)
    model: Rubber = Rubber().double()
    stretch = torch.linspace(0.9, 3.5, 64, dtype=torch.float64)
    measured = stretch - stretch**-2  # A neo-Hookean solid, pulled along one axis.
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        error = nn.functional.mse_loss(model(stretch)[0], measured)
        error.backward()
        return error

    optimizer.step(loss)
    return model


def export(folder: Path) -> Rubber:
    folder.mkdir(parents=True, exist_ok=True)
    model, example = fitted(), torch.ones(4, dtype=torch.float64)
    tcc.export(model, example, folder / "rubber.pt2", dynamic_shapes=[{0: Dim("n", max=1 << 20)}])
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    export(parser.parse_args().folder)
