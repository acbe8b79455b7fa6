"""A force field in the form of SchNet, trained on energies and forces."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import Call, Workload

MOLECULES, ATOMS, ELEMENTS = 16, 21, 10
WIDTH, BASIS, INTERACTIONS, CUTOFF = 64, 32, 3, 5.0


def two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


class Interaction(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.send = nn.Linear(WIDTH, WIDTH, bias=False)
        self.filter, self.update = two_layers(BASIS, WIDTH), two_layers(WIDTH, WIDTH)

    def forward(self, atoms: Tensor, edges: Tensor, basis: Tensor, envelope: Tensor) -> Tensor:
        messages = self.send(atoms).index_select(0, edges[0]) * self.filter(basis) * envelope
        return atoms + self.update(torch.zeros_like(atoms).index_add(0, edges[1], messages))


class ForceField(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.readout = nn.Embedding(ELEMENTS, WIDTH), two_layers(WIDTH, 1)
        self.interactions = nn.ModuleList(Interaction() for _ in range(INTERACTIONS))
        self.register_buffer("centres", torch.linspace(0, CUTOFF, BASIS))

    def forward(self, positions: Tensor, elements: Tensor, edges: Tensor) -> Tensor:
        """The energy of each molecule."""
        distance = (positions[edges[0]] - positions[edges[1]]).norm(dim=1, keepdim=True)
        basis = torch.exp(-2 * (distance - self.centres).square())
        envelope = (1 + torch.cos(distance * (math.pi / CUTOFF))) / 2
        atoms = self.embedding(elements)
        for interaction in self.interactions:
            atoms = interaction(atoms, edges, basis, envelope)
        return self.readout(atoms).view(MOLECULES, ATOMS).sum(1)


def loss(
    field: nn.Module,
    positions: Tensor,
    elements: Tensor,
    edges: Tensor,
    energies: Tensor,
    forces: Tensor,
) -> Tensor:
    # torch.compile cannot differentiate through autograd.grad, which is faster in eager mode.
    if torch.compiler.is_dynamo_compiling():
        predicted, pull_back = torch.func.vjp(lambda x: field(x, elements, edges), positions)
        [gradient] = pull_back(torch.ones_like(predicted))
    else:
        positions = positions.detach().requires_grad_()
        predicted = field(positions, elements, edges)
        [gradient] = torch.autograd.grad(predicted.sum(), positions, create_graph=True)
    return functional.mse_loss(-gradient, forces) + 0.01 * functional.mse_loss(predicted, energies)


def force_matching() -> Workload:
    positions = torch.rand(MOLECULES, ATOMS, 3) * CUTOFF
    is_edge = (torch.cdist(positions, positions) < CUTOFF) & ~torch.eye(ATOMS, dtype=torch.bool)
    molecule, receiver, sender = is_edge.nonzero().T
    inputs = {
        "positions": positions.flatten(0, 1),
        "elements": torch.randint(ELEMENTS, (MOLECULES * ATOMS,)),
        "edges": torch.stack([sender, receiver]) + molecule * ATOMS,
        "energies": torch.randn(MOLECULES),
        "forces": torch.randn(MOLECULES * ATOMS, 3),
    }
    return Workload(Call(loss, ForceField()), inputs, takes_derivatives=True)
