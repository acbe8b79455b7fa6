"""The least that a workload must move and compute, whoever runs it, and the time that takes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workloads import Workload


@dataclass(frozen=True)
class Ceilings:
    #: Read plus written, by a large copy.
    bytes_per_second: float
    #: Of a large matrix product, for each type.
    flops_per_second: dict[str, float]


@dataclass(frozen=True)
class Floor:
    bytes: int
    flops: int
    dtype: str

    def milliseconds(self, ceilings: Ceilings) -> float:
        moving = self.bytes / ceilings.bytes_per_second
        return 1e3 * max(moving, self.flops / ceilings.flops_per_second[self.dtype])


def floor_of(workload: "Workload", mode: str, output_bytes: int) -> Floor:
    parameters = list(workload.module.parameters())
    given = [*workload.inputs.values(), *parameters]
    moved = sum(tensor.nbytes for tensor in given) + output_bytes
    if mode == "grad":
        # Backward is a call of its own. It reads the output's gradient, reads again what forward
        # took, or as much that forward saved, and writes the gradients.
        moved += moved + sum(tensor.nbytes for tensor in given if tensor.requires_grad)
    elif mode == "train":
        # It writes each parameter, and reads and writes two moments.
        moved += 5 * sum(parameter.nbytes for parameter in parameters)
    backward = 0 if mode == "infer" else 2 * workload.flops - workload.unneeded_backward_flops
    return Floor(moved, workload.flops + backward, str(workload.dtype).removeprefix("torch."))
