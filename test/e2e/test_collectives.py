"""Functional collectives in an exported graph. The ranks run in the simulator."""

import pytest
import torch
import torch.distributed as dist
from harness import leaf, read_tensors
from ranks import Job, finish, plain_variables, start
from torch.distributed import _functional_collectives as collectives
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_leaves

RANKS = 3


@pytest.fixture
def world():
    """A group that sends nothing, which is enough to export."""
    dist.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    yield dist.group.WORLD
    dist.destroy_process_group()


#: What a rank calls, and what it gets as a function of every rank's input.
CASES = [
    (lambda x, g: collectives.all_reduce(x, "sum", g), lambda xs, rank: xs.sum(0)),
    (lambda x, g: collectives.all_reduce(x.t(), "avg", g), lambda xs, rank: xs.mean(0).t()),
    (lambda x, g: collectives.all_gather_tensor(x, 1, g), lambda xs, rank: torch.cat([*xs], 1)),
    (
        lambda x, g: collectives.reduce_scatter_tensor(x, "sum", 0, g),
        lambda xs, rank: xs.sum(0).chunk(RANKS)[rank],
    ),
    (
        lambda x, g: collectives.all_to_all_single(x, None, None, g),
        lambda xs, rank: xs.chunk(RANKS, 1)[rank].flatten(0, 1),
    ),
]


@pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])
def test_values_and_gradients(export, world, decompose):
    def call_all(x):
        return [call(x.sin(), world) * x.sum() for call, _ in CASES]

    model = export(call_all, {"x": leaf(6, 5)}, decompose=decompose)
    xs = leaf(RANKS, 6, 5)
    expected = [[gets(xs.sin(), r) * xs[r].sum() for _, gets in CASES] for r in range(RANKS)]
    given = [{f"grad.output.{i}": torch.randn_like(y) for i, y in enumerate(ys)} for ys in expected]
    results = Job(model, [], "grad").run([g | {"x": x} for g, x in zip(given, xs, strict=True)])
    torch.autograd.backward(tree_leaves(expected), tree_leaves(given))
    for rank, own in enumerate(results):
        outputs = [own[f"output.{index}"] for index in range(len(CASES))]
        torch.testing.assert_close(outputs, expected[rank])
        torch.testing.assert_close(own["grad.input.x"], xs.grad[rank], rtol=1e-5, atol=1e-4)


def test_calls_of_torch_distributed_and_integers(export, world):
    def largest(original):
        x = original * 2
        dist.all_reduce(x, dist.ReduceOp.MAX)
        return x + collectives.broadcast(original, 1, world)

    xs = torch.randint(-100, 100, (RANKS, 9))
    inputs = [{"original": x} for x in xs]
    for own in Job(export(largest, inputs[0]), [], "infer").run(inputs):
        assert torch.equal(own["output.0"], xs.amax(0) * 2 + xs[1])


def test_another_number_of_ranks_is_refused(export, world):
    model = export(lambda x: collectives.all_gather_tensor(x, 0, world), {"x": torch.ones(2)})
    command = Job(model, [], "infer").command([model.inputs])
    assert "3 ranks" in finish([start(command, {})], status=1)[0]


@pytest.mark.parametrize("mode", ["infer", "train"])
def test_a_collective_runs_even_if_only_another_rank_uses_it(export, world, mode):
    class Sender(torch.nn.Linear):
        def forward(self, x):
            for _ in range(2):
                collectives.all_reduce(x + 1, "sum", world)
            return super().forward(x).sum()

    def receive(x):
        return collectives.all_reduce(collectives.all_reduce(x, "sum", world), "sum", world)

    inputs = {"x": torch.ones(2)}
    jobs = [Job(export(Sender(2, 2), inputs), [], mode), Job(export(receive, inputs), [], "infer")]
    commands = [job.command([inputs] * 2) for job in jobs]
    finish(list(map(start, commands, plain_variables(2))))
    assert read_tensors(jobs[1].file("outputs", 1))["output.0"].tolist() == [5, 5]


@pytest.mark.parametrize("mode", ["infer", "train"])
def test_a_collective_runs_in_a_loop_whose_results_are_unused(export, world, mode):
    class Sender(torch.nn.Linear):
        def forward(self, x):
            def trip(count, y):
                collectives.all_reduce(y, "sum", dist.group.WORLD)
                return count + 1, y + 1

            torch.while_loop(lambda count, y: count < 2, trip, (torch.tensor(0), x + 1))
            return super().forward(x).sum()

    def receive(x):
        return collectives.all_reduce(collectives.all_reduce(x, "sum", world), "sum", world)

    inputs = {"x": torch.ones(2)}
    jobs = [Job(export(Sender(2, 2), inputs), [], mode), Job(export(receive, inputs), [], "infer")]
    commands = [job.command([inputs] * 2) for job in jobs]
    finish(list(map(start, commands, plain_variables(2))))
    assert read_tensors(jobs[1].file("outputs", 1))["output.0"].tolist() == [6, 6]


def test_two_groups_are_refused(export, world):
    pair = dist.new_group([0, 1])

    def both(x):
        return collectives.all_reduce(collectives.all_reduce(x, "sum", pair), "sum", world)

    assert "group" in export(both, {"x": torch.ones(2)}).run_error()


def test_ranks_with_different_graphs_keep_the_written_order(export, world):
    def program(first_is_late):
        def exchange(x):
            small = collectives.all_reduce((x @ x).sum(0) if first_is_late else x[0], "sum", world)
            large = collectives.all_reduce(x, "max", world)
            return small + 1, large.sum()

        return export(exchange, {"x": torch.randn(8, 8)})

    for first_is_late in (False, True):
        lines = program(first_is_late).emit("plan").splitlines()
        assert ["max" in line for line in lines if "plan.collective" in line] == [False, True]
